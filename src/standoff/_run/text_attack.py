"""The search by queries for words to append, on the texts that a solver left with no witness."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from standoff._core.clock import clock
from standoff._domains.texts import bodies_of
from standoff._families.text.solve import queries
from standoff._families.text.solve.radius_search import GRACE
from standoff._run.batch import Batch
from standoff._run.oracle import Oracle, answers_differ, is_black_box, mark_faults, repeats_allowed
from standoff._run.starts import Source
from standoff._search.task import UNKNOWN, Stop


def attack_texts(batch: Batch, sources: Callable[[], list[Source]], opaque: bool) -> None:
    """Search for words, label by label. Then ask again about each text and its witness."""
    rows, known = batch.unsettled(), batch.known
    repeats, erratic = repeats_allowed(batch, batch.most, opaque), np.zeros(len(batch.index), bool)
    most = (batch.most - repeats) // (1 if batch.task.rules.edits is None else 2)  # edits come next
    for label in np.unique(known.labels[rows]).tolist():
        words = _candidates(batch, sources(), label)
        _search(batch, rows[known.labels[rows] == label], words, most, opaque)
    started, oracle = clock(), Oracle(batch.task, batch.predict, batch.index, batch.most)
    for points, labels in ((batch.task.rows, known.labels), (known.witness, known.witness_labels)):
        asked = rows[labels[rows] != UNKNOWN]
        erratic |= answers_differ(oracle, asked, points, labels, repeats // 2)
    known.seconds[rows] += (clock() - started) / max(1, len(rows))
    cut_short = known.labels == UNKNOWN
    cut_short[rows] = (np.isinf(known.upper) | erratic)[rows]
    mark_faults(batch, erratic, cut_short)


def _search(batch: Batch, rows: np.ndarray, words: list[str], most: int, opaque: bool) -> None:
    started, task, known = clock(), batch.task_of(rows), batch.known
    free = is_black_box(batch.predict, opaque)
    left = task.timeout - known.seconds[rows] * (not free)
    rules = copy(task.rules)
    rules.delete &= rules.edits is None  # or else deletion is one of those edits
    answer = queries.search(
        # A solver may have spent all the time on its bound, and left no witness.
        replace(task, rules=rules, timeout=left.clip(min(GRACE, task.timeout)).mean()),
        _word_oracle(batch, rows, most, free),
        words,
        [known.hints.get(row, []) for row in rows.tolist()],
        most - 1 - batch.predict.queries[batch.index[rows]],  # one query confirms the witness
    )
    answer.stop = np.where(known.stop[rows] == Stop.FINISHED, answer.stop, known.stop[rows])
    # The rows share what was on no row's clock: ranking words, and a black box's time.
    answer.seconds += (clock() - started - answer.seconds.sum()) / len(rows)
    batch.take(rows, answer)


def _candidates(batch: Batch, sources: list[Source], label: int) -> list[str]:
    """Return the words to try on texts with this label, the likeliest first."""
    (peers, *starts), rules, target = sources, batch.task.rules, batch.task.target
    wanted = peers.labels != label if target == UNKNOWN else peers.labels == target
    words = queries.candidates(
        rules.tokeniser,
        bodies_of(peers.points[peers.labels == label]),
        bodies_of(np.concatenate([*(each.points for each in starts), peers.points[wanted]])),
        getattr(batch.subject.space.vectoriser, "vocabulary_", ()),
    )
    if rules.listed is None:
        return words
    ranked = dict.fromkeys([*(word for word in words if word in rules.listed), *rules.listed])
    return [rules.listed[word] for word in ranked]


def _word_oracle(batch: Batch, rows: np.ndarray, most: int, free: bool) -> queries.Oracle:
    task, flips = replace(batch.task, labels=batch.known.labels), batch.task_of(rows).flips
    scores = Oracle(task, batch.predict, batch.index, most - 1)
    assert flips is not None

    def margins(texts: np.ndarray, of: np.ndarray) -> np.ndarray:
        found = scores.margins(texts, rows[of])
        return np.full(len(of), np.nan) if found is None else np.fmax.reduce(found, axis=1)

    return queries.Oracle(flips, margins if scores.offers_scores() else None, free)
