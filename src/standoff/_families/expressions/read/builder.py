"""Building a graph, one operation at a time. A node is known by its number.

Operations on constants, and on the categories of one column, are worked out at once.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, inward
from standoff._domains.space import Space
from standoff._families.expressions import form, functions
from standoff._families.expressions.form import Forest, Node
from standoff._preprocess.inputs import InputMap

MOST_NODES, MOST_OPERANDS = 100_000, 4_000_000
_FUNCTION_ERROR = 64  # units of roundoff: the libraries' quickest kernels are within 40
_LEAST_LOGARITHMS = {functions.LOG: -745.0, functions.LOG1P: -37.0}  # that are finite, of a float


class Categorical(NamedTuple):
    """One value for each category of a column. A constant has one value, and no coordinates."""

    coordinates: tuple[int, ...]
    values: np.ndarray


class _Steps(NamedTuple):
    """`values[j]` where `operand` is above `j` of the thresholds. The last value is for NaN."""

    operand: int
    thresholds: np.ndarray
    values: np.ndarray


class Builder:
    def __init__(self, space: Space) -> None:
        self.nodes = [Node(form.FREE, takes_nan=k in space.nullable) for k in range(space.width)]
        self.categorical: dict[int, Categorical] = {}
        self._steps: dict[int, _Steps] = {}
        self._known: dict[Any, int] = {}  # only nodes with no error: others may round two ways
        self._operands = 0
        self._signed = {  # the nodes that may be -0
            k
            for k in range(space.table.width)
            if np.signbit((own := space.numbers(k))[own == 0]).any()
        }
        for choice in space.choices:
            coordinates = tuple(choice.coordinates.tolist())
            for k in coordinates:
                self.categorical[k] = Categorical(coordinates, 1.0 * (choice.coordinates == k))

    def add_node(self, node: Node, key: Any = None, signed: bool = False) -> int:
        if key in self._known:
            return self._known[key]
        self._operands += len(node.operands)
        if len(self.nodes) >= MOST_NODES or self._operands > MOST_OPERANDS:
            raise Unsupported(
                f"a model of over {MOST_NODES:,} values or {MOST_OPERANDS:,} terms for each row"
            )
        self.nodes.append(node)
        if key is not None:
            self._known[key] = len(self.nodes) - 1
        if signed:
            self._signed.add(len(self.nodes) - 1)
        return len(self.nodes) - 1

    def constant(self, value: float) -> int:
        return self.lookup((), np.array([value], float))

    def value_of(self, x: int) -> float | None:
        own = self.categorical.get(x)
        return None if own is None or own.coordinates else float(own.values[0])

    def anything(self, low: float = -np.inf, high: float = np.inf) -> int:
        return self.add_node(Node(form.FREE, floor=low, ceiling=high, takes_nan=False), None, True)

    def lookup(self, coordinates: tuple[int, ...], values: np.ndarray) -> int:
        values = np.asarray(values, float)
        signed = bool(np.signbit(values[values == 0]).any())
        if len(np.unique(values)) == 1:
            own, coordinates, values = float(values[0]), (), values[:1]
            ends = (own, own) if own == own else (np.inf, -np.inf)
            node = Node(form.FREE, floor=ends[0], ceiling=ends[1], takes_nan=own != own)
        elif np.count_nonzero(values) == 1 and values.max() == 1 and not signed:
            return coordinates[int(values.argmax())]
        else:
            node = Node(form.LOOKUP, coordinates, values, takes_nan=bool(np.isnan(values).any()))
        x = self.add_node(node, (coordinates, values.tobytes(), signed), signed)
        self.categorical[x] = Categorical(coordinates, values)
        return x

    def require(self, x: int, low: float = -np.inf, high: float = np.inf, nan: bool = True) -> None:
        """Say that the model raises unless a node is within these ends, or is NaN and may be."""
        if (own := self.categorical.get(x)) is not None:
            refused = (own.values < low) | (own.values > high) | (np.isnan(own.values) & (not nan))
            for k in np.array(own.coordinates, int)[refused[: len(own.coordinates)]]:
                self.nodes[k] = self.nodes[k]._replace(ceiling=0.0)
            if x < len(self.nodes) and self.nodes[x].op == form.FREE:
                return
            low, high = -np.inf, np.inf
        node = self.nodes[x]
        self.nodes[x] = node._replace(
            floor=max(node.floor, low),
            ceiling=min(node.ceiling, high),
            takes_nan=node.takes_nan and nan,
        )

    def require_finite(self, x: int, nan: bool) -> None:
        node, largest = self.nodes[x], float(np.finfo(float).max)
        is_log = node.op == form.FUNCTION and node.function in _LEAST_LOGARITHMS
        self.require(x, _LEAST_LOGARITHMS[node.function] if is_log else -largest, largest, nan)

    def _exact(
        self,
        op: int,
        apply: Callable[..., Any],
        operands: tuple[int, ...],
        signed: bool,
        constant: float = 0.0,
    ) -> int:
        tables = [self.categorical[x] for x in operands if x in self.categorical]
        columns = {table.coordinates for table in tables} - {()}
        if len(tables) == len(operands) and len(columns) <= 1:
            with np.errstate(all="ignore"):
                return self.lookup(max(columns, default=()), apply(*(t.values for t in tables)))
        return self.add_node(Node(op, operands, constant=constant), (op, operands), signed)

    def _any_signed(self, *operands: int) -> bool:
        return not self._signed.isdisjoint(operands)

    def add(self, a: int, b: int) -> int:
        return self._exact(form.ADD, np.add, (a, b), self._signed.issuperset((a, b)))

    def negative(self, x: int) -> int:
        return self.multiply(x, self.constant(-1.0))

    def subtract(self, a: int, b: int) -> int:
        return self.add(a, self.negative(b))

    def multiply(self, a: int, b: int) -> int:
        a, b = (b, a) if self.value_of(a) is not None else (a, b)
        if self.value_of(b) == 1:
            return a
        signed = a != b and (self._any_signed(a) or not (self.value_of(b) or 0) > 0)
        return self._exact(form.MULTIPLY, np.multiply, (a, b), signed)

    def power(self, x: int, exponent: int) -> int:
        """Return a whole power by repeated squaring, which a library may round another way."""
        if exponent == 1:
            return x
        square = self.multiply(half := self.power(x, exponent // 2), half)
        return self.multiply(square, x) if exponent % 2 else square

    def divide(self, a: int, b: int) -> int:
        if self.value_of(b) == 1:
            return a
        signed = self._any_signed(a) or not (self.value_of(b) or 0) > 0
        return self._exact(form.DIVIDE, np.divide, (a, b), signed, 1.0 * self._any_signed(b))

    def maximum(self, a: int, b: int) -> int:
        if self.value_of(b) == -np.inf:
            return a
        return self._exact(form.MAXIMUM, np.maximum, (a, b), self._any_signed(a, b))

    def minimum(self, a: int, b: int) -> int:
        if self.value_of(b) == np.inf:
            return a
        x = self.negative(self.maximum(self.negative(a), self.negative(b)))
        return x if self._any_signed(a, b) else self._unsigned(x)

    def clip(self, x: int, low: float, high: float) -> int:
        return self.minimum(self.maximum(x, self.constant(low)), self.constant(high))

    def absolute(self, x: int) -> int:
        parts = (self.maximum(side, self.constant(0.0)) for side in (x, self.negative(x)))
        return self._unsigned(self.add(*parts))

    def _unsigned(self, x: int) -> int:
        """Return a node for the same number, where the model's own is never -0."""
        return self.add(x, self.constant(0.0))

    def floor(self, x: int) -> int:
        return self._exact(form.FLOOR, np.floor, (x,), self._any_signed(x))

    def where(self, condition: int, a: int, b: int) -> int:
        if (known := self.value_of(condition)) is not None or a == b:
            return a if known else b
        return self._exact(form.WHERE, np.where, (condition, a, b), self._any_signed(a, b))

    def single(self, x: int, applies: bool = True) -> int:
        """Allow for a rounding to float32, which may or may not take place."""
        own = self.categorical.get(x) or self._steps.get(x)
        if own is not None:
            up, down = inward(own.values, own.values, np.dtype(np.float32))
            applies = applies and not np.array_equal(up, down, equal_nan=True)
            if applies and self.value_of(x) is not None:
                return self.anything(float(down[0]), float(up[0]))
        if not applies or self.nodes[x].op == form.SINGLE:
            return x
        return self.add_node(Node(form.SINGLE, (x,)), None, self._any_signed(x))

    def function(self, function: int, x: int, unit: float = DOUBLE, exponent: float = 0.0) -> int:
        """Apply one of `functions.py`, as a library does whose unit of roundoff is `unit`."""
        error = (_FUNCTION_ERROR * unit + 16 * DOUBLE) * (unit > 0)
        node = Node(form.FUNCTION, (x,), constant=exponent, error=error, function=function)
        return self.add_node(node, None, self._any_signed(x))

    def sigmoid(self, x: int, unit: float, scale: float = 1.0) -> int:
        half = self.sum([x], [scale / 2], relative=4 * unit)
        return self.sum([self.function(functions.TANH, half)], [0.5], 0.5, error=16 * unit)

    def polyline(self, x: int, knots: np.ndarray, error: float) -> int:
        """The knots rise in both coordinates. The line is level beyond them."""
        if not (np.isfinite(knots).all() and (np.diff(knots, axis=0) >= [5e-324, 0]).all()):
            raise Unsupported("a table of values that does not rise")
        error += 8 * DOUBLE * abs(knots[:, 1]).max()
        return self.add_node(Node(form.TABLE, (x,), knots=knots, error=error), None, True)

    def order(self, operands: Sequence[int], place: int) -> int:
        if place >= len(operands):
            return self.constant(np.inf)
        return self.add_node(Node(form.ORDER, tuple(operands), constant=place), None, True)

    def sum(
        self,
        operands: Sequence[int],
        weights: Any,
        constant: float = 0.0,
        *,
        errors: Any = 0.0,
        error: float = 0.0,
        relative: float | None = 0.0,
    ) -> int:
        """Return a weighted sum, whose terms are each off by the share `relative` and by `errors`.

        Our own rounding is added, unless `relative` is None: then every sum must be exact.
        """
        weights, errors = (
            np.broadcast_to(a, len(operands)).astype(float) for a in (weights, errors)
        )
        if not np.isfinite([weights.sum(), errors.sum(), constant, error]).all():
            raise Unsupported("weights that are infinite or enormous")
        kept = np.flatnonzero((weights != 0) | (errors != 0)).tolist()
        share = 0.0 if relative is None else relative + 2 * (len(kept) + 4) * DOUBLE
        errors, error = errors + share * abs(weights), error + share * abs(constant)
        # The terms of one column's categories, or of one number's steps, exclude each other.
        groups: dict[Any, list[int]] = {}
        for j in kept:
            table, steps = self.categorical.get(operands[j]), self._steps.get(operands[j])
            is_finite = table is not None and np.isfinite(table.values).all()
            key = table.coordinates if table and is_finite else steps.operand if steps else ~j
            groups.setdefault(key, []).append(j)
        terms = []
        for places in groups.values():
            if len(places) == 1:
                terms.append((operands[places[0]], weights[places[0]], errors[places[0]]))
            else:
                values, merged = self._on_shared_cells([operands[j] for j in places])
                error += (errors[places] @ abs(values)).max()
                terms.append((merged(weights[places] @ values), 1.0, share))
        if not terms:
            return (
                self.anything(constant - error, constant + error)
                if error
                else self.constant(constant)
            )
        nodes, weights, errors = zip(*terms, strict=True)
        node = Node(
            form.SUM, tuple(map(int, nodes)), np.array(weights), np.array(errors), constant, error
        )
        return self.add_node(node, None, True)

    def _on_shared_cells(self, nodes: list[int]) -> tuple[np.ndarray, Callable[[np.ndarray], int]]:
        """Return each node's values by cell, and the way from other such values to a node."""
        if nodes[0] in self.categorical:
            coordinates = self.categorical[nodes[0]].coordinates
            values = np.array([self.categorical[x].values for x in nodes])
            return values, lambda merged: self.lookup(coordinates, merged)
        parts = [self._steps[x] for x in nodes]
        cuts = np.unique(np.concatenate([part.thresholds for part in parts]))
        places = (np.append(part.thresholds.searchsorted([*cuts, np.inf]), -1) for part in parts)
        values = np.array([part.values[at] for part, at in zip(parts, places, strict=True)])
        return values, lambda merged: self.steps(parts[0].operand, cuts, merged[:-1], merged[-1])

    def affine(self, operands: Sequence[int], inputs: InputMap) -> list[int]:
        """Return the features of a linear map, given its operands once they are clipped."""
        matrix, errors, features = inputs.matrix.tocsc(), inputs.errors.tocsc(), []
        for j in range(matrix.shape[1]):
            parts = [
                (m.indices[(at := slice(*m.indptr[j : j + 2]))], m.data[at])
                for m in (matrix, errors)
            ]
            rows = np.union1d(parts[0][0], parts[1][0])
            weights, sizes = np.zeros((2, len(rows)))
            for dense, (places, entries) in zip((weights, sizes), parts, strict=True):
                dense[rows.searchsorted(places)] = entries
            own, offset, error = (
                [operands[k] for k in rows],
                inputs.offset[j],
                inputs.error_offset[j],
            )
            is_copy = weights.tolist() == [1] and not (sizes.any() or offset or error)
            features.append(
                own[0] if is_copy else self.sum(own, weights, offset, errors=sizes, error=error)
            )
        return features

    def above(self, x: int, threshold: float) -> int:
        return self.steps(x, [threshold], [0, 1])

    def at_least(self, x: int, threshold: float) -> int:
        if threshold == -np.inf:
            return self.steps(x, [], [1])
        return self.above(x, float(np.nextafter(threshold, -np.inf)))

    def is_nan(self, x: int) -> int:
        return self.steps(x, [], [0], 1)

    def negation(self, condition: int) -> int:
        return self.subtract(self.constant(1.0), condition)

    def all_of(self, conditions: Sequence[int]) -> int:
        return reduce(self.multiply, conditions, self.constant(1.0))

    def steps(self, x: int, thresholds: Any, values: Any, at_nan: float = 0.0) -> int:
        """Return `values[j]` where a node is above `j` of the rising thresholds. All are finite."""
        thresholds, values = np.asarray(thresholds, float), np.asarray(values, float)
        if (own := self.categorical.get(x)) is not None:
            table = values[
                thresholds.searchsorted(
                    np.nan_to_num(own.values, nan=0, posinf=np.inf, neginf=-np.inf)
                )
            ]
            return self.lookup(own.coordinates, np.where(np.isnan(own.values), at_nan, table))
        turns = np.diff(values) != 0
        thresholds, values = thresholds[turns], np.append(values[0], values[1:][turns])
        if not self.nodes[x].takes_nan:
            at_nan = values[0]
        if not len(thresholds) and at_nan == values[0]:
            return self.constant(at_nan)
        steps = _Steps(x, thresholds, np.append(values, at_nan))
        key = "steps", x, thresholds.tobytes(), steps.values.tobytes()
        self._steps[node := self.add_node(Node(form.TREES, (x,), forest=_tree_of(steps)), key)] = (
            steps
        )
        return node

    def trees(self, forest: Forest) -> int:
        """Return a sum of trees, whose `feature` holds nodes."""
        feature, threshold, children = (
            part.copy() for part in (forest.feature, forest.threshold, forest.children)
        )
        for x in set(np.unique(feature).tolist()) & self.categorical.keys():
            (coordinates, values), at = self.categorical[x], np.flatnonzero(forest.feature == x)
            # Splits that pass the same values, and send NaN the same way, are alike.
            kinds = (
                np.sort(values).searchsorted(threshold[at], "right") * 2 + forest.missing_right[at]
            )
            for kind in np.unique(kinds):
                own = at[kinds == kind]
                right = np.where(np.isnan(values), kind % 2, values > threshold[own[0]]) > 0
                if (~right).sum() == 1:  # one coordinate says which side it is
                    right, children[own] = ~right, children[own, ::-1]
                feature[own], threshold[own] = self.lookup(coordinates, right), 0.5
        leaves = forest.leaves
        if len(forest.roots) > 1:
            total = max(abs(leaves).max() * len(forest.roots), 1e-200)
            step = 2.0 ** (np.ceil(np.log2(total)) - 51)
            leaves = (
                np.column_stack([np.floor(leaves[:, 0] / step), np.ceil(leaves[:, 1] / step)])
                * step
            )
        operands, places = np.unique(feature, return_inverse=True)
        forest = forest._replace(
            children=children, feature=places, threshold=threshold, leaves=leaves
        )
        return self.add_node(Node(form.TREES, tuple(operands.tolist()), forest=forest))


def _tree_of(steps: _Steps) -> Forest:
    """Return a balanced tree. NaN goes left all the way, unless a first split takes it aside."""
    children: list[tuple[int, int]] = []
    thresholds: list[float] = []

    def split(left: int, right: int, threshold: float) -> int:
        children.append((left, right))
        thresholds.append(threshold)
        return len(children) - 1

    def subtree(first: int, last: int) -> int:
        if first == last:
            return ~first
        middle = (first + last) // 2
        return split(subtree(first, middle), subtree(middle + 1, last), steps.thresholds[middle])

    root, apart = subtree(0, len(steps.thresholds)), steps.values[-1] != steps.values[0]
    if apart:
        root = split(root, ~(len(steps.values) - 1), np.inf)
    return Forest(
        roots=np.array([root]),
        children=np.array(children),
        feature=np.zeros(len(children), int),
        threshold=np.array(thresholds),
        missing_right=(np.arange(len(children)) == root) & apart,
        leaves=np.column_stack([steps.values, steps.values]),
    )
