"""Texts for any solver of tables, by way of their counts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from standoff._core.family import Solver
from standoff._core.workers import Workers
from standoff._domains.texts import bodies_of, objects
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.bag import Leeway, Tally
from standoff._families.text.solve.spelling import Speller
from standoff._families.text.word_counts import CountTable, WordCounts, in_words
from standoff._search.certificates import NO_PROOF
from standoff._search.task import Brackets, Task


class CountSolver:
    def __init__(
        self, solver_of: Callable[..., Solver], form: WordCounts, rules: WordRules, workers: Workers
    ) -> None:
        self.form, self.table = form, CountTable(Leeway(form.bag, rules))
        self.solver = solver_of(form.behind, self.table.rules, workers)

    def solve(self, task: Task) -> Brackets:
        found = replace(task.no_brackets(), witness=task.rows.copy())
        self.speller = Speller(self.table.leeway, bodies_of(task.rows[:1000]))
        for index, tallies, counted in self.table.tasks(task):
            pinned = counted.pinned()
            found.lower[index[pinned]] = np.inf
            if len(free := np.flatnonzero(~pinned)):
                part = counted.part(free) if pinned.any() else counted
                self._solve_part(task, index[free], [tallies[k] for k in free], part, found)
        return found

    def _solve_part(
        self, task: Task, index: np.ndarray, tallies: list[Tally], counted: Task, found: Brackets
    ) -> None:
        def edited(points: np.ndarray, of: np.ndarray) -> np.ndarray:
            rows = task.rows[index[of]]
            return objects(
                [
                    replace(text, body=self._edited(text.body, tallies[k], counted.rows[k], point))
                    for text, point, k in zip(rows, points, of.tolist(), strict=True)
                ]
            )

        def flips(points: np.ndarray, of: np.ndarray) -> np.ndarray:
            assert task.flips is not None
            return task.flips(edited(points, of), index[of])

        answer = self.solver.solve(replace(counted, flips=flips))
        at = np.flatnonzero(answer.found)
        points = counted.rules.allowed(answer.witness[at], *counted.box(at))
        found.witness[index[at]], found.found[index[at]] = edited(points, at), True
        found.lower[index], found.certified[index] = in_words(answer.lower), answer.certified
        found.stop[index], found.seconds[index] = answer.stop, answer.seconds
        for k in np.flatnonzero(answer.certified).tolist():
            steps, weights = answer.proofs.get(k, NO_PROOF)
            found.proofs[int(index[k])] = steps, np.append(answer.lower[k], weights)

    def _edited(self, body: str, tally: Tally, row: np.ndarray, point: np.ndarray) -> str:
        changes = np.rint(np.nan_to_num(point - row))
        if self.table.once:
            changes[tally.places] *= tally.counts
        if abs(changes).sum() > MOST_WORDS:
            return body
        places = np.flatnonzero(changes)
        return self.speller.edited(body, {k: int(changes[k]) for k in places.tolist()})
