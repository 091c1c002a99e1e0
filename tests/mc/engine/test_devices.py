"""Several devices and several processes give the draws of one device."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from regx import mc
from tests.mc.engine import on_devices
from tests.mc.trials import run


def launch(folder, processes):
    arguments = [[]]
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        arguments = [[address, str(rank)] for rank in range(processes)]
    # The coordinator is local, so no proxy must come between.
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(4 // processes)}
    command, root = [sys.executable, "-m", on_devices.__name__, folder], Path(__file__).parents[3]
    children = [subprocess.Popen(command + extra, env=env, cwd=root) for extra in arguments]
    try:
        assert [child.wait(timeout=300) for child in children] == [0] * processes
    finally:
        for child in children:
            child.kill()
            child.wait()


@pytest.mark.parametrize("processes", [1, 2])
def test_four_devices_match_one(tmp_path, processes, unoptimised):
    launch(tmp_path, processes)
    for rank in range(processes):
        for reps in on_devices.REPS:
            draws = mc.load(tmp_path / f"{reps}-{rank}.npz").draws["x"]
            # The parent may be on a GPU, which rounds differently.
            np.testing.assert_allclose(draws, run(reps).draws["x"], rtol=1e-14)
        summary = mc.load(tmp_path / f"moments-{rank}.npz").summary()
        pd.testing.assert_frame_equal(summary, run(reps).summary(), rtol=1e-11, atol=0)
        if processes > 1:
            table = pd.read_json(tmp_path / f"verify-{rank}.json")
            pd.testing.assert_frame_equal(table, on_devices.verify(), rtol=1e-8)
    if processes == 1:
        rerun = mc.load(tmp_path / "assuming.npz").draws["value"]
        assert rerun.min() < 0.002
        np.testing.assert_array_equal(rerun, mc.simulate(mc.uniform, 3000).draws["value"])
