"""The features that reach one part of a model, beside the way to compute the real ones."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.impute import SimpleImputer
from sklearn.utils import get_tags

from standoff._core.errors import Unsupported
from standoff._core.registry import is_plug_in
from standoff._families.expressions.read.arithmetic import Feature, features_of, number
from standoff._families.expressions.read.builder import Builder, Categorical
from standoff._families.expressions.read.steps import READERS, Numbers, linear_map
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import (
    ENCODERS,
    branch_input,
    branches,
    fill_values,
    flattened,
    imputed,
    selected,
    step_in_words,
)
from standoff._preprocess.tracing.cells import Untraceable
from standoff._preprocess.tracing.trace import copied_input, in_order, is_traceable, trace
from standoff._preprocess.transformers import encoded_categories, is_missing_mark

Rows = Callable[[], Any]  # gives a fresh copy each time, since a step may write to its input
Run = Callable[[Rows], Any]

_WRITES_TO_SHARED_ROWS = "writes to rows that other parts of the model read (copy them first)"


class Watch(NamedTuple):
    """Nodes that must hold the columns of a real result. None stands for a column of text."""

    nodes: list[int | None]
    run: Run
    mismatch: str  # the cause to give if they do not
    is_traced: bool = False


@dataclass(frozen=True, eq=False)
class Reading:
    """What the parts of one model share."""

    model: Any
    builder: Builder
    root: Preprocessing
    own_row: Rows  # one of the caller's rows that the model takes, in its own dtypes
    read: Callable[[Any, Preprocessing], Any]  # a classifier into the form of its own family
    watches: list[Watch] = field(default_factory=list)
    stored_zeros: list[Any] = field(
        default_factory=list
    )  # the steps whose sparse rows may have any
    # The members whose probabilities, on far rows, are rounded too coarsely to sum to 1.
    coarse: list[Any] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class Flow:
    reading: Reading
    run: Run
    make: Callable[[], list[Feature]]  # called only if the features are needed
    preprocess: Preprocessing | None  # the same steps, for the families' own readers
    is_shared: bool = False  # another part of the model is given the same container
    feeds_trees: bool = False

    @classmethod
    def start(cls, reading: Reading) -> "Flow":
        space = reading.root.space
        features: list[Feature] = [Categorical((), np.empty(0))] * len(space.table.all_columns)
        for k, position in enumerate(space.table.numeric.tolist()):
            features[position] = k
        for choice in space.choices:
            features[choice.position] = Categorical(
                tuple(choice.coordinates.tolist()), choice.values
            )
        return cls(
            reading=reading, run=lambda rows: rows(), make=lambda: features, preprocess=reading.root
        )

    @property
    def builder(self) -> Builder:
        return self.reading.builder

    @cached_property
    def features(self) -> list[Feature]:
        return self.make()

    @cached_property
    def sample(self) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.run(self.reading.own_row)
        except Exception as error:
            raise Unsupported(f"a part that raised {error!r} on rows like these") from None

    @property
    def dtypes(self) -> list[Any]:
        """The dtype of each of the sample's columns."""
        if isinstance(self.sample, pd.DataFrame):
            return list(self.sample.dtypes)
        rows = self.sample if sparse.issparse(self.sample) else np.asarray(self.sample)
        return [rows.dtype] * int(np.prod(rows.shape[1:]))

    def numbers(self) -> list[int]:
        try:
            return [number(self.builder, feature) for feature in self.features]
        except Untraceable:
            raise Unsupported("a column that is not numbers, but is read as them") from None

    def watch(self, mismatch: str, is_traced: bool = False) -> None:
        if len(self.features) != len(self.dtypes):
            raise Unsupported(mismatch)
        nodes = [None if isinstance(x, Categorical) else x for x in self.features]
        self.reading.watches.append(Watch(nodes, self.run, mismatch, is_traced))

    def giving(self, run: Callable[[Any], Any], make: Callable[[], list[Feature]]) -> "Flow":
        """Return the flow of what a function makes of this one's rows."""
        return replace(self, run=lambda rows: run(self.run(rows)), make=make, preprocess=None)

    def then(self, steps: list[Any]) -> "Flow":
        flow = self
        for step in flattened(steps):
            flow = flow._through(step)
        return flow

    def _through(self, step: Any) -> "Flow":
        def make() -> list[Feature]:
            if self.is_shared and not getattr(step, "copy", True):
                raise Unsupported(f"{self._name(step)}, which {_WRITES_TO_SHARED_ROWS}")
            return self._read(step, after)

        after = replace(
            self.giving(step.transform, make),
            preprocess=self.preprocess and self.preprocess.then([step]),
        )
        return after

    def _name(self, step: Any) -> str:
        return step_in_words(step, self.reading.model)

    def _read(self, step: Any, after: "Flow") -> list[Feature]:
        b, features = self.builder, self.features
        if (parts := branches(step)) is not None:
            return [x for part in parts for x in self._branch(step, *part)]
        if (columns := selected(step)) is not None:
            return [features[k] for k in columns]
        if sparse.issparse(self.sample) or (hasattr(step, "bsplines_") and step.sparse_output):
            self.reading.stored_zeros.append(step)
        if is_traceable(step):
            return self._traced(step, after)
        if isinstance(step, ENCODERS) and type(step) in ENCODERS:
            return self._encoded(step)
        sizes = {getattr(d, "itemsize", 8) for d in (*self.dtypes, *after.dtypes) if d.kind == "f"}
        if 2 in sizes:
            raise Unsupported("steps that may compute in float16 (pass X as float64)")
        if type(step) is SimpleImputer:
            return self._imputed(step, 4 in sizes)
        given = Numbers(
            b, self.numbers(), 4 in sizes, sparse.issparse(self.sample), self.feeds_trees
        )
        outputs = READERS.get(type(step), linear_map)(step, given)
        takes_all = getattr(step, "handle_missing", "") == "zeros" or get_config()["assume_finite"]
        for x in () if takes_all or is_plug_in(step) else given.nodes:
            b.require_finite(x, get_tags(step).input_tags.allow_nan)
        return list(outputs)

    def _branch(self, step: Any, part: Any, columns: Any, weight: Any) -> list[Feature]:
        places = np.arange(len(self.features))[columns]
        chosen = self.giving(
            lambda rows: branch_input(step, part, rows, columns),
            lambda: [self.features[k] for k in places],
        )
        # Only a list of columns is sure to be copied.
        flow = replace(chosen, is_shared=not _is_copied(step, part)).then([part])
        if np.all(np.equal(weight, 1)):
            return flow.features
        if any(dtype.kind != "f" and getattr(dtype, "itemsize", 8) < 8 for dtype in flow.dtypes):
            raise Unsupported("transformer_weights on narrow columns, which may overflow")
        given = Numbers(self.builder, flow.numbers(), np.float32 in flow.dtypes, False, False)
        return list(
            given.each(
                given.nodes, self.builder.multiply, np.broadcast_to(weight, len(given.nodes))
            )
        )

    def _traced(self, step: Any, after: "Flow") -> list[Feature]:
        sample = self.sample
        if sparse.issparse(sample) and isinstance(getattr(step, "func", None), np.ufunc):
            sample = sample.toarray()
        try:
            outputs, writes_input = trace(step, sample)
            if writes_input and self.is_shared:
                raise Untraceable(_WRITES_TO_SHARED_ROWS)
            computed = (each for each in in_order(outputs) if copied_input(each) is None)
            used = {copied_input(part) for each in computed for part in each.operands}
            if any(self._may_be_na(k) for k in used if k is not None):
                raise Untraceable("computes on pd.NA (give the column a NumPy dtype)")
            features = features_of(self.builder, outputs, self.features)
        except Untraceable as cause:
            raise Unsupported(f"{self._name(step)}, which {cause}") from None
        mismatch = f"{self._name(step)}, which does not compute as its trace says"
        replace(after, make=lambda: features).watch(mismatch, True)
        return features

    def _may_be_na(self, k: int) -> bool:
        feature = self.features[k]
        if getattr(self.dtypes[k], "na_value", None) is not pd.NA:
            return False
        if isinstance(feature, Categorical):
            return bool(pd.isna(feature.values).any())
        return self.builder.nodes[feature].takes_nan

    def _imputed(self, step: Any, is_single: bool) -> list[Feature]:
        b, mark = self.builder, step.missing_values
        filled: list[Feature] = []
        flags: list[Feature] = []
        for x, fill in zip(self.features, fill_values(step).tolist(), strict=True):
            if isinstance(x, Categorical):
                missing = is_missing_mark(x.values, mark)
                filled.append(
                    x._replace(values=np.where(missing, np.array(fill, object), x.values))
                )
                flags.append(x._replace(values=missing))
                continue
            if not pd.isna(mark) and is_single and float(np.float32(mark)) != mark:
                raise Unsupported(f"an imputer that takes {mark!r} for a missing value, in float32")
            if step.statistics_.dtype != object and not get_config()["assume_finite"]:
                b.require_finite(x, bool(pd.isna(mark)))
            flag = (
                b.is_nan(x)
                if pd.isna(mark)
                else b.steps(x, [np.nextafter(mark, -np.inf), mark], [0, 1, 0])
            )
            value = number(b, Categorical((), np.array([fill], object)))
            filled.append(b.where(flag, b.single(value, is_single), x))
            flags.append(flag)
        marked = step.indicator_.features_ if step.add_indicator else ()
        return [*(filled[k] for k in imputed(step)), *(flags[k] for k in marked)]

    def _encoded(self, step: Any) -> list[Feature]:
        """A derived number is one of those that the encoder knows, or any other, or NaN."""
        b, tables = self.builder, []
        for x, known in zip(self.features, step.categories_, strict=True):
            table = x if isinstance(x, Categorical) else b.categorical.get(x)
            if (table is None and known.dtype.kind not in "biuf") or (
                table and not len(table.values)
            ):
                raise Unsupported(
                    f"a {type(step).__name__} of values that another step has changed"
                )
            if table is None:
                numbers = np.sort(known[known == known].astype(float))
                other = 2 * abs(numbers).max(initial=0) + 1
                table = Categorical((), np.array([*numbers, other, np.nan], object))
            tables.append(table)
        features: list[Feature] = []
        blocks = encoded_categories(step, [table.values for table in tables])
        for x, table, (block, refused) in zip(self.features, tables, blocks, strict=True):
            columns = [1.0 * refused, *block.toarray().T]
            if isinstance(x, Categorical) or x in b.categorical:
                nodes = [b.lookup(table.coordinates, column) for column in columns]
            else:
                nodes = [
                    _by_value(b, x, table.values[:-2].astype(float), column) for column in columns
                ]
            b.require(nodes[0], high=0.0)
            features += nodes[1:]
        return features


def _by_value(b: Builder, x: int, known: np.ndarray, results: np.ndarray) -> int:
    """`results` has one for each known value, one for any other number, and one for NaN."""
    cuts = np.column_stack([np.nextafter(known, -np.inf), known]).ravel()
    cells = np.append(
        np.column_stack([np.full(len(known), results[-2]), results[:-2]]), results[-2:]
    )
    value, is_nan = (
        b.steps(x, cuts, own[:-1], own[-1]) for own in (np.nan_to_num(cells), 1.0 * np.isnan(cells))
    )
    return b.where(is_nan, b.constant(np.nan), value)


def _is_copied(step: Any, part: Any) -> bool:
    keys = [key for _, own, key in getattr(step, "transformers_", ()) if own is part]
    return bool(keys) and all(isinstance(key, list | np.ndarray | pd.Index) for key in keys)
