from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

import regx
from regx import mc
from regx.mc.engine import blocks, jaxprs, limits, schedule, tracing
from regx.mc.studies.moments import MOMENTS
from tests.mc.trials import traced

CPU = jax.devices("cpu")[0]
X = np.random.default_rng(0).standard_normal((128, 4))


def card(gigabytes):
    return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes * 10**9})


def planned(trial, device=CPU, fold=None, double=True):
    call = traced(trial, double)
    with tracing.settings(double):
        job = schedule.Job(call.code, fold, (device,), None)
        return schedule.schedule(job, schedule.chunk_limits(device))


def test_chunks_shrink_for_large_replicates_and_grow_with_a_cards_memory():
    assert planned(lambda key: mc.normal(key, 10**6).sum()).chunk == 1
    cpu, small, large = (
        planned(lambda key: mc.normal(key, 128).sum(), device).chunk
        for device in (CPU, card(12), card(60))
    )
    assert 100 * cpu <= small < large == 2**20  # 1 GB of draws.


def test_a_shared_design_does_not_count_against_the_chunk():
    fixed = planned(lambda key: regx.ols(X, mc.normal(key, 128)).coef)
    assert fixed.chunk == planned(lambda key: mc.normal(key, 128)).chunk


def test_an_array_inside_a_helper_does():
    helper = jax.jit(lambda x: jnp.outer(x, x).sum())
    assert planned(lambda key: helper(mc.normal(key, 128))).chunk == 2**20 // (128 * 128 * 8)


def test_a_block_bounds_its_draws_and_counts_exactly_in_float32():
    assert planned(lambda key: mc.normal(key, 128), card(60)).block * 128 * 8 <= 2**30
    assert planned(mc.uniform, card(60), MOMENTS).block == 2**25
    assert planned(mc.uniform, card(60), MOMENTS, double=False).block == 2**24


def test_a_cards_chunk_is_not_cut_again_and_gives_the_same_fits():
    def trial(key):
        return regx.ols(X, mc.normal(key, 128)).coef

    plan = planned(trial, card(60))
    found = list(jaxprs.equations(plan.batched.jaxpr))
    assert plan.chunk == 2**20
    assert not {"scan", "while"} & {equation.primitive.name for equation in found}
    barriers = [e for e in found if e.primitive.name == "optimization_barrier"]
    assert all(plan.chunk not in v.aval.shape for e in barriers for v in e.invars)

    job, words = plan.job._replace(chunk=3), np.arange(6, dtype=np.uint32).reshape(3, 2)
    with tracing.settings(True):
        run = jaxpr_as_fun(schedule.schedule(job, schedule.chunk_limits(card(60))).batched)
        coef, holds = jax.jit(run)(words, *traced(trial).inputs)
    y = np.array(jax.jit(jax.vmap(lambda key: mc.normal(key, 128)))(words))
    assert np.asarray(holds).all()
    np.testing.assert_allclose(coef, np.linalg.lstsq(np.c_[np.ones(128), X], y.T)[0].T, atol=1e-13)


def test_only_the_wanted_replicates_leave_a_card(monkeypatch):
    copied, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: copied.append(x.shape) or get(x))
    draws = np.arange(100.0).reshape(50, 2)
    found = blocks._on_host(jnp.asarray(draws), 3, schedule.Job(None, None, (card(60),), None))
    np.testing.assert_array_equal(found, draws[:3])
    assert copied == [(3, 2)]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function that writes the files of control groups, on a large machine outside SLURM."""
    process = SimpleNamespace(
        cpu_affinity=lambda: range(64), memory_info=lambda: SimpleNamespace(rss=2**20)
    )
    monkeypatch.setattr(limits.psutil, "Process", lambda: process)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**12))
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(limits, "_quotas", limits._quotas.__wrapped__)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    for name in "CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU":
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_the_limits_of_a_job_above_this_processs_group(machine):
    assert (limits.free_memory(), limits.cores()) == (10**12, 64)
    machine({"own": "0::/job/step", "job/step/memory.max": "max", "job/step/cpu.max": "max 100"})
    machine({"job/memory.max": 9000, "job/memory.current": 5000, "job/cpu.max": "250 100"})
    machine({"job/memory.stat": "anon 3000\ninactive_file 2000"})
    assert (limits.free_memory(), limits.cores()) == (6000, 3)
    with pytest.raises(MemoryError, match="keep=False"):
        mc.simulate(mc.uniform, 10**6)


def test_the_limits_of_a_container_under_cgroups_v1(machine):
    machine({"own": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/"})
    machine({"memory/memory.limit_in_bytes": 9000, "memory/memory.usage_in_bytes": 5000})
    machine({"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100})
    assert (limits.free_memory(), limits.cores()) == (4000, 64)
    machine({"cpu,cpuacct/cpu.cfs_quota_us": 50})
    assert limits.cores() == 1


def test_the_limits_that_slurm_announces(machine, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert (limits.free_memory(), limits.cores()) == (399 * 2**20, 4)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "50")
    assert limits.free_memory() == 49 * 2**20
