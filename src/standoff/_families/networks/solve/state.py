"""The working memory of one thread's branch and bound."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._domains.rules import Rules
from standoff._families.networks.bounds.region import new_region
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import MOST_DEPTH, Bounds, new_bounds
from standoff._families.networks.flat_network import FlatNetwork, pre_activation
from standoff._families.networks.solve.simplex import MOST_CELLS, MOST_ROWS, Simplex, new_simplex
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer

FREE, TAKEN, RULED_OUT = range(3)  # a disjunct, among threads

_MOST_SAVED = 1 << 20


@struct
class Shared:
    """What the queries on one region have proved so far, where no certificate is wanted.

    Threads share it with no lock. Each bound or verdict that one writes is true by itself, so a
    race can only lose or repeat some work.
    """

    bounds: np.ndarray  # (neurons, 2): lower bounds on z and on -z
    depths: np.ndarray  # of the last tightening that was begun for each of those
    disjuncts: np.ndarray


def new_shared(neurons: int, disjuncts: int) -> Shared:
    shape = neurons, 2
    return Shared(np.full(shape, -np.inf), np.full(shape, -1), np.full(disjuncts, FREE))


@struct
class Path:
    """The splits from the root to the current subproblem, one entry for each depth."""

    neuron: np.ndarray
    other_side: np.ndarray  # still to prove, or -1
    trail_length: np.ndarray
    value: np.ndarray
    bound: np.ndarray
    predicted: np.ndarray  # by how much the split should raise that bound


@struct
class Ascent:
    """The state of `alpha_beta.py` and `cut_ascent.py`."""

    initial_weights: np.ndarray  # of the constraints
    moments: np.ndarray  # (2, neurons and constraints, 2), for Adam; the second is for the cuts
    saved: np.ndarray  # the variables, by depth
    # For the cuts, by neuron.
    momentum: np.ndarray  # of its tilt
    unrounded: np.ndarray  # (neurons, 2): its weight and its tilt
    best_cuts: np.ndarray  # the same, in steps, as they were at the best bound
    depths: np.ndarray  # by how much its cut is under the triangle, at the relaxation's minimiser
    has_cuts: bool = False


@struct
class Cone:
    """The inputs and neurons that vary, and that the current constraints depend on, in order."""

    members: np.ndarray
    marks: np.ndarray  # by neuron; all False between uses
    inputs: int = 0
    count: int = 0


@struct
class LinearProgram:
    """The state of `linear_program.py`: the solver, and what its rows and columns stand for."""

    simplex: Simplex
    column_input: np.ndarray
    column_scale: np.ndarray
    row_scale: np.ndarray
    input_columns: int = 0
    rounding: float = 0.0  # what the last leaf's bound lost to rounding


@struct
class Incumbent:
    """The nearest counterexample of a query so far."""

    point: np.ndarray
    trial: np.ndarray
    h: np.ndarray  # the network's own forward pass at the trial
    size: float = np.inf
    margin: float = 0.0  # by which a counterexample must meet its constraints


@struct
class Search:
    bounds: Bounds
    path: Path
    ascent: Ascent
    cone: Cone
    lp: LinearProgram
    incumbent: Incumbent
    draft: ProofBuffer
    shared: Shared  # empty if a certificate is being written
    halt: np.ndarray
    unstable: np.ndarray  # the neurons of the cone that were so at the last propagation
    z: np.ndarray  # at the relaxation's minimiser
    h: np.ndarray
    best_z_coef: np.ndarray  # the multipliers that prove the subproblem's bound; NaN if CROWN's
    best_weights: np.ndarray
    pseudocosts: np.ndarray  # (neurons, 2): what splits have gained, and what was predicted
    disjunct_bounds: np.ndarray
    rounding: np.ndarray  # one number: what the weakest disjunct with no search lost to rounding
    unstable_count: int = 0
    first: int = 0  # the constraints that are being bounded
    last: int = 0
    deadline: float = 0.0
    gap: float = 0.0  # the share of a counterexample's size that a proof stops short by


def new_search(net: FlatNetwork, rules: Rules | None, constraints: int, halt: np.ndarray) -> Search:
    count, width, weights = len(net.kinds), net.inputs, constraints + 1
    columns = min(2 * width + MOST_ROWS, MOST_CELLS)
    return Search(
        bounds=new_bounds(net, new_region(width, rules)),
        path=Path(*np.zeros((3, MOST_DEPTH), np.int64), *np.zeros((3, MOST_DEPTH))),
        ascent=Ascent(
            initial_weights=np.zeros(weights),
            moments=np.zeros((2, count + weights, 2)),
            saved=np.empty((_MOST_SAVED, 4)),
            momentum=np.zeros(count),
            unrounded=np.zeros((count, 2)),
            best_cuts=np.zeros((count, 2), np.int8),
            depths=np.zeros(count),
        ),
        cone=Cone(np.zeros(count, np.int64), np.zeros(count, bool)),
        lp=LinearProgram(
            new_simplex(columns),
            np.zeros(columns, np.int64),
            np.zeros(columns),
            np.zeros(MOST_ROWS),
        ),
        incumbent=Incumbent(np.zeros(width), np.zeros(width), np.zeros(count)),
        draft=new_proof_buffer(4),
        shared=new_shared(0, 0),
        halt=halt,
        unstable=np.zeros(count, np.int64),
        z=np.zeros(count),
        h=np.zeros(count),
        best_z_coef=np.zeros(count),
        best_weights=np.zeros(weights),
        pseudocosts=np.zeros((count, 2)),
        disjunct_bounds=np.zeros(weights),
        rounding=np.zeros(1),
    )


@kernel
def adam(s: Search, kind: int, at: int, step: int, gradient: float) -> float:
    """Return the direction of a variable's next step, of about the size 1."""
    moments, keep = s.ascent.moments, 1.0 * (step > 0)
    mean = moments[kind, at, 0] = keep * 0.6 * moments[kind, at, 0] + 0.4 * gradient
    square = moments[kind, at, 1] = keep * moments[kind, at, 1] + gradient * gradient
    return mean / (np.sqrt(square / (step + 1)) + 1e-300)


@kernel
def constraint_at(net: FlatNetwork, spec: Specification, c: int, h: np.ndarray) -> float:
    """Return a constraint's value, given the neurons' outputs. It is met at 0 or below."""
    total = spec.constants[c]
    for term in range(spec.constraint_starts[c], spec.constraint_starts[c + 1]):
        total += spec.factors[term] * pre_activation(net, spec.neurons[term], h)
    return total
