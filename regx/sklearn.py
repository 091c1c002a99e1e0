"""Estimators for the pipelines and cross-validation of scikit-learn 1.6 and later.

Each keeps the whole `regx.Fit` as ``fit_``, for standard errors and tests.
"""

from __future__ import annotations

import sys
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ._inputs.layout import INTERCEPT
from ._model.fit import Fit
from ._model.reading import Options
from ._select.candidates import FullModel, full_model
from ._select.stepwise import stepwise

__all__ = ["LinearRegression", "Stepwise"]

_SPARSE = ("csr", "csc", "coo")


def __dir__() -> list[str]:
    return __all__


def _read(X: np.ndarray, y: np.ndarray, *, wide: bool = False, **options: Any) -> FullModel:
    """The model of all the columns, without the warnings that every fold would repeat."""
    check = None if wide else lambda _: None
    return full_model(X, y, sys._getframe(), Options(**options), check)[0]


def _least_norm(
    fit: Fit, X: np.ndarray, weights: np.ndarray | None, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The intercept and slopes of the solution whose slopes are shortest, as in scikit-learn.

    Without aliased columns that is the only solution. With them, it still predicts rows that the
    data does not determine, such as those of a level that is missing from a fold.
    """
    lead, aliased = int(intercept), np.atleast_2d(fit.aliased)[0]
    coef = np.where(aliased, 0.0, fit.coef)
    if aliased.any():
        dependent = aliased[lead:]
        null = np.zeros((np.count_nonzero(aliased), len(aliased)))
        null[:, aliased] = np.eye(len(null))
        if not aliased.all():
            given = _read(X[:, ~dependent], X[:, dependent].T, weights=weights, intercept=intercept)
            null[:, ~aliased] = -np.nan_to_num(given.fit.coef)
        coef -= np.linalg.lstsq(null[:, lead:].T, coef[..., lead:].T)[0].T @ null
    return coef[..., :lead].sum(axis=-1), coef[..., lead:]


class _LinearModel(RegressorMixin, BaseEstimator):
    fit_intercept: bool
    coef_: np.ndarray
    intercept_: Any

    def predict(self, X: Any) -> np.ndarray:
        """The predicted responses. For limits, use ``fit_.predict``."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=_SPARSE, reset=False)
        return X @ self.coef_.T + self.intercept_

    def _validate(self, X: Any, y: Any, **checks: Any) -> tuple[np.ndarray, np.ndarray, dict]:
        """Dense arrays in float64, and the options of `regx.ols`."""
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise TypeError(
                f"`fit_intercept` must be True or False; received {self.fit_intercept!r}."
            )
        checks |= {"accept_sparse": _SPARSE, "dtype": np.float64, "y_numeric": True}
        X, y = validate_data(self, X, y, **checks)
        X = X if isinstance(X, np.ndarray) else X.toarray()
        names = getattr(self, "feature_names_in_", None)
        if names is not None and self.fit_intercept:
            names = [f"`{name}`" if name == INTERCEPT else name for name in names]
        return X, np.asarray(y, float), {"names": names, "intercept": bool(self.fit_intercept)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegression(MultiOutputMixin, _LinearModel):
    """Least squares, with the interface of scikit-learn's ``LinearRegression``.

    Sparse input is made dense. Where columns are collinear, ``coef_`` is the solution of least
    norm, as in scikit-learn, while ``fit_`` has NaN for the aliased columns, as in R.

    Parameters
    ----------
    fit_intercept
        Whether the model has an intercept.

    Attributes
    ----------
    coef_ : ndarray
        ``(k,)``, or ``(responses, k)``: the slopes.
    intercept_ : float or ndarray
        The intercept, which is 0 without `fit_intercept`.
    fit_ : regx.Fit
        The whole fit. It holds the rows that were fitted.
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y, ``(n,)`` or ``(n, responses)``, on X. The weights are those of `regx.ols`."""
        X, y, options = self._validate(X, y, multi_output=True)
        weights = _weights(sample_weight, len(y))
        self.fit_ = _read(X, y.T, weights=weights, **options).fit
        self.intercept_, self.coef_ = _least_norm(self.fit_, X, weights, options["intercept"])
        return self


def _weights(given: Any, n: int) -> np.ndarray | None:
    if given is None:
        return None
    weights = np.full(n, given) if np.isscalar(given) else given
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"`sample_weight` must have shape ({n},); received {weights.shape}.")
    if (weights < 0).any() or not weights.any():
        raise ValueError("`sample_weight` must not be negative, and must not be all zero.")
    return weights


class Stepwise(SelectorMixin, _LinearModel):
    """Least squares on the columns that `regx.stepwise` chooses. ``transform`` keeps only those.

    In cross-validation the choice is made again in each fold, so the score accounts for it.

    Parameters
    ----------
    direction, criterion, alpha_enter, alpha_remove, keep, max_terms, start
        As in `regx.stepwise`.
    fit_intercept
        Whether every model has an intercept.

    Attributes
    ----------
    coef_ : ndarray
        ``(k,)``: the slopes, with 0 for a column that was not chosen.
    intercept_ : float
        The intercept, which is 0 without `fit_intercept`.
    support_ : ndarray
        ``(k,)``: which columns were chosen.
    selection_ : regx.Selection
        The search, with its path.
    fit_ : regx.Fit
        The chosen model. Its p-values ignore the selection.
    """

    def __init__(
        self,
        *,
        direction: Any = "forward",
        criterion: Any = None,
        alpha_enter: float | None = None,
        alpha_remove: float | None = None,
        keep: Any = None,
        max_terms: int | None = None,
        start: Any = None,
        fit_intercept: bool = True,
    ) -> None:
        self.direction, self.criterion, self.start = direction, criterion, start
        self.alpha_enter, self.alpha_remove = alpha_enter, alpha_remove
        self.keep, self.max_terms, self.fit_intercept = keep, max_terms, fit_intercept

    def fit(self, X: Any, y: Any) -> Self:
        """Choose among the columns of X, and fit y on them."""
        X, y, options = self._validate(X, y, ensure_min_samples=2)
        search = self.get_params()
        del search["fit_intercept"]
        self.selection_ = stepwise(_read(X, y, wide=True, **options), **search)
        self.fit_, self.support_ = self.selection_.fit, np.array(self.selection_.mask)
        self.coef_ = np.zeros(X.shape[1])
        self.intercept_, self.coef_[self.support_] = _least_norm(
            self.fit_, X[:, self.support_], None, options["intercept"]
        )
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_
