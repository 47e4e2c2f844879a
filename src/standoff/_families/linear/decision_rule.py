"""The rule from scores to a label: an argmax, or a vote among one-vs-one classifiers."""

from dataclasses import dataclass, field

import numpy as np

from standoff._core.roundoff import DOUBLE


@dataclass(frozen=True, eq=False, kw_only=True)
class DecisionRule:
    """The class with most votes wins. Among equals it is the best ranked, and then the first.

    The scores come in this order: one per class, if `ranked`; one per pair of classes; and, if
    there are pairs, one that is always 0. A pair votes for its first class where its score is
    above 0. With no pairs, this is an argmax.
    """

    classes: int
    ranked: bool = True
    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    ties_to_last: bool = False

    @classmethod
    def one_vs_one(cls, classes: int, ranked: bool) -> "DecisionRule":
        """Pair every two classes. They are ranked by their summed scores, if at all."""
        pairs = np.ascontiguousarray(np.column_stack(np.triu_indices(classes, 1)))
        return cls(classes=classes, ranked=ranked, pairs=pairs)

    def scores_from_pairs(self) -> np.ndarray:
        """Return the matrix that turns the pairs' scores into all the scores."""
        count = len(self.pairs)
        sums = np.zeros((self.classes, count))
        sums[self.pairs.T, np.arange(count)] = [[1], [-1]]
        return np.vstack([sums[: self.classes * self.ranked], np.eye(count + 1, count)])

    @property
    def tie_break_error(self) -> float:
        """Times `(1 + |s|)^2`, the margin in a class's summed score `s` that rounding may lose.

        scikit-learn breaks ties by adding `s / (3 (|s| + 1))` to the count of votes.
        """
        return 16 * self.classes * DOUBLE if self.ranked and len(self.pairs) else 0.0

    @property
    def settings(self) -> tuple[object, ...]:
        return self.classes, self.ranked, self.pairs.tolist(), self.ties_to_last

    def winners(self, scores: np.ndarray) -> np.ndarray:
        """Label rows of scores, with no care for rounding."""
        rank = scores[:, : self.classes] if self.ranked else -np.arange(self.classes)[None]
        if len(self.pairs):
            won = np.where(scores[:, -1 - len(self.pairs) : -1] > 0, *self.pairs.T)
            votes = (won[..., None] == np.arange(self.classes)).sum(axis=1)
            rank = np.where(votes == votes.max(axis=1, keepdims=True), rank, -np.inf)
        return rank.argmax(axis=1)
