"""The table of deletion diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._backend import Array, record, static
from .._inputs.frames import AS_GIVEN, RowOrigin
from .._inputs.layout import Layout
from .frames import on_host, tidy

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("standardized", "studentized", "cooks_distance", "dffits")


@record
class Influence:
    """What leaving out each row would do. Each attribute is ``(..., n)``, except `dfbetas`.

    All are NaN for a row that has no weight or a leverage of 1, and in an exact fit.

    Attributes
    ----------
    standardized
        eᵢ / (s √(1 - hᵢ)), as R's ``rstandard``.
    studentized
        The same with s from the other rows, as R's ``rstudent``. It follows t(n - p - 1).
    cooks_distance
        The squared change in all fitted values, over p · MSE.
    dffits
        The change in the row's own fitted value, in standard errors.
    dfbetas
        ``(..., n, p)``: the change in each coefficient, in standard errors.
    """

    standardized: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array
    dfbetas: Array
    _layout: Layout = static()
    _origin: RowOrigin | None = static()

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame, indexed by the fit's `row_labels` so that it joins to the data."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        dfbetas = np.moveaxis(on_host(self.dfbetas), -1, 0)
        for name, values in zip(self._layout.coefficients, dfbetas, strict=True):
            columns[f"dfbetas[{name}]"] = values
        labels = (self._origin or AS_GIVEN).labels(dfbetas.shape[-1])
        return tidy(columns, labels, self._layout.responses, label=None)

    def __repr__(self) -> str:
        return f"Influence(shape={tuple(getattr(self.dffits, 'shape', ()))})"
