"""Compiled code is found again, in memory and on disk, and only for the same computation."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import regx
from regx import mc
from regx._backend.on_jax import compiling
from regx.mc.engine import blocks, compilation, disk_cache, jaxprs, schedule
from regx.mc.studies.moments import MOMENTS
from tests.mc.trials import afresh, factorising, traced

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_the_digest_tells_apart_what_differs_anywhere():
    def helper(table):
        return lambda key: jax.jit(lambda: jnp.asarray(table)[mc.uniform(key).astype(int)])()

    table = np.zeros(5000)
    trials = [
        *(lambda key, c=c: mc.uniform(key) * c for c in (0.0, -0.0, 1.0, 1 + 2e-16)),
        *(lambda key, axis=axis: mc.uniform(key, (2, 2)).sum(axis) for axis in (0, 1)),
        *(lambda key, i=i: (u := mc.uniform(key), 2 * u)[i] - (u, 2 * u)[1 - i] for i in (0, 1)),
        *(lambda key, name=name: {name: mc.uniform(key)} for name in "ab"),
        *map(helper, (table, np.where(np.arange(5000) == 2500, 1.0, table))),
    ]
    digests = [traced(trial).fingerprint() for trial in trials]
    assert len(set(digests)) == len(trials)
    assert [traced(trial).fingerprint() for trial in trials] == digests


def test_ordinary_trials_have_nothing_hidden_from_the_digest():
    def trial(key):
        a, b, c = jax.random.split(key, 3)
        X = mc.correlated_normal(a, (8, 2), 0.5)
        fit = regx.ols(X, jax.random.t(b, 3, (8,)) + mc.chi_square(c, 8, 3), cov="HC3")
        return fit.p_value, fit.conf_int(), jnp.linalg.lstsq(X, X)[0], jnp.median(jax.nn.relu(X))

    assert traced(trial).code.hidden == set()


def test_a_users_batching_rule_is_never_taken_from_a_cache():
    for factor in 2.0, 3.0:
        function = jax.custom_batching.custom_vmap(lambda x: x)
        function.def_vmap(lambda size, batched, x, factor=factor: (0 * x + factor, True))
        assert mc.simulate(lambda key, f=function: f(mc.uniform(key)), 1).draws["value"] == factor


def test_own_functions_are_known_by_name_and_keep_few_shapes(monkeypatch):
    monkeypatch.setattr(compiling, "_MOST_SIGNATURES", 4)
    double, traces = compiling.own_jit(lambda x: 2 * x), []
    for n in range(10):
        (equation,) = jax.make_jaxpr(lambda x: double(x))(np.ones(n)).eqns
        assert compiling.is_own(equation)
        traces.append(weakref.ref(next(jaxprs.jaxprs_in_params(equation.params))))
    gc.collect()
    assert 0 < sum(trace() is not None for trace in traces) <= 4


def test_scenarios_compile_on_other_threads_and_once_each(monkeypatch):
    threads = []

    def compiled(*args):
        threads.append(threading.current_thread())
        return compilation.compiled(*args)

    monkeypatch.setattr(blocks, "compiled", compiled)
    mc.simulate(lambda key, n, x: mc.uniform(key) * n * x, 1, grid={"n": [1, 2], "x": [0.5, 1.5]})
    assert len(threads) == 2
    assert threading.current_thread() not in threads


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of a disk cache that is turned on."""
    monkeypatch.delenv("REGX_NO_CACHE")
    monkeypatch.setenv("REGX_CACHE_DIR", str(tmp_path))
    # What JAX's own cache supplies cannot be saved again, so keep these trials out of it.
    option = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[option]
    jax.config.update(option, np.inf)
    yield tmp_path / "compiled"
    jax.config.update(option, before)


def job_of(trial):
    return schedule.Job(traced(trial).code, MOMENTS, tuple(jax.devices()), None)


FROM_DISK = """
from tests.mc.trials import afresh, compilation
compilation._compile = None
print(repr(float(afresh())))
"""


def test_another_process_runs_the_code_on_disk(cache):
    before = dict(jax.config.values)
    mean = afresh()
    assert jax.config.values == before
    command, root = [sys.executable, "-c", FROM_DISK], Path(__file__).parents[3]
    assert float(subprocess.run(command, cwd=root, stdout=subprocess.PIPE).stdout) == mean > 0


def test_a_damaged_file_is_replaced(cache, compilations):
    mean = afresh()
    (file,) = cache.iterdir()
    good = file.read_bytes()
    run, *rest = compilation._deserialized(disk_cache.read(file), job_of(factorising))
    saved_twice = pickle.dumps((serialize_executable.serialize(run), *rest))
    disk_cache.write(file, saved_twice)
    assert afresh() == mean
    for damage in (
        lambda: file.write_bytes(good[:-99] + bytes([good[-99] ^ 1]) + good[-98:]),
        lambda: disk_cache.write(file, b"not code"),
    ):
        damage()
        compilations.clear()
        assert (afresh(), len(compilations)) == (mean, 1)
        assert (afresh(), len(compilations)) == (mean, 1)


def test_a_cache_that_is_off_or_cannot_be_written_is_harmless(cache, monkeypatch):
    monkeypatch.setenv("REGX_NO_CACHE", "1")
    mean = afresh()
    assert not cache.exists()
    monkeypatch.setenv("REGX_NO_CACHE", "0")
    cache.write_text("a file in the way")
    assert afresh() == mean
    disk_cache.write(cache / "entry.regx", b"lost")
    assert disk_cache.read(cache / "entry.regx") is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG")
def test_the_folder_is_private(cache, tmp_path, monkeypatch):
    monkeypatch.delenv("REGX_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = disk_cache.folder()
    assert folder == tmp_path / "regx" / "compiled"
    disk_cache.write(folder / "entry.regx", b"code")
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    folder.chmod(0o777)
    assert disk_cache.folder() is None


def test_the_files_that_were_used_longest_ago_are_removed(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 3500)
    files = [disk_cache.folder() / f"{i}.regx" for i in range(4)]
    for i, file in enumerate(files[:3]):
        disk_cache.write(file, bytes(1000))
        os.utime(file, (i, i))
    assert disk_cache.read(files[0]) == bytes(1000)
    disk_cache.write(files[3], bytes(1000))
    assert [file.exists() for file in files] == [True, False, True, True]
