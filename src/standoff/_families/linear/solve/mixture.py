"""The cheapest mixture of known points that crosses every wall: a small linear program.

Its dual values are weights on the walls. The best point for those weights either proves a bound or
joins the program (Dantzig and Wolfe's column generation). Until some mixture crosses, the program
minimises the shortfall and not the cost. Nothing here is trusted: the weights alone are the proof.

Row `w` is a wall and the last row adds the shares up to 1. Column `w` is that wall's surplus, the
next is the shortfall, and the rest are points.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._search.vectors import add_multiple, dot, fill


@struct
class Mixture:
    columns: np.ndarray
    costs: np.ndarray
    points: np.ndarray  # per column
    reduced: np.ndarray  # per column: its cost less what the duals pay for it
    basis: np.ndarray  # per row: a column
    inverse: np.ndarray  # of the basis. Its last column holds the shares.
    duals: np.ndarray
    ray: np.ndarray
    order: np.ndarray
    walls: int = 0
    count: int = 0  # of columns
    pivots: int = 0
    priced: bool = False  # some mixture crosses
    value: float = 0.0


def new_mixture(walls: int, variables: int) -> Mixture:
    rows, columns = walls + 1, 5 * walls + 8
    return Mixture(
        columns=np.zeros((columns, rows)),
        costs=np.zeros(columns),
        points=np.empty((columns, variables)),
        reduced=np.zeros(columns),
        basis=np.zeros(rows, np.int64),
        inverse=np.zeros((rows, rows)),
        duals=np.zeros(rows),
        ray=np.zeros(rows),
        order=np.zeros(rows, np.int64),
    )


@kernel
def restart(m: Mixture, walls: int) -> None:
    m.walls, m.count, m.priced = walls, walls + 1, False
    for column in range(walls + 1):
        fill(m.columns[column][: walls + 1], 0.0)
        m.costs[column] = 0.0
    for wall in range(walls):
        m.columns[wall, wall], m.columns[walls, wall] = -1.0, 1.0


@kernel
def vacancy(m: Mixture) -> int:
    """Return a column for a new point. If there are many, the least promising gives way."""
    if m.count < 5 * m.walls + 8:
        m.count += 1
        return m.count - 1
    for row in range(m.walls + 1):
        m.reduced[m.basis[row]] = -np.inf
    worst = m.walls + 1
    for column in range(worst, m.count):
        worst = column if m.reduced[column] > m.reduced[worst] else worst
    return worst


@kernel
def begin_with(m: Mixture, first: int) -> None:
    """Take one point as the whole mixture."""
    entries, worst = m.columns[first], 0
    for wall in range(m.walls):
        m.basis[wall], worst = wall, wall if entries[wall] < entries[worst] else worst
    m.basis[m.walls], m.priced = first, entries[worst] >= 0
    if not m.priced:
        m.basis[worst] = m.walls
    _invert(m)


@kernel
def improve(m: Mixture) -> int:
    """Pivot until no known column helps. Return how many pivots that took."""
    rows, steps = m.walls + 1, 0
    while steps < 20 * rows:
        _fill_duals(m)
        if not m.priced and m.value <= 1e-13:
            m.priced = True
            continue
        best, duals = -1, m.duals[:rows]
        least = -1e-9 * m.value
        for column in range(m.count):
            cost = m.costs[column] if m.priced else 0.0
            m.reduced[column] = (
                np.inf if column == m.walls else cost - dot(duals, m.columns[column])
            )
        for row in range(rows):
            m.reduced[m.basis[row]] = 0.0
        for column in range(m.count):
            if m.reduced[column] < least:
                best, least = column, m.reduced[column]
        if best < 0 or not _enter(m, best):
            break
        steps += 1
    return steps


@kernel
def _fill_duals(m: Mixture) -> None:
    duals = m.duals[: m.walls + 1]
    fill(duals, 0.0)
    for row in range(len(duals)):
        column = m.basis[row]
        add_multiple(
            duals, m.costs[column] if m.priced else 1.0 * (column == m.walls), m.inverse[row]
        )
    m.value = duals[m.walls]


@kernel
def _fill_ray(m: Mixture, column: int) -> float:
    entries, largest = m.columns[column][: m.walls + 1], 0.0
    for row in range(len(entries)):
        m.ray[row] = dot(entries, m.inverse[row])
        largest = max(largest, abs(m.ray[row]))
    return largest


@kernel
def _enter(m: Mixture, column: int) -> bool:
    least_pivot, leaving, longest = 1e-11 * _fill_ray(m, column), -1, np.inf
    for row in range(m.walls + 1):
        step = m.ray[row]
        if m.priced and m.basis[row] == m.walls:  # the shortfall stays at 0
            step = abs(step)
        if step > least_pivot:
            ratio = (max(m.inverse[row, m.walls], 0.0) + 1e-16) / step
            if ratio < longest:
                leaving, longest = row, ratio
    if leaving < 0:
        return False
    _pivot(m, leaving)
    m.basis[leaving] = column
    m.pivots += 1
    if m.pivots > 10 + m.walls:
        _invert(m)
    return True


@kernel
def _pivot(m: Mixture, row: int) -> None:
    own = m.inverse[row][: m.walls + 1]
    for k in range(len(own)):
        own[k] /= m.ray[row]
    for other in range(len(own)):
        if other != row and m.ray[other] != 0:
            add_multiple(m.inverse[other][: len(own)], -m.ray[other], own)


@kernel
def _invert(m: Mixture) -> None:
    """Work out the inverse afresh, since every update loses digits."""
    rows, m.pivots = m.walls + 1, 0
    for row in range(rows):
        fill(m.inverse[row][:rows], 0.0)
        m.inverse[row, row], m.order[row], m.basis[row] = 1.0, m.basis[row], -1
    for at in range(rows):
        _fill_ray(m, m.order[at])
        best = -1
        for row in range(rows):
            if m.basis[row] < 0 and (best < 0 or abs(m.ray[row]) > abs(m.ray[best])):
                best = row
        _pivot(m, best)
        m.basis[best] = m.order[at]
