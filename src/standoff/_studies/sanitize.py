"""`sanitize`: reject the training rows that have a negative impact on trusted rows.

This follows RONI (Nelson and others, 2008). But poisoning points mask each other, so leaving out
one at a time shows nothing. Instead half of the trusted rows rank the training rows by suspicion,
and the other half evaluate refits without the most suspect ones; then the halves change places.
Rows are rejected only if that clearly helps.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from standoff._core.options import checked_share
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Fit, RefitFailed, Trainer
from standoff._run.refits.training import Training
from standoff._studies.surrogates import Surrogate

_SURE = 2.0  # standard errors
_NEIGHBORS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sanitization:
    """`suspect` marks the training rows that hurt, and `model` is refitted without them.

    The accuracies are on the trusted rows, which also chose the suspects. `refits` were made.
    """

    suspect: np.ndarray
    model: Any
    accuracy_before: float
    accuracy_after: float
    refits: int
    note: str

    def __repr__(self) -> str:
        return (
            f"{self.suspect.sum():,} of {len(self.suspect):,} training rows are suspect\n"
            f"  accuracy on the trusted rows: {self.accuracy_before:.1%} with them, "
            f"{self.accuracy_after:.1%} without\n  {self.refits:,} refits. {self.note}"
        ).rstrip(". ")


def sanitize(
    model: Any,
    X_train: Any,
    y_train: Any,
    X_valid: Any,
    y_valid: Any,
    *,
    max_fraction: float = 0.25,
    fit: Fit | None = None,
    seed: int = 0,
) -> Sanitization:
    """Flag the training rows that hurt accuracy on trusted rows, and refit without them.

    X_valid, y_valid: rows whose labels are trusted. The new model is not fitted on them.
    max_fraction: the greatest share of the training rows that may be flagged.
    fit: a function `(model, X, y)` that trains an unfitted copy, in place of its own `fit`.
    seed: for the search, and for every refit where the model has no seed of its own.
    """
    training = Training(model, X_train, y_train, fit, seed)
    trainer, examples = training.trainer, training.examples
    most = int(checked_share("max_fraction", max_fraction) * len(examples))
    trusted, plain = training.held_out(X_valid, y_valid), trainer.refit(examples)
    before, surrogate = trainer.accuracy(plain, trusted), Surrogate(training, plain)
    suspect = _Sanitizer(surrogate, surrogate.encoded(trusted)).suspects(most)
    clean = trainer.refit(examples[~suspect]) if suspect.any() else plain
    if (after := trainer.accuracy(clean, trusted)) < before:
        suspect, clean, after = np.zeros_like(suspect), plain, before
    return Sanitization(
        suspect=suspect,
        model=clean,
        accuracy_before=before,
        accuracy_after=after,
        refits=trainer.refits + surrogate.refits,
        note=trainer.seed_note,
    )


class _Sanitizer:
    def __init__(self, surrogate: Surrogate, trusted: Examples) -> None:
        self.trainer, self.examples, self.trusted = surrogate.trainer, surrogate.examples, trusted
        self.codes = self.trainer.codes(self.examples.y)
        self.random = np.random.default_rng(self.trainer.seed)
        self.halves = self._halved(self.trainer.codes(trusted.y))

    def _halved(self, codes: np.ndarray) -> np.ndarray:
        order = np.lexsort((self.random.random(len(codes)), codes))
        return np.argsort(order) % 2 == 0

    def suspects(self, most: int) -> np.ndarray:
        sides = [side for side in (self.halves, ~self.halves) if side.any()]
        ranks = [self._ranks(self.trusted[~side]) for side in sides]
        base = self._losses(np.zeros(len(self.examples), bool), self.trusted)
        gains: dict[int, np.ndarray] = {0: np.zeros(len(base))}

        def evaluate(count: int) -> None:
            gains[count] = base.copy()
            for side, rank in zip(sides, ranks, strict=True):
                gains[count][side] -= self._losses(self._worst(rank, count), self.trusted[side])

        for count in np.unique(np.geomspace(1, max(most, 1), 9).round().astype(int))[: 9 * most]:
            evaluate(int(count))
        for _ in range(4):
            tried, count = sorted(gains), _fewest_that_do_best(gains)
            for other in tried[max(tried.index(count) - 1, 0) :][:3] if count else ():
                if (middle := (count + other) // 2) not in gains:
                    evaluate(middle)
        count = _fewest_that_do_best(gains)
        count *= gains[count].mean() > _SURE * _error(gains[count])
        return self._worst(np.sum(ranks, axis=0), count)

    def _ranks(self, trusted: Examples) -> np.ndarray:
        """Rank the training rows by how wrong they look, first to a model of the trusted rows.

        The rows that pass then help to judge the others.
        """
        examples = self.examples
        margins = self._margins(trusted, examples)
        passed, halves = margins >= min(np.quantile(margins, 0.25), 0), self._halved(self.codes)
        for side in (halves, ~halves):
            reference = trusted + examples[passed & ~side]
            margins[side] = self._margins(reference, examples[side])
        return rankdata(margins, "ordinal")

    def _margins(self, reference: Examples, rows: Examples) -> np.ndarray:
        try:
            blank = _with_more_neighbors(self.trainer, len(reference))
            model = self.trainer.refit(reference, blank)
            return self.trainer.margins(model, rows)
        except RefitFailed:
            return np.zeros(len(rows))

    def _worst(self, ranks: np.ndarray, count: int) -> np.ndarray:
        """Mark so many rows, but never the last of a class."""
        order, marked = np.argsort(ranks, kind="stable"), np.zeros(len(ranks), bool)
        marked[order[:count]] = True
        marked[order[::-1][np.unique(self.codes[order[::-1]], return_index=True)[1]]] = False
        return marked

    def _losses(self, dropped: np.ndarray, trusted: Examples) -> np.ndarray:
        """A mistake counts 1/2, and the Brier score of the margin is the other half."""
        try:
            margins = self.trainer.margins(self.trainer.refit(self.examples[~dropped]), trusted)
        except RefitFailed:
            return np.ones(len(trusted))
        return ((margins <= 0) + expit(-margins) ** 2) / 2


def _with_more_neighbors(trainer: Trainer, rows: int) -> Any:
    """One neighbour's vote cannot say how wrong a row looks."""
    model = trainer.blank()
    settings = model.get_params() if hasattr(model, "get_params") else {}
    names = [name for name in settings if name.rpartition("__")[2] == "n_neighbors"]
    count = min(_NEIGHBORS, 1 + rows // 4)
    return model.set_params(**dict.fromkeys(names, count)) if names else model


def _error(gains: np.ndarray) -> float:
    return float(gains.std() / np.sqrt(len(gains)))


def _fewest_that_do_best(gains: dict[int, np.ndarray]) -> int:
    best = max(gains.values(), key=np.mean)
    return min(count for count, own in gains.items() if np.mean(best - own) <= _error(best - own))
