"""Proofs as kernels write them, and their way from there into brackets."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._search.certificates import ProofRoom
from standoff._search.task import Brackets

# A proof that needs more steps is dropped, and its bound then has the evidence "solver".
MOST_STEPS = 1 << 22
NO_NEWS = -1


@struct
class ProofBuffer:
    """The steps and weights written so far. Counts go on past the end of a full array."""

    steps: np.ndarray
    weights: np.ndarray
    step_count: int = 0
    weight_count: int = 0
    weakest: float = 0.0  # the least radius that its leaves prove


def new_proof_buffer(proofs: int) -> ProofBuffer:
    """Return room for this many proofs of the greatest size."""
    return ProofBuffer(np.empty(proofs * MOST_STEPS, np.int32), np.empty(proofs * MOST_STEPS // 2))


@kernel
def write(draft: ProofBuffer, step: int) -> None:
    if draft.step_count < len(draft.steps):
        draft.steps[draft.step_count] = step
    draft.step_count += 1


@kernel
def write_weight(draft: ProofBuffer, weight: float) -> None:
    if draft.weight_count < len(draft.weights):
        draft.weights[draft.weight_count] = weight
    draft.weight_count += 1


@kernel
def has_room(kept: ProofBuffer, draft: ProofBuffer) -> bool:
    return kept.step_count <= len(draft.steps) and kept.weight_count <= len(draft.weights)


@kernel
def keep(draft: ProofBuffer, kept: ProofBuffer, step_start: int, weight_start: int) -> None:
    """Store a finished draft from these places on. One that is too long leaves nothing."""
    kept.step_count, kept.weight_count = step_start, weight_start
    if has_room(draft, draft):
        for at in range(draft.step_count):
            kept.steps[step_start + at] = draft.steps[at]
        for at in range(draft.weight_count):
            kept.weights[weight_start + at] = draft.weights[at]
        kept.step_count += draft.step_count
        kept.weight_count += draft.weight_count


def collect(
    kept: ProofBuffer, ends: np.ndarray, found: Brackets, first_row: int, room: ProofRoom
) -> None:
    """Hand out the kept proofs. `ends` has where each row's steps and weights end, or NO_NEWS."""
    step_start = weight_start = 0
    for row, (step_end, weight_end) in enumerate(ends.tolist(), first_row):
        if step_end > step_start:
            steps, weights = kept.steps[step_start:step_end], kept.weights[weight_start:weight_end]
            found.keep_proof(row, (steps.copy(), weights.copy()), room)
            step_start, weight_start = step_end, weight_end
        elif step_end != NO_NEWS:
            found.keep_proof(row, None, room)
