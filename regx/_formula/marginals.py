"""The hypotheses of a type 3 analysis of variance, whatever the factors' coding.

A factor's coding matrix splits into its column means and the deviations from them, which are the
coefficients that sum-to-zero contrasts would give. Splitting every factor of a term in this way
writes the term's coefficients as contributions to *effects*, one for each subset of its factors.
An effect belongs to the first term whose columns could express it under sum contrasts, and a
term's hypothesis is that its effects are zero.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .._inputs.layout import INTERCEPT, Layout
from .contrasts import Coding, FactorCoding
from .encoding import Encoding
from .model_matrix import Block

Factors = frozenset[int]


def marginal_hypotheses(layout: Layout) -> dict[str, np.ndarray]:
    """For the intercept, if any, and then each term: the (q, p) matrix L of its test Lβ = 0.

    The tests are those of R's `car::Anova(type=3)` under `contr.sum`. The rows of an L are
    independent unless a factor was given fewer contrasts than its levels allow.
    """
    start, size = int(layout.intercept), len(layout.coefficients)
    encoding = layout.encode
    if not isinstance(encoding, Encoding):
        identity = np.eye(size)
        own = {term.name: identity[[start + j for j in term.columns]] for term in layout.terms}
        return {INTERCEPT: identity[:1], **own} if layout.intercept else own

    effects: dict[Factors, np.ndarray] = {}
    owners: dict[Factors, str] = {}
    if layout.intercept:
        effects[frozenset()], owners[frozenset()] = np.eye(1, size), INTERCEPT
    for term, block in zip(layout.terms, encoding.blocks, strict=True):
        for effect, share, expressible in _shares(block, encoding.codings):
            rows = effects.setdefault(effect, np.zeros((len(share), size)))
            rows[:, [start + j for j in term.columns]] = share
            if expressible:
                owners.setdefault(effect, term.name)
    parts: dict[str, list[np.ndarray]] = {}
    for effect, name in owners.items():
        parts.setdefault(name, []).append(effects[effect])
    return {name: np.vstack(rows) for name, rows in parts.items()}


def _shares(block: Block, codings: Sequence[Coding]) -> Iterator[tuple[Factors, np.ndarray, bool]]:
    """Each effect that a term adds to, how its coefficients do, and whether it may own it."""
    choices = []
    for variable, full in block:
        coding = codings[variable]
        if isinstance(coding, FactorCoding):
            matrix = coding.matrix(full)
            mean = matrix.mean(axis=0, keepdims=True)
            choices.append([({variable}, (matrix - mean)[:-1], True), (set(), mean, full)])
        else:
            choices.append([({variable}, np.eye(coding.width(full)), True)])
    for choice in itertools.product(*choices):
        variables, matrices, expressible = zip(*choice, strict=True)
        # Reversed, because the first variable of a term varies fastest.
        share = functools.reduce(np.kron, matrices[::-1])
        yield frozenset().union(*variables), share, all(expressible)
