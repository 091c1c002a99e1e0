"""Writes windows.json: statsmodels' RollingWLS. Usage: python tests/reference/windows.py"""

import json
from pathlib import Path

import numpy as np


def main():
    from statsmodels.regression.rolling import RollingOLS, RollingWLS

    rng = np.random.default_rng(1)
    X, w = rng.standard_normal((30, 2)).round(3), rng.uniform(0.5, 2, 30).round(2)
    y = (X @ [1, -2] + rng.standard_normal(30)).round(3)
    y[17] = np.nan
    D = np.column_stack([np.ones(30), X])
    fits = {
        "moving": RollingOLS(y, D, 10).fit(),
        "weighted": RollingWLS(y, D, 10, weights=w).fit(),
        "expanding": RollingOLS(y, D, 30, min_nobs=5, expanding=True).fit(),
        "HC0": RollingOLS(y, D, 10).fit(cov_type="HC0"),
    }
    answers = {"X": X.tolist(), "y": y.tolist(), "w": w.tolist()}
    for name, fit in fits.items():
        answers[name] = {"coef": fit.params.tolist(), "std_err": fit.bse.tolist()}
    Path(__file__).with_suffix(".json").write_text(json.dumps(answers).replace("NaN", "null"))


if __name__ == "__main__":
    main()
