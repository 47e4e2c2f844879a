"""With no discrete rule, and one wall for each rival, the answer needs no search."""

import numpy as np

from standoff._core.jit import entry
from standoff._core.rules import L0
from standoff._core.structs import pointer_to
from standoff._forms.contest import Contest, as_one_wall, is_rival, load, open_box
from standoff._solvers.one_wall import least_change


@entry
def cross_nearest_walls(
    contest: Contest, safety: float, caution: float, lower: np.ndarray, changes: np.ndarray
) -> None:
    """Fill in each row's bound and, where that is finite, a change that steps past the wall."""
    c = pointer_to(contest)
    for row in range(len(lower)):
        load(c, row)
        open_box(c)
        c.lean, least, nearest, change = safety, np.inf, -1, changes[row]
        for rival in range(c.classes):
            c.rival = rival
            if is_rival(c, rival):
                need = as_one_wall(c)
                size = least_change(c.pull, need, c.norm, c.near_low, c.near_high, change)
                if not size >= least:
                    least, nearest = size if size > 0 else 0.0, rival
        lower[row] = least if c.norm == L0 else least * (1 - 1e-9)
        if nearest >= 0:
            c.lean, c.rival = -caution, nearest
            need = as_one_wall(c)
            # If the margin is out of reach, this leaves the corner that comes nearest.
            least_change(c.pull, need, c.norm, c.near_low, c.near_high, change)
            for k in range(len(change)):
                change[k] *= c.scale[k]
