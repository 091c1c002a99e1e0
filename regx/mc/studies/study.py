"""`simulate`, and the `Study` that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..engine.blocks import Engine, whole_number
from ..engine.tracing import retracing, settings
from ..samplers.rng import replicate_key
from . import runner, scenarios, storage
from .outcome import ScenarioOutcome, Setup, named_outputs, tidy_frame, tidy_rows
from .runner import Precision
from .scenarios import Grid

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The replicates of a trial in one or more scenarios, made by `simulate` or `load`."""

    setup: Setup
    outcomes: tuple[ScenarioOutcome, ...]
    trial: Callable[..., Any] | None = None

    @property
    def scenarios(self) -> list[dict[str, Any]]:
        """The parameters of each scenario."""
        return [dict(outcome.scenario) for outcome in self.outcomes]

    @property
    def seed(self) -> int:
        """The seed that was given to `simulate`."""
        return self.setup.seed

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the libraries that ran the study."""
        return dict(self.setup.versions)

    @property
    def reps(self) -> int:
        """The number of replicates in a scenario; the largest, if `precision` made them differ."""
        return max(outcome.reps for outcome in self.outcomes)

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """Each output, as a read-only NumPy array `(reps, ...)`. With a grid, use `at` first."""
        outcome = self._only("draws")
        return {name: outcome.draws(name) for name in outcome.outputs}

    def at(self, /, **values: Any) -> Study:
        """The part of the study whose scenarios have these values, as in `study.at(n=20)`."""
        chosen = self.outcomes
        for name, value in values.items():
            having = [outcome for outcome in chosen if name in outcome.scenario]
            if not having:
                known = sorted({key for outcome in chosen for key in outcome.scenario})
                raise KeyError(f"the grid has no parameter {name!r}; it has {known}")
            wanted = scenarios.plain(name, value)
            near = tuple(o for o in having if scenarios.matches(o.scenario[name], wanted))
            chosen = tuple(o for o in near if o.scenario[name] == wanted) or near
            if not chosen:
                known = list(dict.fromkeys(outcome.scenario[name] for outcome in having))
                raise KeyError(f"no scenario has {name}={value!r}; the values are {known}")
        return replace(self, outcomes=chosen)

    def summary(self) -> pd.DataFrame:
        """The mean of each output in each scenario, with its Monte Carlo standard error.

        Returns
        -------
        DataFrame
            The scenario's parameters, then `name`, `mean`, `mcse`, `sd`, `n_used` and `n_failed`.
            Each element of an array has a row. A replicate fails where its value is NaN.
        """
        found = ((o, name, o.moments(name)) for o in self.outcomes for name in o.outputs)
        return tidy_frame(
            row
            for outcome, name, m in found
            for row in tidy_rows(outcome, name, m.used, {}, mean=m.mean, mcse=m.mcse, sd=m.sd)
        )

    def to_frame(self) -> pd.DataFrame:
        """The draws, with a row for each replicate of each scenario.

        Returns
        -------
        DataFrame
            The scenario's parameters, `replicate` (the index for `replay`), and a column for each
            element of each output, named as in `summary`.
        """
        import pandas as pd

        tables = []
        for outcome in self.outcomes:
            columns: dict[str, Any] = {}
            for name in outcome.outputs:
                draws = outcome.draws(name)
                names = outcome.element_names(name, draws.shape[1:])
                columns |= zip(names, draws.reshape(len(draws), len(names)).T, strict=True)
            tables.append(pd.DataFrame(columns, pd.RangeIndex(outcome.reps)))
        figures = pd.concat(tables)
        counter = "replicate_index" if "replicate" in figures else "replicate"
        grid = pd.DataFrame([o.parameters({counter, *figures}) for o in self.outcomes])
        grid = grid.loc[grid.index.repeat([outcome.reps for outcome in self.outcomes])]
        parts = grid.reset_index(drop=True), figures.reset_index(names=counter)
        return pd.concat(parts, axis=1)

    def replay(self, index: int) -> dict[str, np.ndarray]:
        """Run one replicate again without compiling it, so that `print` and breakpoints work.

        This calls the trial as it is now, with that replicate's key, and returns its outputs.
        """
        outcome, index = self._only("replay(i)"), whole_number("index", index, 0)
        if index >= outcome.reps:
            raise IndexError(f"index must be below reps={outcome.reps:,}; got {index:,}")
        self.setup.require_present_generator("the study", "Run it again")
        traced, static = scenarios.arguments(outcome.scenario)
        key = replicate_key(self.setup.stream(outcome.scenario), index)
        with settings(self.setup.dtype == "float64"), retracing():
            traced = jax.tree.map(jnp.asarray, traced)
            outputs = named_outputs(self._trial(), key, **traced, **static)
        return {str(name): np.asarray(value) for name, value in outputs.items()}

    def extend(
        self,
        more: int,
        *,
        precision: Precision | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        chunk: int | None = None,
        devices: Sequence[jax.Device] | None = None,
        progress: bool = True,
    ) -> Study:
        """A new study with `more` further replicates in each scenario, as if run at that length.

        The options are those of `simulate`. A trial that has changed since is refused.
        """
        more, engine = whole_number("more", more, 1), Engine(chunk, devices, progress)
        self.setup.require_present_generator("the study", "Start a new one")
        goals = [outcome.reps + more for outcome in self.outcomes]
        options = engine, precision, checkpoint, self.outcomes
        done = runner.run(self._trial(), self.setup, self.scenarios, goals, *options)
        return replace(self, outcomes=done)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the study, without its trial, to a file for `load`. The file is a NumPy `.npz`."""
        with storage.locked(Path(path)):
            storage.write(Path(path), self.setup, self.outcomes)

    def _only(self, wanted: str) -> ScenarioOutcome:
        if len(self.outcomes) > 1:
            first = ", ".join(f"{k}={v!r}" for k, v in self.outcomes[0].scenario.items())
            raise ValueError(
                f"the study has {len(self.outcomes)} scenarios; choose one, as in "
                f"study.at({first}).{wanted}"
            )
        return self.outcomes[0]

    def _trial(self) -> Callable[..., Any]:
        if self.trial is None:
            raise ValueError(
                "a saved study does not contain its trial; use mc.load(path, trial=trial)"
            )
        return self.trial

    def __repr__(self) -> str:
        names = list(dict.fromkeys(name for outcome in self.outcomes for name in outcome.outputs))
        size = f"scenarios={len(self.outcomes)}, reps={self.reps:_}"
        return f"Study({size}, seed={self.seed}, outputs={names})"


def load(path: str | os.PathLike[str], *, trial: Callable[..., Any] | None = None) -> Study:
    """Read a saved study, or the replicates in a checkpoint. No code in the file is ever run.

    Parameters
    ----------
    path : path
    trial : callable, optional
        The function that made the study. Only `extend` and `replay` need it.
    """
    setup, outcomes = storage.read(Path(path))
    return Study(setup, tuple(outcomes), trial)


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
        arrays. NaN marks a failure. Each draw needs its own key, from `jax.random.split`.
    reps : int
        Replicates in each scenario. With `precision`, the most to run.
    seed : int
    grid : dict of lists, or list of dicts
        All combinations of the listed values, or the listed scenarios. Floats and arrays of
        floats share one compilation. Each other value is compiled apart, and can set a shape.
    common_random_numbers : bool
        Give replicate i the same key in every scenario, for more precise differences.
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
        Replicates that a device works on at once. By default it suits the trial and the device.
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
    engine, cases = Engine(chunk, devices, progress), scenarios.expand(grid)
    outcomes = runner.run(trial, setup, cases, [reps] * len(cases), engine, precision, checkpoint)
    return Study(setup, outcomes, trial)
