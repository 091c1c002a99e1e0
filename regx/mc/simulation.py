"""From a function for one replicate to a study."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from . import runner
from .engine import Engine, whole_number
from .outcome import Setup
from .precision import Precision
from .scenarios import Grid, expand
from .study import Study


def simulate(
    trial: Callable[..., Any],
    reps: int = 10_000,
    *,
    seed: int = 0,
    grid: Grid | None = None,
    common_random_numbers: bool = False,
    keep: bool = True,
    precision: Precision | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    dtype: Any = "float64",
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
) -> Study:
    """Run a trial many times, compiled and vectorised, on every JAX device.

    A replicate's draws depend only on the seed, the scenario's values and its index.

    Parameters
    ----------
    trial : callable
        `trial(key, **scenario)`: JAX code for one replicate, which returns a dict of numbers or
        arrays. NaN marks a failure.
    reps : int
        Replicates in each scenario. With `precision`, the most to run.
    seed : int
    grid : dict of lists, or list of dicts
        All combinations of the listed values, or the listed scenarios. Floats and arrays of
        floats are traced, and share a compilation. Other values are static.
    common_random_numbers : bool
        Give replicate i the same key in every scenario, which sharpens their differences.
    keep : bool
        Keep every draw. If false, only moments are accumulated, in constant memory.
    precision : float or dict, optional
        Stop a scenario once the means of all outputs, or of the named ones, have a Monte Carlo
        standard error this small.
    checkpoint : path, optional
        A file to save to while running, and to resume from if it exists.
    dtype : "float64" or "float32"
        JAX's default floating type inside the trial, whatever its global setting.
    chunk : int, optional
        Replicates that a device holds at once. By default it suits the trial and the device.
    devices : list of JAX devices, optional
        By default all, including those of other processes under `jax.distributed`.
    progress : bool
        Show a bar once the run has taken a few seconds.

    Returns
    -------
    Study

    Examples
    --------
    >>> from regx import mc
    >>> def trial(key, n):
    ...     return {"variance": mc.normal(key, n).var(ddof=1)}
    >>> study = mc.simulate(trial, reps=100_000, grid={"n": [20]})
    >>> study.at(n=20).draws["variance"].shape
    (100000,)
    >>> study.summary().round(2)
        n      name  mean  mcse    sd  n_used  n_failed
    0  20  variance   1.0   0.0  0.32  100000         0
    """
    reps, seed = whole_number("reps", reps, 1), whole_number("seed", seed, 0, bits=64)
    chosen = [name for name in ("float64", "float32") if np.dtype(name) == dtype]
    if not chosen:
        raise ValueError(f'dtype must be "float64" or "float32"; got {dtype!r}')
    setup = Setup(seed, chosen[0], bool(keep), bool(common_random_numbers))
    engine, scenarios = Engine(chunk, devices, progress), expand(grid)
    programs = runner.programs_of(trial, scenarios, setup)
    start = [runner.unstarted(*pair, setup) for pair in zip(scenarios, programs, strict=True)]
    outcomes = runner.run(
        setup, programs, start, [reps] * len(start), engine, precision, checkpoint
    )
    return Study(setup, outcomes, trial)
