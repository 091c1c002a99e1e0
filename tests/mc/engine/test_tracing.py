"""A trial is run as it is now, never as it was when last compiled."""

import math
import os
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from regx import mc

pytestmark = pytest.mark.usefixtures("unoptimised")

SCALE = 1.0
config = types.ModuleType("config")


def value(trial):
    return mc.simulate(trial, 1, chunk=1).draws["v"][0]


def scale():
    return SCALE


@jax.jit
def jitted_scale():
    return SCALE


def scan_body(carry, _):
    return carry * SCALE, None


class Holder:
    def read(self):
        return SCALE


@pytest.mark.parametrize(
    "trial",
    [
        lambda key: {"v": SCALE},
        lambda key: {"v": scale()},
        lambda key: {"v": jitted_scale()},
        lambda key: {"v": Holder().read()},
        lambda key: {"v": sum(SCALE for _ in range(1))},
        lambda key: {"v": config.scale},
        lambda key: {"v": globals()["SCALE"]},
        lambda key: {"v": float(os.environ["REGX_TEST_SCALE"])},
        lambda key: {"v": jax.lax.scan(scan_body, 1.0, length=1)[0]},
        jax.jit(lambda key: {"v": SCALE}),
    ],
)
def test_a_changed_global_is_seen(trial, monkeypatch):
    for number in 2.0, 3.0, 2.0:
        monkeypatch.setitem(globals(), "SCALE", number)
        monkeypatch.setattr(config, "scale", number, raising=False)
        monkeypatch.setenv("REGX_TEST_SCALE", str(number))
        assert value(trial) == number


def test_an_array_changed_in_place_is_seen_and_compiles_nothing(compilations):
    data = np.zeros(5000)

    def trial(key):
        return {"v": jnp.sum(data)}

    assert value(trial) == 0
    compilations.clear()
    data[2500] = 7
    assert (value(trial), compilations) == (7, [])


def test_a_changed_file_is_seen(tmp_path):
    path = str(tmp_path / "value.npy")

    def trial(key):
        return {"v": np.load(path)}

    for number in 2.0, 3.0:
        np.save(path, number)
        assert value(trial) == number


def test_closed_over_keys_and_callbacks_are_told_apart():
    def with_key(fixed):
        return lambda key: {"v": jax.random.key_data(fixed)[1]}

    def with_callback(function):
        like = jax.ShapeDtypeStruct((), float)
        return lambda key: {"v": jax.pure_callback(function, like, 4.0)}

    assert [value(with_key(jax.random.key(seed))) for seed in (5, 6)] == [5, 6]
    assert [value(with_callback(function)) for function in (np.sqrt, np.square)] == [2, 16]


def test_a_study_is_not_extended_with_a_changed_trial(monkeypatch):
    study = mc.simulate(lambda key: {"v": SCALE}, 1, chunk=1)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(ValueError, match="another trial"):
        study.extend(1)


@pytest.mark.parametrize(
    ("compute", "advice"),
    [
        (lambda x: np.linalg.norm(x), "Use jax.numpy"),
        (lambda x: 1.0 if x[0] > 0 else 0.0, "jnp.where"),
        (lambda x: x[x > 0].sum(), "Keep the shape"),
        (lambda x: math.exp(x[0]), "Leave it an array"),
        (lambda x: [1, 2][x.argmax()], "Python index"),
    ],
)
def test_an_untraceable_trial_is_told_what_to_change(compute, advice):
    with pytest.raises(TypeError, match=advice):
        mc.simulate(lambda key: {"v": compute(mc.normal(key, 2))})
