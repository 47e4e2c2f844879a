"""The dual of the primal QP (Wang and others, 2019), with a box and for three norms.

    primal   minimise  f(d) = |d|^2 / 2 + mu * ||d||   subject to   A d >= b,  low <= d <= high
    dual     maximise  g(lam) = b @ lam + min over the box of [f(d) - (A.T @ lam) @ d],  lam >= 0

Under L2, `mu` is 0. With no box that is the paper's dual, but for the sign of `b`:

    g(lam) = b @ lam - |A.T @ lam|^2 / 2,   with the primal solution   d = A.T @ lam.

Under L1 and L-infinity, `mu` is so large that the answer is the linear program's (exact
regularisation; Mangasarian and Meyer, 1979), and the square only breaks ties. In each norm the
inner minimum has a closed form, and the gradient of `g` is the violation `b - A d`.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._core.structs import struct
from standoff._domains.rules import L1, LINF
from standoff._families.neighbors.form import most_constraints
from standoff._search.vectors import fill


@struct
class Constraints:
    """The constraints in play. Each says that the candidate `above` scores as high as `below`."""

    normals: np.ndarray  # the rows of A
    gaps: np.ndarray  # b
    multipliers: np.ndarray  # lam, the dual variables
    above: np.ndarray
    below: np.ndarray
    squares: np.ndarray  # of the normals' lengths
    violations: np.ndarray  # b - A d
    size: int = 0


@struct
class Hessian:
    """Minus the dual's Hessian, `A @ diag(free) @ A.T`, kept up to date as columns meet the box."""

    gram: np.ndarray  # its lower triangle
    factor: np.ndarray  # its Cholesky factor, with the diagonal inverted
    free: np.ndarray  # `DualQP.free` as it stood when `gram` was last brought up to date
    column: np.ndarray  # scratch, with one entry per constraint
    factored: int = 0  # leading rows of `factor` that still hold
    updates: int = 0  # to `gram` since it was last computed afresh


@struct
class DualQP:
    """A point of the dual, and the perturbation `delta` that minimises the Lagrangian there."""

    norm: int
    stretch: float  # the greatest Euclidean length of a perturbation of norm 1
    constraints: Constraints
    hessian: Hessian
    direction: np.ndarray  # of the next step in the multipliers
    # One entry per column.
    low: np.ndarray
    high: np.ndarray
    combined: np.ndarray  # A.T @ multipliers
    ray: np.ndarray  # A.T @ direction
    delta: np.ndarray
    free: np.ndarray  # 1 where `delta` follows `combined`
    at_level: np.ndarray  # its sign, where `delta` is at the L-infinity level
    scratch: np.ndarray
    mu: float = 0.0
    least_level: float = 0.0  # from the origin to the box, in L-infinity
    peak: float = 0.0  # the largest multipliers that `combined` has been updated through
    score_noise: float = 0.0  # a gap this small is rounding noise
    work: float = 0.0  # a repeatable stand-in for nanoseconds
    # What `minimise_lagrangian` found.
    level: float = 0.0
    level_count: float = 0.0  # columns at the level; 0 while the level cannot move
    square: float = 0.0  # |delta|^2
    size: float = 0.0  # ||delta||
    slope: float = 0.0  # ray @ delta
    curvature: float = 0.0  # the slope's derivative along the ray
    intercept: float = 0.0  # combined @ delta - f(delta)


def new_dual(width: int, norm: int, stretch: float) -> DualQP:
    most = most_constraints(width)
    gaps, multipliers, squares, violations, column, direction = np.zeros((6, most))
    (above, below), (gram, factor) = np.empty((2, most), np.int64), np.empty((2, most, most))
    normals = np.empty((most, width))
    constraints = Constraints(normals, gaps, multipliers, above, below, squares, violations)
    hessian = Hessian(gram, factor, np.zeros(width), column)
    return DualQP(norm, stretch, constraints, hessian, direction, *np.zeros((8, width)))


@kernel
def clear_constraints(qp: DualQP) -> None:
    qp.constraints.size = qp.hessian.factored = qp.hessian.updates = 0
    qp.mu = qp.peak = qp.level = qp.level_count = 0.0
    fill(qp.combined, 0.0)
    fill(qp.ray, 0.0)
    minimise_lagrangian(qp, 0.0)
    free, counted = qp.free, qp.hessian.free
    for k in range(len(free)):
        counted[k] = free[k]


@kernel
def minimise_lagrangian(qp: DualQP, step: float) -> None:
    """Set `delta` for the multipliers that lie this far along `direction`, and describe it.

    It is `A.T @ lam`, soft-thresholded by `mu` under L1 or capped at a level under L-infinity, and
    then clipped to the box.
    """
    combined, ray, low, high = qp.combined, qp.ray, qp.low, qp.high
    delta, free, at_level = qp.delta, qp.free, qp.at_level
    threshold = qp.mu if qp.norm == L1 else 0.0
    level = _level(qp, step) if qp.norm == LINF else np.inf
    for k in range(len(combined)):
        value = combined[k] + step * ray[k]
        value = np.copysign(larger(0.0, smaller(abs(value) - threshold, level)), value)
        delta[k] = larger(low[k], smaller(value, high[k]))
    square = total = slope = gain = curvature = 0.0
    for k in range(len(combined)):
        d = delta[k]
        inside = (d > low[k]) & (d < high[k]) & (abs(d) < level)
        follows = 1.0 if inside & ((d != 0) | (threshold == 0)) else 0.0
        free[k] = follows
        square = add(square, d * d)
        total = add(total, abs(d))
        slope = add(slope, ray[k] * d)
        gain = add(gain, combined[k] * d)
        curvature = add(curvature, follows * ray[k] * ray[k])
    if qp.level_count > 0:
        along = 0.0
        for k in range(len(combined)):
            d = delta[k]
            capped = (abs(d) == level) & (d > low[k]) & (d < high[k])
            sign = np.copysign(1.0, d) if capped else 0.0
            at_level[k] = sign
            along = add(along, sign * ray[k])
        curvature += along * along / qp.level_count
    qp.size = level if qp.norm == LINF else total if qp.norm == L1 else np.sqrt(square)
    qp.square, qp.slope, qp.curvature = square, slope, curvature
    qp.intercept = gain - square / 2 - qp.mu * qp.size
    qp.work += 20 + len(combined)


@kernel
def _level(qp: DualQP, step: float) -> float:
    """Return the L-infinity norm at which what the cap cuts off `A.T @ lam` adds up to `mu`.

    A column is capped until the level passes its value or its bound. Between two such breakpoints
    the equation is linear, so the search is over the breakpoints, from the last answer.
    """
    combined, ray, low, high = qp.combined, qp.ray, qp.low, qp.high
    least, most, level = qp.least_level, np.inf, max(qp.level, qp.least_level)
    for _ in range(200):
        total = count = before = last = 0.0
        after = np.inf
        for k in range(len(combined)):
            value = combined[k] + step * ray[k]
            end = smaller(abs(value), high[k] if value >= 0 else -low[k])
            capped = end > level
            total = add(total, abs(value) if capped else 0.0)
            count = add(count, 1.0 if capped else 0.0)
            after = smaller(after, end if capped else np.inf)
            before = larger(before, 0.0 if capped else end)
            last = larger(last, end)
        qp.work += 10 + len(combined) / 2
        root = (total - qp.mu) / count if count > 0 else -1.0
        if max(before, qp.least_level) < root < after:
            qp.level, qp.level_count = root, count
            return root
        if root >= after:
            least, most = after, min(most, last)
        else:
            most = before
        if least >= most:
            break
        level = root if least < root < most else (least + most) / 2
        if not level < most:
            level = least
    qp.level, qp.level_count = max(min(least, most), qp.least_level), 0.0
    return qp.level
