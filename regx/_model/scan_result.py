"""The result of `regx.scan`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of, methods_on_own_device, namespace, record, static
from .._distributions import f_log_tail, t_quantile, t_tail
from .._inference.scan import ColumnTests
from .._inputs.arrays import tail_of
from .._inputs.placement import hand_back
from .._report.frames import on_host, tidy
from .._report.table import Table, number, probability
from .._stored import stored
from .habits import refuse_alpha
from .lazy import lazy

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("coef", "std_err", "t_stat", "p_value", "log_p_value", "nobs", "df_resid")


@stored("Scan")
@record
@methods_on_own_device
class Scan:
    """The tests of m columns, one at a time. `regx.scan` makes it.

    Each attribute has shape ``(..., m)``, where the leading axes are those of the responses.
    """

    _tests: ColumnTests
    _template: Array | None = None
    names: tuple[str, ...] | None = static(default=None)
    """The names of the columns, if they have any."""
    cov: str = static(default="classical")
    """The kind of covariance behind the standard errors."""
    _responses: tuple[str, ...] = static(default=())

    @lazy
    def coef(self) -> Array:
        """The coefficient of each column. It is NaN for one that is constant or aliased."""
        return self._tests.coef

    @lazy
    def std_err(self) -> Array:
        """The standard errors."""
        return self._tests.std_err

    @lazy
    def t_stat(self) -> Array:
        """`coef` / `std_err`."""
        return self._tests.t_stat

    @lazy
    def p_value(self) -> Array:
        """The two-sided p-values."""
        return t_tail(self._tests.t_stat, self._tests.df_resid)

    @lazy
    def log_p_value(self) -> Array:
        """The natural logarithm of `p_value`. It stays finite where that underflows to 0."""
        return f_log_tail(self._tests.t_stat**2, 1, self._tests.df_resid)

    @lazy
    def nobs(self) -> Array:
        """The number of rows used for each column."""
        return self._tests.nobs

    @lazy
    def df_resid(self) -> Array:
        """`nobs` less the rank of the covariates and the column."""
        return self._tests.df_resid

    @lazy
    def status(self) -> Array:
        """The bits of `regx.Status`. ``ALIASED`` refers to the column, and not to a covariate."""
        return self._tests.status

    @refuse_alpha
    def conf_int(self, level: float = 0.95) -> Array:
        """``(..., m, 2)``: lower and upper confidence limits for each coefficient."""
        b, std_err, _, _, df, _ = self._tests
        margin = t_quantile(tail_of(level, b), df) * std_err
        return hand_back(namespace(b).stack([b - margin, b + margin], axis=-1), self._template)

    @refuse_alpha
    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """A pandas frame with a row for each column and response, and limits at `level`."""
        import pandas

        limits = on_host(self.conf_int(level))
        columns = {name: getattr(Scan, name).computed(self) for name in _COLUMNS}
        columns |= {"lower": limits[..., 0], "upper": limits[..., 1]}
        labels = pandas.Index(self.names or range(limits.shape[-2]), name="column")
        return tidy(columns, labels, self._responses)

    def summary(self, top: int = 10) -> Table:
        """A table of the `top` tests with the smallest p-values."""
        values = {name: on_host(getattr(Scan, name).computed(self)) for name in _COLUMNS}
        log_p = values["log_p_value"]
        *batch, m = log_p.shape

        def row(position: int) -> list[str]:
            *member, j = index = tuple(map(int, np.unravel_index(position, log_p.shape)))
            named = len(member) == 1 and len(self._responses) == batch[0]
            response = self._responses[member[0]] if named else ", ".join(map(str, member))
            b, se, t, p, log, nobs, _ = (column[index].item() for column in values.values())
            cells = number(b), number(se), number(t, 4), probability(p), number(-log / np.log(10))
            label = self.names[j] if self.names else str(j)
            return [*[response] * bool(batch), label, *cells, f"{nobs:,}"]

        undefined = np.count_nonzero(np.isnan(log_p))
        best = np.argsort(log_p, axis=None, kind="stable")[: min(top, log_p.size - undefined)]
        notes = [f"These are the {len(best):,} smallest of {log_p.size:,} unadjusted p-values."]
        notes += [f"Tests that are undefined: {undefined:,}. See `status`."] * bool(undefined)
        notes += [f"Standard errors are {self.cov}."] * (self.cov != "classical")
        header = ("Column", "Estimate", "Std. error", "t", "p-value", "-log10 p", "Rows")
        return Table(
            (*["Response"] * bool(batch), *header),
            list(map(row, best)),
            f"Scan of {m:,} columns",
            notes,
            labels=1 + bool(batch),
        )

    def __str__(self) -> str:
        b: Any = self._tests.coef
        known = hasattr(b, "shape") and backend_of(b).is_concrete(b)
        return repr(self.summary() if known else self)

    def __repr__(self) -> str:
        return f"Scan(shape={tuple(getattr(self._tests.coef, 'shape', ()))})"
