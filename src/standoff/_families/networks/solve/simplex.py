"""A dense dual simplex method for `min x[0]` with `matrix @ x = slacks` and every variable boxed.

With boxes, any basis is dual feasible once each nonbasic variable sits at the right bound. So one
basis serves a whole tree of splits, each of which only moves some bounds. It has the bound-flipping
ratio test, and dual steepest-edge pricing (Forrest and Goldfarb 1992). Nothing here needs to be
accurate, since any dual variables give a valid bound.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct

MOST_ROWS, MOST_CELLS = 1024, 1 << 20
OPTIMAL, ABOVE, UNFINISHED = range(3)

_FEASIBLE, _LEAST_PIVOT = 1e-9, 1e-8
_PIVOTS_PER_START = 20_000  # the inverse is only ever updated, so its error grows


@struct
class Simplex:
    """The variables are the columns, then one slack for each row."""

    matrix: np.ndarray  # by rows
    transposed: np.ndarray
    # Line `j` is column `j` of the basis's inverse. Where slack `j` is basic, it is not kept.
    inverse: np.ndarray
    tight: np.ndarray  # the rows whose slack is not basic
    low: np.ndarray
    high: np.ndarray
    x: np.ndarray
    reduced: np.ndarray  # costs
    place: np.ndarray  # in the basis, or -1
    basic: np.ndarray
    edge: np.ndarray  # the steepest-edge weights
    line: np.ndarray  # the pivot row
    column: np.ndarray  # the pivot column
    change: np.ndarray  # of the rows, from moves of nonbasic variables
    keys: np.ndarray
    heap: np.ndarray  # of the ratio test's breakpoints
    duals: np.ndarray
    rows: int = 0
    columns: int = 0
    tight_count: int = 0
    age: int = 0  # pivots since the basis of slacks


def new_simplex(most_columns: int) -> Simplex:
    variables = min(most_columns, MOST_CELLS) + MOST_ROWS
    floats = {
        **dict.fromkeys(["matrix", "transposed"], MOST_CELLS),
        **dict.fromkeys(["low", "high", "x", "reduced", "line", "keys"], variables),
        **dict.fromkeys(["edge", "column", "change", "duals"], MOST_ROWS),
        "inverse": MOST_ROWS**2,
    }
    integers = {"tight": MOST_ROWS, "basic": MOST_ROWS, "place": variables, "heap": variables}
    return Simplex(
        **{name: np.empty(size) for name, size in floats.items()},  # type: ignore[arg-type]
        **{name: np.empty(size, np.int64) for name, size in integers.items()},  # type: ignore[arg-type]
    )


@kernel
def _add_line(into: np.ndarray, factor: float, lines: np.ndarray, line: int, length: int) -> None:
    start = np.uint64(line * length)
    for k in range(np.uint64(length)):
        into[k] += factor * lines[start + k]


@kernel
def start(p: Simplex) -> None:
    """Take the basis of slacks. Call `apply_bounds` once the variables' bounds are set."""
    p.tight_count = p.age = 0
    for v in range(p.columns + p.rows):
        p.x[v], p.reduced[v], p.place[v] = 0.0, 1.0 * (v == 0), max(v - p.columns, -1)
    for j in range(p.rows):
        p.basic[j], p.edge[j], p.change[j] = p.columns + j, 1.0, 0.0
        for c in range(p.columns):
            p.transposed[c * p.rows + j] = p.matrix[j * p.columns + c]


@kernel
def apply_bounds(p: Simplex) -> None:
    """Put each nonbasic variable at the bound that its reduced cost asks for."""
    if p.age > _PIVOTS_PER_START:
        start(p)
    for v in range(p.columns + p.rows):
        if p.place[v] < 0:
            at_high = p.reduced[v] < -1e-13 or (p.reduced[v] <= 1e-13 and p.x[v] >= p.high[v])
            _move(p, v, p.high[v] if at_high else p.low[v])
    _update_basics(p)


@kernel
def _move(p: Simplex, v: int, value: float) -> None:
    step, p.x[v] = value - p.x[v], value
    if v >= p.columns:
        p.change[v - p.columns] -= step
    elif step != 0:
        _add_line(p.change, step, p.transposed, v, p.rows)


@kernel
def _ftran(p: Simplex) -> None:
    """Put the basis's inverse times `change` in `column` (FTRAN), and empty `change`."""
    for i in range(p.rows):
        v = p.basic[i]
        p.column[i] = -p.change[v - p.columns] if v >= p.columns else 0.0
    for j in p.tight[: p.tight_count]:
        if p.change[j] != 0:
            _add_line(p.column, p.change[j], p.inverse, j, p.rows)
    for j in range(p.rows):
        p.change[j] = 0.0


@kernel
def _update_basics(p: Simplex) -> None:
    _ftran(p)
    for i in range(p.rows):
        p.x[p.basic[i]] -= p.column[i]


@kernel
def iterate(p: Simplex, cutoff: float, most: int) -> int:
    """Pivot until the least value is found, or shown to be above the cutoff. Fill in `duals`."""
    status, ray = UNFINISHED, 0.0
    for _ in range(most):
        if p.x[0] > cutoff:
            status = ABOVE
            break
        leaving, worst = -1, 0.0
        for i in range(p.rows):
            v = p.basic[i]
            excess = max(p.low[v] - p.x[v], p.x[v] - p.high[v])
            if excess > _FEASIBLE and excess * excess > worst * p.edge[i]:
                leaving, worst = i, excess * excess / p.edge[i]
        if leaving < 0:
            status = OPTIMAL
            break
        ray = _pivot(p, leaving, cutoff)
        if ray != 0:
            status = ABOVE
            break
    for j in range(p.rows):
        v = p.columns + j
        p.duals[j] = p.reduced[v] - (ray * p.line[v] if ray != 0 else 0.0)
    return status


@kernel
def _pivot(p: Simplex, r: int, cutoff: float) -> float:
    """Take row `r`'s variable out. If the LP is infeasible, return a step along the dual ray."""
    rows, columns, v, line = p.rows, p.columns, p.basic[r], p.line
    sign = 1.0 if p.x[v] > p.high[v] else -1.0
    limit = p.high[v] if sign > 0 else p.low[v]
    for k in range(columns + rows):
        line[k] = 0.0
    for j in p.tight[: p.tight_count]:
        share = p.inverse[j * rows + r]
        if share != 0:
            _add_line(line, share, p.matrix, j, columns)
            line[columns + j] = -share
    if v >= columns:
        _add_line(line, -1.0, p.matrix, v - columns, columns)
    line[v] = 1.0

    count = 0
    for k in range(columns + rows):
        rate = sign * line[k] * (1.0 if p.x[k] <= p.low[k] else -1.0)
        p.heap[count], p.keys[count] = k, (abs(p.reduced[k]) + 1e-13) / rate
        count += (rate > _LEAST_PIVOT) & (p.place[k] < 0) & (p.low[k] < p.high[k])
    for at in range(count // 2 - 1, -1, -1):
        _sift_down(p, at, count)
    slope, entering, passed, length = abs(p.x[v] - limit), -1, count, 0.0
    while passed > 0 and entering < 0:
        k, length, passed = p.heap[0], p.keys[0], passed - 1
        p.heap[0], p.keys[0], p.heap[passed] = p.heap[passed], p.keys[passed], k
        _sift_down(p, 0, passed)
        slope -= abs(line[k]) * (p.high[k] - p.low[k])
        entering = k if slope <= _FEASIBLE / 2 else -1
    if entering < 0:
        return sign * (length + 2 * (abs(min(cutoff, 1.0) - p.x[0]) + 1) / slope)
    for k in p.heap[passed + 1 : count]:
        _move(p, k, p.high[k] if p.x[k] <= p.low[k] else p.low[k])
    if passed + 1 < count:
        _update_basics(p)

    step = p.reduced[entering] / line[entering]
    for k in range(columns + rows):
        p.reduced[k] -= step * line[k]
    p.reduced[entering] = 0.0
    if entering < columns:
        _add_line(p.change, 1.0, p.transposed, entering, rows)
    else:
        p.change[entering - columns] = -1.0
    _ftran(p)
    if not abs(p.column[r] - line[entering]) <= 1e-5 * abs(line[entering]):
        p.age = _PIVOTS_PER_START + 1
        apply_bounds(p)
        return 0.0
    step = (p.x[v] - limit) / p.column[r]
    for i in range(rows):
        p.x[p.basic[i]] -= step * p.column[i]
    p.x[v], p.x[entering] = limit, p.x[entering] + step
    _exchange(p, r, entering)
    return 0.0


@kernel
def _exchange(p: Simplex, r: int, entering: int) -> None:
    rows, leaving, inverse, column, edge = p.rows, p.basic[r], p.inverse, p.column, p.edge
    p.basic[r], p.place[entering], p.place[leaving] = entering, r, -1
    if leaving >= p.columns:
        j = leaving - p.columns
        p.tight[p.tight_count], p.tight_count = j, p.tight_count + 1
        for i in range(rows):
            inverse[j * rows + i] = -1.0 * (i == r)
    for i in range(rows):
        edge[i] = 1.0 if p.basic[i] >= p.columns else 1e-12
    pivot, kept = column[r], 0
    column[r] = pivot - 1
    for j in p.tight[: p.tight_count]:
        if j + p.columns != entering:
            p.tight[kept], kept = j, kept + 1
            first = np.uint64(j * rows)
            factor = inverse[j * rows + r] / pivot
            for k in range(np.uint64(rows)):
                entry = inverse[first + k] - factor * column[k]
                inverse[first + k] = entry
                edge[k] += entry * entry
    p.tight_count, p.age = kept, p.age + 1


@kernel
def _sift_down(p: Simplex, at: int, count: int) -> None:
    keys, heap = p.keys, p.heap
    key, item = keys[at], heap[at]
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[at], heap[at], at = keys[child], heap[child], child
    if at < count:
        keys[at], heap[at] = key, item
