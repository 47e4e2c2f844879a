"""Walking through one proof for a `KnnModel`, trusting none of its numbers."""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L2
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.vote import (
    Vote,
    add_votes,
    is_same_class,
    reset_vote,
    spare_votes,
    spare_votes_after,
)
from standoff._search.linear_gain import gains_less
from standoff._search.vectors import Stored, add_multiple, dual_norm, fill, row_difference

_OPEN, _SEATED, _OUT, _OUT_OF_REACH = 0, 1, 2, 3
_CHUNK = 64


@struct
class Replay:
    # The model and the threat.
    rows: Stored  # the slopes along the columns that may change
    intercepts: np.ndarray
    squares: np.ndarray  # at least each slope's squared length, plus its share of a product's error
    row_errors: np.ndarray
    relative_error: float
    labels: np.ndarray
    norm: int
    stretch: float
    most_constraints: int
    vote: Vote
    # The claim.
    scores: np.ndarray  # without the intercepts, until `_screen` adds them
    low: np.ndarray  # the box, as limits on the change
    high: np.ndarray
    steps: np.ndarray
    weights: np.ndarray
    # Per stored row.
    near: np.ndarray  # not ruled out by the anchors
    state: np.ndarray
    claimed_by: np.ndarray  # the number of the last core that counted on this row's seat
    path: np.ndarray  # the rows branched on, from the root down
    # Per column.
    normal: np.ndarray
    pull: np.ndarray
    size: float = 0.0
    slack: float = 0.0  # between any two scores, beyond the two rows' own errors
    step_at: int = 0
    weight_at: int = 0
    core_number: int = 0


@struct
class Claims:
    labels: np.ndarray
    sizes: np.ndarray
    slack: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scores: np.ndarray
    cross: np.ndarray  # the products of each anchor's slope with every slope
    anchors: np.ndarray  # valid row numbers
    anchor_starts: np.ndarray
    steps: np.ndarray  # what follows the anchors
    step_starts: np.ndarray
    weights: np.ndarray
    weight_starts: np.ndarray


@entry
def replay_all(replay: Replay, claims: Claims, holds: np.ndarray) -> None:
    r, c = pointer_to(replay), pointer_to(claims)
    for i in range(len(r.claimed_by)):
        r.claimed_by[i] = -1
    for q in range(len(holds)):
        r.vote.label, r.size, r.slack = c.labels[q], c.sizes[q], c.slack[q]
        r.scores, r.low, r.high = c.scores[q], c.low[q], c.high[q]
        r.steps = c.steps[c.step_starts[q] : c.step_starts[q + 1]]
        r.weights = c.weights[c.weight_starts[q] : c.weight_starts[q + 1]]
        r.step_at = r.weight_at = 0
        mine = slice(c.anchor_starts[q], c.anchor_starts[q + 1])
        holds[q] = _anchors_hold(r, c.anchors[mine])
        if holds[q]:
            _screen(r, c.anchors[mine], c.cross[mine])
            holds[q] = _tree_holds(r)


@kernel
def _anchors_hold(r: Replay, anchors: np.ndarray) -> bool:
    """Check that no flipping vote seats all the anchors."""
    vote = r.vote
    reset_vote(vote)
    for a in range(len(anchors)):
        for earlier in range(a):
            if anchors[earlier] == anchors[a]:
                return False
        add_votes(vote, r.labels[anchors[a]], 1)
    return len(anchors) == 0 or spare_votes(vote) < 0


@kernel
def _lead(r: Replay, ahead: int, behind: int) -> float:
    """Return how much one row must gain on another before the model can see it level."""
    first, second = r.scores[ahead], r.scores[behind]
    errors = r.row_errors[ahead] + r.row_errors[behind] - 2 * r.relative_error * (first + second)
    return first - second - errors - r.slack


@kernel
def _screen(r: Replay, anchors: np.ndarray, cross: np.ndarray) -> None:
    """Go through every stored row. One that stays behind all the anchors has no seat in a flip."""
    scores = r.scores
    intercepts = r.intercepts
    squares = r.squares
    errors = r.row_errors
    near = r.near
    for i in range(len(scores)):
        scores[i] += intercepts[i]
        near[i] = len(anchors) == 0
    # A lead is a squared length already. Divided by the size, it can be squared without overflow.
    per_size, relative = (1 - 1e-12) / (r.size * r.stretch + 1e-300), 2 * r.relative_error
    for a in range(len(anchors)):
        anchor, products = anchors[a], cross[a]
        floor = scores[anchor] * (1 + relative) - errors[anchor] - r.slack
        square = squares[anchor]
        for i in range(len(scores)):
            lead = floor - scores[i] * (1 - relative) - errors[i]
            span = squares[i] + square - 2 * products[i]
            near[i] |= not ((lead > 0) & ((lead * per_size) ** 2 > span))
    state = r.state
    for i in range(len(state)):
        state[i] = _OUT_OF_REACH
    for c in range(len(r.vote.sizes)):
        r.vote.inside[c] = r.vote.available[c] = 0
    for start in range(0, len(near), _CHUNK):
        part, any_near = near[start : start + _CHUNK], False
        for i in range(len(part)):
            any_near |= part[i]
        for i in range(start, start + len(part) * any_near):
            if near[i] and (r.norm == L2 or _may_pass_an_anchor(r, i, anchors)):
                state[i] = _OPEN
                r.vote.available[r.labels[i]] += 1


@kernel
def _may_pass_an_anchor(r: Replay, row: int, anchors: np.ndarray) -> bool:
    for a in range(len(anchors)):
        row_difference(r.rows, row, anchors[a], r.normal)
        if not r.size * dual_norm(r.normal, r.norm) < _lead(r, anchors[a], row):
            return True
    return len(anchors) == 0


@kernel
def _next_step(r: Replay) -> int:
    """Read a step. Past the end it is too large to be a row or a count."""
    r.step_at += 1
    return r.steps[r.step_at - 1] if r.step_at <= len(r.steps) else 1 << 40


@kernel
def _tree_holds(r: Replay) -> bool:
    """Check that the branches cover every case, and that each ends in a leaf that holds.

    `path` holds a row that is out of reach as its complement, to give it that state back later.
    """
    vote, depth = r.vote, 0
    while True:
        step = _next_step(r)
        if step > LEAF:
            if step >= len(r.state) or r.state[step] in (_SEATED, _OUT):
                return False
            within_reach = r.state[step] == _OPEN
            r.path[depth], r.state[step] = step if within_reach else ~step, _SEATED
            vote.inside[r.labels[step]] += 1
            vote.available[r.labels[step]] -= within_reach
            depth += 1
            continue
        if not _leaf_holds(r, LEAF - step):
            return False
        while depth > 0:
            within_reach = r.path[depth - 1] >= 0
            row = r.path[depth - 1] if within_reach else ~r.path[depth - 1]
            if r.state[row] == _SEATED:
                r.state[row] = _OUT
                vote.inside[r.labels[row]] -= 1
                break
            r.state[row] = _OPEN if within_reach else _OUT_OF_REACH
            vote.available[r.labels[row]] += within_reach
            depth -= 1
        if depth == 0:
            return True


@kernel
def _leaf_holds(r: Replay, cores: int) -> bool:
    """Check that the cores need more seats for defenders than a flipping vote can spare."""
    first_core, contradiction = r.core_number, False
    for _ in range(cores):
        undecided = _core(r, first_core)
        if undecided < 0:
            return False
        contradiction = contradiction or undecided == 0
    return contradiction or cores > spare_votes(r.vote)


@kernel
def _core(r: Replay, first_core: int) -> int:
    """Check that a row behind one of these walls must have a seat.

    Return how many of them still could, or -1 if the core fails. Each must be a defender that no
    other core of this leaf counts on.
    """
    walls, number = _next_step(r), r.core_number
    r.core_number += 1
    if not 1 <= walls <= r.most_constraints or (walls > 1 and r.weight_at + walls > len(r.weights)):
        return -1
    fill(r.pull, 0.0)
    need, total, undecided = 0.0, 0.0, 0
    for _ in range(walls):
        above, below = _next_step(r), _next_step(r)
        weight = r.weights[r.weight_at] if walls > 1 else 1.0
        r.weight_at += walls > 1
        if not (0 <= above < len(r.state) and 0 <= below < len(r.state) and 0 <= weight <= 1):
            return -1
        if r.state[above] != _SEATED or r.state[below] == _SEATED:
            return -1
        if r.state[below] == _OPEN and spare_votes_after(r.vote, r.labels[below]) >= 0:
            if first_core <= r.claimed_by[below] < number or not is_same_class(
                r.vote, r.labels[below]
            ):
                return -1
            r.claimed_by[below] = number
            undecided += 1
        row_difference(r.rows, above, below, r.normal)
        add_multiple(r.pull, weight, r.normal)
        need += weight * _lead(r, below, above)
        total += weight
    # Weights that add up to about 1 keep the sums clear of underflow.
    holds = total > 0.5 and gains_less(r.pull, need, r.size, r.norm, r.low, r.high)
    return undecided if holds else -1
