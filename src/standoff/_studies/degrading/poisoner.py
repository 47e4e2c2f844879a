"""The state of one search of `degrade`. Each attack offers it sets of poisoning points."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from standoff._domains.rules import Rules
from standoff._run.refits.examples import Examples
from standoff._run.refits.injection import Injection
from standoff._run.refits.trainer import RefitFailed, class_margins
from standoff._studies.surrogates import (
    Neighbourhood,
    Scores,
    Surrogate,
    linear_scores,
)
from standoff._studies.worst_case import Attacker

_SOFTNESS = 0.1  # of the median margin


class OutOfRefits(Exception):
    """The search ends with the best that it has."""


class Poisoner:
    """What the attacks share: the limits, the refits left, and the worst poisoning set so far."""

    def __init__(
        self, injection: Injection, plain: Any, valid: Examples, count: int, refits: int
    ) -> None:
        self.injection, self.plain, self.valid = injection, plain, valid
        self.count, self.left = count, refits
        self.training, self.trainer = injection.training, injection.training.trainer
        self.codes = self.trainer.codes(self.training.examples.y)
        self.random = np.random.default_rng(self.trainer.seed)
        self.best, self.loss, self.method = self.training.examples[:0], -np.inf, "adding nothing"
        self._floor, target = -np.inf, injection.threat.target
        self.target = None if target is None else self.trainer.classes.tolist().index(target)
        self.surrogate = Surrogate(self.training, plain)
        self._encoded_valid = self.surrogate.encoded(valid)
        self.neighbourhood = Neighbourhood.of(self.trainer, plain)
        if not self.training.is_text:
            self.attacker = Attacker(self.training, injection.subject)
            self.attacker.rules = injection.rules = _within(injection.rules, self.attacker.box)

    def copies(self, index: np.ndarray, codes: Any) -> Examples:
        """Return training rows with other labels, brought within the limits."""
        injection, (distinct, places) = self.injection, np.unique(index, return_inverse=True)
        if self.training.is_text:
            return injection.texts([injection.training_words[row] for row in index], codes)
        return injection.rows(injection.space.values(distinct)[places], codes)

    def offer(self, added: Examples, method: str, is_baseline: bool = False) -> float:
        """Refit with a full set of rows, keep it if it is the worst yet, and return its loss.

        The set that is kept makes at least as many mistakes as each baseline. Those come first.
        """
        self._spend()
        surrogate = self.surrogate
        try:
            refit = surrogate.trainer.refit(surrogate.examples + surrogate.encoded(added))
            mistakes, near_mistakes = self._errors(refit)
        except RefitFailed:
            return -np.inf
        # A few mistakes more or less are luck, which does not carry over to unseen rows.
        loss = (mistakes + 3 * near_mistakes) / 4
        if mistakes > self._floor if is_baseline else mistakes >= self._floor and loss > self.loss:
            self.best, self.loss, self.method = added, loss, method
            self._floor = mistakes if is_baseline else self._floor
        return loss

    def _errors(self, refit: Any) -> tuple[float, float]:
        """Return the share of mistakes on the validation rows, and a smooth version of it."""
        trainer, valid = self.surrogate.trainer, self._encoded_valid
        labels, codes = trainer.codes(trainer.labels(refit, valid.X)), trainer.codes(valid.y)
        wrong, scores = labels != codes, trainer.scores(refit, valid.X)
        if self.target is None:
            margins = class_margins(scores, codes)[0]
        else:
            wrong &= labels == self.target
            margins = -class_margins(scores, np.full(len(codes), self.target))[0]
        unit = _SOFTNESS * np.median(abs(margins)) + 1e-300
        return float(wrong.mean()), float(np.mean(expit(-margins / unit) * (codes != self.target)))

    def refit(self, added: Examples) -> Any:
        """Return a real refit with some rows, or None."""
        self._spend()
        try:
            return self.trainer.refit(self.training.examples + added)
        except RefitFailed:
            return None

    @cached_property
    def is_linear(self) -> bool:
        return self.linear_scores(self.plain) is not None

    def linear_scores(self, model: Any) -> Scores | None:
        return linear_scores(self.trainer.classifier(model), self.injection.subject)

    def _spend(self) -> None:
        if self.left <= 0 and len(self.best):
            raise OutOfRefits
        self.left -= 1


def _within(rules: Rules, box: np.ndarray) -> Rules:
    """Close the open sides of the rules at the range of the training rows."""
    least = np.where(rules.integer, np.ceil(box[0]), box[0])
    most = np.where(rules.integer, np.floor(box[1]), box[1])
    low = np.where(np.isfinite(rules.low), rules.low, np.minimum(least, rules.high))
    high = np.where(np.isfinite(rules.high), rules.high, np.maximum(most, low))
    return replace(rules, low=low, high=high)
