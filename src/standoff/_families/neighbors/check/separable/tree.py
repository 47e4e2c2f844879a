"""Walking through one tree. Every split covers its range, so the leaves cover every change."""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to
from standoff._families.neighbors.check.separable.claim import Claim, set_range
from standoff._families.neighbors.check.separable.cube import (
    is_empty,
    probe,
    stays_inside,
    undo_probes,
)
from standoff._families.neighbors.check.separable.dual import dual_holds
from standoff._families.neighbors.check.separable.vote import may_flip
from standoff._families.neighbors.separable import DUAL, EMPTY, INSIDE, PROBE, VOTE


@entry
def tree_holds(claim: Claim) -> tuple[bool, int, int]:
    """Return whether the next tree holds, and where in the steps and weights it ends."""
    c, depth = pointer_to(claim), 0
    while c.step_at < len(c.steps):
        step = c.steps[c.step_at]
        c.step_at += 1
        if step >= 0:
            if not _enter_first_half(c, step // 2, step % 2, depth):
                break
            depth += 1
        elif step == PROBE and c.order == np.inf:
            probe(c)
        elif not _leaf_holds(c, step, c.split[depth - 1] if depth else 0):
            break
        else:
            depth = _enter_second_half(c, depth)
            if depth == 0:
                return True, c.step_at, c.weight_at
    return False, 0, 0


@kernel
def _leaf_holds(c: Claim, step: int, last_split: int) -> bool:
    if step == VOTE:
        return not may_flip(c)
    if step in (EMPTY, INSIDE, PROBE):
        if c.order != np.inf or (step == INSIDE and c.step_at == len(c.steps)):
            return False
        c.step_at += step == INSIDE
        return stays_inside(c, c.steps[c.step_at - 1]) if step == INSIDE else is_empty(c)
    if step <= DUAL:
        c.dual_step, c.dual_weight = c.step_at - 1, c.weight_at
        c.step_at, c.weight_at = c.step_at + 2 * (DUAL - step), c.weight_at + DUAL - step + 1
    if c.dual_step < 0 or c.step_at > len(c.steps) or c.weight_at > len(c.weights):
        return False
    latest = last_split - 2 * len(c.gains)
    latest -= len(c.labels) * (latest >= len(c.labels))
    return dual_holds(c, c.dual_step, c.dual_weight, latest)


@kernel
def _enter_first_half(c: Claim, variable: int, is_upper: int, depth: int) -> bool:
    if variable >= len(c.low) or c.weight_at == len(c.weights):
        return False
    width, count = len(c.gains), len(c.labels)
    value, low, high = c.weights[c.weight_at], c.low[variable], c.high[variable]
    is_ratio, is_face = 0 <= variable - 2 * width < count, variable > 2 * (width + count)
    is_whole = c.integer[variable] if variable < width else not (is_ratio or is_face)
    if is_whole and not (value == np.floor(value) and abs(value) < 2.0**52):
        return False
    if variable >= width and not is_face and not low <= value < high:
        return False
    if is_ratio and not 0 < value <= 1:
        return False
    lower, upper = (low, min(high, value)), (max(low, value + is_whole), high)
    first, second = (upper, lower) if is_upper else (lower, upper)
    c.split[depth], other = variable, c.other_half[depth]
    other[0], other[1], other[2], other[3] = second[0], second[1], low, high
    c.probed[depth, 0], c.probed[depth, 1] = c.rival_count, c.ruled_out_count
    set_range(c, variable, first[0], first[1])
    c.weight_at += 1
    return True


@kernel
def _enter_second_half(c: Claim, depth: int) -> int:
    """Back up to the last split that has one left. Return the depth there, or 0 at the end."""
    for at in range(depth - 1, -1, -1):
        undo_probes(c, c.probed[at, 0], c.probed[at, 1])
        half = c.other_half[at]
        if not np.isnan(half[0]):
            set_range(c, c.split[at], half[0], half[1])
            half[0] = np.nan
            return at + 1
        set_range(c, c.split[at], half[2], half[3])
    return 0
