"""What JAX's programs must be like for a GPU."""

import re

import jax
import jax.extend
import numpy as np
import pytest

import regx
from tests.problems import ordinary


def inference(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.std_err, fit.p_value, fit.f_p_value, fit.r2, fit.conf_int()


def test_jax_lowers_for_cuda_at_full_precision_with_no_host_call():
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(64, 300, 12), (64, 300)]]
    with jax.enable_x64(False):
        traced = jax.jit(jax.vmap(inference)).trace(*shapes)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall("stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert not re.search("callback|geqrf|orgqr|gesvd|syevd", text)


def test_under_vmap_the_later_tiers_stay_behind_a_loop():
    """A `cond` would become a select, and every replicate would pay for every tier."""

    def unconditional(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name not in ("while", "cond"):
                for inner in jax.extend.core.jaxprs_in_params(equation.params):
                    yield from unconditional(inner)

    program = jax.make_jaxpr(jax.vmap(lambda X, y: regx.ols(X, y).coef))(*ordinary(batch=(64,)))
    assert "nextafter" in str(program)  # Only the exact tier uses it.
    assert "nextafter" not in set(unconditional(program.jaxpr))


def test_more_rows_than_32_bits_can_count_need_x64():
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(2**31, 1), (2**31,)]]
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"2,147,483,648 rows.*enable_x64"):
        jax.eval_shape(lambda X, y: regx.ols(X, y).coef, *shapes)
    assert jax.eval_shape(lambda X, y: regx.ols(X, y).nobs, *shapes).dtype == np.int64
