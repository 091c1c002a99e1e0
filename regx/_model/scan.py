"""A regression on each column of a wide matrix in turn."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import (
    Array,
    backend_of,
    is_numpy,
    methods_on_own_device,
    namespace,
    on_own_device,
    record,
    static,
    to_device,
    tree_map,
)
from .._backend.segments import Places, collect
from .._distributions import f_log_tail, t_quantile, t_tail
from .._inference.covariance import parse
from .._inference.covariance.hc import HC
from .._inference.estimate import estimate
from .._inference.scan import Adjustment, ColumnTests, adjust_for, scan_columns
from .._inference.status import Status
from .._inputs import arrays
from .._inputs.conversion import is_tracked
from .._inputs.placement import hand_back, is_cheap_on_host, template_of, to_host
from .._inputs.wide import Wide, read_wide
from .._report.frames import has_values, on_host, tidy
from .._report.progress import bar_options
from .._report.table import Table, number, probability
from .._sources.graphs import is_dask
from .._sources.memory import InMemory
from .._stored import stored
from .estimator import assemble
from .habits import refuse_alpha
from .lazy import lazy
from .members import all_rows
from .reading import Options, Reading, read
from .warnings import describe_problems, warn

if TYPE_CHECKING:
    import pandas

_HOST_BLOCK = 2**21
"""So many numbers of G repay the Python that handles a block. A block is not copied."""

_LEAST_WIDTH = 64
"""A narrower block of a matrix in C order would use little of each page that it reads."""

_CAUSES = {
    Status.NOT_FINITE: "have infinite values",
    Status.NO_ROWS: "have no usable rows",
    Status.ALIASED: "are constant, or a combination of the covariates",
    Status.NO_RESIDUAL_DF: "have too few rows",
}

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
        margin = t_quantile(arrays.tail_of(level, b), df) * std_err
        return hand_back(namespace(b).stack([b - margin, b + margin], axis=-1), self._template)

    @refuse_alpha
    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """A pandas frame with a row for each column and response, and limits at `level`."""
        import pandas

        limits = on_host(self.conf_int(level=level))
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
        return repr(self.summary() if has_values(self._tests.coef) else self)

    def __repr__(self) -> str:
        return f"Scan(shape={tuple(getattr(self._tests.coef, 'shape', ()))})"


def _test_block(block: Any, shared: Adjustment, intercept: bool, cov: HC | None) -> ColumnTests:
    if isinstance(block, np.ma.MaskedArray):
        block = np.where(np.ma.getmaskarray(block), np.nan, block.data)
    like = shared.residuals
    if is_numpy(block):  # The conversion to floats is done where the tests are.
        block = to_device(np.asarray(block, block.dtype.newbyteorder("=")), like)
    return scan_columns(block, shared, intercept=intercept, cov=cov)


def _width(G: Wide, shared: Adjustment) -> int:
    """The number of columns in a block."""
    backend, like, (n, m) = backend_of(shared), shared.residuals, G.shape
    if not backend.is_concrete(like) or not (G.on_host or backend.is_concrete(G.values)):
        return m
    size = _HOST_BLOCK if is_numpy(like) else backend.sizes(like).block
    return max(size // max(n, 16 * math.prod(like.shape[:-1])), _LEAST_WIDTH)


def _in_memory(
    G: Wide, shared: Adjustment, test: Callable[..., ColumnTests], shown: dict[str, Any]
) -> ColumnTests:
    from tqdm.auto import tqdm

    (n, m), width = G.shape, _width(G, shared)
    # On the host, this tells the backend how much work its threads would share.
    work = np.broadcast_to(0.0, n * m) if is_numpy(shared.residuals) else shared.rows
    with tqdm(total=m, unit=" columns", unit_scale=True, **shown) as bar:

        def job(first: int) -> tuple[Places, ColumnTests]:
            some = slice(first, min(first + width, m))
            tests = test(G.block(some), shared)
            bar.update(some.stop - first)
            return some, tests

        return collect(job, range(0, m, width), m, shared.rows.axis, work)


def _in_dask(
    G: Wide, shared: Adjustment, test: Callable[..., ColumnTests], shown: dict[str, Any]
) -> ColumnTests:
    """All blocks are in one graph, so that each chunk is computed once."""
    import dask
    from tqdm.dask import TqdmCallback

    if not backend_of(shared).is_concrete(shared.residuals):
        raise ValueError("A Dask array cannot be scanned under jit. Call regx.scan outside it.")
    whole = G.values.rechunk({0: -1, 1: "auto" if G.values.numblocks[0] > 1 else None})
    common = dask.delayed(functools.partial(test, shared=shared), name=None, traverse=False)
    tasks = [common(block) for block in whole.to_delayed()[0][np.array(whole.chunks[1]) > 0]]
    with TqdmCallback(unit=" tasks", **shown):
        parts = dask.compute(*tasks)
    return tree_map(lambda *pieces: backend_of(shared).xp.concat(pieces, axis=-1), *parts)


def _describe(tests: ColumnTests, names: tuple[str, ...] | None, common: Array) -> list[str]:
    """What to warn of, apart from the status that y and the covariates give to all columns."""
    backend = backend_of(tests)
    if not backend.is_concrete(tests.status) or not backend.xp.any(tests.status != 0):
        return []
    status, messages = backend.to_numpy(tests.status & ~common[..., None]), []
    for bit, cause in _CAUSES.items():
        columns = np.flatnonzero((status & bit).reshape(-1, status.shape[-1]).any(axis=0))
        if len(columns):
            first = names[columns[0]] if names else f"column {columns[0]}"
            messages.append(
                f"{len(columns):,} of {status.shape[-1]:,} columns (the first is {first}) {cause}, "
                "so their tests are NaN."
            )
    return messages


@on_own_device
def _scan(data: Reading, G: Wide, cov: HC | None, shown: dict[str, Any]) -> tuple[Scan, list[str]]:
    rows, template, layout = all_rows(data), data.template, data.layout
    arrays.check_width(rows.X)
    if template is not None:
        if is_cheap_on_host((template, rows, None if G.on_host else G.values), single=False):
            G = G if G.on_host else G._replace(values=to_host(G.values))
        else:
            rows = hand_back(rows, template)
    backend = backend_of(rows)
    if G.is_double and rows.y.dtype != (wide := backend.widest_float(backend.device(rows.y))):
        xp = backend.xp
        rows = tree_map(lambda a: a if a.dtype == xp.bool else xp.astype(a, wide), rows)
        template = template_of(template, dtype="float64")

    base, solved = estimate(rows, None, intercept=layout.intercept)
    messages, sound = data.messages, solved.first_tier_ok
    if backend_of(sound).is_concrete(sound) and not backend_of(sound).all(sound):
        fit = assemble(base, InMemory(rows), layout, None)
        messages += describe_problems(fit, rows, strict=data.strict and data.origin is None)

    shared = adjust_for(rows, base, sound)
    test = functools.partial(_test_block, intercept=layout.intercept, cov=cov)
    tests = (_in_dask if is_dask(G.values) else _in_memory)(G, shared, test, shown)
    template = template_of(template, tuple(tests.coef.shape[:-1]))
    result = Scan(tests, template, G.names, cov.name if cov else "classical", layout.responses)
    return result, messages + _describe(tests, G.names, shared.status)


def scan(
    G: Any,
    y: Any,
    covariates: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    cov: Literal["classical", "HC0", "HC1"] | None = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    progress: bool | None = None,
    xp: Any = None,
    device: Any = None,
) -> Scan:
    """Regress y on the covariates and each column of G in turn, and test that column.

    G is read once, in blocks of columns, and is never converted as a whole. A column with NaN uses
    its own complete rows. One that is constant, or a combination of the covariates, gives NaN.

    Parameters
    ----------
    G
        ``(n, m)``: numbers of any real dtype, in an array of any library, a masked array, a memory
        map, a Dask array or a frame.
    y
        The response ``(n,)``, several responses ``(..., n)``, or a frame of them.
    covariates
        ``(n, k)``, with no column for the intercept; or a frame, which may hold factors.
    intercept, weights
        As in `regx.ols`.
    cov
        ``"HC0"`` or ``"HC1"`` for errors of unequal variance.
    missing
        As in `regx.ols`, for y, the covariates and the weights.
    names
        The names of the m columns.
    progress
        Whether to show a progress bar. By default, a scan in a terminal shows one after 2 seconds.
    xp, device
        The array module and the device to compute on. A G on the host is moved block by block.

    Returns
    -------
    Scan

    Examples
    --------
    >>> import regx
    >>> G = [[0, 2], [1, 0], [1, 1], [2, 1], [2, 0]]
    >>> hits = regx.scan(G, [1.2, 1.9, 2.2, 3.8, 3.1])
    >>> hits.coef.round(2), hits.p_value.round(3)
    (array([ 1.16, -0.49]), array([0.012, 0.507]))
    """
    if cov is not None and str(cov).lower() not in ("classical", "hc0", "hc1"):
        raise ValueError(f"In a scan, `cov` must be 'classical', 'HC0' or 'HC1'; received {cov!r}.")
    shown = bar_options(progress)
    if isinstance(covariates, str):
        raise TypeError("`covariates` must be an array or a frame. A formula is not supported.")
    y, covariates, weights = (v.compute() if is_dask(v) else v for v in (y, covariates, weights))
    wide = read_wide(G, names, y, covariates)
    if xp is None and not wide.on_host:
        xp, device = backend_of(wide.values).xp, backend_of(wide.values).device(wide.values)
    if covariates is None:  # Booleans leave the dtype to y.
        if len(shape := np.shape(y)) == 1:
            wide.check_rows(shape[0])
        covariates = np.empty((wide.shape[0], 0), bool)
        if xp is None and is_array_api_obj(y) and not is_numpy(y):
            xp, device = backend_of(y).xp, backend_of(y).device(y)
    options = Options(intercept, weights, missing=missing)
    data = read(covariates, y, sys._getframe(1), options, xp=xp, device=device)
    wide.check_rows(data.rows.y.shape[-1] + data.removed)
    is_tracked(data.template, G=None if wide.on_host else wide.values)  # Refuses a third library.
    chosen = parse(cov, None, None)
    result, messages = _scan(data, wide, chosen if isinstance(chosen, HC) else None, shown)
    warn(messages)
    return result
