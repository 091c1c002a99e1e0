"""The attributes of a fit that need no rows."""

from __future__ import annotations

from typing import Literal

from .._backend import Array, backend_of
from .._inference import coefficients, sums_of_squares
from .._inference.status import status
from .._inputs import arrays
from .._solve import rank
from .lazy import lazy
from .stored import Stored


class Statistics(Stored):
    """The part of `Fit` that gives its coefficients, sums of squares and counts."""

    # Coefficients

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the p coefficients."""
        return self._layout.coefficients

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the terms, each of which has one column or more. The intercept is none."""
        return tuple(term.name for term in self._layout.terms)

    @lazy
    def coef(self) -> Array:
        """``(..., p)``: the estimates b, with NaN for an aliased column."""
        return coefficients.coef(self._estimate)

    @lazy
    def std_err(self) -> Array:
        """``(..., p)``: the standard errors s(b)."""
        return coefficients.std_err(self._estimate)

    @lazy
    def t_stat(self) -> Array:
        """``(..., p)``: b / s(b)."""
        return coefficients.t_stat(self._estimate)

    @lazy
    def p_value(self) -> Array:
        """``(..., p)``: the two-sided p-values of `t_stat`."""
        return coefficients.p_value(self._estimate, self.t_stat)

    @lazy
    def vcov(self) -> Array:
        """``(..., p, p)``: the estimated covariance matrix of b."""
        return coefficients.vcov(self._estimate)

    def conf_int(
        self, level: float = 0.95, *, simultaneous: Literal["bonferroni", "scheffe"] | None = None
    ) -> Array:
        """``(..., p, 2)``: lower and upper confidence limits b ± t·s(b), as R's ``confint``.

        With `simultaneous`, `level` is the probability that all of them cover: for
        ``"scheffe"``, together with the limits of every linear combination.
        """
        arrays.choice(simultaneous, "simultaneous", (None, "bonferroni", "scheffe"))
        tail = arrays.tail_of(level, self._like)
        return coefficients.conf_int(self._estimate, tail, simultaneous=simultaneous)

    # Variation

    @lazy
    def ss_total(self) -> Array:
        """SSTO: about the mean of y if `has_constant`, and otherwise about zero."""
        return sums_of_squares.partition(self._estimate).total

    @lazy
    def ss_regression(self) -> Array:
        """SSR: the part of `ss_total` that the model explains."""
        return sums_of_squares.partition(self._estimate).regression

    @lazy
    def ss_residual(self) -> Array:
        """SSE: the weighted sum of squared residuals."""
        return sums_of_squares.partition(self._estimate).residual

    @lazy
    def msr(self) -> Array:
        """SSR / `df_model`."""
        return sums_of_squares.partition(self._estimate).msr

    @lazy
    def mse(self) -> Array:
        """SSE / `df_resid`: the unbiased estimate of σ²."""
        return sums_of_squares.partition(self._estimate).mse

    @lazy
    def sigma(self) -> Array:
        """√MSE: the residual standard error."""
        return sums_of_squares.sigma(self._estimate)

    @lazy
    def r2(self) -> Array:
        """SSR / SSTO."""
        return sums_of_squares.r2(self._estimate)

    @lazy
    def r2_adj(self) -> Array:
        """R² adjusted for the degrees of freedom."""
        return sums_of_squares.r2_adj(self._estimate)

    @lazy
    def f_stat(self) -> Array:
        """The F statistic for the hypothesis that every slope is zero."""
        return sums_of_squares.f_stat(self._estimate)

    @lazy
    def f_p_value(self) -> Array:
        """The p-value of `f_stat`."""
        return sums_of_squares.f_p_value(self._estimate, self.f_stat)

    @lazy
    def log_lik(self) -> Array:
        """The normal log likelihood at b and σ² = SSE / n."""
        return sums_of_squares.log_lik(self._estimate, self._weights)

    @lazy
    def aic(self) -> Array:
        """Akaike's criterion. It counts σ as a parameter, as R's ``AIC`` does."""
        return sums_of_squares.information_criteria(self._estimate, self.log_lik)[0]

    @lazy
    def bic(self) -> Array:
        """Schwarz's criterion. It counts σ as a parameter, as R's ``BIC`` does."""
        return sums_of_squares.information_criteria(self._estimate, self.log_lik)[1]

    # Counts and flags

    @lazy
    def nobs(self) -> Array:
        """The number of rows used: those that are complete and have a nonzero weight."""
        return self._estimate.for_each(self._estimate.nobs)

    @lazy
    def n_dropped(self) -> Array:
        """The number of rows dropped for missing values."""
        count = self.nobs * 0 + self._n_removed
        if self._tally is not None:
            return count + self._tally.incomplete
        complete = self._data and self._data.complete
        return count if complete is None else count + backend_of(count).count(~complete)

    @lazy
    def rank(self) -> Array:
        """The number of coefficients estimated."""
        return self._estimate.for_each(self._estimate.rank)

    @lazy
    def df_model(self) -> Array:
        """The rank, less one if `has_constant`."""
        return self._estimate.for_each(sums_of_squares.df_model(self._estimate))

    @lazy
    def df_resid(self) -> Array:
        """`nobs` less the rank."""
        return self._estimate.for_each(self._estimate.df_resid)

    @lazy
    def df_test(self) -> Array:
        """The df of t tests and of F's denominator: `df_resid`, or one less than the clusters."""
        return self._estimate.for_each(self._estimate.df_test)

    @lazy
    def has_constant(self) -> Array:
        """Whether the model has an intercept, or columns that combine to a constant."""
        return (self.rank >= 0) & self._estimate.has_constant

    @lazy
    def aliased(self) -> Array:
        """``(..., p)``: which columns depend on those before them."""
        return self._estimate.for_each(rank.aliased(self._estimate.solution), 1)

    @lazy
    def status(self) -> Array:
        """The bits of `regx.Status`: 0 for an ordinary fit."""
        return status(self._estimate, self._data and self._data.weights)
