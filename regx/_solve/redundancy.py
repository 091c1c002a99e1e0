"""A short cut past the exact tier for one design whose only trouble is redundant columns.

Dummy traps and empty cells are everyday things. The Gram matrix cannot decide rank, but it can
name suspects, and two passes in ordinary precision then prove that they are dependent.
"""

from __future__ import annotations

import numpy as np

from .._backend import Array, backend_of, kernel, tree_map
from .correction import reproject
from .guards import underflow
from .problem import Origin, Rows, Solution, rounding
from .span import project, term_lengths


@np.errstate(all="ignore")
def find_suspects(gram: np.ndarray) -> np.ndarray:
    """(p,): the columns of which those before them leave only a quarter of the digits."""
    p = len(gram)
    root, floor = np.zeros((p, p)), np.finfo(gram.dtype).eps ** 0.75 * np.diagonal(gram)
    for j in range(p):
        row = gram[j, j:] - root[:j, j] @ root[:j, j:]
        if row[0] > floor[j]:
            root[j, j:] = row / np.sqrt(row[0])
    return np.diagonal(root) == 0


@kernel
def restore(rows: Rows, reduced: Solution, origin: Origin, index: Array) -> tuple[Solution, Array]:
    """Put the columns of X at `index` (m,) back into a solution that left them out.

    Also say whether each is a combination of earlier columns, by the exact tier's own rule.
    """
    backend = backend_of(rows)
    xp, lead = backend.xp, int(reduced.intercept)

    def flat(array: Array) -> Array:
        return xp.reshape(array, (1, *array.shape[rows.axis :]))

    # The suspects become a batch of responses on the design without them.
    X, weights, complete, factor = tree_map(
        flat, (rows.X, rows.weights, rows.complete, reduced.factor)
    )
    within = tree_map(flat, reduced.origin._replace(y=None))
    design = Solution(within, factor, reduced.projection)
    offsets = xp.take(flat(origin.x)[0, :], index)
    columns = xp.take(X[0, ...].mT, index, axis=0) - offsets[:, None]
    as_responses = Rows(X, columns, weights, complete)
    first = project(as_responses.y, as_responses, design, backend.sum_rows)
    fit = reproject(as_responses, first, backend.sum_rows)

    position = xp.arange(factor.root.shape[-1], device=backend.device(X))
    own = position == (index + lead)[:, None]
    effects = xp.where(position < (index + lead)[:, None], fit.effects, 0.0)
    # A sum of squares that rounds below zero has NaN for its root.
    left = xp.where(xp.isnan(fit.residual), 0.0, fit.residual) + backend.norm(fit.effects - effects)
    terms = term_lengths(backend.matvec(factor.inverse, effects), design) + backend.norm(effects)
    if lead:
        terms = terms + factor.root[:, 0, 0] * xp.abs(offsets)
    noise = rounding(left) * terms
    measurable = noise**2 > rows.y.shape[-1] * underflow(xp, noise.dtype)
    proven = xp.all((left <= noise) & (measurable | xp.all(columns == 0, axis=-1)))

    root = reduced.factor.root + effects.mT @ xp.astype(own, effects.dtype)
    return reduced._replace(origin=origin, factor=reduced.factor._replace(root=root)), proven
