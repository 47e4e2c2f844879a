"""From the expressions of a traced step to nodes, with the arithmetic of their dtypes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._families.expressions import functions
from standoff._families.expressions.read.builder import Builder, Categorical
from standoff._preprocess.tracing.cells import OBJECT, Expression, Untraceable, refuse
from standoff._preprocess.tracing.trace import in_order

Feature = int | Categorical  # a node; or the values of a category, which may be text

_FUNCTIONS = {
    **{"log": functions.LOG, "log1p": functions.LOG1P, "exp": functions.EXP},
    **{"expm1": functions.EXPM1, "tanh": functions.TANH, "arctan": functions.ARCTAN},
    "arcsinh": functions.ARCSINH,
}
_ON_TEXT: dict[str, Callable[..., Any]] = {
    "equal": lambda a, b: not (pd.isna(a) or pd.isna(b)) and a == b,
    "not_equal": lambda a, b: pd.isna(a) or pd.isna(b) or a != b,
    "isnan": pd.isna,
    "where": lambda condition, a, b: a if condition else b,
}
_LARGEST_WHOLE = 2**53  # past this, integers and floats part
_INFINITIES = [-np.inf, np.finfo(float).max]  # the thresholds that split them off


def number(builder: Builder, feature: Feature) -> int:
    if not isinstance(feature, Categorical):
        return feature
    if not _holds_numbers(feature):
        raise Untraceable("reads a column that is not numbers as numbers")
    values = [np.nan if pd.isna(value) else value for value in feature.values]
    return builder.lookup(feature.coordinates, np.array(values, float))


def _holds_numbers(feature: Categorical) -> bool:
    kinds = (int, float, np.number, np.bool_)
    return len(feature.values) > 0 and all(
        isinstance(v, kinds) or pd.isna(v) for v in feature.values
    )


def features_of(
    builder: Builder, outputs: list[Expression], inputs: list[Feature]
) -> list[Feature]:
    done: dict[Expression, Feature] = {}
    for each in in_order(outputs):
        operands = [done[part] for part in each.operands]
        if each.op == "input":
            done[each] = inputs[each.value]
        elif each.op == "constant":
            done[each] = Categorical((), np.array([each.value], object))
        elif each.op in ("widen", "unwiden"):
            done[each] = operands[0]
        elif any(isinstance(x, Categorical) and not _holds_numbers(x) for x in operands):
            done[each] = _on_text(builder, each.op, operands)
        else:
            done[each] = _Operation(builder, each).on([number(builder, x) for x in operands])
    return [done[each] for each in outputs]


def _on_text(builder: Builder, op: str, operands: list[Feature]) -> Categorical:
    known = [x if isinstance(x, Categorical) else builder.categorical.get(x) for x in operands]
    tables = [table for table in known if table is not None and len(table.values)]
    columns = {table.coordinates for table in tables} - {()}
    if op not in _ON_TEXT or len(tables) < len(known) or len(columns) > 1:
        refuse(f"{op} on text")
    values = np.frompyfunc(_ON_TEXT[op], len(tables), 1)(*(table.values for table in tables))
    return Categorical(max(columns, default=()), values)


class _Operation:
    """One expression. Its dtype is the narrowest that it may have, and float64 the widest."""

    def __init__(self, builder: Builder, expression: Expression) -> None:
        self.builder, self.op, self.parts = builder, expression.op, expression.operands
        self.dtype = expression.dtype or OBJECT
        if np.float16 in [self.dtype, *(part.dtype for part in self.parts if part.dtype)]:
            raise Untraceable(f"computes {self.op} in float16 (pass X as float64)")
        self.is_single = self.dtype == np.float32
        self.unit = SINGLE if self.is_single else DOUBLE

    def on(self, operands: list[int]) -> int:
        b = self.builder
        if any(part.dtype == np.float32 for part in self.parts) or self.is_single:
            # A Python number is cast to the dtype of the array beside it.
            weak = [part.dtype is None and self.op != "power" for part in self.parts]
            operands = list(map(b.single, operands, weak))
        x = self._value(*operands)
        if self.dtype.kind in "iu" and self._may_overflow():
            limits = np.iinfo(self.dtype.name)
            low, high = max(limits.min, -_LARGEST_WHOLE), min(limits.max, _LARGEST_WHOLE)
            overflows = b.steps(
                x, [np.nextafter(low, -np.inf), high], [1, 0, 1], self.op == "astype"
            )
            return b.where(overflows, b.anything(), x) if b.value_of(overflows) != 0 else x
        is_exact = self.op in (
            "where",
            "maximum",
            "minimum",
            "fmax",
            "fmin",
            "negative",
            "absolute",
        )
        return b.single(x, self.is_single and not is_exact)

    def _may_overflow(self) -> bool:
        """A choice does so only in a Python number: `np.where` makes 255 of -1 beside uint8."""
        limits = np.iinfo(self.dtype.name)
        return self.op not in ("where", "maximum", "minimum") or any(
            part.dtype is None and not limits.min <= part.value <= limits.max for part in self.parts
        )

    def _value(self, x: int, *others: int) -> int:
        b, op, y = self.builder, self.op, others[0] if others else x
        if op in _FUNCTIONS:
            return b.function(_FUNCTIONS[op], x, self.unit)
        if self.dtype == bool and (condition := self._condition(x, y)) is not None:
            return condition
        match op:
            case "add" | "subtract" | "multiply" | "divide" | "maximum" | "minimum":
                return int(getattr(b, op)(x, y))
            case "negative" | "absolute" | "floor":
                return int(getattr(b, op)(x))
            case "fmax" | "fmin":
                extreme = b.maximum(x, y) if op == "fmax" else b.minimum(x, y)
                return b.where(b.is_nan(x), y, b.where(b.is_nan(y), x, extreme))
            case "where":
                return b.where(self._truth(x, self.parts[0]), *others)
            case "sum":
                return b.sum([x, *others], 1.0, relative=(len(others) + 2) * self.unit)
            case "positive" | "astype" if self.dtype.kind == "f" or op == "positive":
                return x
            case "astype" | "trunc":
                whole = b.where(b.at_least(x, 0.0), b.floor(x), b.negative(b.floor(b.negative(x))))
                return b.add(whole, b.constant(0.0)) if op == "astype" else whole
            case "ceil":
                return b.negative(b.floor(b.negative(x)))
            case "rint":
                return self._nearest_even(x)
            case "sign":
                return b.where(b.is_nan(x), x, b.steps(x, [-5e-324, 0.0], [-1, 0, 1]))
            case "square":
                return b.multiply(x, x)
            case "sqrt":
                return b.function(functions.POWER, x, 0.0, 0.5)
            case "cbrt":
                sides = (b.maximum(side, b.constant(0.0)) for side in (x, b.negative(x)))
                return b.subtract(
                    *(b.function(functions.POWER, s, 16 * self.unit, 1 / 3) for s in sides)
                )
            case "log2" | "log10":
                log = b.function(functions.LOG, x, self.unit)
                return b.sum([log], [1 / np.log(int(op[3:]))], relative=4 * self.unit)
            case "expit":
                return b.sigmoid(x, self.unit)
            case "power":
                return self._power(x, b.value_of(y))
            case "floor_divide" | "remainder" if (b.value_of(y) or 0.5) % 1 == 0 < b.value_of(y):  # type: ignore[operator]
                quotient = b.floor(b.divide(x, y))
                if op == "remainder":
                    return b.subtract(x, b.multiply(quotient, y))
                return b.where(b.steps(x, _INFINITIES, [1, 0, 1]), b.constant(np.nan), quotient)
        refuse(op)

    def _condition(self, x: int, y: int) -> int | None:
        b, op = self.builder, self.op
        match op:
            case "greater" | "less":
                return self._greater(*((x, y) if op == "greater" else (y, x)))
            case "greater_equal" | "less_equal":
                return self._at_least(*((x, y) if op == "greater_equal" else (y, x)))
            case "equal" | "not_equal":
                same = b.multiply(self._at_least(x, y), self._at_least(y, x))
                return same if op == "equal" else b.negation(same)
            case "isnan":
                return b.is_nan(x)
            case "isinf" | "isfinite":
                return b.steps(x, _INFINITIES, [1, 0, 1] if op == "isinf" else [0, 1, 0])
        p, q = self._truth(x, self.parts[0]), self._truth(y, self.parts[-1])
        match op:
            case "astype":
                return p
            case "invert" | "logical_not":
                return b.negation(p)
            case "bitwise_and" | "logical_and":
                return b.multiply(p, q)
            case "bitwise_or" | "logical_or":
                return b.maximum(p, q)
            case "bitwise_xor" | "logical_xor":
                return b.where(p, b.negation(q), q)
            case "add":  # a witness may hold a column of booleans as numbers, which do add up
                if any(part.op == "input" for part in self.parts):
                    raise Untraceable("adds columns of booleans (pass X as float64)")
                return b.maximum(p, q)
        return None

    def _truth(self, x: int, part: Expression) -> int:
        is_condition = part.dtype == bool and part.op != "input"
        return x if is_condition else self.builder.steps(x, [-5e-324, 0.0], [1, 0, 1], 1)

    def _greater(self, x: int, y: int) -> int:
        """The difference of two floats has its exact sign."""
        b = self.builder
        if (known := b.value_of(y)) is not None and known == known:
            return b.above(x, known) if known < np.inf else b.constant(0.0)
        if (known := b.value_of(x)) is not None and known > -np.inf:
            return b.steps(y, [np.nextafter(known, -np.inf)], [1, 0])
        return b.above(b.subtract(x, y), 0.0)

    def _at_least(self, x: int, y: int) -> int:
        b = self.builder
        if (known := b.value_of(y)) is not None and known == known:
            return b.at_least(x, known)
        if (known := b.value_of(x)) is not None and known == known:
            return b.steps(y, [known], [1, 0])
        return b.all_of([b.negation(c) for c in (self._greater(y, x), b.is_nan(x), b.is_nan(y))])

    def _nearest_even(self, x: int) -> int:
        b = self.builder
        below = b.floor(x)
        is_odd = b.subtract(
            below, b.multiply(b.floor(b.divide(below, b.constant(2))), b.constant(2))
        )
        rest = b.subtract(x, b.add(below, b.constant(0.5)))
        nearest = b.add(
            below,
            b.where(b.above(rest, 0.0), b.constant(1), b.multiply(b.at_least(rest, 0.0), is_odd)),
        )
        nearest = b.where(b.steps(x, [-(2.0**52), np.nextafter(2.0**52, 0)], [1, 0, 1]), x, nearest)
        return b.multiply(b.negative(nearest), b.constant(-1.0))  # since its zero has a sign

    def _power(self, x: int, exponent: float | None) -> int:
        b = self.builder
        if exponent is None or not 0 < abs(exponent) <= 16:
            refuse("a power whose exponent is not a small constant")
        if exponent in (1, 2):
            return x if exponent == 1 else b.multiply(x, x)
        if exponent % 1:
            # In float32, the exponent is rounded too.
            power = b.function(
                functions.POWER,
                x,
                self.unit * (1 + 2 * self.is_single * abs(exponent)),
                abs(exponent),
            )
            # Of -inf, `pow` gives inf. NumPy may or may not call `sqrt` instead, which gives NaN.
            is_pow = b.above(b.anything(0.0, 1.0), 0.5) if exponent == 0.5 else b.constant(1.0)
            far = b.where(is_pow, b.constant(np.inf), b.constant(np.nan))
            power = b.where(b.steps(x, [-np.inf], [1, 0]), far, power)
        else:
            power = b.power(x, int(abs(exponent)))
        power = power if exponent > 0 else b.divide(b.constant(1.0), power)
        return b.sum([power], [1.0], relative=64 * self.unit)
