"""Several fits side by side, as in a paper."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ._inputs.arrays import choice
from ._inputs.spelling import suggestion
from ._inputs.term_names import find_term
from ._model.fit import Fit
from ._report.frames import on_host
from ._report.table import Table
from ._select.results import Selection
from ._select.selected_fit import CAVEAT, SelectedFit

if TYPE_CHECKING:
    import pandas

_STATISTICS = {
    "std_err": "Standard errors",
    "t_stat": "t statistics",
    "p_value": "p-values",
    "conf_int": "confidence limits",
}

_MOST_COLUMNS = 30
"""A larger batch would not fit on a page."""


@dataclass(frozen=True, repr=False)
class RegressionTable(Table):
    """Fits side by side. `regx.table` makes it. It prints as text, and as HTML in a notebook."""

    index: Sequence[str] = ()
    """A label for every row, including those that show none."""

    def to_frame(self) -> pandas.DataFrame:
        """The cells as text, with a column for each fit. `Fit.to_frame` gives numbers."""
        import pandas

        cells = [row[1:] for row in self.rows]
        return pandas.DataFrame(cells, index=list(self.index), columns=list(self.header[1:]))


class _Member(NamedTuple):
    """One fit, or one member of a batch."""

    fit: Fit
    position: tuple[int, ...]
    heading: str | None

    def get(self, name: str) -> Any:
        return on_host(getattr(self.fit, name))[self.position]

    @property
    def response(self) -> str:
        responses = self.fit._layout.responses
        axis = -1 if self.fit._members is None else -2  # Groups and windows take the last axis.
        if len(self.position) >= -axis and len(responses) == self.fit._estimate.batch[axis]:
            return responses[self.position[axis]]
        return responses[0] if len(responses) == 1 else ""


def table(
    fits: Fit | Selection | Iterable[Fit | Selection] | Mapping[Any, Fit | Selection],
    *,
    keep: str | Iterable[str] | None = None,
    drop: str | Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    statistic: Literal["std_err", "t_stat", "p_value", "conf_int"] = "std_err",
    level: float = 0.95,
    stars: Iterable[float] | None = (0.05, 0.01, 0.001),
    digits: int = 4,
    title: str = "",
) -> RegressionTable:
    """Show several fits side by side, as ``etable`` in R's fixest.

    Parameters
    ----------
    fits
        A list of fits, or a dictionary whose keys are the headings of the columns. A small batch,
        such as a fit of several responses, has a column for each member.
    keep, drop
        The coefficients to show, in this order, and those to hide. The name of a term, such as a
        factor, stands for all its coefficients.
    labels
        Text to show in place of the name of a coefficient, a response or an absorbed effect.
    statistic
        What is shown under each estimate. Each fit uses its own covariance.
    level
        The level of the limits, for ``statistic="conf_int"``.
    stars
        An estimate has a star for each of these levels that its p-value is below. None gives none.
    digits
        The number of significant digits.
    title
        Text above the table.

    Returns
    -------
    RegressionTable
        It has ``to_latex()``, ``to_markdown()``, ``to_html()`` and ``to_frame()``.

    Examples
    --------
    >>> import regx
    >>> data = {"x": [1, 2, 3, 4, 5], "z": [0, 1, 0, 1, 1], "y": [1.2, 1.9, 3.2, 3.8, 5.1]}
    >>> fits = [regx.ols("y ~ x", data), regx.ols("y ~ x + z", data)]
    >>> regx.table(fits, keep="x").to_frame().loc["x"].tolist()
    ['0.9700***', '1.035**']
    """
    choice(statistic, "statistic", tuple(_STATISTICS))
    if not (isinstance(digits, numbers.Integral) and 1 <= digits <= 17):
        raise ValueError(f"`digits` must be a whole number from 1 to 17; received {digits!r}.")
    members, levels, labels = _members(fits), _star_levels(stars), dict(labels or {})
    cells = [_estimates(member, statistic, level, levels, digits) for member in members]
    rows, index = [], []
    for name in _shown(members, keep, drop):
        label = str(labels.get(name, name))
        estimates, below = zip(*(column.get(name, ("", "")) for column in cells), strict=True)
        rows += [[label, *estimates], ["", *below]]
        index += [label, f"{label} ({statistic})"]
    footer = [[name, *row] for name, row in _facts(members, labels, digits) if any(row)]
    header = ["", *(m.heading or f"({i})" for i, m in enumerate(members, 1))]
    what = f"{100 * level:g}% " * (statistic == "conf_int") + _STATISTICS[statistic]
    notes = [f"{what} are under the estimates."]
    notes += [", ".join(f"{'*' * i} p < {a:g}" for i, a in enumerate(levels, 1))] * bool(levels)
    if not all(member.get("has_constant") for member in members):
        notes.append("R-squared is uncentred where a model has no constant.")
    if any(isinstance(member.fit, SelectedFit) for member in members):
        notes.append(CAVEAT)
    index += [row[0] for row in footer]
    return RegressionTable(
        header, rows + footer, str(title), notes, rules=(0, len(rows)), index=index
    )


def _members(fits: Any) -> list[_Member]:
    if not isinstance(fits, Iterable):
        fits = [fits]
    named = fits.items() if isinstance(fits, Mapping) else ((None, fit) for fit in fits)
    members = []
    for key, given in named:
        if not isinstance(fit := given.fit if isinstance(given, Selection) else given, Fit):
            raise TypeError(
                "`fits` must hold results of regx.ols or other regx fits; received "
                f"{type(given).__name__}."
            )
        batch = on_host(fit.status).shape
        if math.prod(batch) > _MOST_COLUMNS:
            raise ValueError(
                f"A table takes a batch of at most {_MOST_COLUMNS} fits; received "
                f"{math.prod(batch):,}. Use `fit.to_frame()` or `fit.summary()`."
            )
        for i, position in enumerate(np.ndindex(batch), 1):
            parts = [] if key is None else [str(key)]
            if fit.groups is not None and len(fit.groups) == batch[-1]:
                parts.append(str(fit.groups[position[-1]]))
            elif parts and batch:
                parts.append(f"({i})")
            members.append(_Member(fit, position, " ".join(parts) or None))
    if not members:
        raise ValueError("`fits` is empty. Pass a list of at least one fit.")
    return members


def _star_levels(stars: Any) -> list[float]:
    levels = list(stars) if isinstance(stars, Iterable) else [stars] if stars else []
    if not all(isinstance(a, numbers.Real) and 0 < float(a) < 1 for a in levels):
        raise ValueError(
            "`stars` must be None, or levels between 0 and 1 such as (0.1, 0.05, 0.01); "
            f"received {stars!r}."
        )
    return sorted(set(levels), reverse=True)


def _shown(members: list[_Member], keep: Any, drop: Any) -> list[str]:
    """The names of the coefficients that get a row, in order."""
    every = dict.fromkeys(name for member in members for name in member.fit.names)
    meanings = {name: [name] for name in every}
    for layout in (member.fit._layout for member in members):
        for term in layout.formula_terms or ():
            meanings.setdefault(term.name, []).extend(layout.names[j] for j in term.columns)

    def expand(given: Any, argument: str) -> dict[str, None]:
        known, typed = tuple(meanings), [given] if isinstance(given, str) else given
        names = [name if (j := find_term(name, known)) is None else known[j] for name in typed]
        if unknown := [name for name in names if name not in meanings]:
            raise ValueError(
                f"`{argument}` names {unknown[0]!r}, which no fit has. "
                + suggestion(str(unknown[0]), meanings)
            )
        return dict.fromkeys(own for name in names for own in meanings[name])

    hidden = expand(drop or (), "drop")
    return [
        name for name in (every if keep is None else expand(keep, "keep")) if name not in hidden
    ]


def _figure(value: float, digits: int) -> str:
    """A number with its trailing zeros, and with an exponent only if it is tiny or huge."""
    if math.isnan(value):
        return "NaN"
    text = f"{value + 0.0:#.{digits}g}".replace(".e", "e").removesuffix(".")
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e9 else text


def _estimates(
    member: _Member, statistic: str, level: float, levels: list[float], digits: int
) -> dict[str, tuple[str, str]]:
    """For each coefficient, its estimate with stars, and what stands under it."""
    if statistic == "conf_int":
        limits = on_host(member.fit.conf_int(level=level))[member.position].tolist()
        below = [f"[{_figure(low, digits)}, {_figure(high, digits)}]" for low, high in limits]
    else:
        below = [f"({_figure(value, digits)})" for value in member.get(statistic).tolist()]
    cells = {}
    columns = (member.get(name).tolist() for name in ("coef", "std_err", "p_value", "aliased"))
    for name, under, b, se, p, aliased in zip(member.fit.names, below, *columns, strict=True):
        if aliased:
            cells[name] = "aliased", ""
        elif not (b == 0 and math.isnan(se)):  # Such a column was left out of this member.
            cells[name] = _figure(b, digits) + "*" * sum(p < a for a in levels), under
    return cells


def _covariance(member: _Member) -> str:
    fit = member.fit
    if fit.cov == "newey_west":
        return f"Newey-West, lag {fit.lags}"
    return "clustered" if fit.cov == "cluster" else fit.cov


def _facts(
    members: list[_Member], labels: dict[str, str], digits: int
) -> Iterable[tuple[str, list[str]]]:
    """The rows under the coefficients."""

    def share(member: _Member, name: str) -> str:
        return f"{member.get(name):.{digits}f}".replace("nan", "NaN")

    layouts = [member.fit._layout for member in members]
    yield "Response", [str(labels.get(m.response, m.response)) for m in members]
    for name in dict.fromkeys(name for layout in layouts for name in layout.effects):
        absorbed = ["yes" if name in layout.effects else "no" for layout in layouts]
        yield f"Effects: {labels.get(name, name)}", absorbed
    if any(layout.n_endog for layout in layouts):
        yield "Estimator", ["2SLS" if layout.n_endog else "OLS" for layout in layouts]
    yield "Covariance", [_covariance(m) for m in members]
    yield "Observations", [f"{int(m.get('nobs')):,}" for m in members]
    yield "R-squared", [share(m, "r2") for m in members]
    within = (share(m, "r2_within") if m.fit._layout.effects else "" for m in members)
    yield "Within R-squared", list(within)
    strengths = [_first_stage(member, digits) for member in members]
    for name in dict.fromkeys(name for own in strengths for name in own):
        yield f"First-stage F: {labels.get(name, name)}", [own.get(name, "") for own in strengths]


def _first_stage(member: _Member, digits: int) -> dict[str, str]:
    """The F statistic of the instruments, for each endogenous predictor."""
    fit = member.fit
    if not (count := fit._layout.n_endog):
        return {}
    values = on_host(fit.first_stage.f_stat)[member.position].tolist()
    return {name: _figure(f, digits) for name, f in zip(fit.names[-count:], values, strict=True)}
