"""The criteria of selection: their values, and the next move that each prefers."""

from __future__ import annotations

import numbers
from typing import Any, Literal, NamedTuple, get_args

from .._backend import Array, backend_of, kernel, namespace, select, tree_map
from .._distributions import f_log_tail, t_tail
from .._inference import sums_of_squares
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._solve.types import epsilon, slopes
from .indexing import first, pick

Criterion = Literal["aic", "bic", "cp", "r2_adj"]

LABELS = {
    "aic": "AIC",
    "bic": "BIC",
    "cp": "Cp",
    "r2_adj": "Adjusted R-squared",
    "p_value": "p-value",
}


def title(method: str, criterion: str) -> str:
    """The heading of a selection's table or plot."""
    return f"{method.capitalize()} selection by {LABELS[criterion]}"


def empty_residual(estimate: Estimate) -> Array:
    """(..., 1): the root of the SSE that is left when there are no terms."""
    backend, solution = backend_of(estimate), estimate.solution
    effects = slopes(solution.projection.effects, intercept=solution.intercept)
    return backend.xp.hypot(backend.norm(effects), solution.projection.residual_norm)[..., None]


@kernel
def ss_residual(estimate: Estimate, shares: Array) -> Array:
    """(..., models): the SSEs that are these `shares` of the empty model's."""
    return shares * empty_residual(estimate) ** 2


@kernel
def evaluate(
    estimate: Estimate,
    log_weights: Array | None,
    shares: Array,
    rank: Array,
    *,
    criterion: str,
) -> Array:
    """(..., models): a criterion for submodels of `estimate`, whose `rank` omits the intercept."""
    xp, solution = backend_of(estimate).xp, estimate.solution
    nobs, constant = estimate.real(estimate.nobs)[..., None], int(solution.intercept)
    if criterion == "r2_adj":
        return 1 - shares * (nobs - constant) / (nobs - constant - rank)
    residual = xp.sqrt(shares) * empty_residual(estimate)
    if criterion == "cp":
        misfit = (
            xp.where(residual == 0, 0.0, residual / sums_of_squares.sigma(estimate)[..., None]) ** 2
        )
        return misfit - nobs + 2 * (rank + constant)
    solution = solution._replace(projection=solution.projection._replace(residual_norm=residual))
    models = Estimate(solution, nobs, rank + constant)
    log_lik = sums_of_squares.log_lik(models, tree_map(lambda w: w[..., None], log_weights))
    return sums_of_squares.information_criteria(models, log_lik)[criterion == "bic"]


def penalised(estimate: Estimate, shares: Array, rank: Array, criterion: str) -> Array:
    """(..., models): SSE with a penalty, which is least where the criterion is best.

    The criteria themselves can round to one value, as adjusted R² does to 1, or all be infinite.
    """
    xp, nobs = backend_of(estimate).xp, estimate.real(estimate.nobs)[..., None]
    if criterion == "r2_adj":
        return shares / xp.clip(nobs - int(estimate.solution.intercept) - rank, min=1)
    if criterion == "cp":
        sigma = sums_of_squares.sigma(estimate)[..., None]
        return shares + 2 * rank * xp.where(sigma == 0, 0.0, sigma / empty_residual(estimate)) ** 2
    return shares * xp.exp(rank * (2 if criterion == "aic" else xp.log(nobs)) / nobs)


class CurrentModel(NamedTuple):
    """The size and fit of a model. Sums of squares are relative to that of y."""

    sse: Array
    """(...): never below `floor`."""
    floor: Array
    """(...): the SSE that rounding alone leaves in an exact fit; None if none can be exact."""
    rank: Array
    """(...): without the intercept, as a float."""

    @property
    def reported_sse(self) -> Array:
        """SSE, which is zero for an exact fit."""
        if self.floor is None:
            return self.sse
        return namespace(self.sse).where(self.sse > self.floor, self.sse, 0.0)


class Moves(NamedTuple):
    """For each term (..., T): to add it if it is outside the model, and otherwise to drop it."""

    ratio: Array
    """log(SSE after / SSE before)."""
    df: Array | None
    """By how much the rank would change, if that is not always by 1."""
    blur: Array | None = None
    """The error in an effect, relative to the residuals, that the noise of its column causes."""


Direction = Literal["forward", "backward", "mixed"]

TIE_POWER = 0.7
"""Effects that agree to this power of ε are tied: it is above the error that sweeping may make."""

_ALPHA_ENTER, _ALPHA_REMOVE = 0.05, 0.10


class StepRule(NamedTuple):
    """The options of a search, checked."""

    adds: bool
    drops: bool
    full: bool
    """Whether it starts from every term."""
    criterion: str
    alpha_enter: float
    alpha_remove: float


class SampleSize(NamedTuple):
    """What the criteria need to know of the data, as floats (...)."""

    nobs: Array
    df: Array
    """The residual df of the empty model."""
    variance: Array
    """The MSE of the full model, relative to the SSE of the empty one."""


class NextMove(NamedTuple):
    """The best move (...), and whether to make it."""

    term: Array
    taken: Array
    p_value: Array | None


def rule_of(direction: Any, criterion: Any, start: Any, enter: Any, remove: Any) -> StepRule:
    """Check the options, and fill in those that were left out."""
    choice(direction, "direction", get_args(Direction))
    starts = {"forward": ("empty",), "backward": ("full",), "mixed": ("empty", "full")}[direction]
    choice(start, "start", (None, *starts))
    given = {n: a for n, a in (("alpha_enter", enter), ("alpha_remove", remove)) if a is not None}
    criterion = ("p_value" if given else "bic") if criterion is None else criterion
    choice(criterion, "criterion", (*get_args(Criterion), "p_value"))
    for name, alpha in given.items():
        if not (isinstance(alpha, numbers.Real) and 0 < float(alpha) <= 1):
            raise ValueError(f"`{name}` must be a number above 0, up to 1; received {alpha!r}.")
        if criterion != "p_value":
            raise ValueError(
                f"`{name}` has no meaning with criterion={criterion!r}. Leave it out, or pass "
                "criterion='p_value'."
            )
    if direction == "mixed" and enter is not None and remove is not None and enter > remove:
        raise ValueError(
            f"`alpha_enter` ({enter}) must not exceed `alpha_remove` ({remove}), or a term could "
            "enter and leave for ever."
        )
    if enter is None:
        enter = min(_ALPHA_ENTER, remove) if direction == "mixed" and remove else _ALPHA_ENTER
    if remove is None:
        remove = max(_ALPHA_REMOVE, enter) if direction == "mixed" else _ALPHA_REMOVE
    adds, drops = direction != "backward", direction != "forward"
    full = (start or starts[0]) == "full"
    return StepRule(adds, drops, full, str(criterion), float(enter), float(remove))


def _earliest_best(
    scores: Array, allowed: Array, moves: Moves, model: CurrentModel
) -> tuple[Array, Array, Array]:
    """The first allowed term whose score is lowest up to rounding, that score, and its ceiling."""
    xp = namespace(scores)
    scores, eps = xp.where(allowed, scores, xp.inf), epsilon(xp, scores.dtype)
    leader = namespace(scores).argmin(scores, axis=-1)
    best, ratio = pick(scores, leader), pick(moves.ratio, leader)
    # A score moves with the square of an effect, so its error is the effect's error times its size.
    effect = (abs(ratio) / (1 + abs(ratio))) ** 0.5
    limit = ceiling = best + 4 * eps * abs(best) + eps**TIE_POWER * effect
    if model.floor is not None:
        # Near an exact fit, the noise in y is a large part of what is left.
        limit = limit + xp.sqrt(model.floor / model.sse * xp.clip(xp.expm1(-ratio), min=0))
    if moves.blur is not None:
        scores = scores - moves.blur * effect[..., None]
        limit = limit + pick(moves.blur, leader) * effect
    return first(scores <= limit[..., None]), best, ceiling


def _by_criterion(
    moves: Moves,
    mask: Array,
    allowed: Array,
    forced: Array,
    model: CurrentModel,
    sample: SampleSize,
    name: str,
) -> NextMove:
    xp, ratio = namespace(mask), moves.ratio
    one = xp.ones_like(ratio) if moves.df is None else moves.df
    change = xp.where(mask, -one, one)
    if name == "cp":
        variance = sample.variance
        if model.floor is not None:
            variance = xp.maximum(variance, model.floor)
        # The log ratio of SSE + 2σ²·rank, which is Cp in the units of the other scores.
        price, rank = (2 * variance / model.sse)[..., None], model.rank[..., None]
        growth = (xp.expm1(ratio) + change * price) / (1 + rank * price)
        after = (xp.exp(ratio) + (rank + change) * price) / (1 + rank * price)
        scores = xp.where(growth > -0.5, xp.log1p(growth), xp.log(after))
    elif name == "r2_adj":
        scores = ratio - xp.log1p(-change / (sample.df - model.rank)[..., None])
    else:
        penalty = (2 if name == "aic" else xp.log(sample.nobs)) / sample.nobs
        scores = ratio + change * penalty[..., None]
    term, best, ceiling = _earliest_best(scores, allowed, moves, model)
    # A move that only ties with staying is not made, or rounding could make it and then undo it.
    return NextMove(term, (ceiling < 0) | (forced & (best < xp.inf)), None)


def _by_p_value(
    moves: Moves,
    allowed: Array,
    forced: Array,
    model: CurrentModel,
    df: Array,
    alpha: float,
    adding: bool,
) -> NextMove:
    """The best move on one side, given the residual `df` before it."""
    xp = namespace(allowed)

    def passes(p: Array, forced: Array) -> Array:
        return p <= alpha if adding else (p > alpha) | forced

    # Terms are ranked by SSE wherever that gives the same order, since p-values underflow.
    if moves.df is None:
        term, best, _ = _earliest_best(moves.ratio, allowed, moves, model)
        df = df - 1 if adding else df
        p = t_tail(xp.sqrt(xp.expm1(abs(best)) * df), df)
        return NextMove(term, (best < xp.inf) & passes(p, forced), p)
    df = df[..., None] - moves.df if adding else df[..., None]
    log_p = f_log_tail(xp.expm1(xp.abs(moves.ratio)) * df / moves.df, moves.df, df)
    p = xp.exp(log_p)
    allowed = allowed & passes(p, forced[..., None])
    term, best, _ = _earliest_best(moves.ratio if adding else -log_p, allowed, moves, model)
    return NextMove(term, best < xp.inf, pick(p, term))


def choose(
    moves: Moves,
    mask: Array,
    free: Array,
    room: Array,
    model: CurrentModel,
    sample: SampleSize,
    rule: StepRule,
) -> NextMove:
    """The next move among the `free` terms, when there is `room` for that many more."""
    backend = backend_of(mask)
    xp, df, forced = backend.xp, sample.df - model.rank, room < 0
    grows = room > 0 if model.floor is None else (room > 0) & (model.sse > model.floor)
    outside, inside = free & ~mask & grows[..., None], free & mask
    if moves.df is not None:
        outside = outside & (moves.df > 0) & (moves.df < df[..., None])

    if rule.criterion != "p_value":
        allowed = (outside | inside if rule.drops else outside) if rule.adds else inside
        chosen = _by_criterion(moves, mask, allowed, forced, model, sample, rule.criterion)
    else:
        sides = [(outside, rule.alpha_enter, True)] * rule.adds
        sides += [(inside, rule.alpha_remove, False)] * rule.drops
        chosen, *later = (
            _by_p_value(moves, side, forced, model, df, alpha, adding)
            for side, alpha, adding in sides
        )
        for drop in later:
            chosen = _prefer(drop, chosen)
    if moves.df is None or not rule.drops:
        return chosen
    # As in R, a term that adds nothing to the rank leaves first, and the last such before others.
    idle = inside & (moves.df == 0)
    last = idle.shape[-1] - 1 - first(xp.flip(idle, axis=-1))
    untested = None if chosen.p_value is None else xp.full_like(chosen.p_value, xp.nan)
    return _prefer(NextMove(last, xp.any(idle, axis=-1), untested), chosen)


def _prefer(choice: NextMove, otherwise: NextMove) -> NextMove:
    return select(namespace(choice), choice.taken, choice, otherwise)
