"""Continuous features and one halfspace `w @ d >= b` per target class: no search is needed.

By Hölder's inequality the least `||d||_p` is `b / ||w||_q`, where `1/p + 1/q = 1`. Its direction
is the same for all rows with the same two classes, so it is cached. That answer stands wherever
it stays within the row's box, and the other rows are projected with their boxes.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L0
from standoff._families.linear.subproblem import (
    Subproblem,
    deficit,
    go_to_root,
    is_target,
    load_halfspace,
    load_row,
)
from standoff._search.halfspace import project_on_halfspace
from standoff._search.task import UNKNOWN
from standoff._search.vectors import fill


@struct
class UnitSteps:
    """The least perturbations that gain a margin of 1 with no box, found when first needed."""

    sizes: np.ndarray  # (label, target); NaN until then
    steps: np.ndarray  # per label: the one toward its class in `targets`
    targets: np.ndarray
    unbounded: bool  # no row has a box


def new_unit_steps(p: Subproblem) -> UnitSteps:
    return UnitSteps(
        sizes=np.full((p.classes, p.classes), np.nan),
        steps=np.empty((p.classes, len(p.low))),
        targets=np.full(p.classes, UNKNOWN),
        unbounded=len(p.rows_low) == 1 and not np.isfinite([p.rows_low, p.rows_high]).any(),
    )


@entry
def project_rows(
    subproblem: Subproblem,
    unit_steps: UnitSteps,
    safety: float,
    caution: float,
    lower: np.ndarray,
    perturbations: np.ndarray,
) -> None:
    """Fill in each row's bound and, where that is finite, a step just past the boundary.

    The bound gives the attacker `safety` times the model's rounding error. The step must clear
    `caution` times that error.
    """
    p, u = pointer_to(subproblem), pointer_to(unit_steps)
    for row in range(len(lower)):
        load_row(p, row)
        p.error_weight, least, nearest, d = safety, np.inf, UNKNOWN, perturbations[row]
        for target in range(p.classes):
            p.target = target
            size = _holder_bound(p, u, d) if is_target(p, target) else np.inf
            if size < least:
                least, nearest = size, target
        p.error_weight, p.target = -caution, nearest
        if nearest != UNKNOWN and not (least > 0 and _holder_step_fits(p, u, d)):
            least = _project_in_box(p, u, safety, caution, d)
        lower[row] = least if p.norm == L0 else least * (1 - 1e-9)


@kernel
def _unit_step(p: Subproblem, d: np.ndarray) -> float:
    fill(p.low, -np.inf)
    fill(p.high, np.inf)
    load_halfspace(p)
    return project_on_halfspace(p.normal, 1.0, p.norm, p.tight_low, p.tight_high, d)


@kernel
def _holder_bound(p: Subproblem, u: UnitSteps, scratch: np.ndarray) -> float:
    rhs = deficit(p, p.target, p.label, False)
    if not rhs > 0 or len(p.all_slopes) > 1:
        return 0.0
    if np.isnan(u.sizes[p.label, p.target]):
        size = _unit_step(p, scratch)
        # A gain of 1 may be out of float64's range, though the gain that is needed is not.
        u.sizes[p.label, p.target] = size if 0 < size < 1e100 else 0.0
    return u.sizes[p.label, p.target] * (1.0 if p.norm == L0 else rhs)


@kernel
def _holder_step_fits(p: Subproblem, u: UnitSteps, d: np.ndarray) -> bool:
    unit, scale = u.steps[p.label], p.scale
    if u.targets[p.label] != p.target:
        u.targets[p.label] = p.target if _unit_step(p, unit) < 1e100 else UNKNOWN
    rhs, fits = deficit(p, p.target, p.label, False), u.targets[p.label] != UNKNOWN
    for k in range(len(d)):
        d[k] = rhs * unit[k] * scale[k]
    if not u.unbounded:
        go_to_root(p)
        low, high = p.low, p.high
        for k in range(len(d)):
            fits &= (low[k] <= d[k]) & (d[k] <= high[k])
    return fits


@kernel
def _project_in_box(
    p: Subproblem, u: UnitSteps, safety: float, caution: float, d: np.ndarray
) -> float:
    go_to_root(p)  # every size is cached by now, so `_holder_bound` leaves the box alone
    p.error_weight, least, nearest = safety, np.inf, UNKNOWN
    for target in range(p.classes):
        p.target = target
        if is_target(p, target) and _holder_bound(p, u, d) < least:
            rhs = load_halfspace(p)
            size = project_on_halfspace(p.normal, rhs, p.norm, p.tight_low, p.tight_high, d)
            if not size >= least:
                least, nearest = size if size > 0 else 0.0, target
    if nearest != UNKNOWN:
        p.error_weight, p.target = -caution, nearest
        rhs = load_halfspace(p)
        # If the margin is out of reach, this leaves the corner that comes nearest.
        project_on_halfspace(p.normal, rhs, p.norm, p.tight_low, p.tight_high, d)
        for k in range(len(d)):
            d[k] *= p.scale[k]
    return least
