"""`sanitize`: reject the training rows that have a negative impact on trusted rows.

This follows RONI (Nelson and others, 2008). But poisoning points mask each other, so leaving out
one at a time shows nothing. Instead half of the trusted rows rank the training rows by suspicion,
and the other half evaluate refits without the most suspect ones; then the halves change places.
Rows of numbers are ranked in several ways, and the refits choose among those too. Rows are rejected
only if that clearly helps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler, maxabs_scale

from standoff._core.options import checked_share
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Fit, RefitFailed, Trainer, class_margins
from standoff._run.refits.training import Training
from standoff._studies.surrogates import Surrogate

_SURE = 2.0  # standard errors
_NEIGHBORS, _TREES, _MOST_CELLS = 10, 50, 1 << 24
_USUAL = 0.98  # the share of the trusted rows whose distance from their class is not odd
_CLEAR_MARGIN = 0.3  # of a forest's votes against a label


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
    sanitizer = _Sanitizer(surrogate, surrogate.encoded(trusted))
    suspect = sanitizer.suspects(most, _standardised(training, trusted))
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
        self._known: dict[bytes, np.ndarray] = {}
        half = self._halved(self.trainer.codes(trusted.y))
        self.sides = [side for side in (half, ~half) if side.any()]

    def _halved(self, codes: np.ndarray) -> np.ndarray:
        order = np.lexsort((self.random.random(len(codes)), codes))
        return np.argsort(order) % 2 == 0

    def suspects(self, most: int, points: np.ndarray | None) -> np.ndarray:
        """points: the standardised training rows and then the trusted ones, if they are at hand."""
        ranks = [self._ranks(self.trusted[~side]) for side in self.sides]
        gains = self._gains(ranks, np.geomspace(1, max(most, 1), 9)[: 9 * most])
        for oddness in self._oddness(points) if points is not None and len(ranks) == 2 else ():
            # These know nothing of the model. So they move only odd rows up, and must clearly win.
            odd = min(float(np.mean([np.sum(own > 0) for own in oddness])), most)
            other_ranks = [
                rankdata(np.where(own > 0, -own, rank), "ordinal")
                for own, rank in zip(oddness, ranks, strict=True)
            ]
            both = min(odd + _fewest_that_do_best(gains), most)
            other = self._gains(other_ranks, np.array([odd / 2, odd, both]))
            if _is_clear(_best(other) - _best(gains)):
                ranks, gains = other_ranks, other
        for _ in range(4):
            tried, count = sorted(gains), _fewest_that_do_best(gains)
            beside = tried[max(tried.index(count) - 1, 0) :][:3] if count else []
            gains |= self._gains(ranks, (count + np.array(beside)) // 2)
        count = _fewest_that_do_best(gains)
        count *= _is_clear(gains[count])
        # A sum of ranks loses the rows that only one half has noticed.
        joint, *others = (self._worst(rank, count) for rank in (np.sum(ranks, axis=0), *ranks))
        best = min(others, key=lambda dropped: self._losses(dropped).mean())
        return best if _is_clear(self._losses(joint) - self._losses(best)) else joint

    def _gains(self, ranks: list[np.ndarray], counts: np.ndarray) -> dict[int, np.ndarray]:
        """Return what each trusted row gains, by the number of training rows that are dropped."""
        base = self._losses(np.zeros(len(self.examples), bool))
        gains = {count: base.copy() for count in sorted({0, *map(round, counts.tolist())})}
        for count, own in gains.items():
            for side, rank in zip(self.sides, ranks, strict=True):
                own[side] -= self._losses(self._worst(rank, count))[side]
        return gains

    def _oddness(self, points: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Yield scores of the training rows for each half to judge. Odd rows score above 0."""
        own, trusted = np.split(points, [len(self.examples)])
        codes, classes = self.trainer.codes(self.trusted.y), len(self.trainer.classes)
        # A far row can inflate a variance, and still lie on its own label's side. So measure from
        # the centre of its class (Steinhardt, Koh and Liang, 2017).
        centres = np.array([np.median(own[self.codes == code], axis=0) for code in range(classes)])
        usual = np.quantile(np.linalg.norm(trusted - centres[codes], axis=1), _USUAL)
        yield [np.linalg.norm(own - centres[self.codes], axis=1) - usual] * 2
        # A model that is often wrong, like naive Bayes, takes hard rows for mislabelled ones.
        against = []
        for side in reversed(self.sides):
            forest = RandomForestClassifier(_TREES, random_state=self.trainer.seed)
            votes = np.zeros((len(own), classes))
            votes[:, np.unique(codes[side])] = forest.fit(trusted[side], codes[side]).predict_proba(
                own
            )
            against.append(-class_margins(votes, self.codes)[0] - _CLEAR_MARGIN)
        yield against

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

    def _losses(self, dropped: np.ndarray) -> np.ndarray:
        """For each trusted row, a mistake counts 1/2, and the Brier score is the other half."""
        if (key := np.packbits(dropped).tobytes()) not in self._known:
            try:
                refit = self.trainer.refit(self.examples[~dropped])
                margins = self.trainer.margins(refit, self.trusted)
                self._known[key] = ((margins <= 0) + expit(-margins) ** 2) / 2
            except RefitFailed:
                self._known[key] = np.ones(len(self.trusted))
        return self._known[key]


def _standardised(training: Training, trusted: Examples) -> np.ndarray | None:
    """Return the coordinates of the training rows and the trusted ones, unless they are texts."""
    if training.is_text:
        return None
    space = training.subject(None, trusted.X).space
    if len(space) * space.width > _MOST_CELLS:
        return None
    points = np.nan_to_num(space.values(np.arange(len(space))), posinf=0, neginf=0)
    return StandardScaler().fit_transform(maxabs_scale(points))  # A square might overflow.


def _with_more_neighbors(trainer: Trainer, rows: int) -> Any:
    """One neighbour's vote cannot say how wrong a row looks."""
    model = trainer.blank()
    settings = model.get_params() if hasattr(model, "get_params") else {}
    names = [name for name in settings if name.rpartition("__")[2] == "n_neighbors"]
    count = min(_NEIGHBORS, 1 + rows // 4)
    return model.set_params(**dict.fromkeys(names, count)) if names else model


def _error(gains: np.ndarray) -> float:
    return float(gains.std() / np.sqrt(len(gains)))


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.mean() > _SURE * _error(gains))


def _best(gains: dict[int, np.ndarray]) -> np.ndarray:
    return max(gains.values(), key=np.mean)


def _fewest_that_do_best(gains: dict[int, np.ndarray]) -> int:
    best = _best(gains)
    return min(count for count, own in gains.items() if np.mean(best - own) <= _error(best - own))
