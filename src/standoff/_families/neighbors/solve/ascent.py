"""Solving a `Program` by dual ascent: Newton steps on the walls that bind, with exact line search.

Every iterate has weights that are at least 0, so every iterate proves a bound. Nothing here is
trusted: `proof.py` works the bound out again from the weights alone.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._domains.rules import L2
from standoff._families.neighbors.solve.program import Program, clear, respond
from standoff._search.vectors import add_multiple, dot, dual_norm, fill

SETTLED, BEYOND, STALLED = 0, 1, 2

# The square costs the answer at most 1 / (2 * this) of its size, and the pull this many ulps.
_SHARPNESS = 5e4


@kernel
def noise(p: Program) -> float:
    """Return how far rounding may leave the change from the true optimum."""
    return (1e-11 if p.norm == L2 else 2e-9) * np.sqrt(p.square)


@kernel
def add_wall(p: Program, above: int, below: int, gap: float) -> None:
    """Take `normals[walls]`, which the caller has filled in, as a new wall with no weight."""
    new = p.walls
    normal = p.normals[new]
    p.above[new], p.below[new], p.gaps[new], p.weights[new] = above, below, gap, 0.0
    square = dot(normal, normal)
    p.squares[new] = square if square > 0 else 1.0
    if p.sharpness == 0 and p.norm != L2:
        missing = gap - dot(normal, p.change)
        size = p.size + missing / dual_norm(normal, p.norm) if square > 0 else 1.0
        p.sharpness = 4 * _SHARPNESS * p.stretch**2 * size
    p.walls += 1
    _fill_gram_row(p, new)


@kernel
def drop_wall(p: Program, wall: int) -> None:
    """Put the last wall in this one's place. If it had weight, call `renew` next."""
    p.walls -= 1
    last = p.walls
    p.factored = min(p.factored, wall)
    if wall == last:
        return
    source, destination = p.normals[last], p.normals[wall]
    for k in range(len(source)):
        destination[k] = source[k]
    p.above[wall], p.below[wall], p.gaps[wall] = p.above[last], p.below[last], p.gaps[last]
    p.squares[wall], p.weights[wall] = p.squares[last], p.weights[last]
    p.shortfall[wall] = p.shortfall[last]
    for t in range(last):
        p.gram[max(t, wall), min(t, wall)] = p.gram[last, last if t == wall else t]


@kernel
def renew(p: Program) -> None:
    """Work out the pull and the change afresh from the weights."""
    if p.walls == 0:
        clear(p)
        return
    combine(p, p.weights, p.pull)
    p.peak = 0.0
    respond(p, 0.0)


@kernel
def combine(p: Program, weights: np.ndarray, out: np.ndarray) -> None:
    fill(out, 0.0)
    for t in range(p.walls):
        add_multiple(out, weights[t], p.normals[t])
    p.work += p.walls * (5 + len(out) / 8)


@kernel
def settle(p: Program, limit: float) -> int:
    """Climb until the change crosses every wall, or the weights show none under `limit` can."""
    for _ in range(200 + 20 * p.walls):
        tolerance, value, weight, balanced = noise(p), 0.0, 0.0, True
        for t in range(p.walls - 1, -1, -1):
            shortfall = p.shortfall[t] = p.gaps[t] - dot(p.normals[t], p.change)
            length = np.sqrt(p.squares[t])
            allowed = (p.grain + tolerance * length) / 2
            if p.weights[t] == 0 and shortfall <= allowed:
                drop_wall(p, t)
                continue
            value += p.weights[t] * shortfall
            weight += p.weights[t] * length
            balanced = balanced and abs(shortfall) <= allowed
        p.work += 50 + p.walls * (10 + len(p.change) / 8)
        if not (np.isfinite(value) and np.isfinite(weight)):
            clear(p)
            return STALLED
        if weight < 1e-3 * p.peak:  # the pull has lost digits on the way down
            renew(p)
            continue
        p.peak = max(p.peak, weight)
        value += p.square / 2 + p.sharpness * p.size
        missing = (p.stretch * limit) ** 2 / 2 + p.sharpness * limit - value
        if missing <= 0:
            return BEYOND
        if not balanced:
            _newton_direction(p)
            _advance(p, missing)
        elif not _resharpen(p):
            return BEYOND if p.size >= limit else SETTLED
    return STALLED


@kernel
def _resharpen(p: Program) -> bool:
    """Keep `sharpness` in proportion to the change. Return whether it had to move."""
    needed = _SHARPNESS * p.stretch**2 * p.size
    if p.norm == L2 or needed == 0 or p.walls == 0 or needed <= p.sharpness <= 30 * needed:
        return False
    for t in range(p.walls):
        p.weights[t] *= 4 * needed / p.sharpness
    p.sharpness = 4 * needed
    renew(p)
    return True


@kernel
def _fill_gram_row(p: Program, row: int) -> None:
    masked, normal, counted = p.scratch, p.normals[row], p.counted
    for k in range(len(masked)):
        masked[k] = normal[k] * counted[k]
    for t in range(row + 1):
        p.gram[row, t] = dot(masked, p.normals[t])
    p.work += (row + 2) * (5 + len(masked) / 8)


@kernel
def _update_gram(p: Program) -> None:
    """Account for the columns that have met or left a bound."""
    free, counted, column = p.free, p.counted, p.column
    moved = 0.0
    for k in range(len(free)):
        moved = add(moved, abs(free[k] - counted[k]))
    if moved == 0:
        return
    p.factored = 0
    p.patches += int(moved)
    afresh = 8 * moved > len(free) or p.patches > 200
    for k in range(len(free)):
        sign = free[k] - counted[k]
        counted[k] = free[k]
        if sign != 0 and not afresh:
            for t in range(p.walls):
                column[t] = p.normals[t, k]
                add_multiple(p.gram[t][: t + 1], sign * column[t], column)
            p.work += p.walls * (5 + p.walls / 8)
    if afresh:
        p.patches = 0
        for t in range(p.walls):
            _fill_gram_row(p, t)


@kernel
def _newton_direction(p: Program) -> None:
    """Solve `hessian @ direction = shortfall`.

    Where the walls depend on each other, a floor on the pivots turns the answer into a very long
    step along which the change stays put. The line search cuts it, as a simplex pivot would.
    """
    _update_gram(p)
    factor, direction, column, walls = p.factor, p.direction, p.column, p.walls
    for t in range(walls):
        column[t] = dot(p.normals[t], p.tied) / np.sqrt(p.riders) if p.riders > 0 else 0.0
    for i in range(0 if p.riders > 0 else p.factored, walls):
        row = factor[i]
        for j in range(i + 1):
            rest = p.gram[i, j] + column[i] * column[j] - dot(row[:j], factor[j])
            if j < i:
                row[j] = rest * factor[j, j]
            else:
                row[j] = 1 / np.sqrt(max(rest, 1e-14 * p.squares[i]))
        p.work += i * (5 + i / 16)
    p.factored = 0 if p.riders > 0 else walls
    for i in range(walls):
        direction[i] = (p.shortfall[i] - dot(factor[i][:i], direction)) * factor[i, i]
    for i in range(walls - 1, -1, -1):
        direction[i] *= factor[i, i]
        add_multiple(direction[:i], -direction[i], factor[i])


@kernel
def _advance(p: Program, missing: float) -> None:
    """Move along the direction, as far as it helps and no weight turns negative."""
    rise, longest, first_out = 0.0, np.inf, -1
    for t in range(p.walls):
        rise += p.direction[t] * p.shortfall[t]
        if p.direction[t] < 0 and -p.weights[t] / p.direction[t] < longest:
            longest, first_out = -p.weights[t] / p.direction[t], t
    combine(p, p.direction, p.ray)
    step = _line_search(p, rise, longest, missing)
    add_multiple(p.pull, step, p.ray)
    for t in range(p.walls):
        p.weights[t] = max(0.0, p.weights[t] + step * p.direction[t])
    if step == longest:
        drop_wall(p, first_out)


@kernel
def _line_search(p: Program, rise: float, longest: float, missing: float) -> float:
    """Return the step at which the dual stops rising, or has risen by `missing`.

    Its derivative is piecewise linear and falls from `rise`. Newton's step is exact within a piece;
    across the near-kinks of L1 and L-infinity, the crossing of two tangents finds the piece.
    """
    near, far = 0.0, np.inf
    near_slope = dot(p.ray, p.change)
    near_intercept = dot(p.pull, p.change) - p.square / 2 - p.sharpness * p.size
    far_slope = far_intercept = 0.0
    goal = near_slope + rise
    blur = np.sqrt(dot(p.ray, p.ray)) * noise(p) / 100
    step = min(1.0, longest)
    for attempt in range(60):
        respond(p, step)
        rising = goal - p.slope
        if attempt == 59:
            break
        if abs(rising) <= 1e-6 * rise + blur:
            # Two walls that face each other make a plateau. Far out on it, digits are lost.
            edge = (near_intercept - p.intercept) / (p.slope - near_slope)
            if not near < edge < step / 100:
                break
            step = 2 * edge
            continue
        if rising > 0:
            if step == longest or rising * step > 2 * missing:
                break
            near, near_slope, near_intercept = step, p.slope, p.intercept
        else:
            far, far_slope, far_intercept = step, p.slope, p.intercept
        guess = step + rising / p.curvature if p.curvature > 0 else np.inf
        if far == np.inf:
            guess = min(guess, 1e3 * step, longest)
        elif not near < guess < far:
            guess = (near_intercept - far_intercept) / (far_slope - near_slope)
            if not near < guess < far:
                guess = (near + far) / 2
        if guess == step:
            break
        step = guess
    return step
