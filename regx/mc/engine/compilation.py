"""Compiling a block of replicates, unless its code is in memory or on disk already."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import platform
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from . import disk_cache
from .jaxprs import describe
from .lapack import calls_lapack, load_lapack
from .schedule import Job, fold_inputs, job_limits, lowered, schedule
from .tracing import KEY_WORDS, settings

# Compiling is what a user waits for. These make it twice as quick, and the code runs as fast.
# They are the same for every study, since other options would round the draws differently.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0}
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):  # The quicker code generator has since been removed.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False

_SOURCES = [
    (file.name, file.stat().st_size, file.stat().st_mtime_ns)
    for file in sorted(Path(__file__).parents[2].rglob("*.py"))
]
"""Identifies the regx that was imported. A version number would miss an edit in a clone."""


class CompiledBlock(NamedTuple):
    run: jax.stages.Compiled
    """As `schedule.lowered` describes."""
    size: int
    """The most replicates that one call runs."""
    lapack: bool


def compiled(job: Job, alone: bool) -> CompiledBlock:
    """The compiled block of a job. Any thread may call this; if `alone`, it may use all cores."""
    return _compile(job, alone) if job.code.hidden else _reused(job, alone)


def _compile(job: Job, alone: bool) -> CompiledBlock:
    options = {"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(job.devices[0].platform, {})
    if job.on_cpu and not alone:  # Dividing the work among threads would add a fifth to it.
        options = options | {"xla_cpu_parallel_codegen_split_count": 1}
    with settings(job.code.double):
        plan = schedule(job, job_limits(job))
        executable = lowered(plan).compile(options)
    return CompiledBlock(executable, plan.block, job.on_cpu and calls_lapack(plan.batched))


@functools.lru_cache(maxsize=32)
def _reused(job: Job, alone: bool) -> CompiledBlock:
    # Processes that work together must all compile, or none.
    if jax.process_count() > 1 or not (folder := disk_cache.folder()):
        return _compile(job, alone)
    file = folder / f"{_identity(job)}.regx"
    # The cache only saves time, so nothing that goes wrong in it may stop a study.
    if contents := disk_cache.read(file):
        with contextlib.suppress(Exception):
            return _deserialized(contents, job)
    block = _compile(job, alone)
    with contextlib.suppress(Exception):
        contents = pickle.dumps((serialize_executable.serialize(block.run), *block[1:]))
        disk_cache.write(file, contents)
    return block


def _deserialized(contents: bytes, job: Job) -> CompiledBlock:
    (payload, inputs, outputs), size, lapack = pickle.loads(contents)
    if lapack:
        load_lapack()
    client = job.devices[0].client
    with settings(job.code.double):
        run = serialize_executable.deserialize_and_load(
            payload, inputs, outputs, client, job.devices
        )
        if job.on_cpu:
            # Code that came from JAX's own cache is saved without its kernels, and fails when run.
            zeros = [np.zeros(x.shape, x.dtype) for x in (*job.code.inputs, KEY_WORDS)]
            jax.block_until_ready(run(zeros[:-1], zeros[-1], zeros[-1], np.uint32(0)))
    return CompiledBlock(run, size, lapack)


def _identity(job: Job) -> str:
    """A digest of everything on which the compiled code depends."""
    code, fold, devices, chunk = job
    folding = None
    if fold:
        with settings(code.double):
            twice = jax.make_jaxpr(
                lambda *args: fold.merge(*[fold.summarise(*args)] * 2), return_shape=True
            )
            traced, summary = twice(*fold_inputs(code, 2))
        folding = describe(traced), str(jax.tree.structure(summary))
    work = code.digest, code.double, folding, chunk, job_limits(job)
    software = _SOURCES, jax.__version__, jaxlib.__version__, devices[0].client.platform_version
    with settings(code.double):
        config = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    options = os.environ.get("XLA_FLAGS"), describe(config), jax.default_backend()
    # Machines that share a home folder may have different instructions.
    processor = platform.node(), platform.machine(), np.show_config("dicts")["SIMD Extensions"]
    hardware = processor, [(device.id, device.device_kind) for device in devices]
    return hashlib.sha256(repr((work, software, options, hardware)).encode()).hexdigest()
