"""With no discrete rule, and one wall for each rival, the answer needs no search.

With no box either, it is the margin over the dual norm, along a direction that all rows with the
same two classes share. That is tried first, and stands wherever it stays within the row's box.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L0
from standoff._families.linear.subproblem import Contest, as_one_wall, gap, is_rival, load, open_box
from standoff._search.halfspace import least_change
from standoff._search.task import UNKNOWN
from standoff._search.vectors import fill


@struct
class Unboxed:
    """What it takes to gain 1 on each label, worked out when first needed."""

    sizes: np.ndarray  # (label, rival); NaN until then
    changes: np.ndarray  # per label: the change toward the rival in `aims`
    aims: np.ndarray
    suffices: bool  # no row has a box


def new_unboxed(c: Contest) -> Unboxed:
    return Unboxed(
        sizes=np.full((c.classes, c.classes), np.nan),
        changes=np.empty((c.classes, len(c.low))),
        aims=np.full(c.classes, UNKNOWN),
        suffices=len(c.rows_low) == 1 and not np.isfinite([c.rows_low, c.rows_high]).any(),
    )


@entry
def cross_nearest_walls(
    contest: Contest,
    unboxed: Unboxed,
    safety: float,
    caution: float,
    lower: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Fill in each row's bound and, where that is finite, a change that steps past the wall."""
    c, u = pointer_to(contest), pointer_to(unboxed)
    for row in range(len(lower)):
        load(c, row)
        c.lean, least, nearest, change = safety, np.inf, UNKNOWN, changes[row]
        for rival in range(c.classes):
            c.rival = rival
            size = _unboxed_size(c, u, change) if is_rival(c, rival) else np.inf
            if size < least:
                least, nearest = size, rival
        c.lean, c.rival = -caution, nearest
        if nearest != UNKNOWN and not (least > 0 and _fits_unboxed(c, u, change)):
            least = _within_box(c, u, safety, caution, change)
        lower[row] = least if c.norm == L0 else least * (1 - 1e-9)


@kernel
def _gain_one(c: Contest, change: np.ndarray) -> float:
    fill(c.low, -np.inf)
    fill(c.high, np.inf)
    as_one_wall(c)
    return least_change(c.pull, 1.0, c.norm, c.near_low, c.near_high, change)


@kernel
def _unboxed_size(c: Contest, u: Unboxed, scratch: np.ndarray) -> float:
    """Return a lower bound on the change that reaches the rival's wall."""
    need = gap(c, c.rival, c.label, False)
    if not need > 0 or len(c.all_slopes) > 1:
        return 0.0
    if np.isnan(u.sizes[c.label, c.rival]):
        size = _gain_one(c, scratch)
        # A gain of 1 may be out of float64's range, though the gain that is needed is not.
        u.sizes[c.label, c.rival] = size if 0 < size < 1e100 else 0.0
    return u.sizes[c.label, c.rival] * (1.0 if c.norm == L0 else need)


@kernel
def _fits_unboxed(c: Contest, u: Unboxed, change: np.ndarray) -> bool:
    unit, scale = u.changes[c.label], c.scale
    if u.aims[c.label] != c.rival:
        u.aims[c.label] = c.rival if _gain_one(c, unit) < 1e100 else UNKNOWN
    need, fits = gap(c, c.rival, c.label, False), u.aims[c.label] != UNKNOWN
    for k in range(len(change)):
        change[k] = need * unit[k] * scale[k]
    if not u.suffices:
        open_box(c)
        low, high = c.low, c.high
        for k in range(len(change)):
            fits &= (low[k] <= change[k]) & (change[k] <= high[k])
    return fits


@kernel
def _within_box(c: Contest, u: Unboxed, safety: float, caution: float, change: np.ndarray) -> float:
    open_box(c)  # the first pass has filled in every size, so `_unboxed_size` leaves this alone
    c.lean, least, nearest = safety, np.inf, UNKNOWN
    for rival in range(c.classes):
        c.rival = rival
        if is_rival(c, rival) and _unboxed_size(c, u, change) < least:
            need = as_one_wall(c)
            size = least_change(c.pull, need, c.norm, c.near_low, c.near_high, change)
            if not size >= least:
                least, nearest = size if size > 0 else 0.0, rival
    if nearest != UNKNOWN:
        c.lean, c.rival = -caution, nearest
        need = as_one_wall(c)
        # If the margin is out of reach, this leaves the corner that comes nearest.
        least_change(c.pull, need, c.norm, c.near_low, c.near_high, change)
        for k in range(len(change)):
            change[k] *= c.scale[k]
    return least
