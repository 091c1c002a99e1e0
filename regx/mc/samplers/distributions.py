"""Random errors and designs.

Every sampler takes a JAX key and a shape. With the same key, a longer draw extends a shorter one.
Parameters may be traced, so that they can vary over a grid without a new compilation; a traced
parameter out of its range gives NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..._backend.on_jax.compiling import is_key, own_jit
from . import variates

Shape = int | Sequence[int]


def _dimensions(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise TypeError(
            f"shape must be non-negative Python integers, such as (50, 3); got {shape!r}. "
            "In a grid, write sizes as 50, not 50.0"
        )
    return tuple(map(operator.index, sizes))


def _floating(dtype: Any) -> np.dtype:
    widest = jax.dtypes.canonicalize_dtype(float)
    chosen = widest if dtype is None else np.dtype(dtype)
    if chosen not in (np.float32, widest):
        raise ValueError(
            f"dtype must be float32 or, where JAX's x64 mode is on, float64; got {chosen}. "
            "mc.simulate turns that mode on; elsewhere use `with jax.enable_x64(True):`"
        )
    return chosen


def _parameter(name: str, value: Any, rule: str, valid: Callable[[Any], Any], dtype: Any) -> Array:
    """One number that obeys a rule: checked now if it is known, and made NaN otherwise."""
    traced = isinstance(value, jax.core.Tracer)
    if np.ndim(value) != 0 or not (traced or valid(float(value))):
        raise ValueError(f"{name} must be one number, {rule}; got {value!r}")
    value = jnp.asarray(value, _floating(dtype))
    return jnp.where(valid(value), value, jnp.nan)


def _positive(name: str, value: Any, dtype: Any) -> Array:
    return _parameter(name, value, "positive and finite", lambda x: (x > 0) & (x < np.inf), dtype)


def _compiled(name: str, source: Callable[..., Array]) -> Callable[..., Array]:
    """One compiled function for a sampler. The engine knows it by its name, as a use of the key."""

    def shaped(key: Array, *parameters: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        return source(key, math.prod(shape), dtype, *parameters).reshape(shape)

    shaped.__name__ = name
    return own_jit(shaped, ("shape", "dtype"))


def _contaminated(key: Array, count: int, dtype: Any, fraction: Array, scale: Array) -> Array:
    outlying = jnp.heaviside(fraction - variates.uniforms(key, count, dtype, 1), 0)
    return variates.normals(key, count, dtype) * (1 + outlying * (scale - 1))


def _ar1(key: Array, rho: Array, *, shape: tuple[int, ...], dtype: Any) -> Array:
    """Each series has a substream of its own, so that a longer series extends a shorter one."""
    substreams = lax.iota(np.uint32, math.prod(shape[:-1]))
    shocks = jax.vmap(lambda i: variates.normals(key, shape[-1], dtype, i), out_axes=1)(substreams)

    def step(previous: Array, shock: Array) -> tuple[Array, Array]:
        return (rho * previous + shock,) * 2

    first = shocks[0] / jnp.sqrt((1 - rho) * (1 + rho))
    return jnp.concatenate([first[None], lax.scan(step, first, shocks[1:])[1]]).T.reshape(shape)


_UNIFORM = _compiled("uniform", variates.uniforms)
_NORMAL = _compiled("normal", variates.normals)
_STUDENT = _compiled("student_t", variates.students)
_GAMMA = _compiled("chi_square", variates.gammas)
_CONTAMINATED = _compiled("contaminated_normal", _contaminated)
_AR1 = own_jit(_ar1, ("shape", "dtype"))


def _draw(source: Callable[..., Array], key: Array, shape: Shape, dtype: Any, *args: Any) -> Array:
    is_array = isinstance(key, jax.Array | np.ndarray)
    if is_array and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_array and is_key(key) and key.ndim == 0):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0); got {key!r}")
    return source(key, *args, shape=_dimensions(shape), dtype=_floating(dtype))


def uniform(key: Array, shape: Shape = (), dtype: Any = None) -> Array:
    """Uniform draws on the open interval (0, 1). The arguments are those of `normal`."""
    return _draw(_UNIFORM, key, shape, dtype)


def normal(key: Array, shape: Shape = (), dtype: Any = None) -> Array:
    """Standard normal draws.

    The method is Box and Muller's, on the bits that `jax.random.bits` gives for the key. It is
    exact up to rounding, out to 8.57 standard deviations (5.77 in float32).

    Parameters
    ----------
    key : JAX key
    shape : int or sequence of int
    dtype : float32 or float64, optional
        By default the widest that JAX allows, which inside `simulate` is float64.

    Examples
    --------
    >>> normal(jax.random.key(0), (50, 3)).shape
    (50, 3)
    """
    return _draw(_NORMAL, key, shape, dtype)


def student_t(
    key: Array, shape: Shape, df: ArrayLike, *, standardize: bool = False, dtype: Any = None
) -> Array:
    """Student's t with `df` > 0 degrees of freedom, which may be infinite.

    `standardize` scales the draws to variance 1, and needs `df` > 2.

    Examples
    --------
    >>> student_t(jax.random.key(0), 50, df=5, standardize=True).shape
    (50,)
    """
    least, rule = (2, "above 2 to have a variance") if standardize else (0, "positive")
    df = _parameter("df", df, rule, lambda df: df > least, dtype)
    draws = _draw(_STUDENT, key, shape, dtype, df)
    return draws * jnp.sqrt(1 - 2 / df) if standardize else draws


def chi_square(
    key: Array, shape: Shape, df: ArrayLike, *, standardize: bool = False, dtype: Any = None
) -> Array:
    """χ² with `df` > 0 degrees of freedom; with `standardize`, of mean 0 and variance 1."""
    df = _positive("df", df, dtype)
    draws = 2 * _draw(_GAMMA, key, shape, dtype, df / 2)
    return (draws - df) / jnp.sqrt(2 * df) if standardize else draws


def lognormal(
    key: Array, shape: Shape, sigma: ArrayLike = 1, *, standardize: bool = False, dtype: Any = None
) -> Array:
    """exp(`sigma`·Z) for a standard normal Z; with `standardize`, of mean 0 and variance 1."""
    sigma = _positive("sigma", sigma, dtype)
    logs = sigma * normal(key, shape, dtype)
    if standardize:
        return jnp.expm1(logs - sigma**2 / 2) / jnp.sqrt(jnp.expm1(sigma**2))
    return jnp.exp(logs)


def contaminated_normal(
    key: Array,
    shape: Shape,
    fraction: ArrayLike = 0.1,
    scale: ArrayLike = 3,
    *,
    standardize: bool = False,
    dtype: Any = None,
) -> Array:
    """Standard normals, each multiplied by `scale` with probability `fraction`.

    `standardize` scales the mixture to variance 1.
    """
    fraction = _parameter("fraction", fraction, "from 0 to 1", lambda f: (f >= 0) & (f <= 1), dtype)
    scale = _positive("scale", scale, dtype)
    draws = _draw(_CONTAMINATED, key, shape, dtype, fraction, scale)
    return draws / jnp.sqrt(1 + fraction * (scale**2 - 1)) if standardize else draws


def ar1(
    key: Array, shape: Shape, rho: ArrayLike, *, standardize: bool = False, dtype: Any = None
) -> Array:
    """A stationary series eₜ = `rho`·eₜ₋₁ + Zₜ along the last axis, with standard normal Zₜ.

    The first value too has the stationary variance 1 / (1 − `rho`²), which `standardize`
    scales to 1.
    """
    rho = _parameter("rho", rho, "strictly between -1 and 1", lambda rho: abs(rho) < 1, dtype)
    if _dimensions(shape)[-1:] in ((), (0,)):
        raise ValueError(f"shape must end with the length of the series; got {shape!r}")
    series = _draw(_AR1, key, shape, dtype, rho)
    return series * jnp.sqrt((1 - rho) * (1 + rho)) if standardize else series


def correlated_normal(
    key: Array, shape: Shape, cov: ArrayLike, *, standardize: bool = False, dtype: Any = None
) -> Array:
    """A normal design of mean 0, whose independent rows have the covariance `cov`.

    Parameters
    ----------
    shape : (..., k)
    cov : (k, k) or float
        A positive definite matrix, or one correlation for all pairs of unit-variance columns.
    standardize : bool
        Scale each column to variance 1, keeping the correlations.

    Examples
    --------
    >>> correlated_normal(jax.random.key(0), (50, 3), 0.8).shape
    (50, 3)
    """
    draws = normal(key, shape, dtype)
    k = draws.shape[-1] if draws.ndim else 1
    host = np if all(not isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(cov)) else jnp
    matrix = host.asarray(cov, draws.dtype)
    if matrix.ndim == 0:
        matrix = host.where(np.eye(k, dtype=bool), 1, matrix)
    if draws.ndim == 0 or matrix.shape != (k, k):
        raise ValueError(f"shape must be (..., k) and cov (k, k); got {shape} and {matrix.shape}")
    if host is np and not (np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0):
        raise ValueError(f"cov must be symmetric and positive definite; got {cov!r}")
    factor = jnp.linalg.cholesky(matrix)
    if standardize:
        factor /= jnp.linalg.norm(factor, axis=1, keepdims=True)
    return jnp.matmul(draws, factor.T, precision="highest")
