"""A subproblem's LP over a box or an L1 ball, with the triangle relaxation (Ehlers 2017).

    minimise t  subject to  t >= each constraint of the disjunct,
    and for each unstable ReLU  h >= 0,  h >= z,  h <= high * (z - low) / (high - low).

The columns are `t`, the inputs that vary, and those outputs `h`. Stable neurons are substituted
away. Each ReLU has the rows `h - z` and `h - z * high / (high - low)`. A split fixes the first row
at 0, or else the column. Everything is scaled to a range of about 1. The LP's value is not trusted:
its dual variables go through `crown.lower_bound`.
"""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._domains.rules import L1, LINF
from standoff._families.networks.bounds.crown import (
    back_substitute,
    clear,
    load_constraints,
    lower_bound,
    substitute,
)
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import GIVEN
from standoff._families.networks.flat_network import RELU
from standoff._families.networks.solve import simplex
from standoff._families.networks.solve.state import Search


@kernel
def suits_lp(s: Search) -> bool:
    """Say whether the current subproblem has an LP, of a size that pays."""
    b, r = s.bounds, s.bounds.region
    for i in s.unstable[: s.unstable_count]:
        if b.net.kinds[i] != RELU:
            return False
    rows = 2 * s.unstable_count + s.last - s.first + len(r.group_starts)
    columns = 1 + s.unstable_count + b.varying_before[b.net.inputs] * (2 if r.norm == L1 else 1)
    is_linear = r.norm in (L1, LINF) or r.budget == np.inf
    is_small = rows <= simplex.MOST_ROWS and rows * columns <= simplex.MOST_CELLS
    return is_linear and is_small and not b.relaxes_pools


@kernel
def build_lp(s: Search, spec: Specification) -> None:
    """Write the rows: two for each ReLU, then the constraints, the one-hot groups, the budget."""
    b, r, lp, p = s.bounds, s.bounds.region, s.lp, s.lp.simplex
    unstable, inputs = s.unstable[: s.unstable_count], 0
    has_budget = r.norm == L1 and r.budget < np.inf
    for k in range(b.net.inputs):
        if b.low[k] < b.high[k]:
            # Under L1, a rise and a fall are two columns, each with its cost.
            for side in range(2 if has_budget and not r.grouped[k] else 1):
                lp.column_input[inputs] = k
                lp.column_scale[inputs] = (b.high[k] - b.low[k]) * (1 - 2 * side)
                inputs += 1
    relu_rows, constraints, groups = 2 * len(unstable), s.last - s.first, len(r.group_starts) - 1
    p.columns, p.rows = 1 + inputs + len(unstable), relu_rows + constraints + groups + has_budget
    columns, matrix, lp.input_columns = p.columns, p.matrix, inputs
    for cell in range(p.rows * columns):
        matrix[cell] = 0.0
    for i in unstable:
        b.rule[i], b.z_coef[i] = GIVEN, 0.0  # so that back-substitution stops at them
    for at in range(len(unstable)):
        i, row = unstable[at], 2 * at
        span, slope = b.high[i] - b.low[i], b.high[i] / (b.high[i] - b.low[i])
        clear(b)
        constant = _fill_row(s, row, substitute(b, i, 1.0), i) / span
        for j in range(columns):
            matrix[row * columns + j] /= -span
            matrix[(row + 1) * columns + j] = slope * matrix[row * columns + j]
        matrix[row * columns + 1 + inputs + at] = matrix[(row + 1) * columns + 1 + inputs + at] = 1
        lp.row_scale[row], lp.row_scale[row + 1] = span, slope
        p.low[columns + row], p.low[columns + row + 1] = constant, slope * constant
        p.high[columns + row + 1] = slope * (constant + 1 - slope)
    scale = 1e-300
    for c in range(s.first, s.last):
        row, spec.weights[c] = relu_rows + c - s.first, 1.0
        total, top = load_constraints(b, spec, c, c + 1)
        p.high[columns + row] = constant = -_fill_row(s, row, total, top)
        size = abs(constant)
        for j in range(columns):
            size += abs(matrix[row * columns + j])
        scale = max(scale, size)
    for row in range(relu_rows, relu_rows + constraints):
        for j in range(columns):
            matrix[row * columns + j] /= scale
        matrix[row * columns], lp.row_scale[row] = -1.0, scale
        p.low[columns + row], p.high[columns + row] = -8.0, p.high[columns + row] / scale
    p.low[0], p.high[0] = -2.0, 2.0
    for group in range(groups):
        row = relu_rows + constraints + group
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        p.low[columns + row] = p.high[columns + row] = 0.0
        for k in members:
            for j in range(inputs):
                matrix[row * columns + 1 + j] += lp.column_input[j] == k
    for j in range(inputs if has_budget else 0):
        k, span = lp.column_input[j], abs(lp.column_scale[j])
        cost = (1 - r.row[k]) * r.swap_costs[k] if r.grouped[k] else span / r.scale[k]
        matrix[(p.rows - 1) * columns + 1 + j] = cost / r.radius
    lp.row_scale[-1] = r.radius
    simplex.start(p)


@kernel
def _fill_row(s: Search, row: int, constant: float, top: int) -> float:
    """Write the loaded function in terms of the columns. Return its value where they are all 0."""
    b, lp, unstable = s.bounds, s.lp, s.unstable[: s.unstable_count]
    line = lp.simplex.matrix[row * lp.simplex.columns :]
    for i in unstable:
        b.h_coef[i] = 0.0
    constant += back_substitute(b, top)
    for at in range(len(unstable)):
        i = unstable[at]
        line[1 + lp.input_columns + at] = b.h_coef[i] * (b.high[i] - b.low[i])
        constant -= min(b.h_coef[i] * b.high[i], 0.0)
    for k in range(b.net.inputs):
        constant += b.coefs[k] * b.region.nearest[k]
        s.z[k] = b.region.nearest[k]  # what the columns are measured from
    for j in range(lp.input_columns):
        line[1 + j] = b.coefs[lp.column_input[j]] * lp.column_scale[j]
    return constant


@kernel
def _apply_splits(s: Search) -> None:
    """Set the variables' bounds to those of the current subproblem."""
    b, r, lp, p = s.bounds, s.bounds.region, s.lp, s.lp.simplex
    has_budget = p.rows > 2 * s.unstable_count + s.last - s.first + len(r.group_starts) - 1
    for j in range(lp.input_columns):
        k, scale = lp.column_input[j], lp.column_scale[j]
        one, other = (b.low[k] - s.z[k]) / scale, (b.high[k] - s.z[k]) / scale
        least = 0.0 if has_budget and not r.grouped[k] else -np.inf
        p.low[1 + j], p.high[1 + j] = max(min(one, other), least), max(one, other, least)
    for at in range(s.unstable_count):
        i, column, slack = s.unstable[at], 1 + lp.input_columns + at, p.columns + 2 * at
        slope = lp.row_scale[2 * at + 1]
        p.low[column], p.high[column] = 0.0, slope * (b.high[i] > 0)
        p.high[slack] = p.low[slack] + (1 - slope) * (b.low[i] < 0)
    if has_budget:
        slack = p.columns + p.rows - 1
        p.low[slack], p.high[slack] = -1.0, r.radius / lp.row_scale[-1]
    simplex.apply_bounds(p)


@kernel
def solve_lp(s: Search, spec: Specification, cutoff: float, is_tightening: bool) -> float:
    """Return a proven bound above the cutoff; or else the LP's value, and keep its minimiser."""
    b, lp, p, unstable = s.bounds, s.lp, s.lp.simplex, s.unstable[: s.unstable_count]
    scale, wanted = lp.row_scale[2 * len(unstable)], cutoff + 1.1 * lp.rounding
    _apply_splits(s)
    value, status = -np.inf, simplex.UNFINISHED
    for _ in range(200):
        status = simplex.iterate(p, wanted / scale + 1e-12, 100)
        if status == simplex.UNFINISHED:
            if now() > s.deadline:
                break
            continue
        value = p.x[0] * scale
        if status != simplex.ABOVE and value <= cutoff and not is_tightening:
            break
        proven = _dual_bound(s, spec, is_tightening)
        lp.rounding = b.rounding if value > wanted else lp.rounding  # a dual ray's is far larger
        if proven > cutoff + 0.02 * b.rounding:
            return proven
        reached, value = value, proven
        if status != simplex.ABOVE or reached <= wanted:
            break
        wanted = reached + 2 * (cutoff - proven + 0.02 * b.rounding)
    for k in range(b.net.inputs):
        b.region.point[k] = s.z[k]
    for j in range(lp.input_columns):
        b.region.point[lp.column_input[j]] += p.x[1 + j] * lp.column_scale[j]
    for at in range(len(unstable)):
        i, column, row, span = unstable[at], 1 + lp.input_columns + at, 2 * at, lp.row_scale[2 * at]
        s.h[i] = p.x[column] * span
        s.z[i] = s.h[i] - (p.x[p.columns + row] - p.low[p.columns + row]) * span
        b.h_coef[i] = (p.reduced[column] + p.duals[row] + p.duals[row + 1]) * scale / span
        if status != simplex.OPTIMAL:
            # Rounding spoilt the duals. With no optimum to go by, any split may help.
            s.h[i] = max(s.z[i], 0.0) + span / 4
    return min(value, cutoff)


@kernel
def _dual_bound(s: Search, spec: Specification, is_tightening: bool) -> float:
    """Return the bound that back-substitution proves with the dual variables as multipliers."""
    b, lp, p, unstable = s.bounds, s.lp, s.lp.simplex, s.unstable[: s.unstable_count]
    scale = lp.row_scale[2 * len(unstable)]
    for at in range(len(unstable)):
        i, row = unstable[at], 2 * at
        dual = p.duals[row] + lp.row_scale[row + 1] * p.duals[row + 1]
        b.rule[i] = GIVEN
        b.z_coef[i] = s.best_z_coef[i] = dual * scale / lp.row_scale[row]
    for c in range(s.first, s.last):
        weight = 1.0 if is_tightening else max(-p.duals[2 * len(unstable) + c - s.first], 0.0)
        spec.weights[c] = s.best_weights[c] = weight
    return lower_bound(b, spec, s.first, s.last, unstable)
