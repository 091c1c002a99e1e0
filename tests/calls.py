"""Calls of `ols` as functions of arrays alone. Sharing them lets JAX share their compilations."""

import warnings

import regx


def plain(X, y):
    return regx.ols(X, y)


def no_intercept(X, y):
    return regx.ols(X, y, intercept=False)


def weighted(X, y, w):
    return regx.ols(X, y, weights=w)


def dropping(X, y):
    return regx.ols(X, y, missing="drop")


def warned(xp, function, *arrays, match):
    """A call that warns exactly once where values can be read, and never under jit."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = xp.call(function, *arrays)
    assert [w.category for w in caught] == ([] if xp.name == "jit" else [regx.RegxWarning])
    assert all(match in str(w.message) and w.filename == __file__ for w in caught)
    return fit
