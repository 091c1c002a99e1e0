"""Refusing a trial that gives one key to two draws, which would then be dependent."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from ..._backend.on_jax.compiling import is_key, is_own

_Labels = np.ndarray | None
"""A number for each key in an array, equal for equal keys. None if it is not the trial's key."""

_DRAWS = ("random_bits", "random_gamma")
_REARRANGE: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [i for i in range(len(shape)) if i not in broadcast_dimensions]), shape
    ),
    "random_unwrap": lambda x: np.stack([x, x], -1),
    "random_wrap": lambda x, **_: x[..., 0],
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        *map(slice, start_indices, limit_indices, strides or itertools.repeat(1))
    ],
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}


def require_distinct_keys(jaxpr: Jaxpr) -> None:
    """Refuse a function of a key in which one key reaches two draws."""
    follower = _KeyFollower()
    follower.follow(jaxpr, [follower.fresh(()), *[None] * (len(jaxpr.invars) - 1)])


def _children(labels: Any, index: Any) -> np.ndarray:
    """Labels for `fold_in(key, index)`, which is also `split(key)[index]`."""
    with np.errstate(over="ignore"):
        mixed = (labels ^ (labels >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        return (mixed + np.uint64(1) + np.asarray(index, np.uint64)) * np.uint64(0x94D049BB133111EB)


class _KeyFollower:
    """Runs the equations on labels in place of keys.

    JAX's own checker also refuses a key that is both split and drawn from, which does no harm.
    """

    def __init__(self) -> None:
        self.used: dict[int, str] = {}
        self._serial = itertools.count()

    def fresh(self, shape: tuple[int, ...]) -> np.ndarray:
        index = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return _children(np.uint64(next(self._serial)), index)

    def follow(self, jaxpr: Jaxpr, arguments: Sequence[_Labels]) -> list[_Labels]:
        known: dict[Any, _Labels] = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> _Labels:
            return None if isinstance(variable, Literal) else known.get(variable)

        for equation in jaxpr.eqns:
            inputs = list(map(read, equation.invars))
            if any(labels is not None for labels in inputs):
                results = self._apply(equation, inputs) or [None] * len(equation.outvars)
                for variable, labels in zip(equation.outvars, results, strict=True):
                    lost = labels is None and is_key(variable.aval)
                    known[variable] = self.fresh(cast(Any, variable.aval).shape) if lost else labels
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: JaxprEqn, inputs: list[Any]) -> list[Any] | None:
        operation, options = equation.primitive.name, equation.params
        inner, name = list(jaxprs_in_params(options)), str(options.get("name", ""))
        if is_own(equation):
            self._use(inputs, f"mc.{name.partition('.')[2].lstrip('_')}")
        elif operation in _DRAWS or (name.startswith("_") and hasattr(jax.random, name[1:])):
            self._use(inputs, f"jax.random.{name[1:]}".rstrip("."))
        elif operation in _REARRANGE:
            result = _REARRANGE[operation](inputs[0], **options)
            return result if equation.primitive.multiple_results else [result]
        elif operation == "random_split":
            index = np.arange(np.prod(options["shape"], dtype=int)).reshape(options["shape"])
            return [_children(inputs[0].reshape(inputs[0].shape + (1,) * index.ndim), index)]
        elif operation == "random_fold_in" and isinstance(equation.invars[1], Literal):
            return [_children(inputs[0], equation.invars[1].val)]
        elif operation == "cond":
            self._branches(inner, inputs[1:])
        elif operation == "scan":
            self._scan(inner[0], equation, inputs)
        elif operation == "while":
            body = options["body_jaxpr"].jaxpr
            arguments = inputs[len(inputs) - len(body.invars) :]
            carried = self.follow(body, arguments)
            self.follow(body, arguments[: len(arguments) - len(carried)] + carried)
        elif len(inner) == 1 and len(inner[0].invars) == len(inputs):
            return self.follow(inner[0], inputs)
        return None

    def _branches(self, branches: list[Jaxpr], arguments: list[_Labels]) -> None:
        """Only one branch runs, so they may all use the same key."""
        before, after = self.used, dict(self.used)
        for branch in branches:
            self.used = dict(before)
            self.follow(branch, arguments)
            after |= self.used
        self.used = after

    def _scan(self, body: Jaxpr, loop: JaxprEqn, inputs: list[Any]) -> None:
        """Two steps show whether a loop gives each step a new key."""

        def whole(outer: Sequence[Any], inner: Sequence[Any]) -> int:
            return sum(a.aval.shape == b.aval.shape for a, b in zip(outer, inner, strict=True))

        unsliced, carried = whole(loop.invars, body.invars), whole(loop.outvars, body.outvars)
        state = inputs[:unsliced]
        for step in range(min(2, loop.params["length"])):
            slices = [None if labels is None else labels[step] for labels in inputs[unsliced:]]
            state[unsliced - carried :] = self.follow(body, state + slices)[:carried]

    def _use(self, inputs: list[_Labels], sampler: str) -> None:
        labels = {label for keys in inputs if keys is not None for label in keys.ravel().tolist()}
        for label in labels & self.used.keys():
            raise ValueError(
                f"one key is used for two draws ({self.used[label]}, then {sampler}), so they "
                "would not be independent. Split the key, as in `a, b = jax.random.split(key)`, "
                "and use each part once; in a loop, use jax.random.fold_in(key, i). To reuse a "
                "key on purpose, pass jax.random.clone(key)"
            )
        self.used |= dict.fromkeys(labels, sampler)
