"""Least squares in one pass over chunks of rows: those of a stream, or Dask's partitions."""

from __future__ import annotations

import contextlib
import copy
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any, Literal

from .._formula import chunks
from .._formula.scope import caller_context
from .._inference.estimate import Estimate
from .._inputs.frames import is_frame
from .._inputs.placement import template_of
from .._report.progress import bar_options
from .._sources.base import NoRows
from .._sources.dask import first_pass
from .._sources.stream import Accumulated, accumulate, merge, solve
from .._stored import stored
from .covariances import with_covariance
from .estimator import assemble
from .fit import Fit
from .reading import Options
from .warnings import describe_problems, dropped, negative_variances, warn


def _reader(
    formula: Any, caller: FrameType, options: Options, xp: Any, device: Any
) -> chunks.Reader:
    return chunks.reader(
        formula,
        caller_context(caller, globals()),
        intercept=options.intercept,
        missing=options.missing,
        names=options.names,
        xp=xp,
        device=device,
    )


def _fit(whole: Accumulated, result: Estimate, source: NoRows) -> tuple[Fit, list[str]]:
    """The classical fit, and what to warn of."""
    assert whole.layout is not None
    removed = whole.counts.removed
    fit = assemble(result, source, whole.layout, template_of(whole.like), removed)
    return fit, [*dropped(removed, removed + source.n_rows), *whole.doubts, *describe_problems(fit)]


def fit_dask(
    X: Any, y: Any, caller: FrameType, options: Options, xp: Any, device: Any
) -> tuple[Fit, list[str]]:
    """`regx.ols` for Dask data, and what to warn of."""
    options.refuse_in_dask()
    formula, X, y = (X, y, None) if isinstance(X, str) else (None, X, y)
    reader = _reader(formula, caller, options, xp, device)
    fit, messages = _fit(*first_pass(reader, X, y, options.weights, options.cluster))
    fit = with_covariance(fit, options.covariance, options.cluster, fit._source)
    return fit, messages + negative_variances(fit)


@stored("Accumulator")
class Accumulator:
    """A regression that takes its rows a chunk at a time, in memory that does not grow with them.

    It pickles, and accumulators that saw different rows merge without loss. Several threads may
    update one accumulator.

    Parameters
    ----------
    formula
        A formula, if the chunks are frames that hold its variables.
    intercept, missing, names, xp, device
        As in `regx.ols`. With `xp`, each chunk is moved to that library and device.

    Examples
    --------
    >>> import regx
    >>> first = regx.Accumulator().update([1, 2], [1.2, 1.9]).update([3], [3.2])
    >>> second = regx.Accumulator().update([4, 5], [3.8, 5.1])
    >>> first.merge(second).fit().coef.round(2)
    array([0.13, 0.97])
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        intercept: bool = True,
        missing: Literal["raise", "drop"] | None = None,
        names: Iterable[str] | None = None,
        xp: Any = None,
        device: Any = None,
    ) -> None:
        options = Options(intercept, missing=missing, names=names)
        self._reader = _reader(formula, sys._getframe(1), options, xp, device)
        self._whole, self._chunks, self._lock = Accumulated(), 0, threading.RLock()

    @property
    def n_chunks(self) -> int:
        """The number of chunks taken, the empty ones too."""
        return self._chunks

    @property
    def n_rows(self) -> int:
        """The number of rows in those chunks, the incomplete ones too."""
        return self._whole.counts.rows + self._whole.counts.removed

    def update(self, X: Any, y: Any = None, weights: Any = None) -> Accumulator:
        """Take one chunk, and return this accumulator. A bad chunk raises and changes nothing.

        Parameters
        ----------
        X, y
            Predictors ``(..., m, k)`` and responses ``(..., m)``, for any m from 0. With a
            formula, X is a frame and y is not given. Neither is kept, so a buffer may be reused.
        weights
            ``(..., m)``, or the name of a column. By default they are 1.
        """
        # The first chunk decides what the columns mean, so the others wait for it.
        first = self._lock if self._whole.layout is None else contextlib.nullcontext()
        with first, chunks.numbered("Chunk", self._chunks):
            reader, before = self._reader, self._whole
            if (y is None) == (reader.formula is None):
                raise TypeError("Pass X and y or, if there is a formula, only its frame.")
            own = accumulate(reader.read(before.layout, X, y, weights), before)
            with self._lock:
                self._whole, self._chunks = merge(self._whole, own), self._chunks + 1
                if reader.context and self._whole.layout is not None:
                    self._reader = reader.without_context()
        return self

    def merge(self, other: Accumulator) -> Accumulator:
        """A new accumulator of the rows of this one and another, which must have the same model."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"`other` must be an Accumulator; received {type(other).__name__}.")
        mine, theirs = self._reader, other._reader
        if (mine.formula, mine.intercept) != (theirs.formula, theirs.intercept):
            raise ValueError("The accumulators differ in their formula or their intercept.")
        both, added = copy.copy(self), copy.copy(other)
        both._whole, both._chunks = merge(both._whole, added._whole), both._chunks + added._chunks
        return both

    def fit(self) -> Fit:
        """The fit of the rows so far. More may be added afterwards."""
        whole = self._whole
        fit, messages = _fit(whole, *solve(whole))
        warn(messages)
        return fit

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __repr__(self) -> str:
        return f"Accumulator({self.n_rows:,} rows in {self.n_chunks:,} chunks)"


def _arguments(chunk: Any, has_formula: bool, weights: str | None) -> tuple[Any, Any, Any]:
    if has_formula:
        return chunk, None, weights
    if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 2 + (weights is None)):
        raise TypeError(
            "Without a formula, a chunk must be a tuple (X, y) or (X, y, weights); received "
            f"{type(chunk).__name__}. For one X and y in memory, use regx.ols."
        )
    return chunk[0], chunk[1], weights if len(chunk) == 2 else chunk[2]


def ols_stream(
    source: str | Iterable[Any],
    frames: Iterable[Any] | None = None,
    /,
    *,
    intercept: bool = True,
    weights: str | None = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit by least squares in one pass over chunks of rows, holding one chunk at a time.

    The result is that of `regx.ols` on all the rows together, without what needs the rows again:
    residuals, leverage, diagnostics and robust covariances.

    Parameters
    ----------
    source
        An iterable of ``(X, y)`` or ``(X, y, weights)``, each as in `regx.ols` and with any number
        of rows. Or a formula.
    frames
        After a formula, an iterable of frames. A factor's levels are those that are declared, or
        else those of the first frame.
    weights
        The name of a column of each frame.
    intercept, missing, names, xp, device
        As in `regx.ols`. With `xp`, each chunk is moved to that library and device.
    progress
        Whether to show the rows done. By default, in a terminal or notebook after two seconds.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import regx
    >>> chunks = [([1, 2], [1.2, 1.9]), ([], []), ([3, 4, 5], [3.2, 3.8, 5.1])]
    >>> regx.ols_stream(chunks).coef.round(2)
    array([0.13, 0.97])
    """
    from tqdm.auto import tqdm

    formula, given = (source, frames) if isinstance(source, str) else (None, source)
    misplaced = formula is None and frames is not None
    if misplaced or not isinstance(given, Iterable) or is_frame(given):
        raise TypeError(
            "Pass an iterable of (X, y) chunks, or a formula and an iterable of frames. For data "
            "that is in memory or in Dask, use regx.ols."
        )
    if not isinstance(weights, str | None):
        raise TypeError("`weights` must name a column. Give arrays in each chunk: (X, y, weights).")
    shown = bar_options(progress)
    total = Accumulator(
        formula, intercept=intercept, missing=missing, names=names, xp=xp, device=device
    )
    with tqdm(unit=" rows", unit_scale=True, **shown) as bar:
        for chunk in given:
            with chunks.numbered("Chunk", total.n_chunks):
                arguments = _arguments(chunk, formula is not None, weights)
            done = total.n_rows
            bar.update(total.update(*arguments).n_rows - done)
            del chunk, arguments  # Otherwise they would be held while the next is made.
    return total.fit()
