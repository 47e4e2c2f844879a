"""The proofs that a result carries."""

from dataclasses import dataclass

import numpy as np

Proof = tuple[np.ndarray, np.ndarray]  # steps and weights


@dataclass(frozen=True, eq=False)
class Certificates:
    """One proof per row, as a run of whole numbers and a run of floats.

    Row `i` owns `steps[step_starts[i]:step_starts[i + 1]]`, and likewise its weights. Only the
    checker for `method` knows what they mean, and it trusts none of it.
    """

    method: str  # empty where nothing could be proved
    fingerprint: str  # of the model that was measured
    step_starts: np.ndarray  # int64, one more than there are rows
    steps: np.ndarray  # int32
    weight_starts: np.ndarray  # int64, one more than there are rows
    weights: np.ndarray  # float64

    def of(self, rows: np.ndarray) -> list[Proof]:
        """Return the proofs of these rows."""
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
