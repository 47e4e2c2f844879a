"""What a certificate claims of one row, and the subproblem that its checker has reached."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct


@struct
class Claim:
    """One row's candidates, the radius that is claimed, and the place reached in the proof."""

    # The distances, and the threat.
    order: float
    centres: np.ndarray  # (candidates, features)
    gains: np.ndarray
    least_tau: float
    most_tau: float
    error: float  # of each `D`
    longest: float  # no `D` is greater, nor `tau`
    norm: int
    scale: np.ndarray
    integer: np.ndarray
    budget: float  # the most that the columns' costs add up to
    # The vote.
    n_neighbors: int
    weighted: bool
    ties_to_first: bool
    outlier_flips: bool
    label: int
    target: int
    labels: np.ndarray
    leads: np.ndarray  # how far each value may be past a regressor's edge; else empty
    by_lead: np.ndarray  # falling
    tallies: np.ndarray  # (2, classes)
    # Each variable's range, and the splits from the root down.
    low: np.ndarray
    high: np.ndarray
    split: np.ndarray
    other_half: np.ndarray  # (depth, 4): the range to come, and the one before the split
    undecided: np.ndarray  # how many candidates are, by class
    members: np.ndarray
    # The proof.
    steps: np.ndarray
    weights: np.ndarray
    # The constraints of a leaf, as `per_tau * tau + sum of factor * D[point]`.
    points: np.ndarray
    facets: np.ndarray
    factors: np.ndarray
    # Under Chebyshev.
    faces: np.ndarray  # (3, 2 * features): the least and greatest of each, and a trial's greatest
    rivals: np.ndarray  # the candidates to probe; the first `rival_count` may be undecided
    ruled_out: np.ndarray  # by probing, in that order
    probed: np.ndarray  # (depth, 2): `rival_count` and `ruled_out_count` at each split
    rival_count: int
    ruled_out_count: int = 0
    member_count: int = 0
    term_count: int = 0
    per_tau: float = 0.0
    step_at: int = 0
    weight_at: int = 0
    dual_step: int = -1  # where the last DUAL begins
    dual_weight: int = -1


@kernel
def set_range(c: Claim, variable: int, low: float, high: float) -> None:
    """Members leave in the reverse of the order in which they came, as the walk backs up."""
    point = variable - 2 * len(c.gains)
    if 0 <= point < len(c.labels):
        change = int(low < 1 < high) - int(c.low[variable] < 1 < c.high[variable])
        c.undecided[c.labels[point]] += change
        if high <= 1 < c.high[variable]:
            c.members[c.member_count] = point
        c.member_count += int(high <= 1) - int(c.high[variable] <= 1)
    c.low[variable], c.high[variable] = low, high
