"""Looking for flips in a box: at one point, along a line, and at random."""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.expressions.problem import Costs
from standoff._families.expressions.solve.columns import changes_of, point_cost, span_of
from standoff._families.expressions.solve.intervals import forward, inherit
from standoff._families.expressions.solve.state import FLIPS, MAY_FLIP, Search, copy

_NO_FLIP = -1
_HALVINGS = 20  # of a line search


@kernel
def round_to_box(s: Search, c: Costs, level: int, mixed: np.ndarray, point: np.ndarray) -> None:
    """Make an allowed point of the box, by rounding toward the cheapest."""
    copy(s.nearest, point)
    for k in s.open_numbers[: s.number_count]:
        x = mixed[k]
        if c.integer[k]:
            x = np.floor(x + 1e-6) if x > s.nearest[k] else np.ceil(x - 1e-6)
        if not np.isnan(x):
            point[k] = min(max(x, s.low[level, k]), s.high[level, k])
    for group in s.open_groups[: s.group_count]:
        for k in c.members[span_of(c, group)]:
            if mixed[k] > 1 - 1e-6 and s.high[level, k] >= 1:
                for other in c.members[span_of(c, group)]:
                    point[other] = (other == k) + 0.0 * point[other]
    if point_cost(c, point) > s.radius * (1 + 1e-6):
        copy(s.nearest, point)


@kernel
def try_point(s: Search, c: Costs, level: int, point: np.ndarray) -> int:
    """Say whether a point of the box flips, and keep it if it is the cheapest that does."""
    inherit(s, level + 1)
    for k in range(len(point)):
        is_blank = s.nan[level + 1, k] = np.isnan(point[k])
        s.low[level + 1, k] = np.inf if is_blank else point[k]
        s.high[level + 1, k] = -np.inf if is_blank else point[k]
    if forward(s, c, level + 1, np.inf) >= 0:
        return _NO_FLIP
    if 0 < c.max_changes < changes_of(c, point):
        return _NO_FLIP
    found, cost = MAY_FLIP if s.doubt >= 0 else FLIPS, point_cost(c, point)
    for kind in range(found + 1):
        if cost < s.incumbent_costs[kind]:
            s.incumbent_costs[kind] = cost
            copy(point, s.incumbents[kind])
    return found


@kernel
def line_search(s: Search, c: Costs, level: int) -> None:
    """Bisect between the box's cheapest point and a candidate that flips."""
    moves = False
    for k in s.open_numbers[: s.number_count]:
        moves |= abs(s.candidate[k] - s.nearest[k]) > 0 and c.norm != L0
    for wanted in range(s.wanted, FLIPS + 1 if moves else 0):
        near, far = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            copy(s.candidate, s.mixed)
            for k in s.open_numbers[: s.number_count]:
                s.mixed[k] = s.nearest[k] * (1 - middle) + s.candidate[k] * middle
            round_to_box(s, c, level, s.mixed, s.trial)
            flips = try_point(s, c, level, s.trial) >= wanted
            near, far = (near, middle) if flips else (middle, far)
        if s.incumbent_costs[FLIPS] <= s.incumbent_costs[MAY_FLIP] * (1 + 1e-5):
            return


@kernel
def local_search(s: Search, c: Costs, level: int, work_limit: float) -> None:
    """Change a few columns of the best flip, or of the cheapest point, until one does better."""
    count, has_flip = s.number_count + s.group_count, s.incumbent_costs[s.wanted] < np.inf
    while s.work <= work_limit:
        copy(s.incumbents[s.wanted] if has_flip else s.nearest, s.mixed)
        changes = 1 + int64(_uniform(s) ** (4 if has_flip else 2) * 2 * count)
        stride = 0.01 ** _uniform(s) if has_flip else 1.0
        for _ in range(changes * (count > 0)):
            _change_column(s, c, level, int64(_uniform(s) * count), stride, has_flip)
        # Pull the numbers in, until the point is within the radius.
        for _ in range(4):
            cost = point_cost(c, s.mixed)
            if cost <= s.radius or c.norm in (L0, LINF):
                break
            share = (s.radius / cost) ** (0.5 if c.norm == L2 else 1.0) * (1 - 0.02 * stride)
            for k in s.open_numbers[: s.number_count]:
                if not np.isnan(c.own[k]):
                    s.mixed[k] = s.nearest[k] + share * (s.mixed[k] - s.nearest[k])
        round_to_box(s, c, level, s.mixed, s.candidate)
        if try_point(s, c, level, s.candidate) >= s.wanted:
            line_search(s, c, level)
            return


@kernel
def _change_column(s: Search, c: Costs, level: int, j: int, stride: float, resets: bool) -> None:
    resets = resets and _uniform(s) < 0.3
    if j >= s.number_count:
        members = c.members[span_of(c, s.open_groups[j - s.number_count])]
        pick = members[int64(_uniform(s) * len(members))]
        for k in members:
            s.mixed[k] = s.nearest[k] if resets or s.high[level, pick] < 1 else 1.0 * (k == pick)
        return
    k = s.open_numbers[j]
    x = s.nearest[k] if np.isnan(s.mixed[k]) else s.mixed[k]
    x = s.typical[k] if np.isnan(x) else x
    reach = 8 * (abs(x) + 1 / c.weight[k]) if s.high[level, k] - s.low[level, k] > 1e100 else np.inf
    end = s.high[level, k] if _uniform(s) < 0.5 else s.low[level, k]
    step = min(max(end - x, -reach), reach) * min(1.5 * stride * _uniform(s), 1.0)
    s.mixed[k] = s.nearest[k] if resets else np.rint(x + step) if c.integer[k] else x + step


@kernel
def _uniform(s: Search) -> float:
    """Knuth's linear congruential generator."""
    s.random = s.random * 6364136223846793005 + 1442695040888963407
    return ((s.random >> 32) & 0xFFFFFFFF) / 2.0**32
