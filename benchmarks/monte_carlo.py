"""Simulated regressions and random numbers, beside hand-written NumPy and JAX and statsmodels."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import regx
from regx import mc

from .harness import Row, best_time, measure
from .peers import with_ones

N, K = 100, 4
DF = N - K - 1
X = np.random.default_rng(0).standard_normal((N, K))


def results(fit):
    return {"mse": fit.mse, "f": fit.f_stat, "t": fit.t_stat}


def fixed_trial(key, X=X):
    return results(regx.ols(X, mc.normal(key, len(X))))


def redrawn_trial(key, X=X):
    for_x, for_y = jax.random.split(key)
    return results(regx.ols(mc.normal(for_x, X.shape), mc.normal(for_y, len(X))))


def numpy_fixed(reps, seed=0, X=X):
    rng, (n, k) = np.random.default_rng(seed), X.shape
    chunk = 100_000 // n
    Q, R = np.linalg.qr(with_ones(X))
    inverse = np.linalg.inv(R)
    to_t = inverse.T / np.linalg.norm(inverse, axis=1)
    y, parts = np.empty((chunk, n)), []
    for _ in range(reps // chunk):
        effects = rng.standard_normal(out=y) @ Q
        explained = np.einsum("ij,ij->i", effects, effects)
        mse = (np.einsum("ij,ij->i", y, y) - explained) / (n - k - 1)
        f = (explained - effects[:, 0] ** 2) / k / mse
        parts.append((mse, f, effects @ to_t / np.sqrt(mse)[:, None]))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def numpy_redrawn(reps, seed=0, X=X):
    rng, (n, k) = np.random.default_rng(seed), X.shape
    chunk = 150_000 // (n * (k + 2))
    rows, parts = np.ones((k + 2, chunk, n)), []
    for _ in range(reps // chunk):
        rng.standard_normal(out=rows[1:])
        gram = rows.transpose(1, 0, 2) @ rows.transpose(1, 2, 0)
        inverse, xy, yy = np.linalg.inv(gram[:, :-1, :-1]), gram[:, :-1, -1], gram[:, -1, -1]
        b = np.einsum("rij,rj->ri", inverse, xy)
        explained = np.einsum("ri,ri->r", b, xy)
        mse = (yy - explained) / (n - k - 1)
        f = (explained - xy[:, 0] ** 2 / n) / k / mse
        parts.append((mse, f, b / np.sqrt(mse[:, None] * np.einsum("rii->ri", inverse))))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def on_threads(function, reps):
    workers = os.cpu_count()
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        parts = list(pool.map(functools.partial(function, reps // workers), range(workers)))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def jax_replicate(key, redraw):
    for_x, for_y = jax.random.split(key)
    design = jnp.column_stack([jnp.ones(N), jax.random.normal(for_x, (N, K)) if redraw else X])
    y = jax.random.normal(for_y, (N,))
    inverse = jnp.linalg.inv(design.T @ design)
    b = inverse @ (design.T @ y)
    sse = jnp.sum((y - design @ b) ** 2)
    mse = sse / DF
    return mse, (N * y.var() - sse) / K / mse, b / jnp.sqrt(mse * jnp.diag(inverse))


@functools.partial(jax.jit, static_argnames=("reps", "redraw", "batch"))
def jax_study(key, reps, redraw, batch):
    one, keys = functools.partial(jax_replicate, redraw=redraw), jax.random.split(key, reps)
    return jax.lax.map(one, keys, batch_size=batch) if batch else jax.vmap(one)(keys)


def plain_jax(reps, redraw, batch=None):
    with jax.enable_x64(True):
        return jax.device_get(jax_study(jax.random.key(0), reps, redraw, batch))


def statsmodels_loop(reps):
    import statsmodels.api as sm

    rng, design = np.random.default_rng(0), with_ones(X)
    fits = (sm.OLS(rng.standard_normal(N), design).fit() for _ in range(reps))
    rows = [(fit.mse_resid, fit.fvalue, fit.tvalues) for fit in fits]
    return [np.array(column) for column in zip(*rows, strict=True)]


def per_million(function, reps, df=DF):
    """The cost of a million replicates, and whether MSE, F and t² have their exact means."""
    cost = measure(lambda: function(reps), budget=0.3, least=2)
    mse, f, t = function(reps)
    pairs = (mse, 1), (f, df / (df - 2)), (t[:, -1] ** 2, df / (df - 2))
    right = all(abs(x.mean() - exact) < 5 * x.std() / np.sqrt(len(x)) for x, exact in pairs)
    return cost.per(len(mse) / 1e6), right


def simulations(work, trial, reps, peers, df=DF):
    ours, right = per_million(lambda reps: [*mc.simulate(trial, reps).draws.values()], reps, df)
    for name, function, share, target in peers:
        theirs, also = per_million(function, int(reps * share), df)
        label = f"1e6 replicates, {work}"
        yield Row(label, ours, name, theirs.seconds, target, agrees=right and also)


def samplers(count):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    for name, ours, theirs, target in [
        ("normal", mc.normal, rng.standard_normal, None),
        ("student_t", functools.partial(mc.student_t, df=5), lambda n: rng.standard_t(5, n), 1),
        ("chi_square", functools.partial(mc.chi_square, df=3), lambda n: rng.chisquare(3, n), None),
    ]:
        with jax.enable_x64(True):
            mine = measure(lambda draw=ours: draw(key, count).block_until_ready(), budget=0.2)
        other = best_time(functools.partial(theirs, count), budget=0.2)
        yield Row(f"mc.{name}, {count:,} draws", mine, "NumPy", other, target)


def run(quick=False):
    reps = 200_000 if quick else 1_000_000
    partial = functools.partial
    fixed = [
        ("chunked NumPy on Q", numpy_fixed, 0.2, 2.5),
        ("chunked NumPy on all cores", partial(on_threads, numpy_fixed), 0.4, None),
        ("JAX vmap", partial(plain_jax, redraw=False), 0.1, 4),
        ("statsmodels loop", statsmodels_loop, 0.001, 250),
    ]
    yield from simulations("fixed X", fixed_trial, reps, fixed)
    redrawn = [
        ("chunked NumPy", numpy_redrawn, 0.2, 2.5),
        ("chunked NumPy on all cores", partial(on_threads, numpy_redrawn), 0.4, None),
        ("JAX vmap", partial(plain_jax, redraw=True), 0.1, 2.5),
        ("JAX lax.map", partial(plain_jax, redraw=True, batch=250), 0.1, 2.5),
    ]
    yield from simulations("X redrawn", redrawn_trial, reps // 4, redrawn)
    yield from samplers(1_000_000)
