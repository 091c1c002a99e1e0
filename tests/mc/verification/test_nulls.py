import mpmath
import numpy as np
import pytest
from scipy import special, stats

from regx.mc.verification import nulls


@pytest.mark.parametrize(("reps", "chance"), [(1, 0.05), (7, 0.001), (40, 0.95), (5, 1.0)])
def test_binomial_p_values_are_valid(reps, chance):
    counts = np.arange(reps + 1.0)
    p, mass = nulls.binomial(counts, reps, chance), stats.binom.pmf(counts, reps, chance)
    for level in p:
        assert mass[p <= level].sum() <= level * (1 + 1e-12)
    assert p[np.argmax(mass)] == 1


def test_binomial_past_two_to_the_32():
    count = 0.05 * 1e11 + 4 * np.sqrt(0.05 * 0.95 * 1e11)
    assert nulls.binomial(round(count), 10**11, 0.05) == pytest.approx(
        2 * special.ndtr(-4), rel=1e-3
    )


@pytest.mark.parametrize(
    ("df", "shift"), [(1, 0), (4, 8), (95, 0), (3, 9e5), (1e6, 0), (4, 1e6), (4e5, 8e5)]
)
def test_chi_square_on_both_sides_of_the_switch(df, shift):
    law = stats.ncx2(
        df, shift or 1e-300
    )  # Boost's series, unlike that of `stats.chi2`, is not cut.
    for tail in 0.3, 1e-5, 1e-10:
        x = np.array([law.ppf(tail), law.isf(tail)])
        np.testing.assert_allclose(nulls.chi_square(x, df, shift), 2 * tail, rtol=1e-3)


@pytest.mark.parametrize("rho", [0, 0.6, -0.6, 0.999])
def test_products_of_two_pairs_have_an_asymmetric_laplace_law(rho):
    tails = np.array([1e-4, 1e-8])
    above = -(1 + rho) * np.log(2 * tails / (1 + rho))
    below = (1 - rho) * np.log(2 * tails / (1 - rho))
    p = nulls.sum_of_products(np.concatenate([above, below]), np.full(4, rho), 2)
    np.testing.assert_allclose(p, np.tile(2 * tails, 2), rtol=0.01)


def test_the_product_of_one_pair_has_a_bessel_law():
    for total in 3.0, 15.0:
        tail = float(mpmath.quad(lambda x: mpmath.besselk(0, x), [total, total + 40]) / mpmath.pi)
        p = nulls.sum_of_products(np.array([total, -total]), np.zeros(2), 1)
        np.testing.assert_allclose(p, 2 * tail, rtol=0.01)


def test_many_products_are_normal_and_perfectly_correlated_ones_are_chi_square():
    reps, rho = 10**11, np.array([0.3, -0.9])
    p = nulls.sum_of_products(reps * rho + 5 * np.sqrt(reps * (1 + rho**2)), rho, reps)
    np.testing.assert_allclose(p, 2 * special.ndtr(-5), rtol=1e-3)
    p = nulls.sum_of_products(np.array([-30.0]), np.array([-1 - 1e-16]), 3)
    np.testing.assert_allclose(p, 2 * stats.chi2.sf(30, 3))
