"""The proofs that a result carries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Proof = tuple[np.ndarray, np.ndarray]  # steps and weights
NO_PROOF: Proof = np.empty(0, np.int32), np.empty(0)
_BY_ENUMERATION = -(1 << 31)  # a first step that no method's own proofs have

# Once the proofs of one run add up to the first size, only those under the second are kept.
_ALL_PROOF_BYTES, _SMALL_PROOF_BYTES = 1 << 29, 1 << 15


def enumeration_proof(changes: int) -> Proof:
    """Say that the model flips on no change under the bound, and that at most so many are."""
    return np.array([_BY_ENUMERATION, changes], np.int32), np.empty(0)


class ProofRoom:
    """The cap on the memory that one run's proofs take."""

    def __init__(self) -> None:
        self.used = 0

    def admits(self, proof: Proof) -> bool:
        size = proof[0].nbytes + proof[1].nbytes
        self.used += size
        return size <= _SMALL_PROOF_BYTES or self.used <= _ALL_PROOF_BYTES


def joined(proofs: Sequence[Proof]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return all the steps and where each proof's start, then the same for the weights."""
    steps, weights = ([proof[side] for proof in proofs] for side in (0, 1))
    return (
        np.concatenate(steps, dtype=np.int32),
        starts(steps),
        np.concatenate(weights, dtype=np.float64),
        starts(weights),
    )


def starts(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts)])


@dataclass(frozen=True, eq=False)
class Certificates:
    """One proof per row, as a run of whole numbers and a run of floats.

    Row `i` owns `steps[step_starts[i]:step_starts[i + 1]]`, and likewise its weights. Only the
    checker for `method` knows what they mean, and it trusts none of it. The exception is an
    `enumeration_proof`, which any row may have, and which needs no method.
    """

    method: str  # empty if the model was not read
    fingerprint: str  # of the model that was measured
    step_starts: np.ndarray  # int64, one more than there are rows
    steps: np.ndarray  # int32
    weight_starts: np.ndarray  # int64, one more than there are rows
    weights: np.ndarray  # float64

    @classmethod
    def gathered(
        cls, method: str, fingerprint: str, proofs: Mapping[int, Proof], rows: int
    ) -> "Certificates":
        """Put together the proofs of those rows that have one."""
        having, ends = sorted(proofs), np.zeros((2, rows + 1), np.int64)
        steps, step_starts, weights, weight_starts = joined(
            [NO_PROOF, *(proofs[k] for k in having)]
        )
        ends[:, np.array(having, int) + 1] = np.diff([step_starts[1:], weight_starts[1:]])
        step_starts, weight_starts = ends.cumsum(axis=1)
        return cls(method, fingerprint, step_starts, steps, weight_starts, weights)

    def by_enumeration(self, rows: np.ndarray) -> np.ndarray:
        """Mark those of these rows that have an `enumeration_proof`."""
        marked = self.step_starts[rows + 1] - self.step_starts[rows] == 2
        marked[marked] = self.steps[self.step_starts[rows[marked]]] == _BY_ENUMERATION
        return marked

    def of(self, rows: np.ndarray) -> list[Proof]:
        """Return the proofs of these rows."""
        if len(self.steps) + len(self.weights) == 0:
            return [NO_PROOF] * len(rows)
        steps = zip(
            self.step_starts[rows].tolist(), self.step_starts[rows + 1].tolist(), strict=True
        )
        weights = zip(
            self.weight_starts[rows].tolist(), self.weight_starts[rows + 1].tolist(), strict=True
        )
        return [
            (self.steps[slice(*a)], self.weights[slice(*b)])
            for a, b in zip(steps, weights, strict=True)
        ]
