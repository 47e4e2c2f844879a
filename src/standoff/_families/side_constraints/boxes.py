"""The tree of boxes that a search has made, and the certificate that it amounts to."""

from dataclasses import dataclass, field

import numpy as np

from standoff._families.side_constraints.problem import BOUND, EMPTY, SPLIT, split
from standoff._search.certificates import Proof, joined


@dataclass(eq=False)
class Box:
    """Its bounds are costs, under which it holds no allowed flip."""

    ends: np.ndarray  # the lower and the upper, as its branches left them
    inherited: float = 0.0  # the best bound of a box that holds it
    proven: float = 0.0  # its own
    proof: Proof | None = None  # of that, unless it was too long to keep
    tries: int = 0
    is_unfinished: bool = False  # the last try ran out of time
    branch: tuple[int, float] = (0, 0.0)
    parts: list["Box"] = field(default_factory=list)

    def divide(self, k: int, threshold: float) -> None:
        self.branch, inherited = (k, threshold), max(self.inherited, self.proven)
        self.parts = [Box(part, inherited) for part in split(self.ends, k, threshold)]

    def mark_empty(self, reach: float, multipliers: np.ndarray) -> None:
        rules, self.proven = np.flatnonzero(multipliers), reach
        self.proof = np.append([EMPTY, len(rules)], rules), np.append(reach, multipliers[rules])

    def mark_bounded(
        self, reach: float, multipliers: np.ndarray, offset: float, tilted: float, own: Proof | None
    ) -> None:
        """Keep the trees' proof for a tilted cost, if that is the best so far."""
        if (proven := min(reach, offset + tilted)) > self.proven:
            rules, self.proven = np.flatnonzero(multipliers), proven
            self.proof = own and (
                np.concatenate([[BOUND, len(rules)], rules, [len(own[0])], own[0]]),
                np.concatenate([[reach], multipliers[rules], [tilted], own[1]]),
            )

    def bound(self) -> float:
        """Return the best that its own proof, or those of its parts, can show."""
        boxes, best = [self], dict[Box, float]()
        for box in boxes:
            boxes += box.parts
        for box in reversed(boxes):
            best[box] = max(box.proven, min((best[part] for part in box.parts), default=0.0))
        return best[self]

    def certificate(self, bound: float) -> Proof | None:
        proofs, waiting = [], [self]
        while waiting:
            if (box := waiting.pop()).proven < bound:
                proofs.append((np.array([SPLIT, box.branch[0]]), np.array([box.branch[1]])))
                waiting += box.parts[::-1]
            elif box.proof is None:
                return None
            else:
                proofs.append(box.proof)
        steps, _, weights, _ = joined(proofs)
        return steps, weights
