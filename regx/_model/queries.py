"""What is asked of a fit, as arrays beside its own: new rows and hypotheses."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from .._formula.encoding import numeric_encoding
from .._formula.operators import to_numbers
from .._inputs import arrays
from .._inputs.conversion import beside
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .._inputs.hypothesis import parse
from .._inputs.layout import Layout


def _by_name(new: Any, layout: Layout) -> Any:
    """A frame as the predictors of a fit to arrays: by position only if the fit has no names."""
    names, given = layout.names, Frame(new, "new").names
    numbered = names == arrays.plain_layout(len(names), None, layout.intercept).names
    if numbered and not set(names) <= set(given):
        if len(given) != len(names):
            raise ValueError(
                f"The fit has no column names, so `new` is read by position and must have "
                f"{len(names)} columns; received {len(given)}."
            )
        names = given
    return numeric_encoding(layout.names, names, np.dtype(np.float64))(new)


def new_rows(new: Any, layout: Layout, like: Array) -> Array:
    """(..., m, k): the predictors in `new`, beside a fit whose results are `like` this array."""
    labelled = is_labelled(new)
    if labelled and layout.encode is None and not is_frame(new):
        index = index_of(new)
        if index is not None and any(name in index for name in layout.names):
            new = new.to_dict()  # A series that is indexed by the columns is one row.
    if labelled and layout.encode is not None:
        new = layout.encode(new)
    elif is_frame(new):
        new = _by_name(new, layout)
    new = beside(new, "new", like, constant=labelled)
    return arrays.arrange_new(new, len(layout.names), like.shape)


def row_weights(weights: Any, new: Any) -> Any:
    """The weights of new rows, in the order of a frame's index. They may name its column."""
    if isinstance(weights, str):
        if not is_frame(new):
            raise TypeError(f"`weights` can name a column only if `new` is a frame: {weights!r}.")
        return to_numbers(Frame(new, "new").column(weights), weights)
    labelled = is_frame(new) and is_labelled(weights)
    return Frame(new, "new").aligned(weights, "weights") if labelled else weights


def check_interval(interval: Any, simultaneous: Any) -> None:
    """Refuse a kind of limits that does not exist."""
    arrays.choice(interval, "interval", (None, "confidence", "prediction"))
    arrays.choice(
        simultaneous, "simultaneous", (None, "bonferroni", "working_hotelling", "scheffe")
    )
    if simultaneous is not None and interval is None:
        raise ValueError('`simultaneous` needs interval="confidence" or interval="prediction".')
    if simultaneous == "working_hotelling" and interval == "prediction":
        raise ValueError(
            "The Working–Hotelling band is for the mean response. For new observations, pass "
            'simultaneous="scheffe" or "bonferroni".'
        )


def restrictions(
    hypothesis: Any, value: Any, names: tuple[str, ...], like: Array
) -> tuple[Array, Array]:
    """A hypothesis in text or as a matrix, as L (..., q, p) and its right side (..., q)."""
    texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    written = None
    if texts and all(isinstance(text, str) for text in texts):
        hypothesis, written = parse("\n".join(texts), names)
    L = beside(hypothesis, "hypothesis", like, constant=True)
    value = beside(value, "value", like, constant=True)
    L, value = arrays.arrange_hypothesis(L, value, len(names), like.shape)
    return L, value if written is None else value + beside(written, "value", like, constant=True)
