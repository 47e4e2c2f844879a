"""Branch and bound for a separable quadratic program, with the radius search around it.

The relaxation's answer is a mix of points. Rounded to one point, and then repaired in one column,
it gives a flip. Where rounding loses most, the search splits a column's range (Falk and Soland,
1969). A query that runs out of work takes turns with smaller ones, which raise the lower bound.
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L0, LINF
from standoff._families.linear.pieces import LEAF
from standoff._families.linear.solve.separable_relaxation import (
    GAP,
    POINT,
    Program,
    copy_point,
    cost,
    evaluate,
    margin,
    refute,
    set_radius,
    tighten,
)
from standoff._search.proof_buffer import ProofBuffer, has_room, keep, write, write_weight
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_TIME
from standoff._search.task import UNKNOWN

MOST_DEPTH, _FIRST_NODES = 4096, 256
_VERIFIED, _FALSIFIED, _OUT_OF_WORK, _STUCK = range(4)


@struct
class Search:
    """One row. `scores` and `errors` are (class, piece, power of the step)."""

    scores: np.ndarray
    errors: np.ndarray
    units: np.ndarray  # per piece: its column's scale
    path: np.ndarray  # per depth: the piece, the step, the side, and whether it is the second
    draft: ProofBuffer
    kept: ProofBuffer
    halt: np.ndarray
    label: int
    target: int  # UNKNOWN for an untargeted attack
    error_weight: float  # positive relaxes the constraints, for a proof; negative tightens them
    budget: float
    seconds: float
    deadline: float = 0.0
    nodes_left: int = 0
    winner: int = UNKNOWN  # the incumbent's class


@entry
def search_row(program: Program, search: Search) -> tuple[float, float, int, int, int]:
    """Return the bracket, why the search ended, and the counts of the `kept` proof."""
    p, s = pointer_to(program), pointer_to(search)
    lower, share, retreat, nodes, at_cutoff, stop = 0.0, 0.5, 2 * GAP, _FIRST_NODES, True, FINISHED
    s.deadline = now() + s.seconds
    while stop == FINISHED and lower < p.cutoff * (1 - GAP) and p.cutoff > 1e-140:
        radius = p.cutoff if at_cutoff else lower + share * (p.cutoff - lower)
        grown = max(1.0, 16 * lower, lower**1.5)
        if not at_cutoff or radius > 1e3 * grown:  # a vast range makes a poor relaxation
            radius = min(radius, grown)
        set_radius(p, np.ceil(radius) if p.norm == L0 else radius)
        outcome = _verify(p, s, nodes)
        if outcome == _VERIFIED and p.radius > lower:
            lower, share = p.radius, min(0.5, 2 * share) if not at_cutoff else share
            keep(s.draft, s.kept, 0, 0)
        elif outcome == _STUCK:  # rounding spoils the linear program here, so settle for less
            less = max(p.radius * (1 - retreat), (lower + p.radius) / 2)
            p.cutoff, retreat = np.floor(less) if p.norm == L0 else less, min(0.5, 4 * retreat)
        elif outcome == _OUT_OF_WORK:
            nodes, share = 2 * nodes, share if at_cutoff else share / 2
            if p.upper <= s.budget or s.halt[0] or now() > s.deadline:
                stop = DECIDED if p.upper <= s.budget else OUT_OF_TIME
        at_cutoff = not at_cutoff or outcome == _VERIFIED
    if s.winner != UNKNOWN:
        _load_margins(p, s, s.winner)
        _undo_free_moves(p)
    fits = s.kept.step_count > 0 and has_room(s.kept, s.draft)
    return lower, p.upper, stop, s.kept.step_count * fits, s.kept.weight_count


@kernel
def _verify(p: Program, s: Search, nodes: int) -> int:
    """Search each target's tree. A look at all the roots first may shrink the radius a long way."""
    has_several = s.target == UNKNOWN and len(s.scores) > 2
    for roots_only in range(int(has_several and s.winner == UNKNOWN), -1, -1):
        s.nodes_left, s.draft.step_count, s.draft.weight_count = nodes, 0, 0
        for target in range(len(s.scores)):
            if target != s.label and s.target in (UNKNOWN, target):
                _load_margins(p, s, target)
                s.nodes_left = 1 if roots_only else s.nodes_left
                before, outcome = p.upper, _search_tree(p, s)
                s.winner = target if p.upper < before else s.winner
                if outcome != _VERIFIED and not roots_only:
                    return outcome
    return _VERIFIED


@kernel
def _load_margins(p: Program, s: Search, target: int) -> None:
    """An untargeted attack needs its class ahead of the label only; a targeted one, of all."""
    scores, errors = s.scores, s.errors
    for k in range(len(p.margins)):
        other = s.label if s.target == UNKNOWN else k + (k >= target)
        for piece in range(len(p.low)):
            for power in range(3):
                error = s.error_weight * (
                    errors[target, piece, power] + errors[other, piece, power]
                )
                lead = scores[target, piece, power] - scores[other, piece, power]
                p.margins[k, piece, power] = lead + error


@kernel
def _search_tree(p: Program, s: Search) -> int:
    """Go depth first, and write the proof. A flip shrinks the radius, which spoils no leaf."""
    path, depth, retried = s.path, 0, False
    while p.radius > 0:
        s.nodes_left -= 1
        if s.nodes_left < 0 or s.halt[0] or (s.nodes_left % 8 == 0 and now() > s.deadline):
            return _OUT_OF_WORK
        _load_node(p, path, depth)
        for k in range(len(p.multipliers)):
            p.multipliers[k] = 0.0
        radius = p.radius
        is_leaf = not tighten(p) or refute(p)
        if not is_leaf:
            _round_mix(p)
            _repair(p)
        if p.radius < radius and p.norm == LINF:
            _pull_back(p)
            return _FALSIFIED
        # A flip shortens the ranges, and may close the node. But it must not creep down to that.
        retried = not is_leaf and p.radius < radius * (0.9 if retried else 1.0)
        if is_leaf:
            write(s.draft, LEAF)
            for k in range(len(p.multipliers)):
                write_weight(s.draft, p.multipliers[k])
            while depth > 0 and path[depth - 1, 3]:
                depth -= 1
            if depth == 0:
                return _VERIFIED
            path[depth - 1, 2], path[depth - 1, 3] = 1 - path[depth - 1, 2], 1
        elif not retried and depth < len(path) and _choose_branch(p, s, path[depth]):
            write(s.draft, int(2 * path[depth, 0] + path[depth, 2]))
            write_weight(s.draft, path[depth, 1])
            depth += 1
        elif p.radius == radius:
            return _STUCK
    return _FALSIFIED


@kernel
def _load_node(p: Program, path: np.ndarray, depth: int) -> None:
    for piece in range(len(p.low)):
        p.low[piece], p.high[piece] = p.near[piece], p.far[piece]
    for at in range(depth):
        piece, step, side, j = int(path[at, 0]), path[at, 1], path[at, 2], int(path[at, 4])
        if side == 0:
            p.high[piece] = min(p.high[piece], step)
        else:
            p.low[piece] = max(p.low[piece], step + p.integer[piece])
        for other in range(p.starts[j], p.starts[j + 1]):
            if other != piece and (other > piece) == (side == 0):
                p.high[other] = -1.0


@kernel
def _share(p: Program, i: int) -> float:
    return max(0.0, p.inverse[i, len(p.margins)]) if p.basic[i] == POINT else 0.0


@kernel
def _round_mix(p: Program) -> None:
    """In each column take the piece with the most weight, and the mean of the steps along it."""
    copy_point(p, p.newest, p.mixed)
    for j in range(len(p.starts) - 1):
        piece, most, whole = -1, 0.0, 0.0
        for i in range(len(p.basic)):
            # An unmoved number is in both of its pieces, so a moved one decides.
            unmoved = p.steps[i, j] == 0 and p.rate[p.taken[i, j]] > 0
            weight = _share(p, i) * (1e-6 if unmoved else 1.0)
            if weight > most:
                piece, most = p.taken[i, j], weight
        if piece >= 0:
            step = 0.0
            for i in range(len(p.basic)):
                same = p.taken[i, j] == piece
                step += _share(p, i) * p.steps[i, j] * same
                whole += _share(p, i) * (same or p.rate[piece] > 0)
            step = np.rint(step / whole) if p.integer[piece] else step / whole
            p.taken[p.mixed, j] = piece
            p.steps[p.mixed, j] = max(p.low[piece], min(step, p.high[piece]))


@kernel
def _repair(p: Program) -> None:
    """Try the rounded mix, and the cheapest flip that differs from it in one column."""
    evaluate(p, p.mixed)
    taken, steps, least, column, best, best_step = (
        p.taken[p.mixed],
        p.steps[p.mixed],
        np.inf,
        -1,
        0,
        0.0,
    )
    for j in range(len(taken)):
        for k in range(len(p.rest)):
            p.rest[k] = p.entering[k] - margin(p, k, taken[j], steps[j])
        for piece in range(p.starts[j], p.starts[j + 1]):
            step = _least_step(p, piece)
            if step < np.inf:
                added = cost(p, piece, step) - cost(p, taken[j], steps[j])
                if added < least:
                    least, column, best, best_step = added, j, piece, step
    if column >= 0:
        copy_point(p, p.mixed, p.newest)
        p.taken[p.newest, column], p.steps[p.newest, column] = best, best_step
        evaluate(p, p.newest)


@kernel
def _least_step(p: Program, piece: int) -> float:
    """Return the least step along a piece at which `rest` plus its margins are all 0 or more."""
    step, far = p.near[piece], p.far[piece]
    for _ in range(2 * len(p.rest) + 2 if step <= far else 0):
        before = step
        for k in range(len(p.rest)):
            value, curvature = p.rest[k] + margin(p, k, piece, step), p.margins[k, piece, 2]
            if not value >= 0:
                slope = p.margins[k, piece, 1] + 2 * curvature * step
                root = np.sqrt(slope * slope - 4 * curvature * value)
                more = (
                    -2 * value / (slope + root) if slope > 0 else (root - slope) / (2 * curvature)
                )
                if not 0 < more <= far - step:
                    return np.inf
                # A little further, so that the model's own rounding does not undo the flip.
                step = step + np.ceil(more) if p.integer[piece] else (step + more) * (1 + 1e-7)
                step = min(step, far)
        if step == before:
            return step
    return np.inf


@kernel
def _pull_back(p: Program) -> None:
    """Under L-infinity a flip uses all of the radius. Bisect on a cap for the incumbent's moves."""
    taken, steps, low = p.taken[p.newest], p.steps[p.newest], 0.0
    for _ in range(20):
        cap, before = (low + p.upper) / 2, p.upper
        copy_point(p, p.incumbent, p.newest)
        for j in range(len(taken)):
            if steps[j] * p.rate[taken[j]] > cap:
                step = cap / p.rate[taken[j]]
                steps[j] = np.floor(step) if p.integer[taken[j]] else step
        evaluate(p, p.newest)
        low = low if p.upper < before else cap


@kernel
def _undo_free_moves(p: Program) -> None:
    """Shorten the incumbent's moves whose length is free, as far as it still flips."""
    taken, steps = p.taken[p.incumbent], p.steps[p.incumbent]
    evaluate(p, p.incumbent)
    for j in range(len(taken)):
        is_free = p.norm == LINF or p.rate[taken[j]] == 0
        if not (is_free and (steps[j] > 0 or p.fixed[taken[j]] > 0)):
            continue
        for k in range(len(p.rest)):
            own = margin(p, k, taken[j], steps[j])
            p.rest[k] = p.entering[k] - own
            if abs(own) > 1e3:  # the difference has lost too many digits
                p.rest[k] = 0.0
                for other in range(len(taken)):
                    p.rest[k] += margin(p, k, taken[other], steps[other]) if other != j else 0.0
        for piece in range(p.starts[j], p.starts[j + 1]):
            step = _least_step(p, piece)
            if step <= steps[j] and cost(p, piece, step) <= cost(p, taken[j], steps[j]):
                taken[j], steps[j] = piece, step
        for k in range(len(p.rest)):
            p.entering[k] = p.rest[k] + margin(p, k, taken[j], steps[j])


@kernel
def _choose_branch(p: Program, s: Search, node: np.ndarray) -> bool:
    """Split the column that is most to blame for what the rounded mix lacks, or overspends."""
    excess, column, most = evaluate(p, p.mixed) - p.max_cost, -1, -np.inf
    taken, steps = p.taken[p.mixed], p.steps[p.mixed]
    for j in range(len(taken)):
        blame, first, last, low, high = 0.0, len(p.low), -1, np.inf, 0.0
        for i in range(len(p.basic)):
            share, piece, step = _share(p, i), p.taken[i, j], p.steps[i, j]
            if share == 0:
                continue
            first, last, low, high = (
                min(first, piece),
                max(last, piece),
                min(low, step),
                max(high, step),
            )
            if excess > 0:
                blame += share * (cost(p, taken[j], steps[j]) - cost(p, piece, step)) / excess
            for k in range(len(p.rest)):
                if p.entering[k] < 0:
                    lost = margin(p, k, piece, step) - margin(p, k, taken[j], steps[j])
                    blame -= share * lost / p.entering[k]
        if blame > most and (first < last or high > low * (1 + 1e-12)):
            cut, quarter = 1e300, (high - low) / 4  # beyond any step
            if first == last:
                cut = max(low + quarter, min(steps[j], high - quarter))
                cut = min(cut, low + 1e3 * (low + s.units[first]))
                cut = np.floor(cut) if p.integer[first] else cut
            side = taken[j] > first or steps[j] > cut
            column, most = j, blame
            node[0], node[1], node[2], node[3], node[4] = first, cut, side, 0, j
    return column >= 0
