"""What the attacks of `degrade` share: the limits, the refits, and the worst rows so far."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from standoff._run.refits.examples import Examples
from standoff._run.refits.planting import Plot
from standoff._run.refits.trainer import RefitFailed
from standoff._studies.drafts import Drafts
from standoff._studies.worst import Attacker


class OutOfRefits(Exception):
    """The search ends with the best that it has."""


class Campaign:
    def __init__(self, plot: Plot, plain: Any, valid: Examples, count: int, refits: int) -> None:
        self.plot, self.plain, self.valid, self.count, self.left = plot, plain, valid, count, refits
        self.training, self.trainer = plot.training, plot.training.trainer
        self.codes = self.trainer.codes(self.training.examples.y)
        self.random = np.random.default_rng(self.trainer.seed)
        self.best, self.harm, self.method = self.training.examples[:0], -np.inf, "adding nothing"
        self.drafts = Drafts(self.training, plain)
        self._encoded_valid = self.drafts.encoded(valid)
        if not self.training.is_text:
            self.attacker = Attacker(self.training, plot.subject)
            self.attacker.rules = plot.rules = _within(plot.rules, self.attacker.box)

    def copies(self, index: np.ndarray, codes: Any) -> Examples:
        """Return training rows with other labels, brought within the limits."""
        plot, (distinct, places) = self.plot, np.unique(index, return_inverse=True)
        if self.training.is_text:
            return plot.texts([plot.training_words[row] for row in index], codes)
        return plot.rows(plot.space.values(distinct)[places], codes)

    def offer(self, added: Examples, method: str) -> float:
        """Refit with a full set of rows, keep it if it is the worst yet, and return its harm."""
        self._spend()
        drafts, valid = self.drafts, self._encoded_valid
        try:
            refit = drafts.trainer.refit(drafts.examples + drafts.encoded(added))
            labels, target = drafts.trainer.labels(refit, valid.X), self.plot.threat.target
            mistakes = np.mean((labels != valid.y) & (target is None or labels == target))
            # Among sets that do equal harm, prefer the one that leaves the model least sure.
            harm = mistakes + expit(-drafts.trainer.margins(refit, valid)).mean() / len(valid)
        except RefitFailed:
            return -np.inf
        if harm > self.harm:
            self.best, self.harm, self.method = added, harm, method
        return float(harm)

    def refit(self, added: Examples) -> Any:
        """Return a real refit with some rows, or None."""
        self._spend()
        return self.training.refit_with(added)

    def _spend(self) -> None:
        if self.left <= 0 and len(self.best):
            raise OutOfRefits
        self.left -= 1


def _within(rules: Any, box: np.ndarray) -> Any:
    """Close the open sides of the rules at the range of the training rows."""
    least = np.where(rules.integer, np.ceil(box[0]), box[0])
    most = np.where(rules.integer, np.floor(box[1]), box[1])
    low = np.where(np.isfinite(rules.low), rules.low, np.minimum(least, rules.high))
    return replace(
        rules, low=low, high=np.where(np.isfinite(rules.high), rules.high, np.maximum(most, low))
    )
