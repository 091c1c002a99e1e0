"""Run by `test_devices.py`: `python -m tests.mc.engine.on_devices FOLDER [ADDRESS RANK]`."""

import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp

from regx import mc
from regx._backend.on_jax.assumptions import open_assumptions
from regx.mc.engine import compilation
from regx.mc.studies import storage
from tests.mc.trials import run

REPS = (1, 1003)  # Fewer than the devices; and several blocks, with a remainder.


def verify():
    return mc.verify(reps=5003).to_frame()


def assuming(key):
    """Like a fit, it is sometimes wrong until it is traced without assumptions."""
    u = mc.uniform(key)
    if (assumptions := open_assumptions()) is None:
        return u
    assumptions.append(u > 0.002)
    return jnp.maximum(u, 0.002)


def slowly(*args, write=storage.write):
    time.sleep(0.2)
    write(*args)


def main(folder, address=None, rank="0"):
    compilation._CPU_OPTIONS["xla_backend_optimization_level"] = 0  # There are few replicates.
    if address:
        storage.write = slowly  # The process that does not write must still wait for it.
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(rank),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    assert jax.device_count() == 4
    folder = Path(folder)
    for reps in REPS:
        study = run(reps, chunk=7, checkpoint=folder / "checkpoint.npz")
        assert mc.load(folder / "checkpoint.npz").reps == reps
        study.save(folder / f"{reps}-{rank}.npz")
    run(REPS[-1], chunk=7, keep=False).save(folder / f"moments-{rank}.npz")
    if address:  # Each of the two processes has two devices, so this covers both ways to share.
        verify().to_json(folder / f"verify-{rank}.json", double_precision=15)
    else:
        mc.simulate(assuming, 3000, chunk=7).save(folder / "assuming.npz")


if __name__ == "__main__":
    main(*sys.argv[1:])
