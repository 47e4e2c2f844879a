"""SIMD for kernels: sixteen floats as one value, which the compiler keeps in vector registers.

A table of them is a flat array, sixteen numbers a line. Wherever lanes are expected, a float stands
for the same in each. A NaN in the last argument of `lesser` or `greater` is passed on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
Lanes = Any

_VECTOR, _CACHE_LINE = ir.VectorType(ir.DoubleType(), LANES), 64


class _LanesType(types.Type):
    pass


_TYPE = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def new_table(lines: int, make: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Return lines that start on a cache line, without which each access would touch one more."""
    room = make(lines * LANES + _CACHE_LINE // 8)
    return room[-room.ctypes.data % _CACHE_LINE // 8 :][: lines * LANES]


def _as_lanes(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return operation(builder, *(_as_lanes(builder, value) for value in arguments))

    return _TYPE(*(kind if kind == _TYPE else types.float64 for kind in kinds)), emit


@intrinsic
def filled(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, lanes: lanes, value)


@intrinsic
def times(_: Any, first: Any, second: Any) -> Any:
    return _lanewise(lambda builder, a, b: builder.fmul(a, b), first, second)


@intrinsic
def plus_product(_: Any, total: Any, first: Any, second: Any) -> Any:
    """Return `total + first * second`, with one rounding or two."""

    def operation(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])

    return _lanewise(operation, total, first, second)


def _extreme(comparison: str) -> Any:
    def operation(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)

    return intrinsic(lambda _, first, second: _lanewise(operation, first, second))


lesser, greater = _extreme("<"), _extreme(">")


@intrinsic
def where_at_least(_: Any, first: Any, second: Any, value: Any) -> Any:
    """Return the value in the lanes where `first >= second`, and 0 in the others."""

    def operation(builder: Any, a: Any, b: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", a, b), value, _VECTOR(None))

    return _lanewise(operation, first, second, value)


@intrinsic
def is_zero(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        others = builder.fcmp_unordered("!=", arguments[0], _VECTOR(None))
        return cgutils.is_null(builder, builder.bitcast(others, ir.IntType(LANES)))

    return types.boolean(lanes), emit


def _address(context: Any, builder: Any, signature: Any, table: Any, line: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, table).data
    return builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [line], source_etype=_VECTOR)


@intrinsic
def load(_: Any, table: Any, line: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, *arguments), align=8, typ=_VECTOR)

    return _TYPE(table, types.int64), emit


@intrinsic
def store(_: Any, table: Any, line: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, *arguments[:2])
        builder.store(arguments[2], address, align=8)

    return types.void(table, types.int64, _TYPE), emit
