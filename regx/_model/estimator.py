"""From prepared rows to a `Fit`, which is the last step of every estimator."""

from __future__ import annotations

from typing import Any

from .._backend import Array, backend_of, on_own_device
from .._inference.covariance import CLASSICAL
from .._inference.estimate import Estimate, estimate
from .._inputs import arrays
from .._inputs.frames import RowOrigin
from .._inputs.layout import Layout
from .._inputs.placement import template_of
from .._sources.base import Source
from .._sources.memory import InMemory, keep
from .covariances import with_covariance
from .fit import Fit
from .reading import Reading
from .warnings import describe_problems, negative_variances


def assemble(
    result: Estimate,
    source: Source,
    layout: Layout,
    template: Array | None,
    removed: int = 0,
    origin: RowOrigin | None = None,
) -> Fit:
    """The classical fit of an estimate."""
    if template is not None and template.shape[:-1] != result.batch:
        template = template_of(template, result.batch)
    return Fit(result, source, layout, template, removed, origin)


@on_own_device
def fit_rows(
    data: Reading, include: Any = None, *, warn_of_aliasing: bool = True
) -> tuple[Fit, list[str]]:
    """The least-squares fit of rows in memory, and what to warn of."""
    rows, layout, template = data.rows, data.layout, data.template
    arrays.check_width(rows.X)
    result, solved = estimate(rows, include, intercept=layout.intercept)
    source = keep(rows, solved, template)
    fit = assemble(result, source, layout, template, data.removed, data.origin)
    if (covariance := data.options.covariance) is not CLASSICAL:
        # The rows have just been read, and need no check.
        fit = with_covariance(fit, covariance, data.cluster, InMemory(rows))
    backend = backend_of(solved.first_tier_ok)
    messages = data.messages + negative_variances(fit)
    if backend.is_concrete(solved.first_tier_ok) and not backend.all(solved.first_tier_ok):
        messages += describe_problems(fit, rows, strict=data.strict, aliasing=warn_of_aliasing)
    return fit, messages
