"""The Lagrangian relaxation of one subproblem, solved by column generation.

Each constraint, the budget among them, is a sum over the coordinates: `sum_k g_ck(v_k) <= 0`. The
terms need not be convex. With multipliers `lam >= 0`, the subproblem is infeasible if

    sum_k  min over v_k  of  sum_c lam_c g_ck(v_k)  >  0,

and each of those minima, of a piecewise quadratic on an interval, is exact. The best multipliers
are the dual solution of a linear program (Dantzig and Wolfe, 1960): give each coordinate a mixture
of values, so that the largest constraint is least. Where that is negative, the mixture's mean is
deep inside the convex constraints, and so is a good try at a witness.

The simplex method keeps one *key* value of each coordinate outside its basis (generalised upper
bounding; Dantzig and Van Slyke, 1967). So the basis is only as large as the constraints are many.
"""

from typing import Any

import numpy as np

from standoff._core.jit import add, kernel
from standoff._core.structs import struct
from standoff._families.neighbors.separable import MOST_CONSTRAINTS, MOST_TERMS

# A term is its coefficient times one of these functions of `v - centre`.
ABSOLUTE, SQUARE, LINEAR, NONZERO = 0, 1, 2, 3
SHAPES = {1.0: ABSOLUTE, 2.0: SQUARE, np.inf: LINEAR, 0.0: NONZERO}  # by the order of a norm
BUDGET = 0  # the first constraint
_SLACK = -1  # in place of the coordinate that a basic variable belongs to
_MOST_SWEEPS, _PIVOT, _NOISE = 60, 1e-11, 1e-14


@struct
class Relaxation:
    """The constraints, and the simplex method's state. The last coordinate is `tau`, and linear."""

    shape: int
    budget_shape: int
    # Per coordinate.
    low: np.ndarray
    high: np.ndarray
    changed: np.ndarray  # a NONZERO term is 1 even at zero
    keys: np.ndarray
    best: np.ndarray  # where the Lagrangian is least
    mean: np.ndarray  # of the solution; the next solve starts there
    shares: np.ndarray  # of the keys
    falls: np.ndarray  # how fast a pivot lowers those
    # Per coordinate and part. Most constraints have one part, but the vote has one for each member.
    coefficients: np.ndarray
    centres: np.ndarray
    key_terms: np.ndarray  # per coordinate and constraint
    # Per constraint.
    ends: np.ndarray  # of its parts
    constants: np.ndarray
    multipliers: np.ndarray
    column: np.ndarray
    kinks: np.ndarray
    bends: np.ndarray  # the slope's rise at each kink
    # Per basic variable. The first is the largest constraint, which is the objective.
    owners: np.ndarray
    values: np.ndarray
    amounts: np.ndarray
    direction: np.ndarray
    inverse: np.ndarray
    size: int = 1
    work: int = 0  # minimisations over one coordinate, times their terms


def new_relaxation(width: int, shape: int, budget_shape: int) -> Relaxation:
    count, most = width + 1, MOST_CONSTRAINTS + 1
    arrays: list[Any] = [
        *np.zeros((8, count)),
        *np.zeros((2, count, MOST_TERMS + 1)),
        np.zeros((count, most)),
        np.ones(most, np.int64),
        *np.zeros((5, MOST_TERMS + 2)),
        np.zeros(most, np.int64),
        *np.zeros((3, most)),
        np.zeros((most, most)),
    ]
    return Relaxation(shape, budget_shape, *arrays)


@kernel
def term(r: Relaxation, k: int, c: int, value: float) -> float:
    shape = LINEAR if k == len(r.low) - 1 else r.budget_shape if c == BUDGET else r.shape
    if shape == NONZERO:
        return r.coefficients[k, BUDGET] * (value != 0 or r.changed[k] > 0)
    total = 0.0
    for part in range(r.ends[c - 1] if c else 0, r.ends[c]):
        gap = value - r.centres[k, part]
        size = abs(gap) if shape == ABSOLUTE else gap * gap if shape == SQUARE else gap
        total += r.coefficients[k, part] * size
    return total


@kernel
def lagrangian(r: Relaxation) -> float:
    """Return the bound that the multipliers give on the largest constraint."""
    total = 0.0
    for c in range(r.size):
        total += r.multipliers[c] * r.constants[c]
    for k in range(len(r.low)):
        total += _minimise(r, k)
    return total


@kernel
def _minimise(r: Relaxation, k: int) -> float:
    """Return one coordinate's least share of the Lagrangian, and note where that is."""
    low, high, kinks, bends = r.low[k], r.high[k], r.kinks, r.bends
    square = slope = constant = at_zero = fee = 0.0
    count, c, parts = 0, 0, r.ends[r.size - 1]
    r.work += parts
    for part in range(parts):
        c += part == r.ends[c]
        weight, centre = r.multipliers[c] * r.coefficients[k, part], r.centres[k, part]
        if weight == 0:
            continue
        shape = LINEAR if k == len(r.low) - 1 else r.budget_shape if c == BUDGET else r.shape
        if shape == NONZERO:
            fee = weight
        elif shape == SQUARE:
            square, slope = square + weight, slope - 2 * weight * centre
            constant, at_zero = constant + weight * centre**2, at_zero + weight * centre**2
        else:
            at_zero += weight * (abs(centre) if shape == ABSOLUTE else -centre)
            rises = shape == LINEAR or centre <= low
            signed = weight if rises else -weight
            slope, constant = slope + signed, constant - signed * centre
            if not rises and centre < high:
                place = count
                while place > 0 and kinks[place - 1] > centre:
                    kinks[place], bends[place] = kinks[place - 1], bends[place - 1]
                    place -= 1
                kinks[place], bends[place] = centre, 2 * weight
                count += 1
    kinks[count], bends[count] = high, 0.0
    least, best, left = (square * low + slope) * low + constant, low, low
    for piece in range(count + 1):
        right = kinks[piece]
        value = min(max(-slope / (2 * square), left), right) if square > 0 else right
        height = (square * value + slope) * value + constant
        if height < least:
            least, best = height, value
        slope, constant, left = slope + bends[piece], constant - bends[piece] * right, right
    least += fee
    if low <= 0 <= high and at_zero + fee * r.changed[k] <= least:
        least, best = at_zero + fee * r.changed[k], 0.0
    r.best[k] = best
    return least


@kernel
def is_infeasible(r: Relaxation) -> bool:
    """Find multipliers that show it. Or else find a mixture with half the greatest margin."""
    _start(r)
    bound = -np.inf
    for _ in range(_MOST_SWEEPS):
        _read_multipliers(r)
        bound = max(bound, lagrangian(r))
        if bound > 0:
            return True
        if r.amounts[0] <= bound / 2 or r.amounts[0] - bound < _NOISE:
            break
        is_stale = False
        for k in range(len(r.low)):
            if is_stale and r.low[k] < r.high[k]:
                _minimise(r, k)
            if r.best[k] != r.keys[k] and _try_value(r, k, r.best[k]):
                _read_multipliers(r)
                is_stale = True
        if not is_stale:
            break
    for k in range(len(r.low)):
        r.mean[k] = r.keys[k]
    for j in range(1, r.size):
        k = r.owners[j]
        if k != _SLACK and r.amounts[j] > _NOISE:
            r.mean[k] += r.amounts[j] * (r.values[j] - r.keys[k])
    return False


@kernel
def mixed_term(r: Relaxation, k: int, c: int) -> float:
    """Return the mean of a term over the mixture, which is less than at its mean if concave."""
    total = r.key_terms[k, c]
    for j in range(1, r.size):
        if r.owners[j] == k:
            total += r.amounts[j] * (term(r, k, c, r.values[j]) - r.key_terms[k, c])
    return total


@kernel
def _start(r: Relaxation) -> None:
    """Take the last mean for the keys, and every slack but the tightest into the basis."""
    size, totals, worst = r.size, r.column, 0
    for c in range(size):
        totals[c] = r.constants[c]
    for k in range(len(r.low)):
        _set_key(r, k, min(max(r.mean[k], r.low[k]), r.high[k]))
        for c in range(size):
            totals[c] += r.key_terms[k, c]
    for c in range(size):
        worst = c if totals[c] > totals[worst] else worst
    for j in range(size):
        own = worst if j == 0 else 0 if j == worst else j
        for c in range(size):
            r.inverse[j, c] = (j > 0 and c == own) - 1.0 * (c == worst)
        r.owners[j], r.amounts[j] = _SLACK, totals[worst] - (j > 0) * totals[own]


@kernel
def _set_key(r: Relaxation, k: int, value: float) -> None:
    r.keys[k] = value
    for c in range(r.size):
        r.key_terms[k, c] = term(r, k, c, value)


@kernel
def _read_multipliers(r: Relaxation) -> None:
    """Take them from the basis, once the slacks of any negative ones have entered it."""
    for _ in range(r.size):
        most = 0
        for c in range(r.size):
            most = c if r.inverse[0, c] > r.inverse[0, most] else most
        if r.inverse[0, most] < 1e-13:
            break
        for c in range(r.size):
            r.column[c] = c == most
        _enter(r, _SLACK, 0.0)
    for c in range(r.size):
        r.multipliers[c] = min(-r.inverse[0, c], 1.0) if r.inverse[0, c] < -_NOISE else 0.0


@kernel
def _try_value(r: Relaxation, k: int, value: float) -> bool:
    """Bring a value into a coordinate's mixture, if that lowers the objective."""
    reduced_cost = 0.0
    for c in range(r.size):
        r.column[c] = term(r, k, c, value) - r.key_terms[k, c]
        reduced_cost -= r.inverse[0, c] * r.column[c]
    if not reduced_cost < -_NOISE / 8:
        return False
    _enter(r, k, value)
    return True


@kernel
def _enter(r: Relaxation, entering: int, value: float) -> None:
    """Pivot on `column`. The ratio test covers the keys, whose shares are what the others leave."""
    size, owners, direction, amounts = r.size, r.owners, r.direction, r.amounts
    for j in range(size):
        total = 0.0
        for c in range(size):
            total = add(total, r.inverse[j, c] * r.column[c])
        direction[j] = total
        if owners[j] != _SLACK:
            r.shares[owners[j]], r.falls[owners[j]] = 1.0, 1.0 * (owners[j] == entering)
    step, leaving, key_leaves = np.inf if entering == _SLACK else 1.0, 0, False
    for j in range(1, size):
        k = owners[j]
        if k != _SLACK:
            r.shares[k] -= amounts[j]
            r.falls[k] -= direction[j]
            step = np.inf if k == entering else step
    for j in range(1, size):
        if direction[j] > _PIVOT and amounts[j] < step * direction[j]:
            step, leaving, key_leaves = max(amounts[j], 0.0) / direction[j], j, False
        k = owners[j]
        if k != _SLACK and r.falls[k] > _PIVOT and r.shares[k] < step * r.falls[k]:
            step, leaving, key_leaves = max(r.shares[k], 0.0) / r.falls[k], j, True
    if step == np.inf:
        return
    for j in range(size):
        amounts[j] -= step * direction[j]
    if leaving == 0:
        _set_key(r, entering, value)
        return
    row = r.inverse[leaving]
    if key_leaves:  # it first changes places with one of its coordinate's basic values
        k = owners[leaving]
        for j in range(1, size):
            if owners[j] == k and j != leaving:
                for c in range(size):
                    row[c] += r.inverse[j, c]
        direction[leaving] = -r.falls[k]
        _set_key(r, k, r.values[leaving])
    for c in range(size):
        row[c] /= direction[leaving]
    for j in range(size):
        factor = direction[j]
        if j != leaving and factor != 0:
            for c in range(size):
                r.inverse[j, c] -= factor * row[c]
    owners[leaving], r.values[leaving], amounts[leaving] = entering, value, step
