"""What a trace records: an expression for each cell, in the dtype that NumPy would give it."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from standoff._preprocess.tracing.handlers import is_handled

OBJECT = np.dtype(object)


# All that a trace has refused, since a step may catch even those.
REFUSALS: ContextVar[list[BaseException]] = ContextVar("refusals")


class Untraceable(BaseException):
    """It says what a step does. It is no `Exception`, so that a step's handlers pass it on."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        REFUSALS.get([]).append(self)


class RowCount(int):
    """The size of a batch. A step may allocate by it, and ask whether the batch is empty."""

    __hash__ = int.__hash__


def _define_comparison(name: str) -> None:
    def compare(count: RowCount, other: Any) -> Any:
        if type(other) is not RowCount and isinstance(other, int | float) and other > 0:
            raise Untraceable("depends on the size of the batch")
        return getattr(int, name)(count, other)

    setattr(RowCount, name, compare)


for _name in ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"):
    _define_comparison(_name)


def refuse(what: str) -> NoReturn:
    raise Untraceable(f"uses {what}, which cannot be traced")


def require_unhandled() -> None:
    """A stand-in never raises as a zero or a blank would, so a trace misses the handler."""
    if is_handled():
        raise Untraceable("computes inside a try (use np.where)")


@dataclass(frozen=True, eq=False)
class Expression:
    """The `op` of its `operands`: the name of a ufunc, or one of these.

    input, constant    the column at the position `value`; or that value itself
    widen, astype      the operand in this dtype, which holds all its values; or need not
    unwiden            the operand, which is in these integers if a whole batch fits them
    where, sum         as in NumPy. A sum's terms may be added in any order
    """

    op: str
    operands: tuple["Expression", ...]
    dtype: np.dtype | None  # as for the caller's own rows; None for a Python number
    value: Any = None
    may_be_wider: bool = False  # it follows from an `unwiden`, so it may hold fractions
    may_be_bool: bool = False  # a choice that pandas keeps in booleans if a whole batch has those


@dataclass(frozen=True, eq=False)
class Cell:
    expression: Expression
    row: int | None = None  # None for a constant

    def __bool__(self) -> NoReturn:
        raise Untraceable("branches on its data (use np.where)")


def lifted(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return Cell(Expression("constant", (), value.dtype, value.item()))
    if not (value is None or value is pd.NA or isinstance(value, str | int | float)):
        refuse(f"a {type(value).__name__} as a value")
    dtype = np.dtype(bool) if isinstance(value, bool) else None
    return Cell(
        Expression("constant", (), dtype if isinstance(value, int | float) else OBJECT, value)
    )


def computed(op: str, *operands: Any, dtype: Any = None, name: str = "") -> Cell:
    cells = list(map(lifted, operands))
    if len(rows := {cell.row for cell in cells} - {None}) > 1:
        raise Untraceable(f"mixes rows in {name or op}")
    parts = tuple(cell.expression for cell in cells)
    if dtype is None:
        dtype = _result_type(op, parts)
    is_wider = op == "unwiden" or (op != "astype" and any(part.may_be_wider for part in parts))
    is_bool = op == "where" and any(map(may_be_bool, parts[1:]))
    expression = Expression(
        op, parts, np.dtype(dtype), None, is_wider and np.dtype(dtype).kind != "b", is_bool
    )
    return Cell(expression, rows.pop() if rows else None)


def may_be_bool(expression: Expression) -> bool:
    return expression.may_be_bool or expression.dtype == bool


def _result_type(op: str, parts: tuple[Expression, ...]) -> np.dtype:
    if op in ("equal", "not_equal", "isnan", "less", "less_equal", "greater", "greater_equal"):
        return np.dtype(bool)
    if any(part.dtype == OBJECT for part in parts):
        return OBJECT
    samples = [part.value if part.dtype is None else np.ones(1, part.dtype) for part in parts]
    with np.errstate(all="ignore"):
        if op in ("where", "sum"):
            return np.result_type(*samples[op == "where" :])
        return np.asarray(getattr(np, "tanh" if op == "expit" else op)(*samples)).dtype


def converted(value: Any, dtype: np.dtype, op: str = "widen") -> Cell:
    """A column of integers is one of floats in some witnesses, so its `astype` always counts."""
    cell = lifted(value)
    is_same = cell.expression.dtype is not None and cell.expression.dtype == dtype
    is_needed = op == "astype" and dtype.kind in "biu"
    return cell if is_same and not is_needed else computed(op, cell, dtype=dtype)


def stored(value: Any, old: Any) -> Cell:
    """Return what a cell holds once a value is written to it in place."""
    new, dtype = lifted(value).expression, lifted(old).expression.dtype
    if dtype is None or dtype == OBJECT:
        return lifted(value)
    if dtype.kind in "biu":
        whole = isinstance(new.value, int | float) and new.op == "constant" and new.value % 1 == 0
        if new.may_be_wider or not (
            whole
            or (new.dtype is not None and new.dtype.kind in ("b" if dtype.kind == "b" else "biu"))
        ):
            raise Untraceable("writes fractions to a column of integers (pass X as float64)")
        return converted(value, dtype, "widen" if new.op == "constant" else "positive")
    return converted(value, dtype, "astype")


def in_one_dtype(cells: np.ndarray) -> np.ndarray:
    """Widen the cells of an array to their common dtype. Among objects, numbers are Python's."""
    dtypes = {lifted(cell).expression.dtype or np.dtype(float) for cell in cells.flat}
    if len(dtypes) <= 1:
        return cells

    def widened(cell: Any) -> Cell:
        own = lifted(cell).expression.dtype or np.dtype(float)
        return converted(cell, np.result_type(own, np.int64) if OBJECT in dtypes else common)

    common = np.result_type(*dtypes)
    return np.asarray(np.frompyfunc(widened, 1, 1)(cells), object)
