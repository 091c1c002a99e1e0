"""Bootstraps and permutation tests, beside the same work vectorised in NumPy."""

import numpy as np

import regx
from regx import mc

from .data import problem, size
from .harness import Row, best_time, measure
from .peers import with_ones

BLOCK = 128
"""NumPy is fastest on as many draws at a time as stay in cache."""


def in_blocks(function, reps):
    rng = np.random.default_rng(0)
    return np.concatenate([function(rng, min(BLOCK, reps - i)) for i in range(0, reps, BLOCK)])


def signs(rng, count, n):
    bits = np.unpackbits(rng.integers(256, size=(count, -(-n // 8)), dtype=np.uint8), axis=1)
    return (1 - 2 * bits[:, :n].view(np.int8)).astype(float)


def parts(X, y):
    """An orthonormal basis, the transposed pseudoinverse, the residuals and 1 - leverage."""
    Q, R = np.linalg.qr(with_ones(X))
    return Q, np.linalg.solve(R, Q.T).T, y - y @ Q @ Q.T, 1 - np.sum(Q**2, axis=1)


def wild_at_once(X, y, reps):
    """b* - b alone, as it is usually written: all the resampled errors in one array."""
    _, A, e, rest = parts(X, y)
    return (signs(np.random.default_rng(0), reps, len(y)) * (e / np.sqrt(rest))) @ A


def wild_coefficients(X, y, reps):
    """b* - b alone, in one product. regx also studentises each draw."""
    _, A, e, rest = parts(X, y)
    scores = A * (e / np.sqrt(rest))[:, None]
    return in_blocks(lambda rng, count: signs(rng, count, len(y)) @ scores, reps)


def wild_hc3(X, y, reps):
    Q, A, e, rest = parts(X, y)
    e, weights = e / np.sqrt(rest), (A / rest[:, None]) ** 2

    def block(rng, count):
        errors = signs(rng, count, len(y))
        errors *= e
        shift = errors @ A
        errors -= errors @ Q @ Q.T
        return shift / np.sqrt(np.square(errors, out=errors) @ weights)

    return in_blocks(block, reps)


def pairs(X, y, reps):
    """b* - b alone, with each resample as counts and the Gram matrices in one product."""
    D, n, e = with_ones(X), len(y), parts(X, y)[2]
    p = D.shape[1]
    squares, scores = (D[:, :, None] * D[:, None]).reshape(n, -1), D * e[:, None]

    def block(rng, count):
        cells = rng.integers(n, size=(count, n)) + n * np.arange(count)[:, None]
        counts = np.bincount(cells.ravel(), minlength=count * n).reshape(count, n).astype(float)
        grams = (counts @ squares).reshape(count, p, p)
        return np.linalg.solve(grams, (counts @ scores)[..., None])[..., 0]

    return in_blocks(block, reps)


def max_t(X, Y, reps):
    """Single-step max-t p-values for the last coefficient."""
    Q, n = parts(X, Y)[0], len(X)
    errors = Y - Y @ Q[:, :-1] @ Q[:, :-1].T
    total = np.sum(errors**2, axis=1)

    def statistic(orders):
        effects = (Q[orders].mT.reshape(-1, n) @ errors.T).reshape(len(orders), -1, len(Y))
        return effects[:, -1] ** 2 / (total - np.sum(effects**2, axis=1))

    def block(rng, count):
        return statistic(rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)).max(axis=1)

    largest = np.sort(in_blocks(block, reps))
    return (1 + reps - np.searchsorted(largest, statistic(np.arange(n)[None])[0])) / (1 + reps)


PEERS = {
    wild_at_once: "NumPy at once, without t",
    wild_coefficients: "NumPy in blocks, without t",
    wild_hc3: "NumPy in blocks",
    pairs: "NumPy in blocks, without t",
}


def bootstrap_row(n, k, reps, method, cov, by_hand, target=None):
    X, y = problem(n, k)
    studentised = by_hand is wild_hc3

    def ours():
        result = mc.bootstrap(regx.ols(X, y, cov=cov), method, reps=reps)
        return result.t_draws if studentised else result.draws

    cost = measure(ours, 0.5)
    spreads = ours().std(axis=0), by_hand(X, y, reps).std(axis=0)
    return Row(
        f"{method} bootstrap, {cov}, {reps:,} draws of {size(n, k)}",
        cost,
        PEERS[by_hand],
        best_time(lambda: by_hand(X, y, reps), 0.5),
        target,
        agrees=np.allclose(*spreads, rtol=5 / np.sqrt(reps), atol=0),
    )


def permutation_row(n, k, m, reps):
    X, Y = problem(n, k)[0], np.random.default_rng(1).standard_normal((m, n))

    def ours():
        return mc.permutation_test(regx.ols(X, Y), f"x{k} = 0", reps=reps).p_adjusted

    return Row(
        f"max-t, {reps:,} permutations of {size(n, k)}, {m:,} responses",
        measure(ours, 0.5),
        "NumPy in blocks",
        best_time(lambda: max_t(X, Y, reps), 0.5),
        # Both methods give the strongest response the same p-value.
        agrees=bool(abs(ours().min() - max_t(X, Y, reps).min()) < 3 / np.sqrt(reps)),
    )


def run(quick=False):
    yield bootstrap_row(1000, 10, 9999, "wild", "classical", wild_at_once, 2)
    yield bootstrap_row(1000, 10, 9999, "wild", "HC3", wild_hc3, 2)
    yield bootstrap_row(1000, 10, 9999, "wild", "classical", wild_coefficients, 2)
    yield bootstrap_row(1000, 10, 9999, "pairs", "classical", pairs)
    yield permutation_row(100, 4, 1000, 9999)
    if not quick:
        yield bootstrap_row(50, 3, 9999, "wild", "HC3", wild_hc3)
        yield bootstrap_row(100_000, 10, 999, "wild", "HC3", wild_hc3)
        yield permutation_row(1000, 10, 1, 9999)
