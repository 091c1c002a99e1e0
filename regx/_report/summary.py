"""The summary of a fit or of a batch of fits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inference.status import Status
from .._inference.sums_of_squares import f_df
from .effects import estimator_notes
from .frames import on_host, tidy
from .table import MOST_RESPONSES, Table, Tables, has_few_responses, listing, number, probability

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("coef", "std_err", "t_stat", "p_value")

_REMARKS = {
    Status.NOT_FINITE: "NaN or infinite data",
    Status.NEGATIVE_WEIGHT: "negative weights",
    Status.ALIASED: "aliased columns",
    Status.EXACT_FIT: "an exact fit",
    Status.CONSTANT_RESPONSE: "a constant response",
    Status.NO_RESIDUAL_DF: "no residual degrees of freedom",
    Status.NO_ROWS: "no usable rows",
    Status.NOT_CONVERGED: "absorbed effects that did not converge",
    Status.NOT_IDENTIFIED: "too few useful instruments",
}


def coefficient_frame(fit: Any, level: float) -> pandas.DataFrame:
    """The coefficient table of a `Fit`, with confidence limits."""
    layout, limits = fit._layout, on_host(fit.conf_int(level=level))
    columns = {name: getattr(fit, name) for name in _COLUMNS}
    columns |= {"lower": limits[..., 0], "upper": limits[..., 1]}
    if fit.cov == "CR2":
        columns["df"] = fit.df_test
    return tidy(columns, layout.coefficients, layout.responses, members=fit._members)


def summarise(fit: Any) -> Table | Tables:
    """The summary of a `Fit`."""
    layout = fit._layout
    batch, responses = tuple(fit.status.shape), layout.responses
    model = f": {layout.formula}" if layout.formula else ""
    method = "Two-stage least squares" if layout.n_endog else "Least squares"
    if not batch:
        subject = f" for {responses[0]}" if responses and not model else ""
        return _one(fit, (), f"{method}{subject}{model}")
    members, titles = fit._members, []
    if members is None and has_few_responses(batch, responses):
        titles = [f"{method} for {response}{model}" for response in responses]
    elif members and members.windows is None and len(batch) == 1 and batch[0] <= MOST_RESPONSES:
        by = ", ".join(members.groups.names)
        titles = [f"{method} for {by} = {members.name(i)}{model}" for i in range(batch[0])]
    if titles:
        return Tables([_one(fit, (i,), title) for i, title in enumerate(titles)])
    kind = "two-stage least-squares" if layout.n_endog else "least-squares"
    where = f" {members.phrase()}" if members else ""
    return _batch(fit, f"{math.prod(batch):,} {kind} fits{where}{model}")


def _stars(p_value: float) -> str:
    return ("*" * sum(p_value < level for level in (0.05, 0.01, 0.001))).ljust(3)


def _covariance(fit: Any, df_test: int | None) -> list[str]:
    """The line that names a robust covariance."""
    label = fit._covariance.label(df_test)
    return [] if label is None else [f"Standard errors and tests are {label}."]


def _one(fit: Any, index: tuple[int, ...], title: str) -> Table:
    def get(name: str) -> Any:
        return on_host(getattr(fit, name))[index].tolist()

    rows = [
        [name, number(b), number(se), number(t, 4), probability(p), _stars(p)]
        for name, b, se, t, p in zip(fit.names, *map(get, _COLUMNS), strict=True)
    ]
    notes = (
        ["* p < 0.05, ** p < 0.01, *** p < 0.001"] if any("*" in row[-1] for row in rows) else []
    )
    notes += [
        f"Residual standard error {number(get('sigma'))} on {get('df_resid'):,} df, "
        f"from {get('nobs'):,} rows",
        f"R-squared {number(get('r2'))}, adjusted {number(get('r2_adj'))}",
    ]
    estimate, header = fit._estimate, ["", "Estimate", "Std. error", "t", "p-value", ""]
    df_test, df_den = (
        on_host(estimate.for_each(df))[index].tolist() for df in (estimate.df_test, f_df(estimate))
    )
    if fit.cov == "CR2":
        df_den = round(df_den, 2)
        for row, cell in zip(
            [header, *rows], ["df", *(number(df, 3) for df in get("df_test"))], strict=True
        ):
            row.insert(4, cell)
    if get("df_model"):
        notes.append(
            f"F {number(get('f_stat'))} on {get('df_model'):,} and {df_den:,} df, "
            f"p-value {probability(get('f_p_value'))}"
        )
    notes += estimator_notes(fit, index) + _covariance(fit, df_test) + _cautions(fit, index, get)
    return Table(tuple(header), rows, title, notes)


def _cautions(fit: Any, index: tuple[int, ...], get: Callable[[str], Any]) -> list[str]:
    """What was left out of one fit, and why any of its statistics are NaN."""
    notes, status = [], Status(get("status")) & ~Status.ALIASED
    if not get("has_constant"):
        notes.append("R-squared and F are uncentred, since the model has no constant.")
    if get("n_dropped"):
        notes.append(f"Rows dropped for missing values: {get('n_dropped'):,}")
    if aliased := [name for name, flag in zip(fit.names, get("aliased"), strict=True) if flag]:
        others = "the absorbed effects or " * bool(fit._layout.effects)
        notes.append(f"Aliased with {others}earlier columns, so not estimated: {listing(aliased)}")
    if (include := fit._estimate.solution.shift.include) is not None:
        flags = on_host(fit._estimate.for_each(include, 1))[index]
        if held := [name for name, flag in zip(fit._layout.names, flags, strict=True) if not flag]:
            notes.append(f"Not included, so held at 0: {listing(held)}")
    if status:
        remarks = " and ".join(_REMARKS[bit] for bit in status)
        return [*notes, f"Some statistics are undefined, because of {remarks}."]
    estimated = np.count_nonzero(~np.isnan(get("std_err")))
    if estimated == get("rank") and not (get("df_model") and math.isnan(get("f_stat"))):
        return notes
    undefined = getattr(fit._estimate.sandwich, "undefined", None)
    if undefined is not None and on_host(fit._estimate.for_each(undefined, 2))[index].any():
        unit, other = ("cluster", "CR2") if fit.cov == "CR3" else ("row", "HC1")
        cause = f"a {unit} has leverage 1, and {fit.cov} then divides 0 by 0. {other} does not"
    elif getattr(fit._covariance, "ways", 1) > 1:
        cause = "the robust covariance is not positive definite"
    else:
        cause = "the robust covariance is singular"
    notes.append(f"Some tests are undefined, because {cause}.")
    return notes


def _spread(values: np.ndarray) -> list[str]:
    """The median and the central 90% of the values that exist."""
    values = values[np.isfinite(values)]
    return list(
        map(number, np.quantile(values, [0.5, 0.05, 0.95]) if values.size else [np.nan] * 3)
    )


def _batch(fit: Any, title: str) -> Table:
    coef, p_value, status = on_host(fit.coef), on_host(fit.p_value), on_host(fit.status)

    def rejected(p: np.ndarray) -> str:
        p = p if fit._members is None else p[~np.isnan(p)]
        return f"{np.mean(p < 0.05):.1%}" if p.size else ""

    rows = [
        [name, *_spread(coef[..., j]), rejected(p_value[..., j])]
        for j, name in enumerate(fit.names)
    ]
    rows += [
        ["Residual standard error", *_spread(on_host(fit.sigma)), ""],
        ["R-squared", *_spread(on_host(fit.r2)), ""],
        ["F", *_spread(on_host(fit.f_stat)), rejected(on_host(fit.f_p_value))],
    ]
    windows = fit._members is not None and fit._members.windows is not None
    remarks = _REMARKS | ({Status.NO_ROWS: "a window that is too short"} if windows else {})
    notes = [
        f"Fits with {remark}: {count:,}"
        for bit, remark in remarks.items()
        if (count := np.count_nonzero(status & bit))
    ]
    if not on_host(fit.has_constant).all():
        notes.append("R-squared and F are uncentred where the model has no constant.")
    if count := np.count_nonzero(on_host(fit.n_dropped)):
        notes.append(f"Fits with rows dropped for missing values: {count:,}")
    notes += [*estimator_notes(fit, None), *_covariance(fit, None), "`to_frame()` lists every fit."]
    return Table(("", "Median", "5%", "95%", "p < 0.05"), rows, title, notes)
