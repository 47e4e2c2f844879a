"""The least change that crosses a few walls, as data, and the change that a pull asks for.

    minimise |d|^2 / 2 + sharpness * ||d||   subject to   normals @ d >= gaps,  low <= d <= high

Under L2 `sharpness` is 0. Under L1 and L-infinity it is so large that the answer is the linear
program's (exact regularisation; Mangasarian and Meyer, 1979), and the square only breaks ties.
One dual method then serves all three norms: weights on the walls add up to a *pull*
`normals.T @ weights`, and the best change for a pull has a closed form, `respond`.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._core.structs import struct
from standoff._domains.rules import L1, LINF
from standoff._families.neighbors.form import most_constraints
from standoff._search.vectors import fill


@struct
class Program:
    norm: int
    stretch: float  # the greatest Euclidean length of a change of size 1
    # One entry per column.
    low: np.ndarray
    high: np.ndarray
    pull: np.ndarray
    ray: np.ndarray  # how the pull changes along the direction being searched
    change: np.ndarray
    free: np.ndarray  # 1 where the change follows the pull
    tied: np.ndarray  # the sign, where the change rides on the L-infinity level
    counted: np.ndarray  # `free` as it stood when `gram` was last brought up to date
    scratch: np.ndarray
    # One entry per wall. A wall says that the row `above` scores at least as high as `below`.
    normals: np.ndarray
    above: np.ndarray
    below: np.ndarray
    gaps: np.ndarray
    squares: np.ndarray  # of the normals' lengths
    weights: np.ndarray
    shortfall: np.ndarray  # how far the change is from crossing
    direction: np.ndarray
    column: np.ndarray
    gram: np.ndarray  # normals @ diag(counted) @ normals.T, lower triangle
    factor: np.ndarray  # its Cholesky factor, with the diagonal inverted
    walls: int = 0
    factored: int = 0  # leading rows of `factor` that still hold
    patches: int = 0  # updates to `gram` since it was last computed afresh
    away: float = 0.0  # from the origin to the box, in L-infinity
    sharpness: float = 0.0
    peak: float = 0.0  # the largest weights that `pull` has been updated through
    grain: float = 0.0  # a gap this small is rounding noise
    work: float = 0.0  # a repeatable stand-in for nanoseconds
    # What `respond` found.
    level: float = 0.0
    riders: float = 0.0  # columns on the level; 0 while the level cannot move
    square: float = 0.0  # |change|^2
    size: float = 0.0  # ||change||
    slope: float = 0.0  # ray @ change
    curvature: float = 0.0  # the slope's derivative along the ray
    intercept: float = 0.0  # pull @ change, less the change's cost


def new_program(width: int, norm: int, stretch: float) -> Program:
    most = most_constraints(width)
    columns = ("low", "high", "pull", "ray", "change", "free", "tied", "counted", "scratch")
    walls = ("gaps", "squares", "weights", "shortfall", "direction", "column")
    return Program(
        norm=norm,
        stretch=stretch,
        normals=np.empty((most, width)),
        above=np.empty(most, np.int64),
        below=np.empty(most, np.int64),
        gram=np.empty((most, most)),
        factor=np.empty((most, most)),
        **{name: np.zeros(width) for name in columns},  # type: ignore[arg-type]
        **{name: np.zeros(most) for name in walls},  # type: ignore[arg-type]
    )


@kernel
def respond(p: Program, step: float) -> None:
    """Set `change` to the best answer to the pull `pull + step * ray`, and describe it."""
    pull, ray, low, high = p.pull, p.ray, p.low, p.high
    change, free, tied = p.change, p.free, p.tied
    dead_zone = p.sharpness if p.norm == L1 else 0.0
    level = _level(p, step) if p.norm == LINF else np.inf
    for k in range(len(pull)):
        wish = pull[k] + step * ray[k]
        wish = np.copysign(larger(0.0, smaller(abs(wish) - dead_zone, level)), wish)
        change[k] = larger(low[k], smaller(wish, high[k]))
    square = total = slope = work = curvature = 0.0
    for k in range(len(pull)):
        moved = change[k]
        inside = (moved > low[k]) & (moved < high[k]) & (abs(moved) < level)
        follows = 1.0 if inside & ((moved != 0) | (dead_zone == 0)) else 0.0
        free[k] = follows
        square = add(square, moved * moved)
        total = add(total, abs(moved))
        slope = add(slope, ray[k] * moved)
        work = add(work, pull[k] * moved)
        curvature = add(curvature, follows * ray[k] * ray[k])
    if p.riders > 0:
        drift = 0.0
        for k in range(len(pull)):
            moved = change[k]
            rides = (abs(moved) == level) & (moved > low[k]) & (moved < high[k])
            sign = np.copysign(1.0, moved) if rides else 0.0
            tied[k] = sign
            drift = add(drift, sign * ray[k])
        curvature += drift * drift / p.riders
    p.size = level if p.norm == LINF else total if p.norm == L1 else np.sqrt(square)
    p.square, p.slope, p.curvature = square, slope, curvature
    p.intercept = work - square / 2 - p.sharpness * p.size
    p.work += 20 + len(pull)


@kernel
def _level(p: Program, step: float) -> float:
    """Return the L-infinity size at which the pull left over equals `sharpness`.

    A column rides on the level until the level passes its pull or its bound. Between two such
    points the equation is linear, so the search is over those points, from the last answer.
    """
    pull, ray, low, high = p.pull, p.ray, p.low, p.high
    least, most, level = p.away, np.inf, max(p.level, p.away)
    for _ in range(200):
        total = riders = before = last = 0.0
        after = np.inf
        for k in range(len(pull)):
            wish = pull[k] + step * ray[k]
            end = smaller(abs(wish), high[k] if wish >= 0 else -low[k])
            rides = end > level
            total = add(total, abs(wish) if rides else 0.0)
            riders = add(riders, 1.0 if rides else 0.0)
            after = smaller(after, end if rides else np.inf)
            before = larger(before, 0.0 if rides else end)
            last = larger(last, end)
        p.work += 10 + len(pull) / 2
        root = (total - p.sharpness) / riders if riders > 0 else -1.0
        if max(before, p.away) < root < after:
            p.level, p.riders = root, riders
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
    p.level, p.riders = max(min(least, most), p.away), 0.0
    return p.level


@kernel
def clear(p: Program) -> None:
    """Remove every wall."""
    p.walls = p.factored = p.patches = 0
    p.sharpness = p.peak = p.level = p.riders = 0.0
    fill(p.pull, 0.0)
    fill(p.ray, 0.0)
    respond(p, 0.0)
    free, counted = p.free, p.counted
    for k in range(len(free)):
        counted[k] = free[k]
