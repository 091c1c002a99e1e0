"""The result of a regression. The statistics themselves are in `_inference`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar

from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of, is_numpy, methods_on_own_device, record, static
from .._formula.sharing import layout_without_rows
from .._inference import (
    coefficients,
    collinearity,
    group_tests,
    hypotheses,
    influence,
    prediction,
    residual_tests,
    sums_of_squares,
)
from .._inference.absorbed import Absorbed
from .._inference.covariance import CLASSICAL, Covariance, parse
from .._inference.estimate import Estimate
from .._inference.hypotheses import FTest
from .._inference.instruments import Instruments
from .._inference.residual_tests import ChiSquareTest
from .._inference.status import status
from .._inputs import arrays, times
from .._inputs.conversion import is_tracked
from .._inputs.frames import AS_GIVEN, RowOrigin
from .._inputs.groups import Ways, group_codes, ways_of
from .._inputs.hypothesis import restrictions
from .._inputs.layout import Layout
from .._inputs.members import Members
from .._inputs.placement import hand_back, to_host
from .._report import summary
from .._report.effects import FirstStage, FixedEffects
from .._report.frames import has_values
from .._report.results import Anova, Combinations, Influence, Prediction
from .._report.table import Table, Tables
from .._solve.rank import aliased
from .._solve.types import Rows
from .._sources.base import Source, Statistic, WeightSummary
from .._stored import stored
from . import combinations, covariances, effects, instruments, prepared
from .habits import missing_attribute, refuse_alpha
from .lazy import lazy, logged
from .predict import forecast, new_rows, predict
from .terms import analyse, term_vifs
from .warnings import negative_variances, warn

if TYPE_CHECKING:
    import numpy as np
    import pandas

T = TypeVar("T")


def _for_each_row(statistic: Callable[..., Array], rows: Rows, estimate: Estimate) -> tuple[Array]:
    return (estimate.for_each(statistic(rows, estimate.solution), 1),)


@stored("Fit")
@record
@methods_on_own_device
class Fit:
    """A fitted linear model, or a batch of them. `regx.ols` makes it.

    Attributes are arrays of the data's library, device and dtype, computed on first use. Their
    leading axes ``...`` are the batch; n counts rows and p coefficients, the intercept first.
    A fit is immutable and is a JAX pytree. It pickles together with its rows: see `without_rows`.
    """

    _estimate: Estimate
    _source: Source
    _layout: Layout = static()
    _template: Array | None = None
    """An empty array of the library and device of the results, unless that is NumPy."""
    _n_removed: int = static(default=0)
    """The rows of a frame that were dropped before it became arrays."""
    _origin: RowOrigin | None = static(default=None)
    _covariance: Covariance = static(default=CLASSICAL)
    _absorbed: Absorbed | None = None
    _instruments: Instruments | None = None
    _members: Members | None = static(default=None)

    @property
    def _like(self) -> Array:
        """An array with the library and dtype of the estimate, and the shape of the batch."""
        return self._estimate.solution.projection.residual_norm

    def _rows(self, what: str = "This result") -> Rows:
        """The rows of an ordinary least-squares fit. `what` names their use in a refusal."""
        prepared.refuse(self, what)
        return self._source.in_memory()

    def _of_rows(self, statistic: Statistic[T], what: str) -> T:
        """A statistic of each member's own rows, for an ordinary least-squares fit."""
        prepared.refuse(self, what)
        return self._source.by_member(statistic, self._estimate)

    def _by_row(self, name: str) -> Array:
        """(..., n): `fitted`, `residuals` or `leverage`, lazily if the rows are in Dask."""
        function = functools.partial(_for_each_row, effects.row_statistic(self, name))
        return self._source.map(function, self._estimate, self._template, 1)[0]

    def _of_kept_rows(self, labels: Any, what: str) -> Ways:
        """Columns of labels, without the rows that a frame dropped."""
        ways = ways_of(labels, self._source.n_rows + self._n_removed, self._estimate.batch)
        return Ways((self._origin or AS_GIVEN).select(way, what) for way in ways)

    def _new_rows(self, new: Any, batch: tuple[int, ...] | None = None) -> Array:
        return new_rows(new, self._layout, self, batch)

    def _weights(self) -> WeightSummary:
        return self._source.weights(self._like)

    def _as_computed(self) -> Self:
        """This fit with its results left where they are computed, for tables and warnings."""
        return self if self._template is None else dataclasses.replace(self, _template=None)

    def _meet(self, **arguments: Any) -> tuple[Self, list[Any]]:
        """This fit and the small arguments of a method, all on the host or all on the device."""
        template, values = self._template, list(arguments.values())
        if template is None or not is_numpy(self._like):
            return self, values
        if is_tracked(template, **arguments):
            return hand_back(self, template), values
        return self, [to_host(v) if is_array_api_obj(v) else v for v in values]

    # Coefficients

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the p coefficients."""
        return self._layout.coefficients

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the terms, each of which has one column or more. The intercept is none."""
        return tuple(term.name for term in self._layout.terms)

    @property
    def groups(self) -> pandas.Index | None:
        """The sorted labels of the groups of a fit with `by`, and otherwise None."""
        return None if self._members is None else self._members.groups

    @lazy
    def coef(self) -> Array:
        """``(..., p)``: the estimates b, with NaN for an aliased column."""
        return self._source.of_estimate(coefficients.coef, self._estimate)

    @lazy
    def std_err(self) -> Array:
        """``(..., p)``: the standard errors s(b)."""
        return self._source.of_estimate(coefficients.std_err, self._estimate)

    @lazy
    def t_stat(self) -> Array:
        """``(..., p)``: b / s(b)."""
        return self._source.of_estimate(coefficients.t_stat, self._estimate)

    @lazy
    def p_value(self) -> Array:
        """``(..., p)``: the two-sided p-values of `t_stat`."""
        t = Fit.t_stat.computed(self)
        return self._source.of_estimate(coefficients.p_value, self._estimate, t)

    @lazy
    def vcov(self) -> Array:
        """``(..., p, p)``: the estimated covariance matrix of b."""
        return coefficients.vcov(self._estimate)

    @refuse_alpha
    def conf_int(
        self,
        level: float = 0.95,
        *,
        simultaneous: Literal["bonferroni", "scheffe"] | None = None,
        coefs: Any = None,
    ) -> Array:
        """``(..., p, 2)``: lower and upper confidence limits b ± t·s(b), as R's ``confint``.

        `coefs` chooses some coefficients, by name, position or term. With `simultaneous`, `level`
        is the probability that all the chosen limits cover. For ``"scheffe"``, so do those of
        every linear combination of these coefficients.
        """
        limits = combinations.conf_int(self, level, simultaneous, coefs)
        return logged(self, "conf_int", limits) if coefs is None else limits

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
        return sums_of_squares.f_p_value(self._estimate, Fit.f_stat.computed(self))

    @lazy
    def log_lik(self) -> Array:
        """The normal log likelihood at b and σ² = SSE / n."""
        prepared.refuse(self, "The likelihood", effects=False)
        return sums_of_squares.log_lik(self._estimate, self._weights().log_weights)

    @lazy
    def aic(self) -> Array:
        """Akaike's criterion. It counts σ as a parameter, as R's ``AIC`` does."""
        return sums_of_squares.information_criteria(self._estimate, Fit.log_lik.computed(self))[0]

    @lazy
    def bic(self) -> Array:
        """Schwarz's criterion. It counts σ as a parameter, as R's ``BIC`` does."""
        return sums_of_squares.information_criteria(self._estimate, Fit.log_lik.computed(self))[1]

    # Counts and flags

    @lazy
    def nobs(self) -> Array:
        """The number of rows used: those that are complete and have a nonzero weight."""
        return self._estimate.for_each(self._estimate.nobs)

    @lazy
    def n_dropped(self) -> Array:
        """The number of rows dropped for missing values."""
        count = Fit.nobs.computed(self) * 0 + self._n_removed
        incomplete = self._weights().incomplete
        return count if incomplete is None else count + incomplete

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
        """The df of t tests and of F's denominator: `df_resid`, or one less than the clusters.

        Under CR2 each test has its own, and this is ``(..., p)``: Satterthwaite's df of each t.
        """
        if self.cov == "CR2":
            return self._estimate.for_each(coefficients.df(self._estimate), 1)
        return self._estimate.for_each(self._estimate.df_test)

    @lazy
    def has_constant(self) -> Array:
        """Whether the model has an intercept, or columns that combine to a constant."""
        constant = self._absorbed is not None or self._estimate.has_constant
        return (Fit.rank.computed(self) >= 0) & constant

    @lazy
    def aliased(self) -> Array:
        """``(..., p)``: which columns depend on those before them."""
        return self._estimate.for_each(aliased(self._estimate.solution), 1)

    @lazy
    def status(self) -> Array:
        """The bits of `regx.Status`: 0 for an ordinary fit."""
        return status(self._estimate, self._weights().negative)

    # Covariance

    @property
    def cov(self) -> str:
        """The kind of covariance behind the standard errors, tests and limits."""
        return self._covariance.name

    @property
    def lags(self) -> int | None:
        """The number of lags of a Newey–West covariance."""
        return getattr(self._covariance, "lags", None)

    def with_cov(
        self,
        cov: str | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        time: Any = None,
    ) -> Self:
        """The same fit with another covariance, without refitting. See `regx.ols` for the options.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> fit.with_cov("HC3").std_err.round(3)
        array([0.268, 0.087])
        """
        chosen, labels = parse(cov, cluster, lags, time), None
        if time is not None:
            if self._source.is_lazy:
                raise ValueError(times.NOT_IN_DASK)
            labels = times.periods(self._of_kept_rows(time, "`time`"), self._source.n_rows)
        elif cluster is not None:
            labels = self._of_kept_rows(cluster, "`cluster`")
        fit = covariances.with_covariance(self, chosen, labels, self._source)
        warn(negative_variances(fit))
        return fit

    # Rows

    def without_rows(self) -> Self:
        """The same fit with none of its rows, which is small and can be shared without the data.

        It keeps its coefficients, tests and covariance, and predicts at new rows. What needs the
        fitted rows, such as `residuals` or `with_cov`, raises an error.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1]).without_rows()
        >>> fit.predict([6]).mean.round(2)
        array([5.95])
        """
        layout = layout_without_rows(self._layout, self._source.n_rows)
        return dataclasses.replace(self._for_new_rows(), _layout=layout)

    def _for_new_rows(self) -> Self:
        """This fit without its rows, but with all that its formula holds. It is not for sharing."""
        source = self._source.without_rows(self._like)
        estimate = coefficients.without_rows(self._estimate)
        absorbed = self._absorbed and self._absorbed._replace(codes=(), weights=None)
        kept: dict[str, Any] = {
            "_absorbed": absorbed,
            "_instruments": instruments.without_rows(self),
        }
        return dataclasses.replace(self, _estimate=estimate, _source=source, _origin=None, **kept)

    @property
    def row_positions(self) -> np.ndarray:
        """``(n,)``: where each row of `fitted` and `residuals` is in the data that was given."""
        return (self._origin or AS_GIVEN).positions(self._source.n_held())

    @property
    def row_labels(self) -> Any:
        """The pandas index of those rows or, for data that has none, `row_positions`."""
        return (self._origin or AS_GIVEN).labels(self._source.n_held())

    @lazy
    def fitted(self) -> Array:
        """``(..., n)``: Xb, plus any offset."""
        return self._by_row("fitted")

    @lazy
    def residuals(self) -> Array:
        """``(..., n)``: y - Xb, not multiplied by any weight."""
        return self._by_row("residuals")

    @lazy
    def leverage(self) -> Array:
        """``(..., n)``: the diagonal of the hat matrix, found without forming it."""
        return self._by_row("leverage")

    def hat_matrix(self) -> Array:
        """``(..., n, n)``: the matrix H = X(X'WX)⁻¹X'W, for which Hy is `fitted`."""
        H = prediction.hat_matrix(self._rows("`hat_matrix`"), self._estimate.solution)
        return hand_back(self._estimate.for_each(H, 2), self._template)

    @refuse_alpha
    def predict(
        self,
        new: Any = None,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        offset: Any = None,
        absorb: Any = None,
        by: Any = None,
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
        offset
            The offset of the new rows, if the fit was given one as numbers. A formula's
            ``offset()`` terms are read from `new`.
        absorb
            The new rows' labels for each absorbed factor, unless they are columns of `new`.
        by
            For a fit with `by`: the group of each new row, unless `new` has the columns that `by`
            named. Without labels, every group predicts every row.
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
        return predict(self, new, interval, level, weights, offset, absorb, by, simultaneous)

    @refuse_alpha
    def forecast(
        self, interval: Literal["confidence", "prediction"] | None = None, level: float = 0.95
    ) -> Prediction:
        """For `regx.rolling`: predict each row from the window that ends one row before it.

        `interval` and `level` are those of `predict`. A row needs no response of its own.
        """
        return forecast(self, interval, level)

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
        prepared.refuse(self, "`influence`")
        measures = self._source.influence(self._estimate)
        return Influence(*hand_back(measures, self._template), self._layout, self._origin)

    @lazy
    def press(self) -> Array:
        """The weighted sum of squared errors in predicting each row from the others."""
        return self._of_rows(influence.press, "`press`")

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
        covariances.refuse_unsorted(self, "`durbin_watson`")
        return self._source.by_member(residual_tests.durbin_watson, self._estimate)

    def breusch_pagan(self, *, studentize: bool = True) -> ChiSquareTest:
        """Test that the errors' variance is unrelated to the predictors, as lmtest's ``bptest``.

        The default is Koenker's n·R². Without `studentize`, the errors must be normal.
        """
        arrays.choice(studentize, "studentize", (True, False))
        test = functools.partial(residual_tests.breusch_pagan, studentize=bool(studentize))
        return hand_back(self._of_rows(test, "`breusch_pagan`"), self._template)

    def brown_forsythe(self, groups: Any = None) -> FTest:
        """Test that the errors have the same variance in each group, as car's ``leveneTest``.

        `groups` has a label for each row. By default there are two groups: the rows whose fitted
        value is above the median, and the others. With two groups, F is the square of t.
        """
        if groups is None:
            test = self._of_rows(group_tests.brown_forsythe, "`brown_forsythe`")
        else:
            rows = self._rows("`brown_forsythe`")
            groups = self._of_kept_rows(groups, "`groups`")
            codes = group_codes(groups, rows, self._estimate.batch, "`groups`")
            test = group_tests.brown_forsythe(rows, self._estimate, codes)
        return hand_back(test, self._template)

    def lack_of_fit(self) -> FTest:
        """Test the model against the pure error of replicates: rows with the same predictors."""
        test = self._of_rows(group_tests.lack_of_fit, "`lack_of_fit`")
        if backend_of(test.df_den).surely_all(test.df_den == 0):
            raise ValueError(
                "The test for lack of fit needs replicates, but no two rows have the same "
                "predictors. Compare the fit with a more flexible one instead: see regx.compare."
            )
        return hand_back(test, self._template)

    def jarque_bera(self) -> ChiSquareTest:
        """Test that the errors have the skewness and kurtosis of a normal distribution."""
        test = self._source.by_member(
            lambda rows, estimate: residual_tests.jarque_bera(estimate, rows), self._estimate
        )
        return hand_back(test, self._template)

    # Absorbed effects and instruments

    @lazy
    def r2_within(self) -> Array:
        """The share that the predictors explain of the variation that absorbed effects leave."""
        return effects.r2_within(self)

    @lazy
    def n_singletons(self) -> Array:
        """The number of rows left out for being alone in a level of an absorbed factor."""
        return effects.n_singletons(self)

    def fixed_effects(self) -> dict[str, FixedEffects]:
        """The effects of each absorbed factor, by its name, as ``fixef`` in R's fixest.

        The first factor holds the constant. Each other factor is 0 at its first level, in every
        set of levels that the rows connect. A warning says if that leaves them arbitrary.

        Examples
        --------
        >>> import regx
        >>> data = {"firm": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [3, 6, 6, 11, 13, 15]}
        >>> print(regx.ols("y ~ x | firm", data).fixed_effects()["firm"]["b"].round(2))
        9.5
        """
        return effects.fixed_effects(self)

    @property
    def first_stage(self) -> FirstStage:
        """The regressions of the endogenous predictors on the instruments, and their F tests."""
        return instruments.first_stage(self)

    def anderson_rubin(self, value: Any = 0) -> FTest:
        """Test that the m endogenous predictors have the coefficients `value`, ``(..., m)``.

        It is the F test that y - X·value is unrelated to the excluded instruments, under the fit's
        covariance. It keeps its size when they are weak. If m is 1, `value` may be a vector of
        values to test: those that are not rejected form a confidence set.
        """
        return instruments.anderson_rubin(self, value)

    def sargan(self) -> ChiSquareTest:
        """Sargan's test that the instruments are unrelated to the errors.

        It assumes independent errors of equal variance, whatever the fit's covariance. It is NaN
        unless there are more instruments than endogenous predictors.
        """
        return instruments.sargan(self)

    # Tests and tables

    @refuse_alpha
    def estimate(
        self,
        combination: Any,
        level: float = 0.95,
        *,
        simultaneous: Literal["bonferroni", "scheffe"] | None = None,
    ) -> Combinations:
        """Linear combinations of the coefficients, with standard errors, t tests and limits.

        `combination` is text such as ``"a + 12 * b"``, a list of texts, or a matrix, as for
        `test`. With `simultaneous`, `level` is the probability that all the limits cover.

        Examples
        --------
        >>> import regx
        >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
        >>> at_six = fit.estimate("Intercept + 6 * x1")
        >>> at_six.estimate.round(2), at_six.std_err.round(3)
        (array([5.95]), array([0.212]))
        """
        return combinations.estimate(self, combination, level, simultaneous)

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
        fit, (hypothesis, value) = self._meet(hypothesis=hypothesis, value=value)
        L, value = restrictions(hypothesis, value, self.names, fit._like)
        return hand_back(hypotheses.linear_test(fit._estimate, L, value), self._template)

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
        prepared.refuse(self, "`anova`", effects=False)
        table = analyse(self._estimate, self._layout, kind, self.cov)
        return hand_back(dataclasses.replace(table, _members=self._members), self._template)

    def summary(self) -> Table | Tables:
        """The coefficients and the overall fit: text in a terminal, HTML in a notebook."""
        return summary.summarise(self._as_computed())

    @refuse_alpha
    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """A pandas frame with a row for each coefficient of each fit, and limits at `level`."""
        return summary.coefficient_frame(self._as_computed(), level)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if hasattr(type(self), name):  # The attribute exists, and computing it failed.
                return object.__getattribute__(self, name)
            raise missing_attribute(self, name)

    def __str__(self) -> str:
        """The summary, or the `repr` of a fit whose values are being traced."""
        return repr(self.summary() if has_values(self._like) else self)

    def __repr__(self) -> str:
        batch = f", batch={tuple(self._like.shape)}" if getattr(self._like, "ndim", 0) else ""
        return f"Fit(names={self.names}{batch})"
