"""Groups, windows and a scan on a GPU, beside the same work by hand in CuPy.

The versions by hand give t statistics from the normal equations, with no checks. With
REGX_BENCH_DEVICE=cpu, NumPy stands in for CuPy, which checks this file and measures nothing useful.
"""

import importlib
import os

import numpy as np

import regx

from .cards import card
from .data import agree, problem
from .harness import Row, best_time, measure
from .peers import scan_by_hand

WINDOW = 252


def products(X, y, xp):
    Z = xp.concatenate([xp.ones((len(y), 1)), X, y[:, None]], axis=1)
    return Z[:, :, None] * Z[:, None, :]


def t_from_sums(sums, xp):
    inverse, xy = xp.linalg.inv(sums[:, :-1, :-1]), sums[:, :-1, -1]
    b = (inverse * xy[:, None, :]).sum(axis=-1)
    mse = (sums[:, -1, -1] - (b * xy).sum(axis=-1)) / (sums[:, 0, 0] - b.shape[1])
    return b / xp.sqrt(mse[:, None] * inverse.diagonal(0, 1, 2))


def groups_by_hand(X, y, labels, count, xp):
    terms = products(X, y, xp)
    sums = xp.zeros((count, *terms.shape[1:]))
    xp.add.at(sums, labels, terms)
    return t_from_sums(sums, xp)


def windows_by_hand(X, y, xp):
    """It subtracts running totals, so its digits depend on all earlier rows."""
    totals = xp.cumsum(products(X, y, xp), axis=0)
    return t_from_sums(totals[WINDOW:] - totals[:-WINDOW], xp)


def compare(work, ours, theirs, xp):
    def waited(function):
        return lambda: (function(), xp is np or xp.cuda.Device().synchronize())

    cost, peer = measure(waited(ours), 0.3, 2), best_time(waited(theirs), 0.3, 2)
    same = agree(*(a if xp is np else a.get() for a in (ours(), theirs())), rtol=1e-5)
    return Row(work, cost, f"by hand, {xp.__name__}", peer, agrees=same)


def groups(count, shuffled, xp):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(count), rng.integers(20, 181, count))
    labels = rng.permutation(labels) if shuffled else labels
    X, y, codes = map(xp.asarray, (*problem(len(labels), 5), labels))
    return compare(
        f"{count:,} groups of 20 to 180 rows × 5, {'shuffled' if shuffled else 'sorted'}",
        lambda: regx.ols(X, y, by=labels).t_stat,
        lambda: groups_by_hand(X, y, codes, count, xp),
        xp,
    )


def windows(n, xp):
    X, y = map(xp.asarray, problem(n, 5))
    return compare(
        f"windows of {WINDOW} over {n:,} × 5",
        lambda: regx.rolling(X, y, WINDOW).t_stat[WINDOW:],
        lambda: windows_by_hand(X, y, xp),
        xp,
    )


def scans(m, xp):
    on_host = np.random.default_rng(0).integers(0, 3, (1000, m), np.int8)
    C, y = map(xp.asarray, problem(1000, 10))
    G, work = xp.asarray(on_host), f"a scan of {m:,} int8 columns of 1,000 rows, 10 covariates"
    yield compare(work, lambda: regx.scan(G, y, C).t_stat, lambda: scan_by_hand(G, y, C, xp)[0], xp)
    yield compare(
        f"{work}, from the host",
        lambda: regx.scan(on_host, y, C, xp=xp).t_stat,
        lambda: scan_by_hand(xp.asarray(on_host), y, C, xp)[0],
        xp,
    )


def run(quick=False):
    if os.environ.get("REGX_BENCH_DEVICE") == "cpu":
        xp, scale = np, 1
    elif card("cupy"):
        xp, scale = importlib.import_module("cupy"), 5 if quick else 50
    else:
        return
    yield from (groups(2_000 * scale, shuffled, xp) for shuffled in (False, True))
    yield windows(40_000 * scale, xp)
    yield from scans(10_000 * scale, xp)
