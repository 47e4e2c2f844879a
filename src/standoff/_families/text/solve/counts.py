"""Texts for any solver of tables: solve for integer counts under L1, then spell the witness."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from standoff._core.family import Form, Solver
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._domains.texts import Text, bodies_of, objects
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.allowed_range import AllowedRange, CountBox, CountTable, least_words
from standoff._families.text.form import WordCounts
from standoff._families.text.solve.spelling import Speller
from standoff._search.certificates import NO_PROOF
from standoff._search.task import Brackets, Task


class CountSolver:
    def __init__(
        self,
        solver_of: Callable[[Form, Rules, Workers], Solver],
        form: WordCounts,
        rules: WordRules,
        workers: Workers,
    ) -> None:
        self.form, self.table = form, CountTable(AllowedRange(form.bag, rules))
        self.solver = solver_of(form.classifier, self.table.rules, workers)

    def solve(self, task: Task[WordRules]) -> Brackets:
        found = replace(task.no_brackets(), witness=task.rows.copy())
        self.speller = Speller(self.table.allowed, bodies_of(task.rows[:1000]))
        for index, boxes, counted in self.table.tasks(task):
            pinned = counted.pinned()
            found.lower[index[pinned]] = np.inf
            if len(free := np.flatnonzero(~pinned)):
                part = counted.part(free) if pinned.any() else counted
                self._solve_part(task, index[free], [boxes[k] for k in free], part, found)
        return found

    def _solve_part(
        self,
        task: Task[WordRules],
        index: np.ndarray,
        boxes: list[CountBox],
        counted: Task,
        found: Brackets,
    ) -> None:
        def edited(points: np.ndarray, of: np.ndarray) -> np.ndarray:
            rows, deltas = task.rows[index[of]], points - counted.rows[of]
            return objects([*map(self._edited, rows, [boxes[k] for k in of], deltas)])

        def flips(points: np.ndarray, of: np.ndarray) -> np.ndarray:
            assert task.flips is not None
            return task.flips(edited(points, of), index[of])

        answer = self.solver.solve(replace(counted, flips=flips))
        at = np.flatnonzero(answer.found)
        points = counted.rules.allowed(answer.witness[at], *counted.box(at))
        found.witness[index[at]], found.found[index[at]] = edited(points, at), True
        found.lower[index], found.certified[index] = least_words(answer.lower), answer.certified
        found.stop[index], found.seconds[index] = answer.stop, answer.seconds
        for k in np.flatnonzero(answer.certified).tolist():
            steps, weights = answer.proofs.get(k, NO_PROOF)
            found.proofs[int(index[k])] = steps, np.append(answer.lower[k], weights)

    def _edited(self, text: Text, box: CountBox, delta: np.ndarray) -> Text:
        changes = np.rint(np.nan_to_num(delta))
        if self.table.is_binary:
            changes[box.columns] *= box.counts
        if abs(changes).sum() > MOST_WORDS:
            return text
        nonzero = {k: int(changes[k]) for k in np.flatnonzero(changes).tolist()}
        return replace(text, body=self.speller.edited(text.body, nonzero))
