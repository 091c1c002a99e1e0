"""A simulation compiles the solver's later tiers only for replicates that need them."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import regx
from regx import mc
from regx._backend.on_jax.assumptions import open_assumptions
from regx.mc.engine import tracing
from regx.mc.studies import runner
from tests.mc.engine.on_devices import assuming

pytestmark = pytest.mark.usefixtures("unoptimised")

X = np.arange(8.0) - 3.5
ERRORS = np.array([1.0, -1, -1, 1, 1, -1, -1, 1])  # Orthogonal to 1 and to X.


def holds(trial):
    """Whether the first program's outputs hold, for a replicate that fits exactly."""
    (traced,) = tracing.trace_trial(trial, [tracing.CallArguments({"noise": 0.0}, {})], double=True)
    return bool(jax.jit(traced.code.evaluate)(np.zeros(2, np.uint32), traced.inputs)[1])


def test_rare_hard_replicates_are_right():
    traces = []

    def trial(key, share):
        traces.append(threading.get_ident())
        noise = jnp.where(mc.uniform(key) < share, 2.0**-30, 1.0)
        return {"noise": noise, "sigma": regx.ols(X, 1 + 2 * X + noise * ERRORS).sigma}

    def run(share, reps=1000):
        return mc.simulate(trial, reps, grid={"share": [share]}, chunk=4)

    run(0.0)
    without_loss = len(traces)
    traces.clear()
    study = run(0.005)
    noise, sigma = study.draws["noise"], study.draws["sigma"]
    assert 0 < np.sum(noise < 1) < 1000 / 128  # Some blocks are rerun, and some are not.
    np.testing.assert_allclose(sigma, noise * np.sqrt(8 / 6), rtol=1e-12)
    assert traces == [threading.get_ident()] * 2 * without_loss
    np.testing.assert_array_equal(run(0.005, 256).extend(744).draws["sigma"], sigma)


def test_other_scenarios_run_while_the_fallbacks_of_one_compile(monkeypatch):
    order, advance = [], runner._advance

    def watched(*args):
        for outcome in advance(*args):
            order.append(outcome and outcome.scenario["least"])
            yield outcome

    def trial(key, least):
        u = mc.uniform(key)
        if (assumptions := open_assumptions()) is None:
            return u
        assumptions.append(u > least)
        return jnp.maximum(u, least)

    monkeypatch.setattr(runner, "_advance", watched)
    study = mc.simulate(trial, 100, grid={"least": [0.5, 0.0]}, common_random_numbers=True)
    assert order == [None, 0, 0.5]
    np.testing.assert_array_equal(*(study.at(least=x).draws["value"] for x in (0, 0.5)))


def test_a_block_that_is_run_again_is_summarised_once():
    summary = mc.simulate(assuming, 3000, chunk=7, keep=False).summary()
    draws = mc.simulate(mc.uniform, 3000).draws["value"]
    assert draws.min() < 0.002
    np.testing.assert_allclose(summary[["mean", "n_used"]], [[draws.mean(), 3000]], rtol=1e-13)


def plain(key, noise):
    return regx.ols(X, 1 + 2 * X + noise * ERRORS).sigma


def looping(key, noise):
    return jax.jit(jax.lax.while_loop, static_argnums=(0, 1))(
        lambda s: ~(s < 1), lambda s: s / 2, plain(key, noise)
    )


def printing(key, noise):
    jax.debug.callback(id, sigma := plain(key, noise))
    return sigma


def calling(key, noise):
    return jax.pure_callback(np.asarray_chkfinite, sigma := plain(key, noise), sigma)


@pytest.mark.parametrize("trial", [looping, printing, calling, jax.jit(plain)])
def test_no_assumption_where_its_failure_would_show(trial):
    (traced,) = tracing.trace_trial(trial, [tracing.CallArguments({"noise": 0.0}, {})], double=True)
    assert traced.code == traced.with_fallbacks().code


def looping_before_the_fit(key, noise):
    return plain(key, noise * jax.random.gamma(key, 2.0))


@pytest.mark.parametrize("trial", [plain, looping_before_the_fit])
def test_a_failed_assumption_is_reported(trial):
    assert not holds(trial)
