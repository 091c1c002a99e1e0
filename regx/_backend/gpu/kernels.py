"""Two passes over the rows as Triton kernels. Only this module needs Triton to be installed.

A row is a = [1, x - shift_x, y - shift_y], of length K + 2, in float64 whatever the data's dtype.
X may have any strides, and the other operands are contiguous. The two masks are numbers, because
Triton 3.6 cannot compile a float64 product that depends on bytes. A tile has R rows and W columns.
Each problem's rows are cut into `segments` runs of whole tiles, and a program takes one run.
`steps` says how far apart two problems are in each operand, from X to SCALE. It is None for one
problem, which leaves more registers to the loop.

Change the loops, the tiles or `num_stages` only if you can time the change on a card. Several
plausible rewrites ran four times slower, such as choosing between pointers with `tl.where`.
"""

import triton
import triton.language as tl


@triton.jit
def _segment(n, segments, R: tl.constexpr):
    """The first row of this program's run among `n` rows, and the number of rows in it."""
    length = (n + segments * R - 1) // (segments * R) * R
    start = tl.program_id(0) % segments * length
    return start, tl.maximum(tl.minimum(n - start, length), 0).to(tl.int32)


@triton.jit
def _load(X, Y, row, left, strides, used, W: tl.constexpr, R: tl.constexpr):
    """R rows of X and y from `row`, of which `left` exist."""
    r, c = tl.arange(0, R), tl.arange(0, W)
    columns = X + row * strides[0] + c.to(tl.int64) * strides[1]
    inside = (r < left)[:, None] & used[None, :]
    x = tl.load(columns[None, :] + (r * strides[0])[:, None], mask=inside, other=0)
    y = tl.full((R,), 0, x.dtype)
    if Y is not None:
        y = tl.load(Y + row + r, mask=r < left, other=0)
    return x, y


@triton.jit
def _used(INCLUDE, K: tl.constexpr, W: tl.constexpr):
    """Which columns of a tile are read from X. One that is left out may hold NaN."""
    c = tl.arange(0, W)
    used = c < K
    if INCLUDE is not None:
        used = tl.load(INCLUDE + c, mask=used, other=0) != 0
    return used


@triton.jit
def _completed(x, y, COMPLETE, left, R: tl.constexpr):
    """Zeros in the incomplete rows."""
    r = tl.arange(0, R)
    complete = tl.load(COMPLETE + r, mask=r < left, other=0) != 0
    return tl.where(complete[:, None], x, 0.0), tl.where(complete, y, 0.0)


@triton.jit
def _shift(SHIFT_X, SHIFT_Y, K: tl.constexpr, W: tl.constexpr):
    c = tl.arange(0, W)
    return tl.load(SHIFT_X + c, mask=c < K, other=0).to(tl.float64), tl.load(SHIFT_Y).to(tl.float64)


@triton.jit
def _tile(
    x, y, shift_x, shift_y, left,
    K: tl.constexpr, C: tl.constexpr, W: tl.constexpr, R: tl.constexpr,
):  # fmt: skip
    """The shifted rows, in the order x, y, with the 1 in column C - 1 and zeros elsewhere."""
    c = tl.arange(0, W)[None, :]
    y = (y.to(tl.float64) - shift_y)[:, None]
    a = tl.where(c == K, y, x.to(tl.float64) - shift_x[None, :])
    return tl.where((tl.arange(0, R) < left)[:, None], tl.where(c == C - 1, 1.0, a), 0.0)


@triton.jit
def _square(T, K: tl.constexpr, C: tl.constexpr, W: tl.constexpr):
    """A tile's addresses in a (C, C) matrix whose order ends with x, y; and which exist."""
    c = tl.arange(0, W)
    at, inside = (c + (C - K - 1)) % C, c < C
    return T + at[:, None] * C + at[None, :], inside[:, None] & inside[None, :]


@triton.jit(do_not_specialize=["n", "segments"])
def gram(
    X, Y, COMPLETE, SHIFT_X, SHIFT_Y, INCLUDE, T, SCALE, CHECKSUM, BOUNDS, OUT,
    strides, steps, n: tl.int64, segments: tl.int32,
    K: tl.constexpr, W: tl.constexpr, R: tl.constexpr, C: tl.constexpr, PERIOD: tl.constexpr,
):  # fmt: skip
    """OUT[program] = Σ z'z over a run of rows, where z = scale · aT has C entries.

    CHECKSUM holds one PERIOD of weights. They go before the 1 if C is K + 3, or else replace it.
    With BOUNDS, problem i has the rows from BOUNDS[i] to BOUNDS[i + 1].
    """
    problem = (tl.program_id(0) // segments).to(tl.int64)
    if BOUNDS is None:
        start, count = _segment(n, segments, R)
    else:
        first = tl.load(BOUNDS + problem).to(tl.int64)
        start, count = _segment(tl.load(BOUNDS + problem + 1) - first, segments, R)
        start += first
    if steps is not None:
        X += problem * steps[0]
        if Y is not None:
            Y += problem * steps[1]
        if COMPLETE is not None:
            COMPLETE += problem * steps[2]
        SHIFT_X += problem * steps[3]
        SHIFT_Y += problem * steps[4]
        if INCLUDE is not None:
            INCLUDE += problem * steps[5]
        if T is not None:
            T += problem * steps[6]
        if SCALE is not None:
            SCALE += problem * steps[7]
    shift_x, shift_y = _shift(SHIFT_X, SHIFT_Y, K, W)
    used = _used(INCLUDE, K, W)
    if T is not None:
        at, inside = _square(T, K, C, W)
        transform = tl.load(at, mask=inside, other=0).to(tl.float64)
    phase = (start % PERIOD).to(tl.int32)

    total = tl.full((W, W), 0, tl.float64)
    x, y = _load(X, Y, start, count, strides, used, W, R)
    for done in range(0, count, R):
        row, left, r = start + done, count - done, tl.arange(0, R)
        if COMPLETE is not None:
            x, y = _completed(x, y, COMPLETE + row, left, R)
        a = _tile(x, y, shift_x, shift_y, left, K, C, W, R)
        if CHECKSUM is not None:
            weight = tl.load(CHECKSUM + (phase + done) % PERIOD + r, mask=r < left, other=0)
            a = tl.where((tl.arange(0, W) == K + 1)[None, :], weight[:, None], a)
        x, y = _load(X, Y, row + R, left - R, strides, used, W, R)  # In flight during the product.
        if SCALE is not None:
            a *= tl.load(SCALE + row + r, mask=r < left, other=0).to(tl.float64)[:, None]
        if T is not None:
            a = tl.dot(a, transform, out_dtype=tl.float64)
        total = tl.dot(tl.trans(a), a, total, out_dtype=tl.float64)
    at, inside = _square(OUT + tl.program_id(0).to(tl.int64) * C * C, K, C, W)
    tl.store(at, total, mask=inside)


@triton.jit(do_not_specialize=["n", "segments"])
def forms(
    X, Y, COMPLETE, SHIFT_X, SHIFT_Y, INCLUDE, T, LAST, SQUARES,
    strides, steps, n: tl.int64, segments: tl.int32,
    K: tl.constexpr, W: tl.constexpr, R: tl.constexpr,
):  # fmt: skip
    """With z = aT for each row: LAST is z's last entry, and SQUARES the others' sum of squares."""
    problem = (tl.program_id(0) // segments).to(tl.int64)
    start, count = _segment(n, segments, R)
    if steps is not None:
        X += problem * steps[0]
        if Y is not None:
            Y += problem * steps[1]
        if COMPLETE is not None:
            COMPLETE += problem * steps[2]
        SHIFT_X += problem * steps[3]
        SHIFT_Y += problem * steps[4]
        if INCLUDE is not None:
            INCLUDE += problem * steps[5]
        T += problem * steps[6]
        if LAST is not None:
            LAST += problem * n
        if SQUARES is not None:
            SQUARES += problem * n
    shift_x, shift_y = _shift(SHIFT_X, SHIFT_Y, K, W)
    used = _used(INCLUDE, K, W)
    at, inside = _square(T, K, K + 2, W)
    transform = tl.load(at, mask=inside, other=0).to(tl.float64)
    is_last = (tl.arange(0, W) == K)[None, :]

    x, y = _load(X, Y, start, count, strides, used, W, R)
    for done in range(0, count, R):
        row, left, r = start + done, count - done, tl.arange(0, R)
        if COMPLETE is not None:
            x, y = _completed(x, y, COMPLETE + row, left, R)
        a = _tile(x, y, shift_x, shift_y, left, K, K + 2, W, R)
        x, y = _load(X, Y, row + R, left - R, strides, used, W, R)
        z = tl.dot(a, transform, out_dtype=tl.float64)
        if LAST is not None:
            last = tl.sum(tl.where(is_last, z, 0.0), 1)
            tl.store(LAST + row + r, last, mask=r < left)
        if SQUARES is not None:
            squares = tl.sum(tl.where(is_last, 0.0, z * z), 1)
            tl.store(SQUARES + row + r, squares, mask=r < left)


class Pointer:
    """What Triton needs of an array."""

    def __init__(self, address, dtype):
        self.address, self.dtype = address, getattr(tl, dtype)

    def data_ptr(self):
        return self.address


def compiled(kernel, args, warps):
    """A kernel compiled for the current device, and for arguments like these."""
    # With more stages, Triton buffers an unaligned tile transposed, and runs four times slower.
    return kernel.warmup(*args, grid=(1,), num_warps=warps, num_stages=1, enable_fp_fusion=True)
