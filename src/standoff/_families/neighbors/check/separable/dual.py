"""A leaf holds if its Lagrangian is positive throughout its ranges: that is weak duality."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.roundoff import DOUBLE
from standoff._domains.rules import L0, L1, L2
from standoff._families.neighbors.check.separable.claim import Claim
from standoff._families.neighbors.check.separable.vote import sole_winner
from standoff._families.neighbors.separable import (
    DUAL,
    FAR,
    LATEST,
    MOST_TERMS,
    SMALLEST,
    WEIGHT_ERROR,
    WEIGHTS,
)
from standoff._search.task import UNKNOWN


@kernel
def dual_holds(c: Claim, step_at: int, weight_at: int, latest: int) -> bool:
    """Check that the budget and these constraints, times their multipliers, exceed 0 everywhere."""
    width = len(c.gains)
    for k in range(width):
        is_still = c.high[width + k] == 0
        if c.low[k] > c.high[k] or (is_still and not c.low[k] <= 0 <= c.high[k]):
            return True
    price, c.term_count, c.per_tau = c.weights[weight_at], 0, 0.0
    if not 0 <= price < 1e130:
        return False
    for j in range(DUAL - c.steps[step_at]):
        point, side = c.steps[step_at + 1 + 2 * j], c.steps[step_at + 2 + 2 * j]
        multiplier = c.weights[weight_at + 1 + j]
        if not 0 <= multiplier <= 1 or not (
            _add_vote(c, side, multiplier)
            if point == WEIGHTS
            else _add_side(c, latest if point == LATEST else point, side, multiplier)
        ):
            return False
    bound, total = min(c.per_tau * c.least_tau, c.per_tau * c.most_tau), 0.0
    for k in range(width):
        bound += _least_share(c, k, c.term_count, price * (1 - 1e-11))
    for factor in c.factors[: c.term_count]:
        total += abs(factor)
    rounding = 4 * (width + c.term_count + 32) * DOUBLE * c.longest
    return bound > price * c.budget + total * (c.error + rounding) + 1e-290


@kernel
def _add_side(c: Claim, point: int, side: int, multiplier: float) -> bool:
    """Add one end of a ratio's range. Return False if that is no constraint here."""
    width, count = len(c.gains), len(c.labels)
    if not (0 <= point < count and FAR <= side < 2 * width and c.term_count < MOST_TERMS):
        return False
    ratio, facet = 2 * width + point, 2 * width + count + point
    if side != FAR:
        _add_term(c, point, side, multiplier, c.high[ratio])
        return bool(c.high[ratio] <= 1)
    _add_term(c, point, int(c.low[facet]), -multiplier, c.low[ratio])
    return bool(c.order != np.inf or c.low[facet] == c.high[facet])


@kernel
def _add_vote(c: Claim, loser: int, multiplier: float) -> bool:
    """Add that one class outweighs another. Return False unless every flip here needs that."""
    first, per_tau, total, winner = c.term_count, c.per_tau, 0.0, sole_winner(c, loser)
    if winner == UNKNOWN or not c.weighted or c.order == np.inf:
        return False
    if first + c.member_count > MOST_TERMS:
        return False
    c.per_tau = 0.0
    for i in c.members[: c.member_count]:
        pull = (1 + WEIGHT_ERROR) * (c.labels[i] == winner) - (c.labels[i] == loser)
        pull = c.leads[i] if len(c.leads) else pull
        if pull == 0 and len(c.leads) == 0:
            continue
        left, right = c.low[2 * len(c.gains) + i], c.high[2 * len(c.gains) + i]
        if pull < 0:
            left = right = (left + right) / 2
        if not left >= SMALLEST:
            return False
        # The line is `fall * (root - ratio)`.
        fall, root = 1 / (left * right), left + right
        if c.order == 2:
            middle = np.sqrt(left * right)
            fall, root = 1 / (middle * (np.sqrt(left) + np.sqrt(right))), root + middle
        _add_term(c, i, 0, pull * fall, root)
        total += abs(pull * fall)
    if not 1e-250 < total < 1e250:
        return False
    for j in range(first, c.term_count):
        c.factors[j] = c.factors[j] / total * multiplier
    c.per_tau = per_tau + c.per_tau / total * multiplier
    return True


@kernel
def _add_term(c: Claim, point: int, facet: int, factor: float, ratio: float) -> None:
    """Add `factor * (D[point] - ratio * tau)`."""
    c.points[c.term_count], c.facets[c.term_count], c.factors[c.term_count] = point, facet, factor
    c.term_count += 1
    c.per_tau -= factor * ratio


@kernel
def _least_share(c: Claim, k: int, size: int, price: float) -> float:
    """Return the least of one feature's terms. Between two kinks they are one quadratic."""
    if c.high[len(c.gains) + k] == 0:
        return _share(c, k, size, price, 0.0)
    left, high = c.low[k], c.high[k]
    least = _share(c, k, size, price, left)
    while left < high:
        right, gain = 0.0 if left < 0 < high else high, c.gains[k]
        square, slope = price / c.scale[k] ** 2 if c.norm == L2 else 0.0, 0.0
        if c.norm == L1:
            slope = price / c.scale[k] * (1 if left >= 0 else -1)
        for j in range(size):
            factor, centre = c.factors[j], c.centres[c.points[j], k]
            if c.order == 1:
                slope += factor * gain * (1 if left >= centre else -1)
                right = centre if left < centre < right else right
            elif c.order == 2:
                square, slope = square + factor * gain**2, slope - 2 * factor * gain**2 * centre
            elif c.facets[j] % len(c.gains) == k:
                slope += factor * gain * (1 if c.facets[j] == k else -1)
        if square > 0 and left < -slope / (2 * square) < right:
            least = min(least, _share(c, k, size, price, -slope / (2 * square)))
        least, left = min(least, _share(c, k, size, price, right)), right
    return least


@kernel
def _share(c: Claim, k: int, size: int, price: float, change: float) -> float:
    cost = abs(change) / c.scale[k]
    if c.norm == L0:
        cost = 1.0 if change != 0 else c.low[len(c.gains) + k]
    total = price * (cost * cost if c.norm == L2 else cost if c.norm in (L1, L0) else 0.0)
    for j in range(size):
        gap = c.gains[k] * (change - c.centres[c.points[j], k])
        if c.order == 1:
            total += c.factors[j] * abs(gap)
        elif c.order == 2:
            total += c.factors[j] * gap * gap
        elif c.facets[j] % len(c.gains) == k:
            total += c.factors[j] * (gap if c.facets[j] == k else -gap)
    return total
