"""The p-values of a test by resampling, for each response and for all of them together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._backend import is_numpy, namespace, record, static
from ..._inference.hypotheses import FTest
from ..._model.fit import Fit
from ..._report.frames import has_values
from ..._report.table import ShownAsTable, Table, number, probability
from ..._solve.types import epsilon
from ..engine.schedule import Fold
from .runs import Run
from .schemes import Population, Scheme, resample

if TYPE_CHECKING:
    import pandas

MOST_ROWS = 40
"""A printed table stops here; a frame has every row."""


@record
class ResampledTest(ShownAsTable):
    """A bootstrap or permutation test. Its arrays have the shape of the fit's batch.

    They are NumPy's, or JAX's if a `key` was given.

    Attributes
    ----------
    f_stat, df_num
        Those of `Fit.test`. With one restriction F is t², so the test is two-sided.
    p_value
        (1 + the draws whose F is at least `f_stat`) / (1 + the draws that did not fail).
    p_adjusted
        Westfall and Young's step-down max-t correction over the responses. Rejecting where it is
        at most α limits the chance of any false rejection to α.
    n_failed
        The draws, out of `reps`, that have no F.
    """

    f_stat: Any
    df_num: Any
    p_value: Any
    p_adjusted: Any
    n_failed: Any
    method: str = static()
    cov: str = static()
    reps: int = static()
    seed: int | None = static()
    responses: tuple[str, ...] = static()

    @property
    def mcse(self) -> np.ndarray:
        """The Monte Carlo standard error of `p_value`."""
        return (self.p_value * (1 - self.p_value) / (1 + self.reps - self.n_failed)) ** 0.5

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each response."""
        import pandas

        names = ("f_stat", "df_num", "p_value", "mcse", "p_adjusted", "n_failed")
        shape = np.shape(self.p_value)
        columns = {name: np.broadcast_to(getattr(self, name), shape).ravel() for name in names}
        return pandas.DataFrame(columns, pandas.Index(self.responses, name="response"))

    def summary(self) -> Table:
        """The table that is printed. Of many responses, it has those with the largest F."""
        figures = [np.ravel(x) for x in (self.f_stat, self.p_value, self.mcse, self.p_adjusted)]
        count = len(self.responses)
        shown = np.arange(count) if count <= MOST_ROWS else np.argsort(-figures[0])[:MOST_ROWS]
        header = ["response", "F", "df", "p", "mcse", "max-t p"][: 6 if count > 1 else 5]
        rows = []
        for i in shown:
            f, p, mcse, adjusted = (column[i] for column in figures)
            cells = number(f), str(self.df_num), probability(p), number(mcse, 2)
            rows.append([self.responses[i], *cells, probability(adjusted)][: len(header)])
        notes = run_notes(self.reps, self.seed, self.cov, self.n_failed)
        if count > MOST_ROWS:
            notes.append(f"The {MOST_ROWS} largest F of {count:,}. See to_frame() for all.")
        return Table(header, rows, f"{self.method} test", notes)

    def _table(self) -> Table | None:
        return self.summary() if has_values(self.p_value) else None

    def _in_brief(self) -> str:
        return f"ResampledTest({self.method})"


def run_notes(reps: int, seed: int | None, cov: str, n_failed: np.ndarray) -> list[str]:
    """The lines under a table that say how it was made."""
    notes = [
        f"{reps:,} draws from {'a key' if seed is None else f'seed {seed}'}; {cov} covariance."
    ]
    if most := int(np.max(n_failed)):
        notes.append(
            f"{'Up to ' if np.min(n_failed) < most else ''}{most:,} draws failed, from lost rank "
            "or a row of leverage 1. They are left out, not drawn again."
        )
    return notes


def response_names(fit: Fit) -> tuple[str, ...]:
    """A name for each response of the flattened batch."""
    batch, names = tuple(fit._like.shape), fit._layout.responses
    if len(names) == np.prod(batch):
        return names
    return tuple(f"y{list(at)}" if at else "y" for at in np.ndindex(batch))


class _Counts(NamedTuple):
    """(m,) each: draws that are as extreme, for one response or for any weaker one, or fail."""

    own: Any
    among_weaker: Any
    failed: Any


def _running_maximum(values: Any) -> Any:
    if is_numpy(values):
        return np.maximum.accumulate(values)
    return values if len(values) == 1 else lax.cummax(values)


def _compare(key: Array, population: Population, bar: Array, *, scheme: Scheme) -> _Counts:
    """One draw against the F of the responses, `bar`, which are ranked from the weakest."""
    f = resample(key, population, scheme, joint=True).f_stat(population.directions)
    failed = jnp.isnan(f)
    largest = _running_maximum(jnp.where(failed | jnp.isnan(bar), -jnp.inf, f))
    return _Counts(f >= bar, (largest >= bar) & ~failed, failed)


def _count(flags: _Counts, live: Array) -> _Counts:
    return jax.tree.map(lambda x: live.astype(float) @ x.astype(float), flags)


def resampled_test(
    fit: Fit, observed: FTest, population: Population, scheme: Scheme, run: Run
) -> ResampledTest:
    """Count the draws beyond the observed F. None is kept, so memory does not grow with them."""
    f_stat, single = observed.f_stat, len(observed.f_stat) == 1
    ranking = slice(None) if single else namespace(f_stat).argsort(f_stat)  # NaN comes last.
    ranked = f_stat[ranking]
    # A draw that repeats the data gives its F by other arithmetic. Half the digits tell a tie.
    arithmetic = float if run.key is None else jax.dtypes.canonicalize_dtype(f_stat.dtype)
    tie = epsilon(np, arithmetic) ** 0.5
    arrays = {"population": population.reordered(ranking), "bar": ranked * (1 - tie) - tie**2}
    counts = run(_compare, scheme, Fold(_count), **arrays)
    xp = namespace(counts.own)
    tested = ~xp.isnan(ranked)
    used = xp.where(tested & (counts.failed < run.reps), run.reps - counts.failed, xp.nan)
    own, among_weaker = (1 + counts.own) / (1 + used), (1 + counts.among_weaker) / (1 + used)
    # A response is rejected only if every stronger one is.
    stepped = _running_maximum(xp.where(xp.isnan(own), 0.0, among_weaker)[::-1])[::-1]
    back = slice(None) if single else namespace(ranking).argsort(ranking)

    def in_order(values: Any) -> Any:
        return xp.asarray(values)[back].reshape(tuple(fit._like.shape))[()]

    df = observed.df_num[0]
    return ResampledTest(
        in_order(ranked),
        int(df) if is_numpy(df) else df,
        in_order(own),
        in_order(xp.where(xp.isnan(own), xp.nan, stepped)),
        in_order(xp.where(tested, counts.failed, 0).astype(int)),
        str(scheme),
        scheme.cov.name,
        run.reps,
        run.seed,
        response_names(fit),
    )
