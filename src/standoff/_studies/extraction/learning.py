"""Active learning: ask about inputs on the student's own boundary, where it is least sure."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from standoff._core.errors import StandoffError
from standoff._studies.extraction.rows import Rows
from standoff._studies.extraction.victim import Inputs, Victim
from standoff._studies.extraction.words import Words

_MOST_QUERIES = 50_000  # past this, fitting takes long and gains little
_MOST_CELLS = 1 << 25


def learned(
    victim: Victim, maker: Rows | Words, students: list[Any], unasked: Inputs, real: int, flat: bool
) -> Any:
    """Return the student that agrees best, fitted on all answers.

    unasked: seed rows with no label yet.
    real: how many of the victim's first answers are about seed rows, and not made-up ones.
    flat: the boundary is known to be flat, so many short rounds pay.
    """
    rounds = 16 if flat else 5
    most = min(victim.left, _MOST_QUERIES, _MOST_CELLS // maker.space.width)
    is_real = np.arange(len(victim.answers)) < real
    for turn in range(rounds):
        count = min(victim.left, most * (turn + 1) // rounds - most * turn // rounds)
        if count == 0:
            continue
        guide = _fitted(students[0], victim, maker, slice(None))
        seeds = unasked[: count // 2]
        if len(unasked) > len(seeds):
            unasked = unasked[np.argsort(_sureness(guide, maker.given(unasked)), kind="stable")]
            seeds = unasked[: len(seeds)]
        unasked = unasked[len(seeds) :]
        victim.teach(seeds)
        is_real = np.pad(is_real, (0, len(victim.answers) - len(is_real)), constant_values=True)
        victim.teach(_doubtful(guide, maker, count - len(seeds), 20 if flat else 4, flat))
        is_real = np.pad(is_real, (0, len(victim.answers) - len(is_real)))
    best = students[0]
    if len(students) > 1:
        best = _best(students, victim, maker, is_real)
    return _fitted(best, victim, maker, slice(None))


def _best(students: list[Any], victim: Victim, maker: Rows | Words, is_real: np.ndarray) -> Any:
    """Judge on seed rows, since those are what the copy is for. Made-up ones break ties."""
    judged = maker.random.random(len(is_real)) < np.where(is_real, 0.3, 0.1)
    if not judged.any() or len(np.unique(victim.answers[~judged])) < 2:
        return students[0]
    rows, weights = maker.given(victim.asked[judged]), np.where(is_real, 1, 0.2)[judged]
    truth = victim.predict.classes[victim.answers[judged]]
    return max(
        students,
        key=lambda s: weights @ (_fitted(s, victim, maker, ~judged).predict(rows) == truth),
    )


def _fitted(student: Any, victim: Victim, maker: Rows | Words, places: Any) -> Any:
    rows, labels = maker.given(victim.asked[places]), victim.predict.classes[victim.answers[places]]
    with warnings.catch_warnings():
        # The passes are capped on purpose, and the agreement says how well that went.
        for harmless in (ConvergenceWarning, RuntimeWarning):
            warnings.simplefilter("ignore", harmless)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            return clone(student).fit(rows, labels)
        except (TypeError, ValueError) as error:
            raise StandoffError(
                f"The student cannot learn from {len(labels):,} answers: {error} "
                "Choose another student, or allow more queries."
            ) from None


def _sureness(guide: Any, rows: Any) -> np.ndarray:
    for name in ("decision_function", "predict_proba"):
        if hasattr(guide, name):
            scores = getattr(guide, name)(rows)
            return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]
    return np.zeros(len(guide.predict(rows)))


def _doubtful(guide: Any, maker: Rows | Words, count: int, bits: int, flat: bool) -> Inputs:
    """Return made-up inputs: most on the guide's boundary, and some anywhere, to surprise it."""
    pool = maker.made_up(2 * count + 20)
    if flat:
        pool += maker.scattered(count, 0.3)
    labels = np.asarray(guide.predict(maker.given(pool)))
    first, second = maker.random.integers(len(pool), size=(2, 30 * count))
    apart = np.flatnonzero(labels[first] != labels[second])[: count if flat else 3 * count // 4]
    if len(apart) == 0:
        return pool[:count]
    start, end, own = pool[first[apart]], pool[second[apart]], labels[first[apart]]
    low, high = np.zeros(len(apart)), np.ones(len(apart))
    for _ in range(bits):
        middle = (low + high) / 2
        same = guide.predict(maker.given(maker.between(start, end, middle))) == own
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return maker.between(start, end, maker.random.uniform(low, high)) + pool[: count - len(apart)]
