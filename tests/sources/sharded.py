"""Fits of sharded arrays. It is a program, since the number of devices is fixed at start-up."""

import math
import re

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import regx

from .checks import arrays, assert_close

_MOVES = re.compile(r"= (.*?) (?:all-gather|all-to-all|all-reduce|collective-permute)\S*\(")


def largest_message(function, *arguments):
    """The most elements in an array that the compiled program sends between devices."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(_MOVES.findall(text)))
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def results(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.with_cov("HC1").std_err, fit.fitted


def check(mesh, X, y, most):
    sharded = jax.device_put((X, y), NamedSharding(mesh, PartitionSpec("d")))
    found = results(*sharded)
    for actual, expected in zip(found, results(X, y), strict=True):
        assert_close(actual, expected, 1e-9)
    assert len(found[-1].addressable_shards[0].data) == len(y) // 4
    # Under jit the program holds every tier.
    assert (size := largest_message(results, *sharded)) <= most, size


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    assert jax.device_count() == 4
    X, y = arrays(40_000)
    check(jax.make_mesh((4,), ("d",)), X, y, most=4 * 4)
    automatic = Mesh(np.array(jax.devices()), ("d",))
    check(automatic, X.reshape(200, 200, 3), y.reshape(200, 200), most=200 * 4 * 4)

    X[:, 2] = X[:, 0] + 1e-7 * X[:, 2]  # This needs the exact tier.
    fit = regx.ols(*jax.device_put((X, y), NamedSharding(automatic, PartitionSpec("d"))))
    assert_close(fit.coef, regx.ols(X, y).coef)
