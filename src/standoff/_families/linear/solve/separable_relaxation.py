"""The Lagrangian relaxation of one node of a separable quadratic program.

    min cost(x)  subject to  margin_k(x) >= 0 for each class k that the target must beat.

Both are sums over the columns, so for multipliers `m >= 0` the bound `min cost(x) - m @ margin(x)`
takes one quadratic in one variable for each piece. The multipliers are the duals of a linear
program that mixes the minimisers (Dantzig and Wolfe, 1960), by the simplex method. It starts from
an artificial point, which meets every constraint but costs too much. Under L-infinity the radius
only cuts the ranges, the cost is 0, and a bound above 0 is a Farkas certificate.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._domains.rules import L0, L2, LINF

GAP = 1e-5  # how far under a witness the proof may end, relative to it
# What a basic variable is. Otherwise it is the surplus of the constraint of that number.
POINT, _ARTIFICIAL = -1, -2


@struct
class Program:
    """Three more points follow the basic ones in `taken` and `steps`: see the fields at the end."""

    norm: int
    starts: np.ndarray  # of each column's pieces
    integer: np.ndarray
    # The row, per piece. See `Ranges`.
    near: np.ndarray
    far: np.ndarray
    fixed: np.ndarray
    rate: np.ndarray
    margins: np.ndarray  # (constraint, piece, power of the step)
    low: np.ndarray  # the node's ranges
    high: np.ndarray
    # The linear program. It has a row for each constraint, and one that makes the shares sum to 1.
    inverse: np.ndarray  # of the basis. Its last column has the basic variables' values.
    basic: np.ndarray
    costs: np.ndarray
    entering: np.ndarray
    direction: np.ndarray
    multipliers: np.ndarray
    rest: np.ndarray  # per constraint: the margin without one column
    taken: np.ndarray  # (point, column): a piece
    steps: np.ndarray
    newest: int
    mixed: int
    incumbent: int
    upper: float = np.inf  # the incumbent's size
    cutoff: float = np.inf  # a proof of this radius ends the search
    radius: float = 0.0
    max_cost: float = 0.0  # within the radius


def new_program(norm: int, starts: np.ndarray, integer: np.ndarray, constraints: int) -> Program:
    pieces, order = len(integer), constraints + 1
    return Program(
        norm,
        starts,
        integer,
        *np.zeros((4, pieces)),
        margins=np.zeros((constraints, pieces, 3)),  # type: ignore[misc]
        low=np.zeros(pieces),
        high=np.zeros(pieces),
        inverse=np.zeros((order, order)),
        basic=np.zeros(order, np.int64),
        costs=np.zeros(order),
        entering=np.zeros(order),
        direction=np.zeros(order),
        multipliers=np.zeros(constraints),
        rest=np.zeros(constraints),
        taken=np.zeros((order + 3, len(starts) - 1), np.int64),
        steps=np.zeros((order + 3, len(starts) - 1)),
        newest=order,
        mixed=order + 1,
        incumbent=order + 2,
    )


@kernel
def set_radius(p: Program, radius: float) -> None:
    p.radius = radius
    p.max_cost = radius - 0.999 if p.norm == L0 else radius * radius if p.norm == L2 else radius


@kernel
def cost(p: Program, piece: int, step: float) -> float:
    move = p.rate[piece] * step
    return p.fixed[piece] + (move * move if p.norm == L2 else move)


@kernel
def margin(p: Program, k: int, piece: int, step: float) -> float:
    return p.margins[k, piece, 0] + step * (p.margins[k, piece, 1] + step * p.margins[k, piece, 2])


@kernel
def copy_point(p: Program, source: int, to: int) -> None:
    for j in range(len(p.starts) - 1):
        p.taken[to, j], p.steps[to, j] = p.taken[source, j], p.steps[source, j]


@kernel
def evaluate(p: Program, point: int) -> float:
    """Put a point's margins in `entering` and return its cost. Keep it, if it is the best flip."""
    taken, steps, total, flips = p.taken[point], p.steps[point], 0.0, True
    for j in range(len(taken)):
        own = cost(p, taken[j], steps[j])
        total = max(total, own) if p.norm == LINF else total + own
    for k in range(len(p.margins)):
        value = 0.0
        for j in range(len(taken)):
            value += margin(p, k, taken[j], steps[j])
        p.entering[k], flips = value, flips and value >= 0
    size = np.sqrt(total) if p.norm == L2 else total
    if flips and size < p.upper * (1 - GAP / 4):
        copy_point(p, point, p.incumbent)
        p.upper, p.cutoff = size, min(p.cutoff, size if p.norm == L0 else size * (1 - GAP))
        set_radius(p, min(p.radius, p.cutoff))
    return 0.0 if p.norm == LINF else total


@kernel
def tighten(p: Program) -> bool:
    """Cut the node's ranges down to what the radius allows. Return False if nothing is left."""
    spare, starts = p.max_cost, p.starts
    for j in range(0 if p.norm == LINF else len(starts) - 1):
        spare -= _least_cost(p, j)
    for j in range(len(starts) - 1):
        most, is_open = spare + (0.0 if p.norm == LINF else _least_cost(p, j)), False
        for piece in range(starts[j], starts[j + 1]):
            if not p.fixed[piece] <= most:
                p.high[piece] = -1.0
            elif p.rate[piece] > 0:
                reach = (np.sqrt(most) if p.norm == L2 else most) / p.rate[piece]
                p.high[piece] = min(p.high[piece], np.floor(reach) if p.integer[piece] else reach)
            is_open |= p.low[piece] <= p.high[piece]
        if not is_open:
            return False
    return True


@kernel
def _least_cost(p: Program, j: int) -> float:
    least = np.inf
    for piece in range(p.starts[j], p.starts[j + 1]):
        if p.low[piece] <= p.high[piece]:
            least = min(least, cost(p, piece, p.low[piece]))
    return least


@kernel
def refute(p: Program) -> bool:
    """Say whether `multipliers` now show that the node has no flip within the radius."""
    count, inverse, best = len(p.margins), p.inverse, -np.inf
    for i in range(count + 1):
        for k in range(count):
            inverse[i, k] = -1.0 if i == k else 0.0
        # The artificial point's margins differ a little, which keeps the simplex from cycling.
        inverse[i, count], p.basic[i], p.costs[i] = 1e-12 * np.sqrt(i + 2), i, 0.0
    inverse[count, count], p.basic[count], p.costs[count] = 1.0, _ARTIFICIAL, 2 * p.max_cost
    for _ in range(60 + 40 * min(count * count, 100)):
        surplus, value = _price(p), 0.0
        for i in range(count + 1):
            value += p.costs[i] * inverse[i, count]
            p.entering[i] = -1.0 if i == surplus else 0.0
        own = 0.0
        if surplus == POINT:
            bound, own = _minimise(p), evaluate(p, p.newest)
            if bound > (0.0 if p.norm == LINF else p.max_cost):
                return True
            best, p.entering[count] = max(best, bound), 1.0
            if value - best <= max(1e-8 * value, 0.01 * (p.max_cost - value)):
                return False
        if not _pivot(p, surplus, own):
            return False
    return False


@kernel
def _price(p: Program) -> int:
    """Work out the multipliers. Return a constraint whose own is negative, or else POINT."""
    multipliers, worst = p.multipliers, 0
    for k in range(len(multipliers)):
        multipliers[k] = 0.0
        for i in range(len(p.basic)):
            multipliers[k] += p.costs[i] * p.inverse[i, k]
    for i in range(len(p.basic)):
        if p.basic[i] >= 0:
            multipliers[p.basic[i]] = 0.0
    for k in range(len(multipliers)):
        worst = k if multipliers[k] < multipliers[worst] else worst
    return worst if multipliers[worst] < 0 else POINT


@kernel
def _pivot(p: Program, kind: int, own_cost: float) -> bool:
    inverse, order, leaving, least = p.inverse, len(p.basic), -1, np.inf
    for i in range(order):
        total = size = 0.0
        for k in range(order):
            term = inverse[i, k] * p.entering[k]
            total, size = total + term, size + abs(term)
        p.direction[i] = total
        if total > 1e-12 * size and inverse[i, order - 1] / total < least:
            leaving, least = i, inverse[i, order - 1] / total
    if leaving < 0:
        return False
    for k in range(order):
        ratio = inverse[leaving, k] / p.direction[leaving]
        for i in range(order):
            inverse[i, k] -= p.direction[i] * ratio
        inverse[leaving, k] = ratio
    p.basic[leaving], p.costs[leaving] = kind, own_cost
    copy_point(p, p.newest, leaving)
    return True


@kernel
def _minimise(p: Program) -> float:
    """Return the least `cost - multipliers @ margins`, and make its point the `newest`."""
    total, starts, margins, multipliers = 0.0, p.starts, p.margins, p.multipliers
    for j in range(len(starts) - 1):
        least, taken, best_step = np.inf, -1, 0.0
        for piece in range(starts[j], starts[j + 1]):
            step, high, a, b, c = p.low[piece], p.high[piece], 0.0, 0.0, 0.0
            if step > high:
                continue
            if p.norm == L2:
                a, c = p.fixed[piece], p.rate[piece] * p.rate[piece]
            elif p.norm != LINF:
                a, b = p.fixed[piece], p.rate[piece]
            for k in range(len(multipliers)):
                if multipliers[k] > 0:
                    a -= multipliers[k] * margins[k, piece, 0]
                    b -= multipliers[k] * margins[k, piece, 1]
                    c -= multipliers[k] * margins[k, piece, 2]
            if c > 0:
                vertex = -b / (2 * c)
                step = max(step, min(np.rint(vertex) if p.integer[piece] else vertex, high))
            elif b + c * (step + high) < 0:
                step = high
            value = a + step * (b + step * c)
            if value < least or taken < 0:
                least, taken, best_step = value, piece, step
        p.taken[p.newest, j], p.steps[p.newest, j], total = taken, best_step, total + least
    return total if total < np.inf else -np.inf  # an overflow proves nothing
