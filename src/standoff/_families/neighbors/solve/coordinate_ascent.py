"""Greedy coordinate ascent on the dual (Wang and others, 2019), by blocks.

The paper repeatedly takes the dual variable with the largest projected gradient, and maximises over
it alone:

    lam_i  <-  max(0, lam_i + (b - A d)_i / |a_i|^2).

`primal_qp.py` makes the same greedy choice, since that variable belongs to the most violated
constraint. The dual solution is sparse, so `ascend` then maximises over all the variables chosen so
far together, by Newton steps with an exact line search:

    lam  <-  lam + step * inverse(A @ diag(free) @ A.T) @ (b - A d).

With one variable, that is the paper's step. Every iterate has `lam >= 0`, and so proves a bound.
Nothing here is trusted: the bound is worked out again from the multipliers alone.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._domains.rules import L2
from standoff._families.neighbors.solve.dual import DualQP, clear_constraints, minimise_lagrangian
from standoff._search.vectors import add_multiple, dot, dual_norm, fill

OPTIMAL, ABOVE_LIMIT, STALLED = 0, 1, 2

# `mu` in units of the perturbation's norm. The square costs the answer at most 1 / (2 * this) of
# its norm, and `combined` loses this many ulps.
_RELATIVE_MU = 5e4


@kernel
def ascend(qp: DualQP, limit: float) -> int:
    """Go on until `delta` meets every constraint, or the dual shows that none under `limit` can."""
    c = qp.constraints
    for _ in range(200 + 20 * c.size):
        tolerance, value, magnitude, stationary = delta_noise(qp), 0.0, 0.0, True
        for i in range(c.size - 1, -1, -1):
            violation = c.violations[i] = c.gaps[i] - dot(c.normals[i], qp.delta)
            length = np.sqrt(c.squares[i])
            allowed = (qp.score_noise + tolerance * length) / 2
            if c.multipliers[i] == 0 and violation <= allowed:
                drop_constraint(qp, i)
                continue
            value += c.multipliers[i] * violation
            magnitude += c.multipliers[i] * length
            stationary = stationary and abs(violation) <= allowed
        qp.work += 50 + c.size * (10 + len(qp.delta) / 8)
        if not (np.isfinite(value) and np.isfinite(magnitude)):
            clear_constraints(qp)
            return STALLED
        if magnitude < 1e-3 * qp.peak:  # `combined` has lost digits on the way down
            recompute(qp)
            continue
        qp.peak = max(qp.peak, magnitude)
        value += qp.square / 2 + qp.mu * qp.size
        missing = (qp.stretch * limit) ** 2 / 2 + qp.mu * limit - value
        if missing <= 0:
            return ABOVE_LIMIT
        if not stationary:
            _newton_direction(qp)
            _step(qp, missing)
        elif not _rescale_mu(qp):
            return ABOVE_LIMIT if qp.size >= limit else OPTIMAL
    return STALLED


@kernel
def delta_noise(qp: DualQP) -> float:
    """Return how far rounding may leave `delta` from the true optimum."""
    return (1e-11 if qp.norm == L2 else 2e-9) * np.sqrt(qp.square)


@kernel
def add_constraint(qp: DualQP, above: int, below: int, gap: float) -> None:
    """Take the next row of `normals`, which the caller has filled in, with a multiplier of 0."""
    c, new = qp.constraints, qp.constraints.size
    normal = c.normals[new]
    c.above[new], c.below[new], c.gaps[new], c.multipliers[new] = above, below, gap, 0.0
    square = dot(normal, normal)
    c.squares[new] = square if square > 0 else 1.0
    if qp.mu == 0 and qp.norm != L2:
        violation = gap - dot(normal, qp.delta)
        size = qp.size + violation / dual_norm(normal, qp.norm) if square > 0 else 1.0
        qp.mu = 4 * _RELATIVE_MU * qp.stretch**2 * size
    c.size += 1
    _fill_gram_row(qp, new)


@kernel
def drop_constraint(qp: DualQP, i: int) -> None:
    """Put the last constraint in this one's place. If its multiplier was not 0, `recompute`."""
    c, hessian = qp.constraints, qp.hessian
    c.size -= 1
    last = c.size
    hessian.factored = min(hessian.factored, i)
    if i == last:
        return
    source, destination = c.normals[last], c.normals[i]
    for k in range(len(source)):
        destination[k] = source[k]
    c.above[i], c.below[i], c.gaps[i] = c.above[last], c.below[last], c.gaps[last]
    c.squares[i], c.multipliers[i] = c.squares[last], c.multipliers[last]
    c.violations[i] = c.violations[last]
    for j in range(last):
        hessian.gram[max(i, j), min(i, j)] = hessian.gram[last, last if i == j else j]


@kernel
def recompute(qp: DualQP) -> None:
    """Work out `combined` and `delta` afresh from the multipliers."""
    if qp.constraints.size == 0:
        clear_constraints(qp)
        return
    combine(qp, qp.constraints.multipliers, qp.combined)
    qp.peak = 0.0
    minimise_lagrangian(qp, 0.0)


@kernel
def combine(qp: DualQP, weights: np.ndarray, out: np.ndarray) -> None:
    """Set `out = A.T @ weights`."""
    c = qp.constraints
    fill(out, 0.0)
    for i in range(c.size):
        add_multiple(out, weights[i], c.normals[i])
    qp.work += c.size * (5 + len(out) / 8)


@kernel
def _rescale_mu(qp: DualQP) -> bool:
    """Keep `mu` in proportion to the perturbation. Return whether it had to move."""
    c, needed = qp.constraints, _RELATIVE_MU * qp.stretch**2 * qp.size
    if qp.norm == L2 or needed == 0 or c.size == 0 or needed <= qp.mu <= 30 * needed:
        return False
    for i in range(c.size):
        c.multipliers[i] *= 4 * needed / qp.mu
    qp.mu = 4 * needed
    recompute(qp)
    return True


@kernel
def _fill_gram_row(qp: DualQP, i: int) -> None:
    masked, normals, free = qp.scratch, qp.constraints.normals, qp.hessian.free
    normal = normals[i]
    for k in range(len(masked)):
        masked[k] = normal[k] * free[k]
    for j in range(i + 1):
        qp.hessian.gram[i, j] = dot(masked, normals[j])
    qp.work += (i + 2) * (5 + len(masked) / 8)


@kernel
def _update_gram(qp: DualQP) -> None:
    """Account for the columns that have met or left a bound."""
    c, hessian = qp.constraints, qp.hessian
    free, counted, column = qp.free, hessian.free, hessian.column
    changed = 0.0
    for k in range(len(free)):
        changed = add(changed, abs(free[k] - counted[k]))
    if changed == 0:
        return
    hessian.factored = 0
    hessian.updates += int(changed)
    afresh = 8 * changed > len(free) or hessian.updates > 200
    for k in range(len(free)):
        sign = free[k] - counted[k]
        counted[k] = free[k]
        if sign != 0 and not afresh:
            for i in range(c.size):
                column[i] = c.normals[i, k]
                add_multiple(hessian.gram[i][: i + 1], sign * column[i], column)
            qp.work += c.size * (5 + c.size / 8)
    if afresh:
        hessian.updates = 0
        for i in range(c.size):
            _fill_gram_row(qp, i)


@kernel
def _newton_direction(qp: DualQP) -> None:
    """Solve `hessian @ direction = violations`. The L-infinity level adds a term of rank one.

    Where the constraints depend on each other, a floor on the pivots turns the answer into a very
    long step along which `delta` stays put. The line search cuts it, as a simplex pivot would.
    """
    _update_gram(qp)
    c, hessian, capped = qp.constraints, qp.hessian, qp.level_count
    factor, direction, column, size = hessian.factor, qp.direction, hessian.column, c.size
    for i in range(size):
        column[i] = dot(c.normals[i], qp.at_level) / np.sqrt(capped) if capped > 0 else 0.0
    for i in range(0 if capped > 0 else hessian.factored, size):
        row = factor[i]
        for j in range(i + 1):
            rest = hessian.gram[i, j] + column[i] * column[j] - dot(row[:j], factor[j])
            if j < i:
                row[j] = rest * factor[j, j]
            else:
                row[j] = 1 / np.sqrt(max(rest, 1e-14 * c.squares[i]))
        qp.work += i * (5 + i / 16)
    hessian.factored = 0 if capped > 0 else size
    for i in range(size):
        direction[i] = (c.violations[i] - dot(factor[i][:i], direction)) * factor[i, i]
    for i in range(size - 1, -1, -1):
        direction[i] *= factor[i, i]
        add_multiple(direction[:i], -direction[i], factor[i])


@kernel
def _step(qp: DualQP, missing: float) -> None:
    """Move along the direction, as far as it helps and no multiplier turns negative."""
    c, direction = qp.constraints, qp.direction
    rise, longest, blocking = 0.0, np.inf, -1
    for i in range(c.size):
        rise += direction[i] * c.violations[i]
        if direction[i] < 0 and -c.multipliers[i] / direction[i] < longest:
            longest, blocking = -c.multipliers[i] / direction[i], i
    combine(qp, direction, qp.ray)
    step = _line_search(qp, rise, longest, missing)
    add_multiple(qp.combined, step, qp.ray)
    for i in range(c.size):
        c.multipliers[i] = max(0.0, c.multipliers[i] + step * direction[i])
    if step == longest:
        drop_constraint(qp, blocking)


@kernel
def _line_search(qp: DualQP, rise: float, longest: float, missing: float) -> float:
    """Return the step at which the dual stops rising, or has risen by `missing`.

    Its derivative is piecewise linear and falls from `rise`. Newton's step is exact within a piece;
    across the near-kinks of L1 and L-infinity, the crossing of two tangents finds the piece.
    """
    near, far = 0.0, np.inf
    near_slope = dot(qp.ray, qp.delta)
    near_intercept = dot(qp.combined, qp.delta) - qp.square / 2 - qp.mu * qp.size
    far_slope = far_intercept = 0.0
    goal = near_slope + rise
    noise = np.sqrt(dot(qp.ray, qp.ray)) * delta_noise(qp) / 100
    step = min(1.0, longest)
    for attempt in range(60):
        minimise_lagrangian(qp, step)
        rising = goal - qp.slope
        if attempt == 59:
            break
        if abs(rising) <= 1e-6 * rise + noise:
            # Two opposed constraints make a plateau. Far out on it, digits are lost.
            edge = (near_intercept - qp.intercept) / (qp.slope - near_slope)
            if not near < edge < step / 100:
                break
            step = 2 * edge
            continue
        if rising > 0:
            if step == longest or rising * step > 2 * missing:
                break
            near, near_slope, near_intercept = step, qp.slope, qp.intercept
        else:
            far, far_slope, far_intercept = step, qp.slope, qp.intercept
        guess = step + rising / qp.curvature if qp.curvature > 0 else np.inf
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
