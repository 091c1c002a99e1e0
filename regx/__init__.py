"""Multiple linear regression on NumPy, CuPy, JAX and PyTorch."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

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
from ._model.scan import scan
from ._model.scan_result import Scan
from ._model.stream import Accumulator, ols_stream
from ._model.warnings import RegxWarning
from ._report.combinations import Combinations
from ._report.effects import FirstStage, FixedEffects
from ._report.results import Anova, Influence, Prediction
from ._select.results import BestSubsets, Selection
from ._select.stepwise import stepwise
from ._select.subsets import best_subsets
from ._stored import _restore as _restore
from ._table import RegressionTable, table

if TYPE_CHECKING:
    from . import mc as mc
    from . import plot as plot
    from . import sklearn as sklearn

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


def __dir__() -> list[str]:
    return sorted([*__all__, *_ON_DEMAND, "__version__"])


def __getattr__(name: str) -> ModuleType:
    if name in _ON_DEMAND:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
