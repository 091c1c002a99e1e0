"""Refusing two mistakes that give a plausible but wrong study.

A key that is used twice makes two draws dependent. Random numbers that do not come from the key
are drawn once, while the trial is traced, and are then the same in every replicate.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import pickle
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from ..._backend.on_jax.compiling import is_key, is_own

T = TypeVar("T")

_Labels = np.ndarray | None
"""A number for each key in an array, equal for equal keys. None if it is not the trial's key."""

_PAUSE_SECONDS = 0.1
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


_searches = weakref.WeakKeyDictionary[Any, tuple[list[Any], set[str]]]()
"""For each trial: the generators that were last found, and the traces that have passed since."""


class GeneratorWatch:
    """Refuses a trial that draws from a generator of NumPy or Python, global or not.

    Finding the generators takes longer than tracing. So a trial that was checked before keeps its
    old list, for as long as it traces to the same operations and data.
    """

    def __init__(self, trial: Callable[..., Any]) -> None:
        try:
            earlier = _searches.get(trial)
        except TypeError:  # It has no hash, or no weak references.
            trial, earlier = lambda: None, None
        self._trial, self._searched = trial, False
        self._generators, self._passed = earlier or ([], set())
        if not self._generators:
            self._search()

    def _search(self) -> bool:
        """Bring the list up to date, once, and say whether it has gained a generator."""
        if self._searched:
            return False
        known = set(map(id, self._generators))
        _searches[self._trial] = self._generators, self._passed = [], set()  # Frees unused ones.
        _searches[self._trial] = self._generators, self._passed = _all_generators(), set()
        self._searched = True
        return not known.issuperset(map(id, self._generators))

    def _advanced_by(self, function: Callable[[], T]) -> tuple[T, set[int]]:
        """The result of `function()`, and the ids of the generators that were used meanwhile."""
        before = [(generator, _state(generator)) for generator in self._generators]
        with _entropy_requests() as used:
            result = function()
        return result, used | {id(g) for g, state in before if _state(g) != state}

    def checked(
        self, trace: Callable[[], T], retrace: Callable[[], T], text: Callable[[T], str]
    ) -> T:
        """The result of `trace()`, or of `retrace()` if that is in doubt. `text` identifies one."""
        found, used = self._advanced_by(trace)
        first = text(found)
        missed = (used or first not in self._passed) and self._search()
        if used or missed:  # Perhaps by an import, or for a design that is drawn only once.
            found, used = self._advanced_by(retrace)
        if used and text(found) == first:  # Other threads go on drawing while this one waits.
            used -= self._advanced_by(lambda: time.sleep(_PAUSE_SECONDS))[1]
        if used:
            raise TypeError(
                "the function takes random numbers from NumPy or from Python's random module. It "
                "is traced once, so all replicates would share those values. Draw from the key "
                "with regx.mc or jax.random, and draw fixed values outside the function"
            )
        self._passed.add(first)
        return found


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))


def _referrers(targets: Iterable[Any], kinds: set[type]) -> list[Any]:
    """The objects of these types that refer to any of the targets.

    Another thread crashes if it goes on building a tuple that the search still holds. So the whole
    search happens inside one call of `list`, during which no other thread runs.
    """
    found = itertools.chain.from_iterable(itertools.starmap(gc.get_referrers, [targets]))
    copies = list(itertools.tee(found))
    gc.collect(0)  # A collection during that call would let other threads run.
    return list(itertools.compress(copies.pop(), map(kinds.__contains__, map(type, copies.pop()))))


def _all_generators() -> list[Any]:
    # No library lists its generators, and a list of all objects takes twice as long to search.
    # Python's generators refer to their class, and NumPy's to None, for an unused interface.
    python = _subclasses(random.Random)
    generators = _referrers([None, *python], python | _subclasses(np.random.BitGenerator))
    # A RandomState keeps a spare normal, outside its bit generator.
    shared = cast(Any, np.random).get_bit_generator()
    if own := [g for g in generators if type(g) is np.random.MT19937 and g is not shared]:
        generators += _referrers(own, {np.random.RandomState})
    return [np.random, random, *generators]


def _state(generator: Any) -> Any:
    # The system's generator has no state, and nor has one that another thread is still making.
    with contextlib.suppress(NotImplementedError, AttributeError):
        if generator is random or isinstance(generator, random.Random):
            return generator.getstate()
        if isinstance(generator, np.random.BitGenerator):
            return pickle.dumps((generator.state, getattr(generator.seed_seq, "state", None)))
        return pickle.dumps(generator.get_state(legacy=False))


# An unseeded generator leaves no state behind, and neither library has a hook for making one. So
# their two sources of seeds are wrapped while any thread is tracing, and for no longer.
_requests: ContextVar[set[int] | None] = ContextVar("requests", default=None)
_wrapping = threading.Lock()
_originals: list[tuple[Any, Any]] = []
"""The two unwrapped functions, once for each trace that is in progress."""


def _noting(source: Callable[..., T], unseeded: Callable[..., bool]) -> Callable[..., T]:
    @functools.wraps(source)
    def call(*args: Any, **kwargs: Any) -> T:
        if (requests := _requests.get()) is not None and unseeded(*args, **kwargs):
            requests.add(id(source))
        return source(*args, **kwargs)

    return call


@contextlib.contextmanager
def _entropy_requests() -> Iterator[set[int]]:
    """Yield a set, which gains an id if this thread asks the system for random bits."""
    module, requests = cast(Any, random), set[int]()
    with _wrapping:
        urandom, seed = _originals[0] if _originals else (module._urandom, module.Random.seed)
        _originals.append((urandom, seed))
        module._urandom = _noting(urandom, lambda size: True)
        module.Random.seed = _noting(seed, lambda self, a=None, version=2: a is None)
    token = _requests.set(requests)
    try:
        yield requests
    finally:
        _requests.reset(token)
        with _wrapping:
            _originals.pop()
            if not _originals:
                module._urandom, module.Random.seed = urandom, seed
