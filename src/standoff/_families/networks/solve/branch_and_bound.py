"""Depth-first branch and bound (Bunel et al. 2018), on one disjunct or on one neuron's bound.

A box of few inputs is split along the inputs, until few neurons are unstable. Then neurons are
split. Over a box of many inputs, a subproblem is bounded by alpha-beta-CROWN with cuts. Its LP, if
that is small, takes over at the end, and is used from the start for other inputs. A subproblem is
closed once its bound passes the cutoff. The tree is written to the certificate as it is walked.
"""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._domains.rules import LINF
from standoff._families.networks.bounds.propagation import propagate_again
from standoff._families.networks.bounds.region import clip_to_radius, size_of
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import MOST_DEPTH, activated, split, undo
from standoff._families.networks.flat_certificate import LEAF, PROPAGATE, SHRINK, SPLIT
from standoff._families.networks.flat_network import RELU, pre_activation
from standoff._families.networks.solve.alpha_beta import ascend, initialise, warm_start
from standoff._families.networks.solve.cone import collect_cone
from standoff._families.networks.solve.cut_ascent import write_cuts
from standoff._families.networks.solve.linear_program import build_lp, solve_lp, suits_lp
from standoff._families.networks.solve.state import Search, constraint_at
from standoff._search.proof_buffer import write, write_weight

PROVEN, FALSIFIED, UNDECIDED, TIMED_OUT, OVERFLOW = range(5)

FEW_INPUTS = 12  # up to which the box itself is split
_FEW_UNSTABLE = 30  # up to which neurons are split instead
_NOT_YET = MOST_DEPTH + 1


@kernel
def branch_and_bound(
    s: Search, spec: Specification, top: int, cutoff: float, most_depth: int
) -> tuple[int, float]:
    """Bound the current constraints. Return the outcome, and the least bound of a leaf.

    Only neurons before `top` are split. If those are not all, it is a neuron's bound that is being
    tightened, and any value is of use.
    """
    b, path, depth, root, lowest = s.bounds, s.path, 0, s.bounds.trail_length, np.inf
    is_tightening = top < len(b.low)
    few_inputs = _has_few_inputs(s) and not is_tightening and most_depth > 0
    # Neurons are split from the depth `neurons_from` on. Above it, each node is propagated anew.
    # From the depth `lp_from` on, the bound is the LP's.
    neurons_from, lp_from, is_repeat = _NOT_YET, _NOT_YET, False
    while True:
        if now() > s.deadline or s.halt[0]:
            return TIMED_OUT, -np.inf
        by_inputs, by_lp = False, depth >= lp_from
        if depth < neurons_from:
            if depth > 0 and propagate_again(b):
                write(s.draft, PROPAGATE)
            collect_cone(s, spec)
            initialise(s, spec)
            by_inputs = few_inputs and _suits_input_splits(s)
            # Cuts are over boxes, which say little under a budget that the columns share.
            s.ascent.has_cuts = b.region.budget == np.inf and not few_inputs
            by_lp = suits_lp(s) and most_depth > 0 and not (by_inputs or s.ascent.has_cuts)
            value = ascend(s, spec, cutoff, 8 if by_inputs or by_lp or is_tightening else 40, 0.4)
            neurons_from = _NOT_YET if by_inputs else depth
            if by_lp and value <= cutoff:
                build_lp(s, spec)
                value, lp_from = solve_lp(s, spec, cutoff, is_tightening), depth
        elif by_lp:
            value = solve_lp(s, spec, cutoff, is_tightening)
        else:
            value = ascend(s, spec, cutoff, 12, 0.2)
        if depth > neurons_from and not is_repeat:
            i = path.neuron[depth - 1]
            s.pseudocosts[i, 0] += max(min(value, cutoff) - path.bound[depth - 1], 0.0)
            s.pseudocosts[i, 1] += path.predicted[depth - 1]
        is_repeat = False

        is_falsified = value <= cutoff and not is_tightening and _finds_counterexample(s, spec)
        if value <= cutoff and not is_falsified:
            i, where, side, predicted = _choose_split(s, by_inputs, by_lp)
            # Once no triangle is left to remove, only an accurate solver can close the node.
            is_convex = i < b.net.inputs or b.h_coef[i] >= 0
            if is_convex and not (by_lp or by_inputs) and depth < most_depth and suits_lp(s):
                build_lp(s, spec)
                lp_from, is_repeat = depth, True
                continue
            if i >= 0 and depth < most_depth:
                path.neuron[depth], path.value[depth], path.other_side[depth] = i, where, 1 - side
                path.trail_length[depth] = b.trail_length
                path.bound[depth], path.predicted[depth] = value, predicted
                for step in (SPLIT, i, side):
                    write(s.draft, step)
                write_weight(s.draft, where)
                if depth >= neurons_from and not by_lp:
                    warm_start(s, depth - neurons_from, False)
                split(b, i, where, side)
                depth += 1
                continue
            if not is_tightening and not by_lp and most_depth > 0:
                value, is_falsified = _converge(s, spec, cutoff)
        if is_falsified:
            if s.gap == 0 or most_depth == 0:
                return FALSIFIED, value
            _shrink_radius(s, s.incumbent.size)
            is_repeat = True
            continue
        # Where only the verdict counts, a counterexample may still lie in another node.
        if value <= cutoff and not (is_tightening or (len(s.shared.disjuncts) and most_depth > 0)):
            # Rounding or a tie keeps this node open, so claim a little less.
            if not 0 < s.gap < 0.1 or most_depth == 0:
                return UNDECIDED, value
            _shrink_radius(s, b.region.radius)
            s.gap, is_repeat = 2 * s.gap, True
            continue

        if s.ascent.has_cuts and not by_lp:
            write_cuts(s)
        write_leaf(s)
        lowest = min(lowest, value)
        # A neuron's bound is only as good as its worst leaf, so the others need be no better.
        cutoff = min(cutoff, lowest) if is_tightening else cutoff
        while depth > 0 and path.other_side[depth - 1] < 0:
            depth -= 1
        if depth == 0:
            undo(b, root)
            return PROVEN if is_tightening or lowest > cutoff else UNDECIDED, lowest
        undo(b, path.trail_length[depth - 1])
        lp_from = _NOT_YET if depth <= lp_from else lp_from
        if depth <= neurons_from:
            neurons_from = _NOT_YET
        elif lp_from == _NOT_YET:
            warm_start(s, depth - 1 - neurons_from, True)
        split(b, path.neuron[depth - 1], path.value[depth - 1], path.other_side[depth - 1])
        path.other_side[depth - 1] = -1


@kernel
def _choose_split(s: Search, by_inputs: bool, by_lp: bool) -> tuple[int, float, int, float]:
    """Return what to split, or -1; where; the side to take first; and the predicted gain.

    In order: an input, by its width times its coefficient; a fractional one-hot column; a neuron,
    by a score like BaBSR's (Bunel et al. 2020) times its pseudocost; a fractional integer input.
    """
    b, r, best, most, gain = s.bounds, s.bounds.region, -1, 0.0, 0.0
    for k in range(b.net.inputs if by_inputs else 0):
        score = (b.high[k] - b.low[k]) * (abs(b.coefs[k]) + b.influence[k] / 2 + 1e-200)
        if score > most and b.high[k] - b.low[k] > 1e-9 * abs(b.low[k]):
            best, most = k, score
    if best >= 0:
        middle = (b.low[best] + b.high[best]) / 2
        return best, middle, int(r.point[best] > middle), 0.0
    for k in r.members[: 0 if by_lp else len(r.members)]:
        if 0.01 < r.point[k] < 0.99 and b.low[k] < b.high[k]:
            return k, 0.0, 1, 0.0
    costs, all_gained, all_predicted = s.pseudocosts, 1e-300, 1e-300
    for i in s.unstable[: s.unstable_count]:
        all_gained, all_predicted = all_gained + costs[i, 0], all_predicted + costs[i, 1]
    for i in s.unstable[: s.unstable_count]:
        low, high, h_coef, kind = b.low[i], b.high[i], b.h_coef[i], b.net.kinds[i]
        if not (low < 0 < high if kind == RELU else high - low > 1e-4):
            continue
        violation = abs(s.h[i] - activated(kind, min(max(s.z[i], low), high)))
        if by_lp and violation < 1e-9 * (high - low):
            continue
        widest = -low * high / (high - low) if kind == RELU else min(high - low, 4.0) ** 2 / 40
        weight = max(-h_coef, 0.0) + 0.05 * abs(h_coef) + 1e-30 if kind == RELU else abs(h_coef)
        predicted = weight * (violation + widest) / 2
        # Scale it by how far this neuron's splits, and all the others, met their predictions.
        usual = 1e-3 + all_gained / all_predicted
        score = predicted * ((costs[i, 0] + predicted * usual) / (costs[i, 1] + predicted + 1e-300))
        if score > most or best < 0:
            best, most, gain = i, score, predicted
    if best >= 0:
        where = 0.0 if b.net.kinds[best] == RELU else (b.low[best] + b.high[best]) / 2
        return best, where, int(s.z[best] > where), gain
    for k in range(b.net.inputs):
        # Among few inputs, fixing one is better than giving up on a point that is integral already.
        fraction = abs(r.point[k] - np.rint(r.point[k])) + 1e-6 * _has_few_inputs(s)
        if r.integer[k] and b.low[k] < b.high[k] and fraction > max(most, 1e-9):
            best, most = k, fraction
    if best < 0:
        return best, 0.0, 0, 0.0
    where = min(max(np.floor(r.point[best]), b.low[best]), b.high[best] - 1)
    return best, where, int(r.point[best] - where > 0.5), 0.0


@kernel
def _suits_input_splits(s: Search) -> bool:
    for i in s.unstable[: s.unstable_count]:
        if s.bounds.net.kinds[i] != RELU:
            return True
    return bool(s.bounds.region.norm == LINF and s.unstable_count > _FEW_UNSTABLE)


@kernel
def _has_few_inputs(s: Search) -> bool:
    return bool(s.bounds.varying_before[s.bounds.net.inputs] <= FEW_INPUTS)


@kernel
def _converge(s: Search, spec: Specification, cutoff: float) -> tuple[float, bool]:
    """Take many small steps at a leaf. Return its bound, and whether it gave a counterexample.

    Where several constraints are active at the optimum, the relaxation's minimiser meets them all
    only once their weights are accurate.
    """
    rate = 0.05
    value = ascend(s, spec, cutoff, 200, rate)
    while s.last - s.first > 1 and value <= 0 and rate > 1e-5 and now() < s.deadline:
        if _finds_counterexample(s, spec):
            return value, True
        value, rate = ascend(s, spec, 0.0, 40, rate), 0.8 * rate
    return value, False


@kernel
def write_leaf(s: Search) -> None:
    write(s.draft, LEAF)
    count = 0
    for i in s.unstable[: s.unstable_count]:
        count += not np.isnan(s.best_z_coef[i])
    write(s.draft, count)
    for c in range(s.first, s.last):
        write_weight(s.draft, s.best_weights[c])
    for i in s.unstable[: s.unstable_count]:
        if not np.isnan(s.best_z_coef[i]):
            write(s.draft, i)
            write_weight(s.draft, s.best_z_coef[i])


@kernel
def _shrink_radius(s: Search, size: float) -> None:
    """Go on just short of this size. The leaves so far hold for the smaller region too."""
    r = s.bounds.region
    r.radius = min(size, r.radius) * (1 - s.gap)
    write(s.draft, SHRINK)
    write_weight(s.draft, r.radius)
    clip_to_radius(r, s.bounds.low, s.bounds.high)


@kernel
def _finds_counterexample(s: Search, spec: Specification) -> bool:
    """The primal heuristic: try the relaxation's minimiser. If it works, bisect toward the row."""
    b, r, best, trial = s.bounds, s.bounds.region, s.incumbent, s.incumbent.trial
    for k in range(len(trial)):
        value = r.point[k]
        if r.integer[k]:
            value = r.row[k] + np.trunc((value - r.row[k]) * (1 + 1e-9))
        trial[k] = min(max(value, b.low[k]), b.high[k])
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        hottest = members[0]
        for k in members:
            hottest = k if r.point[k] > r.point[hottest] else hottest
        for k in members:
            trial[k] = 1.0 * (k == hottest)
    size = size_of(r, trial)
    if not (size <= r.radius * (1 + 1e-8) and _margin(s, spec, trial) <= -best.margin):
        return False
    best.size, near, far = size, 0.0, 1.0
    for k in range(len(trial)):
        best.point[k] = r.point[k] = trial[k]
    while s.gap > 0 and far - near > 0.02 * s.gap:
        share = (near + far) / 2
        for k in range(len(trial)):
            delta = r.point[k] - r.row[k]
            if r.norm == LINF:
                extent = share * size * r.scale[k]
                delta = min(max(delta, -extent), extent)
            else:
                delta *= share
            delta = np.trunc(delta) if r.integer[k] else delta
            trial[k] = r.point[k] if r.grouped[k] else r.row[k] + delta
        if _margin(s, spec, trial) > -best.margin:
            near = share
            continue
        far, best.size = share, size_of(r, trial)
        for k in range(len(trial)):
            best.point[k] = trial[k]
    return True


@kernel
def most_violated(s: Search, spec: Specification, point: np.ndarray) -> int:
    """Return the constraint of the current disjunct that a point is farthest from meeting."""
    _forward(s, point)
    highest, most = s.first, -np.inf
    for c in range(s.first, s.last):
        value = constraint_at(s.bounds.net, spec, c, s.incumbent.h)
        if value > most:
            highest, most = c, value
    return highest


@kernel
def _margin(s: Search, spec: Specification, point: np.ndarray) -> float:
    """Return how far a point is from meeting all the constraints of some disjunct."""
    _forward(s, point)
    least = np.inf
    for disjunct in range(len(spec.disjunct_starts) - 1):
        most = -np.inf
        for c in range(spec.disjunct_starts[disjunct], spec.disjunct_starts[disjunct + 1]):
            most = max(most, constraint_at(s.bounds.net, spec, c, s.incumbent.h))
        least = min(least, most)
    return least


@kernel
def _forward(s: Search, point: np.ndarray) -> None:
    """Run the network on a point of the region."""
    b, net, h = s.bounds, s.bounds.net, s.incumbent.h
    for k in range(net.inputs):
        h[k] = point[k]
    for i in range(net.inputs, len(h)):
        h[i] = activated(net.kinds[i], pre_activation(net, i, h)) if b.varies[i] else b.h_mid[i]
