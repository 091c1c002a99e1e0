"""JAX arrays that are sharded over four devices."""

import os
import subprocess
import sys
from pathlib import Path

# Sharding is settled before the optimisations, which take most of the time.
SETTINGS = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "4",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
}


def test_rows_and_batches_are_not_gathered():
    subprocess.run(
        [sys.executable, "-m", "tests.sources.sharded"],
        env=os.environ | SETTINGS,
        cwd=Path(__file__).parents[2],
        check=True,
        timeout=300,
    )
