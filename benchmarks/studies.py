"""The time from a new process to a result, two published studies, and a long one's memory."""

import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import statsmodels.api as sm

import regx
from regx import mc

from .harness import Row, best_time

GAMMAS = [0.0, 0.5, 1.0, 1.5, 2.0]
FIGURE_1 = {
    "HC1": [0.1337, 0.1303, 0.1189, 0.1048, 0.0924],
    "HC2": [0.1043, 0.0975, 0.0827, 0.0656, 0.0513],
    "HCJ": [0.0648, 0.0566, 0.0422, 0.0281, 0.0181],
    "HC3": [0.0620, 0.0540, 0.0400, 0.0264, 0.0168],
    "HC4": [0.0310, 0.0237, 0.0150, 0.0088, 0.0050],
}
"""MacKinnon's rejection rates at n = 40, measured from the curves of his working paper."""
FREEDMAN = [0.5002, 1.048, 0.5018, 0.3093, 3.281, 0.0112]
"""Gossmann's means over 1,000 replicates: R², F and its p-value, before and after screening."""
CRITICAL = 1.959963984540054
N = 40


def mackinnon(key, gamma):
    for_x, for_errors = jax.random.split(key)
    X = mc.lognormal(for_x, (N, 4))
    mean = 1 + X[:, 0] + X[:, 1] + X[:, 2]
    fit = regx.ols(X, mean + mean**gamma * mc.normal(for_errors, N))
    t = {cov: fit.with_cov(cov).t_stat[-1] for cov in FIGURE_1 if cov != "HCJ"}
    rows = fit.influence()
    deletions = rows.dfbetas[:, -1] * rows.standardized / rows.studentized
    t["HCJ"] = fit.t_stat[-1] / jnp.sqrt((N - 1) * deletions.var())
    return {cov: abs(t[cov]) for cov in FIGURE_1}


def rejections(key, gamma):
    t = mackinnon(key, gamma)
    return {cov: jnp.where(jnp.isnan(t[cov]), jnp.nan, t[cov] > CRITICAL) for cov in t}


def statsmodels_mackinnon(reps):
    rng, rejected = np.random.default_rng(0), []
    for gamma in np.repeat(GAMMAS, reps):
        X = np.column_stack([np.ones(N), rng.lognormal(size=(N, 4))])
        mean = X[:, :4].sum(axis=1)
        fit = sm.OLS(mean + mean**gamma * rng.standard_normal(N), X).fit()
        weights = fit.model.pinv_wexog
        h, shifts = np.einsum("ij,ji->i", X, weights), weights[-1] * fit.resid
        jackknife = np.sqrt((N - 1) * np.var(shifts / (1 - h)))
        hc4 = np.sqrt(np.sum(shifts**2 / (1 - h) ** np.minimum(4, N * h / 5)))
        errors = np.array([fit.HC1_se[-1], fit.HC2_se[-1], jackknife, fit.HC3_se[-1], hc4])
        rejected.append(abs(fit.params[-1]) / errors > CRITICAL)
    return rejected


def freedman(key):
    data = mc.normal(key, (100, 51))
    X, y = data[:, 1:], data[:, 0]
    full = regx.ols(X, y, intercept=False)
    screened = regx.ols(X, y, intercept=False, include=full.p_value < 0.25)
    return jnp.array([[fit.r2, fit.f_stat, fit.f_p_value] for fit in (full, screened)])


def statsmodels_freedman(reps):
    rng, found = np.random.default_rng(0), []
    for _ in range(reps):
        X, y = rng.standard_normal((100, 50)), rng.standard_normal(100)
        full = sm.OLS(y, X).fit()
        kept = full.pvalues < 0.25
        fits = [full, sm.OLS(y, X[:, kept]).fit()] if kept.any() else [full]
        found.append([(fit.rsquared, fit.fvalue, fit.f_pvalue) for fit in fits])
    return found


def timed(trial, reps, **options):
    """The seconds of a first run, which compiles, and of a second; and the summary."""
    times = [time.perf_counter()]
    for _ in range(2):
        table = mc.simulate(trial, reps, keep=False, progress=False, **options).summary()
        times.append(time.perf_counter())
    return *np.diff(times).tolist(), table


def figure_1(reps):
    first, running, table = timed(rejections, reps, grid={"gamma": GAMMAS})
    gap = np.abs(table["mean"] - np.array([*FIGURE_1.values()]).T.ravel()).max()
    agrees = gap < 0.002 * np.sqrt(1e6 / reps)
    work, note = f"MacKinnon's Figure 1, {reps:,} a cell", f"largest gap from the paper {gap:.4f}"
    loop = best_time(lambda: statsmodels_mackinnon(100), budget=0.3) * reps / 100
    yield Row(work, running, "statsmodels loop", loop, 100, agrees=agrees, note=note)
    if reps == 1_000_000:
        yield Row(f"{work}, with compiling", first, "the time allowed", 60, 1)
        yield Row(f"{work}, with compiling", first, "statsmodels loop", loop)


def paradox(reps):
    _, running, table = timed(freedman, reps)
    z = np.abs((table["mean"] - FREEDMAN) / np.hypot(table["sd"] / 1000**0.5, table["mcse"])).max()
    loop = best_time(lambda: statsmodels_freedman(100), budget=0.3) * reps / 100
    work, note = f"Freedman's paradox, {reps:,} replicates", f"largest gap {z:.1f} standard errors"
    return Row(work, running, "statsmodels loop", loop, agrees=z < 3, note=note)


def peak_memory(reps):
    """The most megabytes that a new process holds during a study."""
    study = f"mc.simulate(lambda key: mc.normal(key, 4), {reps}, keep=False, progress=False)"
    child, peak = psutil.Popen([sys.executable, "-c", f"from regx import mc; {study}"]), 0
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(f"{study} failed")
    return peak / 1e6


def memory(few, many):
    small, large = peak_memory(few), peak_memory(many)
    work = f"peak memory with keep=False, {many:,} replicates"
    return Row(work, large, f"{few:,} replicates", small, 0.95, unit="MB")


SIZES = """
import jax
from regx import mc, ols

def trial(key, n):
    for_x, for_errors = jax.random.split(key)
    X = mc.normal(for_x, (n, 3))
    return {"p": ols(X, abs(X[:, 0]) * mc.normal(for_errors, n), cov="HC3").p_value[1]}

study = mc.simulate(trial, 5000, grid={"n": [20, 40, 60, 100, 200, 400]})
print(*mc.rejection_rate(study, "p")["estimate"])
"""

SIZES_BY_HAND = """
import jax, jax.numpy as jnp
jax.config.update("jax_enable_x64", True)

def trial(key, n):
    for_x, for_errors = jax.random.split(key)
    X = jnp.column_stack([jnp.ones(n), jax.random.normal(for_x, (n, 3))])
    y = abs(X[:, 1]) * jax.random.normal(for_errors, (n,))
    weights = jnp.linalg.solve(X.T @ X, X.T)
    b = weights @ y
    deleted = (y - X @ b) / (1 - jnp.sum(X * weights.T, axis=1))
    t, df = b[1] / jnp.linalg.norm(weights[1] * deleted), n - 4
    return jax.scipy.special.betainc(df / 2, 0.5, df / (df + t * t))

for n in 20, 40, 60, 100, 200, 400:
    p = jax.jit(jax.vmap(lambda key: trial(key, n)))(jax.random.split(jax.random.key(n), 5000))
    print((p <= 0.05).mean())
"""


def in_new_processes(arguments, runs):
    """The seconds of each run of Python, with a disk cache that starts empty; and its output."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"REGX_CACHE_DIR": folder, "REGX_NO_CACHE": "0"}
        env.pop("JAX_COMPILATION_CACHE_DIR", None)
        for _ in range(runs):
            start = time.perf_counter()
            done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True)
            times.append(time.perf_counter() - start)
            done.check_returncode()
    return *times, done.stdout.decode()


def time_to_result():
    first, second, ours = in_new_processes(["-c", SIZES], 2)
    by_hand, theirs = in_new_processes(["-c", SIZES_BY_HAND], 1)
    gaps = np.array(ours.split(), float) - np.array(theirs.split(), float)
    agrees = bool(np.all(abs(gaps) < 4 * np.sqrt(2 * 0.06 * 0.94 / 5000)))
    work = "HC3 over six values of n, in a new process"
    yield Row(work, first, "by hand in JAX", by_hand, 1, agrees=agrees)
    yield Row(f"{work}, a second time", second, "by hand in JAX", by_hand, 2, agrees=agrees)
    first, second, _ = in_new_processes(["-m", "regx", "verify"], 2)
    yield Row("regx verify, 1e6 replicates, cold start", first, "the time allowed", 10, 1)
    yield Row("regx verify, a second time", second, "the first time", first, 2)


def run(quick=False):
    if not quick:
        yield from time_to_result()
    yield from figure_1(50_000 if quick else 1_000_000)
    yield paradox(2_000 if quick else 20_000)
    yield memory(10**6, 10**7 if quick else 10**8)
