"""The search for one input from start to end, and the kernel that Python calls on a block."""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L2
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.solve.attack import attack
from standoff._families.neighbors.solve.pool import (
    heat,
    must_stop,
    shared_slack,
    slack_per_size,
    sort_by_key,
    stored_score,
    widen,
    widen_a_little,
)
from standoff._families.neighbors.solve.program import clear
from standoff._families.neighbors.solve.proof import begin, keep_if_better
from standoff._families.neighbors.solve.sketch import SAFETY, fill_reach
from standoff._families.neighbors.solve.state import OPEN, Search
from standoff._families.neighbors.solve.tree import prove
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes
from standoff._search.proof_buffer import NO_NEWS, has_room, write
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_MEMORY, OUT_OF_TIME, PAST_BUDGET
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dot, fill


@struct
class Block:
    """Some inputs, and their answers. An answer is overwritten only by a better one."""

    points: np.ndarray  # their movable numbers
    centred: np.ndarray  # their features
    low: np.ndarray
    high: np.ndarray
    lengths: np.ndarray  # in the sketch's units
    slack: np.ndarray
    trust: np.ndarray  # the size past which nothing is claimed
    rough: np.ndarray  # the sketch's products with the inputs
    cross: np.ndarray  # and with their anchors
    anchors: np.ndarray
    anchor_starts: np.ndarray
    timeouts: np.ndarray
    work_cap: float
    labels: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    changes: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    proof_ends: np.ndarray  # per input: where its steps and weights end in `kept`, or NO_NEWS


@entry
def search_block(search: Search, block: Block, first: int) -> int:
    """Search from the input `first` on, while `kept` has room. Return where it got to."""
    s, b = pointer_to(search), pointer_to(block)
    for q in range(first, len(b.labels)):
        steps, weights = s.kept.step_count, s.kept.weight_count
        if s.halt[0] or not has_room(s.kept, s.draft):
            return q
        b.proof_ends[q, 0] = b.proof_ends[q, 1] = NO_NEWS
        if b.upper[q] == 0:
            continue
        started = now()
        s.deadline, s.work_cap = started + b.timeouts[q], b.work_cap
        _load(s, b, q)
        b.stop[q] = _bracket(s, steps, weights)
        if s.lower > b.lower[q]:
            b.lower[q] = s.lower
            b.proof_ends[q, 0], b.proof_ends[q, 1] = s.kept.step_count, s.kept.weight_count
        else:
            s.kept.step_count, s.kept.weight_count = steps, weights
        if s.upper < b.upper[q]:
            b.upper[q] = s.upper
            for k in range(len(s.best_change)):
                b.changes[q, k] = s.best_change[k]
        b.seconds[q] += now() - started
    return len(b.labels)


@kernel
def _load(s: Search, b: Block, q: int) -> None:
    p, first, last = s.program, b.anchor_starts[q], b.anchor_starts[q + 1]
    s.point, s.centred, s.rough = b.points[q], b.centred[q], b.rough[q]
    s.anchors, s.vote.label = b.anchors[first:last], b.labels[q]
    s.has_defenders = s.vote.target != UNKNOWN or b.labels[q] < len(s.vote.sizes)
    s.slack_constant = b.slack[q, 0]
    s.slack_linear = b.slack[q, 1]
    s.slack_quadratic = b.slack[q, 2]
    s.input_length = np.sqrt(dot(s.centred, s.centred))
    s.point_length = np.sqrt(dot(s.point, s.point))
    s.lower, s.upper, s.horizon, s.crowded = b.lower[q], np.inf, -1.0, False
    s.cutoff = s.trust = b.trust[q]
    if s.budget >= 0:
        s.cutoff = min(s.cutoff, s.budget * PAST_BUDGET + 1e-11 * s.trust)
    s.pool_size = s.hot_count = s.guard_count = s.excused_count = s.next_seed = s.moment = 0
    s.odometer = s.next_survey = p.work = 0.0
    s.random, s.newcomer_state, s.work_limit = s.seed, OPEN, s.work_cap
    p.low, p.high, p.away = b.low[q], b.high[q], 0.0
    for k in range(len(s.point)):
        p.away = max(p.away, p.low[k], -p.high[k])
    clear(p)
    fill(s.visited, 0.0)
    for a in range(len(s.anchors)):
        s.anchor_scores[a] = stored_score(s, s.anchors[a])
    if p.norm != L2:
        for row in range(len(s.refined)):
            s.refined[row] = False
    slack, tilt = SAFETY * shared_slack(s, 0.0), SAFETY * slack_per_size(s)
    fill_reach(
        s.sketch, s.rough, s.anchors, b.cross[first:last], b.lengths[q],
        slack, tilt, p.stretch, s.reach, s.least_reach,
    )  # fmt: skip


@kernel
def _bracket(s: Search, steps: int, weights: int) -> int:
    """Close in from both sides. Proofs are stored from these places in `kept`."""
    reset_vote(s.vote)
    spare = spare_votes(s.vote)
    proved = _first_bound(s, s.vote.n_neighbors - spare) if spare >= 0 else np.inf
    begin(s, proved)
    write(s.draft, LEAF)
    keep_if_better(s, steps, weights)
    if s.lower < s.cutoff * (1 - 1e-8) and not s.lower > s.budget >= 0:
        _choose_guards(s)
        if not _deepen(s, max(proved, s.lower), steps, weights) and not s.upper <= s.budget:
            return OUT_OF_MEMORY if s.crowded else OUT_OF_TIME
    return DECIDED if s.upper <= s.budget or s.lower > s.budget >= 0 else FINISHED


@kernel
def _first_bound(s: Search, needed: int) -> float:
    """Return the size under which too few rivals are within reach to flip the vote."""
    count = seen = 0
    widen(s, 0.0)
    while True:
        for t in range(seen, s.pool_size):
            if not is_same_class(s.vote, s.pool[t].label):
                s.pool[t].key, s.queue[count] = s.pool[t].reach, t
                count += 1
        seen = s.pool_size
        if count >= needed or s.horizon >= s.cutoff or not widen_a_little(s):
            break
    sort_by_key(s.pool, s.queue[:count])
    reach = s.pool[s.queue[needed - 1]].reach if count >= needed > 0 else s.horizon * (needed > 0)
    return max(0.0, min(reach, s.horizon, s.cutoff))


@kernel
def _choose_guards(s: Search) -> None:
    """Heat the highest defenders, and size the noise in a score by the first rows in the pool."""
    best, count, wanted = s.queue, 0, max(1, len(s.guards) // 2)
    for t in range(s.pool_size):
        entry = s.pool[t]
        if is_same_class(s.vote, entry.label) and (
            count < wanted or entry.rough > s.pool[best[count - 1]].rough
        ):
            count = min(count + 1, wanted)
            at = count - 1
            while at > 0 and s.pool[best[at - 1]].rough < entry.rough:
                best[at] = best[at - 1]
                at -= 1
            best[at] = t
    for at in range(count):
        heat(s, best[at])
    magnitude = 0.0
    for at in range(count if count > 0 else s.pool_size):
        entry = s.pool[best[at] if count > 0 else at]
        magnitude = max(
            magnitude, s.lengths[entry.row] * s.input_length + abs(s.intercepts[entry.row])
        )
    s.program.grain = 4e-15 * magnitude + 1e-290


@kernel
def _deepen(s: Search, proved: float, steps: int, weights: int) -> bool:
    """Take turns at attacking and at proving ever larger radii. Return whether the two met.

    This visits the nodes in the order of their bounds, as a best-first search would, but keeps no
    queue of open nodes. Each pass aims at three times the work of the last, so little is repeated.
    """
    p, lone = s.program, s.vote.n_neighbors == 1
    effort, step = 2e4 + 100.0 * len(s.point), 0.0
    # Most rows close in one pass, so the first aims straight at the cutoff.
    allowed = (s.deadline - now()) * 5e8 if lone else 10 * effort
    if s.sorts:
        attack(s, 0.0 if lone else effort)
    radius = s.cutoff
    while s.cutoff > s.lower * (1 + 1e-8):
        started = p.work
        if prove(s, radius, allowed):
            keep_if_better(s, steps, weights)
            if s.radius >= s.cutoff:
                return True
            growth = max((p.work - started) / effort, 1.2)
            proved, effort = radius, max(effort, p.work - started)
            step *= min(max(np.log(3.0) / np.log(growth), 0.5), 2.0)
        elif step > 0:
            effort, step = 2 * effort, step / 2
        else:
            step = (min(s.cutoff, 2 * max(proved, 1e-4 * s.trust)) - proved) / 4
        s.work_limit = s.work_cap
        if must_stop(s) or (s.crowded and proved >= s.horizon):
            return False
        attack(s, effort / 2)
        radius = s.cutoff if proved + 1.3 * step >= s.cutoff else proved + step
        radius, allowed = min(radius, s.horizon) if s.crowded else radius, 12 * effort
    return True
