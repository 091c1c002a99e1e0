"""Selection beside R's step() and leaps."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import regx
from regx import mc
from regx._distributions import t_tail

from .harness import Row, best_time, measure

_SCRIPT = """
d <- matrix(readBin("{path}", "double", {n} * ({k} + 1)), {n}, byrow = TRUE)
X <- d[, 1:{k}]; y <- d[, {k} + 1]; colnames(X) <- paste0("x", 1:{k})
frame <- data.frame(X, y); full <- reformulate(colnames(X), "y")
invisible(loadNamespace("leaps"))
times <- c()
while (sum(times) < 1) {{
  start <- Sys.time(); result <- {work}
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
cat(jsonlite::toJSON(list(min(times), {answer}), digits = NA))
"""

_LOOP = """for (i in 1:20) {
  X <- matrix(rnorm(400), 50, dimnames = list(NULL, paste0("x", 1:8)))
  frame <- data.frame(X, y = X[, 1] + X[, 2] / 2 + X[, 3] / 4 + rnorm(50))
  step(lm(y ~ 1, frame), full, direction = "both", trace = 0)
}"""


def in_r(X, y, work, answer="0"):
    """The best seconds that R takes over `work`, and the `answer` that it finds in `result`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.c_[X, y].tofile(path)
        script = _SCRIPT.format(path=path, n=len(y), k=X.shape[1], work=work, answer=answer)
        output = subprocess.run(
            ["Rscript", "-"], input=script, capture_output=True, text=True, check=True
        )
    (seconds,), found = json.loads(output.stdout)
    return seconds, found


def sparse(n, k, correlation=0.0):
    """k predictors whose neighbours have this correlation. The five true ones come first, which
    suits leaps: it is several times slower when they are spread out.
    """
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, k))
    for j in range(1, k if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    return X, X[:, :5].sum(axis=1) + rng.normal(size=n)


def forward(n, k):
    X, y = sparse(n, k)

    def whole():
        return regx.stepwise(X, y, alpha_enter=1).path.ss_residual

    work = f'leaps::regsubsets(X, y, nvmax = {k}, method = "forward")'
    theirs, sse = in_r(X, y, work, "result$rss[-1]")
    cost, agrees = measure(whole, design=X), np.allclose(whole(), sse, rtol=1e-10)
    yield Row(f"whole forward path, {n:,} × {k}", cost, "leaps", theirs, 4, agrees=agrees)

    def by_bic():
        return regx.stepwise(X, y).fit.ss_residual

    work = f'step(lm(y ~ 1, frame), full, direction = "forward", k = log({n}), trace = 0)'
    theirs, sse = in_r(X, y, work, "deviance(result)")
    cost, agrees = measure(by_bic, design=X), np.allclose(by_bic(), sse, rtol=1e-10)
    yield Row(f"forward by BIC, {n:,} × {k}", cost, "R step", theirs, 100, agrees=agrees)


def subsets(k, correlation, most, target):
    X, y = sparse(1000, k, correlation)

    def ours():
        return regx.best_subsets(X, y, max_terms=most, progress=False).ss_residual

    theirs, sse = in_r(X, y, f"leaps::regsubsets(X, y, nvmax = {most})", "summary(result)$rss")
    work = f"best subsets up to {most} of {k}, correlation {correlation}"
    return Row(
        work, measure(ours), "leaps", theirs, target, agrees=np.allclose(ours(), sse, rtol=1e-10)
    )


def trial(key):
    draws = mc.normal(key, (50, 9))
    X = draws[:, :8]
    y = X[:, 0] + X[:, 1] / 2 + X[:, 2] / 4 + draws[:, 8]
    return {"mask": regx.stepwise(X, y, direction="mixed", criterion="aic").mask}


def simulated(reps):
    ours = measure(lambda: mc.simulate(trial, reps=reps, seed=0, progress=False)).per(reps)
    theirs = in_r(*sparse(50, 8), _LOOP)[0] / 20
    return Row("a replicate of mixed selection, 50 × 8", ours, "R step", theirs, 1000)


def wide(n, k):
    X, y = sparse(n, k)

    def ours():
        return regx.stepwise(X, y, alpha_enter=1, max_terms=20).fit.coef

    cost = measure(ours)
    note = f"{cost.seconds:.2f} s"
    work = f"memory of 20 forward steps, {n} × {k:,}"
    return Row(work, cost.memory / 1e6, "X itself", X.nbytes / 1e6, 1 / 3, "MB", note=note)


def companions():
    """Adjusted p-values, the p-values of a batch, and the estimator for scikit-learn."""
    from scipy import special
    from sklearn.linear_model import LinearRegression
    from statsmodels.stats.multitest import multipletests

    rng = np.random.default_rng(0)
    p, t, df = rng.random(10**6), rng.normal(size=(10**5, 5)), np.full((10**5, 1), 95)
    X, y = sparse(50_000, 30)
    for work, ours, peer, theirs in [
        (
            "Benjamini-Hochberg for 1,000,000 tests",
            lambda: regx.adjust(p, "BH"),
            "statsmodels",
            lambda: multipletests(p, method="fdr_bh")[1],
        ),
        ("500,000 t tails", lambda: t_tail(t, df), "SciPy", lambda: 2 * special.stdtr(df, -abs(t))),
        (
            "regx.sklearn.LinearRegression, 50,000 × 30",
            lambda: regx.sklearn.LinearRegression().fit(X, y).coef_,
            "scikit-learn",
            lambda: LinearRegression().fit(X, y).coef_,
        ),
    ]:
        cost, agrees = measure(ours, 0.3), np.allclose(ours(), theirs(), rtol=1e-9)
        yield Row(work, cost, peer, best_time(theirs, 0.3), agrees=agrees)


def run(quick=False):
    yield from forward(10_000, 100)
    k = 32 if quick else 40
    for correlation in (0, 0.8):
        yield subsets(k, correlation, k, None if quick else 2)
    if not quick:
        for k, correlation, most in [(40, 0, 8), (26, 0.5, 26), (20, 0, 20), (10, 0, 10)]:
            yield subsets(k, correlation, most, 1)
    yield from companions()
    yield simulated(20_000 if quick else 100_000)
    yield wide(200 if quick else 500, 20_000)
