"""Replaying the trees of the compiled search, whose format is in `flat_certificate.py`.

Each split is followed by both of its sides, so a tree's leaves cover the inputs. Each leaf is
bounded by back-substitution with its own multipliers. Any of those give a valid bound.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import pointer_to, read_only, struct
from standoff._families.networks.check.flat_bounds import bound_layers, start_query
from standoff._families.networks.check.flat_cuts import is_expanded
from standoff._families.networks.check.flat_inputs import restrict
from standoff._families.networks.check.flat_planes import (
    Relaxation,
    add_coef,
    minimise,
    narrow,
    relax,
)
from standoff._families.networks.flat_certificate import (
    BY_INTERVALS,
    BY_POOL_RELAXATION,
    CLAIM,
    CUT_STEPS,
    CUTS,
    DISJUNCT,
    LEAF,
    PROPAGATE,
    SHRINK,
    SPLIT,
    TIGHTEN,
)
from standoff._families.networks.flat_network import RELU, shares_runs
from standoff._families.networks.graph import Unsafe
from standoff._search.certificates import Proof

_MOST_TRAIL = 1 << 19
_NO_SIDE = -1


@struct
class Constraints:
    """An `Unsafe`, in terms of neurons."""

    disjunct_starts: np.ndarray  # among the constraints
    term_starts: np.ndarray
    neurons: np.ndarray
    factors: np.ndarray
    constants: np.ndarray


def constraints_of(unsafe: Unsafe, outputs: np.ndarray) -> Constraints:
    return Constraints(
        disjunct_starts=np.append(0, unsafe.sizes).cumsum(dtype=np.int64),
        term_starts=read_only(unsafe.constraints.indptr, np.int64),
        neurons=outputs[unsafe.constraints.indices],
        factors=read_only(unsafe.constraints.data),
        constants=read_only(unsafe.constants),
    )


@struct
class _Walk:
    steps: np.ndarray
    weights: np.ndarray
    is_proven: np.ndarray  # by disjunct
    # What to go back to: a neuron, its range and its error; and if it was split, where, and the
    # side that is still to be proven.
    trail: np.ndarray
    length: int = 0
    step_count: int = 0
    weight_count: int = 0


def new_trail() -> np.ndarray:
    return np.empty((_MOST_TRAIL, 6))


def proven_radius(
    b: Relaxation, spec: Constraints, trail: np.ndarray, proof: Proof
) -> tuple[float, Proof]:
    """Replay the query that a proof starts with. Return its radius, or -1; and the rest."""
    is_proven = np.zeros(len(spec.disjunct_starts) - 1, bool)
    walk = _Walk(read_only(proof[0], np.int64), read_only(proof[1]), is_proven, trail)
    radius, steps, weights = _replay(b, spec, walk)
    return radius, (walk.steps[steps:], walk.weights[weights:])


@entry
def _replay(relaxation: Relaxation, unsafe: Constraints, walk: _Walk) -> tuple[float, int, int]:
    b, spec, w = pointer_to(relaxation), pointer_to(unsafe), pointer_to(walk)
    opening, radius = _step(w), _weight(w)
    b.relaxes_pools = opening == BY_POOL_RELAXATION
    holds = radius >= 0 and start_query(b, radius)
    holds = holds and bound_layers(b, opening != BY_INTERVALS, b.relaxes_pools)
    left = len(w.is_proven)
    while holds and left:
        step, subject, holds = _step(w), _step(w), False
        if step == TIGHTEN and b.net.inputs <= subject < len(b.low) and b.varies[subject]:
            side = _step(w) & 1
            least = _tree(b, spec, w, subject, side)
            if w.step_count < len(w.steps) and w.steps[w.step_count] == CLAIM:
                least, w.step_count = min(least, _weight(w)), w.step_count + 1
            narrow(b, subject, side, least)
            relax(b, subject)
            holds = least > -np.inf
        elif step == DISJUNCT and 0 <= subject < len(w.is_proven) and not w.is_proven[subject]:
            holds = _tree(b, spec, w, len(b.low), subject) > 0
            w.is_proven[subject], left = True, left - 1
    return b.inputs.radius if holds else -1.0, w.step_count, w.weight_count


@kernel
def _tree(b: Relaxation, spec: Constraints, w: _Walk, top: int, which: int) -> float:
    """Return the least bound of a tree's leaves, or minus infinity if it is malformed.

    If `top` is a neuron, they bound the side `which` of its range. Else they bound that disjunct.
    """
    least = np.inf
    while least > -np.inf and w.length < len(w.trail):
        step = _step(w)
        if step == SPLIT:
            i, side, value = _step(w), _step(w) & 1, _weight(w)
            if not (0 <= i < len(b.low) and b.varies[i]) or np.isnan(value):
                break
            _split(b, w, i, value, side, 1 - side)
        elif step == PROPAGATE:
            if w.length + len(b.low) > len(w.trail):
                break
            for i in range(b.net.inputs, len(b.low)):
                if b.varies[i]:
                    _remember(b, w, i, 0.0, _NO_SIDE)
            if b.inputs.budget >= 0 and not bound_layers(b, True, False):
                break
        elif step == SHRINK:
            radius = _weight(w)
            if not 0 <= radius <= b.inputs.radius:
                break
            b.inputs.radius = radius
            _update(b, 0)
        elif step in (LEAF, CUTS):
            bound = _leaf(b, spec, w, top, which) if step == LEAF else _cut(b, spec, w, top, which)
            least = min(least, bound)
            if not _next_branch(b, w):
                return least
        else:
            break
    return -np.inf


@kernel
def _cut(b: Relaxation, spec: Constraints, w: _Walk, top: int, which: int) -> float:
    """Bound the leaf that follows these cuts."""
    count, net, last = _step(w), b.net, 0
    if not 0 <= count <= len(w.steps) - w.step_count:
        return -np.inf
    cuts = w.steps[w.step_count : w.step_count + count]
    w.step_count += count
    for cut in cuts:
        if not (0 <= cut >> 8 < top and net.kinds[cut >> 8] == RELU and cut & 255 <= CUT_STEPS):
            return -np.inf
    for cut in cuts:
        i = cut >> 8
        b.cut_weights[i] = (cut & 255) / CUT_STEPS
        if not shares_runs(net, i, last):
            _await_tilts(b, i)
        last = i
    for j in range(top):
        if np.isnan(b.tilts[j]) and is_expanded(b, j):
            _await_tilts(b, j)
    read = packed = 0
    for j in range(top):
        if np.isnan(b.tilts[j]):
            packed, read = packed >> 8 if read % 4 else _step(w), read + 1
            b.tilts[j] = np.int8(packed) / CUT_STEPS
    least = _leaf(b, spec, w, top, which) if _step(w) == LEAF else -np.inf
    for cut in cuts:
        b.cut_weights[cut >> 8] = 0.0
    return least


@kernel
def _await_tilts(b: Relaxation, i: int) -> None:
    net = b.net
    for run in range(net.first_run[i], net.last_run[i]):
        for j in range(net.run_source[run], net.run_source[run] + net.run_length[run]):
            b.tilts[j] = np.nan


@kernel
def _leaf(b: Relaxation, spec: Constraints, w: _Walk, top: int, which: int) -> float:
    """Bound a sum of constraints with the leaf's weights, or `z[top]`, with the leaf's `z_coef`."""
    count, constant = _step(w), 0.0
    if not 0 <= count <= len(w.steps) - w.step_count:
        return -np.inf
    neurons = w.steps[w.step_count : w.step_count + count]
    w.step_count += count
    for i in neurons:
        if not b.net.inputs <= i < top:
            return -np.inf
    if top < len(b.low):
        is_valid = _weight(w) == 1
        add_coef(b, top, 1, 0, 1.0 - 2 * which)
    else:
        first, last, is_valid = spec.disjunct_starts[which], spec.disjunct_starts[which + 1], True
        terms = spec.term_starts[last] - spec.term_starts[first] + last - first
        for c in range(first, last):
            weight = _weight(w)
            is_valid &= 0 <= weight < 1e100
            constant += add_constraint(b, spec, c, weight, terms)
    for i in neurons:
        b.given[i] = _weight(w)
        is_valid &= abs(b.given[i]) < np.inf
        add_coef(b, i, 1, 0, 0.0)
    minimise(b, top, 1, 1)
    for i in neurons:
        b.given[i] = np.nan
    least = np.inf if b.inputs.budget < 0 else constant + b.totals[0]
    return least if is_valid and constant < np.inf and not np.isnan(least) else -np.inf


@kernel
def add_constraint(b: Relaxation, spec: Constraints, c: int, weight: float, terms: int) -> float:
    """Add a constraint to the function, as one part of a sum of `terms`. Return its constant."""
    size = abs(spec.constants[c])
    for term in range(spec.term_starts[c], spec.term_starts[c + 1]):
        i = spec.neurons[term]
        add_coef(b, i, 1, 0, weight * spec.factors[term])
        size += abs(spec.factors[term]) * max(-b.low[i], b.high[i])
    # One more rounding is that of the numbers that a property was written with.
    return weight * (spec.constants[c] - (terms + 3) * DOUBLE * size)


@kernel
def _split(b: Relaxation, w: _Walk, i: int, value: float, side: int, other: int) -> None:
    """Keep the part of a range that is at most the value (side 0), or else the rest of it."""
    _remember(b, w, i, value, other)
    if i >= b.net.inputs:
        narrow(b, i, 1 - side, value if side else -value)
    elif side == 0:
        b.high[i] = min(b.high[i], np.floor(value) if b.inputs.integer[i] else value)
    else:
        b.low[i] = max(b.low[i], np.floor(value) + 1 if b.inputs.integer[i] else value)
    _update(b, i)


@kernel
def _next_branch(b: Relaxation, w: _Walk) -> bool:
    """Go back to the last split that has a side left, and take that. Say whether there was one."""
    while w.length:
        w.length -= 1
        saved = w.trail[w.length]
        i = int(saved[0])
        b.low[i], b.high[i], b.error[i] = saved[1], saved[2], saved[3]
        if saved[5] != _NO_SIDE:
            _split(b, w, i, saved[4], int(saved[5]), _NO_SIDE)
            return True
        _update(b, i)
    return False


@kernel
def _remember(b: Relaxation, w: _Walk, i: int, value: float, side: int) -> None:
    for k, number in enumerate((1.0 * i, b.low[i], b.high[i], b.error[i], value, 1.0 * side)):
        w.trail[w.length, k] = number
    w.length += 1


@kernel
def _update(b: Relaxation, i: int) -> None:
    if i < b.net.inputs:
        restrict(b.inputs, b.low, b.high)
        for k in range(b.net.inputs):
            relax(b, k)
    else:
        relax(b, i)


@kernel
def _step(w: _Walk) -> int:
    w.step_count += 1
    return w.steps[w.step_count - 1] if w.step_count <= len(w.steps) else -1


@kernel
def _weight(w: _Walk) -> float:
    w.weight_count += 1
    return w.weights[w.weight_count - 1] if w.weight_count <= len(w.weights) else np.nan
