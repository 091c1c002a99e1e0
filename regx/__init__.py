"""Multiple linear regression on NumPy, CuPy, JAX and PyTorch."""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from ._stored import _restore as _restore
from ._stored import before_restoring

if TYPE_CHECKING:
    from . import mc as mc
    from . import plot as plot
    from . import sklearn as sklearn
    from ._inference.hypotheses import FTest
    from ._inference.residual_tests import ChiSquareTest
    from ._inference.status import Status
    from ._legacy import load
    from ._model.adjust import adjust
    from ._model.compare import compare
    from ._model.fit import Fit
    from ._model.iv import iv
    from ._model.ols import ols
    from ._model.rolling import rolling
    from ._model.scan import Scan, scan
    from ._model.stream import Accumulator, ols_stream
    from ._model.warnings import RegxWarning
    from ._report.effects import FirstStage, FixedEffects
    from ._report.results import Anova, Combinations, Influence, Prediction
    from ._select.results import BestSubsets, Selection
    from ._select.stepwise import stepwise
    from ._select.subsets import best_subsets
    from ._table import RegressionTable, table

__version__ = "0.2.0"

__all__ = [
    "Accumulator",
    "Anova",
    "BestSubsets",
    "ChiSquareTest",
    "Combinations",
    "FTest",
    "FirstStage",
    "Fit",
    "FixedEffects",
    "Influence",
    "Prediction",
    "RegressionTable",
    "RegxWarning",
    "Scan",
    "Selection",
    "Status",
    "adjust",
    "best_subsets",
    "compare",
    "iv",
    "load",
    "ols",
    "ols_stream",
    "rolling",
    "scan",
    "stepwise",
    "table",
]

_ON_DEMAND = ("mc", "plot", "sklearn")
"""These load JAX, matplotlib and scikit-learn, which take most of a second."""

_HOMES = {
    "Accumulator": "._model.stream",
    "Anova": "._report.results",
    "BestSubsets": "._select.results",
    "ChiSquareTest": "._inference.residual_tests",
    "Combinations": "._report.results",
    "FTest": "._inference.hypotheses",
    "FirstStage": "._report.effects",
    "Fit": "._model.fit",
    "FixedEffects": "._report.effects",
    "Influence": "._report.results",
    "Prediction": "._report.results",
    "RegressionTable": "._table",
    "RegxWarning": "._model.warnings",
    "Scan": "._model.scan",
    "Selection": "._select.results",
    "Status": "._inference.status",
    "adjust": "._model.adjust",
    "best_subsets": "._select.subsets",
    "compare": "._model.compare",
    "iv": "._model.iv",
    "load": "._legacy",
    "ols": "._model.ols",
    "ols_stream": "._model.stream",
    "rolling": "._model.rolling",
    "scan": "._model.scan",
    "stepwise": "._select.stepwise",
    "table": "._table",
}
"""The module of each public name. It is imported on first use, since few programs need them all."""


def __dir__() -> list[str]:
    return sorted([*__all__, *_ON_DEMAND, "__version__"])


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        value = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return globals().setdefault(name, value)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@functools.cache
def _register_stored_classes() -> None:
    for module in _HOMES.values():
        importlib.import_module(module, __name__)


before_restoring.append(_register_stored_classes)
