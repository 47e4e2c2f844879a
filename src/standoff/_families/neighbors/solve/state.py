"""What one thread's search keeps, by role. It is allocated once, and reused for every input.

A *point* is a row number in the training set. A *candidate*, named `t`, is a position in the pool
of the points that have passed the screen.
"""

import numpy as np

from standoff._core.structs import read_only, struct
from standoff._domains.rules import NORM_CODES
from standoff._families.neighbors.rows import Rows
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve.dual import DualQP, new_dual
from standoff._families.neighbors.solve.screening import CHUNK, Float32Model, safety_of
from standoff._families.neighbors.vote import Vote, new_vote
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import kernel_budget
from standoff._search.task import Task

MOST_PAIRED = 1 << 18  # candidates whose bounds against the pair points are remembered
GRAM_ROWS = 4096  # once they are all in use, they are forgotten
SMO_AFTER = 1e5  # work on one input. An easy one needs too few products twice.
PATIENCE = 0.1

FREE, MEMBER, EXCLUDED = 0, 1, 2  # a candidate is undecided, in the top k, or out of it

CANDIDATE = np.dtype(
    [
        ("point", np.int32),
        ("label", np.int32),
        ("state", np.int8),
        ("working", np.bool_),  # in the working set
        ("relaxed", np.bool_),  # a same-class point whose constraints are dropped for now
        ("compared", np.int32),  # with this many of `pair_points`
        ("row", np.int32),  # of `Gram.rows`, or -1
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

    slopes: Rows
    gradients: Rows  # with respect to the perturbation
    lengths: np.ndarray  # of the slopes
    intercepts: np.ndarray
    labels: np.ndarray
    errors: np.ndarray  # `Rounding.points`
    relative_error: float
    safety: float  # see `safety_of`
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
    scaled_length: float = 0.0  # the same for the float32 model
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
    refined: np.ndarray  # per point: its entry radius has been worked out in float64
    spans: np.ndarray  # scratch for one chunk
    candidates: np.ndarray  # of CANDIDATE
    working: np.ndarray  # those whose constraints are tested at every step, not only in a full scan
    pair_points: np.ndarray  # same-class candidates, for a second screen in float64
    pair_bounds: np.ndarray  # (candidate, pair point): the bound from that one constraint
    size: int = 0
    working_size: int = 0
    pair_count: int = 0
    radius: float = 0.0
    refinements: int = 0  # how many more are allowed; negative where the screen needs none
    is_full: bool = False  # those are used up, or a cap on memory was reached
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
class Gram:
    """What `smo.py` works with. Scores and products are in the float32 model's units."""

    # Kept for the whole input.
    rows: np.ndarray  # (row, slot): a candidate's gradient times each working candidate's
    filled: np.ndarray  # per row: so many slots
    among: np.ndarray  # (row, earlier row): their product, or NaN until needed
    working_scores: np.ndarray  # less their share of the rounding
    squares: np.ndarray
    # The subproblem.
    held: np.ndarray  # per slot: its score from `origin`, or minus infinity if it is not held back
    member_scores: np.ndarray  # from `origin`, plus the rest of the rounding
    member_rows: np.ndarray
    member_products: np.ndarray
    leads: np.ndarray  # scratch
    # The dual solution, and the scores after its perturbation.
    support: np.ndarray  # the working slots that have had weight
    slot_rows: np.ndarray
    weights: np.ndarray
    member_weights: np.ndarray
    values: np.ndarray
    own: np.ndarray  # the members'
    core: np.ndarray  # the slots that have weight, members first
    core_weights: np.ndarray
    patience: float
    after: float  # an input's work before it is used
    is_usable: bool = False  # for this input
    count: int = 0  # of rows in use
    scored: int = 0  # of `working_scores`
    slots: int = 0  # of the working set, in the subproblem
    support_size: int = 0
    core_size: int = 0
    origin: float = 0.0
    size: float = 0.0  # the dual's bound


@struct
class Tree:
    """The branch and bound of one verification query, and its certificate."""

    queue: np.ndarray  # candidates to branch on, one run for each depth
    targets: np.ndarray  # the target candidates that the root has not excluded
    frames: np.ndarray  # per depth: the next and the last place in `queue`, and `excluded_count`
    draft: ProofBuffer
    kept: ProofBuffer
    scratch: np.ndarray
    radius: float = 0.0  # of the query
    target_count: int = 0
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
    margin: float = 0.0  # what the step past ties adds to `upper`
    unrefuted: float = 0.0  # the least size of a full top k that no core rules out


@struct
class Limits:
    """When to stop. Work is counted in `DualQP.work`."""

    budget: float  # negative for none
    halt: np.ndarray
    started: float = 0.0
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
    gram: Gram
    tree: Tree
    attack: Attack
    bracket: Bracket
    limits: Limits


def _new_gram(k: int, count: int, is_usable: bool) -> Gram:
    rows, slots, support = (
        (GRAM_ROWS, min(count, 512), 64) if is_usable and 1 < k <= 64 else (0, 0, 0)
    )
    k = min(k, 64)
    return Gram(
        rows=np.empty((rows, slots), np.float32),
        filled=np.empty(rows, np.int64),
        among=np.empty((rows, rows), np.float32),
        working_scores=np.empty(slots),
        squares=np.empty(slots, np.float32),
        held=np.empty(slots, np.float32),
        member_scores=np.empty(k),
        member_rows=np.empty(k, np.int64),
        member_products=np.empty((k, k), np.float32),
        leads=np.empty(32, np.float32),
        support=np.empty(support, np.int64),
        slot_rows=np.empty(slots, np.int64),
        weights=np.empty(slots),
        member_weights=np.empty(k),
        values=np.empty(slots, np.float32),
        own=np.empty(k),
        core=np.empty(support + k, np.int64),
        core_weights=np.empty(support + k),
        patience=PATIENCE,
        after=float(SMO_AFTER),
    )


def new_search(scores: AffineScores, float32: Float32Model, task: Task, halt: np.ndarray) -> Search:
    """Make room for every point to be a candidate. Memory is only taken up as it is written."""
    form, (count, width) = scores.form, scores.gradients.shape
    k, classes = form.n_neighbors, len(form.class_sizes)
    screened, pairs = len(float32.squares), min(16 + 16 * k, 96)

    def integers(*shape: int) -> np.ndarray:
        return np.empty(shape, np.int64)

    return Search(
        Model(
            slopes=scores.slope_rows,
            gradients=scores.gradient_rows,
            lengths=form.lengths * form.rounding.units.max(),
            intercepts=read_only(form.intercepts),
            labels=read_only(form.labels, np.int32),
            errors=read_only(form.rounding.points),
            relative_error=float(form.rounding.relative),
            safety=safety_of(scores),
            float32=float32,
        ),
        Input(np.empty(0), np.empty(0), np.empty(0, np.float32), integers(0), np.empty(k)),
        Pool(
            entry_radii=np.empty(screened, np.float32),
            least_radii=np.empty(-(-screened // CHUNK), np.float32),
            refined=np.empty(screened, np.bool_),
            spans=np.empty(CHUNK, np.float32),
            candidates=np.empty(count, CANDIDATE),
            working=integers(count),
            pair_points=integers(pairs),
            pair_bounds=np.empty((min(count, MOST_PAIRED), pairs), np.float32),
        ),
        Perturbation(np.empty(width), np.empty(width, np.float32)),
        new_vote(form, task.target),
        TopK(integers(k), integers(count), integers(count), integers(classes)),
        new_dual(width, NORM_CODES[task.norm], scores.jacobian.l2_radius),
        _new_gram(k, count, len(float32.gradients) > 0 and task.norm == "l2"),
        Tree(
            queue=integers(min(k + 1, 8) * count),
            targets=integers(count),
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
