"""Which rows a poisoner may inject into the training set, and how to make them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.naive_bayes import ComplementNB, MultinomialNB

from standoff._core.errors import StandoffError, listing
from standoff._core.mail import MailText
from standoff._core.options import checked_size
from standoff._core.threat import Threat
from standoff._domains.table import batches
from standoff._domains.texts import Text, Texts, objects
from standoff._domains.words import edited
from standoff._families.text.read.tokens import first_steps
from standoff._run import inputs
from standoff._run.refits.examples import Examples, row_count
from standoff._run.refits.training import Training

_RELATIVE_RULES: dict[str, Any] = {
    name: getattr(Threat(), name)
    for name in (
        *("frozen", "only", "max_changes", "increase_only", "decrease_only", "ordered"),
        *("scale", "cost", "missing"),
    )
}


def require_rules_for_new_rows(threat: Threat | str | None) -> None:
    """Refuse a rule that would do nothing to the rows that a poisoner adds."""
    for name, default in (_RELATIVE_RULES | {"substitute": None, "typos": False}).items():
        if getattr(threat, name, default) != default:
            raise StandoffError(
                f"{name} compares a row with its original, but added rows have none. Drop it from "
                "the threat. To limit what added rows hold, use bounds."
            )
    for name in ("rules", "linked", "allowed"):
        if getattr(threat, name, None):
            raise StandoffError(
                f"{name} is for measure and harden, and added rows would not keep to it. Drop it."
            )
    require_no_step(threat)


def require_no_step(threat: Threat | str | None) -> None:
    if getattr(threat, "step", None) is not None:
        raise StandoffError(
            "step is for measure and harden. Drop it; or scale the rows so that a step is 1, and "
            "give integer=True."
        )


class Injection:
    """The limits on added rows. Its `space` holds the training rows, and then `more` rows.

    `allowed` holds the positions of the classes that they may have. `length` caps the words of a
    text, or the sum of a row of counts. Elsewhere it is None.
    """

    def __init__(
        self,
        training: Training,
        threat: Threat | str | None,
        label: Any,
        length: float | None,
        more: Any = None,
    ) -> None:
        self.training, classes = training, training.classes.tolist()
        if label is not None and (np.ndim(label) or label not in classes):
            raise StandoffError(
                f"label is {label!r}, which is not one of the model's classes. "
                f"Choose from {listing(training.classes)}."
            )
        self.allowed = np.array(range(len(classes)) if label is None else [classes.index(label)])
        threat = replace(threat, **_RELATIVE_RULES) if isinstance(threat, Threat) else threat
        self.subject = subject = training.subject(threat, more)
        self.space, self.rules, self.threat = subject.space, subject.rules, subject.threat
        inputs.require_class(self.threat.target, training.classes)
        counts = type(training.model) in (MultinomialNB, ComplementNB)
        self.length: Any = None
        if training.is_text or counts:
            self.length = self._longest() if length is None else checked_size("length", length)
            self.length = int(self.length) if training.is_text else self.length
        elif length is not None:
            raise StandoffError(
                "length is for texts, and for naive Bayes on rows of counts. Limit other rows "
                "with the threat's bounds."
            )

    def _longest(self) -> float:
        if self.training.is_text:
            return max(map(len, self.training_words))
        return float(self._totals(self.training.examples.X).max())

    @staticmethod
    def _totals(X: Any) -> np.ndarray:
        return np.asarray((X if sparse.issparse(X) else np.asarray(X)).sum(1, float)).ravel()

    def words(self, X: Any) -> list[list[str]]:
        """Return the words of each text, as the model cuts them. Those of mail include headers."""
        texts = Texts(X, vectoriser=self.space.vectoriser)
        parses = any(type(step) is MailText for step in first_steps(self.training.model))
        read = MailText().transform(texts.cells) if parses else texts.bodies
        return [self.rules.tokeniser.words(text) for text in read]

    @cached_property
    def training_words(self) -> list[list[str]]:
        return self.words(self.training.examples.X)

    def usable(self, words: list[str]) -> list[str]:
        """Return as many of these words as one added text may hold."""
        listed = self.rules.listed
        words = words if listed is None else [word for word in words if word in listed]
        return (words if self.threat.repeat else list(dict.fromkeys(words)))[: self.length]

    def texts(
        self, messages: list[list[str]], codes: Any, like: int = 0, endings: Sequence[str] = ()
    ) -> Examples:
        """Make texts of these words and endings. Any other columns are those of the row `like`."""
        start = "\n" * self.threat.mail  # a message with no headers
        parts = zip(messages, endings or [""] * len(messages), strict=True)
        bodies = objects(
            [Text(start + edited("", self.usable(words)) + end) for words, end in parts]
        )
        plain = Texts(self.space.data, vectoriser=self.space.vectoriser)
        return self._labelled(plain.rebuild(bodies, np.full(len(bodies), like)), codes)

    def rows(self, points: np.ndarray, codes: Any, like: int = 0) -> Examples:
        """Make the allowed rows nearest to these coordinates."""
        X = self.space.rebuild(self.nearest(points), np.full(len(points), like))
        return self._labelled(X, codes)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        rules = self.rules
        points = rules.allowed(points, rules.low[None], rules.high[None])
        if self.length is not None:
            points = points.clip(0)
            excess = np.maximum(points.sum(axis=1, keepdims=True) / max(self.length, 1e-300), 1)
            points = np.where(excess > 1, points / excess * (1 - 1e-6), points)
            points = np.where(rules.integer, np.floor(points), points)
        return points

    def _labelled(self, X: Any, codes: Any) -> Examples:
        y = self.training.classes[np.broadcast_to(codes, row_count(X))]
        return Examples(X, y.astype(self.training.examples.y.dtype))

    def admits(self, added: Examples) -> bool:
        """Say whether added rows obey every limit."""
        if len(added) == 0:
            return True
        if not np.isin(self.training.trainer.codes(added.y), self.allowed).all():
            return False
        if self.training.is_text:
            return all(self.usable(words) == words for words in self.words(added.X))
        rules, table = self.rules, self.subject.witnesses(added.X)
        for index in batches(np.arange(len(added)), self.space.width):
            points = self.space.values(index, table)
            inside = (points >= rules.low) & (points <= rules.high) & ~rules.misfits(points)
            inside[:, rules.nullable] |= points[:, rules.flags] == 1
            if not inside.all():
                return False
        return self.length is None or bool((self._totals(added.X) <= self.length).all())
