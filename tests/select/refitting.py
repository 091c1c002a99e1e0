"""Selection the slow way, by refitting every model, and data to try it on."""

import functools
import itertools
from decimal import Decimal, localcontext

import numpy as np
from scipy import special

LETTERS = np.array(list("abcd"))


def noisy(seed, n=40, k=6, batch=()):
    """Correlated predictors, of which about half have small effects."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*batch, n, k)) @ (np.eye(k) + 0.6 * rng.normal(size=(k, k)))
    beta = rng.normal(size=k) * (rng.random(k) < 0.6) * 0.4
    return X, X @ beta + rng.normal(size=(*batch, n))


class Refits:
    """The models made of some `groups` of columns. `needs` maps a term to those it contains."""

    def __init__(self, X, y, groups=None, needs=None, weights=None, intercept=True, exact=False):
        self.groups = groups or [[j] for j in range(X.shape[1])]
        self.needs, self.exact = needs or {}, exact
        root = np.ones(len(y)) if weights is None else np.sqrt(weights)
        self.X, self.y, self.n = X * root[:, None], y * root, np.count_nonzero(root)
        self.constant = root[:, None][:, : int(intercept)]
        self.design = np.c_[self.constant, self.X]
        self.terms = range(len(self.groups))
        self.fit = functools.cache(self._fit)

    def _fit(self, model):
        """SSE and rank."""
        lead = self.constant.shape[1]
        columns = [*range(lead), *(lead + j for t in model for j in self.groups[t])]
        if self.exact:
            with localcontext(prec=80):
                return self._exact_sse(columns), len(columns)
        D = self.design[:, columns]
        coef, _, rank, _ = np.linalg.lstsq(D, self.y, rcond=1e-11)
        return np.sum((self.y - D @ coef) ** 2), rank

    @functools.cached_property
    def _products(self):
        """The cross products of the design and y, to 80 digits."""
        data = np.vectorize(Decimal)(np.c_[self.design, self.y])
        return data.T @ data

    def _exact_sse(self, columns):
        """What Gaussian elimination of these columns leaves of y'y."""
        order = [*columns, -1]
        left = self._products[np.ix_(order, order)]
        while len(left) > 1:
            left = left[1:, 1:] - np.outer(left[1:, 0] / left[0, 0], left[0, 1:])
        return float(left[0, 0])

    def valid(self, model):
        return all(set(self.needs.get(term, ())) <= model for term in model)

    def score(self, model, criterion):
        (sse, rank), n = self.fit(model), self.n
        if criterion == "cp":
            full, full_rank = self.fit(frozenset(self.terms))
            return sse / full * (n - full_rank) + 2 * rank
        if criterion == "r2_adj":
            return np.log(sse / (n - rank))
        return n * np.log(sse) + rank * (2 if criterion == "aic" else np.log(n))

    def p_value(self, small, large):
        (sse0, rank0), (sse, rank) = self.fit(small), self.fit(large)
        q, df = rank - rank0, self.n - rank
        return special.fdtrc(q, df, max(sse0 - sse, 0) / q / (sse / df))

    def path(self, direction, criterion, enter=0.05, remove=0.1, keep=(), most=np.inf):
        """The moves, as the term's position from 1, negated for a drop."""
        model, moves = frozenset(self.terms if direction == "backward" else keep), []
        seen = set()
        while True:
            seen.add(model)
            rank = self.fit(model)[1]
            free = [t for t in self.terms if t not in keep and self.valid(model ^ {t})]
            free = [t for t in free if model ^ {t} not in seen]
            drops = [t for t in free if t in model and direction != "forward"]
            adds = [t for t in free if t not in model and direction != "backward"]
            adds = [
                t for t in adds if rank < self.fit(model | {t})[1] < self.n and len(model) < most
            ]
            if idle := [t for t in drops if self.fit(model - {t})[1] == rank]:
                scores = {idle[-1]: 0}
            elif criterion == "p_value":
                scores = {t: -self.p_value(model - {t}, model) for t in drops}
                scores = {t: s for t, s in scores.items() if -s > remove or len(model) > most} or {
                    t: np.log(self.fit(model | {t})[0])
                    for t in adds
                    if self.p_value(model, model | {t}) <= enter
                }
            else:
                bar = np.inf if len(model) > most else self.score(model, criterion)
                scores = {t: self.score(model ^ {t}, criterion) for t in sorted(adds + drops)}
                scores = {t: s for t, s in scores.items() if s < bar}
            if not scores:
                return moves
            term = next(t for t, s in scores.items() if s <= min(scores.values()) + 1e-10)
            moves.append(-term - 1 if term in model else term + 1)
            model ^= {term}

    def least_sse(self, keep=()):
        """For each size from 1; NaN where there is no model."""

        def best(size):
            models = map(frozenset, itertools.combinations(self.terms, size))
            allowed = (m for m in models if self.valid(m) and set(keep) <= m)
            return min((self.fit(m)[0] for m in allowed), default=np.nan)

        return [best(size + 1) for size in self.terms]


@functools.cache
def with_factors(seed, n=60, nested=False):
    """A formula, its data and its `Refits`. If `nested`, some columns of terms are redundant."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.arange(n) % 4)
    h = np.where(g < 2, 0, rng.integers(1, 3, n)) if nested else rng.permutation(np.arange(n) % 3)
    x, z = rng.normal(size=(2, n))
    G, H = np.eye(4)[g][:, 1:], np.eye(3)[h][:, 1:]
    blocks = [G, H, x[:, None], z[:, None], G * x[:, None], (x * z)[:, None]]
    y = sum(b @ rng.normal(size=b.shape[1]) * 0.5 * rng.integers(2) for b in blocks)
    y = y + rng.normal(size=n)
    ends = np.cumsum([b.shape[1] for b in blocks])
    groups = [list(range(end - b.shape[1], end)) for end, b in zip(ends, blocks, strict=True)]
    data = {"y": y, "g": LETTERS[g], "h": LETTERS[h], "x": x, "z": z}
    refits = Refits(np.hstack(blocks), y, groups, {4: [0, 2], 5: [2, 3]})
    return "y ~ g + h + x + z + g:x + x:z", data, refits
