"""Walking through one certificate of a `KnnModel`, trusting none of its numbers.

It repeats the screening over every training point, sees that the branches cover every top k, and
tests each core by weak duality: with multipliers `lam >= 0` on constraints `a @ d >= b`,

    max of (sum of lam * a) @ d, over the box and under the radius,  <  sum of lam * b.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L2
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.rows import Rows, row_difference, row_dot
from standoff._families.neighbors.vote import (
    Vote,
    add_votes,
    is_same_class,
    reset_vote,
    spare_votes,
    spare_votes_after,
)
from standoff._search.linear_gain import gains_less
from standoff._search.vectors import add_multiple, dual_norm, fill

FREE, _MEMBER, _EXCLUDED, SCREENED = 0, 1, 2, 3
_CHUNK = 64


@struct
class Replay:
    """The model, the claim that is being checked, and the place reached in its proof."""

    # The model and the threat.
    slopes: Rows
    gradients: Rows
    intercepts: np.ndarray
    squares: np.ndarray  # at least each gradient's, plus its share of a product's error
    errors: np.ndarray
    relative_error: float
    labels: np.ndarray
    norm: int
    stretch: float
    most_constraints: int
    vote: Vote
    # The claim.
    centred: np.ndarray  # the input's features
    scores: np.ndarray  # of every point, or of none
    low: np.ndarray  # the box, as limits on the perturbation
    high: np.ndarray
    steps: np.ndarray
    multipliers: np.ndarray
    # Per training point.
    near: np.ndarray  # not ruled out by the screening points
    state: np.ndarray
    claimed_by: np.ndarray  # the number of the last core that may force this point in
    path: np.ndarray  # the points branched on, from the root down
    # Per column.
    normal: np.ndarray
    combined: np.ndarray
    radius: float = 0.0
    shared_error: float = 0.0  # between any two scores, beyond the two points' own errors
    step_at: int = 0
    multiplier_at: int = 0
    core_number: int = 0


@struct
class Claims:
    """A block of inputs, each with a radius and a proof."""

    centred: np.ndarray
    labels: np.ndarray
    radii: np.ndarray
    shared_errors: np.ndarray  # of one score, as a polynomial in the radius
    low: np.ndarray
    high: np.ndarray
    steps: np.ndarray
    step_starts: np.ndarray
    multipliers: np.ndarray
    multiplier_starts: np.ndarray


@struct
class Products:
    """What screening a block of inputs takes."""

    scores: np.ndarray  # without the intercepts, until `_screen` adds them
    cross: np.ndarray  # the products of each screening point's gradient with every gradient
    screening_points: np.ndarray  # valid point numbers, as each proof begins with them
    starts: np.ndarray


@entry
def replay_all(replay: Replay, products: Products, claims: Claims, holds: np.ndarray) -> None:
    r, p, c = pointer_to(replay), pointer_to(products), pointer_to(claims)
    for i in range(len(r.claimed_by)):
        r.claimed_by[i] = -1
    for q in range(len(holds)):
        begin_claim(r, c, q)
        set_radius(r, c.radii[q], c.shared_errors[q])
        own = slice(p.starts[q], p.starts[q + 1])
        screening_points = p.screening_points[own]
        holds[q] = next_step(r) == len(screening_points) and may_screen(r, screening_points)
        if holds[q]:
            r.step_at, r.scores = r.step_at + len(screening_points), p.scores[q]
            _screen(r, screening_points, p.cross[own])
            holds[q] = tree_holds(r)


@kernel
def begin_claim(r: Replay, c: Claims, q: int) -> None:
    r.vote.label, r.centred, r.low, r.high = c.labels[q], c.centred[q], c.low[q], c.high[q]
    r.steps = c.steps[c.step_starts[q] : c.step_starts[q + 1]]
    r.multipliers = c.multipliers[c.multiplier_starts[q] : c.multiplier_starts[q + 1]]
    r.step_at = r.multiplier_at = 0


@kernel
def set_radius(r: Replay, radius: float, errors: np.ndarray) -> None:
    r.radius, r.shared_error = radius, 2 * (errors[0] + (errors[1] + errors[2] * radius) * radius)


@kernel
def may_screen(r: Replay, screening_points: np.ndarray) -> bool:
    """Check that no flipping top k holds all the screening points and one point more."""
    reset_vote(r.vote)
    for a in range(len(screening_points)):
        for earlier in range(a):
            if screening_points[earlier] == screening_points[a]:
                return False
        add_votes(r.vote, r.labels[screening_points[a]], 1)
    return len(screening_points) in (0, r.vote.n_neighbors) or spare_votes(r.vote) < 0


@kernel
def _score(r: Replay, point: int) -> float:
    if len(r.scores):
        return r.scores[point]
    return row_dot(r.slopes, point, r.centred) + r.intercepts[point]


@kernel
def _gap(r: Replay, ahead: int, behind: int) -> float:
    """Return how much one point must gain on another before the model can see it level."""
    first, second = _score(r, ahead), _score(r, behind)
    errors = r.errors[ahead] + r.errors[behind] - 2 * r.relative_error * (first + second)
    return first - second - errors - r.shared_error


@kernel
def _screen(r: Replay, screening_points: np.ndarray, cross: np.ndarray) -> None:
    """Mark the points that stay behind all the screening points, and so take no part in a flip."""
    scores, intercepts, squares, errors = r.scores, r.intercepts, r.squares, r.errors
    near, state = r.near, r.state
    for i in range(len(scores)):
        scores[i] += intercepts[i]
        near[i] = len(screening_points) == 0
    # A gap is a squared length already. Divided by the radius, it can be squared without overflow.
    per_radius, relative = (1 - 1e-12) / (r.radius * r.stretch + 1e-300), 2 * r.relative_error
    for a in range(len(screening_points)):
        point, products = screening_points[a], cross[a]
        floor = scores[point] * (1 + relative) - errors[point] - r.shared_error
        square = squares[point]
        for i in range(len(scores)):
            gap = floor - scores[i] * (1 - relative) - errors[i]
            span = squares[i] + square - 2 * products[i]
            near[i] |= not ((gap > 0) & ((gap * per_radius) ** 2 > span))
    for i in range(len(state)):
        state[i] = SCREENED
    for c in range(len(r.vote.sizes)):
        r.vote.inside[c] = r.vote.available[c] = 0
    for start in range(0, len(near), _CHUNK):
        part, any_near = near[start : start + _CHUNK], False
        for i in range(len(part)):
            any_near |= part[i]
        for i in range(start, start + len(part) * any_near):
            if near[i] and (r.norm == L2 or may_overtake(r, i, screening_points)):
                state[i] = FREE
                r.vote.available[r.labels[i]] += 1


@kernel
def may_overtake(r: Replay, point: int, screening_points: np.ndarray) -> bool:
    for a in range(len(screening_points)):
        row_difference(r.gradients, point, screening_points[a], r.normal)
        if not r.radius * dual_norm(r.normal, r.norm) < _gap(r, screening_points[a], point):
            return True
    return len(screening_points) == 0


@kernel
def next_step(r: Replay) -> int:
    """Read a step. Past the end it is too large to be a point or a count."""
    r.step_at += 1
    return r.steps[r.step_at - 1] if r.step_at <= len(r.steps) else 1 << 40


@kernel
def tree_holds(r: Replay) -> bool:
    """Check that the branches cover every top k, and that each ends in a leaf that holds.

    `path` holds a screened point as its complement, to give it that state back later.
    """
    vote, depth = r.vote, 0
    while True:
        step = next_step(r)
        if step > LEAF:
            if step >= len(r.state) or r.state[step] in (_MEMBER, _EXCLUDED):
                return False
            was_free = r.state[step] == FREE
            r.path[depth], r.state[step] = step if was_free else ~step, _MEMBER
            vote.inside[r.labels[step]] += 1
            vote.available[r.labels[step]] -= was_free
            depth += 1
            continue
        if not _leaf_holds(r, LEAF - step):
            return False
        while depth > 0:
            was_free = r.path[depth - 1] >= 0
            point = r.path[depth - 1] if was_free else ~r.path[depth - 1]
            if r.state[point] == _MEMBER:
                r.state[point] = _EXCLUDED
                vote.inside[r.labels[point]] -= 1
                break
            r.state[point] = FREE if was_free else SCREENED
            vote.available[r.labels[point]] += was_free
            depth -= 1
        if depth == 0:
            return True


@kernel
def _leaf_holds(r: Replay, cores: int) -> bool:
    """Check that the cores force more same-class members than a flipping vote can spare."""
    first_core, contradiction = r.core_number, False
    for _ in range(cores):
        undecided = _core(r, first_core)
        if undecided < 0:
            return False
        contradiction = contradiction or undecided == 0
    return contradiction or cores > spare_votes(r.vote)


@kernel
def _core(r: Replay, first_core: int) -> int:
    """Check that one of the points that these constraints hold back must be in the top k.

    Return how many of them still could, or -1 if the core fails. Each must be a same-class point
    that no other core of this leaf counts on.
    """
    size, number = next_step(r), r.core_number
    r.core_number += 1
    too_few = size > 1 and r.multiplier_at + size > len(r.multipliers)
    if not 1 <= size <= r.most_constraints or too_few:
        return -1
    fill(r.combined, 0.0)
    gap, total, undecided = 0.0, 0.0, 0
    for _ in range(size):
        above, below = next_step(r), next_step(r)
        multiplier = r.multipliers[r.multiplier_at] if size > 1 else 1.0
        r.multiplier_at += size > 1
        if not (0 <= above < len(r.state) and 0 <= below < len(r.state) and 0 <= multiplier <= 1):
            return -1
        if r.state[above] != _MEMBER or r.state[below] == _MEMBER:
            return -1
        label = r.labels[below]
        if r.state[below] == FREE and spare_votes_after(r.vote, label) >= 0:
            if first_core <= r.claimed_by[below] < number or not is_same_class(r.vote, label):
                return -1
            r.claimed_by[below] = number
            undecided += 1
        row_difference(r.gradients, above, below, r.normal)
        add_multiple(r.combined, multiplier, r.normal)
        gap += multiplier * _gap(r, below, above)
        total += multiplier
    # Multipliers that add up to about 1 keep the sums clear of underflow.
    holds = total > 0.5 and gains_less(r.combined, gap, r.radius, r.norm, r.low, r.high)
    return undecided if holds else -1
