"""What every version of the passes over groups, windows and columns must compute.

To test another version, subclass one of the conformance classes as `test_passes` describes.
"""

import numpy as np
import pytest

from regx._backend import backend_of, columns, segments, tree_map, windows
from regx._backend.on_numpy import by_segment
from regx._backend.rows import Shift
from tests import libraries
from tests.backend.test_passes import (
    WIDE,
    Runner,
    assert_near,
    laid_out,
    length,
    outer,
    problem_named,
)

CASES = [
    "plain",
    "no columns",
    "one row",
    "by columns",
    "strided",
    "dropped",
    "weighted batch",
    "one response",
    "one weighted design",
    "some designs",
]


def rows_of(problem):
    """The rows, without the NaN that only a mask of columns would hide."""
    rows = problem.rows
    if problem.case.include:
        rows = rows._replace(X=np.where(rows.complete[..., None], np.nan_to_num(rows.X), rows.X))
    return rows


def bounds_of(problem):
    """Segments of very different sizes, of which one is empty."""
    n = problem.case.n
    return np.array([0, 0, min(1, n), n // 10 + 1, n // 4 + 1, n])


def check(problem, found, runs, members):
    """The sums of some segments are those of their rows, about a point near them."""
    axis = problem.rows.axis
    for i in members:
        shift, sums = segments.take(found, np.intp(i), axis)
        own = slice(runs.starts[i], runs.starts[i] + runs.sizes[i])
        (D, y), w = problem.shifted(Shift(shift.x, shift.y), own), problem.w[..., own]
        x_length, y_length = length(D, w[..., None], axis=-2), length(y, w)
        assert shift.x.dtype == shift.y.dtype == problem.case.dtype
        assert_near(sums.xx, D.mT @ (D * w[..., None]), outer(x_length))
        assert_near(sums.xy, np.sum(D * (w * y)[..., None], -2), x_length * y_length[..., None])
        assert_near(*np.broadcast_arrays(sums.yy, y_length**2), y_length**2)
        # y has a mean of -300 and a standard deviation of 1.
        assert np.all(y_length**2 <= 50 * w.sum(-1))


class SegmentConformance:
    @pytest.mark.parametrize("name", [*CASES, "float32"])
    def test_segment_products(self, runner, name):
        problem = problem_named(name)
        bounds, rows = bounds_of(problem), tree_map(runner.put, rows_of(problem))
        found = tree_map(runner.get, runner.call("segment_products", rows, bounds))
        check(problem, found, segments.Segments.between(bounds), range(len(bounds) - 1))


class WindowConformance:
    @pytest.mark.parametrize("name", CASES)
    @pytest.mark.parametrize("window", [1, 5, 70, 2000])
    def test_window_products(self, runner, name, window):
        problem = problem_named(name)
        bounds, n = bounds_of(problem), problem.case.n
        blocks, rows = windows.Blocks.of(bounds, window), tree_map(runner.put, rows_of(problem))
        ends = np.arange(1, n + 1)
        starts = np.maximum(ends - window, np.repeat(bounds[:-1], np.diff(bounds)))
        np.testing.assert_array_equal(blocks.windows(), (starts, ends - starts))
        found = tree_map(runner.get, runner.call("window_products", rows, blocks))
        check(problem, found, blocks.windows(), range(n - 1, -1, -(n // 25 + 1)))


class ColumnConformance:
    @pytest.mark.parametrize(
        ("shape", "dtype", "layout", "weighted"),
        [
            ((70, 300), "float64", "rows", False),
            ((2100, 3), "float64", "reversed", True),
            ((150, 59), "int8", "columns", True),
            ((1, 1), "int8", "rows", False),
        ],
    )
    def test_column_products(self, runner, shape, dtype, layout, weighted):
        rng, (n, m) = np.random.default_rng(0), shape
        G = laid_out(rng.normal(100, 5, shape).astype(dtype), layout)
        shift, vectors = rng.normal(100, 1, m), rng.standard_normal((11, n))
        w = rng.uniform(0, 2, (1, n)) if weighted else None
        cross, squares = runner("column_products", G, shift, vectors, w)
        g = G.astype(WIDE) - shift
        assert_near(cross, vectors @ g, length(vectors, 1)[:, None] * length(g, 1, axis=0))
        expected = length(g, w.T if weighted else 1, axis=0)[None] ** 2
        assert_near(squares, expected, expected)


class TestPortable(SegmentConformance, WindowConformance, ColumnConformance):
    class Defined(Runner):
        def call(self, name, *args):
            return (vars(segments) | vars(windows) | vars(columns))[name](*args)

    @pytest.fixture(params=["numpy", "torch", *["cupy"] * libraries.ON_GPU])
    def runner(self, request, monkeypatch):
        library = libraries.load(request.param)
        backend = type(backend_of(library.asarray(0.0)))
        monkeypatch.setattr(backend, "fused", lambda *args, **options: None)
        return self.Defined(library)


class TestNumba(SegmentConformance, WindowConformance, ColumnConformance):
    class Compiled(Runner):
        def call(self, name, *args):
            return by_segment.PASSES[name](*args)

    @pytest.fixture
    def runner(self):
        return self.Compiled(libraries.load("numpy"))


@pytest.mark.parametrize("seed", range(5))
def test_padding_follows_the_rows(seed):
    sizes = (np.random.default_rng(seed).pareto(0.7, 5000) * 3).astype(int)
    found = segments.buckets(sizes, 10**5)
    np.testing.assert_array_equal(np.sort(np.concatenate(found)), np.arange(5000))
    padded = sum(len(members) * sizes[members].max() for members in found)
    assert padded <= 2 * np.maximum(sizes, 1).sum() + 1024 * len(found)
    assert len(found) < 40
