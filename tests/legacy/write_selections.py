"""Writes selections as regx 0.1.0 pickled them, and the results that they had then.

Usage, with regx 0.1.0 installed: python tests/legacy/write_selections.py
"""

import json
import pickle
from pathlib import Path

import numpy as np

import regx

FOLDER = Path(__file__).parent / "selections"
X = np.sin(np.arange(1.0, 97) ** 2).reshape(24, 4)
Y = np.cos(np.arange(48.0) ** 2).reshape(2, 24) / 2 + [X[:, 1] - X[:, 3], 2 * X[:, 0]]
WIDE = np.sin(np.arange(1.0, 121) ** 2).reshape(8, 15)
COPIED = np.c_[X, X[:, 1]]
DATA = {"y": Y[0], "g": np.resize([*"abc"], 24), "u": X[:, 0], "v": X[:, 1], "w": X[:, 3]}
FORMULA = "y ~ g + u + poly(v, 2) + w + g:u"
NEW = {"formula": DATA, "formula_fit": DATA, "best_formula": DATA, "copied": COPIED}
NEW |= {"wide": WIDE, "wide_batch": WIDE}


def selections():
    import jax

    jax.config.update("jax_enable_x64", True)
    used = regx.stepwise(X, Y[0], direction="mixed", alpha_enter=0.2, weights=2 + X[:, 2])
    assert used.mask.any(), used.fit  # It now holds what it has computed.
    return {
        "arrays": used,
        "formula": regx.stepwise(FORMULA, DATA, direction="backward", keep="u"),
        "batch": regx.stepwise(X, Y, criterion="aic"),
        "copied": regx.stepwise(COPIED, Y[0], direction="backward"),
        "wide": regx.stepwise(WIDE, 3 * WIDE[:, 11] + Y[0, :8], max_terms=2),
        "wide_batch": regx.stepwise(WIDE, Y[:, :8], max_terms=2),
        "jax": regx.stepwise(jax.numpy.asarray(X), jax.numpy.asarray(Y[0])),
        "stream": regx.stepwise(regx.ols_stream([(X[:9], Y[0, :9]), (X[9:], Y[0, 9:])])),
        "formula_fit": regx.stepwise(FORMULA, DATA).fit.with_cov("HC3"),
        "twice_fit": regx.stepwise(regx.stepwise(X, Y[0], keep=2).fit).fit,
        "batch_fit": regx.stepwise(X, Y).fit,
        "best": regx.best_subsets(X, Y[0]),
        "best_formula": regx.best_subsets(FORMULA, DATA, keep="w"),
        "best_batch": regx.best_subsets(X, Y, max_terms=3),
        "best_selected": regx.best_subsets(X, Y[0]).select("cp"),
        "path": used.path,
    }


def results(name, result):
    """What a user can get from each kind of result."""
    if name == "jax":  # Each further result would cost a compilation.
        return {"mask": result.mask, "converged": result.converged, "move": result.path.move}
    if isinstance(result, regx.BestSubsets):
        own = {key: getattr(result, key) for key in ("masks", "ss_residual", "cp", "bic")}
        return own | results(name, result.select("aic").fit)
    if isinstance(result, regx.Selection):
        path = {} if name.startswith("best") else results(name, result.path)
        return (
            {"mask": result.mask, "converged": result.converged} | path | results(name, result.fit)
        )
    if not isinstance(result, regx.Fit):
        return {key: getattr(result, key) for key in ("move", "criterion", "ss_residual", "start")}
    own = {key: getattr(result, key) for key in ("coef", "std_err", "aic")}
    own["upper"] = result.predict(NEW.get(name, X.tolist()), "confidence").upper[..., :3]
    return own if name == "stream" else own | {"residuals": result.residuals[..., :3]}


if __name__ == "__main__":
    assert regx.__version__ == "0.1.0"
    expected = {}
    for name, result in selections().items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(result))
        expected[name] = {key: np.asarray(v).tolist() for key, v in results(name, result).items()}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
