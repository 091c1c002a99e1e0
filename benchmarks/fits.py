"""One NumPy fit with standard errors, p-values, F and R², beside the libraries that give them."""

import functools
import warnings

import numpy as np

from . import peers
from .data import agree, inference, problem, size
from .harness import Row, best_time, measure

PEERS = (peers.polars_ds, peers.statsmodels, peers.statgpu, peers.pystatistics)


def beside(work, X, y, targets, rtol=1e-6):
    """A row for the fastest of the peers in `targets`, and for others that have a higher target."""
    ours, answer = measure(lambda: inference(X, y), design=X), inference(X, y)[0]
    note = f"extra memory {ours.memory / X.nbytes:.1%} of X" if ours.limit else ""
    rows = []
    for peer, target in targets.items():
        fit, name = peer(X, y), peer.__name__.replace("_", "-")
        rows.append(
            Row(work, ours, name, best_time(fit), target, "s", agree(answer, fit(), rtol), note)
        )
    fastest = min(rows, key=lambda row: row.theirs)
    return [row for row in rows if row is fastest or (row.target or 0) > (fastest.target or 0)]


def deficient():
    """statsmodels spreads the effect of dependent columns over them all, so the answers differ."""
    X, y = problem(200, 4)
    for work, data in [
        (f"{size(200, 5)}, one column aliased", (np.column_stack([X, X[:, 0] + X[:, 1]]), y)),
        (f"{size(20, 30)}, more columns than rows", problem(20, 30)),
    ]:
        theirs = peers.statsmodels(*data)
        with warnings.catch_warnings(action="ignore"):
            times = measure(functools.partial(inference, *data)), best_time(theirs)
        yield Row(work, times[0], "statsmodels", times[1], 1)


def run(quick=False):
    large = 100_000 if quick else 1_000_000
    yield from beside(size(200, 4), *problem(200, 4), dict.fromkeys(PEERS, 1))
    for n, k in [(10_000, 20), (70_000, 7), (large, 10), (large * 3 // 10, 33)]:
        targets = dict.fromkeys(PEERS, 2) | {peers.polars_ds: 4 if n == 1_000_000 else 2}
        yield from beside(size(n, k), *problem(n, k), targets)
    for n, k in [(large, 50), (large // 10, 500)]:
        targets = dict.fromkeys(PEERS[:1] if quick else PEERS, 2) | {peers.statsmodels: 10}
        yield from beside(size(n, k), *problem(n, k), targets)

    work, fastest = size(large, 50), {peers.polars_ds: 2}
    yield from beside(f"{work}, Fortran order", *problem(large, 50, order="F"), fastest)
    yield from beside(f"{work}, float32", *problem(large, 50, dtype=np.float32), fastest, 1e-2)
    hard = {peers.statsmodels: 4}
    yield from beside(f"{work}, correlations 0.999", *problem(large, 50, correlation=0.999), hard)
    yield from beside(f"{work}, R² = 1 − 1e-12", *problem(large, 50, noise=7e-6), hard)
    for n, k in [(large, 50), (5_000, 600), (200, 4)]:
        work, exact = f"{size(n, k)}, correlations 1 − 1e-10", problem(n, k, correlation=1 - 1e-10)
        yield from beside(work, *exact, {peers.statsmodels: 1}, 1e-3)
    yield from deficient()
