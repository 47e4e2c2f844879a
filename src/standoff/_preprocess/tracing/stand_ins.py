"""Stand-ins for arrays, Series and DataFrames, which note what is done with them.

A `Traced` holds a real container of a few rows, whose cells are expressions. So the libraries
themselves do all that only moves cells: indexing, joining, renaming and aligning. Arithmetic goes
cell by cell, and is refused where it meets two rows. So is all that `operations.py` does not list.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from standoff._preprocess.tracing.cells import (
    OBJECT,
    Cell,
    RowCount,
    Untraceable,
    computed,
    in_one_dtype,
    lifted,
    may_be_bool,
    refuse,
    require_unhandled,
    stored,
)

PANDAS = (pd.Series, pd.DataFrame)
_ACROSS_ROWS = {
    *(
        "argsort",
        "bfill",
        "count",
        "cummax",
        "cummin",
        "cumprod",
        "cumsum",
        "diff",
        "drop_duplicates",
    ),
    *("dropna", "ewm", "expanding", "ffill", "groupby", "interpolate", "mode", "nanmax", "nanmean"),
    *("nanmedian", "nanmin", "nanstd", "nunique", "pct_change", "percentile", "quantile", "rank"),
    *("roll", "rolling", "shift", "sort", "sort_values", "unique", "value_counts"),
}
OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or"},
    **{"xor": "bitwise_xor", "lt": "less", "le": "less_equal", "gt": "greater"},
    **{"ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
}
_MOVING_METHODS = (
    *("add_prefix", "add_suffix", "copy", "drop", "filter", "flatten", "insert", "join", "pop"),
    *("ravel", "reindex", "rename", "reset_index", "reshape", "set_axis", "squeeze", "to_frame"),
    "transpose",
)

# What the methods of a container, and NumPy's functions, compute. `operations.py` fills them in.
METHODS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def unwrapped_all(value: Any) -> Any:
    """Return a container of cells in place of a `Traced` or a real one, at any depth."""
    if type(value) is Traced:
        return value.cells
    if type(value) in (list, tuple):
        return type(value)(map(unwrapped_all, value))
    if type(value) is dict:
        return {key: unwrapped_all(each) for key, each in value.items()}
    return value


def as_cells(value: Any) -> Any:
    """Return any operand as a container of cells, which keep the dtype of their numbers."""
    if type(value) is Traced:
        return value.cells
    if isinstance(value, pd.DataFrame):
        columns = [as_cells(column) for _, column in value.items()]
        return pd.concat(columns, axis=1).set_axis(value.columns, axis=1)
    if np.isscalar(value) or value is None or value is pd.NA:
        return np.array(lifted(value), object)
    array = np.asarray(unwrapped_all(value))
    cells = np.fromiter(map(lifted, array.flat), object, array.size).reshape(array.shape)
    return (
        pd.Series(cells, value.index, object, value.name) if isinstance(value, pd.Series) else cells
    )


def traced(value: Any) -> Any:
    """Wrap what a library returns, if it is a container or a cell."""
    if type(value) is Traced:
        return value
    if isinstance(value, Cell):
        return Traced(np.array(value, object))
    if isinstance(value, np.ndarray):
        return Traced(in_one_dtype(value if value.dtype == object else as_cells(value)))
    if isinstance(value, pd.Series):
        cells = in_one_dtype(own := as_cells(value).to_numpy())
        return Traced(
            value
            if cells is own and value.dtype == object
            else pd.Series(cells, value.index, object, value.name)
        )
    if isinstance(value, pd.DataFrame):
        return Traced(value if (value.dtypes == OBJECT).all() else as_cells(value))
    return type(value)(map(traced, value)) if type(value) in (list, tuple) else value


def moved(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Call a library's function that only moves cells."""
    if (dtype := named.pop("dtype", None)) is not None:
        return moved(function, *given, **named).astype(dtype)
    return traced(function(*unwrapped_all(given), **unwrapped_all(named)))


def joined(function: Callable[..., Any], parts: Any, *given: Any, **named: Any) -> Any:
    return moved(function, [Traced(as_cells(part)) for part in parts], *given, **named)


def cellwise(function: Callable[..., Any], *operands: Any, axis: Any = "columns") -> "Traced":
    """Apply a function to cells, with the operands lined up as NumPy or pandas would."""
    require_unhandled()
    parts = list(map(as_cells, operands))
    labelled = sorted((p for p in parts if isinstance(p, PANDAS)), key=lambda p: -p.ndim)
    arrays = []
    for part in parts:
        if isinstance(part, PANDAS):
            down = part.ndim < labelled[0].ndim and axis in (0, "index")
            for k in range(part.ndim):
                wanted = labelled[0].axes[0 if down else k - part.ndim]
                if not part.axes[k].equals(wanted):
                    if set(part.axes[k]) != set(wanted) or part.ndim == labelled[0].ndim:
                        refuse("arithmetic on tables whose labels differ")
                    part = part.reindex(wanted)
            part = part.to_numpy()[:, None] if down else part.to_numpy()
        arrays.append(part)
    cells = np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
    return Traced(type(labelled[0])(cells, *labelled[0].axes, dtype=object) if labelled else cells)


def applied(op: str, *operands: Any, axis: Any = "columns") -> "Traced":
    if not hasattr(np, op) and op != "expit":
        refuse(op)
    if any(isinstance(part, PANDAS) for part in operands):  # it takes NumPy's numbers as Python's
        operands = tuple(x.item() if isinstance(x, np.number) else x for x in operands)
    result = cellwise(partial(computed, op), *operands, axis=axis)
    if (
        result.ndim == 0
        and op in ("add", "invert")
        and result.cells.item().expression.dtype == bool
    ):
        refuse(f"{op} on single booleans")  # Python's are integers, and NumPy's are not
    for cell in np.ravel(result.cells) if op == "add" else ():
        if cell.expression.dtype != bool and all(map(may_be_bool, cell.expression.operands)):
            raise Untraceable("adds values that may be booleans or numbers (use astype)")
    series = [part for part in unwrapped_all(operands) if isinstance(part, pd.Series)]
    if result.cells.ndim == 1 and series and len({part.name for part in series}) == 1:
        result.cells.name = series[0].name
    return result


def unlabelled(value: Any) -> Any:
    """Return an operand as NumPy's functions see it, with no labels."""
    return traced(np.asarray(cells)) if isinstance(cells := as_cells(value), PANDAS) else value


def chosen(condition: Any, a: Any, b: Any) -> "Traced":
    return applied("where", unlabelled(condition), unlabelled(a), unlabelled(b))


def cells_of(value: Any) -> Any:
    cells = as_cells(value)
    return cells.item() if cells.ndim == 0 else cells


def _unknown(name: str, *_: Any, **__: Any) -> NoReturn:
    if name in _ACROSS_ROWS:
        raise Untraceable(f"mixes rows in {name}")
    refuse(name)


def _called(name: str, function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    in_place = function in METHODS.values() and named.pop("inplace", False)
    try:
        result = function(*given, **named)
    except TypeError:
        refuse(f"{name} with these arguments")
    if not in_place:
        return result
    if isinstance(given[0].cells, pd.DataFrame):  # its columns may change their dtypes
        vars(given[0])["cells"] = result.cells
    else:
        given[0][:] = result
    return None


class _Indexer:
    """`x[...]`, `x.loc[...]` or `x.iloc[...]`. A key that depends on the data is a mask."""

    def __init__(self, target: Any, adds_columns: bool) -> None:
        self.target, self.adds_columns = target, adds_columns

    def __getitem__(self, key: Any) -> Any:
        if any(type(part) is Traced for part in (key if type(key) is tuple else [key])):
            refuse("a selection of rows by their values")
        return traced(self.target[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        mask = key[0] if type(key) is tuple else key
        if type(mask) is Traced:
            if np.ndim(unwrapped_all(value)) and type(value) is not Traced:
                refuse("a list of values, assigned through a mask")
            if {lifted(cell).expression.dtype for cell in np.ravel(mask.cells)} != {np.dtype(bool)}:
                refuse("its data as an index")
            key = (slice(None), *key[1:]) if type(key) is tuple else slice(None)
            old = self[key]
            if mask.ndim < old.ndim:
                mask = traced(np.asarray(mask.cells)[:, None])
            value = applied("where", mask, value, old)
        cells = cells_of(value)
        if self.adds_columns and not isinstance(key, slice):
            self.target[key] = cells
            return
        try:
            old = self[key]
        except KeyError:
            self.target[key] = cells
        else:
            self.target[key] = cells_of(
                cellwise(stored, value if isinstance(old.cells, PANDAS) else unlabelled(value), old)
            )


class Traced:
    __array_priority__ = __pandas_priority__ = 1_000_000
    cells: Any

    def __init__(self, cells: Any) -> None:
        vars(self)["cells"] = cells

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` sends a step the way that real rows go."""
        return type(self.cells)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.cells, name):
            raise AttributeError(name)
        if name in ("columns", "index", "name", "ndim", "size", "empty"):
            return getattr(self.cells, name)
        if name == "shape":
            return (*map(RowCount, self.cells.shape[:1]), *self.cells.shape[1:])
        if name in ("loc", "iloc"):
            return _Indexer(getattr(self.cells, name), False)
        if name in METHODS:
            return partial(_called, name, METHODS[name], self)
        if name in _MOVING_METHODS:
            return partial(moved, getattr(self.cells, name))
        if name == "values":
            return METHODS["to_numpy"](self)
        labels = getattr(self.cells, "axes", [()])[-1]
        if name == "T" or (name in labels and not hasattr(type(self.cells), name)):
            return traced(getattr(self.cells, name))
        if name == "str" or not callable(getattr(type(self.cells), name, None)):
            refuse(name)
        return partial(_unknown, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("columns", "index", "name"):
            setattr(self.cells, name, value)
        elif name in getattr(self.cells, "columns", ()):
            self[name] = value
        else:
            refuse(f"an assignment to {name}")

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self.cells, False)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _Indexer(self.cells, isinstance(self.cells, pd.DataFrame))[key] = value

    def __delitem__(self, key: Any) -> None:
        del self.cells[key]

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.cells) if isinstance(self.cells, pd.DataFrame) else map(traced, self.cells)

    def __contains__(self, key: Any) -> bool:
        return key in self.cells if isinstance(self.cells, PANDAS) else bool(self)

    def __bool__(self) -> NoReturn:
        raise Untraceable("branches on its data (use np.where)")

    def __float__(self) -> NoReturn:
        refuse("a cell as a Python number")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("a library's conversion to a plain array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        if ufunc is np.matmul and not named:
            return METHODS["dot"](*operands)
        (out,), mask = named.pop("out", [None]), named.pop("where", True)
        if method != "__call__" or named or ufunc.nout != 1 or (out is None and mask is not True):
            refuse(f"{ufunc.__name__} with these arguments")
        if getattr(np, ufunc.__name__, None) is not ufunc and ufunc.__name__ != "expit":
            refuse(ufunc.__name__)
        result = applied(ufunc.__name__, *operands)
        if out is None:
            return result
        if type(out) is not Traced:
            refuse(f"{ufunc.__name__} into an array of its own")
        out[...] = result if mask is True else chosen(mask, result, out)
        return (
            out
            if not isinstance(result.cells, PANDAS)
            else cellwise(lambda _, cell: cell, result, out)
        )

    def __array_function__(self, function: Any, _: Any, given: Any, named: Any) -> Any:
        name = function.__name__
        return _called(name, FUNCTIONS.get(function, partial(_unknown, name)), *given, **named)

    def __matmul__(self, other: Any) -> Any:
        return METHODS["dot"](self, other)

    def __invert__(self) -> "Traced":
        return applied("invert", self)

    def __neg__(self) -> "Traced":
        return applied("negative", self)

    def __abs__(self) -> "Traced":
        return applied("absolute", self)

    __int__ = __index__ = __hash__ = __str__ = __float__


def _define_operator(name: str, op: str) -> None:
    def in_place(x: Traced, other: Any) -> Traced:
        if isinstance(x.cells, PANDAS) or x.ndim == 0:
            vars(x)["cells"] = applied(op, x, other).cells
        else:
            x[...] = applied(op, x, other)
        return x

    setattr(Traced, f"__{name}__", lambda x, other: applied(op, x, other))
    setattr(Traced, f"__r{name}__", lambda x, other: applied(op, other, x))
    setattr(Traced, f"__i{name}__", in_place)


for _name, _op in OPERATORS.items():
    _define_operator(_name, _op)
