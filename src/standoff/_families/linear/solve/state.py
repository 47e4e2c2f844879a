"""Everything that one thread's search keeps, beyond the `Contest`."""

import numpy as np

from standoff._core.structs import struct
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.solve.mixture import Mixture, new_mixture
from standoff._families.linear.subproblem import MAX_CONSTRAINTS
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import kernel_budget
from standoff._search.task import Task

FRAME = np.dtype(
    [
        ("step", np.int64),
        ("value", np.float64),
        ("low", np.float64),  # the variable's range before the split
        ("high", np.float64),
        ("second", np.bool_),  # the first child is done
        ("outward", np.int64),  # splits at the edge of the sought box, down to here
    ],
    align=True,
)


@struct
class Search:
    safety: float  # the `lean` of a proof
    caution: float  # and, negated, of a witness
    budget: float  # negative for none
    timeout: float
    halt: np.ndarray
    # The case in hand.
    mixture: Mixture
    walls: np.ndarray
    needs: np.ndarray
    spans: np.ndarray  # per wall: the most that its gain and need add up to
    asked: np.ndarray  # per wall: a weight
    weights: np.ndarray  # those with the best bound so far
    sought_low: np.ndarray  # a finite part of the near box
    sought_high: np.ndarray
    mean: np.ndarray
    candidate: np.ndarray
    votes: np.ndarray
    # The tree.
    rivals: np.ndarray
    distances: np.ndarray  # per rival: a guess
    frames: np.ndarray
    draft: ProofBuffer
    kept: ProofBuffer
    # The best witness, and the least point that ties or rounding may let through.
    best: np.ndarray
    tied: np.ndarray
    best_rival: int = 0
    bound: float = 0.0  # of `weights`
    bound_is_priced: bool = False
    strict: bool = True  # looking for witnesses, not ties
    lower: float = 0.0
    upper: float = 0.0
    tie: float = 0.0
    cutoff: float = 0.0  # proving this much would finish the row
    guess: float = 0.0
    crowded: bool = False
    work: float = 0.0  # a repeatable stand-in for nanoseconds
    work_limit: float = 0.0
    deadline: float = 0.0


def new_search(decision_rule: DecisionRule, variables: int, halt: np.ndarray) -> Search:
    walls = min(decision_rule.classes + len(decision_rule.pairs), MAX_CONSTRAINTS)
    per_wall = "needs", "spans", "asked", "weights"
    per_variable = "sought_low", "sought_high", "mean", "candidate", "best", "tied"
    return Search(
        safety=0.0,
        caution=0.0,
        budget=0.0,
        timeout=0.0,
        halt=halt,
        mixture=new_mixture(walls, variables),
        walls=np.empty(walls, np.int64),
        votes=np.empty(decision_rule.classes, np.int64),
        rivals=np.empty(decision_rule.classes, np.int64),
        distances=np.empty(decision_rule.classes),
        frames=np.empty(4 * variables + len(decision_rule.pairs) + (1 << 14), FRAME),
        draft=new_proof_buffer(1),
        kept=new_proof_buffer(2),
        **{name: np.zeros(walls) for name in per_wall},  # type: ignore[arg-type]
        **{name: np.zeros(variables) for name in per_variable},  # type: ignore[arg-type]
    )


def for_task(search: Search, task: Task, safety: float, caution: float) -> Search:
    budget = kernel_budget(task.budget)
    return search._replace(safety=safety, caution=caution, budget=budget, timeout=task.timeout)  # type: ignore[attr-defined]
