"""Many designs and many responses, beside what one would write by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import regx

from . import peers
from .data import agree, problem, size
from .harness import Row, best_time, measure


def t_stat(X, y):
    return regx.ols(X, y).t_stat


def stacked(m, n, k, target):
    X, y = problem(n, k, (m,))
    design = peers.with_ones(X)
    on_jax = [jnp.asarray(a) for a in (X, design, y)]
    by_hand = jax.jit(functools.partial(peers.normal_equations, xp=jnp))
    theirs, peer = min(
        (best_time(lambda: peers.normal_equations(design, y)), "normal equations, NumPy"),
        (best_time(lambda: by_hand(*on_jax[1:]).block_until_ready()), "normal equations, JAX"),
    )
    expected, mapped = peers.normal_equations(design, y), jax.jit(jax.vmap(t_stat))
    for name, ours, goal in [
        ("NumPy", lambda: t_stat(X, y), target),
        ("jit(vmap)", lambda: mapped(*on_jax[::2]).block_until_ready(), None),
    ]:
        work = f"{m:,} designs of {size(n, k)}, {name}"
        yield Row(work, measure(ours, design=X), peer, theirs, goal, agrees=agree(ours(), expected))


def responses(m, n, k):
    X = problem(n, k)[0]
    Y, design = np.random.default_rng(1).standard_normal((m, n)), peers.with_ones(X)
    ours, theirs = lambda: t_stat(X, Y), lambda: peers.pseudoinverse(design, Y)
    work, cost = f"{m:,} responses on {size(n, k)}", measure(ours)
    same = agree(ours(), theirs())
    return Row(work, cost, "pseudoinverse", best_time(theirs), 2.5, agrees=same)


def robust_responses(m, n, k):
    X = problem(n, k)[0]
    Y, design = np.random.default_rng(1).standard_normal((m, n)), peers.with_ones(X)
    ours, theirs = (
        lambda: regx.ols(X, Y, cov="HC3").t_stat,
        lambda: peers.pseudoinverse_hc3(design, Y),
    )
    work, cost = f"HC3 for {m:,} responses on {size(n, k)}", measure(ours)
    return Row(work, cost, "pseudoinverse", best_time(theirs), 1, agrees=agree(ours(), theirs()))


def run(quick=False):
    scale = 10 if quick else 1
    with jax.enable_x64(True):
        yield from stacked(100_000 // scale, 100, 4, 4)
        yield from stacked(2_000 // scale, 500, 30, 2)
        yield from stacked(30_000 // scale, 70, 11, 2)
    yield responses(100_000 // scale, 200, 10)
    yield robust_responses(20_000 // scale, 200, 10)
