"""What every version of a named pass must compute.

To test another version, subclass `Conformance` and give the subclass a `runner` fixture.
Expected values are formed in `longdouble`, straight from the definitions.
"""

import functools
from typing import NamedTuple

import numpy as np
import pytest

from regx._backend import backend_of, passes, tree_map
from regx._backend.on_numpy import fused
from regx._backend.rows import Rows, Shift
from tests import libraries

WIDE = np.longdouble
ROUNDINGS = 8
"""The guards assume that a sum of products is off by a few ε times the lengths of its factors."""


class Case(NamedTuple):
    """One kind of input. `designs` and `responses` are the batch shapes of X and of y."""

    n: int = 300
    k: int = 3
    layout: str = "rows"
    dtype: str = "float64"
    intercept: bool = True
    weights: bool = False
    dropped: bool = False
    include: bool = False
    designs: tuple = ()
    responses: tuple = ()


CASES = {
    "plain": Case(),
    "no columns": Case(k=0),
    "one row": Case(n=1),
    "through zero": Case(k=4, intercept=False),
    "by columns": Case(n=1031, k=7, layout="columns"),
    "strided": Case(k=5, layout="strided"),
    "reversed": Case(k=2, layout="reversed"),
    "wide": Case(n=150, k=37),
    "float32": Case(n=1031, k=6, dtype="float32"),
    "weights": Case(k=1, weights=True),
    "dropped": Case(weights=True, dropped=True),
    "include": Case(k=5, include=True),
    "all at once": Case(300, 9, "strided", "float32", False, True, True, True),
    "batch": Case(n=23, designs=(37,), responses=(37,)),
    "batch by columns": Case(23, 2, "columns", designs=(2, 3), responses=(2, 3)),
    "weighted batch": Case(
        40, weights=True, dropped=True, include=True, designs=(3,), responses=(3,)
    ),
    "one response": Case(n=23, designs=(5,), responses=(1,)),
    "one design": Case(n=150, designs=(1,), responses=(107,)),
    "one design, by columns": Case(150, 4, "columns", "float32", designs=(1,), responses=(6,)),
    "one weighted design": Case(40, weights=True, dropped=True, designs=(1,), responses=(5,)),
    "some designs": Case(n=23, designs=(2, 1), responses=(2, 3)),
    "long": Case(n=150_001, k=2, intercept=False),
}


def laid_out(values, layout):
    """A read-only view with these values, arranged in memory as `layout` says."""
    if layout == "columns":
        view = np.asfortranarray(values)
    elif layout == "strided":
        room = np.full([2 * size + 1 for size in values.shape], np.nan, values.dtype)
        view = room[(slice(1, None, 2),) * values.ndim]
        view[...] = values
    else:
        view = np.flip(np.flip(values).copy()) if layout == "reversed" else values.copy()
    view.flags.writeable = False
    return view


class Problem:
    """The arguments for a case in NumPy, and its design `D`, response `y` and weights `w`."""

    def __init__(self, case, seed=0):
        self.case, self.rng = case, np.random.default_rng(seed)
        n, k, rng = case.n, case.k, self.rng
        self.p, self.batch = k + case.intercept, np.broadcast_shapes(case.designs, case.responses)
        # Large means and unequal scales show any column that is not shifted, or is misplaced.
        scales = 10.0 ** rng.integers(-2, 3, k)
        X = (self.draw(*case.designs, n, k) + 1000) * scales.astype(case.dtype)
        y = self.draw(*case.responses, n) - 300
        weights = complete = include = None
        if case.weights:
            weights = rng.uniform(0.1, 3, (*case.designs, n)).astype(case.dtype)
            weights[..., ::7] = 0
        if case.dropped:
            complete = np.broadcast_to(np.arange(n) % 5 != 0, weights.shape).copy()
            X[..., ::10, -1], y[..., 5::10], weights[~complete] = np.nan, np.nan, 0
        if case.include:
            include = rng.permuted(np.broadcast_to(np.arange(k) != 1, (*case.designs, k)), axis=-1)
            X[..., 2, :][~include] = np.nan
        self.rows = Rows(laid_out(X, case.layout), laid_out(y, case.layout), weights, complete)
        at = (self.draw(*case.designs, k) + 1000) * scales.astype(case.dtype) * case.intercept
        at = at if include is None else at * include
        self.shift = Shift(at, np.asarray((self.draw(*case.responses) - 300) * case.intercept))
        self.shift = self.shift._replace(include=include)
        self.coef = self.draw(*self.batch, self.p)
        self.basis = self.draw(*case.designs, self.p, self.p)
        self.w = np.ones((*case.designs, n), WIDE) if weights is None else weights.astype(WIDE)
        self.D, self.y = self.shifted(self.shift)

    def draw(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), self.case.dtype)

    def shifted(self, shift, rows=slice(None)):
        X, y = self.rows.X[..., rows, :], self.rows.y[..., rows]
        X, y = (np.where(np.isnan(values), 0, values).astype(WIDE) for values in (X, y))
        if self.rows.complete is not None:
            complete = self.rows.complete[..., rows]
            X, y = X * complete[..., None], y * complete
        if shift.include is not None:
            X = X * shift.include[..., None, :]
        X = X - shift.x[..., None, :]
        ones = np.ones((*X.shape[:-1], int(self.case.intercept)), WIDE)
        return np.concatenate([ones, X], axis=-1), y - shift.y[..., None]

    @functools.cached_property
    def residuals(self):
        """The residuals, and the sizes of the terms that make up each."""
        terms = self.D * self.coef[..., None, :]
        return self.y - terms.sum(-1), abs(self.y) + abs(terms).sum(-1)

    @functools.cached_property
    def transformed(self):
        """D·basis, and the sizes of the terms that make up each entry."""
        return self.D @ self.basis.astype(WIDE), abs(self.D) @ abs(self.basis).astype(WIDE)


@functools.cache
def problem_named(name):
    return Problem(CASES[name])


class Runner:
    """Runs passes on the arrays of one library. A subclass may insist on a certain version."""

    def __init__(self, library):
        self.library = library

    def put(self, array):
        """A NumPy array in the library. Override this to keep its strides on a device."""
        return array if self.library.name == "numpy" else self.library.asarray(array, array.dtype)

    def get(self, array):
        return backend_of(array).to_numpy(array)

    def call(self, name, *args, **options):
        return getattr(passes, name)(*args, **options)

    def __call__(self, name, *args, **options):
        args = tree_map(lambda a: self.put(a) if isinstance(a, np.ndarray) else a, args)
        return tree_map(self.get, self.call(name, *args, **options))


def assert_near(actual, expected, size, dtype=None):
    """Check the shape, and that the error is a few roundings of `size`."""
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == dtype
    allowed = ROUNDINGS * np.finfo(actual.dtype).eps * size
    assert np.all(abs(actual - expected) <= allowed), np.max(abs(actual - expected) / allowed)


def in_sequence(problem):
    """The growth of the error, as a random walk, where a pass may add the rows in sequence."""
    return 1 + np.sqrt(problem.case.n) / 8


def length(values, w, axis=-1):
    return np.sqrt(np.sum(w * values**2, axis=axis))


def outer(a):
    return a[..., :, None] * a[..., None, :]


def check_shift(problem, shift):
    case, include = problem.case, problem.shift.include
    assert (shift.x.shape, shift.y.shape) == (problem.shift.x.shape, case.responses)
    assert shift.x.dtype == shift.y.dtype == case.dtype
    np.testing.assert_array_equal(shift.include, include)
    if not case.intercept:
        assert not shift.x.any()
        assert not shift.y.any()
        return
    # Within a few standard deviations of the mean, the shift costs under one digit.
    D, y = problem.shifted(shift)
    for values, w in ((D[..., 1:].mT, problem.w[..., None, :]), (y, problem.w)):
        share = w / w.sum(-1, keepdims=True)
        mean = np.sum(share * values, axis=-1)
        assert np.all(abs(mean) <= 3 * length(values - mean[..., None], share))


def check_checksum(problem, shift, checksum):
    D, y = problem.shifted(shift)
    X, like = D[..., problem.case.intercept :].mT, problem.rows.y
    period = backend_of(like).checksum_weights(0, 8191, like)
    weights = np.resize(period, problem.case.n).astype(WIDE)
    for actual, values in zip(checksum, (X, y), strict=True):
        assert actual.ndim == values.ndim - 1
        actual, expected = np.broadcast_arrays(actual, values @ weights)
        # A checksum is compared with another at the precision of the rows.
        assert_near(actual.astype(problem.case.dtype), expected, 4 * length(values, 1))


def check_products(problem, shift, products, checksum):
    (D, y), w = problem.shifted(shift), problem.w
    x_length, y_length = length(D, w[..., None], axis=-2), length(y, w)
    assert products.xx.dtype == products.xy.dtype == products.yy.dtype
    assert products.xx.dtype in (problem.case.dtype, "float64")
    assert_near(products.xx, D.mT @ (D * w[..., None]), outer(x_length))
    assert_near(products.xy, np.sum(D * (w * y)[..., None], -2), x_length * y_length[..., None])
    yy = np.broadcast_to(products.yy, problem.batch)
    assert_near(yy, np.broadcast_to(y_length**2, problem.batch), y_length**2)
    if checksum is not None:
        check_checksum(problem, shift, checksum)


def plain_scale(e, h, weights):
    return e if weights is None else e * weights


def leverage_scale(e, h, weights, factor):
    return plain_scale(e, h, weights) * factor[..., None] * (1 + h / (1 + h))


@functools.cache
def scores_of(problem, quadratic):
    """The arguments and the `scale` of `score_products`, its result, and the sizes of the terms."""
    (e, e_size), (Q, q_size) = problem.residuals, problem.transformed
    # Small entries keep fourth powers within the range of float32.
    basis, Q, q_size = problem.basis / 2**20, Q / 2**20, q_size / 2**20
    scale = leverage_scale if quadratic else plain_scale
    operands = (np.full(problem.case.designs, 1.5, problem.case.dtype),) if quadratic else ()
    arrays, h = (problem.rows, problem.shift, problem.coef, basis, operands), np.sum(Q**2, -1)
    u, size = (scale(values, h, problem.w, *operands)[..., None] for values in (e, e_size))
    return arrays, scale, (u * Q).mT @ (u * Q), outer(length(size * q_size, 1, axis=-2))


@functools.cache
def group_sums_of(problem, shared):
    """The arguments of `group_sums`, its result, and the sizes of the terms."""
    case, rng, count = problem.case, np.random.default_rng(1), 11
    values = laid_out(problem.D.astype(case.dtype), case.layout)
    factors = laid_out(problem.y.astype(case.dtype), case.layout)
    # The first group and the last stay empty.
    codes = rng.integers(1, count - 1, (case.n,) if shared else (*problem.batch, case.n))
    terms = values.astype(WIDE) * factors[..., None]
    member = (codes[..., None, :] == np.arange(count)[:, None]).astype(WIDE)
    size = abs(terms).sum(-2, keepdims=True) * in_sequence(problem)
    return (values, factors, codes, count), member @ terms, size


class Conformance:
    """The tests, for any `runner`."""

    @pytest.fixture(params=CASES)
    def problem(self, request):
        return problem_named(request.param)

    def test_find_shift(self, runner, problem):
        options = {"intercept": problem.case.intercept}
        check_shift(problem, runner("find_shift", problem.rows, problem.shift.include, **options))

    def test_cross_products(self, runner, problem):
        rows, shift, intercept = problem.rows, problem.shift, problem.case.intercept
        products, checksum = runner("cross_products", rows, shift, intercept=intercept)
        assert checksum is not None or not backend_of(runner.put(rows.y)).mutable
        check_products(problem, shift, products, checksum)

    def test_shift_and_products(self, runner, problem):
        rows, include, intercept = problem.rows, problem.shift.include, problem.case.intercept
        shift, *sums = runner("shift_and_products", rows, include, intercept=intercept)
        check_shift(problem, shift)
        check_products(problem, shift, *sums)

    def test_a_negative_weight_makes_the_products_nan(self, runner):
        problem = problem_named("weights")
        rows = problem.rows._replace(weights=problem.rows.weights.copy())
        rows.weights[200] = -0.5
        products, _ = runner("cross_products", rows, problem.shift, intercept=True)
        assert all(np.isnan(part).all() for part in products)

    @pytest.mark.parametrize("name", ["plain", "weights"])
    def test_nan_reaches_the_products_of_its_column_alone(self, runner, name):
        problem = problem_named(name)
        rows = problem.rows._replace(X=problem.rows.X.copy())
        rows.X[7 * 20, 0] = np.nan  # If there are weights, this row has none.
        (xx, xy, yy), _ = runner("cross_products", rows, problem.shift, intercept=True)
        touched = np.arange(problem.p) == 1
        np.testing.assert_array_equal(np.isnan(xx), touched | touched[:, None])
        np.testing.assert_array_equal(np.isnan(xy), touched)
        assert np.isfinite(yy)

    def test_checksums(self, runner, problem):
        if not backend_of(runner.put(problem.rows.y)).mutable:
            pytest.skip("These arrays cannot change")
        check_checksum(problem, problem.shift, runner("checksums", problem.rows, problem.shift))

    def test_transformed_gram(self, runner, problem):
        (Q, size), w = problem.transformed, problem.w[..., None]
        gram = runner("transformed_gram", problem.rows, problem.shift, problem.basis)
        sizes = outer(length(size, w, axis=-2)) * in_sequence(problem)
        assert_near(gram, Q.mT @ (Q * w), sizes, problem.case.dtype)

    def test_residual_products(self, runner, problem):
        (e, size), D, w = problem.residuals, problem.D, problem.w
        cross, squares = runner("residual_products", problem.rows, problem.shift, problem.coef)
        sizes = length(D, w[..., None], axis=-2) * length(size, w)[..., None] * in_sequence(problem)
        assert_near(cross, np.sum(D * (w * e)[..., None], -2), sizes, problem.case.dtype)
        assert_near(squares, length(e, w) ** 2, length(size, w) ** 2, problem.case.dtype)

    def test_row_forms(self, runner, problem):
        rows, shift, dtype = problem.rows, problem.shift, problem.case.dtype
        (e, e_size), (Q, q_size) = problem.residuals, problem.transformed
        linear, quadratic = runner("row_forms", rows, shift, problem.coef, problem.basis)
        assert_near(linear, e, e_size, dtype)
        assert_near(quadratic, np.sum(Q**2, -1), np.sum(q_size**2, -1), dtype)

        linear, quadratic = runner("row_forms", rows, shift, None, problem.basis)
        assert linear is None
        assert_near(quadratic, np.sum(Q**2, -1), np.sum(q_size**2, -1), dtype)

        fitted, quadratic = runner("row_forms", rows._replace(y=None), shift, problem.coef, None)
        assert quadratic is None
        level = shift.y[..., None]
        assert_near(fitted, level + problem.y - e, e_size - abs(problem.y) + abs(level), dtype)

    @pytest.mark.parametrize("quadratic", [False, True])
    def test_score_products(self, runner, problem, quadratic):
        arrays, scale, expected, sizes = scores_of(problem, quadratic)
        meat = runner("score_products", *arrays, scale=scale, quadratic=quadratic)
        assert_near(meat, expected, 2 * sizes, problem.case.dtype)

    def test_scores_ignore_huge_values_in_rows_without_weight(self, runner):
        problem = problem_named("weights")
        rows = problem.rows._replace(X=problem.rows.X.copy())
        rows.X[7] = 1e200
        arrays = rows, problem.shift, problem.coef, problem.basis, (np.ones(()),)
        meat = runner("score_products", *arrays, scale=leverage_scale, quadratic=True)
        Q = problem.transformed[0]
        u = leverage_scale(problem.residuals[0], np.sum(Q**2, -1), problem.w, np.ones(()))
        np.testing.assert_allclose(meat, (Q.T * u**2 @ Q).astype(float), rtol=1e-12)

    @pytest.mark.parametrize("shared", [False, True])
    def test_group_sums(self, runner, problem, shared):
        arguments, expected, size = group_sums_of(problem, shared)
        assert_near(runner("group_sums", *arguments), expected, size, problem.case.dtype)


class TestPortable(Conformance):
    """The definitions. The solver's tests run them under JAX, where each shape is compiled."""

    @pytest.fixture(params=["numpy", "strict", "torch", *["cupy"] * libraries.ON_GPU])
    def runner(self, request, monkeypatch):
        library = libraries.load(request.param)
        backend = type(backend_of(library.asarray(0.0)))
        monkeypatch.setattr(backend, "fused", lambda *args, **options: None)
        return Runner(library)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.responses])
def test_numpy_as_it_runs_by_default(name):
    """It has a version of its own for one small problem."""
    Conformance().test_shift_and_products(Runner(libraries.load("numpy")), problem_named(name))


class TestNumba(Conformance):
    """The compiled passes, which must serve all but what BLAS does as well."""

    class Compiled(Runner):
        def call(self, name, *args, **options):
            if name == "find_shift":
                pytest.skip("The kernel finds the shift with the products")
            with np.errstate(all="ignore"):
                result = fused.PASSES[name](*args, **options)
            if result is None:
                assert name in ("residual_products", "row_forms", "score_products")
                assert args[0].y.size > args[0].X[..., 0].size
                pytest.skip("Many responses on one design are a matrix product")
            return result

    @pytest.fixture
    def runner(self):
        return self.Compiled(libraries.load("numpy"))
