"""Which of a model's input columns are categories: those that reach an encoder as they are.

A booster that splits on categories counts as an encoder.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.utils._set_output import _get_output_config

from standoff._core.errors import Unsupported
from standoff._domains.space import Categories, Space, Speller
from standoff._domains.table import Table
from standoff._families.onnx_ml.model import OnnxTable
from standoff._families.onnx_ml.read import onnx_categories
from standoff._families.trees.read.boosters import column_count, reads_absent_as_missing
from standoff._families.trees.read.catboost.categories import OTHER, known_categories, spellers_of
from standoff._families.trees.read.catboost.models import is_catboost, stored_in
from standoff._families.trees.read.native import (
    categorical_dtypes,
    has_native_categories,
    native_categories,
)
from standoff._preprocess.steps import (
    ENCODERS,
    branch_input,
    branches,
    classifiers,
    flattened,
    imputed,
    selected,
    unwrapped,
)
from standoff._preprocess.tracing.cells import Untraceable
from standoff._preprocess.tracing.trace import copied_input, in_order, is_traceable, trace

_MOST_CATEGORIES = 200  # a column with more holds names or free text, and is left as it is
_CHANGED = -1  # in place of the input column that a feature is a copy of
_ROWS_TRIED = 32

Run = Callable[[Any], Any]  # from the table's rows to what a step is given


def categories_of(model: Any, table: Table | None = None) -> dict[int, Categories]:
    """Return what the model knows of each categorical column, by its position.

    With no table, a booster is taken to get by name the categories that it knows by name.
    """
    if isinstance(model, OnnxTable):
        return onnx_categories(model)
    trace = _Trace(table)
    try:
        trace.through_model(model, np.arange(_width(model, table)))
    except Unsupported:
        return {}
    return {
        k: Categories(
            np.concatenate(known),
            tuple(trace.marks.get(k, ())),
            trace.spellers.get(k),
            k in trace.partial,
            k in trace.open,
        )
        for k, known in trace.known.items()
    }


def _width(model: Any, table: Table | None) -> int:
    """A pipeline that starts with "passthrough" does not tell its width, but a later part does."""
    steps, classifier = unwrapped(model)
    first = next(flattened(steps), classifier)
    width = column_count(model) or column_count(first) or 0
    if not width and table is not None:  # a step of the user's own need not tell its width
        is_traced = any(is_traceable(step) for own, _ in classifiers(model) for step in own)
        return len(table.all_columns) * is_traced
    return width if table is None or width == len(table.all_columns) else 0


def _as_objects(known: np.ndarray) -> np.ndarray:
    """NumPy alone would turn dates into whole numbers."""
    return np.asarray(pd.Index(known).astype(object) if known.dtype.kind in "mM" else known, object)


def _as_written(options: list[list[str]]) -> list[tuple[str | None, bool]]:
    return [(None, True)] * len(options)


def _listed(column: pd.Series) -> np.ndarray:
    """Return the values in a column, and any others that its dtype lists."""
    is_listed = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.cat.categories if is_listed else column.dropna().drop_duplicates()
    return np.fromiter(values.tolist(), object)


def _hands_on_frames(step: Any) -> bool:
    return bool(_get_output_config("transform", step)["dense"] == "pandas")


def _unchanged(rows: Any) -> Any:
    return rows


def _after(steps: list[Any], run: Run, rows: Any) -> Any:
    return reduce(lambda own, step: step.transform(own), steps, run(rows))


def _in_branch(step: Any, part: Any, columns: Any, run: Run, rows: Any) -> Any:
    return branch_input(step, part, run(rows), columns)


class _Trace:
    def __init__(self, table: Table | None) -> None:
        self.categorical = None if table is None else categorical_dtypes(table.data)
        self.table = table
        self.known: dict[int, list[np.ndarray]] = {}
        self.spellers: dict[int, Speller] = {}
        self.partial: set[int] = set()
        self.open: set[int] = set()  # these also reach something that may tell any values apart
        self.marks: dict[int, list[Any]] = {}

    def through_model(self, model: Any, columns: np.ndarray) -> None:
        traced: dict[tuple[int, ...], np.ndarray | None] = {}  # a forest's trees share their steps
        for steps, classifier in classifiers(model):
            if (key := tuple(map(id, steps))) not in traced:
                traced[key] = self.through(steps, columns)
            if (sources := traced[key]) is None:
                continue
            if is_catboost(classifier):
                self._into_catboost(classifier, sources)
            elif has_native_categories(classifier):
                self._into_booster(classifier, steps, sources)
            else:
                self.open.update(sources.tolist())

    def _into_booster(self, model: Any, steps: list[Any], sources: np.ndarray) -> None:
        categorical = self.categorical
        if categorical is not None and any(map(is_traceable, steps)):
            categorical = categorical_dtypes(self._sample(partial(_after, steps, _unchanged)))
        elif categorical is not None:
            kept = categorical if all(map(_hands_on_frames, steps)) else {}
            categorical = {k: kept[at] for k, at in enumerate(sources.tolist()) if at in kept}
        for feature, (known, recoded) in native_categories(model, categorical).items():
            if (column := int(sources[feature])) != _CHANGED:
                self.known.setdefault(column, []).append(np.asarray(known, object))
                self.partial |= set() if recoded else {column}

    def _into_catboost(self, model: Any, sources: np.ndarray) -> None:
        """It stores no names, so those come from the table."""
        features = [k for k in model.get_cat_feature_indices() if k < len(sources)]
        columns = {k: int(sources[k]) for k in features if sources[k] != _CHANGED}
        if not columns:
            return
        known = dict.fromkeys(columns, np.empty(0, object))
        if self.table is None:
            spellers: dict[int, Speller] = dict.fromkeys(columns, _as_written)
            with suppress(Unsupported):
                spellers = spellers_of(stored_in(model))
            self.spellers |= {column: spellers[k] for k, column in columns.items()}
        else:
            table = self.table.with_categories(list(columns.values()))
            known = {k: _listed(table.column(column)) for k, column in columns.items()}
            marks = {k: self.marks.get(column, ()) for k, column in columns.items()}
            with suppress(Unsupported):  # its reader says so too, and an attack can use these
                known = known_categories(stored_in(model), known, marks)
        for feature, column in columns.items():
            self.known.setdefault(column, []).append(known[feature])
            self.partial.add(column)

    def through(
        self, steps: list[Any], sources: np.ndarray | None, run: Run = _unchanged
    ) -> np.ndarray | None:
        """Follow the input columns through some steps. None stands for all changed."""
        for step in flattened(steps):
            if sources is None or len(sources) == 0:
                return None
            sources, run = self._step(step, sources, run), partial(_after, [step], run)
        return sources

    def _sample(self, run: Run) -> Any:
        """Return what some steps make of the first row that they take, or None."""
        for row in range(0 if self.table is None else min(len(self.table), _ROWS_TRIED)):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                return run(cast(Table, self.table).own_rows(np.array([row])))
        return None

    def _traced(self, step: Any, sources: np.ndarray, run: Run) -> np.ndarray | None:
        """Text that a step looks at may take the values in `X`, and those it is compared with.

        Unless a dict maps it, one more value stands for all those that it is not compared with.
        """
        try:
            outputs = trace(step, self._sample(run)).outputs
        except Untraceable:
            self.open.update(sources.tolist())
            return None
        table, columns = cast(Table, self.table), dict[Any, int]()
        text = {*range(len(table.all_columns))} - {*table.numeric.tolist()}
        compared, mapped = dict[int, set[Any]](), set[int]()
        for each in in_order(outputs):
            own = [columns[part] for part in each.operands]
            columns[each] = _CHANGED if (k := copied_input(each)) is None else int(sources[k])
            for column in text.intersection(own) if k is None else ():
                named = [part.value for part in each.operands if part.op == "constant"]
                known = [*table.column(column).dropna().unique(), *named * (each.op != "where")]
                self.known.setdefault(column, []).append(np.array(known, object))
                is_test = each.op in ("equal", "not_equal") and bool(named)
                self.open |= set() if is_test or each.op in ("isnan", "where") else {column}
                columns[each] = column if each.op == "where" else _CHANGED  # as an imputer does
                if each.op != "where":
                    compared.setdefault(column, set()).update(named)
            otherwise = each.operands[2] if each.op == "where" else each
            if otherwise is not each and otherwise.op == "constant" and pd.isna(otherwise.value):
                mapped.update(columns[part] for part in each.operands[0].operands)
        for column in (k for k, named in compared.items() if named and k not in mapped):
            self.partial.add(column)
            seen = {*table.column(column).dropna()}
            if seen <= compared[column] and all(isinstance(value, str) for value in seen):
                self.known[column].append(np.array([OTHER], object))
        return np.array([columns[each] for each in outputs], int)

    def _step(self, step: Any, sources: np.ndarray, run: Run) -> np.ndarray | None:
        if is_traceable(step) and not isinstance(getattr(step, "func", None), np.ufunc):
            return self._traced(step, sources, run)
        if (parts := branches(step)) is not None:
            outputs = [
                self.through([part], sources[at], partial(_in_branch, step, part, at, run))
                for part, at, _ in parts
            ]
            if not hasattr(step, "output_indices_"):
                self.open.update(k for own in outputs if own is not None for k in own.tolist())
                return None
            places = [at for at in step.output_indices_.values() if at.stop > at.start]
            joined = np.full(max((at.stop for at in places), default=0), _CHANGED)
            kept = [output for output in outputs if output is None or len(output)]
            for at, output in zip(places, kept, strict=False):
                joined[at] = _CHANGED if output is None else output
            return joined
        if type(step) is SimpleImputer:
            for column in sources.tolist():
                self.marks.setdefault(column, []).append(step.missing_values)
            flags = len(step.indicator_.features_) if step.add_indicator else 0
            return np.append(sources[imputed(step)], np.full(flags, _CHANGED))
        if isinstance(step, ENCODERS):
            for column, known in zip(sources.tolist(), step.categories_, strict=True):
                if column != _CHANGED:
                    self.known.setdefault(column, []).append(_as_objects(known))
            return None
        if (columns := selected(step)) is None:
            self.open.update(sources.tolist())
        return None if columns is None else sources[columns]


def seen_categories(table: Table, space: Space | None = None) -> dict[int, Categories]:
    """For a black box, return the values in each column of text, or of categories in `space`."""
    listed = [] if space is None else [choice.position for choice in space.choices]
    text = np.setdiff1d(np.arange(len(table.all_columns)), table.numeric).tolist()
    table, found = Table(table.data, categorical=listed) if listed else table, {}
    for position in {*text, *listed}:
        column = table.column(position)
        try:
            values = np.array(column.dropna().unique(), object)
        except TypeError:  # cells such as lists
            continue
        if (
            has_list := column.dtype == "category"
            and len(column.cat.categories) <= _MOST_CATEGORIES
        ):
            values = _listed(column)
        if position in listed or (column.dtype.kind == "O" and len(values) <= _MOST_CATEGORIES):
            found[position] = Categories(
                values, is_partial=True, is_open=not has_list or len(values) < 2
            )
    return found


def missing_marker(model: Any) -> float:
    """Return the number that stands for a blank to XGBoost, unless it is 0; or else NaN."""
    try:
        lasts = [last for _, last in classifiers(model) if reads_absent_as_missing(last)]
    except Unsupported:
        lasts = []
    return next((float(last.missing) for last in lasts if getattr(last, "missing", 0)), np.nan)
