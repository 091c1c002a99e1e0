import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
from jax.extend.core import jaxpr_as_fun

from regx import mc
from regx.mc.engine import lapack


def factorisations(X):
    gram = X.mT @ X
    inside_a_loop = jax.lax.fori_loop(0, 2, lambda _, A: jnp.linalg.inv(A), gram)
    return jnp.linalg.cholesky(gram), jnp.linalg.qr(X), inside_a_loop


def test_slices_give_the_same_answers_and_are_too_small_to_share():
    X = np.random.default_rng(0).standard_normal((6, 7, 40, 25))
    sliced = lapack.in_slices(jax.make_jaxpr(factorisations)(X))
    lowered = jax.jit(jaxpr_as_fun(sliced)).trace(X)
    text = lowered.lower(lowering_platforms=("cpu",)).as_text()
    shapes = re.findall(r"custom_call @lapack.* : \(tensor<([\dx]+)xf64>", text)
    assert len(shapes) >= 5
    for shape in shapes:
        *batch, m, n = map(int, shape.split("x"))
        assert math.prod(batch) == 1 or math.prod(batch) * m * n * n < 200_000
    gram = X.mT @ X
    expected = np.linalg.cholesky(gram), *np.linalg.qr(X), gram
    for actual, wanted in zip(jax.tree.leaves(lowered.lower().compile()(X)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-10)


def test_blas_threads_are_restored():
    before = threadpoolctl.threadpool_info()
    mc.simulate(mc.uniform, 1)
    assert threadpoolctl.threadpool_info() == before
