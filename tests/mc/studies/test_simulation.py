import functools
import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from regx import mc
from regx.mc.engine import blocks, tracing
from regx.mc.samplers import rng
from regx.mc.studies import scenarios
from tests.mc.trials import assert_same, run, sample


def key_of(key):
    return jax.random.key_data(key)


def test_draws_are_host_arrays_in_the_order_of_the_trial():
    draws = run().draws
    assert list(draws) == ["x", "mean", "positive", "log"]
    assert all(type(x) is np.ndarray for x in draws.values())
    assert (draws["x"].shape, draws["x"].dtype, draws["positive"].dtype) == ((1000, 4), float, bool)


def test_a_replicate_has_the_key_that_jax_folds_in():
    stream = jax.random.wrap_key_data(rng.stream(2**40 + 7))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(stream, np.arange(40_000))
    np.testing.assert_array_equal(
        mc.simulate(key_of, 40_000, seed=2**40 + 7).draws["value"], key_of(keys)
    )


@pytest.mark.parametrize("common", [False, True])
def test_no_replicate_has_a_key_that_a_user_makes_from_the_seed(common):
    for seed in 0, 1, 42:
        own = jax.random.key(seed)
        theirs = np.vstack([key_of(own), key_of(jax.random.split(own, 100))])
        study = mc.simulate(key_of, 100, seed=seed, common_random_numbers=common)
        assert not np.isin(study.draws["value"], theirs).any()


def test_keys_do_not_repeat_past_two_to_the_32():
    (code,) = tracing.trace_trial(key_of, [tracing.CallArguments({}, {})], double=True)

    def keys(start, stop):
        found = blocks.Engine().blocks(code, rng.stream(0), start, stop)
        return np.concatenate([words for _, words in found])

    across = keys(2**32 - 500, 2**32 + 500)
    assert len(np.unique(np.vstack([keys(0, 1000), across]), axis=0)) == 2000
    np.testing.assert_array_equal(across[500:], keys(2**32, 2**32 + 500))
    np.testing.assert_array_equal(across[-1], key_of(rng.replicate_key(rng.stream(0), 2**32 + 499)))


def test_draws_depend_on_neither_chunk_nor_reps():
    long = run(70_001).draws["x"]
    for reps, chunk in (1, None), (1000, 7), (113, 7), (33_000, None):
        np.testing.assert_array_equal(run(reps, chunk=chunk).draws["x"], long[:reps])
    assert not np.isin(run(seed=1).draws["x"], long).any()


def test_precision_of_numbers_ignores_and_keeps_the_global_setting():
    with jax.enable_x64(False):
        assert_same(study := run(), run())
        assert not jax.config.jax_enable_x64
    assert study.draws["x"].dtype == np.float64
    assert run(dtype="float32").draws["x"].dtype == np.float32


def test_a_call_traces_each_shape_once_and_a_second_compiles_nothing(compilations):
    traces = []

    def trial(key, shift, n):
        traces.append(n)
        return sample(key, shift, n)

    mc.simulate(trial, 10, grid={"shift": [0, 0.5, 1], "n": [4, 5]})
    assert traces == [4, 5]
    compilations.clear()
    mc.simulate(trial, 50_000, seed=3, grid={"shift": [2.5], "n": [4, 5]})
    assert (traces, compilations) == ([4, 5, 4, 5], [])


def test_new_data_compile_nothing_in_the_internal_engine(compilations):
    def resample(key, data, size):
        return data["y"][jax.random.randint(key, (size,), 0, 3)].sum(), ()

    def draws(y):
        call = tracing.trace_pure(resample, tracing.CallArguments({"data": {"y": y}}, {"size": 2}))
        return blocks.Engine().collect(call, reps=100, seed=0)[0]

    first = draws(np.arange(3.0))
    compilations.clear()
    np.testing.assert_array_equal(draws(10 * np.arange(3.0)), 10 * first)
    assert compilations == []


def test_a_scenario_does_not_depend_on_the_others():
    grid = run(grid={"shift": [0, 0.5], "n": [4, 5]})
    assert grid.scenarios == [{"shift": s, "n": n} for s in (0, 0.5) for n in (4, 5)]
    alone = run(grid=[{"n": np.int64(4), "shift": 0.0}])
    np.testing.assert_array_equal(grid.at(n=4).at(shift=0).draws["x"], alone.draws["x"])
    shifted = grid.at(n=4, shift=0.5).draws["x"] - 0.5
    assert abs(np.corrcoef(shifted.ravel(), alone.draws["x"].ravel())[0, 1]) < 5 / np.sqrt(4000)


def test_common_random_numbers():
    study = run(grid={"shift": [0, 3 * 0.1], "n": [4]}, common_random_numbers=True)
    np.testing.assert_allclose(study.at(shift=0.3).draws["x"] - study.at(shift=0).draws["x"], 0.3)


def test_arrays_strings_and_clashing_names_in_a_grid():
    def trial(key, mean, how="sum"):
        return getattr(jnp, how)(mean)

    study = mc.simulate(
        trial, 2, grid=[{"mean": np.array([1, 2.5])}, {"mean": [3, 4], "how": "max"}]
    )
    table = study.summary()
    assert list(table)[:4] == ["grid_mean", "how", "name", "mean"]
    assert table["mean"].tolist() == [3.5, 4]
    assert study.at(mean=[3, 4]).scenarios == [{"mean": (3.0, 4.0), "how": "max"}]


def test_summary_counts_failures_beside_each_figure():
    study = run()
    table, log = study.summary().set_index("name"), study.draws["log"]
    assert list(table) == ["mean", "mcse", "sd", "n_used", "n_failed"]
    assert list(table.index) == ["x[0]", "x[1]", "x[2]", "x[3]", "mean", "positive", "log"]
    used, sd = np.sum(study.draws["x"][:, 1] > 0), np.nanstd(log, ddof=1)
    expected = [np.nanmean(log), sd / math.sqrt(used), sd, used, 1000 - used]
    np.testing.assert_allclose(table.loc["log"], expected, rtol=1e-13)


def test_summaries_on_the_device_equal_those_of_the_draws():
    streamed = run(70_001, keep=False)
    pd.testing.assert_frame_equal(streamed.summary(), run(70_001).summary(), rtol=1e-12, atol=0)
    with pytest.raises(ValueError, match="keep=True"):
        streamed.draws  # noqa: B018


def test_memory_does_not_grow_without_the_draws():
    run(keep=False)
    tracemalloc.start()
    run(2_000_000, keep=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # Under one byte a replicate.


def test_draws_that_cannot_fit_are_refused_before_compiling(compilations):
    with pytest.raises(MemoryError, match="keep=False"):
        run(10**13, grid={"n": [6]})
    assert compilations == []


@pytest.mark.parametrize("keep", [True, False])
def test_stopping_at_a_precision(keep):
    study = run(10**6, precision={"mean": 0.005}, keep=keep)
    assert study.summary().set_index("name").loc["mean", "mcse"] <= 0.005
    assert 0.95 < study.reps / (0.5 / 0.005) ** 2 < 1.3
    assert run(10**6, precision={"mean": 0.005}, chunk=7).reps == study.reps
    with pytest.warns(RuntimeWarning, match=r"ran out .*'mean'"):
        assert run(2000, precision={"mean": 0.005}, keep=keep).reps == 2000


@pytest.mark.parametrize("keep", [True, False])
def test_an_infinite_output_does_not_keep_a_study_running(keep):
    grid = {"shift": [np.inf], "n": [4]}
    with pytest.warns(RuntimeWarning, match=r"cannot be reached for \['mean'\].* infinite"):
        study = run(10**7, grid=grid, precision={"mean": 0.01, "positive": 1e-3}, keep=keep)
    assert 1000 < study.reps < 3000  # The other output is still waited for.


def test_nor_does_an_output_that_always_fails():
    with pytest.warns(RuntimeWarning, match="NaN in all"):
        study = run(10**12, grid={"shift": [-99.0], "n": [4]}, precision={"log": 1}, keep=False)
    assert study.reps < 2 * 10**6


def test_an_event_not_yet_seen_does_not_count_as_precise():
    study = run(10**6, grid={"shift": [-9.0], "n": [4]}, precision={"positive": 1e-4})
    assert not study.draws["positive"].any()
    assert study.reps > 1 / 1e-4


def test_extending_equals_a_longer_run():
    short = run(700)
    assert_same(short.extend(300), run(1000))
    assert short.reps == 700
    extended, whole = run(700, keep=False).extend(300), run(1000, keep=False)
    pd.testing.assert_frame_equal(extended.summary(), whole.summary(), rtol=1e-12, atol=0)


def test_replay_is_eager_and_repeats_a_replicate(unoptimised):
    seen = []

    def trial(key, shift, n):
        seen.append(sample(key, shift, n))
        return seen[-1]

    study = mc.simulate(trial, 50, grid={"shift": [0.5, 1.5], "n": [4]}).at(shift=1.5)
    np.testing.assert_array_equal(study.replay(41)["x"], study.draws["x"][41])
    assert float(seen[-1]["mean"]) == pytest.approx(study.draws["mean"][41], rel=1e-14)
    with pytest.raises(IndexError, match="below reps"):
        study.replay(50)


SCALE = 1.0


@functools.cache
def memoised():
    return np.ones(2)


@jax.jit
def scaled():
    return jnp.asarray(SCALE)


def test_a_memoised_helper_is_read_afresh():
    def trial(key):
        return {"data": memoised()}

    for value in 2, 3:
        memoised()[:] = value
        np.testing.assert_array_equal(mc.simulate(trial, 1).draws["data"], [[value, value]])


def test_replay_agrees_with_the_study_after_a_jitted_helper_has_changed(monkeypatch):
    for value in 2.0, 3.0:
        monkeypatch.setitem(globals(), "SCALE", value)
        study = mc.simulate(lambda key: scaled(), 1)
        assert study.replay(0)["value"] == study.draws["value"][0] == value


def test_static_tuples_that_compare_equal_are_not_confused():
    study = mc.simulate(lambda key, v: {"length": len(str(v))}, 1, grid={"v": [(1,), (True,)]})
    assert study.summary()["mean"].tolist() == [len("(1,)"), len("(True,)")]


def test_values_that_floats_hardly_tell_apart():
    close = run(1, grid={"shift": [1 - 1e-13, 1], "n": [4]})
    assert close.at(shift=1).scenarios == [{"shift": 1, "n": 4}]
    assert scenarios.expand({"x": [0.5, 2**53 + 1]})[1] == {"x": 2**53 + 1}


def test_draws_cannot_be_edited_in_place():
    with pytest.raises(ValueError, match="read-only"):
        run().draws["mean"].sort()


def test_a_progress_bar_shows_on_long_runs_only(monkeypatch, capsys):
    run()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(blocks, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(blocks, "_REDRAW_SECONDS", 1e-4)
    run(progress=False)
    assert capsys.readouterr().err == ""
    run()
    shown = capsys.readouterr().err
    assert "replicates" in shown
    assert "compiled 1 of 1" in shown
    assert shown.isascii()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(0), "reps must be"),
        (lambda: run(2.5), "reps must be"),
        (lambda: run(seed=-1), "seed must be"),
        (lambda: run(seed=None), "seed must be"),
        (lambda: run(chunk=0), "chunk must be"),
        (lambda: run(dtype="int32"), "dtype must be"),
        (lambda: run(devices=[]), "devices must"),
        (lambda: run(precision={"other": 0.1}), "precision must be"),
        (lambda: run(precision=0), "precision must be"),
        (lambda: run(grid={"n": 4}), r"write \[4\]"),
        (lambda: run(grid={"n": []}), "at least one scenario"),
        (lambda: run(grid={"shift": [1, 1.0]}), "repeats a scenario"),
        (lambda: run(grid={"shift": [abs]}), "put its name"),
        (lambda: run(grid={"m": [4]}), r"grid's parameters \['m'\]"),
        (lambda: run(grid={"n": [4.0]}), "50, not 50.0"),
        (lambda: run(grid={"n": [4, 5], "shift": [0.0]}).draws, r"study.at\(n=4, shift=0.0\)"),
        (lambda: run().at(n=3), "no parameter 'n'"),
        (lambda: run(grid={"n": [4], "shift": [0.0]}).at(n=3), r"values are \[4\]"),
        (lambda: mc.simulate(3), "trial must be a function"),
        (lambda: mc.simulate(lambda key: None), "must return a dict"),
        (lambda: mc.simulate(lambda key: {"a": "text"}), "for 'a'"),
        (lambda: mc.simulate(lambda key: {"a": 1j}), "complex"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        call()
