"""What a study holds: its options, the results of each scenario, and their rows in a tidy frame."""

from __future__ import annotations

import itertools
import platform
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

import regx

from ..._model.fit import Fit
from ..._model.lazy import logging_results
from ..engine.schedule import Fold
from ..samplers.rng import GENERATOR, stream
from . import scenarios
from .moments import MOMENTS, CentralMoments, moments_of

if TYPE_CHECKING:
    import pandas as pd

_BY_COEFFICIENT = ("coef", "std_err", "t_stat", "p_value", "aliased")

AxisLabels: TypeAlias = Sequence[Sequence[str] | None]
"""For each axis of an output, the names of its positions, if it has any."""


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
    labels: dict[str, AxisLabels] = field(default_factory=dict)
    """For the outputs of a named fit."""

    def element_names(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """`mse` for a number; `coef[0]`, `coef[1]` and so on, or `coef[age]`, for an array."""
        labels = self.labels.get(name) or [None] * len(shape)
        axes = (axis or map(str, range(size)) for size, axis in zip(shape, labels, strict=False))
        return [f"{name}[{','.join(at)}]" if at else name for at in itertools.product(*axes)]

    def parameters(self, taken: Container[str]) -> dict[str, Any]:
        """The scenario as columns beside others. A parameter may well be called `mean` or `sd`."""
        return {f"grid_{k}" if k in taken else k: v for k, v in self.scenario.items()}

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


class OutputName(str):
    """An output's name, which carries the labels of its axes out of the trace."""

    labels: AxisLabels = ()


def _labels(fit: Any, attribute: str, array: Any) -> AxisLabels:
    """The names along the axes of a fit's result. Unnamed columns keep their positions."""
    if not isinstance(fit, Fit):
        return ()
    layout, names = fit._layout, list(fit.names)
    own: dict[str, AxisLabels] = dict.fromkeys(_BY_COEFFICIENT, (names,))
    own |= {"vcov": [names, names], "conf_int": [names, ["lower", "upper"]]}
    own |= {"vif": [list(layout.names)], "gvif": [list(fit.terms)]}
    unnamed = layout.names == tuple(f"x{j + 1}" for j in range(len(layout.names)))
    last = () if unnamed and layout.formula is None else own.get(attribute, ())
    labels = [*[None] * (array.ndim - len(last)), *last]
    if tuple(fit._like.shape) == (len(layout.responses),) == array.shape[:1]:
        labels[0] = list(layout.responses)
    return labels if any(labels) else ()


def named_outputs(
    trial: Callable[..., Any], key: jax.Array, /, **scenario: Any
) -> dict[OutputName, Any]:
    """Call a trial, and put its result in one form: real arrays by name, in the trial's order."""
    with logging_results() as log:
        result = trial(key, **scenario)
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, jax.Array):
        result = {"value": result}
    advice = 'trial must return a dict of real numbers or arrays, such as {"mse": fit.mse}'
    if not (isinstance(result, Mapping) and result):
        raise TypeError(f"{advice}; got {'an empty dict' if result == {} else type(result)}")
    outputs = OrderedDict[OutputName, Any]()  # JAX would sort the keys of a plain dict.
    for name, value in result.items():
        try:
            array = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{advice}; got {type(value)} for {name!r}") from error
        if not isinstance(name, str) or getattr(array.dtype, "kind", "?") not in "biuf":
            raise TypeError(f"{advice}; got {array.dtype} for {name!r}")
        outputs[name := OutputName(name)] = array
        name.labels = next((_labels(*entry) for entry in log if entry[2] is value), ())
    return outputs


def tidy_rows(
    outcome: ScenarioOutcome, name: str, used: Any, options: Mapping[str, Any], **figures: Any
) -> Iterator[dict[str, Any]]:
    """The rows of one output. `used` counts replicates, in its shape; the figures broadcast."""
    used = np.asarray(used).astype(np.int64)
    figures |= {"n_used": used, "n_failed": outcome.reps - used}
    columns: dict[str, Any] = {"name": outcome.element_names(name, used.shape)}
    columns |= {k: np.broadcast_to(v, used.shape).ravel().tolist() for k, v in figures.items()}
    parameters = outcome.parameters([*columns, *options]) | dict(options)
    for values in zip(*columns.values(), strict=True):
        yield parameters | dict(zip(columns, values, strict=True))


def tidy_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A frame of the rows, with all the scenario's columns before `name`."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    if table.empty:
        return table
    # In a list of scenarios, a parameter that the first one lacks comes last.
    figures = list(table.loc[:, "name":"n_failed"])
    return table[[column for column in table if column not in figures] + figures]


def tidy_columns(table: pd.DataFrame) -> tuple[list[str], str]:
    """Of a measure's frame or a summary: the parameters' columns, and that of the estimates."""
    columns = set(getattr(table, "columns", ()))
    estimate = "estimate" if {"measure", "estimate"} <= columns else "mean"
    if not {"name", estimate, "mcse"} <= columns or table.empty:
        raise ValueError("table must be rows from a measure such as mc.bias, or from summary()")
    return list(table.loc[:, :"name"])[:-1], estimate
