"""The stored rows within reach of one input: admitting them, and their scores as it moves."""

import numpy as np

from standoff._core.jit import add, kernel, now, smaller
from standoff._domains.rules import L2
from standoff._families.neighbors.solve.sketch import CHUNK, SAFETY
from standoff._families.neighbors.solve.state import Search
from standoff._families.neighbors.vote import is_same_class
from standoff._search.vectors import dual_norm, row_difference, row_dot

# A float32 score is seldom further off than this. Values only steer the search, so that will do.
_BLUR = 4e-6


@kernel
def must_stop(s: Search) -> bool:
    """Say whether the work allowed is spent, or the row is broken at the budget."""
    return s.program.work > s.work_limit or s.upper <= s.budget or s.halt[0] or now() > s.deadline


@kernel
def widen(s: Search, horizon: float) -> None:
    """Admit every row with at most this reach, or set `crowded`."""
    if horizon <= s.horizon or s.crowded:
        return
    unit = s.sketch.size_unit
    cut = np.float32(min(horizon / unit * (1 + 1e-6), 3e38))
    for chunk in range(len(s.least_reach)):
        if s.least_reach[chunk] > cut:
            continue
        reach, least = s.reach[chunk * CHUNK : (chunk + 1) * CHUNK], np.float32(np.inf)
        for i in range(len(reach)):
            if reach[i] <= cut:
                row = chunk * CHUNK + i
                if s.program.norm != L2 and not s.refined[row]:
                    s.refined[row] = True
                    reach[i] = max(reach[i], min(_exact_reach(s, row) / unit * (1 - 1e-6), 1e38))
                if reach[i] <= cut:
                    if s.pool_size == len(s.pool):
                        s.crowded = True
                        return
                    _admit(s, row, reach[i] * unit)
                    reach[i] = np.inf
        for i in range(len(reach)):
            least = smaller(least, reach[i])
        s.least_reach[chunk] = least
        s.program.work += CHUNK
    s.horizon = horizon


@kernel
def widen_a_little(s: Search) -> bool:
    """Admit at least one more row, if there is one."""
    before = s.pool_size
    while s.pool_size == before and before < len(s.reach) and not s.crowded:
        least = np.float32(np.inf)
        for chunk in range(len(s.least_reach)):
            least = smaller(least, s.least_reach[chunk])
        widen(s, max(1.3 * s.horizon, float(least) * s.sketch.size_unit))
    return s.pool_size > before


@kernel
def _admit(s: Search, row: int, reach: float) -> None:
    sketch, entry = s.sketch, s.pool[s.pool_size]
    s.pool_size += 1
    entry.row, entry.label, entry.reach = row, s.labels[row], reach
    entry.state, entry.hot, entry.excused, entry.compared = s.newcomer_state, False, False, 0
    entry.length = np.sqrt(sketch.squares[row]) * sketch.move_unit
    unit = sketch.move_unit * sketch.size_unit
    blur = _BLUR * (s.lengths[row] * s.input_length + abs(sketch.intercepts[row]) * unit)
    entry.rough = entry.value = s.rough[row] * unit + blur
    entry.score, entry.odometer, entry.moment = np.nan, 0.0, -1
    s.program.work += 10


@kernel
def stored_score(s: Search, row: int) -> float:
    """Return a stored row's score at the input."""
    s.program.work += 10 + len(s.centred) / 3
    return row_dot(s.rows, row, s.centred) + s.intercepts[row]


@kernel
def _row_error(s: Search, row: int, score: float) -> float:
    return s.row_errors[row] - 2 * s.relative_error * score


@kernel
def score(s: Search, t: int) -> float:
    """Return a pool row's score at the input, and see that its `error` is set."""
    entry = s.pool[t]
    if np.isnan(entry.score):
        entry.score = stored_score(s, entry.row)
        entry.error = _row_error(s, entry.row, entry.score)
    return entry.score


@kernel
def shared_slack(s: Search, size: float) -> float:
    """Bound the rounding between two scores after a change, less the two rows' own shares."""
    return 2 * (s.slack_constant + (s.slack_linear + s.slack_quadratic * size) * size)


@kernel
def slack_per_size(s: Search) -> float:
    """Bound how fast `shared_slack` grows, up to the cutoff."""
    return 2 * (s.slack_linear + s.slack_quadratic * s.cutoff)


@kernel
def _overtaking(s: Search, row: int, own: float, leader: int, ahead: float) -> float:
    """Return a size below which the stored row, scoring `own`, stays behind `leader`."""
    errors = _row_error(s, row, own) + _row_error(s, leader, ahead) + shared_slack(s, 0.0)
    gap, p = ahead - own - SAFETY * errors, s.program
    if not gap > 0:
        return 0.0
    row_difference(s.moves, row, leader, p.scratch)
    p.work += 15 + len(p.scratch) / 3
    return gap / (dual_norm(p.scratch, p.norm) + SAFETY * slack_per_size(s))


@kernel
def _exact_reach(s: Search, row: int) -> float:
    own, reach = stored_score(s, row), 0.0
    for a in range(len(s.anchors)):
        bound = _overtaking(s, row, own, s.anchors[a], s.anchor_scores[a])
        reach = bound if a == 0 else min(reach, bound)
    return reach


@kernel
def pair_bound(s: Search, t: int, guard: int) -> float:
    """Return a size below which the pool row stays behind the guard with this number."""
    entry = s.pool[t]
    while entry.compared <= guard:
        other = s.guards[entry.compared]
        bound = _overtaking(s, entry.row, score(s, t), s.pool[other].row, score(s, other))
        s.pair_bounds[t, entry.compared] = min(bound / s.sketch.size_unit * (1 - 1e-6), 1e38)
        entry.compared += 1
    return s.pair_bounds[t, guard] * s.sketch.size_unit


@kernel
def heat(s: Search, t: int) -> None:
    """Watch this row from now on."""
    entry = s.pool[t]
    if entry.hot:
        return
    entry.hot = True
    s.hot[s.hot_count] = t
    s.hot_count += 1
    if s.guard_count < len(s.guards) and is_same_class(s.vote, entry.label):
        s.guards[s.guard_count] = t
        s.guard_count += 1


@kernel
def visit(s: Search) -> None:
    """Take values at the program's current change from now on."""
    change, visited, visited32 = s.program.change, s.visited, s.visited32
    moved, inverse = 0.0, 1 / s.sketch.size_unit
    for k in range(len(change)):
        moved = add(moved, (change[k] - visited[k]) ** 2)
        visited[k] = change[k]
        visited32[k] = change[k] * inverse
    if moved > 0:
        s.odometer += np.sqrt(moved)
        s.moment += 1
    s.program.work += 10 + len(change) / 4


@kernel
def value(s: Search, t: int, threshold: float) -> float:
    """Return the row's score after the visited change, or any ceiling on it below the threshold."""
    entry = s.pool[t]
    ceiling = entry.value + entry.length * (s.odometer - entry.odometer)
    if ceiling < threshold or entry.moment == s.moment:
        return ceiling
    return _fresh_value(s, t, threshold)


@kernel
def _fresh_value(s: Search, t: int, threshold: float) -> float:
    entry, sketch, width = s.pool[t], s.sketch, len(s.visited)
    entry.odometer = s.odometer
    if width >= 64 and len(sketch.slopes) and threshold > -np.inf:
        slope, change, gain = sketch.slopes[entry.row], s.visited32, np.float32(0)
        for k in range(width):
            gain = add(gain, slope[k] * change[k])
        s.program.work += 10 + width / 10
        blur = _BLUR * entry.length * np.sqrt(s.program.square)
        entry.value = entry.rough + gain * sketch.move_unit * sketch.size_unit + blur
        if entry.value < threshold:
            return entry.value
    entry.value, entry.moment = score(s, t) + row_dot(s.moves, entry.row, s.visited), s.moment
    s.program.work += 10 + width / 5
    return entry.value


@kernel
def sort_by_key(pool: np.ndarray, rows: np.ndarray) -> None:
    """Shell sort, ascending: it needs no memory, and is quick on the short lists that are usual."""
    gap = 1
    while 3 * gap < len(rows):
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, len(rows)):
            t, at = rows[i], i
            while at >= gap and pool[rows[at - gap]].key > pool[t].key:
                rows[at] = rows[at - gap]
                at -= gap
            rows[at] = t
        gap //= 3
