"""Opening the pickles of regx 0.1.0, which name the private classes of that release.

Each old name has a function here that builds today's object from the old one's contents. Pickle
makes the inner objects first, so what such a function receives has been converted already.
"""

from __future__ import annotations

import ast
import copyreg
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from ._backend import backend_of
from ._backend.passes import CrossProducts
from ._formula.chunks import Reader
from ._formula.contrasts import FactorCoding, NumericCoding
from ._formula.encoding import ColumnType, Encoding
from ._formula.evaluate import Expression
from ._formula.model_frame import depends_on_other_rows
from ._formula.model_matrix import TermPart
from ._formula.parse import Variable
from ._formula.values import Reach
from ._inference.covariance import parse
from ._inference.estimate import Estimate, Sandwich
from ._inference.hypotheses import FTest
from ._inference.residual_tests import ChiSquareTest
from ._inputs.columns import EXACT_INTEGERS, Column, to_float, union
from ._inputs.frames import RowOrigin
from ._inputs.layout import Layout, Term
from ._inputs.placement import template_of
from ._inputs.tokens import ALIAS
from ._model.fit import Fit
from ._model.stream import Accumulator
from ._report.results import Anova, Influence, Prediction
from ._select.candidates import FullModel
from ._select.hierarchy import Hierarchy
from ._select.results import BestSubsets, Path, PathStep, Selection, Steps
from ._select.selected_fit import SelectedFit
from ._solve.doubled import Doubled
from ._solve.extended import Scales
from ._solve.streaming import SufficientStats
from ._solve.types import Centre, CholeskyFactor, Projection, Rows, Shift, Solution
from ._sources.base import NoRows, WeightSummary
from ._sources.memory import InMemory
from ._sources.stream import Accumulated, RowCounts
from ._stored import _restore, stored

_old: dict[str, Any] = {}
"""What stands in for each old name while a pickle is read."""


def _tuple(name: str, build: Callable[..., Any]) -> None:
    """An old named tuple becomes `build(*fields)`."""
    _old[name] = type(name, (), {"__new__": lambda cls, *fields: build(*fields)})


def _object(name: str, build: Callable[..., Any] = SimpleNamespace) -> None:
    """An old dataclass or plain object becomes `build(**attributes)`, which must be no tuple.

    Pickle has made the object before it reads the attributes, so the object changes its class.
    """

    def become(self: Any, attributes: dict[str, Any]) -> None:
        new = build(**{k: v for k, v in attributes.items() if not k.startswith("_kept_")})
        vars(self).update(vars(new))
        if type(new) is not SimpleNamespace:
            self.__class__ = type(new)

    _old[name] = type(name, (), {"__setstate__": become})


# Solutions and fits

_tuple("_solve.problem.Rows", Rows)
_tuple("_solve.problem.Origin", Shift)
_tuple("_solve.problem.Factor", CholeskyFactor)
_tuple("_solve.problem.Projection", Projection)
_tuple("_solve.problem.Centre", Centre)
_tuple("_solve.problem.Solution", Solution)
_tuple("_inference.estimate.Sandwich", Sandwich)
_tuple("_inference.estimate.Estimate", Estimate)
_tuple("_inference.variation.LogWeights", lambda total: total[..., 0])
_tuple("_model.stored.Tally", WeightSummary)
_tuple("_inputs.layout.Term", Term)
_tuple("_inputs.layout.Layout", Layout)
_object("_inputs.origins.RowOrigin", RowOrigin)
_object("_inference.hypotheses.FTest", FTest)
_object("_inference.assumptions.ChiSquareTest", ChiSquareTest)
_object("_inference.prediction.Prediction", Prediction)
_object("_report.anova.Anova", Anova)
_object("_report.influence.Influence", Influence)


def _fit(
    _estimate: Estimate,
    _data: Rows | None,
    _marks: Any,
    _layout: Layout,
    _n_removed: int,
    _origin: RowOrigin | None,
    cov: str,
    lags: int | None,
    _tally: WeightSummary,
    _partitions: None,
) -> Fit:
    source: InMemory | NoRows
    if _data is None:
        to_numpy = backend_of(_estimate).to_numpy
        rows = to_numpy(_estimate.nobs) + to_numpy(_tally.incomplete)
        source = NoRows(_tally, int(np.max(rows, initial=0)))
    else:
        source = InMemory(_data, _marks, None if _marks is None else _estimate.solution)
    template = template_of(_estimate.solution.factor.R, _estimate.batch)
    covariance = parse(cov, () if cov == "cluster" else None, lags)
    return Fit(_estimate, source, _layout, template, _n_removed, _origin, covariance)


_old["_model.fit._restore"] = _fit


# Accumulators


def _counts(rows: int, removed: int, nobs: Any, incomplete: Any, log_weights: Any) -> RowCounts:
    logs = log_weights[..., 0] if np.ndim(log_weights) else log_weights
    return RowCounts(rows, removed, nobs, incomplete, logs)


def _accumulator(_reader: Any, _digest: Accumulated, _chunks: int) -> Accumulator:
    return _restore("Accumulator", 1, {"_reader": _reader, "_whole": _digest, "_chunks": _chunks})


_tuple("_solve.doubled.Doubled", Doubled)
_tuple("_solve.exact.Scales", Scales)
_tuple("_solve.gram.Moments", CrossProducts)
_tuple("_solve.totals.Totals", SufficientStats)
_tuple("_model.digest.Counts", _counts)
_tuple("_model.digest.Digest", Accumulated)
_object("_inputs.chunks.Reader", Reader)
_object("_model.stream.Accumulator", _accumulator)


# Formulas

_OLD_NEIGHBOURS = {"lag", "shift", "diff", "pct_change", "rolling", "cumsum"}
_OLD_FILLS = {"fillna", "ffill", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}


@stored("Expression of 0.1.0")
class _OldExpression(Expression):
    """A term that keeps the meaning with which it was fitted.

    It saw float64, dates in place of periods, and no index, and it was missing wherever a column
    was. That release could overlook that it read other rows, so that is checked at each use.
    """

    def evaluate(
        self, columns: Mapping[str, Column], index: Any, size: int, *, learning: bool
    ) -> Column:
        trial = Expression(self.variable, self.scope, dict(self.memory))
        given = {name: _old_column(columns[name]) for name in self.columns}
        result = trial.evaluate(given, None, size, learning=True)
        learned = " ".join(trial.memory.keys() - self.memory.keys())
        for code in sorted(self.memory, key=len, reverse=True):  # Arithmetic on these is no news.
            learned = learned.replace(code, "")
        if trial.reach > self.reach or ALIAS.search(learned):
            raise depends_on_other_rows(self.variable.name)
        fills = not self.words.isdisjoint(_OLD_FILLS)
        return result if fills else result.without(union(*(c.gaps() for c in given.values())))


def _old_column(column: Column) -> Column:
    if column.kind == "time":
        times = column.original
        times = times.to_timestamp() if hasattr(times, "to_timestamp") else times
        return column._replace(original=times.as_unit("us"))
    if column.kind != "number" or column.is_traced:
        return column
    is_id = (abs(column.on_host().values) >= EXACT_INTEGERS).any()
    return column if is_id else Column("number", to_float(column.values, wide=True))


def _old_calls(node: ast.AST) -> Iterator[ast.Call]:
    """The calls that involve a column, in the order in which they were numbered from 1."""
    is_call, leaves = isinstance(node, ast.Call), (ast.Lambda, ast.GeneratorExp)
    if isinstance(node, (*leaves, ast.ListComp, ast.DictComp, ast.SetComp)):
        return
    for child in ast.iter_child_nodes(node):
        yield from _old_calls(child)
    if is_call and ALIAS.search(ast.unparse(node)):
        yield node  # type: ignore[misc]


def _old_state(call: ast.Call, state: dict[str, Any]) -> dict[str, Any]:
    """What a transform learned, without what its arguments fix."""
    if "alpha" in state:
        return {key: [float(v[j]) for j in sorted(v)] for key, v in state.items()}
    if "ddof" in state:
        return {k: float(v) for k, v in state.items() if k != "ddof" and isinstance(v, np.floating)}
    if "cyclic" in state or "constraints" in state:
        return state
    keywords = {keyword.arg for keyword in call.keywords}
    if {"lower_bound", "upper_bound"} <= keywords and "df" not in keywords and len(call.args) == 1:
        return {}
    degree = next((k.value for k in call.keywords if k.arg == "degree"), None)
    knots = np.array(state["knots"], float)
    ends = min(np.sum(knots == knots[0]), np.sum(knots == knots[-1]))
    repeats = ast.literal_eval(degree) + 1 if isinstance(degree, ast.Constant) else ends
    return {"knots": knots[repeats - 1 : len(knots) - repeats + 1]}


def _expression(
    variable: Variable, scope: dict[str, Any], memory: dict[int, Any], portable: bool
) -> Expression:
    if variable.source is None:
        return Expression(variable)
    tree = ast.parse(variable.source, mode="eval")
    calls = dict(enumerate(_old_calls(tree), 1))
    for call in calls.values():  # NumPy took a further argument as the place for its result.
        name = ast.unparse(call.func).removeprefix("np.")
        function = np.minimum if name in ("pmin", "pmax") else getattr(np, name, None)
        if isinstance(function, np.ufunc) and name != "log" and name not in scope:
            del call.args[function.nin :]
    for node in ast.walk(tree):  # `2 & flag` was taken bit by bit.
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
            for side in (node.left, node.right):
                if isinstance(side, ast.Constant) and isinstance(side.value, int):
                    side.value &= 1
    kept = {}
    for number, value in memory.items():
        if not isinstance(value, dict):
            kept[ast.unparse(calls[number])] = value
        elif state := _old_state(calls[number], value):
            kept[f"state of {ast.unparse(calls[number])}"] = state
    old = _OldExpression(variable._replace(source=ast.unparse(tree)), scope, kept)
    window = Reach.ROW if old.words.isdisjoint(_OLD_NEIGHBOURS) else Reach.WINDOW
    old.reach = window if portable else Reach.ALL
    return old


def _encoding(originals: dict[str, Any], **fields: Any) -> Encoding:
    return Encoding(originals={k: ColumnType(*v) for k, v in originals.items()}, **fields)


_tuple("_inputs.formulas.Variable", Variable)
_tuple("_inputs.designs.Part", TermPart)
_tuple("_inputs.factors.Numeric", NumericCoding)
_tuple("_inputs.factors.Factor", FactorCoding)
_tuple("_inputs.scopes._Module", lambda name: _restore("Module", 1, {"name": name}))
_object("_inputs.expressions.Expression", _expression)
_object("_inputs.encoding.Encoding", _encoding)


# Selections


def _selected_fit(fields: dict[str, Any]) -> SelectedFit:
    own = {name: fields.pop(name) for name in ("_candidates", "_columns")}
    parent, columns = fields.pop("_source"), fields.pop("_in_source")
    if parent is not None:  # It shared the rows of the fit from which it was selected.
        own["_source"] = parent._source.take(columns)
    return SelectedFit._of(_fit(**fields), **own)


def _selection(_pool: FullModel, converged: Any, _structure: Hierarchy, **others: Any) -> Selection:
    others.pop("_made", None)
    return Selection(_pool, _converged=converged, _hierarchy=_structure, **others)


def _best_subsets(_pool: FullModel, _structure: Hierarchy, **others: Any) -> BestSubsets:
    return BestSubsets(_pool, _hierarchy=_structure, **others)


_tuple("_select.terms.Structure", Hierarchy)
_tuple("_select.walk.Steps", Steps)
_tuple("_select.path.Step", PathStep)
_object("_select.path.Path", Path)
_object("_select.pool.Pool", FullModel)
_object("_select.selection.Selection", _selection)
_object("_select.ranking.BestSubsets", _best_subsets)
_old["_select.chosen._restore"] = _selected_fit


def _reconstruct(cls: type, base: type, fields: Any) -> Any:
    """How protocols 0 and 1 make an object."""
    if cls not in _old.values():
        return copyreg._reconstructor(cls, base, fields)  # type: ignore[attr-defined]
    return cls(*fields) if base is tuple else cls()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "_reconstructor" and module in ("copyreg", "copy_reg"):
            return _reconstruct
        old = _old.get(f"{module}.{name}"[len("regx.") :]) if module.startswith("regx.") else None
        return old or super().find_class(module, name)


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Open a pickled fit, selection, best-subsets result or accumulator, from any release of regx.

    Pickles written by regx 0.1.0 need this function. Later ones also open with ``pickle.load``.
    A pickle can run any code when it is opened, so load only files from a source that you trust.

    Parameters
    ----------
    path
        The name of the file, or a file that is open for reading bytes. It may also hold a list
        or a dict of such results.

    Examples
    --------
    >>> import io, pickle, regx
    >>> file = io.BytesIO(pickle.dumps(regx.ols([1, 2, 3], [2.0, 4.1, 5.9])))
    >>> regx.load(file).coef.round(2)
    array([0.1 , 1.95])
    """
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return load(file)
    try:
        return _Unpickler(path).load()
    except (pickle.UnpicklingError, EOFError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{getattr(path, 'name', 'The file')} is not a complete pickle ({error}). To open a "
            "saved simulation study, use regx.mc.load."
        ) from error
