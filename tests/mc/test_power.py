import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import regx
from regx import mc

from .resampling.resamples import N, assert_rate, data

X, y = data()


def t_beyond(critical, shift, df):
    """P(T > critical), from T's definition: an integral over its denominator, with no series."""
    with mpmath.workdps(20):
        half = mpmath.mpf(df) / 2
        scale = mpmath.log(2) + half * mpmath.log(half) - mpmath.loggamma(half)

        def integrand(s):
            density = mpmath.exp(scale + (df - 1) * mpmath.log(s) - half * s**2)
            return density * mpmath.ncdf(shift - critical * s)

        bulk = 1 + np.arange(-12, 13, 3) / np.sqrt(2 * df)
        step = (shift + np.array([-8, 0, 8])) / critical
        return float(mpmath.quad(integrand, [0, *sorted(s for s in (*bulk, *step) if s > 0), 40]))


@pytest.mark.parametrize(
    ("shift", "df", "alpha"),
    [(0.3, 1, 0.05), (2.8, 12, 0.01), (20, 10, 0.05), (3, 1e7, 1e-6), (2e4, 2, 1e-9)],
)
def test_t_power_against_integration(shift, df, alpha):
    one, two = -special.stdtrit(df, alpha), -special.stdtrit(df, alpha / 2)
    expected = {
        "greater": t_beyond(one, shift, df),
        "less": t_beyond(one, -shift, df),
        "two-sided": t_beyond(two, shift, df) + t_beyond(two, -shift, df),
    }
    for alternative, chance in expected.items():
        actual = mc.t_power(shift, df, alpha=alpha, alternative=alternative)
        assert actual == pytest.approx(chance, rel=1e-8, abs=1e-13)


@pytest.mark.parametrize("df_num", [1, 3, 50])
@pytest.mark.parametrize("alpha", [0.05, 1e-7])
def test_f_power_against_the_closed_form_for_two_df(df_num, alpha):
    # χ²(2) is exponential, so the power is a value of the numerator's generating function.
    noncentrality = np.array([0, 1e-12, 0.5, 30, 1e4, 9e7, 2e8, np.inf])
    rest = -np.expm1(2 / df_num * np.log1p(-alpha))
    expected = -np.expm1(np.log1p(-alpha) - noncentrality * rest / 2)
    assert_allclose(mc.f_power(noncentrality, df_num, 2, alpha=alpha), expected, rtol=1e-8)


def test_against_r():
    # pf(qf(0.95, 3, 40), 3, 40, ncp = c(5, 15), lower.tail = FALSE), which is good to 1e-9.
    assert_allclose(mc.f_power([5, 15], 3, 40), [0.4031075284, 0.8863680008], atol=2e-9)
    # power.t.test(delta = 0.5, power = 0.8, strict = TRUE)$n is 63.77 a group, and 50.15 one-sided.
    groups = mc.Effect(f2=0.25**2, df_num=1, rank=2)
    assert mc.sample_size(groups, 0.8).n == 128
    assert mc.sample_size(groups, 0.8, sides=1).n == 101
    # power.t.test(n = 20, delta = 0.5, strict = TRUE)$power
    assert mc.power(groups, 40).power == pytest.approx(0.3379390289, abs=2e-9)


@given(st.floats(1e-5, 20), st.integers(1, 8), st.floats(0.06, 0.999), st.floats(1e-6, 0.05))
def test_sample_size_is_the_least_that_will_do(f2, df_num, wanted, alpha):
    effect = mc.Effect(f2, df_num, df_num + 2)
    plan = mc.sample_size(effect, wanted, alpha=alpha)
    assert plan.power >= wanted
    assert plan.n == df_num + 3 or mc.power(effect, plan.n - 1, alpha=alpha).power < wanted


def test_power_of_a_weighted_design_is_the_rate_of_rejection():
    beta, sigma, w = np.array([1, 2, 0.5, -0.1]), 1.5, np.linspace(0.3, 3, N)
    design = regx.ols(X, np.zeros(N), weights=w)
    effect = mc.effect_size(design, "x2 = 0, x3 = 0.2", beta=beta, sigma=sigma)
    errors = np.random.default_rng(0).normal(size=(50_000, N)) * sigma / np.sqrt(w)
    tests = regx.ols(X, beta[0] + X @ beta[1:] + errors, weights=w).test("x2 = 0, x3 = 0.2")
    assert_rate(tests.p_value < 0.05, mc.power(effect, N).power)


def test_estimated_effect_is_cohens():
    full, reduced = regx.ols(X, y), regx.ols(X[:, 0], y)
    effect = mc.effect_size(full, "x2 = 0, x3 = 0", sigma=np.sqrt(full.ss_residual / N))
    assert (effect.df_num, effect.rank) == (2, 4)
    assert effect.f2 == pytest.approx((full.r2 - reduced.r2) / (1 - full.r2))
    assert N * mc.effect_size(full, "x2 = 0").f2 == pytest.approx(full.t_stat[2] ** 2)


def test_table():
    curve = mc.power(mc.Effect(0.15, 3, 4), [50, 77])
    assert curve.to_frame().iloc[1, :4].tolist() == pytest.approx([77, 3, 73, 11.55])
    assert "level 0.05" in repr(curve)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc.f_power(-1, 1, 5), "`noncentrality`"),
        (lambda: mc.f_power(1, 0, 5), "`df_num`"),
        (lambda: mc.f_power(1, 1, 5, alpha=5), "`alpha`"),
        (lambda: mc.t_power(np.nan, 5), "`noncentrality`"),
        (lambda: mc.t_power(1, 5, alternative="up"), "`alternative`"),
        (lambda: mc.Effect(0.1, 3, 2), "rank"),
        (lambda: mc.power(mc.Effect(0.1, 3, 4), 4), "`n`"),
        (lambda: mc.power(mc.Effect(0.1, 3, 4), 50, sides=1), "`sides`"),
        (lambda: mc.sample_size(mc.Effect(0.1, 3, 4), 80), "`wanted`"),
        (lambda: mc.sample_size(mc.Effect(0, 3, 4)), "too small"),
        (lambda: mc.effect_size(regx.ols(X, y), "x1 = 0", beta=[1, 2]), "`beta`"),
        (lambda: mc.effect_size(regx.ols(X, y, cov="HC3"), "x1 = 0"), "classical"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
