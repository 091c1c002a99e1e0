"""The result of a regression. It only delegates: the statistics are in `_inference`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

from .._backend import Array, backend_of, record
from .._backend.on_dask import is_dask
from .._inference import collinearity, hypotheses, influence, prediction, residual_tests
from .._inference.estimate import Estimate
from .._inference.hypotheses import FTest
from .._inference.prediction import Prediction
from .._inference.residual_tests import ChiSquareTest
from .._inputs import arrays
from .._inputs.covariances import Covariance, check_covariance
from .._inputs.frames import AS_GIVEN
from .._report import summary
from .._report.anova import Anova
from .._report.influence import Influence
from .._report.table import Table, Tables
from . import deferred
from .covariance import by_second_pass, with_covariance
from .lazy import lazy
from .queries import check_interval, new_rows, restrictions, row_weights
from .statistics import Statistics
from .terms import analyse, term_vifs

if TYPE_CHECKING:
    import numpy as np
    import pandas


@record
class Fit(Statistics):
    """A fitted linear model, or a batch of them. `regx.ols` makes it.

    Attributes are arrays of the data's library, device and dtype, computed on first use. Their
    leading axes ``...`` are the batch; n counts rows and p coefficients, the intercept first.
    A fit is immutable, pickles, and is a JAX pytree.
    """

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
        H = prediction.hat_matrix(self._estimate.solution, self._rows())
        return self._estimate.for_each(H, 2)

    def predict(
        self,
        new: Any = None,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        *,
        weights: Any = None,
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
            The weights of the new observations, whose variances are σ² / weights, or the name of
            their column in `new`. By default 1, or for the fitted rows their own.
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
        if new is None:
            X, _, own, *_ = self._rows()
        else:
            X, own = new_rows(new, self._layout, self._like), None
        if weights is not None:
            weights = arrays.new_weights(row_weights(weights, new), X, self._like.shape)
        else:
            weights = 1.0 if own is None else own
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
        return residual_tests.durbin_watson(self._rows(), self._estimate)

    def breusch_pagan(self, *, studentize: bool = True) -> ChiSquareTest:
        """Test that the errors' variance is unrelated to the predictors, as lmtest's ``bptest``.

        The default is Koenker's n·R². Without `studentize`, the errors must be normal.
        """
        arrays.choice(studentize, "studentize", (True, False))
        return residual_tests.breusch_pagan(
            self._rows(), self._estimate, studentize=bool(studentize)
        )

    def jarque_bera(self) -> ChiSquareTest:
        """Test that the errors have the skewness and kurtosis of a normal distribution."""
        return residual_tests.jarque_bera(self._rows(), self._estimate)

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


def _restore(estimate: Estimate, *fields: Any) -> Fit:
    backend_of(estimate)  # Loading JAX's backend is what registers the records as pytrees.
    return Fit(estimate, *fields)
