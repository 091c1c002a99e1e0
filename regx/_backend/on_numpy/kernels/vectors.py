"""A Numba type for eight float64 numbers that the processor handles together (SIMD).

Numba vectorises only a long innermost loop, and a row of a design is short. With this type the
kernels also fix the order of their additions, so a result does not depend on the processor's width.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("regx_vector")


vector = VectorType()


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: vector if a == b == vector else None)
    lower_builtin(operation, vector, vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [a.type for a in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _multiply_add(builder: Any, *args: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f64", _VECTOR, *args)


class _Matrix:
    """Emits the instructions that reach the entries of a two-dimensional array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.lanes = ir.VectorType(context.get_data_type(kind.dtype), LANES)

    def entry(self, i: Any, j: Any) -> Any:
        return cgutils.get_item_pointer(self.context, self.builder, self.kind, self.array, [i, j])

    def address(self, i: Any, j: Any) -> Any:
        return self.builder.bitcast(self.entry(i, j), self.lanes.as_pointer())

    def widen(self, values: Any) -> Any:
        return values if values.type == _VECTOR else self.builder.fpext(values, _VECTOR)

    def load(self, i: Any, j: Any) -> Any:
        return self.widen(self.builder.load(self.address(i, j), align=1))

    def store(self, i: Any, j: Any, values: Any) -> None:
        self.builder.store(values, self.address(i, j), align=1)

    def load_where(self, i: Any, j: Any, mask: Any) -> Any:
        name = f"llvm.masked.load.v{LANES}f{self.kind.dtype.bitwidth}.p0"
        args = self.address(i, j), _INDEX(1), mask, self.lanes(None)
        return self.widen(_call(self.builder, name, self.lanes, *args))

    def prefetch(self, i: Any, j: Any, ahead: Any) -> None:
        address = cgutils.pointer_add(self.builder, self.entry(i, j), ahead, cgutils.voidptr_t)
        to_read, into_level_2, as_data = _INDEX(0), _INDEX(2), _INDEX(1)
        args = address, to_read, into_level_2, as_data
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), *args)


def _instructions(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM instructions callable from kernels.

    `kinds` are the types of its arguments. None is any matrix, which arrives as a `_Matrix`.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            found = zip(
                kinds, signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
            )
            args = [
                _Matrix(context, builder, given, value) if kind is None
                else context.cast(builder, value, given, kind)
                for kind, given, value in found
            ]  # fmt: skip
            # Unrolling the short loops around these instructions would double the time to compile.
            builder.function.attributes.add("optsize")
            return emit(builder, *args) or context.get_dummy_value()

        def typed(_: Any, *args: Any) -> Any:
            return result(types.StarArgTuple.from_types(args)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typed)

    return decorate


_int, _float, _none = types.intp, types.float64, types.none


@_instructions(vector, _float)
def repeat(builder: Any, number: Any) -> Any:
    """The number in every lane."""
    return _repeat(builder, number)


@_instructions(vector, vector, vector, vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where the processor has it."""
    return _multiply_add(builder, a, b, c)


@_instructions(vector, vector, vector, vector)
def rounded_once(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with a single rounding, on any processor."""
    return _call(builder, f"llvm.fma.v{LANES}f64", _VECTOR, a, b, c)


@_instructions(_float, vector)
def first_lane(builder: Any, values: Any) -> Any:
    """The number in the first lane."""
    return builder.extract_element(values, _INDEX(0))


@_instructions(vector, vector)
def square_root(builder: Any, values: Any) -> Any:
    """The root of each lane."""
    return _call(builder, f"llvm.sqrt.v{LANES}f64", _VECTOR, values)


@_instructions(vector, vector)
def absolute(builder: Any, values: Any) -> Any:
    """The absolute value of each lane."""
    return _call(builder, f"llvm.fabs.v{LANES}f64", _VECTOR, values)


@_instructions(vector, vector, vector)
def exceeds(builder: Any, a: Any, b: Any) -> Any:
    """0 in the lanes where a ≤ b, and 1 in the others, which include those with NaN."""
    return builder.uitofp(builder.fcmp_unordered(">", a, b), _VECTOR)


@_instructions(vector, vector, vector)
def only(builder: Any, used: Any, values: Any) -> Any:
    """The values, with zeros where `used` is zero."""
    return builder.select(builder.fcmp_ordered("!=", used, _VECTOR(None)), values, _VECTOR(None))


@_instructions(_float, vector)
def total(builder: Any, values: Any) -> Any:
    """The sum of the lanes."""
    for step in (4, 2, 1):
        swapped = _shuffle(builder, values, values, [i ^ step for i in range(LANES)])
        values = builder.fadd(values, swapped)
    return builder.extract_element(values, _INDEX(0))


@_instructions(vector, None, _int, _int)
def load(builder: Any, matrix: _Matrix, i: Any, j: Any) -> Any:
    """`matrix[i, j : j + 8]`, which must be adjacent in memory."""
    return matrix.load(i, j)


@_instructions(vector, None, _int, _int, vector)
def load_where(builder: Any, matrix: _Matrix, i: Any, j: Any, used: Any) -> Any:
    """`load`, with zeros where `used` is zero. Those lanes are not read, and need not exist."""
    return matrix.load_where(i, j, builder.fcmp_ordered("!=", used, _VECTOR(None)))


@_instructions(_none, None, _int, _int, vector)
def store(builder: Any, matrix: _Matrix, i: Any, j: Any, values: Any) -> None:
    """Set `matrix[i, j : j + 8]`."""
    matrix.store(i, j, values)


@_instructions(_none, None, _int, _int, _int)
def prefetch(builder: Any, matrix: _Matrix, i: Any, j: Any, ahead: Any) -> None:
    """Start to bring into the cache whatever lies `ahead` bytes after `matrix[i, j]`."""
    matrix.prefetch(i, j, ahead)


@_instructions(_none)
def keep_small(builder: Any) -> None:
    """Keep the compiler from unrolling the caller's loops, as everything in this module does."""


@_instructions(_none, None, _int, None, _int, _int, _int, _int, vector, vector)
def transpose(
    builder: Any,
    out: _Matrix,
    j: Any,
    source: _Matrix,
    row: Any,
    column: Any,
    m: Any,
    ahead: Any,
    used: Any,
    shift: Any,
) -> None:
    """Set `out[:m, j : j + 8]` to `source[row : row + m, column : column + 8] - shift`.

    The entries of a column must be adjacent in memory. Where `used` is zero the column counts as
    zeros, and need not exist. What lies `ahead` bytes further on is brought into the cache.
    """
    index, keep = m.type, builder.fcmp_ordered("!=", used, _VECTOR(None))
    columns = [
        builder.select(
            builder.extract_element(keep, _INDEX(c)), builder.add(column, index(c)), index(0)
        )
        for c in range(LANES)
    ]
    lane_numbers = ir.Constant(_VECTOR, list(map(float, range(LANES))))
    with cgutils.for_range_slice(builder, index(0), m, index(LANES)) as (i, _):
        left = _repeat(builder, builder.sitofp(builder.sub(m, i), _VECTOR.element))
        exists, first = builder.fcmp_ordered("<", lane_numbers, left), builder.add(row, i)
        block = [source.load_where(first, c, exists) for c in columns]
        for c in columns:
            source.prefetch(first, c, ahead)
        for step in (1, 2, 4):  # Swap the blocks of this size that lie across the diagonal.
            low = [c + LANES - step if c & step else c for c in range(LANES)]
            high = [c + step for c in low]
            block = [
                _shuffle(builder, block[r & ~step], block[r | step], high if r & step else low)
                for r in range(LANES)
            ]
        for r, values in enumerate(block):
            values = builder.fsub(builder.select(keep, values, _VECTOR(None)), shift)
            out.store(builder.add(i, index(r)), j, values)


def _block_product(builder: Any, work: _Matrix, left: Any, *places: Any, add: bool) -> None:
    """`set_product`, where `left(row, d)` is the address of an entry of the left factor."""
    out, right, i, j, depth = places
    # The sums must fit in registers, which all eight do only with AVX-512.
    height = LANES if "+avx512f" in work.context.codegen().magic_tuple()[2] else LANES // 2
    for first in range(0, LANES, height):
        rows = [builder.add(i, i.type(first + r)) for r in range(height)]
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            b = work.load(builder.add(right, loop.index), j)
            for row, running in zip(rows, sums, strict=True):
                a = _repeat(builder, builder.load(left(row, loop.index)))
                builder.store(_multiply_add(builder, a, b, builder.load(running)), running)
        for row, running in zip(rows, sums, strict=True):
            place, values = builder.add(out, row), builder.load(running)
            work.store(place, j, builder.fadd(work.load(place, j), values) if add else values)


@_instructions(_none, None, _int, _int, _int, _int, _int)
def set_product(
    builder: Any, work: _Matrix, out: Any, right: Any, i: Any, j: Any, depth: Any
) -> None:
    """Set the 8 × 8 block at (i, j) of `work[out:]` to `work[:, :depth] @ work[right:][:depth]`."""
    _block_product(builder, work, work.entry, out, right, i, j, depth, add=False)


@_instructions(_none, None, _int, _int, _int, _int, _int)
def add_gram(builder: Any, work: _Matrix, out: Any, tile: Any, i: Any, j: Any, depth: Any) -> None:
    """Add to the 8 × 8 block at (i, j) of `work[out:]` that of the tile's Gram matrix."""

    def transposed(row: Any, d: Any) -> Any:
        return work.entry(builder.add(tile, d), row)

    _block_product(builder, work, transposed, out, tile, i, j, depth, add=True)
