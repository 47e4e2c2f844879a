"""The operators that turn a table's columns into features, as a step of a pipeline.

Each entry of each value gets a number. An operator that only moves entries makes no new ones. Any
other is an `_Operation` on `Features`, run when a head asks for what it makes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer

from standoff._core.errors import Unsupported
from standoff._core.registry import register_deferred
from standoff._domains.space import Categories, category_key
from standoff._families.networks.read.onnx_graph import attributes, describe, node_name
from standoff._families.networks.read.onnx_labels import Nodes
from standoff._families.networks.read.onnx_session import new_session
from standoff._families.onnx_ml.inputs import Inputs, fed
from standoff._preprocess.features import Features, side_by_side
from standoff._preprocess.transformers import through

CHANGED = -1  # in place of the column that an entry is a copy of

_MOST_ENTRIES, _DEEPEST = 1 << 22, 100
_REFUSED = object()  # in place of a category on which the runtime raises
_TEXT, _SINGLE = np.dtype(object), np.dtype(np.float32)


class Value(NamedTuple):
    """A value of the graph that depends on the row, for a batch of one."""

    entries: np.ndarray
    dtype: np.dtype
    depth: int = 0


class _Operation(NamedTuple):
    first: int  # of the entries that it makes
    given: np.ndarray  # entries
    apply: Callable[[Features], Features]


class Steps:
    """What is known of every value of a graph: its entries, a constant, or why neither."""

    def __init__(self, graph: Any, inputs: Inputs) -> None:
        self._inputs, self._nodes = inputs, Nodes(graph)
        self._origins = list(range(inputs.width))  # by entry: the column that it is a copy of
        self._operations = [_Operation(0, np.empty(0, int), self._as_fed)]
        self._listed: dict[int, tuple[np.ndarray, list[Any]]] = {}  # by encoder: its keys
        self.computed_on = {CHANGED}  # the columns that some operator makes new numbers of
        self._marks: dict[int, list[Any]] = {}
        self._tests: dict[int, tuple[int, Any]] = {}  # by entry: "that entry is this key"
        self._values: dict[str, Value | Unsupported | np.ndarray | None] = {"": None}
        ends = np.cumsum(inputs.widths).tolist()
        for part, width, end in zip(inputs.parts, inputs.widths, ends, strict=True):
            entries = np.arange(end - width, end).reshape(1, *part.sides)
            self._values[part.name] = Value(entries, part.dtype)
        for place, node in enumerate(graph.node):
            self._values |= dict.fromkeys(node.output, self._made(node, place))

    def value(self, name: str) -> Value:
        """Return a value with one line of numbers for each row, or raise `Unsupported`."""
        if isinstance(value := self._values.get(name), Unsupported):
            raise value
        if not isinstance(value, Value) or value.dtype == _TEXT or value.entries.ndim != 2:
            raise Unsupported("ONNX features that are not a table of numbers")
        return value

    def reads(self, node: Any) -> bool:
        """Say whether a node is read as a step, as are all those before it."""
        return not any(isinstance(self._values.get(name), Unsupported) for name in node.output)

    def origins(self, entries: np.ndarray) -> np.ndarray:
        return np.array([self._origins[entry] for entry in entries.flat], int)

    @cached_property
    def categories(self) -> dict[int, Categories]:
        """The columns of text, and those that reach an encoder as they are."""
        known: dict[int, list[Any]]
        known = {k: [] for k, dtype in enumerate(self._inputs.dtypes) if dtype == _TEXT}
        for entries, keys in self._listed.values():
            for column in set(self.origins(entries).tolist()) - {CHANGED}:
                known.setdefault(column, []).extend(keys)
        return {
            column: Categories(np.fromiter(keys, object), tuple(self._marks.get(column, ())))
            for column, keys in known.items()
        }

    def features(self, entries: np.ndarray, columns: Features) -> Features:
        """Return these entries, given the table's own columns."""
        firsts = np.array([operation.first for operation in self._operations])
        made = {0: self._as_fed(columns)}

        def gathered(entries: np.ndarray) -> Features:
            owners, parts = firsts.searchsorted(entries, "right") - 1, []
            for k in np.unique(owners).tolist():
                if k not in made:
                    made[k] = self._operations[k].apply(gathered(self._operations[k].given))
                parts.append(made[k].take(entries[owners == k] - firsts[k]))
            joined = side_by_side(parts) if len(parts) > 1 else parts[0]
            return joined.take(owners.argsort(kind="stable").argsort())

        return gathered(entries)

    def _as_fed(self, columns: Features) -> Features:
        dtypes, lookups = self._inputs.dtypes, dict(columns.lookups)
        for k, lookup in lookups.items():
            if lookup.values is not None:
                values = (_fed_cell(value, dtypes[k]) for value in lookup.values)
                lookups[k] = lookup._replace(values=np.fromiter(values, object))
        # Numbers are cast to float32 as they are fed, or by the head if they are integers.
        is_cast = any(dtype not in (np.float64, _TEXT) for dtype in dtypes)
        single = columns.single or is_cast
        return replace(columns, lookups=lookups, single=single, roundings=int(is_cast))

    def _made(self, node: Any, place: int) -> Value | Unsupported | np.ndarray:
        name, operator = node_name(place, node), describe(node)
        where = f"{operator} (node {name})"
        given = [self._values.get(each, self._nodes.constant(each)) for each in node.input]
        is_known = self._nodes.maker(node.output[0] if node.output else "", *_OPERATORS)
        if causes := [operand for operand in given if isinstance(operand, Unsupported)]:
            places = [each for cause in causes for each in cause.places]
            return Unsupported(*causes[0].args, places=places + [(name, operator)] * (not is_known))
        if node.op_type == "Constant" and "value" in attributes(node):
            return np.asarray(attributes(node)["value"])
        if not is_known:
            return Unsupported(where, places=[(name, operator)])
        misused = Unsupported(f"this use of {where}", places=[(name, f"this use of {operator}")])
        try:
            made = _OPERATORS[node.op_type](self, *given, **attributes(node))
        except Unsupported as cause:
            return Unsupported(f"{cause}, in {where}", places=[(name, str(cause))])
        except (AttributeError, IndexError, KeyError, StopIteration, TypeError, ValueError):
            return misused
        if isinstance(made, Value) and (made.entries.shape[:1] != (1,) or not made.entries.size):
            return misused
        return made

    def _new(
        self,
        x: Value,
        apply: Callable[[Features], Features],
        dtype: np.dtype | None = None,
        shape: tuple[int, ...] | None = None,
        copies: bool = False,
    ) -> Value:
        """With `copies`, a category that goes in is still one when it comes out."""
        shape, first = shape or x.entries.shape, len(self._origins)
        if first + prod(shape) > _MOST_ENTRIES or x.depth > _DEEPEST:
            raise Unsupported("so many steps in front of a classifier")
        self._operations.append(_Operation(first, x.entries.ravel(), apply))
        self.computed_on.update(() if copies else self.origins(x.entries).tolist())
        self._origins += self.origins(x.entries).tolist() if copies else [CHANGED] * prod(shape)
        entries = first + np.arange(prod(shape)).reshape(shape)
        return Value(entries, x.dtype if dtype is None else dtype, x.depth + 1)

    # One method for each operator. An attribute that a method does not name is refused.

    def Identity(self, x: Any) -> Any:
        return x

    def Concat(self, *parts: Value, axis: int) -> Value:
        _limit(sum(part.entries.size for part in parts))
        entries = np.concatenate([part.entries for part in parts], _inner(parts[0], axis))
        return Value(entries, parts[0].dtype, max(part.depth for part in parts))

    def Reshape(self, x: Value, shape: np.ndarray, *, allowzero: int = 0) -> Value:
        sides = [side or x.entries.shape[axis] for axis, side in enumerate(shape.tolist())]
        return x._replace(entries=x.entries.reshape(sides))

    def Flatten(self, x: Value, *, axis: int = 1) -> Value:
        return x._replace(entries=x.entries.reshape(prod(x.entries.shape[:axis]), -1))

    def Unsqueeze(self, x: Value, axes: Any) -> Value:
        return x._replace(entries=np.expand_dims(x.entries, tuple(np.ravel(axes))))

    def Squeeze(self, x: Value, axes: Any) -> Value:
        return x._replace(entries=x.entries.squeeze(tuple(_inner(x, axis) for axis in axes)))

    def Gather(self, x: Value, indices: np.ndarray, *, axis: int = 0) -> Value:
        _limit(x.entries.size // x.entries.shape[axis] * indices.size)
        return x._replace(entries=x.entries.take(indices, _inner(x, axis)))

    def Slice(self, x: Value, starts: Any, ends: Any, axes: Any) -> Value:
        for start, end, axis in zip(starts, ends, axes, strict=True):
            x = self.Gather(x, np.arange(x.entries.shape[axis])[start:end], axis=axis)
        return x

    def ArrayFeatureExtractor(self, x: Value, indices: np.ndarray) -> Value:
        return self.Gather(x, indices.ravel(), axis=-1)

    def Cast(self, x: Any, *, to: int, saturate: int = 1) -> Any:
        from onnx.helper import tensor_dtype_to_np_dtype

        if (dtype := tensor_dtype_to_np_dtype(to)) == x.dtype:
            return x
        if not isinstance(x, Value):
            return x.astype(dtype)
        if dtype.kind not in "biufO" or dtype == np.float16:
            raise Unsupported(f"a cast to {dtype}")
        y = self._new(x, partial(_cast, source=x.dtype, dtype=dtype), dtype, copies=True)
        pairs = zip(y.entries.flat, x.entries.flat, strict=True)
        self._tests |= {new: self._tests[old] for new, old in pairs if old in self._tests}
        return y

    def Add(self, x: Any, y: Any) -> Value:
        x, offset = _with_constant(x, y)
        return self._new(x, lambda features: features.plus(offset))

    def Sub(self, x: Any, y: Any) -> Value:
        return self.Add(x, -y) if isinstance(x, Value) else self.Add(self.Neg(y), x)

    def Mul(self, x: Any, y: Any) -> Value:
        x, factor = _with_constant(x, y)
        return self._new(x, lambda features: features.times(factor))

    def Neg(self, x: Value) -> Value:
        return self.Mul(x, np.array(-1, x.dtype))

    def Div(self, x: Value, y: np.ndarray) -> Value:
        if not y.all():
            raise Unsupported("a division by 0")
        return self.Mul(x, 1 / y.astype(float))

    def MatMul(self, x: Value, matrix: np.ndarray) -> Value:
        if x.dtype.kind != "f" or (1, *matrix.shape[:-1]) != x.entries.shape or matrix.ndim != 2:
            raise ValueError
        return self._new(x, lambda features: features.times(matrix), shape=(1, matrix.shape[1]))

    def Scaler(self, x: Value, *, offset: list[float], scale: list[float]) -> Value:
        x = x if x.dtype.kind == "f" else self.Cast(x, to=1)
        return self.Cast(self.Mul(self.Sub(x, np.array(offset)), np.array(scale)), to=1)

    def Clip(self, x: Value, min: Any = None, max: Any = None) -> Value:
        if isinstance(min, Value) or isinstance(max, Value):
            raise ValueError
        return self._new(x, lambda features: features.through_monotone("the ONNX operator Clip"))

    def Binarizer(self, x: Value, *, threshold: float = 0.0) -> Value:
        name = "the ONNX operator Binarizer"
        return self._new(x, lambda features: features.through_monotone(name))

    def Imputer(
        self,
        x: Value,
        *,
        imputed_value_floats: Sequence[float] = (),
        imputed_value_int64s: Sequence[int] = (),
        replaced_value_float: float = 0.0,
        replaced_value_int64: int = 0,
    ) -> Value:
        if x.dtype.kind == "f":
            return self._imputed(x, replaced_value_float, imputed_value_floats)
        return self._imputed(x, replaced_value_int64, imputed_value_int64s)

    def Where(self, condition: Value, fill: np.ndarray, x: Value) -> Value:
        """This is how an imputer of text is written."""
        tested, keys = zip(*(self._tests[entry] for entry in condition.entries.flat), strict=True)
        if tested != tuple(x.entries.flat) or len(set(keys)) > 1:
            raise ValueError
        for first, (entries, own) in list(self._listed.items()):
            if tuple(entries.flat) == tested and own == [keys[0]]:
                del self._listed[first]  # a blank is no category
                break
        return self._imputed(x, keys[0], fill.ravel().tolist())

    def _imputed(self, x: Value, mark: Any, fills: Sequence[Any]) -> Value:
        imputer = SimpleImputer(missing_values=mark, keep_empty_features=True)
        imputer.statistics_ = np.broadcast_to(np.array(fills, object), x.entries.shape).ravel()
        for column in self.origins(x.entries).tolist():
            self._marks.setdefault(column, []).append(mark)
        return self._new(x, partial(through, [imputer]), copies=True)

    def OneHotEncoder(
        self, x: Value, *, cats_strings: Any = (), cats_int64s: Any = (), zeros: int = 1
    ) -> Value:
        keys = _decoded(cats_strings) or list(cats_int64s)
        if x.dtype.kind == "f":
            x = self.Cast(x, to=7)
        encode = partial(_one_hot, keys=keys, takes_others=bool(zeros))
        self._listed[len(self._origins)] = x.entries, keys
        return self._new(x, encode, _SINGLE, (*x.entries.shape, len(keys)))

    def LabelEncoder(self, x: Any, **lists: Any) -> Any:
        keys = next(_decoded(own) for name, own in lists.items() if name.startswith("keys_"))
        kind = next(name for name in lists if name.startswith("values_"))[len("values_") : -1]
        dtype, usual = {"string": (_TEXT, b"_Unused"), "int64": (np.dtype(np.int64), -1)}.get(
            kind, (_SINGLE, -0.0)
        )
        *values, default = _decoded(
            [*lists[f"values_{kind}s"], lists.get(f"default_{kind}", usual)]
        )
        table = dict(zip(map(category_key, keys), values, strict=True))
        if len(table) < len(keys):
            raise Unsupported("a category that is listed twice")

        def encoded(cell: Any) -> Any:
            return table.get(category_key(cell), default)

        if not isinstance(x, Value):
            return np.array([*map(encoded, x.ravel().tolist())], dtype).reshape(x.shape)
        self._listed[len(self._origins)] = x.entries, keys
        y = self._new(x, partial(_recoded, encode=encoded), dtype)
        if (values, default) == ([1], 0):
            pairs = zip(y.entries.flat, x.entries.flat, strict=True)
            self._tests |= {new: (old, keys[0]) for new, old in pairs}
        return y


_OPERATORS = {name: method for name, method in vars(Steps).items() if name[0].isupper()}


class Front:
    """The part of a graph that makes some values, run by onnxruntime to round as the whole."""

    def __init__(self, steps: Steps, proto: Any, inputs: Inputs, names: Sequence[str]) -> None:
        self._steps, self._inputs, self._names = steps, inputs, list(names)
        values = [steps.value(name) for name in names]
        self.entries = np.concatenate([value.entries.ravel() for value in values])
        if len({value.dtype for value in values}) > 1:
            raise Unsupported("ONNX features of several dtypes")
        self.is_double = values[0].dtype == np.float64
        part = type(proto)(ir_version=proto.ir_version, opset_import=proto.opset_import)
        part.graph.node.extend(Nodes(proto.graph).needed(names))
        part.graph.input.extend(proto.graph.input)
        part.graph.initializer.extend(proto.graph.initializer)
        for name in names:
            part.graph.output.add(name=name)
        self._session = new_session(part, threads=1)

    def transform(self, rows: Any) -> np.ndarray:
        """A whole column is rounded, so that a search for a cut may try any number."""

        def run(feeds: dict[str, np.ndarray]) -> np.ndarray:
            return np.hstack(self._session.run(self._names, feeds))

        features = self._inputs.answers(run, rows, rounds=True)
        return features if self.is_double else features.astype(np.float32)

    def read(self, columns: Features) -> Features:
        return self._steps.features(self.entries, columns)


register_deferred(Front.read, Front)


def _limit(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise Unsupported(f"a value of more than {_MOST_ENTRIES:,} numbers")


def _inner(x: Value, axis: int) -> int:
    if axis % x.entries.ndim == 0:
        raise Unsupported("a step along the batch")
    return int(axis)


def _decoded(values: Sequence[Any]) -> list[Any]:
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def _with_constant(x: Any, y: Any) -> tuple[Value, np.ndarray]:
    """Return the operand that varies, and the other's number for each of its entries."""
    x, y = (x, y) if isinstance(x, Value) else (y, x)
    if isinstance(y, Value) or x.dtype.kind != "f":
        raise Unsupported("arithmetic between columns, or on integers")
    return x, np.broadcast_to(y.astype(float), x.entries.shape).ravel()


def _fed_cell(cell: Any, dtype: np.dtype) -> Any:
    try:
        return fed(np.fromiter([cell], object), dtype).tolist()[0]
    except (TypeError, ValueError):
        return _REFUSED


def _recoded(features: Features, encode: Callable[[Any], Any]) -> Features:
    lookups = dict(features.lookups)
    if len(lookups) < features.count or any(own.values is None for own in lookups.values()):
        raise Unsupported("an ONNX encoder of numbers that another step has changed")
    for k, lookup in lookups.items():
        cells: Any = lookup.values
        values = (cell if cell is _REFUSED else encode(cell) for cell in cells)
        lookups[k] = lookup._replace(values=np.fromiter(values, object))
    return replace(features, lookups=lookups)


def _cast(features: Features, source: np.dtype, dtype: np.dtype) -> Features:
    def cast(cell: Any) -> Any:
        if _TEXT in (source, dtype) and source.kind not in "iu":
            raise Unsupported("an ONNX cast between text and numbers")
        with np.errstate(invalid="ignore", over="ignore"):
            return str(cell) if dtype == _TEXT else np.array(cell, source).astype(dtype).item()

    numbers = np.setdiff1d(np.arange(features.count), list(features.lookups))
    if len(numbers) and not (dtype.kind == "f" or np.can_cast(source, dtype) > (dtype == _TEXT)):
        raise Unsupported(f"an ONNX cast of numbers to {dtype}")
    recoded = _recoded(features.take(list(features.lookups)), cast).lookups
    return replace(
        features,
        lookups=dict(zip(features.lookups, recoded.values(), strict=True)),
        roundings=features.roundings + bool(len(numbers)),
        single=features.single or dtype == _SINGLE,
    )


def _one_hot(features: Features, keys: list[Any], takes_others: bool) -> Features:
    """A category on which the runtime raises is NaN in every feature."""
    places = {key: place for place, key in enumerate(keys)}
    if len(places) < len(keys):
        raise Unsupported("a category that is listed twice")
    coded = _recoded(features, lambda cell: places.get(cell, -1 if takes_others else _REFUSED))
    matrix = sparse.lil_array((features.matrix.shape[0], features.count * len(keys)))
    for k, lookup in coded.lookups.items():
        codes: Any = lookup.values
        for coordinate, code in zip(lookup.coordinates.tolist(), codes, strict=True):
            if code is _REFUSED:
                matrix[coordinate, k * len(keys) : (k + 1) * len(keys)] = np.nan
            elif code >= 0:
                matrix[coordinate, k * len(keys) + code] = 1
    return replace(features.holding(matrix), single=True)
