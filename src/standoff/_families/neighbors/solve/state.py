"""What one thread's search keeps, by role. It is allocated once, and reused for every input.

A *point* is a row number in the training set. A *candidate*, named `t`, is a position in the pool
of the points that have passed the screen.
"""

import numpy as np

from standoff._core.structs import read_only, struct
from standoff._domains.rules import NORM_CODES
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve.dual import DualQP, new_dual
from standoff._families.neighbors.solve.screening import CHUNK, Float32Model
from standoff._families.neighbors.vote import Vote, new_vote
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import kernel_budget
from standoff._search.task import Task
from standoff._search.vectors import Stored, stored

# A cap on one thread's memory. A search that needs more stops with a wider bracket.
MOST_CANDIDATES = 1 << 18

FREE, MEMBER, EXCLUDED = 0, 1, 2  # a candidate is undecided, in the top k, or out of it

CANDIDATE = np.dtype(
    [
        ("point", np.int32),
        ("label", np.int32),
        ("state", np.int8),
        ("working", np.bool_),  # in the working set
        ("relaxed", np.bool_),  # a same-class point whose constraints are dropped for now
        ("compared", np.int32),  # with this many of `pair_points`
        ("entry_radius", np.float64),
        ("length", np.float64),  # of its gradient
        ("score32", np.float64),  # at the input, from float32 and rounded up
        ("score", np.float64),  # the same in float64; NaN until needed
        ("error", np.float64),  # this point's share of the rounding
        ("perturbed", np.float64),  # at least its score after the perturbation, as of `travelled`
        ("travelled", np.float64),
        ("version", np.int64),  # of the perturbation for which `perturbed` is exact
        ("key", np.float64),  # for sorting
    ],
    align=True,
)


@struct
class Model:
    """The training points as affine scores. Nothing here changes."""

    slopes: Stored
    gradients: Stored  # with respect to the perturbation
    lengths: np.ndarray  # of the slopes
    intercepts: np.ndarray
    labels: np.ndarray
    errors: np.ndarray  # `Rounding.points`
    relative_error: float
    float32: Float32Model


@struct
class Input:
    """The row whose bracket is sought."""

    numbers: np.ndarray  # those that may change
    centred: np.ndarray  # its features
    scores32: np.ndarray  # of every point
    screening_points: np.ndarray
    screening_scores: np.ndarray
    numbers_length: float = 0.0
    centred_length: float = 0.0
    has_same_class: bool = True  # False where the model abstains on it
    # The rounding error that all its scores share, as a polynomial in the radius.
    error_constant: float = 0.0
    error_linear: float = 0.0
    error_quadratic: float = 0.0


@struct
class Pool:
    """The candidates: every point whose entry radius is at most `radius`."""

    entry_radii: np.ndarray  # per point, in `radius_unit`; infinite once it is a candidate
    least_radii: np.ndarray  # per chunk of points
    refined: np.ndarray  # per point: its entry radius has been worked out in the threat's own norm
    candidates: np.ndarray  # of CANDIDATE
    working: np.ndarray  # those whose constraints are tested at every step, not only in a full scan
    pair_points: np.ndarray  # same-class candidates, for a second screen in float64
    pair_bounds: np.ndarray  # (candidate, pair point): the bound from that one constraint
    size: int = 0
    working_size: int = 0
    pair_count: int = 0
    radius: float = 0.0
    is_full: bool = False  # a cap on memory was reached
    new_state: int = FREE  # of a point that is admitted now
    next_scan: float = 0.0  # the work at which a full scan is cheap by comparison


@struct
class Perturbation:
    """The perturbation at which candidates are scored. A score is redone only if it may matter."""

    delta: np.ndarray
    delta32: np.ndarray
    travelled: float = 0.0  # the length of its path so far
    version: int = 0


@struct
class TopK:
    """The current subproblem: the candidates that are in the top k, excluded, or relaxed."""

    members: np.ndarray
    excluded: np.ndarray  # in order, to be undone on the way back
    relaxed: np.ndarray
    class_spare: np.ndarray  # per class: `spare_votes_after`, or -2 until needed
    size: int = 0
    excluded_count: int = 0
    relaxed_count: int = 0


@struct
class Tree:
    """The branch and bound of one verification query, and its certificate."""

    queue: np.ndarray  # candidates to branch on, one run for each depth
    frames: np.ndarray  # per depth: the next and the last place in `queue`, and `excluded_count`
    draft: ProofBuffer
    kept: ProofBuffer
    scratch: np.ndarray
    radius: float = 0.0  # of the query
    cores: int = 0  # in the leaf being written
    claimed: int = 0  # same-class members that those cores force
    smallest_core_start: int = 0  # a place in `TopK.relaxed`
    smallest_core_size: int = 0
    hardness: float = 0.0  # how near the last subproblem came to being refuted
    probing: bool = False  # children are being bounded only to order them
    sorts: bool = True  # only benchmarks/shortcuts.py turns this off, to show what it saves


@struct
class Attack:
    """The greedy attack, and the step past ties that makes a witness."""

    resolution: float  # of the witness's dtype
    seed: int
    top: np.ndarray  # the top k after the perturbation
    counts: np.ndarray  # their votes
    saved: np.ndarray  # the subproblem to go back to
    cautious: bool = False  # see `Task`
    strict: bool = False  # constraints carry the margin that a witness needs
    random: int = 0
    starts_tried: int = 0


@struct
class Bracket:
    """What is known of the input so far."""

    delta: np.ndarray  # of the best witness
    members: np.ndarray  # its top k
    lower: float = 0.0
    upper: float = 0.0
    cutoff: float = 0.0  # proving this much would finish the input
    max_radius: float = 0.0  # nothing is claimed past it


@struct
class Limits:
    """When to stop. Work is counted in `DualQP.work`."""

    budget: float  # negative for none
    halt: np.ndarray
    deadline: float = 0.0
    input_work: float = 0.0
    work: float = 0.0  # for the current query or attack


@struct
class Search:
    model: Model
    input: Input
    pool: Pool
    perturbation: Perturbation
    vote: Vote
    top_k: TopK
    qp: DualQP
    tree: Tree
    attack: Attack
    bracket: Bracket
    limits: Limits


def new_search(scores: AffineScores, float32: Float32Model, task: Task, halt: np.ndarray) -> Search:
    form, (count, width) = scores.form, scores.gradients.shape
    k, classes = form.n_neighbors, len(form.class_sizes)
    capacity, pairs = min(count, max(MOST_CANDIDATES, k)), min(16 + 16 * k, 96)

    def integers(*shape: int) -> np.ndarray:
        return np.empty(shape, np.int64)

    return Search(
        Model(
            slopes=stored(form.slopes, form.shift),
            gradients=scores.stored_gradients,
            lengths=form.lengths * form.rounding.units.max(),
            intercepts=read_only(form.intercepts),
            labels=read_only(form.labels, np.int32),
            errors=read_only(form.rounding.points),
            relative_error=float(form.rounding.relative),
            float32=float32,
        ),
        Input(np.empty(0), np.empty(0), np.empty(0, np.float32), integers(0), np.empty(k)),
        Pool(
            entry_radii=np.empty(count, np.float32),
            least_radii=np.empty(-(-count // CHUNK), np.float32),
            refined=np.empty(count, np.bool_),
            candidates=np.empty(capacity, CANDIDATE),
            working=integers(capacity),
            pair_points=integers(pairs),
            pair_bounds=np.empty((capacity, pairs), np.float32),
        ),
        Perturbation(np.empty(width), np.empty(width, np.float32)),
        new_vote(form, task.target),
        TopK(integers(k), integers(capacity), integers(capacity), integers(classes)),
        new_dual(width, NORM_CODES[task.norm], scores.jacobian.l2_radius),
        Tree(
            queue=integers(min(k + 1, 8) * capacity),
            frames=integers(k + 2, 3),
            draft=new_proof_buffer(1),
            kept=new_proof_buffer(2),
            scratch=np.empty(width),
        ),
        Attack(
            resolution=float(np.finfo(task.rules.dtype).eps),
            seed=task.seed % (1 << 31),
            top=integers(k),
            counts=integers(classes),
            saved=integers(2 * k),
        ),
        Bracket(np.empty(width), integers(k)),
        Limits(kernel_budget(task.budget), halt),
    )
