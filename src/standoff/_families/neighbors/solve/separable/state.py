"""A subproblem: the range of every variable, the splits that led to it, and its constraints."""

import numpy as np

from standoff._core.jit import add, kernel, larger
from standoff._core.structs import struct
from standoff._domains.rules import L0, L2, LINF
from standoff._families.neighbors.separable import MOST_CONSTRAINTS
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP, Ballot, winner
from standoff._families.neighbors.solve.separable.relaxation import (
    ABSOLUTE,
    LINEAR,
    SQUARE,
    Relaxation,
)
from standoff._search.proof_buffer import ProofBuffer, write

_KEPT_SOLUTIONS = 256
_SPARE_DEPTH = 4096  # beyond one split for each candidate


@struct
class Path:
    """The splits from the root down."""

    variables: np.ndarray
    values: np.ndarray
    lows: np.ndarray  # the variable's range before the split
    highs: np.ndarray
    takes_upper: np.ndarray  # the half that is being searched
    is_second: np.ndarray
    is_chained: np.ndarray  # if the point stays out, the next rival is tried at once
    starts: np.ndarray  # the kept solution that both halves start from
    works: np.ndarray  # the work done before it
    marks: np.ndarray  # the length of the trail by then
    # The trail: ranges that were narrowed with no split, as they were before.
    narrowed: np.ndarray
    old_ranges: np.ndarray
    depth: int = 0
    trail: int = 0


@struct
class Cube:
    """The neighbourhood under Chebyshev, in the units of `D`. `cube.py` has the maths."""

    is_used: bool
    offsets: np.ndarray  # (candidates, features): `gains * centres`
    room: np.ndarray  # per face: how far the box lets the cube's centre go that way
    trial: np.ndarray  # per face
    # Per feature.
    rates: np.ndarray  # the size of a change that moves the centre by 1
    pushed: np.ndarray  # the centre moves by at least this plus `tau`
    pulled: np.ndarray  # and by at least this less `tau`
    centre: np.ndarray  # at the least change
    # Per depth.
    taus: np.ndarray  # the least within the radius
    leaving: np.ndarray  # the point that is out, and that no face has passed yet; or -1
    spans: np.ndarray  # in `lists`, of the points that may intrude and of the undecided rivals
    lists: np.ndarray
    most_tau: float = 0.0


@struct
class Solutions:
    """Solved subproblems on the path: the mean, and the constraints that had a multiplier."""

    means: np.ndarray
    points: np.ndarray
    sides: np.ndarray
    sizes: np.ndarray


@struct
class Search:
    """One verification query. Ratios, `tau` and errors are in the units of `D`."""

    # The problem.
    norm: int
    centres: np.ndarray  # (features, candidates), with the candidates from the nearest on
    gains: np.ndarray
    scale: np.ndarray
    integer: np.ndarray
    least_tau: float
    most_tau: float
    rate: float  # how far `D` moves with the radius, roughly: the unit of the constraints
    error: float  # of each `D`
    margin: float  # by which a witness must clear a tie
    ballot: Ballot
    # The subproblem.
    low: np.ndarray  # of each variable
    high: np.ndarray
    members: np.ndarray
    path: Path
    relaxation: Relaxation
    points: np.ndarray  # of its constraints, after the budget
    sides: np.ndarray
    distances: np.ndarray  # each candidate's `D` at the relaxation's mean
    solutions: Solutions
    cube: Cube
    # The last DUAL of the proof.
    last_points: np.ndarray
    last_sides: np.ndarray
    last_multipliers: np.ndarray
    proof: ProofBuffer
    # The answer.
    witness: np.ndarray
    upper: float
    # The query.
    halt: np.ndarray
    proves: bool = True  # otherwise it looks only for witnesses, and so gives ties to the model
    radius: float = 0.0
    proven: float = 0.0  # by an earlier one
    deadline: float = 0.0
    most_work: float = 0.0
    # Counts and places.
    start: int = 0  # the kept solution that the subproblem starts from
    last_size: int = 0
    member_count: int = 0
    rival_members: int = 0
    others_out: int = 0  # points that are not rivals, and have been ruled out
    vote_at: int = 0  # the place of the vote among the constraints, if it is one
    winner: int = 0  # the two classes in it
    loser: int = 0
    tau: float = 0.0  # the least that the members allow at the mean
    # The split that has been chosen.
    value: float = 0.0
    upper_first: bool = False
    chained: bool = False


def new_path(candidates: int, width: int) -> Path:
    depth, trail = candidates + _SPARE_DEPTH, 2 * candidates + 256 * width
    variables, starts, works, marks = np.empty((4, depth), np.int64)
    values, lows, highs = np.empty((3, depth))
    takes_upper, is_second, is_chained = np.empty((3, depth), np.bool_)
    splits = variables, values, lows, highs, takes_upper, is_second, is_chained, starts, works
    return Path(*splits, marks, np.empty(trail, np.int64), np.empty((trail, 2)))


def new_solutions(width: int, tau: float) -> Solutions:
    """Return room for them. The first is the input itself, with no constraint."""
    means = np.empty((_KEPT_SOLUTIONS, width + 1))
    means[0, :-1], means[0, -1] = 0, tau
    points, sides = np.empty((2, _KEPT_SOLUTIONS, MOST_CONSTRAINTS), np.int64)
    return Solutions(means, points, sides, np.zeros(_KEPT_SOLUTIONS, np.int64))


@kernel
def ratio_of(s: Search, point: int) -> int:
    return 2 * len(s.gains) + point


@kernel
def facet_of(s: Search, point: int) -> int:
    return 2 * len(s.gains) + len(s.distances) + point


@kernel
def winner_of(s: Search) -> int:
    return 2 * len(s.gains) + 2 * len(s.distances)


@kernel
def face_of(s: Search, face: int) -> int:
    return winner_of(s) + 1 + face


@kernel
def is_ratio(s: Search, variable: int) -> bool:
    return ratio_of(s, 0) <= variable < facet_of(s, 0)


@kernel
def latest_point(s: Search) -> int:
    """Return the point that the last split is about, or -1."""
    point = s.path.variables[s.path.depth - 1] - ratio_of(s, 0) if s.path.depth else -1
    return int(point % len(s.distances)) if 0 <= point < 2 * len(s.distances) else -1


@kernel
def slack(s: Search) -> float:
    """Return how far each constraint is loosened."""
    return s.error if s.proves else -s.margin - 1e-9 * s.rate * s.radius


@kernel
def set_range(s: Search, variable: int, low: float, high: float) -> None:
    if is_ratio(s, variable):
        _count(s, variable - ratio_of(s, 0), -1)
    s.low[variable], s.high[variable] = low, high
    if is_ratio(s, variable):
        _count(s, variable - ratio_of(s, 0), 1)


@kernel
def narrow(s: Search, variable: int, low: float, high: float) -> None:
    """Set a range for as long as the search stays under this subproblem."""
    path = s.path
    path.narrowed[path.trail] = variable
    path.old_ranges[path.trail, 0], path.old_ranges[path.trail, 1] = (
        s.low[variable],
        s.high[variable],
    )
    path.trail += 1
    set_range(s, variable, low, high)


@kernel
def undo_narrowing(s: Search, mark: int) -> None:
    path = s.path
    while path.trail > mark:
        path.trail -= 1
        old = path.old_ranges[path.trail]
        set_range(s, path.narrowed[path.trail], old[0], old[1])


@kernel
def write_step(s: Search, step: int) -> None:
    if s.proves:
        write(s.proof, step)


@kernel
def _count(s: Search, point: int, step: int) -> None:
    """Add a point to the tallies of its present state or, with a step of -1, take it off."""
    b, variable = s.ballot, ratio_of(s, point)
    b.is_free[point] = s.high[variable] > 1 and s.low[variable] < 1
    if b.is_free[point]:
        b.free_count += step
        b.free_rivals += step * b.is_rival[point]
        b.available[b.labels[point]] += step
    elif s.high[variable] > 1:
        s.others_out += step * (not b.is_rival[point])
    else:
        s.rival_members += step * b.is_rival[point]
        at = s.member_count
        while step < 0 and s.members[at - 1] != point:
            at -= 1
        s.members[at - (step < 0)] = point if step > 0 else s.members[s.member_count - 1]
        s.member_count += step


@kernel
def weight(s: Search, ratio: float) -> float:
    if not s.ballot.weighted:
        return 1.0
    return float(1 / ratio if s.relaxation.shape != SQUARE else 1 / np.sqrt(ratio))


@kernel
def possible_winner(s: Search, with_rivals: bool) -> int:
    """Return `winner` for the members, with any weights that their ranges allow."""
    b = s.ballot
    b.size, greatest = s.member_count, 0.0
    b.first_winner, b.last_winner = int(s.low[winner_of(s)]), int(s.high[winner_of(s)])
    for at in range(b.size):
        b.members[at], variable = s.members[at], ratio_of(s, s.members[at])
        b.heaviest[at], b.lightest[at] = weight(s, s.low[variable]), weight(s, s.high[variable])
        greatest = max(greatest, s.high[variable])
    if b.size == b.n_neighbors > 0 and greatest < 1:  # the k-th neighbour's ratio is 1
        return NO_FLIP
    return winner(b, with_rivals, 1.0 if s.proves else -1.0)


@kernel
def measure_distances(s: Search) -> None:
    """Work out every candidate's `D`, and `tau`, at the relaxation's mean."""
    r, distances = s.relaxation, s.distances
    r.work += len(distances) * len(s.gains) // 16
    for i in range(len(distances)):
        distances[i] = 0.0
    for k in range(len(s.gains)):
        centres, gain, value = s.centres[k], s.gains[k], r.mean[k]
        if r.shape == ABSOLUTE:
            for i in range(len(distances)):
                distances[i] += gain * abs(value - centres[i])
        elif r.shape == LINEAR:
            for i in range(len(distances)):
                distances[i] = larger(distances[i], gain * abs(value - centres[i]))
        else:
            for i in range(len(distances)):
                distances[i] += (gain * (value - centres[i])) ** 2
    s.tau = s.least_tau
    for at in range(s.member_count * (s.ballot.n_neighbors > 0)):
        point = s.members[at]
        s.tau = max(s.tau, (distances[point] - slack(s)) / s.high[ratio_of(s, point)])


@kernel
def size_of_mean(s: Search) -> float:
    total = 0.0
    for k in range(len(s.gains)):
        cost = abs(s.relaxation.mean[k]) / s.scale[k]
        cost = 1.0 * (cost > 0) if s.norm == L0 else cost * cost if s.norm == L2 else cost
        total = max(total, cost) if s.norm == LINF else add(total, cost)
    return float(np.sqrt(total)) if s.norm == L2 else total
