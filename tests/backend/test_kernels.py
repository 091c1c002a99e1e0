"""Triton's kernels and the code that calls them: on a card, or else in Triton's interpreter."""

import os

import pytest

from regx._backend import leaves, on_own_device, segments
from tests import libraries
from tests.backend import stand_in, test_segments
from tests.backend import test_passes as conformance
from tests.backend.test_passes import Case

EVERY_CASE = libraries.ON_GPU or "REGX_TEST_EVERY_CASE" in os.environ
CASES = conformance.CASES | {
    "no room for the checksum": Case(n=40, k=14),
    "widest": Case(n=40, k=62, layout="columns"),
}
SHARED = [name for name, case in CASES.items() if case.designs < case.responses]
DECLINED = ["no columns", "reversed", "batch by columns", *SHARED]
"""The portable pass is the right one for these, or the kernels cannot address them."""


def problems(*names):
    """Every case on a card. The interpreter takes milliseconds for a tile, so it has fewer."""

    @pytest.fixture(params=list(CASES) if EVERY_CASE else names)
    def problem(self, request):
        case = CASES[request.param]
        if not libraries.ON_GPU:
            batches = {"designs": case.designs, "responses": case.responses}
            smaller = {
                name: tuple(min(size, 3) for size in shape) for name, shape in batches.items()
            }
            case = case._replace(n=min(case.n, 39), **smaller)
        return conformance.Problem(case)

    return problem


class KernelRunner(conformance.Runner):
    def __init__(self, gpu):
        super().__init__(gpu.library)
        self.launches, self.insist = gpu.launches, True

    def put(self, array):
        """With its strides, where the library has them."""
        library, owner = self.library, array if array.base is None else array.base
        if library.name == "jax" or not array.size or min(array.strides, default=0) < 0:
            return super().put(array)
        if library.name == "cupy" and not libraries.ON_GPU:
            return stand_in.ndarray(array, library.device.id)
        first = (array.ctypes.data - owner.ctypes.data) // array.itemsize
        flat = library.asarray(owner.ravel("K"), array.dtype)[first:]
        if library.name == "torch":
            return flat.as_strided(array.shape, [s // array.itemsize for s in array.strides])
        return library.module.ndarray(array.shape, array.dtype, flat.data, array.strides)

    def call(self, name, *args, **options):
        before, rows = len(self.launches), args[0]
        if name == "segment_products":  # The portable version would launch a kernel as well.
            result = on_own_device(segments.segment_products)(*args)
            self.get(result[1].yy)
            served = rows.axis == 0 and rows.X.shape[-1] > 0
            assert served == any(launch.dtypes[-1] for launch in self.launches)
            return result
        if name == "group_sums":  # It has no kernel, and its callers choose the device.
            return on_own_device(super().call)(name, *args, **options)
        result = super().call(name, *args, **options)
        self.get(next(leaves(result)))  # JAX launches in the background.
        weighted_mean = options.get("intercept") and rows.weights is not None
        if self.insist and (name != "find_shift" or weighted_mean):
            assert len(self.launches) > before
        return result


class Kernels(conformance.Conformance):
    @pytest.fixture
    def runner(self, gpu, request):
        runner = KernelRunner(gpu)
        runner.insist = request.node.callspec.params.get("problem") not in DECLINED
        return runner


@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
class TestCuPy(Kernels):
    problem = problems(
        *("one row", "strided", "float32", "dropped", "all at once", "weighted batch"),
        *("one response", "no room for the checksum", "widest", *DECLINED[:3], "some designs"),
    )


@pytest.mark.parametrize("gpu", ["torch"], indirect=True)
class TestPyTorch(Kernels):
    problem = problems("all at once", "weighted batch")


@pytest.mark.parametrize("gpu", ["jax"], indirect=True)
class TestJax(Kernels):
    problem = problems("weighted batch")


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        *(("cupy", name) for name in ("one row", "strided", "dropped", "weighted batch")),
        ("torch", "by columns"),
        ("jax", "plain"),
    ],
    indirect=["gpu"],
)
def test_empty_and_ragged_segments(gpu, name):
    test_segments.SegmentConformance().test_segment_products(KernelRunner(gpu), name)


@pytest.mark.parametrize("gpu", ["torch"], indirect=True)
def test_long_segments_and_a_checksum_past_its_period(gpu):
    problem = conformance.Problem(Case(n=8500, k=2))
    conformance.Conformance().test_cross_products(KernelRunner(gpu), problem)
