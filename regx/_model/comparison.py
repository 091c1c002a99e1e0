"""The partial F test of two nested fits."""

from __future__ import annotations

from .._backend import backend_of, tree_map
from .._inference.hypotheses import FTest, nested_test, same_sample
from .._inputs.arrays import common_batch, with_axes
from .fit import Fit


def compare(a: Fit, b: Fit) -> FTest:
    """Test the smaller of two nested fits against the larger, as R's ``anova(a, b)``.

    F = ((SSE₀ - SSE) / q) / MSE, where q is the difference in rank. The order of the arguments
    does not matter. The fits are nested if the columns of one lie in the span of the other's,
    whatever their names or coding. If the larger fit has a robust covariance, F is Wald's under
    that covariance, as ``waldtest`` in R's lmtest.

    Raises
    ------
    ValueError
        If the fits are not nested, or differ in their rows, responses or weights. Where that
        holds for only part of a batch, or under tracing, the results concerned are NaN.

    Examples
    --------
    >>> import numpy as np, regx
    >>> x, y = np.arange(6.0), [0.1, 1.2, 3.9, 9.3, 15.8, 25.1]
    >>> test = regx.compare(regx.ols(x, y), regx.ols(np.column_stack([x, x**2]), y))
    >>> print(test.df_num, test.df_den, test.p_value < 0.001)
    1 3 True
    """
    for name, fit in (("a", a), ("b", b)):
        if not isinstance(fit, Fit):
            raise TypeError(
                f"`{name}` must be a result of regx.ols; received {type(fit).__name__}."
            )
    backend = backend_of(a._like)
    if backend_of(b._like) is not backend or a._like.dtype != b._like.dtype:
        raise TypeError("The fits differ in array library or dtype. Fit both to the same data.")
    sizes = [fit._data.y.shape[-1] for fit in (a, b)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The fits are not on the same rows: one has {sizes[0]} and the other {sizes[1]}. "
            "Drop the rows that either lacks before fitting both."
        )
    axes = len(common_batch(a=a._like.shape, b=b._like.shape))
    (first, first_rows), (second, second_rows) = (
        tree_map(
            lambda v, added=axes - fit._like.ndim: with_axes(v, v.ndim + added),
            (fit._estimate, fit._rows()),
        )
        for fit in (a, b)
    )
    test, nested = nested_test(first, first_rows, second, second_rows)

    if backend.readable(nested) and 0 not in test.f_stat.shape:
        if not backend.xp.any(same_sample(first_rows, second_rows)):
            raise ValueError(
                "The fits are not on the same rows: their responses, weights or dropped rows "
                "differ. Fit both to the same response, without the rows that either lacks."
            )
        if not backend.xp.any(nested):
            raise ValueError(
                "The fits are not nested: each has a column that the other's cannot form. "
                "Compare their `aic` or `bic`, or test each against a model that holds both."
            )
    return test
