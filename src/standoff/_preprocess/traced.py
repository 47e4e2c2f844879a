"""Stand-ins for arrays, Series and DataFrames, which note what is done with them.

A `Traced` holds a real container of a few rows, whose cells are expressions. So the libraries
themselves do all that only moves cells: indexing, joining, renaming and aligning. Arithmetic goes
cell by cell, and is refused where it meets two rows. Whatever is not listed here is refused too.
"""

import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from standoff._preprocess.handlers import is_handled

OBJECT = np.dtype(object)
_PANDAS = (pd.Series, pd.DataFrame)
_FEW_TERMS = 8  # NumPy adds fewer than this in their order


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


def _cell(op: str, *operands: Any, dtype: Any = None, name: str = "") -> Cell:
    cells = list(map(lifted, operands))
    if len(rows := {cell.row for cell in cells} - {None}) > 1:
        raise Untraceable(f"mixes rows in {name or op}")
    parts = tuple(cell.expression for cell in cells)
    if dtype is None:
        dtype = _result_type(op, parts)
    is_wider = op == "unwiden" or (op != "astype" and any(part.may_be_wider for part in parts))
    is_bool = op == "where" and any(map(_may_be_bool, parts[1:]))
    expression = Expression(
        op, parts, np.dtype(dtype), None, is_wider and np.dtype(dtype).kind != "b", is_bool
    )
    return Cell(expression, rows.pop() if rows else None)


def _may_be_bool(expression: Expression) -> bool:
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


def _converted(value: Any, dtype: np.dtype, op: str = "widen") -> Cell:
    """A column of integers is one of floats in some witnesses, so its `astype` always counts."""
    cell = lifted(value)
    is_same = cell.expression.dtype is not None and cell.expression.dtype == dtype
    is_needed = op == "astype" and dtype.kind in "biu"
    return cell if is_same and not is_needed else _cell(op, cell, dtype=dtype)


def _stored(value: Any, old: Any) -> Cell:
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
        return _converted(value, dtype, "widen" if new.op == "constant" else "positive")
    return _converted(value, dtype, "astype")


def _in_one_dtype(cells: np.ndarray) -> np.ndarray:
    """Widen the cells of an array to their common dtype. Among objects, numbers are Python's."""
    dtypes = {lifted(cell).expression.dtype or np.dtype(float) for cell in cells.flat}
    if len(dtypes) <= 1:
        return cells

    def widened(cell: Any) -> Cell:
        own = lifted(cell).expression.dtype or np.dtype(float)
        return _converted(cell, np.result_type(own, np.int64) if OBJECT in dtypes else common)

    common = np.result_type(*dtypes)
    return np.asarray(np.frompyfunc(widened, 1, 1)(cells), object)


def _objects(value: Any) -> Any:
    """Return a container of cells in place of a `Traced` or a real one, at any depth."""
    if type(value) is Traced:
        return value.cells
    if type(value) in (list, tuple):
        return type(value)(map(_objects, value))
    if type(value) is dict:
        return {key: _objects(each) for key, each in value.items()}
    return value


def _as_cells(value: Any) -> Any:
    """Return any operand as a container of cells, which keep the dtype of their numbers."""
    if type(value) is Traced:
        return value.cells
    if isinstance(value, pd.DataFrame):
        columns = [_as_cells(column) for _, column in value.items()]
        return pd.concat(columns, axis=1).set_axis(value.columns, axis=1)
    if np.isscalar(value) or value is None or value is pd.NA:
        return np.array(lifted(value), object)
    array = np.asarray(_objects(value))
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
        return Traced(_in_one_dtype(value if value.dtype == object else _as_cells(value)))
    if isinstance(value, pd.Series):
        cells = _in_one_dtype(own := _as_cells(value).to_numpy())
        return Traced(
            value
            if cells is own and value.dtype == object
            else pd.Series(cells, value.index, object, value.name)
        )
    if isinstance(value, pd.DataFrame):
        return Traced(value if (value.dtypes == OBJECT).all() else _as_cells(value))
    return type(value)(map(traced, value)) if type(value) in (list, tuple) else value


def moved(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Call a library's function that only moves cells."""
    if (dtype := named.pop("dtype", None)) is not None:
        return moved(function, *given, **named).astype(dtype)
    return traced(function(*_objects(given), **_objects(named)))


def joined(function: Callable[..., Any], parts: Any, *given: Any, **named: Any) -> Any:
    return moved(function, [Traced(_as_cells(part)) for part in parts], *given, **named)


def cellwise(function: Callable[..., Any], *operands: Any, axis: Any = "columns") -> "Traced":
    """Apply a function to cells, with the operands lined up as NumPy or pandas would."""
    require_unhandled()
    parts = list(map(_as_cells, operands))
    labelled = sorted((p for p in parts if isinstance(p, _PANDAS)), key=lambda p: -p.ndim)
    arrays = []
    for part in parts:
        if isinstance(part, _PANDAS):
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


def _apply(op: str, *operands: Any, axis: Any = "columns") -> "Traced":
    if not hasattr(np, op) and op != "expit":
        refuse(op)
    if any(isinstance(part, _PANDAS) for part in operands):  # it takes NumPy's numbers as Python's
        operands = tuple(x.item() if isinstance(x, np.number) else x for x in operands)
    result = cellwise(partial(_cell, op), *operands, axis=axis)
    if (
        result.ndim == 0
        and op in ("add", "invert")
        and result.cells.item().expression.dtype == bool
    ):
        refuse(f"{op} on single booleans")  # Python's are integers, and NumPy's are not
    for cell in np.ravel(result.cells) if op == "add" else ():
        if cell.expression.dtype != bool and all(map(_may_be_bool, cell.expression.operands)):
            raise Untraceable("adds values that may be booleans or numbers (use astype)")
    series = [part for part in _objects(operands) if isinstance(part, pd.Series)]
    if result.cells.ndim == 1 and series and len({part.name for part in series}) == 1:
        result.cells.name = series[0].name
    return result


def _in_own_dtype(result: "Traced", x: Any) -> "Traced":
    """pandas widens a column only if it has to for this batch, so a narrow one may stay narrow."""

    def narrowed(new: Cell, old: Any) -> Cell:
        own, wide = lifted(old).expression.dtype or OBJECT, new.expression.dtype
        is_narrow = own.kind == "u" or (own.kind in "if" and own.itemsize < 8)
        if not is_narrow or wide in (own, OBJECT):
            return new
        return _cell("positive" if own.kind == "f" else "unwiden", new, dtype=own)

    if isinstance(result.cells, _PANDAS):
        cells = np.frompyfunc(narrowed, 2, 1)(*(np.asarray(_as_cells(t)) for t in (result, x)))
        result.cells.iloc[:] = cells
    return result


def _kept_where(x: "Traced", condition: Any, a: Any, b: Any) -> "Traced":
    return _in_own_dtype(_apply("where", condition, a, b), x)


def _plain(value: Any) -> Any:
    """Return an operand as NumPy's functions see it, with no labels."""
    return traced(np.asarray(cells)) if isinstance(cells := _as_cells(value), _PANDAS) else value


def _where(condition: Any, a: Any, b: Any) -> "Traced":
    return _apply("where", _plain(condition), _plain(a), _plain(b))


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = _where(condition, choice, default)
    return default


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def mended(cell: Cell) -> Cell:
        dtype = lifted(cell).expression.dtype
        largest = float(np.finfo(dtype if dtype == np.float32 else float).max)
        for end, given in ((np.inf, posinf), (-np.inf, neginf)):
            fill = np.copysign(largest, end).item() if given is None else given
            cell = _cell("where", _cell("equal", cell, end), fill, cell)
        return _cell("where", _cell("isnan", cell), nan, cell)

    return cellwise(mended, _plain(x))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = (
        named.pop("lower", named.pop("min", a_min)),
        named.pop("upper", named.pop("max", a_max)),
    )
    axis, is_pandas = named.pop("axis", "columns"), isinstance(_objects(x), _PANDAS)
    if named:
        refuse(f"clip with {', '.join(named)}")
    if is_pandas and isinstance(low, Real) and isinstance(high, Real) and high < low:
        low, high = high, low
    for end, op in ((low, "maximum"), (high, "minimum")):
        if end is not None:
            clipped = _apply(op, x, end, axis=axis)
            # To pandas, a bound that is NaN is none.
            x = (
                _in_own_dtype(_apply("where", _apply("isnan", end), x, clipped, axis=axis), x)
                if is_pandas
                else clipped
            )
    return x


def _reduced(
    name: str, x: Any, axis: Any = None, *, keepdims: bool = False, skipna: bool = True
) -> Any:
    cells = _as_cells(x)
    skips = skipna and isinstance(cells, _PANDAS)

    def total(terms: list[Cell]) -> Cell:
        terms = [
            _converted(t, np.dtype(int)) if (t.expression.dtype or OBJECT).kind == "b" else t
            for t in terms
        ]
        return (
            reduce(partial(_cell, "add"), terms)
            if len(terms) < _FEW_TERMS
            else _cell("sum", *terms)
        )

    def line(given: np.ndarray) -> Cell:
        terms = list(map(lifted, _in_one_dtype(given)))
        if len({term.row for term in terms} - {None}) > 1:
            raise Untraceable(f"mixes rows in {name}")
        if name in ("max", "min"):
            return reduce(partial(_cell, f"f{name}" if skips else f"{name}imum"), terms)
        if name in ("any", "all") and all(term.expression.dtype == bool for term in terms):
            return reduce(partial(_cell, "logical_or" if name == "any" else "logical_and"), terms)
        if name not in ("sum", "mean"):
            refuse(name)
        blanks = [_cell("isnan", term) for term in terms] if skips else []
        terms = [_cell("where", b, 0, t) for b, t in zip(blanks, terms, strict=False)] or terms
        count = _cell("subtract", len(terms), total(blanks)) if skips else len(terms)
        summed = total(terms)
        narrow = np.float32 if summed.expression.dtype == np.float32 else float
        return _cell("divide", summed, count, dtype=narrow) if name == "mean" else summed

    array, axis = np.asarray(cells), {"index": 0, "columns": 1}.get(axis, axis)
    if axis is None:
        return traced(line(array.ravel()))
    answers = np.apply_along_axis(lambda own: np.array([line(own)]), axis, array)
    if isinstance(cells, pd.DataFrame):
        return Traced(pd.Series(answers.ravel(), cells.axes[1 - axis], object))
    return traced(answers if keepdims else answers.squeeze(axis))


def _dot(x: Any, weights: Any) -> Any:
    left, right = np.asarray(_as_cells(x)), np.asarray(_as_cells(weights))
    if left.ndim != 2 or right.ndim > 2 or isinstance(_objects(weights), _PANDAS):
        refuse("this kind of matrix product")
    columns = right.reshape(len(right), -1).T

    def product(row: np.ndarray, column: np.ndarray) -> Cell:
        pairs = zip(row, column, strict=True)
        return _cell("sum", *(_cell("multiply", *pair, name="dot") for pair in pairs), name="dot")

    cells = np.array([[product(row, column) for column in columns] for row in left], object)
    return traced(cells.reshape(len(left), *right.shape[1:]))


def _filled_like(x: Any, value: Any, dtype: Any = None) -> Any:
    like = cellwise(lambda old: _stored(value, old), _plain(x))
    return like if dtype is None else traced(np.full(like.shape, value, dtype))


def _round(x: Any, decimals: int = 0) -> Any:
    if not 0 <= decimals <= 15:
        refuse(f"round to {decimals} places")
    rounded = _apply("divide", _apply("rint", x * 10.0**decimals), 10.0**decimals)

    def in_dtype(new: Cell, old: Any) -> Cell:
        own = lifted(old).expression.dtype or OBJECT
        return _cell("unwiden", new, dtype=own) if own.kind in "iu" else new

    result = cellwise(in_dtype, rounded, x)
    if isinstance(result.cells, pd.Series):
        result.cells.name = rounded.name
    return result


def _replace(x: "Traced", old: Any, *new: Any) -> Any:
    olds = list(old) if isinstance(old, dict | list | tuple) else [old]
    news = list(old.values()) if isinstance(old, dict) else new[0]
    if isinstance(old, dict) and (new or any(isinstance(each, dict) for each in news)):
        refuse("replace by column")
    result = x
    for key, value in zip(
        olds, news if isinstance(news, list) else [news] * len(olds), strict=True
    ):
        result = _kept_where(x, _matches(x, key), value, result)
    return result


def _matches(x: Any, key: Any) -> "Traced":
    is_text = all(lifted(cell).expression.dtype == OBJECT for cell in np.ravel(x.cells))
    if (key is None or key is pd.NA) and not is_text:
        refuse(f"{key} as a value of numbers")  # pandas' methods differ on whether it is NaN
    return _apply("isnan", x) if pd.isna(key) else _apply("equal", x, key)


def _map(x: "Traced", mapping: Any, axis: Any = 0, whole: bool = False) -> Any:
    """`apply` gives a DataFrame's function whole rows or columns, and `map` gives it cells."""
    if isinstance(mapping, np.ufunc):
        return mapping(x)
    if whole and x.ndim == 2:
        return traced(x.cells.apply(lambda line: _unwrapped(mapping(traced(line))), axis=axis))
    if callable(mapping):
        return cellwise(lambda cell: _unwrapped(mapping(traced(cell))), x)
    if type(mapping) not in (dict, pd.Series):
        refuse(f"map with a {type(mapping).__name__}")
    result: Any = np.nan
    for key, value in mapping.items():
        result = _apply("where", _matches(x, key), value, result)
    return _in_own_dtype(result, pd.Series(mapping).to_numpy()[0]) if len(mapping) else result


def _unwrapped(value: Any) -> Any:
    cells = _as_cells(value)
    return cells.item() if cells.ndim == 0 else cells


def _fillna(x: "Traced", value: Any) -> Any:
    if x.ndim == 2 and isinstance(value, dict | pd.Series):
        return x.assign(**{k: _fillna(x[k], fill) for k, fill in value.items() if k in x.columns})
    return _kept_where(x, _apply("isnan", x), value, x)


def _astype(x: "Traced", dtype: Any, copy: bool = True) -> Any:
    if isinstance(dtype, dict):
        return x.assign(**{name: _astype(x[name], own) for name, own in dtype.items()})
    if dtype in ("category", "object", object):
        return x.copy()
    if (wanted := np.dtype(dtype)).kind not in "biuf":
        refuse(f"astype({wanted.name})")
    result = cellwise(lambda cell: _converted(cell, wanted, "astype"), x)
    if isinstance(x.cells, pd.Series):
        result.cells.name = x.cells.name
    is_same = all(map(operator.is_, np.ravel(x.cells), np.ravel(result.cells)))
    return x if is_same and not copy else result


def _assign(x: "Traced", **columns: Any) -> Any:
    x = x.copy()
    for name, value in columns.items():
        x[name] = value(x) if callable(value) and type(value) is not Traced else value
    return x


def _to_numpy(x: "Traced", dtype: Any = None, copy: bool = False) -> Any:
    array = traced(np.array(x.cells, copy=copy or None))
    return array if dtype is None else _astype(array, dtype, False)


def _isin(x: Any, keys: Any) -> Any:
    if type(keys) not in (list, tuple, set, frozenset, np.ndarray):
        refuse(f"isin with a {keys.__class__.__name__}")
    is_pandas = isinstance(x.cells, _PANDAS)  # to NumPy, NaN is in no list
    tests = (_matches(x, key) if is_pandas else x == key for key in sorted(keys, key=repr))
    return reduce(operator.or_, tests, cellwise(lambda _: lifted(False), x))


def _select_numbers(x: "Traced", include: Any = None, exclude: Any = None) -> Any:
    """Whether a column holds integers or floats differs between a row and its witness."""
    kinds = exclude if include is None else include
    if kinds not in ("number", np.number, ["number"], [np.number]) or (include and exclude):
        refuse("select_dtypes of anything but 'number'")
    dtypes = (lifted(cell).expression.dtype or np.dtype(float) for cell in x.cells.iloc[0])
    return traced(x.cells.loc[:, [(d.kind in "iuf") == (exclude is None) for d in dtypes]].copy())


_REDUCTIONS = ("sum", "mean", "max", "min", "any", "all", "std", "var", "median", "prod")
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
_OPERATORS = {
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
_MOVING_FUNCTIONS = (
    *("append", "atleast_2d", "copy", "delete", "expand_dims", "ndim", "ravel", "reshape"),
    *("split", "squeeze", "transpose"),
)
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduced, name) for name in _REDUCTIONS},
    **{name: partial(_apply, op) for name, op in _OPERATORS.items()},
    **dict.fromkeys(["div", "divide"], partial(_apply, "divide")),
    **{name: partial(_apply, name) for name in ("multiply", "subtract")},
    **dict.fromkeys(["isna", "isnull"], partial(_apply, "isnan")),
    **dict.fromkeys(["notna", "notnull"], lambda x: ~_apply("isnan", x)),
    "abs": partial(_apply, "absolute"),
    "apply": partial(_map, whole=True),
    "assign": _assign,
    "astype": _astype,
    "between": lambda x, left, right: (x >= left) & (x <= right),
    "clip": _clip,
    "dot": _dot,
    "fillna": _fillna,
    "isin": _isin,
    "map": _map,
    "mask": lambda x, cond, other=np.nan: _kept_where(x, cond, other, x),
    "pipe": lambda x, function, *given, **named: function(x, *given, **named),
    "replace": _replace,
    "round": _round,
    "select_dtypes": _select_numbers,
    "to_numpy": _to_numpy,
    "where": lambda x, cond, other=np.nan: _kept_where(x, cond, x, other),
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): partial(_reduced, name) for name in _REDUCTIONS},
    **{
        f: partial(joined, f)
        for f in (np.column_stack, np.concatenate, np.hstack, np.stack, np.vstack)
    },
    **{getattr(np, name): partial(moved, getattr(np, name)) for name in _MOVING_FUNCTIONS},
    np.clip: _clip,
    np.dot: _dot,
    np.empty_like: lambda x, dtype=None: _filled_like(x, 0, dtype),
    np.full_like: _filled_like,
    np.isin: lambda x, keys: _isin(_plain(x), keys),
    np.nan_to_num: _nan_to_num,
    np.ones_like: lambda x, dtype=None: _filled_like(x, 1, dtype),
    np.round: _round,
    np.select: _select,
    np.shape: lambda x: x.shape,
    np.where: _where,
    np.zeros_like: lambda x, dtype=None: _filled_like(x, 0, dtype),
}


def _unknown(name: str, *_: Any, **__: Any) -> NoReturn:
    if name in _ACROSS_ROWS:
        raise Untraceable(f"mixes rows in {name}")
    refuse(name)


def _called(name: str, function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    in_place = function in _METHODS.values() and named.pop("inplace", False)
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
            if np.ndim(_objects(value)) and type(value) is not Traced:
                refuse("a list of values, assigned through a mask")
            if {lifted(cell).expression.dtype for cell in np.ravel(mask.cells)} != {np.dtype(bool)}:
                refuse("its data as an index")
            key = (slice(None), *key[1:]) if type(key) is tuple else slice(None)
            old = self[key]
            if mask.ndim < old.ndim:
                mask = traced(np.asarray(mask.cells)[:, None])
            value = _apply("where", mask, value, old)
        cells = _unwrapped(value)
        if self.adds_columns and not isinstance(key, slice):
            self.target[key] = cells
            return
        try:
            old = self[key]
        except KeyError:
            self.target[key] = cells
        else:
            self.target[key] = _unwrapped(
                cellwise(_stored, value if isinstance(old.cells, _PANDAS) else _plain(value), old)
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
        if name in _METHODS:
            return partial(_called, name, _METHODS[name], self)
        if name in _MOVING_METHODS:
            return partial(moved, getattr(self.cells, name))
        if name == "values":
            return _to_numpy(self)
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
        return key in self.cells if isinstance(self.cells, _PANDAS) else bool(self)

    def __bool__(self) -> NoReturn:
        raise Untraceable("branches on its data (use np.where)")

    def __float__(self) -> NoReturn:
        refuse("a cell as a Python number")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("a library's conversion to a plain array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        if ufunc is np.matmul and not named:
            return _dot(*operands)
        (out,), mask = named.pop("out", [None]), named.pop("where", True)
        if method != "__call__" or named or ufunc.nout != 1 or (out is None and mask is not True):
            refuse(f"{ufunc.__name__} with these arguments")
        if getattr(np, ufunc.__name__, None) is not ufunc and ufunc.__name__ != "expit":
            refuse(ufunc.__name__)
        result = _apply(ufunc.__name__, *operands)
        if out is None:
            return result
        if type(out) is not Traced:
            refuse(f"{ufunc.__name__} into an array of its own")
        out[...] = result if mask is True else _where(mask, result, out)
        return (
            out
            if not isinstance(result.cells, _PANDAS)
            else cellwise(lambda _, cell: cell, result, out)
        )

    def __array_function__(self, function: Any, _: Any, given: Any, named: Any) -> Any:
        name = function.__name__
        return _called(name, FUNCTIONS.get(function, partial(_unknown, name)), *given, **named)

    def __matmul__(self, other: Any) -> Any:
        return _dot(self, other)

    def __invert__(self) -> "Traced":
        return _apply("invert", self)

    def __neg__(self) -> "Traced":
        return _apply("negative", self)

    def __abs__(self) -> "Traced":
        return _apply("absolute", self)

    __int__ = __index__ = __hash__ = __str__ = __float__


def _define_operator(name: str, op: str) -> None:
    def in_place(x: Traced, other: Any) -> Traced:
        if isinstance(x.cells, _PANDAS) or x.ndim == 0:
            vars(x)["cells"] = _apply(op, x, other).cells
        else:
            x[...] = _apply(op, x, other)
        return x

    setattr(Traced, f"__{name}__", lambda x, other: _apply(op, x, other))
    setattr(Traced, f"__r{name}__", lambda x, other: _apply(op, other, x))
    setattr(Traced, f"__i{name}__", in_place)


for _name, _op in _OPERATORS.items():
    _define_operator(_name, _op)
