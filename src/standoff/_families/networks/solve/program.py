"""A case's linear program over a box or an L1 ball, with each bent ReLU in its triangle.

The columns are the largest wall, the inputs that move, and the bent neurons' outputs `h`. Each
neuron has the rows `h - z` and `h - z * high / (high - low)`. A split fixes the first row at 0, or
else its column. Everything is scaled to a range of about 1.
"""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._domains.rules import L1, LINF
from standoff._families.networks.bounds.descent import add_walls, bound, clear, descend, expand
from standoff._families.networks.bounds.envelope import GIVEN
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.graph import RELU
from standoff._families.networks.solve.simplex import (
    ABOVE,
    MOST_CELLS,
    MOST_ROWS,
    OPTIMAL,
    UNFINISHED,
    iterate,
    settle,
    start,
)
from standoff._families.networks.solve.state import Search


@kernel
def fits(s: Search) -> bool:
    """Say whether the case at hand has a program, of a size that pays."""
    e, r = s.e, s.e.region
    for i in s.bent[: s.bent_count]:
        if e.net.kinds[i] != RELU:
            return False
    rows = 2 * s.bent_count + s.last - s.first + len(r.group_starts)
    columns = 1 + s.bent_count + e.moving[e.net.inputs] * (2 if r.norm == L1 else 1)
    is_linear = r.norm in (L1, LINF) or r.spare == np.inf
    return is_linear and not e.by_planes and rows <= MOST_ROWS and rows * columns <= MOST_CELLS


@kernel
def build(s: Search, goals: Goals) -> None:
    e, r, p, bent = s.e, s.e.region, s.lp, s.bent[: s.bent_count]
    shared, inputs = r.norm == L1 and r.spare < np.inf, 0
    for k in range(e.net.inputs):
        if e.low[k] < e.high[k]:
            # Under L1, a rise and a fall are two columns, each with its cost.
            for side in range(2 if shared and not r.grouped[k] else 1):
                s.column_input[inputs] = k
                s.column_unit[inputs] = (e.high[k] - e.low[k]) * (1 - 2 * side)
                inputs += 1
    walls, groups = s.last - s.first, len(r.group_starts) - 1
    p.columns, p.rows = 1 + inputs + len(bent), 2 * len(bent) + walls + groups + shared
    columns, matrix, s.input_columns = p.columns, p.matrix, inputs
    for cell in range(p.rows * columns):
        matrix[cell] = 0.0
    for i in bent:
        e.rule[i], e.shift[i] = GIVEN, 0.0
    for at in range(len(bent)):
        i, row = bent[at], 2 * at
        span, share = e.high[i] - e.low[i], e.high[i] / (e.high[i] - e.low[i])
        clear(e)
        constant = _fill(s, row, expand(e, i, 1.0), i) / span
        for c in range(columns):
            matrix[row * columns + c] /= -span
            matrix[(row + 1) * columns + c] = share * matrix[row * columns + c]
        matrix[row * columns + 1 + inputs + at] = matrix[(row + 1) * columns + 1 + inputs + at] = 1
        s.row_unit[row], s.row_unit[row + 1] = span, share
        p.low[columns + row], p.low[columns + row + 1] = constant, share * constant
        p.high[columns + row + 1] = share * (constant + 1 - share)
    unit = 1e-300
    for wall in range(s.first, s.last):
        row, goals.weights[wall] = 2 * len(bent) + wall - s.first, 1.0
        total, top = add_walls(e, goals, wall, wall + 1)
        p.high[columns + row] = constant = -_fill(s, row, total, top)
        size = abs(constant)
        for c in range(columns):
            size += abs(matrix[row * columns + c])
        unit = max(unit, size)
    for row in range(2 * len(bent), 2 * len(bent) + walls):
        for c in range(columns):
            matrix[row * columns + c] /= unit
        matrix[row * columns], s.row_unit[row] = -1.0, unit
        p.low[columns + row], p.high[columns + row] = -8.0, p.high[columns + row] / unit
    p.low[0], p.high[0] = -2.0, 2.0
    for group in range(groups):
        row = 2 * len(bent) + walls + group
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        p.low[columns + row] = p.high[columns + row] = 0.0
        for k in members:
            for c in range(inputs):
                matrix[row * columns + 1 + c] += s.column_input[c] == k
    for c in range(inputs if shared else 0):
        k = s.column_input[c]
        cost = (1 - r.row[k]) * r.swaps[k] if r.grouped[k] else abs(s.column_unit[c]) / r.scale[k]
        matrix[(p.rows - 1) * columns + 1 + c] = cost / r.radius
    s.row_unit[-1] = r.radius
    start(p)


@kernel
def _fill(s: Search, row: int, constant: float, top: int) -> float:
    """Write a sum in terms of the columns. Return its value where they are all 0."""
    e, line, bent = s.e, s.lp.matrix[row * s.lp.columns :], s.bent[: s.bent_count]
    for i in bent:
        e.pull[i] = 0.0
    constant += descend(e, top)
    for at in range(len(bent)):
        i = bent[at]
        line[1 + s.input_columns + at] = e.pull[i] * (e.high[i] - e.low[i])
        constant -= min(e.pull[i] * e.high[i], 0.0)
    for k in range(e.net.inputs):
        constant += e.slopes[k] * e.region.home[k]
        s.z[k] = e.region.home[k]  # what the columns are measured from
    for c in range(s.input_columns):
        line[1 + c] = e.slopes[s.column_input[c]] * s.column_unit[c]
    return constant


@kernel
def _set_ends(s: Search) -> None:
    e, r, p = s.e, s.e.region, s.lp
    shared = p.rows > 2 * s.bent_count + s.last - s.first + len(r.group_starts) - 1
    for c in range(s.input_columns):
        k, unit = s.column_input[c], s.column_unit[c]
        one, other = (e.low[k] - s.z[k]) / unit, (e.high[k] - s.z[k]) / unit
        least = 0.0 if shared and not r.grouped[k] else -np.inf
        p.low[1 + c], p.high[1 + c] = max(min(one, other), least), max(one, other, least)
    for at in range(s.bent_count):
        i, column, slack = s.bent[at], 1 + s.input_columns + at, p.columns + 2 * at
        share = s.row_unit[2 * at + 1]
        p.low[column], p.high[column] = 0.0, share * (e.high[i] > 0)
        p.high[slack] = p.low[slack] + (1 - share) * (e.low[i] < 0)
    if shared:
        p.low[p.columns + p.rows - 1], p.high[p.columns + p.rows - 1] = (
            -1.0,
            r.radius / s.row_unit[-1],
        )
    settle(p)


@kernel
def optimise(s: Search, goals: Goals, cutoff: float, is_lemma: bool) -> float:
    """Return a bound above the cutoff, from `descent.bound`; or else the program's least value."""
    e, p, bent = s.e, s.lp, s.bent[: s.bent_count]
    unit, wanted = s.row_unit[2 * len(bent)], cutoff + 1.1 * s.noise
    _set_ends(s)
    value, status = -np.inf, UNFINISHED
    for _ in range(200):
        status = iterate(p, wanted / unit + 1e-12, 100)
        if status == UNFINISHED:
            if now() > s.deadline:
                break
            continue
        value = p.x[0] * unit
        if status != ABOVE and value <= cutoff and not is_lemma:
            break
        proven = dual_bound(s, goals, is_lemma)
        s.noise = e.allowance if value > wanted else s.noise  # a ray's is far larger
        if proven > cutoff + 0.02 * e.allowance:
            return proven
        reached, value = value, proven
        if status != ABOVE or reached <= wanted:
            break
        wanted = reached + 2 * (cutoff - proven + 0.02 * e.allowance)
    for k in range(e.net.inputs):
        e.region.point[k] = s.z[k]
    for c in range(s.input_columns):
        e.region.point[s.column_input[c]] += p.x[1 + c] * s.column_unit[c]
    for at in range(len(bent)):
        i, column, row, span = bent[at], 1 + s.input_columns + at, 2 * at, s.row_unit[2 * at]
        s.h[i] = p.x[column] * span
        s.z[i] = s.h[i] - (p.x[p.columns + row] - p.low[p.columns + row]) * span
        e.pull[i] = (p.reduced[column] + p.duals[row] + p.duals[row + 1]) * unit / span
        if status != OPTIMAL:
            # Rounding spoilt the duals. With no optimum to go by, any split may help.
            s.h[i] = max(s.z[i], 0.0) + span / 4
    return min(value, cutoff)


@kernel
def dual_bound(s: Search, goals: Goals, is_lemma: bool) -> float:
    """Turn the duals into pushes, and return the bound that they prove."""
    e, p, bent = s.e, s.lp, s.bent[: s.bent_count]
    unit = s.row_unit[2 * len(bent)]
    for at in range(len(bent)):
        i, row = bent[at], 2 * at
        dual = p.duals[row] + s.row_unit[row + 1] * p.duals[row + 1]
        e.rule[i], e.shift[i] = GIVEN, dual * unit / s.row_unit[row]
        s.best_push[i] = e.shift[i]
    for wall in range(s.first, s.last):
        weight = 1.0 if is_lemma else max(-p.duals[2 * len(bent) + wall - s.first], 0.0)
        goals.weights[wall] = s.best_weights[wall] = weight
    return bound(e, goals, s.first, s.last, bent)
