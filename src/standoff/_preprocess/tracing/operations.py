"""The methods of pandas and the functions of NumPy that can be traced, as arithmetic on cells."""

import operator
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from standoff._preprocess.tracing.cells import (
    OBJECT,
    Cell,
    Untraceable,
    computed,
    converted,
    in_one_dtype,
    lifted,
    refuse,
    stored,
)
from standoff._preprocess.tracing.stand_ins import (
    FUNCTIONS,
    METHODS,
    OPERATORS,
    PANDAS,
    Traced,
    applied,
    as_cells,
    cells_of,
    cellwise,
    chosen,
    joined,
    moved,
    traced,
    unlabelled,
    unwrapped_all,
)

_FEW_TERMS = 8  # NumPy adds fewer than this in their order


def _in_own_dtype(result: "Traced", x: Any) -> "Traced":
    """pandas widens a column only if it has to for this batch, so a narrow one may stay narrow."""

    def narrowed(new: Cell, old: Any) -> Cell:
        own, wide = lifted(old).expression.dtype or OBJECT, new.expression.dtype
        is_narrow = own.kind == "u" or (own.kind in "if" and own.itemsize < 8)
        if not is_narrow or wide in (own, OBJECT):
            return new
        return computed("positive" if own.kind == "f" else "unwiden", new, dtype=own)

    if isinstance(result.cells, PANDAS):
        cells = np.frompyfunc(narrowed, 2, 1)(*(np.asarray(as_cells(t)) for t in (result, x)))
        result.cells.iloc[:] = cells
    return result


def _kept_where(x: "Traced", condition: Any, a: Any, b: Any) -> "Traced":
    return _in_own_dtype(applied("where", condition, a, b), x)


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = chosen(condition, choice, default)
    return default


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def mended(cell: Cell) -> Cell:
        dtype = lifted(cell).expression.dtype
        largest = float(np.finfo(dtype if dtype == np.float32 else float).max)
        for end, given in ((np.inf, posinf), (-np.inf, neginf)):
            fill = np.copysign(largest, end).item() if given is None else given
            cell = computed("where", computed("equal", cell, end), fill, cell)
        return computed("where", computed("isnan", cell), nan, cell)

    return cellwise(mended, unlabelled(x))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = (
        named.pop("lower", named.pop("min", a_min)),
        named.pop("upper", named.pop("max", a_max)),
    )
    axis, is_pandas = named.pop("axis", "columns"), isinstance(unwrapped_all(x), PANDAS)
    if named:
        refuse(f"clip with {', '.join(named)}")
    if is_pandas and isinstance(low, Real) and isinstance(high, Real) and high < low:
        low, high = high, low
    for end, op in ((low, "maximum"), (high, "minimum")):
        if end is not None:
            clipped = applied(op, x, end, axis=axis)
            # To pandas, a bound that is NaN is none.
            x = (
                _in_own_dtype(applied("where", applied("isnan", end), x, clipped, axis=axis), x)
                if is_pandas
                else clipped
            )
    return x


def _reduced(
    name: str, x: Any, axis: Any = None, *, keepdims: bool = False, skipna: bool = True
) -> Any:
    cells = as_cells(x)
    skips = skipna and isinstance(cells, PANDAS)

    def total(terms: list[Cell]) -> Cell:
        terms = [
            converted(t, np.dtype(int)) if (t.expression.dtype or OBJECT).kind == "b" else t
            for t in terms
        ]
        return (
            reduce(partial(computed, "add"), terms)
            if len(terms) < _FEW_TERMS
            else computed("sum", *terms)
        )

    def line(given: np.ndarray) -> Cell:
        terms = list(map(lifted, in_one_dtype(given)))
        if len({term.row for term in terms} - {None}) > 1:
            raise Untraceable(f"mixes rows in {name}")
        if name in ("max", "min"):
            return reduce(partial(computed, f"f{name}" if skips else f"{name}imum"), terms)
        if name in ("any", "all") and all(term.expression.dtype == bool for term in terms):
            return reduce(
                partial(computed, "logical_or" if name == "any" else "logical_and"), terms
            )
        if name not in ("sum", "mean"):
            refuse(name)
        blanks = [computed("isnan", term) for term in terms] if skips else []
        terms = [computed("where", b, 0, t) for b, t in zip(blanks, terms, strict=False)] or terms
        count = computed("subtract", len(terms), total(blanks)) if skips else len(terms)
        summed = total(terms)
        narrow = np.float32 if summed.expression.dtype == np.float32 else float
        return computed("divide", summed, count, dtype=narrow) if name == "mean" else summed

    array, axis = np.asarray(cells), {"index": 0, "columns": 1}.get(axis, axis)
    if axis is None:
        return traced(line(array.ravel()))
    answers = np.apply_along_axis(lambda own: np.array([line(own)]), axis, array)
    if isinstance(cells, pd.DataFrame):
        return Traced(pd.Series(answers.ravel(), cells.axes[1 - axis], object))
    return traced(answers if keepdims else answers.squeeze(axis))


def _dot(x: Any, weights: Any) -> Any:
    left, right = np.asarray(as_cells(x)), np.asarray(as_cells(weights))
    if left.ndim != 2 or right.ndim > 2 or isinstance(unwrapped_all(weights), PANDAS):
        refuse("this kind of matrix product")
    columns = right.reshape(len(right), -1).T

    def product(row: np.ndarray, column: np.ndarray) -> Cell:
        pairs = zip(row, column, strict=True)
        return computed(
            "sum", *(computed("multiply", *pair, name="dot") for pair in pairs), name="dot"
        )

    cells = np.array([[product(row, column) for column in columns] for row in left], object)
    return traced(cells.reshape(len(left), *right.shape[1:]))


def _filled_like(x: Any, value: Any, dtype: Any = None) -> Any:
    like = cellwise(lambda old: stored(value, old), unlabelled(x))
    return like if dtype is None else traced(np.full(like.shape, value, dtype))


def _round(x: Any, decimals: int = 0) -> Any:
    if not 0 <= decimals <= 15:
        refuse(f"round to {decimals} places")
    rounded = applied("divide", applied("rint", x * 10.0**decimals), 10.0**decimals)

    def in_dtype(new: Cell, old: Any) -> Cell:
        own = lifted(old).expression.dtype or OBJECT
        return computed("unwiden", new, dtype=own) if own.kind in "iu" else new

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
    return applied("isnan", x) if pd.isna(key) else applied("equal", x, key)


def _map(x: "Traced", mapping: Any, axis: Any = 0, whole: bool = False) -> Any:
    """`apply` gives a DataFrame's function whole rows or columns, and `map` gives it cells."""
    if isinstance(mapping, np.ufunc):
        return mapping(x)
    if whole and x.ndim == 2:
        return traced(x.cells.apply(lambda line: cells_of(mapping(traced(line))), axis=axis))
    if callable(mapping):
        return cellwise(lambda cell: cells_of(mapping(traced(cell))), x)
    if type(mapping) not in (dict, pd.Series):
        refuse(f"map with a {type(mapping).__name__}")
    result: Any = np.nan
    for key, value in mapping.items():
        result = applied("where", _matches(x, key), value, result)
    return _in_own_dtype(result, pd.Series(mapping).to_numpy()[0]) if len(mapping) else result


def _fillna(x: "Traced", value: Any) -> Any:
    if x.ndim == 2 and isinstance(value, dict | pd.Series):
        return x.assign(**{k: _fillna(x[k], fill) for k, fill in value.items() if k in x.columns})
    return _kept_where(x, applied("isnan", x), value, x)


def _astype(x: "Traced", dtype: Any, copy: bool = True) -> Any:
    if isinstance(dtype, dict):
        return x.assign(**{name: _astype(x[name], own) for name, own in dtype.items()})
    if dtype in ("category", "object", object):
        return x.copy()
    if (wanted := np.dtype(dtype)).kind not in "biuf":
        refuse(f"astype({wanted.name})")
    result = cellwise(lambda cell: converted(cell, wanted, "astype"), x)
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
    is_pandas = isinstance(x.cells, PANDAS)  # to NumPy, NaN is in no list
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
_MOVING_FUNCTIONS = (
    *("append", "atleast_2d", "copy", "delete", "expand_dims", "ndim", "ravel", "reshape"),
    *("split", "squeeze", "transpose"),
)
METHODS |= {
    **{name: partial(_reduced, name) for name in _REDUCTIONS},
    **{name: partial(applied, op) for name, op in OPERATORS.items()},
    **dict.fromkeys(["div", "divide"], partial(applied, "divide")),
    **{name: partial(applied, name) for name in ("multiply", "subtract")},
    **dict.fromkeys(["isna", "isnull"], partial(applied, "isnan")),
    **dict.fromkeys(["notna", "notnull"], lambda x: ~applied("isnan", x)),
    "abs": partial(applied, "absolute"),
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
FUNCTIONS |= {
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
    np.isin: lambda x, keys: _isin(unlabelled(x), keys),
    np.nan_to_num: _nan_to_num,
    np.ones_like: lambda x, dtype=None: _filled_like(x, 1, dtype),
    np.round: _round,
    np.select: _select,
    np.shape: lambda x: x.shape,
    np.where: chosen,
    np.zeros_like: lambda x, dtype=None: _filled_like(x, 0, dtype),
}
