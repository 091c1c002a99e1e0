"""The formula of a model that has some of another model's terms."""

from __future__ import annotations

import ast
import re

from .._inputs.tokens import quoted
from .contrasts import FactorCoding
from .encoding import Encoding
from .model_matrix import plan
from .parse import Variable, is_condition

_RESPONSES = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^~])*""")


def _spelled(variable: Variable) -> str:
    """A variable as a term, in which a sign outside all brackets would have another meaning."""
    if variable.source is None:
        return quoted(variable.name)
    node = ast.parse(variable.source, mode="eval").body
    whole = isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.Name)
    return variable.name if whole or is_condition(node) else f"{{{variable.name}}}"


def _terms(encoding: Encoding, constant: bool) -> list[str]:
    """The terms, written so that they get the columns that they have in `encoding`.

    Whether a factor gets contrasts depends on the terms before it. Where those are gone and it
    would get a column for each level, `dummy(...)` holds it to its contrasts.
    """
    count, names = len(encoding.codings), [_spelled(e.variable) for e in encoding.predictors]
    names += [f"dummy({name.removeprefix('{').removesuffix('}')})" for name in names]
    held = (
        c._replace(never_full=True) if isinstance(c, FactorCoding) else c for c in encoding.codings
    )
    codings = (*encoding.codings, *held)
    terms = [[part.variable for part in block] for block in encoding.blocks]
    while True:  # Holding one factor can change the coding of those after it.
        planned = enumerate(zip(plan(terms, codings, constant), encoding.blocks, strict=True))
        wrong = (
            (i, j)
            for i, (new, old) in planned
            for j in range(len(old))
            if new[j].full and not old[j].full
        )
        if (place := next(wrong, None)) is None:
            break
        terms[place[0]][place[1]] += count
    return [":".join(names[variable] for variable in term) for term in terms]


def deparse(original: str, encoding: Encoding, *, intercept: bool) -> str:
    """A formula with the responses of the `original` one and the columns of `encoding`."""
    offsets = (_spelled(e.variable) for e in encoding.offsets)
    constant = intercept or bool(encoding.effects)
    parts = [*(() if constant else "0"), *_terms(encoding, constant)]
    parts += [name if name.startswith("offset(") else f"offset({name})" for name in offsets]
    effects = ["^".join(_spelled(e.variable) for e in effect.parts) for effect in encoding.effects]
    text = f"{_RESPONSES.findall(original)[0].strip()} ~ {' + '.join(parts) or 1}"
    return f"{text} | {' + '.join(effects)}" if effects else text
