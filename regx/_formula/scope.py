"""What the names in a formula stand for when they are not columns."""

from __future__ import annotations

import builtins
import copy
import functools
import importlib
import inspect
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Mapping
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import Column, to_column
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .._inputs.spelling import suggestion
from .._inputs.tokens import COLONS, DOT, R_CONTRASTS, reveal, words
from .._stored import stored
from . import contrasts, lags, operators, recoding, transforms
from .contrasts import Contrasts


class Builtin:
    """A function of the formula language. Inside a lambda, it takes series and numbers."""

    def __init__(self, function: Callable[..., Any], *, vectors: int | None = 1) -> None:
        self.function, self.vectors = function, vectors
        self.learns = "state" in inspect.signature(function).parameters

    def __call__(self, *args: Any, **options: Any) -> Any:
        index = next((i for i in map(index_of, args) if i is not None), None)
        data = [to_column(v, "x") if np.ndim(v) else v for v in args[: self.vectors]]
        options = {key.replace(DOT, "_"): value for key, value in options.items()}
        state: dict[str, Any] = {"state": {}} if self.learns else {}
        result = self.function(*data, *args[len(data) :], **options, **state)
        if not isinstance(result, Column):
            return result
        is_series = result.values.ndim == 1 and (index is not None or result.is_coded)
        return result.to_series(index) if is_series else result.values


def _identity(x: Any) -> Any:
    return x


def _r_list(*values: Any, **named: Any) -> Any:
    return named or list(*values)


def _splines(name: str) -> Builtin:
    return Builtin(
        lambda x, *a, state, **k: transforms.cubic_splines(x, name, *a, state=state, **k)
    )


_UFUNCS = (
    "sqrt exp expm1 log1p log2 log10 floor trunc sign pi "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)
_TRANSFORMS = "log mean median sd var quantile center scale standardize poly bs ns"
_USE_PYTHON = (
    "Define or import it, or use a function of NumPy or a method of pandas, as in np.cbrt(x) or "
    "x.rank()."
)

BUILTINS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _UFUNCS.split()},
    **{name: Builtin(getattr(transforms, name)) for name in _TRANSFORMS.split()},
    **{name: _splines(name) for name in ("cr", "cc")},
    **dict.fromkeys(("I", "offset"), Builtin(_identity)),
    "lag": Builtin(lags.lag),
    "cut": Builtin(recoding.cut),
    "interaction": Builtin(recoding.interaction, vectors=None),
    "C": Builtin(contrasts.coded),
    "factor": Builtin(contrasts.factor),
    "ordered": Builtin(functools.partial(contrasts.factor, ordered=True)),
    "dummy": Builtin(contrasts.dummy),
    "relevel": Builtin(contrasts.relevel),
    **{name: Contrasts(name) for name in ("Treatment", "Sum", "Helmert", "Poly", "Diff")},
    "contr": SimpleNamespace(
        **{name: Contrasts(name) for name in (*R_CONTRASTS, "diff", "custom")}
    ),
    **dict.fromkeys(("ifelse", "if_else"), Builtin(operators.ifelse, vectors=None)),
    "pmin": Builtin(functools.partial(operators.extreme, np.minimum), vectors=None),
    "pmax": Builtin(functools.partial(operators.extreme, np.maximum), vectors=None),
    "cbind": Builtin(transforms.cbind, vectors=None),
    f"is{DOT}na": Builtin(operators.is_na),
    f"as{DOT}numeric": Builtin(transforms.as_numeric),
    f"as{DOT}integer": Builtin(transforms.as_integer),
    f"as{DOT}character": Builtin(recoding.as_character),
    "ceiling": np.ceil,
    "c": transforms.c,
    "seq": Builtin(transforms.seq, vectors=0),
    "list": _r_list,
    "np": np,
    **dict.fromkeys(("TRUE", "T"), True),
    **dict.fromkeys(("FALSE", "F"), False),
    **dict.fromkeys(("NA", "NaN"), np.nan),
    "Inf": np.inf,
    "NULL": None,
}

ON_COLUMNS: dict[Any, Any] = {
    abs: np.absolute,
    sum: Builtin(transforms.total),
    min: Builtin(transforms.least),
    max: Builtin(transforms.most),
    range: Builtin(lambda *x, na_rm=True: transforms.c(transforms.least(*x), transforms.most(*x))),
    np.where: BUILTINS["ifelse"],
}
"""What these functions of Python and NumPy mean for a column."""


@stored("Module")
class _Module(NamedTuple):
    """A module by its name, since modules do not pickle."""

    name: str


def _storable(value: Any) -> Any:
    return _Module(value.__name__) if isinstance(value, ModuleType) else value


def caller_context(frame: FrameType, own: Mapping[str, Any]) -> Mapping[str, Any]:
    """The variables of the first frame, from this one outwards, whose globals are not `own`."""
    while frame.f_globals is own and frame.f_back is not None:
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def mentioned(formula: str, context: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a context that a formula may use on data that has yet to arrive."""
    return {w: _storable(context[w]) for w in words(formula, calls=True) if w in context}


def adopt_vectors(frame: Frame, formula: str, context: Mapping[str, Any]) -> tuple[str, ...]:
    """The names that serve as columns: index levels, and the caller's vectors over the rows."""
    adopted = list(frame.index_names)
    for word in words(formula):
        if frame.has(word) or word not in context or is_frame(value := context[word]):
            continue
        is_vector = isinstance(value, list) or getattr(value, "ndim", is_labelled(value)) == 1
        if is_vector and np.shape(value)[:1] == (frame.rows,):
            frame.add(word, value)
            adopted.append(word)
    return tuple(adopted)


def _builtin(name: str) -> Any:
    """The function or constant of the language, as `name` or `package::name`. Else a KeyError."""
    package, _, bare = name.rpartition(COLONS)
    if package not in ("", "base", "stats", "splines", "dplyr") or name == f"stats{COLONS}lag":
        raise ValueError(
            f"regx does not have R's {reveal(name, ())}. If you mean regx's function or your own, "
            f"write {reveal(bare, ())} alone."
        )
    return BUILTINS[bare] if bare in BUILTINS else vars(builtins)[bare]


def capture(
    free: tuple[str, ...], text: str, context: Mapping[str, Any], columns: tuple[str, ...]
) -> dict[str, Any]:
    """The caller's values for the free names of the formula `text`, as they are now."""
    scope = {}
    for name in free:
        if name not in context:
            try:
                _builtin(name)
            except KeyError:
                remedy = suggestion(name, columns) if name in words(text) else _USE_PYTHON
                raise ValueError(
                    f"The formula uses {reveal(name, ())!r}, which is not a column, a variable or "
                    f"a function. {remedy}"
                ) from None
            continue
        value = context[name]
        # These are part of the notation, and math's log and sqrt cannot take a column.
        if name in ("C", "I") or (name in BUILTINS and getattr(value, "__module__", 0) == "math"):
            continue
        if is_frame(value) and not isinstance(value, Mapping) and name not in BUILTINS:
            raise ValueError(
                f"The formula uses the frame {name!r}, whose rows may not be those of the data. "
                "Write the bare names of columns, and pass their frame as the data."
            )
        if isinstance(value, list | dict | set | np.ndarray):
            value = copy.copy(value)
        scope[name] = _storable(value)
    return scope


def namespace(
    names: Iterable[str], scope: Mapping[str, Any], called: Container[str]
) -> dict[str, Any]:
    """The values of the `names` in an expression that calls the `called` ones."""
    values: dict[str, Any] = {}
    for name in names:
        value = scope.get(name)
        if isinstance(value, _Module):
            values[name] = importlib.import_module(value.name)
        # As in R, a variable named `scale` or `log` does not hide the function.
        elif name in scope and (callable(value) or name not in called):
            values[name] = value
        elif name in BUILTINS or COLONS in name:
            values[name] = _builtin(name)
    return values
