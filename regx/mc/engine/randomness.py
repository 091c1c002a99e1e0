"""Refusing a trial whose random numbers do not come from its key.

They would be drawn once, while the trial is traced, and be the same in every replicate.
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
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

T = TypeVar("T")

_PAUSE_SECONDS = 0.1  # Long enough to see which generators other threads keep using.

_searches = weakref.WeakKeyDictionary[Any, tuple[list[Any], set[str]]]()
"""For each trial: the generators that were last found, and the traces that have passed since."""


class GeneratorWatch:
    """Checks the traces of one trial against the generators of NumPy and Python, global or not.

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
