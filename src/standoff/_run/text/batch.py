"""A batch of texts. Its witnesses are confirmed as any others are; its search is for words."""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._domains.texts import Texts
from standoff._families.text.solve import queries
from standoff._families.text.solve.narrowing import GRACE
from standoff._run.batch import Batch
from standoff._run.searching import Oracle, is_black_box
from standoff._run.starts import Source
from standoff._search.task import UNKNOWN, Brackets, Stop


class TextBatch(Batch):
    _hints: dict[int, list[str]] | None = None

    def search_words(self, peers: Source, starts: Texts | None, most: int, opaque: bool) -> None:
        """Look for witnesses with at most `most` queries a row."""
        unsettled, labels = self.unsettled(), self.known.labels
        free = is_black_box(self.predict, opaque)
        for label in np.unique(labels[unsettled]).tolist():
            started, rows = clock(), unsettled[labels[unsettled] == label]
            task, stop = self._task(rows), self.known.stop[rows]
            left = task.timeout - self.known.seconds[rows] * (not free)
            # One query confirms the witness.
            allowance = most - 1 - self.predict.queries[self.index[rows]]
            answer = queries.search(
                # A solver may have spent all the time on its bound, and left no witness.
                replace(task, timeout=left.clip(min(GRACE, task.timeout)).mean()),
                self._oracle(rows, most, free),
                self._candidates(peers, starts, label),
                [(self._hints or {}).get(row, []) for row in rows.tolist()],
                allowance,
            )
            answer.stop = np.where(stop == Stop.FINISHED, answer.stop, stop)
            # The rows share what was on no row's clock: ranking words, and a black box's time.
            answer.seconds += (clock() - started - answer.seconds.sum()) / len(rows)
            self._take(rows, answer)

    def _proposals(
        self, solver: Any, form: Any, rows: np.ndarray, cautious: bool = False
    ) -> Brackets:
        answer: Any = solver.solve(self._task(rows, cautious))
        hints = {int(rows[place]): words for place, words in getattr(answer, "hints", {}).items()}
        self._hints = (self._hints or {}) | hints
        return answer

    def _probes(self, rows: np.ndarray, answer: Brackets) -> tuple[np.ndarray, np.ndarray]:
        return rows[:0], self.task.rows[:0]

    def _candidates(self, peers: Source, starts: Texts | None, label: int) -> list[str]:
        rules: Any = self.task.rules
        texts: Any = self.predict.space
        labels, bodies = peers.labels, peers.points[:, 0]
        target = self.task.target
        wanted = labels != label if target == UNKNOWN else labels == target
        given = [] if starts is None else [body for body in starts.bodies if body]
        words = queries.candidates(
            rules.tokeniser,
            list(bodies[labels == label]),
            [*given, *bodies[wanted]],
            getattr(texts.vectoriser, "vocabulary_", ()),
        )
        if rules.listed is None:
            return words
        ranked = dict.fromkeys([*(word for word in words if word in rules.listed), *rules.listed])
        return [rules.listed[word] for word in ranked]

    def _oracle(self, rows: np.ndarray, most: int, free: bool) -> queries.Oracle:
        task = replace(self.task, labels=self.known.labels)
        scores = Oracle(task, self.predict, self.index, most - 1)

        def flips(bodies: np.ndarray, of: np.ndarray) -> np.ndarray:
            return self._ask(bodies, rows[of])

        def leads(bodies: np.ndarray, of: np.ndarray) -> np.ndarray:
            found = scores.leads(bodies, rows[of])
            return np.full(len(of), np.nan) if found is None else np.fmax.reduce(found, axis=1)

        return queries.Oracle(flips, leads if scores.offers_scores() else None, free)
