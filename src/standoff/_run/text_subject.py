"""A model, some texts and a threat, matched to each other."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.family import AnyForm
from standoff._core.mail import MailText
from standoff._core.threat import WORDS, Threat
from standoff._domains.frames import as_pandas
from standoff._domains.neighbourhood import Neighbourhood
from standoff._domains.table import like_given
from standoff._domains.texts import Text, Texts, holds_texts, objects
from standoff._domains.word_moves import text_neighbourhood
from standoff._domains.words import Tokeniser, WordRules
from standoff._families.text.read.pipeline import read_text
from standoff._families.text.read.tokens import VECTORISERS, first_steps, tokeniser_of
from standoff._run.batch import Batch
from standoff._run.starts import Source
from standoff._run.subject import Faults, Subject
from standoff._run.text_attack import attack_texts
from standoff._search.task import UNKNOWN, Task


def is_about_texts(threat: Any, X: Any) -> bool:
    norm = getattr(threat, "norm", threat)
    if isinstance(norm, str) and norm.lower() == WORDS:
        return True
    if holds_texts(X) and all(isinstance(cell, str | bytes) for cell in list(as_pandas(X))[:100]):
        raise StandoffError(
            f'X holds texts, which have no size in the norm {norm!r}. Pass threat="words". '
            "If they are the categories of one row, pass [X]."
        )
    return False


class TextSubject(Subject[Texts, WordRules]):
    def __init__(self, model: Any, X: Any, threat: Any, threshold: float | None) -> None:
        self.model, self.threshold = model, threshold
        threat, steps = Threat(threat) if isinstance(threat, str) else threat, first_steps(model)
        reads_mail = any(isinstance(step, MailText) for step in steps)
        self.threat = replace(threat, mail=True) if reads_mail else threat
        self.vectoriser = steps[-1] if steps and isinstance(steps[-1], VECTORISERS) else None
        if getattr(self.vectoriser, "input", "content") != "content":
            raise StandoffError(
                "The vectoriser reads files, but words are added to texts. Set its input to "
                '"content", and pass the texts.'
            )
        self.space = Texts(X, "X", self.threat.mail, self.vectoriser)
        try:
            tokeniser = Tokeniser() if self.vectoriser is None else tokeniser_of(self.vectoriser)
        except Unsupported:
            tokeniser = Tokeniser()
        self.rules = WordRules(self.threat, tokeniser)

    def read(self) -> AnyForm:
        if self.band is not None:
            raise Unsupported("a regressor of texts")
        return read_text(self.model, self.rules, self.threat, self.threshold)

    def as_given(self, points: np.ndarray, owners: np.ndarray) -> Any:
        texts, points = self.space, points if points.ndim == 1 else self.space.values(owners)
        # A vectoriser that is given a DataFrame reads the names of its columns.
        is_bare = hasattr(self.model, "steps") and not hasattr(self.model, "feature_names_in_")
        if isinstance(texts.data, pd.DataFrame) and texts.data.shape[1] == 1 and is_bare:
            return texts.decoded(points, owners)
        return like_given(texts.rebuild(points, owners), texts.given)

    def project(self, task: Task[WordRules], points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """No text can be rounded to an allowed one. One that breaks a rule is infinitely far."""
        return points

    def pinned(self, task: Task[WordRules]) -> np.ndarray:
        return np.zeros(len(task.rows), bool)

    @property
    def is_countable(self) -> bool:
        return self.rules.edits is not None

    def neighbourhoods(self, rows: np.ndarray, most: float) -> Iterable[Neighbourhood | None]:
        if (edits := self.rules.edits) is None:
            return super().neighbourhoods(rows, most)
        return (text_neighbourhood(text, edits, self.rules.append) for text in rows)

    def starts(self, given: Any) -> Source:
        texts = self.space.alike(given, "starts")
        points = objects([Text(body) for body in texts.bodies if body])
        return Source(points, np.full(len(points), UNKNOWN))

    def attack(self, batch: Batch, sources: Callable[[], list[Source]], form: Any) -> None:
        if self.rules.append:
            attack_texts(batch, sources, opaque=form is None)

    def witnesses(self, given: Any) -> Texts:
        return self.space.alike(given)

    def matches(self, witnesses: Texts) -> bool:
        return self.space.matches(witnesses)

    def faults(self, points: np.ndarray, form: Any) -> Faults:
        cause = "cannot be read as mail" if self.threat.mail else "is not a text"
        note = f"The row is missing, or {cause}. Fill it in, or leave it out."
        return {row: (note, False) for row, text in enumerate(points) if text is None}
