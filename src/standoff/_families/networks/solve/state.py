"""What one thread needs to search for a proof."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._domains.rules import Rules
from standoff._families.networks.bounds.circuit import Circuit, sum_at
from standoff._families.networks.bounds.envelope import MOST_DEPTH, Envelope, new_envelope
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.region import new_region
from standoff._families.networks.solve.simplex import MOST_CELLS, MOST_ROWS, Simplex, new_simplex
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer

FREE, TAKEN, RULED_OUT = range(3)

_MOST_SAVED = 1 << 21


@struct
class Findings:
    """What the searches of one region have proved so far, where no certificate is wanted.

    Threads share it with no lock. Each range or verdict that one writes is true by itself, so a
    race can only lose or repeat some work.
    """

    ranges: np.ndarray  # (neurons, 2): the least that z and -z can be
    depths: np.ndarray  # of the last lemma that was begun for each of those
    cases: np.ndarray


def new_findings(neurons: int, cases: int) -> Findings:
    return Findings(np.full((neurons, 2), -np.inf), np.full((neurons, 2), -1), np.full(cases, FREE))


@struct
class Level:
    """The path from the root, one entry for each depth."""

    neuron: np.ndarray
    other_side: np.ndarray  # still to prove, or -1
    trailed: np.ndarray
    value: np.ndarray
    bound: np.ndarray
    promise: np.ndarray  # the score for which the neuron was chosen


@struct
class Search:
    e: Envelope
    lp: Simplex
    draft: ProofBuffer
    path: Level
    findings: Findings  # empty if a certificate is being written
    halt: np.ndarray
    bent: np.ndarray  # the neurons that are not linear over the region, in order
    z: np.ndarray  # at the relaxation's best point
    h: np.ndarray
    exact: np.ndarray  # the network's own h
    trial: np.ndarray
    witness: np.ndarray
    best_push: np.ndarray
    best_weights: np.ndarray
    opening_weights: np.ndarray  # of the walls, from which each node's gradient steps start
    moments: np.ndarray  # (neurons and walls, 2), for Adam
    saved: np.ndarray  # slopes and shifts, by depth
    gains: np.ndarray  # (neurons, 2): what splits have given, and what they promised
    case_bounds: np.ndarray
    column_input: np.ndarray
    column_unit: np.ndarray
    row_unit: np.ndarray
    rounding: np.ndarray  # one number: the allowance of the weakest case that was not searched
    bent_count: int = 0
    input_columns: int = 0
    first: int = 0  # the walls of the case at hand
    last: int = 0
    deadline: float = 0.0
    margin: float = 0.0  # by which a witness must breach its walls
    gap: float = 0.0  # the share of a witness's size that a proof stops short by; 0 ends the search
    nearest: float = np.inf  # the size of `witness`
    promise: float = 0.0  # of the last neuron that was chosen
    noise: float = 0.0  # the allowance of the last leaf


def new_search(net: Circuit, rules: Rules | None, walls: int, halt: np.ndarray) -> Search:
    count, width = len(net.kinds), net.inputs
    columns = min(2 * width + MOST_ROWS, MOST_CELLS)
    return Search(
        e=new_envelope(net, new_region(width, rules)),
        lp=new_simplex(columns),
        draft=new_proof_buffer(1),
        path=Level(*np.zeros((3, MOST_DEPTH), np.int64), *np.zeros((3, MOST_DEPTH))),
        findings=new_findings(0, 0),
        halt=halt,
        bent=np.zeros(count, np.int64),
        z=np.zeros(count),
        h=np.zeros(count),
        exact=np.zeros(count),
        trial=np.zeros(width),
        witness=np.zeros(width),
        best_push=np.zeros(count),
        best_weights=np.zeros(walls + 1),
        opening_weights=np.zeros(walls + 1),
        moments=np.zeros((count + walls + 1, 2)),
        saved=np.empty(_MOST_SAVED),
        gains=np.zeros((count, 2)),
        case_bounds=np.zeros(walls + 1),
        column_input=np.zeros(columns, np.int64),
        column_unit=np.zeros(columns),
        row_unit=np.zeros(MOST_ROWS),
        rounding=np.zeros(1),
    )


@kernel
def wall_at(net: Circuit, goals: Goals, wall: int, h: np.ndarray) -> float:
    total = goals.constants[wall]
    for term in range(goals.wall_starts[wall], goals.wall_starts[wall + 1]):
        total += goals.factors[term] * sum_at(net, goals.neurons[term], h)
    return total
