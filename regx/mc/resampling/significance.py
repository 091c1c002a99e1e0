"""The p-values of a test by resampling, for each response and for all of them together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._model.fit import Fit
from ..._report.table import Table, number, probability
from ..engine.blocks import Engine, replicate
from ..engine.schedule import Fold
from .schemes import Pool, Scheme, resample

if TYPE_CHECKING:
    import pandas

_TIED = 1e-8
"""A draw that repeats the data gives its F by other arithmetic. Half the digits tell a tie."""

MOST_ROWS = 40
"""A printed table stops here; a frame has every row."""


@dataclass(frozen=True, eq=False, repr=False)
class ResampledTest:
    """A bootstrap or permutation test. Its arrays are NumPy's, in the shape of the fit's batch.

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

    f_stat: np.ndarray
    df_num: int
    p_value: np.ndarray
    p_adjusted: np.ndarray
    n_failed: np.ndarray
    method: str
    cov: str
    reps: int
    seed: int
    responses: tuple[str, ...]

    @property
    def mcse(self) -> np.ndarray:
        """The Monte Carlo standard error of `p_value`."""
        return np.sqrt(self.p_value * (1 - self.p_value) / (1 + self.reps - self.n_failed))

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

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def run_notes(reps: int, seed: int, cov: str, n_failed: np.ndarray) -> list[str]:
    """The lines under a table that say how it was made."""
    notes = [f"{reps:,} draws from seed {seed}; {cov} covariance."]
    if most := np.max(n_failed):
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


def _compare(key: Array, pool: Pool, bar: Array, *, scheme: Scheme) -> _Counts:
    """One draw against the F of the responses, `bar`, which are ranked from the weakest."""
    f = resample(key, pool, scheme, joint=True).f_stat()
    failed = jnp.isnan(f)
    largest = lax.cummax(jnp.where(failed | jnp.isnan(bar), -jnp.inf, f))
    return _Counts(f >= bar, (largest >= bar) & ~failed, failed)


def _count(flags: _Counts, live: Array) -> _Counts:
    return jax.tree.map(lambda x: live.astype(float) @ x.astype(float), flags)


def _add(a: _Counts, b: _Counts) -> _Counts:
    return _Counts(*(x + y for x, y in zip(a, b, strict=True)))


def resampled_test(
    fit: Fit, f_stat: np.ndarray, pool: Pool, scheme: Scheme, reps: int, seed: int, engine: Engine
) -> ResampledTest:
    """Count the draws beyond `f_stat` (m,). None is kept, so memory does not grow with `reps`."""
    ranking = np.argsort(f_stat)  # NaN comes last.
    ranked = f_stat[ranking]
    traced = {"pool": pool.reordered(ranking), "bar": ranked * (1 - _TIED) - _TIED**2}
    fold = Fold(_count, _add)
    counts = replicate(
        _compare, traced, {"scheme": scheme}, reps=reps, seed=seed, fold=fold, engine=engine
    )
    tested = ~np.isnan(ranked)
    used = np.where(tested & (counts.failed < reps), reps - counts.failed, np.nan)
    own, among_weaker = (1 + counts.own) / (1 + used), (1 + counts.among_weaker) / (1 + used)
    # A response is rejected only if every stronger one is.
    adjusted = np.where(np.isnan(own), np.nan, np.fmax.accumulate(among_weaker[::-1])[::-1])

    def in_order(values: np.ndarray) -> Any:
        return values[np.argsort(ranking)].reshape(tuple(fit._like.shape))[()]

    return ResampledTest(
        in_order(ranked),
        len(pool.directions),
        in_order(own),
        in_order(adjusted),
        in_order(np.where(tested, counts.failed, 0).astype(np.int64)),
        str(scheme),
        scheme.cov,
        int(reps),
        int(seed),
        response_names(fit),
    )
