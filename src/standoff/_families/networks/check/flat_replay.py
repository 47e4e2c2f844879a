"""Replaying a certificate of the compiled search, whose format is in `bounds/certificate.py`.

It propagates the bounds again, follows each tree's splits so that the leaves cover the region, and
bounds each leaf by back-substitution with the stored multipliers. Any multipliers give a valid
bound, so no optimiser or search is trusted. The arithmetic of `bounds/` is shared with the solver.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._families.networks.bounds import certificate
from standoff._families.networks.bounds.crown import lower_bound, neuron_objective
from standoff._families.networks.bounds.flat_network import IDENTITY
from standoff._families.networks.bounds.propagation import propagate, propagate_again
from standoff._families.networks.bounds.region import clip_to_radius
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import (
    DEFAULT,
    GIVEN,
    MOST_DEPTH,
    Bounds,
    split,
    tighten,
    undo,
)
from standoff._search.certificates import Proof


@struct
class _Reader:
    steps: np.ndarray
    weights: np.ndarray
    at: np.ndarray  # how many of each have been read
    pending: np.ndarray  # by depth: the neuron, the side still to prove or -1, the trail's length
    values: np.ndarray
    done: np.ndarray  # by disjunct


def proven_radius(b: Bounds, spec: Specification, proof: Proof) -> tuple[float, Proof]:
    """Replay the query that a proof starts with. Return its radius, or -1; and the rest."""
    reader = _Reader(
        steps=read_only(proof[0], np.int64),
        weights=read_only(proof[1]),
        at=np.zeros(2, np.int64),
        pending=np.empty((MOST_DEPTH, 3), np.int64),
        values=np.empty(MOST_DEPTH),
        done=np.empty(len(spec.disjunct_starts) - 1, bool),
    )
    radius = _replay(b, spec, reader)
    return radius, (reader.steps[reader.at[0] :], reader.weights[reader.at[1] :])


@entry
def _replay(bounds: Bounds, specification: Specification, reader: _Reader) -> float:
    """Return the radius within which the next query's proof rules out every disjunct, or -1."""
    b, spec, r = pointer_to(bounds), pointer_to(specification), pointer_to(reader)
    opening, radius = _step(r), _weight(r)
    if not (radius >= 0 and propagate(b, radius, opening, np.inf)):
        return -1.0
    for disjunct in range(len(r.done)):
        r.done[disjunct] = False
    left = len(r.done)
    while left:
        step, subject = _step(r), _step(r)
        if (
            step == certificate.TIGHTEN
            and b.net.inputs <= subject < len(b.low)
            and b.varies[subject]
        ):
            side = _step(r) & 1
            spare = neuron_objective(spec, subject, side)
            value = _tree(b, spec, r, spare, spare + 1, True)
            if value == -np.inf:
                return -1.0
            tighten(b, subject, side, value)
        elif step == certificate.DISJUNCT and 0 <= subject < len(r.done) and not r.done[subject]:
            first, last = spec.disjunct_starts[subject], spec.disjunct_starts[subject + 1]
            if not _tree(b, spec, r, first, last, False) > 0:
                return -1.0
            r.done[subject], left = True, left - 1
        else:
            return -1.0
    return b.region.radius


@kernel
def _tree(
    b: Bounds, spec: Specification, r: _Reader, first: int, last: int, is_tightening: bool
) -> float:
    """Return the least bound among a tree's leaves; minus infinity if the tree is malformed."""
    depth, lowest, root = 0, np.inf, b.trail_length
    while True:
        step = _step(r)
        if step == certificate.SPLIT:
            i, side, value = _step(r), _step(r) & 1, _weight(r)
            if not (0 <= i < len(b.low) and depth < MOST_DEPTH and b.varies[i]):
                return -np.inf
            if not (b.low[i] <= value <= b.high[i] or (i < b.net.inputs and value == value)):
                return -np.inf
            r.pending[depth, 0], r.pending[depth, 1] = i, 1 - side
            r.pending[depth, 2] = b.trail_length
            r.values[depth], depth = value, depth + 1
            split(b, i, value, side)
        elif step == certificate.PROPAGATE:
            if not propagate_again(b):
                return -np.inf
        elif step == certificate.SHRINK:
            radius = _weight(r)
            if not 0 <= radius <= b.region.radius:
                return -np.inf
            b.region.radius = radius
            clip_to_radius(b.region, b.low, b.high)
        elif step == certificate.LEAF:
            lowest = min(lowest, _leaf(b, spec, r, first, last, is_tightening))
            while depth > 0 and r.pending[depth - 1, 1] < 0:
                depth -= 1
            if depth == 0 or lowest == -np.inf:
                undo(b, root)
                return lowest
            undo(b, r.pending[depth - 1, 2])
            split(b, r.pending[depth - 1, 0], r.values[depth - 1], r.pending[depth - 1, 1])
            r.pending[depth - 1, 1] = -1
        else:
            return -np.inf


@kernel
def _leaf(
    b: Bounds, spec: Specification, r: _Reader, first: int, last: int, is_tightening: bool
) -> float:
    count, valid = _step(r), True
    if not 0 <= count <= len(r.steps) - r.at[0]:
        return -np.inf
    neurons = r.steps[r.at[0] : r.at[0] + count]
    r.at[0] += count
    for i in neurons:
        if not (b.net.inputs <= i < len(b.low) and b.net.kinds[i] != IDENTITY):
            return -np.inf
    for c in range(first, last):
        spec.weights[c] = weight = _weight(r)
        valid &= weight == 1 if is_tightening else 0 <= weight < 1e100
    for i in neurons:
        b.rule[i], b.z_coef[i] = GIVEN, _weight(r)
        valid &= abs(b.z_coef[i]) < 1e150
    value = lower_bound(b, spec, first, last, neurons) if valid else -np.inf
    for i in neurons:
        b.rule[i] = DEFAULT
    return value


@kernel
def _step(r: _Reader) -> int:
    r.at[0] += 1
    return r.steps[r.at[0] - 1] if r.at[0] <= len(r.steps) else -1


@kernel
def _weight(r: _Reader) -> float:
    r.at[1] += 1
    return r.weights[r.at[1] - 1] if r.at[1] <= len(r.weights) else np.nan
