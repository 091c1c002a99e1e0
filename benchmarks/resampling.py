"""Bootstraps and permutation tests, beside the same work vectorised in NumPy."""

import os
import subprocess
import sys
import time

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


def long_permutation_row(n, k, reps):
    X, y = problem(n, k)

    def loop():
        Q, rng = np.linalg.qr(with_ones(X))[0], np.random.default_rng(0)
        errors = y - Q[:, :-1] @ (y @ Q[:, :-1])
        effects = np.array([rng.permutation(errors) @ Q for _ in range(reps)])
        return effects[:, -1] ** 2 / (errors @ errors - np.sum(effects**2, axis=1))

    cost = measure(lambda: mc.permutation_test(regx.ols(X, y), f"x{k} = 0", reps=reps), 0.5, 1)
    work = f"{reps:,} permutations of {size(n, k)}"
    return Row(work, cost, "a NumPy loop", best_time(loop, 0.5, 1), 1)


DATA = """
import jax, jax.numpy as jnp, numpy as np
N = 500
cluster = np.arange(N) * 10 // N
def data(z):
    return z[:, :N] + z[:, N:][:, cluster]
"""
IN_A_TRIAL = """
import regx
from regx import mc
def trial(key):
    for_data, for_draws = jax.random.split(key)
    fit = regx.ols(*data(mc.normal(for_data, (2, N + 10))), cluster=cluster)
    return {"p": mc.bootstrap_test(fit, "x1 = 0", reps=399, key=for_draws).p_value}
print(np.mean(mc.simulate(trial, 2000, progress=False).draws["p"] <= 0.05))
"""
BY_HAND = """
jax.config.update("jax_enable_x64", True)
WEBB = np.sqrt([0.5, 1, 1.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1]
def trial(key):
    for_data, for_draws = jax.random.split(key)
    x, y = data(jax.random.normal(for_data, (2, N + 10)))
    X = jnp.column_stack([jnp.ones(N), x])
    P, e = jnp.linalg.solve(X.T @ X, X.T), y - y.mean()
    def by_cluster(values):
        return jax.ops.segment_sum(values, cluster, 10)
    def t(v):
{}
    v = jax.random.choice(for_draws, WEBB, (399, 10))
    return (1 + jnp.sum(abs(jax.vmap(t)(v)) >= abs(t(jnp.ones(10))))) / 400
keys = jax.random.split(jax.random.key(0), 2000)
print(np.mean(np.asarray(jax.lax.map(trial, keys, batch_size=20)) <= 0.05))
"""
STATISTICS = {
    "JAX by hand, refitting each draw": """
        b = P @ (v[cluster] * e)
        return b[1] / jnp.linalg.norm(by_cluster(P[1] * (v[cluster] * e - X @ b)))""",
    "JAX by hand, from cluster totals": """
        totals = by_cluster((P * e).T)
        b = v @ totals
        return b[1] / jnp.linalg.norm(v * totals[:, 1] - by_cluster(P[1][:, None] * X) @ b)""",
}


def in_new_process(code):
    """The seconds to the size that a script prints, with nothing compiled before; and that size."""
    start, settings = time.perf_counter(), os.environ | {"REGX_NO_CACHE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", DATA + code], env=settings)
    return time.perf_counter() - start, float(printed)


def size_study_rows():
    ours, rate = in_new_process(IN_A_TRIAL)
    for (peer, statistic), target in zip(STATISTICS.items(), (2, None), strict=True):
        theirs, other = in_new_process(BY_HAND.format(statistic))
        work = "2,000 wild cluster bootstraps of 399 draws, 500 rows, in a new process"
        yield Row(work, ours, peer, theirs, target, agrees=abs(rate - other) < 0.03)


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
        yield long_permutation_row(1_000_000, 3, 199)
        yield from size_study_rows()
