"""One launch of a kernel, and the small problem that each form of a kernel must first get right."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base import CHECKSUM_PERIOD
from ..records import Array
from ..rows import Rows, Shift, design, masked

TILE_ROWS = 32

MOST_COLUMNS = 62
"""With y and the constant, these fill the widest tile that has been timed."""


class Operands(NamedTuple):
    """The arrays that the kernels read, in the order of their parameters. Most may be None."""

    X: Array
    y: Array
    complete: Array
    shift_x: Array
    shift_y: Array
    include: Array
    transform: Array = None
    scale: Array = None
    checksum: Array = None
    bounds: Array = None


def tile_width(k: int) -> int:
    """The columns of a tile: a power of two, and enough for a matrix instruction."""
    return max(16, 1 << (k + 1).bit_length())


def warps(k: int) -> int:
    """The warps of a program."""
    return 4 if tile_width(k) == 64 else 1


class Launch(NamedTuple):
    """All about a launch but the addresses."""

    kernel: str
    dtypes: tuple[str | None, ...]
    """Of the `Operands`."""
    results: tuple[str | None, ...]
    """The dtypes of the results. None for one that is not wanted."""
    strides: tuple[int, int]
    steps: tuple[int, ...]
    k: int
    order: int
    """Of the Gram matrix: k + 2, or k + 3 with a column for the checksum."""
    n: int
    problems: int
    segments: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of each result."""
        if self.kernel == "gram":
            return self.problems, self.segments, self.order, self.order
        return self.problems, self.n

    def allocate(self, empty: Callable[[tuple[int, ...], str], Array]) -> tuple[Array, ...]:
        """The results, each made by `empty(shape, dtype)` or else None."""
        return tuple(None if dtype is None else empty(self.shape, dtype) for dtype in self.results)

    def arguments(self, addresses: Sequence[int | None]) -> list[Any]:
        """The kernel's arguments, given the addresses of the `Operands` and then the results."""
        from .kernels import Pointer

        arrays = zip(addresses, (*self.dtypes, *self.results), strict=True)
        pointers = [None if dtype is None else Pointer(address, dtype) for address, dtype in arrays]
        sizes = self.n, self.segments, self.k, tile_width(self.k), TILE_ROWS
        steps = self.steps if self.problems > 1 else None
        if self.kernel == "gram":
            return [*pointers, self.strides, steps, *sizes, self.order, CHECKSUM_PERIOD]
        del pointers[Operands._fields.index("scale") : len(Operands._fields)]
        return [*pointers, self.strides, steps, *sizes]

    def __call__(self, addresses: Sequence[int | None], stream: int) -> None:
        """Run on the caller's stream. Triton's own launch would take PyTorch's, or the default."""
        kernels, args = importlib.import_module(".kernels", __package__), self.arguments(addresses)
        compiled = kernels.compiled(getattr(kernels, self.kernel), args, warps(self.k))
        compiled[self.problems * self.segments, 1, 1](*args, stream=stream)

    def small(self) -> Launch:
        """A launch of a few rows for which Triton compiles the same code."""

        def alike(size: int) -> int:
            # Triton asks of an integer only whether it is 1, and whether 16 divides it.
            return size if size < 2 else 37 if size % 16 else 48

        strides = alike(self.strides[0]), alike(self.strides[1])
        steps = tuple(map(alike, self.steps))
        problems = min(self.problems, 2)
        return self._replace(strides=strides, steps=steps, n=70, problems=problems, segments=2)


def sample(launch: Launch) -> Operands:
    """Random operands for a small launch. They are flat, and their rows may overlap."""
    rng = np.random.default_rng(0)

    def draw(dtype: str | None) -> np.ndarray | None:
        # A fifth of the values are zero, so that they also serve as masks.
        values = np.maximum(rng.uniform(-1, 4, CHECKSUM_PERIOD + TILE_ROWS), 0)
        return None if dtype is None else values.astype(dtype)

    operands = Operands(*map(draw, launch.dtypes))
    if operands.bounds is None:
        return operands
    return operands._replace(bounds=np.array([1, 40, launch.n], operands.bounds.dtype))


def expected(launch: Launch, flat: Operands) -> tuple[np.ndarray, ...]:
    """The results for a `sample`, by the portable definition of the rows, and summed by problem."""
    n, k, order = launch.n, launch.k, launch.order

    def view(name: str, *shape: int) -> Any:
        if (array := getattr(flat, name)) is None:
            return None
        array = array.astype(bool if name in ("complete", "include") else float)
        within = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
        step = launch.steps[Operands._fields.index(name)]
        strides = np.array([step, *(launch.strides if name == "X" else within)]) * array.itemsize
        return np.ndarray((launch.problems, *shape), array.dtype, array, strides=tuple(strides))

    y = np.zeros((launch.problems, n)) if flat.y is None else view("y", n)
    shift = Shift(view("shift_x", k), view("shift_y"), view("include", k))
    X, y = masked(Rows(view("X", n, k), y, None, view("complete", n)), shift)
    z = np.dstack([design(X, shift, intercept=True), y - shift.y[:, None]])
    if flat.checksum is not None:
        z = np.dstack([np.broadcast_to(flat.checksum[:n], y.shape), z[..., 1 - order :]])
    if flat.scale is not None:
        z = z * view("scale", n)[..., None]
    if flat.bounds is not None:
        z = z * (np.digitize(np.arange(n), flat.bounds) == 1 + np.c_[: launch.problems])[..., None]
    if flat.transform is not None:
        z = z @ view("transform", order, order)
    return (z.mT @ z,) if launch.kernel == "gram" else (z[..., -1], np.sum(z[..., :-1] ** 2, -1))


def check(launch: Launch, flat: Operands, results: tuple[np.ndarray | None, ...]) -> None:
    """Raise unless these are the right results for a `sample`."""
    for found, right in zip(results, expected(launch, flat), strict=True):
        if found is not None:
            found = found.sum(axis=1) if launch.kernel == "gram" else found
            if not np.max(abs(found - right)) <= 256 * np.finfo(found.dtype).eps * abs(right).max():
                raise ArithmeticError("a kernel disagrees with the portable pass")
