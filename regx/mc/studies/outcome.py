"""What a study holds: its options, the results of each scenario, and their rows in a tidy frame."""

from __future__ import annotations

import platform
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

import regx

from ..engine.schedule import Fold
from ..samplers.rng import GENERATOR, stream
from . import scenarios
from .moments import MOMENTS, CentralMoments, moments_of


def library_versions() -> dict[str, str]:
    """The versions of Python and of the libraries on which draws depend."""
    libraries = {library.__name__: library.__version__ for library in (regx, jax, jaxlib, np)}
    return {"python": platform.python_version(), **libraries}


@dataclass(frozen=True)
class Setup:
    """The options of `simulate` that determine its results."""

    seed: int
    dtype: str
    keep: bool
    common_random_numbers: bool
    generator: int = GENERATOR
    versions: dict[str, str] = field(default_factory=library_versions, compare=False)

    @property
    def fold(self) -> Fold | None:
        return None if self.keep else MOMENTS

    def require_present_generator(self, where: str, remedy: str) -> None:
        """Refuse to go on with draws that this version cannot make."""
        if self.generator != GENERATOR:
            raise ValueError(
                f"{where} was made by another version of regx, in which a seed gave other draws, "
                "so this version cannot replay, extend or resume it. mc.load still reads all its "
                f"results. {remedy}, or use the version in study.versions"
            )

    def stream(self, scenario: scenarios.Scenario) -> np.ndarray:
        return stream(self.seed, "" if self.common_random_numbers else scenarios.label(scenario))


@dataclass(frozen=True, eq=False)
class ScenarioOutcome:
    """The first `reps` replicates of one scenario."""

    scenario: scenarios.Scenario
    fingerprint: str
    """Of the traced call that made them."""
    reps: int
    outputs: dict[str, Any]
    """By name: the draws `(reps, ...)`, or their `CentralMoments` if they are not kept."""

    def output(self, name: str) -> Any:
        if name not in self.outputs:
            raise KeyError(f"the trial returns no {name!r}; it returns {list(self.outputs)}")
        return self.outputs[name]

    def moments(self, name: str) -> CentralMoments:
        output = self.output(name)
        return output if isinstance(output, CentralMoments) else moments_of(output)

    def draws(self, name: str) -> np.ndarray:
        output = self.output(name)
        if isinstance(output, CentralMoments):
            raise ValueError(
                "this needs the draws, and the study ran with keep=False. Use keep=True, or "
                "return the quantity itself from the trial and read its mean in summary()"
            )
        view = output.view()
        view.flags.writeable = False  # An edit in place would alter every later measure and file.
        return view


def named_outputs(trial: Callable[..., Any], key: jax.Array, /, **scenario: Any) -> dict[str, Any]:
    """Call a trial, and put its result in one form: real arrays by name, in the trial's order."""
    result = trial(key, **scenario)
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, jax.Array):
        result = {"value": result}
    advice = 'trial must return a dict of real numbers or arrays, such as {"mse": fit.mse}'
    if not (isinstance(result, Mapping) and result):
        raise TypeError(f"{advice}; got {'an empty dict' if result == {} else type(result)}")
    outputs = OrderedDict[str, Any]()  # JAX would sort the keys of a plain dict.
    for name, value in result.items():
        try:
            outputs[name] = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{advice}; got {type(value)} for {name!r}") from error
        if not isinstance(name, str) or getattr(outputs[name].dtype, "kind", "?") not in "biuf":
            raise TypeError(f"{advice}; got {outputs[name].dtype} for {name!r}")
    return outputs


if TYPE_CHECKING:
    import pandas as pd


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """`mse` for a number; `coef[0]`, `coef[1]` and so on for an array."""
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]


def tidy_rows(
    outcome: ScenarioOutcome, name: str, used: Any, **figures: Any
) -> Iterator[dict[str, Any]]:
    """The rows of one output. `used` counts replicates, in its shape; the figures broadcast."""
    used = np.asarray(used).astype(np.int64)
    figures |= {"n_used": used, "n_failed": outcome.reps - used}
    columns: dict[str, Any] = {"name": element_names(name, used.shape)}
    columns |= {k: np.broadcast_to(v, used.shape).ravel().tolist() for k, v in figures.items()}
    # A parameter may well be called `mean` or `sd`.
    scenario = {f"grid_{k}" if k in columns else k: v for k, v in outcome.scenario.items()}
    for values in zip(*columns.values(), strict=True):
        yield scenario | dict(zip(columns, values, strict=True))


def tidy_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A frame of the rows, with all the scenario's columns before `name`."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    if table.empty:
        return table
    # In a list of scenarios, a parameter that the first one lacks comes last.
    figures = list(table.loc[:, "name":"n_failed"])
    return table[[column for column in table if column not in figures] + figures]
