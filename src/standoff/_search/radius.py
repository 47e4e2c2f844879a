"""The radius search: from verification queries at single radii to a lower bound.

A query asks whether any perturbation under a radius flips the row. Where it is a cheap, monotone
test, `largest_safe_radius` bisects. Where it is a branch and bound whose work grows steeply with
the radius, the search is iterative deepening: each query that finishes is a whole proof, and the
step to the next radius is set so that the work grows by a steady factor. So the last query takes
most of the time, and a timeout still leaves the one before it.
"""

from collections.abc import Callable

import numpy as np

from standoff._core.jit import shared_kernel

_LEAST_EXPONENT, _HALVINGS = -400.0, 37


def largest_safe_radius(is_safe: Callable[[np.ndarray], np.ndarray], rows: int) -> np.ndarray:
    """Bisect, for each row, on the logarithm of the radius. Return a radius that passed, or 0."""
    safe, unsafe = np.full((2, rows), [[_LEAST_EXPONENT], [-_LEAST_EXPONENT]])
    for _ in range(_HALVINGS):
        middle = (safe + unsafe) / 2
        holds = is_safe(2**middle)
        safe, unsafe = np.where(holds, middle, safe), np.where(holds, unsafe, middle)
    return np.where(safe > _LEAST_EXPONENT, 2**safe, 0.0)


@shared_kernel
def next_radius(proven: float, step: float, top: float) -> float:
    """Return the radius of the next query. `top` would end the search, and is taken if near."""
    return top if proven + 1.4 * step >= top else proven + step


@shared_kernel
def next_step(step: float, growth: float, wanted: float) -> float:
    """Return the step that multiplies the work by `wanted`, if the last did so by `growth`.

    The work is taken to be exponential in the radius.
    """
    return float(step * min(max(np.log(wanted) / np.log(max(growth, 1.01)), 0.3), 1.75))
