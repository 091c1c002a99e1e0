"""Results for each row of a Dask collection, which are lazy arrays."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._backend import Array, on_dask
from .._inference.estimate import Estimate
from .._inference.prediction import Prediction
from .._inputs.conversion import beside
from .._inputs.frames import is_labelled
from .._solve.types import Rows
from .partitions import as_block, split

if TYPE_CHECKING:
    from .fit import Fit


def _example(fit: Fit) -> Array:
    """A block of results for no rows."""
    return as_block(fit._like)[..., None][..., :0]


def _of_rows(statistic: Callable[..., Array], estimate: Estimate, rows: Rows) -> list[Array]:
    return [as_block(estimate.for_each(statistic(rows, estimate.solution), 1))]


def by_row(fit: Fit, statistic: Callable[..., Array]) -> Array:
    """(..., n): `statistic(rows, solution)` for the fitted rows, lazily if they are in Dask."""
    if fit._partitions is None:
        return fit._estimate.for_each(statistic(fit._rows(), fit._estimate.solution), 1)
    function = functools.partial(_of_rows, statistic, fit._estimate)
    return fit._partitions.map(function, fit._layout.names, _example(fit))[0]


def _predict(fit: Fit, options: dict[str, Any], new: Any) -> list[Array]:
    if isinstance(new, Rows):
        own = new.weights if options["weights"] is None else options["weights"]
        new, options = new.X, options | {"weights": own}
    elif not is_labelled(new):
        new = beside(new, "new", fit._like, constant=True)
    parts = vars(fit.predict(new, **options)).values()
    return [as_block(part) for part in parts if part is not None]


def predict(fit: Fit, new: Any, **options: Any) -> Prediction:
    """`Fit.predict` for a Dask collection or, if `new` is None, for the fitted partitions."""
    if options["simultaneous"] not in (None, "working_hotelling"):
        raise ValueError(
            f"simultaneous={options['simultaneous']!r} depends on the number of rows, so they must "
            "be in memory. Pass `new.compute()`, or use 'working_hotelling'."
        )
    if not isinstance(options["weights"], numbers.Real | None):
        raise TypeError("For rows in Dask, `weights` must be one number.")
    examples = [_example(fit)] * (2 if options["interval"] is None else 4)
    light = dataclasses.replace(fit, _data=None, _marks=None, _origin=None, _partitions=None)
    function = functools.partial(_predict, light, options)
    if new is None and fit._partitions is not None:
        arrays = fit._partitions.map(function, fit._layout.names, *examples)
    else:
        if on_dask.is_array(new) and new.ndim != 2 and (new.ndim, len(fit._layout.names)) != (1, 1):
            raise ValueError(f"In Dask, `new` must have shape (m, k); received {new.shape}.")
        parts = split(new)
        rows = new.chunks[0] if on_dask.is_array(new) else [math.nan] * len(parts)
        arrays = on_dask.assemble(function, parts, rows, examples)
    return Prediction(*arrays, *[None] * (4 - len(arrays)))
