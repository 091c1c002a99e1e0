import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

from regx import mc
from regx.mc.samplers import rng, variates
from tests.libraries import optimised_jit

KEY = jax.random.key(1)
SIZE = 1_000_000
UNLIKELY = 1e-5  # For each comparison; there are about a hundred.
LEVELS = np.array([1e-5, 1e-4, 1e-3, *np.arange(1, 50) / 50, 1 - 1e-3, 1 - 1e-4, 1 - 1e-5])
EPS = np.finfo(float).eps


def assert_law(draws, quantile):
    counts = np.histogram(draws, [-np.inf, *quantile(LEVELS), np.inf])[0]
    assert stats.chisquare(counts, np.size(draws) * np.diff([0, *LEVELS, 1])).pvalue > UNLIKELY


@np.vectorize
def mixture_quantile(p):
    if p in (0, 1):
        return special.ndtri(p)
    return optimize.brentq(lambda x: 0.8 * special.ndtr(x) + 0.2 * special.ndtr(x / 5) - p, -99, 99)


def test_the_bits_are_those_of_jax():
    ours = jax.jit(lambda key: rng.joined(rng.random_words(key, 37, np.float64)))(KEY)
    np.testing.assert_array_equal(ours, jax.random.bits(KEY, (37,), np.uint64))


def test_the_series_have_full_precision():
    x = np.concatenate([np.geomspace(2.0**-53, 100, 5000), 1 - np.geomspace(EPS, 0.5, 5000)])
    np.testing.assert_allclose(optimised_jit(variates.log)(x), np.log(x), rtol=3 * EPS)
    turns, signs = np.linspace(0, 1, 10_000), np.arange(10_000, dtype=np.uint64)
    expected = np.sin(turns * np.pi / 2) * (-1.0) ** signs
    sines = optimised_jit(variates.signed_sine)(turns, signs)
    np.testing.assert_allclose(sines, expected, rtol=3 * EPS)


def test_extreme_bits_stay_inside_the_unit_interval():
    ends = jax.jit(variates.unit_interval)(np.array([0, 2**64 - 1], np.uint64))
    np.testing.assert_array_equal(ends, [2.0**-53, 1 - 2.0**-53])


@pytest.mark.parametrize(
    ("sampler", "quantile"),
    [
        (mc.uniform, lambda x: x),
        (mc.normal, stats.norm.ppf),
        (functools.partial(mc.normal, dtype="float32"), stats.norm.ppf),
        *((functools.partial(mc.student_t, df=df), stats.t(df).ppf) for df in (0.5, 4, np.inf)),
        *((functools.partial(mc.chi_square, df=df), stats.chi2(df).ppf) for df in (0.3, 3, 1e6)),
        (functools.partial(mc.lognormal, sigma=0.7), stats.lognorm(0.7).ppf),
        (functools.partial(mc.contaminated_normal, fraction=0.2, scale=5), mixture_quantile),
    ],
)
def test_distribution(sampler, quantile):
    draws = np.asarray(sampler(KEY, SIZE), float)
    assert np.all((quantile(0.0) <= draws) & (draws <= quantile(1.0)))
    assert_law(draws, quantile)


@pytest.mark.parametrize(
    ("sampler", "parameter", "law"),
    [
        (mc.student_t, 5, stats.t(5)),
        (mc.chi_square, 3, stats.chi2(3)),
        (mc.lognormal, 0.7, stats.lognorm(0.7)),
        (mc.contaminated_normal, 0.2, stats.norm(scale=np.sqrt(0.8 + 0.2 * 9))),
    ],
)
def test_standardize_uses_the_exact_products(sampler, parameter, law):
    expected = (np.asarray(sampler(KEY, SIZE, parameter)) - law.mean()) / law.std()
    actual = sampler(KEY, SIZE, parameter, standardize=True)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-13)


def test_normal_tails_in_a_hundred_million_draws():
    cuts = np.array([-5, -4.5, -4, 4, 4.5, 5])
    counts = np.zeros(len(cuts))
    draw = optimised_jit(lambda i: mc.normal(jax.random.fold_in(KEY, i), SIZE))
    for i in range(100):
        z = np.asarray(draw(i))
        far = z[np.abs(z) > 4, None]
        counts += np.sum(far / cuts > 1, axis=0)
    for count, cut in zip(counts, cuts, strict=True):
        assert stats.binomtest(int(count), 100 * SIZE, stats.norm.sf(abs(cut))).pvalue > UNLIKELY


def test_normals_are_independent_within_and_between_replicates():
    z = mc.simulate(lambda key: mc.normal(key, 41), 50_000).draws["value"]
    # Both coordinates of a Box-Muller point are in a row, and their squares must be unrelated too.
    columns = np.hstack([z[1:], z[:-1], z[1:] ** 2, z[:-1] ** 2])
    r = np.corrcoef(columns.T)[np.triu_indices(columns.shape[1], 1)]
    assert np.abs(r).max() * np.sqrt(len(z)) < stats.norm.isf(UNLIKELY / len(r))
    assert stats.kstest(np.sum(z**2, axis=1), stats.chi2(41).cdf).pvalue > UNLIKELY


def test_ar1_is_stationary_from_its_first_value():
    series = np.asarray(mc.ar1(KEY, (SIZE // 4, 4), -0.8))
    lags = np.abs(np.subtract.outer(range(4), range(4)))
    whitened = np.linalg.solve(np.linalg.cholesky((-0.8) ** lags / 0.36), series.T)
    assert_law(whitened, stats.norm.ppf)
    np.testing.assert_allclose(mc.ar1(KEY, (SIZE // 4, 4), -0.8, standardize=True), 0.6 * series)


def test_correlated_normal():
    cov = np.array([[4, 1, -1, 0], [1, 1, 0, 0], [-1, 0, 9, 2], [0, 0, 2, 1]])
    shape, scale = (SIZE // 4, 4), np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    tolerance = 5 * np.sqrt(2 / shape[0])  # Five standard errors of a variance.
    for draws, expected in [
        (np.divide(mc.correlated_normal(KEY, shape, cov), np.sqrt(cov.diagonal())), cov / scale),
        (mc.correlated_normal(KEY, shape, cov, standardize=True), cov / scale),
        (mc.correlated_normal(KEY, shape, 0.7), 0.7 + 0.3 * np.eye(4)),
    ]:
        np.testing.assert_allclose(np.cov(np.asarray(draws).T), expected, atol=tolerance)


SAMPLERS = [
    mc.uniform,
    mc.normal,
    functools.partial(mc.normal, dtype="float32"),
    functools.partial(mc.student_t, df=4),
    functools.partial(mc.chi_square, df=0.3),
    mc.lognormal,
    functools.partial(mc.contaminated_normal, fraction=0.2, scale=5),
]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_longer_draw_extends_a_shorter_one(sampler):
    long = np.asarray(sampler(KEY, SIZE))
    assert np.isfinite(long).all()
    # Vectorised and scalar code may round differently.
    short = np.ravel(sampler(KEY, (7, 3)))
    np.testing.assert_allclose(short, long[:21], rtol=20 * np.finfo(long.dtype).eps)


def test_more_series_and_longer_ones_extend_fewer_and_shorter_ones():
    many, long = np.asarray(mc.ar1(KEY, (SIZE // 4, 4), 0.5)), np.asarray(mc.ar1(KEY, (2, 9), 0.5))
    np.testing.assert_allclose(long[:, :4], many[:2], rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_arrangement_for_a_gpu_gives_the_same_draws(monkeypatch, dtype):
    def draws():
        def both(key):
            return variates.normals(key, 21, dtype, 3), variates.students(key, 21, dtype, dtype(4))

        return np.array(jax.jit(both)(KEY))

    on_cpu = draws()
    monkeypatch.setattr(rng, "on_cpu", lambda: False)
    monkeypatch.setattr(variates, "on_cpu", lambda: False)
    assert np.isfinite(on_cpu).all()
    np.testing.assert_allclose(draws(), on_cpu, rtol=20 * np.finfo(dtype).eps)


def test_normals_are_box_and_mullers_on_the_bits_of_jax():
    radius, angle = np.asarray(jax.random.bits(KEY, (37,), np.uint64))[:20].reshape(10, 2).T
    u, turns = (((bits >> 12) + 0.5) / 2**52 for bits in (radius, angle))
    pairs = np.sqrt(-2 * np.log(u)) * [np.sin(turns * np.pi / 2), np.cos(turns * np.pi / 2)]
    pairs *= (-1.0) ** np.array([angle & 1, (angle >> 1) & 1])
    np.testing.assert_allclose(np.ravel(mc.normal(KEY, (7, 3)))[:20], pairs.T.ravel(), atol=1e-14)


def test_shapes_and_kinds_of_key():
    for shape in (), (0, 3), [1, 1]:
        assert mc.normal(KEY, shape).shape == tuple(shape)
    assert mc.normal(jax.random.PRNGKey(1)) == mc.normal(KEY)
    assert np.isfinite(mc.normal(jax.random.key(1, impl="rbg")))
    with jax.enable_x64(False):
        assert mc.normal(KEY).dtype == np.float32
        with pytest.raises(ValueError, match="x64"):
            mc.normal(KEY, dtype="float64")


def test_a_traced_parameter_out_of_range_gives_nan():
    @jax.jit
    def draw(bad):
        samplers = mc.student_t, mc.chi_square, mc.lognormal, mc.contaminated_normal, mc.ar1
        return jnp.stack([sampler(KEY, 2, bad) for sampler in samplers])

    assert np.isnan(draw(-1.5)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc.normal(0, 3), "key must be"),
        (lambda: mc.normal(KEY, 2.0), "shape must be"),
        (lambda: mc.normal(KEY, (3, -1)), "shape must be"),
        (lambda: mc.normal(KEY, 3, int), "dtype must be"),
        (lambda: mc.student_t(KEY, 3, 2, standardize=True), "df must be .* above 2"),
        (lambda: mc.chi_square(KEY, 3, [1, 2]), "df must be one number"),
        (lambda: mc.contaminated_normal(KEY, 3, 1.5), "fraction must be"),
        (lambda: mc.ar1(KEY, 3, 1), "rho must be"),
        (lambda: mc.ar1(KEY, (), 0.5), "length of the series"),
        (lambda: mc.correlated_normal(KEY, (7, 3), -0.6), "positive definite"),
        (lambda: mc.correlated_normal(KEY, (7, 3), np.eye(2)), r"cov \(k, k\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
