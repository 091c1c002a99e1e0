"""What a study holds: how it was set up, and what each scenario has given so far."""

from __future__ import annotations

import platform
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

import regx

from . import scenarios
from .moments import MOMENTS, Moments, moments_of
from .plan import Fold
from .streams import stream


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
    versions: dict[str, str] = field(default_factory=library_versions, compare=False)

    @property
    def fold(self) -> Fold | None:
        return None if self.keep else MOMENTS

    def stream(self, scenario: scenarios.Scenario) -> np.ndarray:
        return stream(self.seed, "" if self.common_random_numbers else scenarios.label(scenario))


@dataclass(frozen=True, eq=False)
class Outcome:
    """The first `reps` replicates of one scenario."""

    scenario: scenarios.Scenario
    fingerprint: str
    """Of the program that made them."""
    reps: int
    outputs: dict[str, Any]
    """By name: the draws `(reps, ...)`, or their `Moments` if they are not kept."""

    def output(self, name: str) -> Any:
        if name not in self.outputs:
            raise KeyError(f"the trial returns no {name!r}; it returns {list(self.outputs)}")
        return self.outputs[name]

    def moments(self, name: str) -> Moments:
        output = self.output(name)
        return output if isinstance(output, Moments) else moments_of(output)

    def draws(self, name: str) -> np.ndarray:
        output = self.output(name)
        if isinstance(output, Moments):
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
