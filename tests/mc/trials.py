"""Small trials that several test files share, and so compile once."""

import jax.numpy as jnp
import numpy as np

from regx import mc
from regx.mc.engine import compilation, tracing
from regx.mc.studies.outcome import ScenarioOutcome, Setup


def sample(key, shift=0.0, n=4):
    x = mc.normal(key, n) + shift
    return {"x": x, "mean": x.mean(), "positive": x[0] > 0, "log": jnp.log(x[1])}


def run(reps=1000, **options):
    return mc.simulate(sample, reps, **options)


def factorising(key):
    return {"root": jnp.linalg.cholesky(jnp.eye(3) * mc.uniform(key))}


def afresh():
    """The mean of a study that calls LAPACK, as in a new process."""
    compilation._reused.cache_clear()
    return mc.simulate(factorising, 10, keep=False).outcomes[0].moments("root").mean[0, 0]


def traced(trial, double=True):
    (call,) = tracing.trace_trial(trial, [tracing.CallArguments({}, {})], double=double)
    return call


def study_of(**draws):
    """A study whose draws are given."""
    draws = {name: np.array(values) for name, values in draws.items()}
    outcome = ScenarioOutcome({}, "", len(next(iter(draws.values()))), draws)
    return mc.Study(Setup(0, "float64", True, False), (outcome,))


def assert_same(a, b):
    """Two studies hold the same numbers, to the last bit."""
    assert a.scenarios == b.scenarios
    for one, other in zip(a.outcomes, b.outcomes, strict=True):
        assert (one.reps, list(one.outputs)) == (other.reps, list(other.outputs))
        for name, output in one.outputs.items():
            np.testing.assert_array_equal(output, other.outputs[name], strict=True)
