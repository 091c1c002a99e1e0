"""The result of a regression. It only delegates: the statistics are in `_inference`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._backend import Array, backend_of, record, static
from .._backend.on_dask import is_dask
from .._inference import (
    assumptions,
    coefficients,
    collinearity,
    hypotheses,
    influence,
    prediction,
    variation,
)
from .._inference.assumptions import ChiSquareTest
from .._inference.estimate import Estimate
from .._inference.hypotheses import FTest
from .._inference.prediction import Prediction
from .._inference.status import status
from .._inputs import arrays
from .._inputs.covariances import Covariance, check_covariance
from .._inputs.layout import Layout
from .._inputs.origins import AS_GIVEN, RowOrigin
from .._report import summary
from .._report.anova import Anova
from .._report.influence import Influence
from .._report.table import Table, Tables
from .._solve import rowwise
from .._solve.problem import Rows
from . import deferred
from .covariance import by_second_pass, with_covariance
from .lazy import lazy
from .partitions import Partitions
from .queries import check_interval, new_rows, restrictions
from .terms import analyse, term_vifs

if TYPE_CHECKING:
    import numpy as np
    import pandas


class Tally(NamedTuple):
    """What a fit that does not hold its rows knows of them."""

    log_weights: variation.LogWeights
    incomplete: Array
    """(...): the number of rows of arrays that were dropped."""


@record
class Fit:
    """A fitted linear model, or a batch of them. `regx.ols` makes it.

    Attributes are arrays of the data's library, device and dtype, computed on first use. Their
    leading axes ``...`` are the batch; n counts rows and p coefficients, the intercept first.
    A fit is immutable, pickles, and is a JAX pytree.
    """

    _estimate: Estimate
    _data: Rows | None
    """None if the rows were streamed or are in partitions."""
    _marks: tuple[Array, Array] | None
    _layout: Layout = static()
    _n_removed: int = static(default=0)
    """The rows of a frame that were dropped before it became arrays."""
    _origin: RowOrigin | None = static(default=None)
    cov: str = static(default="classical")
    """The kind of covariance behind the standard errors, tests and limits."""
    lags: int | None = static(default=None)
    """The number of lags of a Newey–West covariance."""
    _tally: Tally | None = None
    _partitions: Partitions | None = static(default=None)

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

    def with_cov(self, cov: Covariance, *, cluster: Any = None, lags: int | None = None) -> Fit:
        """The same fit with another covariance, without refitting. See `regx.ols` for the options.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> fit.with_cov("HC3").std_err.round(3)
        array([0.268, 0.087])
        """
        check_covariance(cov, cluster, lags)
        estimate, name = self._estimate._replace(sandwich=None), str(cov)
        if cluster is not None and self._origin is not None:
            cluster = self._origin.select(cluster, "`cluster`")
        if cov != "classical" and self._partitions is not None:
            columns = self._partitions, self._layout.names
            estimate, name, lags = by_second_pass(estimate, *columns, cov, cluster, lags)
        elif cov != "classical":
            estimate, name, lags = with_covariance(estimate, self._rows(), cov, cluster, lags)
        return dataclasses.replace(self, _estimate=estimate, cov=name, lags=lags)

    # Variation

    @lazy
    def ss_total(self) -> Array:
        """SSTO: about the mean of y if `has_constant`, and otherwise about zero."""
        return variation.sums_of_squares(self._estimate).total

    @lazy
    def ss_regression(self) -> Array:
        """SSR: the part of `ss_total` that the model explains."""
        return variation.sums_of_squares(self._estimate).regression

    @lazy
    def ss_residual(self) -> Array:
        """SSE: the weighted sum of squared residuals."""
        return variation.sums_of_squares(self._estimate).residual

    @lazy
    def msr(self) -> Array:
        """SSR / `df_model`."""
        return variation.sums_of_squares(self._estimate).msr

    @lazy
    def mse(self) -> Array:
        """SSE / `df_resid`: the unbiased estimate of σ²."""
        return variation.sums_of_squares(self._estimate).mse

    @lazy
    def sigma(self) -> Array:
        """√MSE: the residual standard error."""
        return variation.sigma(self._estimate)

    @lazy
    def r2(self) -> Array:
        """SSR / SSTO."""
        return variation.r2(self._estimate)

    @lazy
    def r2_adj(self) -> Array:
        """R² adjusted for the degrees of freedom."""
        return variation.r2_adj(self._estimate)

    @lazy
    def f_stat(self) -> Array:
        """The F statistic for the hypothesis that every slope is zero."""
        return variation.f_stat(self._estimate)

    @lazy
    def f_p_value(self) -> Array:
        """The p-value of `f_stat`."""
        return variation.f_p_value(self._estimate, self.f_stat)

    @lazy
    def log_lik(self) -> Array:
        """The normal log likelihood at b and σ² = SSE / n."""
        return variation.log_lik(self._estimate, self._weights)

    @lazy
    def aic(self) -> Array:
        """Akaike's criterion. It counts σ as a parameter, as R's ``AIC`` does."""
        return variation.information_criteria(self._estimate, self.log_lik)[0]

    @lazy
    def bic(self) -> Array:
        """Schwarz's criterion. It counts σ as a parameter, as R's ``BIC`` does."""
        return variation.information_criteria(self._estimate, self.log_lik)[1]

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
        return self._estimate.for_each(variation.df_model(self._estimate))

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
        return self._estimate.for_each(rowwise.aliased(self._estimate.solution), 1)

    @lazy
    def status(self) -> Array:
        """The bits of `regx.Status`: 0 for an ordinary fit."""
        return status(self._estimate, self._data and self._data.weights)

    # Rows

    @property
    def row_positions(self) -> np.ndarray:
        """``(n,)``: where each row of `fitted` and `residuals` is in the data that was given."""
        return (self._origin or AS_GIVEN).positions(self._rows().y.shape[-1])

    @property
    def row_labels(self) -> Any:
        """The pandas index of those rows or, for data that has none, `row_positions`."""
        return (self._origin or AS_GIVEN).labels(self._rows().y.shape[-1])

    @lazy
    def fitted(self) -> Array:
        """``(..., n)``: Xb."""
        return deferred.by_row(self, prediction.fitted)

    @lazy
    def residuals(self) -> Array:
        """``(..., n)``: y - Xb, not multiplied by any weight."""
        return deferred.by_row(self, prediction.residuals)

    @lazy
    def leverage(self) -> Array:
        """``(..., n)``: the diagonal of the hat matrix, found without forming it."""
        return deferred.by_row(self, prediction.leverage)

    def hat_matrix(self) -> Array:
        """``(..., n, n)``: the matrix H = X(X'WX)⁻¹X'W, for which Hy is `fitted`."""
        H = prediction.hat_matrix(self._rows(), self._estimate.solution)
        return self._estimate.for_each(H, 2)

    def predict(
        self,
        new: Any = None,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        *,
        weights: Any = 1.0,
        simultaneous: Literal["bonferroni", "working_hotelling", "scheffe"] | None = None,
    ) -> Prediction:
        """Predict the response, as R's ``predict``.

        Parameters
        ----------
        new
            Predictors ``(..., m, k)`` with no column for the intercept, or a frame whose columns
            are matched by name. By default, the rows that were fitted. Dask's give lazy results.
        interval
            Limits for the mean response (``"confidence"``) or a new observation
            (``"prediction"``).
        level
            The probability that the limits for one row cover.
        weights
            The weights of the new observations, whose variances are σ² / weights.
        simultaneous
            Make `level` the probability that all the limits cover: at these m rows
            (``"bonferroni"``, ``"scheffe"``) or, for the mean response, at every possible row
            (``"working_hotelling"``, which is Scheffé's method for means).

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> band = fit.predict([6], interval="prediction")
        >>> band.lower.round(2), band.mean.round(2), band.upper.round(2)
        (array([5.02]), array([5.95]), array([6.88]))
        """
        check_interval(interval, simultaneous)
        tail = arrays.tail_of(level, self._like)
        if is_dask(new) or (new is None and self._partitions is not None):
            return deferred.predict(
                self,
                new,
                interval=interval,
                level=level,
                weights=weights,
                simultaneous=simultaneous,
            )
        X = self._rows().X if new is None else new_rows(new, self._layout, self._like)
        weights = arrays.new_weights(weights, X)
        return prediction.predict(
            self._estimate, X, weights, tail, interval=interval, simultaneous=simultaneous
        )

    # Diagnostics. They describe the least-squares fit, whatever its covariance.

    def influence(self) -> Influence:
        """Scaled residuals, and what leaving out each row would change.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 10], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> print(fit.influence().cooks_distance.argmax())
        4
        """
        measures = influence.measures(self._rows(), self._estimate)
        return Influence(*measures, self._layout, self._origin)

    @lazy
    def press(self) -> Array:
        """The weighted sum of squared errors in predicting each row from the others."""
        return influence.press(self._rows(), self._estimate)

    @lazy
    def vif(self) -> Array:
        """``(..., k)``: each predictor's variance inflation factor. The intercept has none."""
        return self._estimate.for_each(collinearity.vif(self._estimate.solution), 1)

    @lazy
    def gvif(self) -> Array:
        """``(..., terms)``: the generalized VIF of each of `terms`, as ``vif`` in R's car."""
        return self._estimate.for_each(term_vifs(self._estimate, self._layout), 1)

    @lazy
    def durbin_watson(self) -> Array:
        """Σ(eᵢ - eᵢ₋₁)² / Σeᵢ²: near 2 for independent errors, and less if they persist."""
        return assumptions.durbin_watson(self._rows(), self._estimate)

    def breusch_pagan(self, *, studentize: bool = True) -> ChiSquareTest:
        """Test that the errors' variance is unrelated to the predictors, as lmtest's ``bptest``.

        The default is Koenker's n·R². Without `studentize`, the errors must be normal.
        """
        arrays.choice(studentize, "studentize", (True, False))
        return assumptions.breusch_pagan(self._rows(), self._estimate, studentize=bool(studentize))

    def jarque_bera(self) -> ChiSquareTest:
        """Test that the errors have the skewness and kurtosis of a normal distribution."""
        return assumptions.jarque_bera(self._rows(), self._estimate)

    # Tests and tables

    def test(self, hypothesis: Any, value: Any = 0) -> FTest:
        """The F test of Lβ = value, as ``linearHypothesis`` in R's car.

        Parameters
        ----------
        hypothesis
            The matrix L, ``(..., q, p)`` or ``(p,)``; or equations in the coefficients' `names`,
            such as ``"tv = 0, radio = 2 * news"``, as text or a list of texts. The text is never
            evaluated. Restrictions that repeat others add no df.
        value
            A number or ``(..., q)``. It is added to the right side of equations in text.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> print(fit.test([0, 1], value=1).p_value.round(3))
        0.671
        >>> print(fit.test("x1 = 1").p_value.round(3))
        0.671
        """
        L, value = restrictions(hypothesis, value, self.names, self._like)
        return hypotheses.linear_test(self._estimate, L, value)

    def anova(self, kind: Literal[1, 2, 3] | None = None) -> Anova:
        """The analysis of variance: by default, regression, residual and total.

        Parameters
        ----------
        kind
            For a row for each term, whose df is the rank that it adds: to the terms before it
            (1, R's ``anova``); to those that do not contain it (2, car's ``Anova``); or to all
            others, as if factors had sum-to-zero contrasts (3).

        Examples
        --------
        >>> import regx
        >>> data = {"g": list("aabbcc"), "x": [1, 2, 3, 5, 4, 7], "y": [1, 3, 4, 7, 9, 15]}
        >>> table = regx.ols("y ~ g + x", data).anova(2)
        >>> table.terms, table.df
        (('g', 'x', 'Residual'), array([2, 1, 2]))
        """
        return analyse(self._estimate, self._layout, kind, self.cov)

    def summary(self) -> Table | Tables:
        """The coefficients and the overall fit: text in a terminal, HTML in a notebook."""
        return summary.summarise(self, self._layout)

    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """A pandas frame with a row for each coefficient of each fit, and limits at `level`."""
        return summary.coefficient_frame(self, self._layout, level)

    def __repr__(self) -> str:
        batch = f", batch={tuple(self._like.shape)}" if getattr(self._like, "ndim", 0) else ""
        return f"Fit(names={self.names}{batch})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def _like(self) -> Array:
        """An array with the library, device and dtype of the results and the shape of the batch."""
        return self._estimate.solution.projection.residual

    @property
    def _weights(self) -> Array | variation.LogWeights | None:
        """The weights, or what the likelihood needs of them."""
        return self._data and self._data.weights if self._tally is None else self._tally.log_weights

    def _rows(self) -> Rows:
        """The data, after checking that the caller has not written over it."""
        if self._data is None:
            raise RuntimeError(deferred.why_no_rows(self._partitions))
        if self._marks is not None:
            same = rowwise.unchanged(self._data, self._estimate.solution, self._marks)
            if backend_of(same).readable(same) and not same:
                raise RuntimeError(
                    "X or y was changed after the fit, and this result needs the original rows. "
                    "Ask for it before changing them, or fit a copy."
                )
        return self._data


def _restore(estimate: Estimate, *fields: Any) -> Fit:
    backend_of(estimate)  # Loading JAX's backend is what registers the records as pytrees.
    return Fit(estimate, *fields)
