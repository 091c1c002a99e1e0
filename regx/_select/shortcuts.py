"""Subsets far below a node that can be fitted without walking down to them."""

from __future__ import annotations

import numpy as np

from .nodes import Leaders, Nodes, orthonormal, without

MOST_ADDED = 2
"""A node is completed at once if no more of its free terms can be in a subset that is wanted."""

_PAIRS = 2**17
"""The elements in the residuals of one batch of pairs."""


def _triangle(vectors: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The R factor of each node's `vectors` (N, d, m), followed by y."""
    both = np.concat([vectors, np.tile(y, (len(vectors), 1, 1))], axis=1)
    return np.asarray(np.linalg.qr(both.mT, mode="r"))


def dive(nodes: Nodes, y: np.ndarray, leaders: Leaders) -> None:
    """Offer the nested models that dropping each node's terms from the least important gives."""
    count, f, q, m = nodes.duals.shape
    vectors = nodes.duals[:, ::-1].reshape(count, f * q, m)
    real = vectors.any(axis=2)
    # Padding goes last, where it cannot disturb the factorisation.
    order = np.argsort(~real, axis=1, kind="stable")[:, :m, None]
    losses = np.cumsum(_triangle(np.take_along_axis(vectors, order, 1), y)[..., -1] ** 2, axis=1)
    ends = np.cumsum(real, axis=1)[:, q - 1 :: q] - 1
    steps = np.arange(f)

    def masks(node: np.ndarray, step: np.ndarray) -> np.ndarray:
        terms = nodes.free[node, ::-1]
        return without(nodes.members[node], np.where(steps <= step[:, None], terms, terms[:, :1]))

    sse = nodes.sse[:, None] + np.take_along_axis(losses, ends, 1)
    leaders.offer(sse, nodes.size[:, None] - 1 - steps, masks)


def _columns(nodes: Nodes, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The free terms (N, f, q, d) and y (N, 1, 1, d), less what the fixed terms explain."""
    count, f, q, m = nodes.duals.shape
    duals, d = nodes.duals.reshape(count, f * q, m), f * q
    if q > 1:  # Padding gets directions of its own, in which y has no part.
        duals = np.concat([duals, np.eye(d) * ~duals.any(axis=2, keepdims=True)], axis=2)
        y = np.pad(y, (0, d))
    triangle = _triangle(duals, y)
    columns = np.linalg.inv(triangle[:, :d, :d]).reshape(count, f, q, d)
    return columns, triangle[:, None, None, :d, d]


def _less(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`vectors` (..., r, d) less their projections on the orthonormal `basis` (..., q, d)."""
    for j in range(basis.shape[-2]):
        unit = basis[..., j : j + 1, :]
        vectors = vectors - np.vecdot(vectors, unit)[..., None] * unit
    return vectors


def _offer_with(nodes: Nodes, places: np.ndarray, residuals: np.ndarray, leaders: Leaders) -> None:
    """Offer each node's fixed terms together with the free ones in each row of `places`."""

    def masks(node: np.ndarray, row: np.ndarray) -> np.ndarray:
        members = without(nodes.members[node], nodes.free[node])
        members[np.arange(len(node))[:, None], nodes.free[node[:, None], places[row]]] = True
        return members

    sse = nodes.sse[:, None] + np.vecdot(residuals, residuals)[..., 0]
    size = nodes.size[:, None] - nodes.free.shape[1] + places.shape[1]
    leaders.offer(sse, np.broadcast_to(size, sse.shape), masks)


def complete(nodes: Nodes, y: np.ndarray, leaders: Leaders) -> None:
    """Offer the subsets with none, one or two of each node's free terms."""
    columns, response = _columns(nodes, y)
    basis, (_, f, q, d) = orthonormal(columns), columns.shape
    residuals = _less(response, basis)
    _offer_with(nodes, np.empty((1, 0), int), response, leaders)
    _offer_with(nodes, np.arange(f)[:, None], residuals, leaders)

    (roomy,) = np.nonzero(nodes.size - f + 2 <= leaders.max_terms)
    pairs = np.transpose(np.triu_indices(f, 1))
    step = max(1, _PAIRS // (len(pairs) * q * d))
    for start in range(0, len(roomy), step):
        some = roomy[start : start + step]
        one, other = ((some[:, None], place) for place in pairs.T)
        second = orthonormal(_less(basis[other], basis[one]))
        _offer_with(nodes.take(some), pairs, _less(residuals[one], second), leaders)
