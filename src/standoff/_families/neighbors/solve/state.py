"""Everything that one thread's search keeps. It is allocated once and reused for every row."""

import numpy as np

from standoff._core.structs import read_only, struct
from standoff._domains.rules import NORM_CODES
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve.program import Program, new_program
from standoff._families.neighbors.solve.sketch import CHUNK, Sketch
from standoff._families.neighbors.vote import Vote, new_vote
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import kernel_budget
from standoff._search.task import Task
from standoff._search.vectors import Stored, stored

# A cap on one thread's memory. A search that needs more rows stops with a wider bracket.
MOST_ROWS = 1 << 18

OPEN, SEATED, OUT = 0, 1, 2

ENTRY = np.dtype(
    [
        ("row", np.int32),
        ("label", np.int32),
        ("state", np.int8),
        ("hot", np.bool_),  # checked at every step, not only in a survey of the whole pool
        ("excused", np.bool_),  # a defender that may keep its seat for now
        ("compared", np.int32),  # with this many guards
        ("reach", np.float64),
        ("length", np.float64),  # of the slope in `moves`
        ("rough", np.float64),  # the score at the input, from the sketch and rounded up
        ("score", np.float64),  # the same in float64; NaN until needed
        ("error", np.float64),  # this row's share of the rounding
        ("value", np.float64),  # at least the score after the change, as of `odometer`
        ("odometer", np.float64),
        ("moment", np.int64),  # when `value` was exact
        ("key", np.float64),  # for sorting
    ],
    align=True,
)


@struct
class Search:
    # The model and the threat.
    rows: Stored
    moves: Stored  # their slopes along the columns that may change
    lengths: np.ndarray  # of `rows`
    sketch: Sketch
    intercepts: np.ndarray
    row_errors: np.ndarray
    relative_error: float
    labels: np.ndarray
    resolution: float  # of the witness's dtype
    cautious: bool
    budget: float  # negative for none
    seed: int
    halt: np.ndarray
    # The input.
    point: np.ndarray  # its movable numbers
    centred: np.ndarray
    anchors: np.ndarray
    anchor_scores: np.ndarray
    rough: np.ndarray  # per stored row: its score in the sketch
    reach: np.ndarray  # per stored row, in the sketch's units; infinite once it is in the pool
    refined: np.ndarray  # per stored row: its reach has been worked out in the threat's own norm
    least_reach: np.ndarray  # per chunk
    # The pool: the stored rows within reach. From here on, a row is a position in the pool.
    pool: np.ndarray
    hot: np.ndarray
    guards: np.ndarray  # strong defenders, with which every rival is compared in closed form
    pair_bounds: np.ndarray  # (row, guard)
    visited: np.ndarray  # the change at which values were last taken
    visited32: np.ndarray
    spare_change: np.ndarray
    # The neighbourhood that is being tried.
    vote: Vote
    program: Program
    seated: np.ndarray
    excused: np.ndarray
    class_spare: np.ndarray  # per class: `spare_votes_after`, or -2 until needed
    top: np.ndarray
    counts: np.ndarray
    saved: np.ndarray
    # The tree.
    queue: np.ndarray  # rows to branch on, one run for each depth
    trail: np.ndarray  # rows put out, to be reopened on the way back
    frames: np.ndarray  # per depth: the next and the last place in `queue`, and a place in `trail`
    draft: ProofBuffer
    kept: ProofBuffer
    # The best witness.
    best_change: np.ndarray
    best_seated: np.ndarray
    lower: float = 0.0
    upper: float = 0.0
    cutoff: float = 0.0  # proving this much would finish the row
    radius: float = 0.0  # what the current pass is proving
    trust: float = 0.0  # the size past which nothing is claimed
    horizon: float = 0.0  # every row with at most this reach is in the pool
    crowded: bool = False  # a cap on memory was reached
    slack_constant: float = 0.0
    slack_linear: float = 0.0
    slack_quadratic: float = 0.0
    input_length: float = 0.0  # of `centred`
    point_length: float = 0.0
    pool_size: int = 0
    hot_count: int = 0
    guard_count: int = 0
    seated_count: int = 0
    excused_count: int = 0
    trail_size: int = 0
    cores: int = 0  # in the leaf being written
    claimed: int = 0  # seats that those cores claim for defenders
    smallest_core_start: int = 0  # a place in `excused`
    smallest_core_size: int = 0
    probing: bool = False
    sorts: bool = True  # only benchmarks/shortcuts.py turns this off, to show what it saves
    has_defenders: bool = True
    newcomer_state: int = OPEN
    strict: bool = False  # walls carry the margin that a witness needs
    hardness: float = 0.0  # how near the last node came to being refuted
    odometer: float = 0.0  # how far the change has travelled
    moment: int = 0
    next_survey: float = 0.0
    next_seed: int = 0
    random: int = 0
    deadline: float = 0.0
    work_cap: float = 0.0  # for the row
    work_limit: float = 0.0  # for the current pass or attack


def new_search(moving: AffineScores, sketch: Sketch, task: Task, halt: np.ndarray) -> Search:
    form, (count, width) = moving.form, moving.gradients.shape
    capacity, n_neighbors = min(count, max(MOST_ROWS, form.n_neighbors)), form.n_neighbors
    guards = min(16 + 16 * n_neighbors, 96)

    def numbers(size: int) -> np.ndarray:
        return np.empty(size, np.int64)

    return Search(
        rows=stored(form.slopes, form.shift),
        moves=moving.stored_gradients,
        lengths=form.lengths * form.rounding.units.max(),
        sketch=sketch,
        intercepts=read_only(form.intercepts),
        row_errors=read_only(form.rounding.points),
        relative_error=float(form.rounding.relative),
        labels=read_only(form.labels, np.int32),
        resolution=float(np.finfo(task.rules.dtype).eps),
        cautious=task.cautious,
        budget=kernel_budget(task.budget),
        seed=task.seed % (1 << 31),
        halt=halt,
        point=np.empty(width),
        centred=np.empty(width),
        anchors=numbers(0),
        anchor_scores=np.empty(n_neighbors),
        rough=np.empty(0, np.float32),
        reach=np.empty(count, np.float32),
        refined=np.empty(count, np.bool_),
        least_reach=np.empty(-(-count // CHUNK), np.float32),
        pool=np.empty(capacity, ENTRY),
        hot=numbers(capacity),
        guards=numbers(guards),
        pair_bounds=np.empty((capacity, guards), np.float32),
        visited=np.empty(width),
        spare_change=np.empty(width),
        visited32=np.empty(width, np.float32),
        vote=new_vote(form, task.target),
        program=new_program(width, NORM_CODES[task.norm], moving.jacobian.stretch),
        seated=numbers(n_neighbors),
        excused=numbers(capacity),
        class_spare=numbers(len(form.class_sizes)),
        top=numbers(n_neighbors),
        counts=numbers(len(form.class_sizes)),
        saved=numbers(2 * n_neighbors),
        queue=numbers(min(n_neighbors + 1, 8) * capacity),
        trail=numbers(capacity),
        frames=np.empty((n_neighbors + 2, 3), np.int64),
        draft=new_proof_buffer(1),
        kept=new_proof_buffer(2),
        best_change=np.empty(width),
        best_seated=numbers(n_neighbors),
    )
