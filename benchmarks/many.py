"""Regressions by group, in moving windows and on each column, beside the fastest peers."""

import numpy as np
import polars as pl
import polars_ds as pds
from scipy.special import stdtr
from statsmodels.regression.rolling import RollingOLS

import regx

from .data import agree, problem
from .harness import Row, best_time, measure
from .peers import scan_by_hand

NAMES = [f"x{j + 1}" for j in range(5)]
FORMULA = "y ~ " + " + ".join(NAMES)
WINDOW = 252
SLACK = 1.5
"""Ten times the work counts as in proportion if it takes at most 15 times the time and memory."""


def tests_of(result):
    return result.t_stat, result.p_value


def frame_of(n):
    X, y = problem(n, len(NAMES))
    return pl.from_numpy(X, NAMES).with_columns(y=y)


def grouped(groups, shuffled):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(groups), rng.integers(20, 181, groups))
    return frame_of(len(labels)).with_columns(g=rng.permutation(labels) if shuffled else labels)


def by_group(frame):
    return tests_of(regx.ols(FORMULA, frame, by="g"))


def groups_row(groups, shuffled):
    frame = grouped(groups, shuffled)

    def theirs():
        report = pds.lin_reg_report(*NAMES, target="y", add_bias=True).alias("report")
        return frame.group_by("g").agg(report)

    cost = measure(lambda: by_group(frame))
    t = theirs().sort("g").explode("report").unnest("report")["t"].to_numpy().reshape(groups, -1)
    same = agree(by_group(frame)[0], np.roll(t, 1, axis=1))
    work = f"{groups:,} groups of 20 to 180 rows × 5, {'shuffled' if shuffled else 'sorted'}"
    return Row(
        work, cost, "polars-ds", best_time(theirs, least=2), 5 if shuffled else 8, agrees=same
    )


def in_windows(frame, window=WINDOW):
    return tests_of(regx.rolling(FORMULA, frame, window))


def levels_of(n):
    """Prices that follow one random walk closely, so that every window needs doubled precision."""
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((n, 1)) + 0.03 * rng.standard_normal((n, len(NAMES)))
    X = 100 + steps.cumsum(axis=0)
    return pl.from_numpy(X, NAMES).with_columns(y=X.sum(axis=1) + rng.standard_normal(n))


def polars_ds_windows(frame):
    coef = pds.rolling_lin_reg(*NAMES, target="y", window_size=WINDOW, add_bias=True)
    return frame.select(coef.alias("fit")).unnest("fit")["coeffs"]


def level_row(n):
    frame = levels_of(n)
    work = f"windows of {WINDOW} over {n:,} × 5, near-collinear prices"
    cost, theirs = measure(lambda: in_windows(frame)), best_time(lambda: polars_ds_windows(frame))
    # The peer's updates lose digits on such data, so the last window is checked on its own.
    last = frame[-WINDOW:].with_columns(one=1.0)
    expected = np.linalg.lstsq(last["one", *NAMES].to_numpy(), last["y"].to_numpy())[0]
    same = agree(regx.rolling(FORMULA, frame, WINDOW).coef[-1], expected)
    return Row(work, cost, "polars-ds, coefficients alone", theirs, 1, agrees=same)


def window_rows(n):
    frame = frame_of(n)
    work, cost = f"windows of {WINDOW} over {n:,} × 5", measure(lambda: in_windows(frame))
    fit = regx.rolling(FORMULA, frame[: n // 50], WINDOW)

    def statsmodels():
        part = frame[: n // 50].with_columns(one=1.0)
        found = RollingOLS(part["y"].to_numpy(), part["one", *NAMES].to_numpy(), WINDOW).fit()
        return found.tvalues, found.pvalues

    same = agree(fit.coef[-1], np.roll(polars_ds_windows(frame[: n // 50])[-1].to_numpy(), 1))
    theirs = best_time(lambda: polars_ds_windows(frame))
    yield Row(work, cost, "polars-ds, coefficients alone", theirs, 1, agrees=same)
    same = agree(fit.t_stat[WINDOW:], statsmodels()[0][WINDOW:])
    theirs, note = 50 * best_time(statsmodels, least=1), "timed on 2% of the rows"
    yield Row(work, cost, "statsmodels", theirs, 30, agrees=same, note=note)
    yield Row(f"{work}: memory", cost.memory / 1e6, "limit", n / 1000, 1, "MB")
    longer = best_time(lambda: in_windows(frame, 40 * WINDOW), least=2)
    work = f"windows of {40 * WINDOW:,} over {n:,} × 5"
    yield Row(work, longer, f"regx, windows of {WINDOW}", cost.seconds, 1 / SLACK)


def genotypes(m, dtype, n=1000):
    G = np.random.default_rng(0).integers(0, 3, (n, m), np.int8).astype(dtype, copy=False)
    C, y = problem(n, 10)
    return G, y, C


def scan_rows(m, dtype, order="C", gaps=0.0):
    G, y, C = genotypes(m, dtype)
    G = np.asarray(G, order=order)

    def theirs():
        t, df = scan_by_hand(G, y, C)
        return t, 2 * stdtr(df, -abs(t))

    peer, same = best_time(theirs, least=2), agree(regx.scan(G, y, C).t_stat, theirs()[0])
    work = f"a scan of {m:,} columns of 1,000 rows, 10 covariates, {dtype}, {order} order"
    if gaps:
        G.reshape(-1)[np.random.default_rng(1).integers(0, G.size, int(gaps * G.size))] = np.nan
        cost = measure(lambda: tests_of(regx.scan(G, y, C)), least=1)
        yield Row(f"{work}, {gaps:.0%} gaps", cost, "NumPy by hand, without gaps", peer)
        return
    cost = measure(lambda: tests_of(regx.scan(G, y, C)))
    yield Row(work, cost, "NumPy by hand", peer, 2, agrees=same)
    yield Row(f"{work}: memory", cost.memory / 1e6, "10% of G", G.nbytes / 1e7, 1, "MB")


def growth(work, make, job, size):
    """Rows that compare ten times a `size` with ten times the cost at that size."""
    small, large = (
        measure(lambda data=data: job(data), least=2) for data in map(make, (size, 10 * size))
    )
    work, peer = f"{10 * size:,} {work}", f"10 × regx at {size:,}"
    yield Row(work, large, peer, 10 * small.seconds, 1 / SLACK)
    yield Row(f"{work}: memory", large.memory / 1e6, peer, small.memory / 1e5, 1 / SLACK, "MB")


def run(quick=False):
    scale = 10 if quick else 1
    yield groups_row(20_000 // scale, shuffled=False)
    yield groups_row(20_000 // scale, shuffled=True)
    yield from window_rows(1_000_000 // scale)
    yield level_row(1_000_000 // scale)
    for dtype, order in [("float64", "C"), ("float64", "F"), ("int8", "C")]:
        yield from scan_rows(100_000 // scale, dtype, order)
    yield from scan_rows(100_000 // scale, "float32", gaps=0.01)
    yield from growth("shuffled groups", lambda g: grouped(g, True), by_group, 20_000 // scale)
    yield from growth("windows", frame_of, in_windows, 1_000_000 // scale)
    yield from growth(
        "int8 columns",
        lambda m: genotypes(m, "int8"),
        lambda data: tests_of(regx.scan(*data)),
        100_000 // scale,
    )
