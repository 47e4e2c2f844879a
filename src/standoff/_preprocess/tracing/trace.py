"""Reading a transformer by running its code on stand-ins for its input (`stand_ins.py`).

`np.asarray`, `pd.DataFrame` and their like cannot be told to accept a stand-in. So the step's
functions are copied, and in the copies those names lead to stand-ins too. Nothing else is changed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import validation

from standoff._core.registry import reader_of
from standoff._preprocess.tracing.cells import (
    OBJECT,
    REFUSALS,
    Cell,
    Expression,
    RowCount,
    Untraceable,
    lifted,
    refuse,
    require_unhandled,
)
from standoff._preprocess.tracing.handlers import LIBRARIES
from standoff._preprocess.tracing.stand_ins import Traced, joined, moved, traced

_INDEXES = [0, 1], [10**6, -7, 3]  # a step must do the same with both


class Trace(NamedTuple):
    outputs: list[Expression]  # one for each column
    writes_input: bool


def is_traceable(step: Any) -> bool:
    """Say whether a step runs code of the user's own."""
    own = reader_of(step) is None and _is_users(getattr(type(step), "transform", None))
    return own or type(step) is FunctionTransformer


def trace(step: Any, sample: Any) -> Trace:
    """Return what a step makes of rows like these. Raise `Untraceable` if that is not known."""
    if not isinstance(sample, np.ndarray | pd.Series | pd.DataFrame):
        raise Untraceable(f"is given a {type(sample).__name__}, and not NumPy's or pandas' rows")
    transform, found, writes = _transform_of(step), _Distinct(), False
    dtypes = (
        sample.dtypes if isinstance(sample, pd.DataFrame) else [sample.dtype] * sample[0:1].size
    )
    inputs = [Expression("input", (), _plain_dtype(dtype), k) for k, dtype in enumerate(dtypes)]
    lines = set()
    for index in _INDEXES:
        cells = np.array([[Cell(each, row) for each in inputs] for row in range(len(index))])
        given = cells.reshape(len(index), *sample.shape[1:]).copy()
        if not isinstance(sample, np.ndarray):
            given = type(sample)(given, index, *sample.axes[1:], dtype=object)
            given = given.rename(sample.name) if sample.ndim == 1 else given
        output = _run(transform, rows := Traced(given))
        writes |= not np.array_equal(np.ravel(rows.cells), cells.ravel())
        if type(output) is not Traced or output.ndim == 0 or len(output) != len(index):
            raise Untraceable("does not return a table with one row for each that it is given")
        for row, line in enumerate(np.reshape(np.asarray(output.cells), (len(index), -1))):
            if any(lifted(cell).row not in (row, None) for cell in line):
                raise Untraceable("mixes rows, by changing their order")
            lines.add(tuple(found.first(lifted(cell).expression) for cell in line))
    if len(lines) > 1:
        raise Untraceable(
            "depends on a row's place or index, on the size of the batch, or on chance"
        )
    return Trace(list(lines.pop()), writes)


def _run(transform: Callable[[Any], Any], rows: Traced) -> Any:
    refusals: list[BaseException] = []
    token = REFUSALS.set(refusals)
    try:
        with np.errstate(all="ignore"):
            output = traced(transform(rows))
    except Exception as error:
        cause = f"cannot be traced ({type(error).__name__}: {error})"
        raise (refusals[0] if refusals else Untraceable(cause)) from None
    finally:
        REFUSALS.reset(token)
    if refusals:
        raise refusals[0]
    return output


def in_order(outputs: list[Expression]) -> list[Expression]:
    """Return all that these expressions are made of, each after its operands."""
    done: dict[Expression, None] = {}
    waiting = outputs[::-1]
    while waiting:
        if new := [part for part in waiting[-1].operands if part not in done]:
            waiting += new
        else:
            done[waiting.pop()] = None
    return list(done)


def copied_input(expression: Expression) -> int | None:
    """Return the position of the column that an expression is a copy of, if it is one."""
    while expression.op == "widen":
        expression = expression.operands[0]
    return expression.value if expression.op == "input" else None


class _Distinct:
    """Maps equal expressions to one object."""

    def __init__(self) -> None:
        self._by_key: dict[Any, Expression] = {}
        self._first: dict[Expression, Expression] = {}

    def first(self, expression: Expression) -> Expression:
        for each in () if expression in self._first else in_order([expression]):
            operands = tuple(self._first[part] for part in each.operands)
            key = each.op, operands, str(each.dtype), repr(each.value)
            own = Expression(each.op, operands, each.dtype, each.value)
            self._first[each] = self._by_key.setdefault(key, own)
        return self._first[expression]


def _plain_dtype(dtype: Any) -> np.dtype:
    dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else OBJECT


def _transform_of(step: Any) -> Callable[[Any], Any]:
    if type(step) is not FunctionTransformer:
        return _Instance(step).transform
    function = partial(_stand_in(step.func), **(step.kw_args or {}))
    return (lambda rows: function(_checked(rows))) if step.validate else function


def _is_users(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "builtins"
    return isinstance(function, FunctionType) and module.partition(".")[0] not in LIBRARIES


def _stand_in(value: Any) -> Any:
    """Return what a step's code finds in place of a module, a function or anything else."""
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    if isinstance(value, ModuleType):
        return _Module(value)
    if isinstance(value, partial):
        return partial(_stand_in(value.func), *value.args, **value.keywords)
    if isinstance(value, MethodType) and _is_users(value.__func__):
        return MethodType(_stand_in(value.__func__), _Instance(value.__self__))
    if not _is_users(value):
        return value
    if Path(value.__code__.co_filename).name == "_set_output.py":  # it only names the columns
        return _stand_in(value.__wrapped__)
    closure = tuple(map(_closure_cell, value.__closure__ or ()))
    names = _Globals(value.__globals__)
    copy = FunctionType(value.__code__, names, value.__name__, value.__defaults__, closure)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


def _closure_cell(cell: CellType) -> CellType:
    held = cell.cell_contents
    if isinstance(held, FunctionType):  # it may hold this very cell, so it is copied when called
        return CellType(lambda *given, **named: _stand_in(held)(*given, **named))
    return CellType(_stand_in(held)) if isinstance(held, ModuleType) else cell


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=real.get("__builtins__"), __name__=real.get("__name__"))
        self._real = real

    def __missing__(self, name: str) -> Any:
        return _stand_in(self._real[name]) if name in self._real else _BUILT_INS[name]


def _length(value: Any) -> int:
    return RowCount(len(value)) if type(value) is Traced else len(value)


def _is_instance(value: Any, kinds: Any) -> bool:
    if type(value) is Traced and value.ndim == 0:
        refuse("the type of a cell")
    return isinstance(value, kinds)


def _type_of(value: Any) -> type:
    if type(value) is Traced:
        refuse("the type of its rows")
    return value.__class__


_BUILT_INS = {"len": _length, "isinstance": _is_instance, "type": _type_of}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


class _Instance:
    """A step whose methods are copies. What they write to it stays here."""

    def __init__(self, step: Any) -> None:
        self._step = step

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._step)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._step, name)
        if (
            isinstance(value, MethodType)
            and value.__self__ is self._step
            and _is_users(value.__func__)
        ):
            return MethodType(_stand_in(value.__func__), self)
        return _stand_in(value)


def _holds_traced(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return any(map(_holds_traced, value.values() if type(value) is dict else value))
    return type(value) is Traced


def _array(real: Callable[..., Any], rows: Any, dtype: Any = None, **named: Any) -> Any:
    if not _holds_traced(rows):
        return real(rows, dtype, **named)
    array = moved(real, rows, **named)
    return array if dtype is None else array.astype(dtype, copy=False)


def _checked(rows: Any, *_: Any, dtype: Any = "numeric", copy: bool = False, **__: Any) -> Any:
    """scikit-learn's validation. Rows that it would refuse are no flips, so they may pass here."""
    if type(rows) is not Traced:
        return validation.check_array(rows, dtype=dtype, copy=copy, ensure_all_finite=False)
    require_unhandled()
    array = _array(np.array if copy else np.asarray, rows)
    if isinstance(dtype, list | tuple):
        own = lifted(array.cells.flat[0]).expression.dtype
        dtype = None if own in dtype else dtype[0]
    return array if dtype is None or dtype == "numeric" else array.astype(dtype, copy=False)


def _validated(_: Any, X: Any, *, skip_check_array: bool = False, **named: Any) -> Any:
    return X if skip_check_array else _checked(X, **named)


def _container(real: type) -> type:
    """Return a class that builds a stand-in if it is given one, and is `real` to `isinstance`."""

    class Like(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __call__(cls, *given: Any, **named: Any) -> Any:
            return moved(real, *given, **named)

    return Like(real.__name__, (), {})


class _Columns:
    def __getitem__(self, parts: Any) -> Any:
        return joined(np.column_stack, parts if type(parts) is tuple else [parts])


def _blank_test(real: Callable[[Any], Any], negated: bool) -> Callable[[Any], Any]:
    return lambda x: np.isnan(x) ^ negated if type(x) is Traced else real(x)


_STAND_INS: dict[int, Any] = {
    **{
        id(f): partial(_array, f)
        for f in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
    },
    **{id(f): lambda *a, f=f, **k: traced(f(*a, **k)) for f in (np.zeros, np.ones, np.full)},
    **{id(kind): _container(kind) for kind in (pd.DataFrame, pd.Series)},
    id(np.empty): lambda *given, **named: traced(np.zeros(*given, **named)),
    id(np.c_): _Columns(),
    id(pd.concat): partial(joined, pd.concat),
    id(pd.isna): _blank_test(pd.isna, False),
    id(pd.notna): _blank_test(pd.notna, True),
    id(validation.check_array): _checked,
    id(validation.check_is_fitted): lambda *_, **__: None,
    id(validation.validate_data): _validated,
}
