"""Streams beside a fit in memory, and Dask beside its own least squares."""

import itertools

import dask.array as da
import numpy as np

import regx

from .data import agree, problem, size
from .harness import Row, best_time, measure, peak_bytes

CHUNK = 100_000


def chunks(X, y, n, rows=CHUNK):
    """`n` rows, by going through X and y again and again, so that making them takes no time."""
    starts = itertools.cycle(range(0, len(y), rows))
    return ((X[i : i + rows], y[i : i + rows]) for i in itertools.islice(starts, n // rows))


def stream(source):
    fit = regx.ols_stream(source, progress=False)
    return fit.coef, fit.p_value


def in_memory(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.p_value


def beside_memory(work, X, y, n, rows=CHUNK, target=None):
    """The peer's time is scaled to `n` rows, so the ratio is that of the rows per second."""
    ours = measure(lambda: stream(chunks(X, y, n, rows)), 0.5, least=2)
    theirs = best_time(lambda: in_memory(X, y), 0.5) * n / len(y)
    agrees = agree(stream(chunks(X, y, len(y), rows))[0], in_memory(X, y)[0], 1e-10)
    work = f"stream of {size(n, X.shape[1])} in chunks of {rows:,}{work}"
    return Row(work, ours, "regx.ols in memory, per row", theirs, target, agrees=agrees)


def streams(n):
    X, y = problem(2_000_000, 20)
    long, short = (beside_memory("", X, y, rows, target=0.7) for rows in (n, n // 10))
    yield long
    yield Row(long.work, long.ours, "ten streams of a tenth", 10 * short.figure, 0.8)
    fresh = ((X.copy(), y.copy()) for X, y in chunks(X, y, n))
    peak = peak_bytes(lambda: stream(fresh)) / 1e6
    yield Row(f"{long.work}, peak memory", peak, "the limit", 500, 1, "MB")

    yield beside_memory("", X, y, len(y), 10_000, target=1)
    level = np.arange(len(y)) * 7 // len(y)
    X[:, 0], X[:, 1:7] = 1.7e9 + np.arange(len(y)), level[:, None] == np.arange(1, 7)
    yield beside_memory(", sorted by time and by a factor", X, y + level, len(y))
    yield beside_memory(", correlations 0.999", *problem(len(y), 20, correlation=0.999), len(y))


def partitions(n, k=50):
    X, y = problem(CHUNK * 10, k)
    design = np.column_stack([np.ones(len(y)), X])

    def tiled(values):
        return da.concatenate([da.from_array(values, (CHUNK, -1)[: values.ndim])] * (n // len(y)))

    lazy_X, lazy_design, lazy_y = tiled(X), tiled(design), tiled(y)
    answers = {}

    def ours():
        answers["ours"] = in_memory(lazy_X, lazy_y)[0]

    def theirs():
        answers["theirs"] = da.linalg.lstsq(lazy_design, lazy_y)[0].compute()

    times = measure(ours), best_time(theirs, least=1)
    work, agrees = f"Dask, {size(n, k)}", agree(*answers.values(), 1e-9)
    yield Row(work, times[0], "dask.array.linalg.lstsq", times[1], 3, agrees=agrees)


def run(quick=False):
    yield from streams(20_000_000 if quick else 100_000_000)
    yield from partitions(1_000_000 if quick else 10_000_000)
