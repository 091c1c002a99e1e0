"""The part of a backend that serves arrays on a GPU."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..base import Backend
from ..blocking import ACCELERATOR, Blocking, Sizes
from ..dispatch import is_numpy, to_device
from ..records import Array, first_leaf, leaves, tree_map
from . import passes
from .cards import Card
from .launch import MOST_COLUMNS, Launch, Operands, check, sample

T = TypeVar("T")

_log = logging.getLogger("regx")

LEAST_FUSED = 2**16
"""The portable pass reads fewer numbers than this in no time, and needs no compilation."""

_SHORT = 8
"""For a batch of matrices up to this order, elementwise kernels beat cuSOLVER and cuBLAS."""

_SLOTS = 2**15
"""Atomic additions into fewer totals than this collide, and can take a hundred times as long."""

_MOST_SPREAD = 1024

_RUN = 4096
"""A reduction down a few long columns occupies few cores, so it is done in runs of this length."""

_MOST_COPIES = 64
"""Of a block of rows, in doubled precision and with weights."""


def cause(error: Exception) -> str:
    """The last line of an error. Those of Triton and JAX begin with source code or a traceback."""
    return f"{type(error).__name__}: {error}".strip().splitlines()[-1].strip()


class GpuBackend(Backend):
    """A library supplies the first group of methods. Its arrays on a CPU have no `card`."""

    def card(self, array: Array) -> Card | None:
        """The GPU that holds an array."""
        raise NotImplementedError

    def free_memory(self, like: Array) -> int:
        """The bytes that the library can still allocate on the card of an array."""
        raise NotImplementedError

    def strides(self, array: Array) -> tuple[int, ...]:
        """An array's strides, in elements."""
        raise NotImplementedError

    def contiguous(self, array: Array) -> Array:
        """An array in C order, copied only if need be."""
        raise NotImplementedError

    def launch(self, launch: Launch, operands: Operands) -> tuple[Array | None, ...]:
        """Allocate a kernel's results and run it, on the arrays' device and the current stream."""
        raise NotImplementedError

    def add_at(self, terms: Array, codes: Array, count: int) -> Array:
        """(count, p): the rows of `terms` (n, p), summed by `codes` (n,) with atomic additions."""
        raise NotImplementedError

    # The fused passes

    def fused(self, name: str, *args: Any, at_once: bool = False, **options: Any) -> Any:
        if name not in passes.BY_NAME or at_once:  # Only derivatives take the rows at once.
            return None
        X = first_leaf(args)
        card = self.card(X)
        if card is None or card.obstacle or not 0 < X.shape[-1] <= MOST_COLUMNS:
            return None
        if math.prod(X.shape) < LEAST_FUSED:
            return None
        if name == "segment_products":  # Under `jit` the bounds can no longer be read.
            options["longest"] = 1 << int(np.diff(args[1]).max(initial=0)).bit_length()
        try:
            return self.run_fused(passes.BY_NAME[name], card, args, options)
        except passes.Unsuited:
            return None
        except Exception as error:  # The portable pass gives the answer, or raises what is real.
            _log.warning("regx uses the portable pass on %s. %s", card.name, cause(error))
            return None

    def run_fused(
        self, function: Callable[..., Any], card: Card, args: tuple[Any, ...], options: Any
    ) -> Any:
        """Call one of the fused passes, or return None if these arrays must not go to a kernel."""
        result = self.run(lambda *args: function(card, *args, **options), args, {})
        to_host = function in passes.SUMS and is_numpy(first_leaf(args[1]))
        return self.to_host(result) if to_host else result

    def checked_launch(self, card: Card, launch: Launch, operands: Operands) -> Any:
        """`launch`, once this form of the kernel has got a small problem right on this card."""
        small = launch.small()
        if small not in card.checked:
            try:
                flat = sample(small)
                with self.eagerly():
                    results = self.launch(small, self.to_card(flat, card, operands.X))
                    check(small, flat, tree_map(self.to_numpy, results))
            except Exception as error:
                card.obstacle = f"the kernels failed on a small problem ({cause(error)})"
                raise
            card.checked.add(small)
        return self.launch(launch, operands)

    def to_card(self, arrays: Any, card: Card, like: Array) -> Any:
        """NumPy's arrays, copied to the `card` that holds `like`."""
        return to_device(arrays, like)

    # The portable passes and the algebra of batches

    def roomy(self, like: Array) -> Blocking:
        # Asking for the free memory takes longer than a launch.
        if math.prod(like.shape) <= ACCELERATOR.block // 2 or (card := self.card(like)) is None:
            return self
        # Sizes that follow the free memory only when it is short keep results the same in each run.
        size, free = card.memory // 16, self.free_memory(like)
        while size > free // 4:
            size //= 2
        elements = max(size // 8, ACCELERATOR.block)
        blocking = copy.copy(self)
        blocking.sizes = lambda like: Sizes(elements, elements, elements)  # type: ignore[method-assign]
        return blocking

    def sum_runs(
        self,
        function: Callable[[Any], T],
        arrays: Any,
        axis: int,
        combine: Callable[[T, T], T],
        total: Callable[[T], T],
        most: int | None = None,
    ) -> T:
        xp, first, run = self.xp, first_leaf(arrays), most or _RUN
        if self.compiles or first.shape[axis] <= run or self.card(first) is None:
            return super().sum_runs(function, arrays, axis, combine, total, most)

        before = (slice(None),) * axis

        def block(arrays: Any, _: int) -> T:
            runs, left = divmod(first_leaf(arrays).shape[axis], run)
            if not runs:
                return function(arrays)

            def stacked(a: Array) -> Array:
                shape = (*a.shape[:axis], runs, run, *a.shape[axis + 1 :])
                return xp.moveaxis(xp.reshape(a[(*before, slice(runs * run))], shape), axis, 0)

            head = total(function(tree_map(stacked, arrays)))
            tail = tree_map(lambda a: a[(*before, slice(runs * run, None))], arrays)
            return combine(head, function(tail)) if left else head

        width = sum(math.prod(a.shape) for a in leaves(arrays)) // first.shape[axis]
        fitting = self.free_memory(first) // (8 * _MOST_COPIES * width)
        return self.sum_rows(block, arrays, axis, combine, max(fitting, run))

    def gram(self, A: Array) -> Array:
        # cuBLAS divides a long product among the cores, which leaves float64 enough digits.
        if A.ndim == 2 and A.dtype == self.xp.float64 and self.card(A):
            return A.mT @ A
        return super().gram(A)

    def matvec(self, A: Array, v: Array) -> Array:
        if A.ndim > 2 and A.shape[-3] > 1 and max(A.shape[-2:]) <= _SHORT and self.card(A):
            return self.xp.sum(A * v[..., None, :], axis=-1)
        return super().matvec(A, v)

    def is_short_batch(self, G: Array) -> bool:
        """Whether `Backend.cholesky` is faster for these matrices than the library's own."""
        return G.shape[-1] <= _SHORT and math.prod(G.shape[:-2]) > 1 and bool(self.card(G))

    def scatter(self, values: Array, factors: Array, codes: Array, count: int) -> Array:
        xp, (n, p), terms = self.xp, values.shape, values * factors[:, None]
        spread = min(_MOST_SPREAD, min(_SLOTS, n // 16) // max(count, 1))
        if spread < 2 or not self.card(values):
            return self.add_at(terms, codes, count)
        # Neighbouring rows of a group go to different slots, which are added up afterwards.
        turns = xp.arange(n, device=self.device(values)) % spread
        slots = self.add_at(terms, xp.astype(codes, turns.dtype) * spread + turns, count * spread)
        return xp.sum(xp.reshape(slots, (count, spread, p)), axis=1)
