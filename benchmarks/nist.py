"""Correct digits on NIST's linear problems: `python -m benchmarks.nist DATA_FOLDER`. Needs R."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression
from statsmodels.regression.linear_model import OLS

import regx
from tests.problems import digits, nist, truth

from .peers import with_ones

# Hexadecimal text carries the numbers to R and back without rounding.
R_FIT = """
data <- as.matrix(read.table(file("stdin"), colClasses = "numeric"))
fit <- lm(data[, 1] ~ {intercept} + data[, -1])
cat(sub("NA", "nan", sprintf("%a", c(coef(fit), suppressWarnings(sqrt(diag(vcov(fit))))))))
"""


def limit(X, y, intercept):
    return truth(X, y, intercept=intercept)[:2]


def ours(X, y, intercept):
    fit = regx.ols(X, y, intercept=intercept)
    return fit.coef, fit.std_err


def r(X, y, intercept):
    text = "".join(" ".join(map(float.hex, row)) + "\n" for row in np.column_stack([y, X]).tolist())
    command = ["Rscript", "-e", R_FIT.format(intercept=int(intercept)).strip().replace("\n", ";")]
    output = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return np.reshape([*map(float.fromhex, output.split())], (2, -1))


def statsmodels(X, y, intercept):
    fit = OLS(y, with_ones(X) if intercept else X).fit()
    return fit.params, fit.bse


def scikit_learn(X, y, intercept):
    fit = LinearRegression(fit_intercept=intercept).fit(X, y)
    return np.append([fit.intercept_] * intercept, fit.coef_), None


METHODS = {"limit": limit, "regx": ours, "R": r, "statsmodels": statsmodels}
METHODS["scikit-learn"] = scikit_learn


def main(folder):
    print(f"| problem | {' | '.join(METHODS)} |\n{'|---' * (len(METHODS) + 1)}|")
    scores = []
    for name, X, y, intercept, certified in nist(folder):
        answers = [method(X, y, intercept) for method in METHODS.values()]
        scores.append([max(0, digits(coef, certified["estimates"])) for coef, _ in answers])
        cells = [
            f"{score:.1f}"
            + ("" if se is None else f" ({max(0, digits(se, certified['standard_errors'])):.1f})")
            for score, (_, se) in zip(scores[-1], answers, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"| mean | {' | '.join(f'{mean:.1f}' for mean in np.mean(scores, axis=0))} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
