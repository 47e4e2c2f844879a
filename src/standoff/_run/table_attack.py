"""Black-box attacks on the rows of a table that a solver has left with no witness."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from standoff._core.clock import clock
from standoff._core.family import Form
from standoff._families.blackbox.search import Found, cells_per_row, search
from standoff._families.dispatch import fills_blanks
from standoff._run.batch import Batch
from standoff._run.oracle import Oracle, answers_differ, is_black_box, mark_faults, repeats_allowed
from standoff._run.starts import Source, guessed_starts, main_directions, nearest_starts
from standoff._search.task import UNKNOWN, Stop, Task

# A search ends a hair past the boundary, where the model's rounding can depend on the rest of the
# batch. So a witness is offered a little further out, then as found, then well out.
_STRETCHES = (1 + 2e-5, 1.0, 1.01)
# Values to fill a blank with, in ranges of its column from a typical value, the likeliest first.
_FILLS = np.array([0, 0.25, -0.25, 1, -1, 10, -10, 1e4, -1e4])


def attack_table(batch: Batch, sources: Callable[[], list[Source]], form: Form | None) -> None:
    """Search with every blank fixed. Then, unless the solver has, try filling or blanking one."""
    task, rules = batch.task, batch.task.rules
    if task.rows.shape[1] == 0:
        return
    if rules.least_fill_cost == np.inf or (form is not None and fills_blanks(form)):
        return _attack(batch, sources, batch.most, form is None)
    batch.task = replace(task, rules=rules.with_blanks_fixed())
    kept_back = min(batch.most // 4, len(_FILLS) * len(rules.fillable[0]))
    _attack(batch, sources, batch.most - kept_back, form is None)
    batch.task = task
    _attack_blanks(batch)


def _attack(batch: Batch, sources: Callable[[], list[Source]], most: int, opaque: bool) -> None:
    rows, known, predict = batch.unsettled(), batch.known, batch.predict
    erratic, cut_short = np.zeros(len(batch.index), bool), known.labels == UNKNOWN
    if len(rows):
        given = [source for source in sources() if len(source.labels)]
        given = given or [Source(batch.task.rows[rows], known.labels[rows])]
        attack = _Search(batch, given, main_directions(batch.task.rules, given), most, opaque)
        cells = cells_per_row(batch.task.rows.shape[1], most)
        size = int(np.clip((1 << 22) // max(cells, *(len(s.labels) for s in given)), 1, 256))
        for group in np.array_split(rows, -(-len(rows) // size)):
            if predict.failure is None:
                erratic[group] = attack.run(group)
            cut_short[group] = predict.failure is not None
            batch.task.advance(len(group) * opaque)
    mark_faults(batch, erratic, cut_short)


@dataclass(eq=False)
class _Search:
    batch: Batch
    sources: list[Source]
    basis: np.ndarray | None
    most: int
    opaque: bool

    def run(self, rows: np.ndarray) -> np.ndarray:
        """Search these rows, and keep their witnesses. Mark those with erratic answers."""
        started, batch, known = clock(), self.batch, self.batch.known
        free = is_black_box(batch.predict, self.opaque)
        left = batch.task.timeout - known.seconds[rows] * (not free)
        task = replace(batch.task_of(rows), timeout=left.clip(0).mean())
        if task.norm == "patch":  # few pixels are sought, and the batch measures their square
            task = replace(task, rules=replace(task.rules, norm="l0", image=None), budget=None)
        votes = int(np.clip(self.most // 300, 1, 4)) if self.opaque else 1
        repeats = repeats_allowed(batch, self.most, self.opaque)
        oracle = Oracle(task, batch.predict, batch.index[rows], self.most, free)
        oracle.reserve = repeats + votes * len(_STRETCHES)
        starts = [find(task, self.sources) for find in (guessed_starts, nearest_starts)]
        oracle.deadline = np.inf if free else clock() + task.timeout * len(rows)
        found = search(task, oracle, np.concatenate(starts, axis=1), self.basis, known.lower[rows])
        oracle.deadline = np.inf
        refused, erratic = self._offer(rows, task, oracle, found, votes), np.zeros(len(rows), bool)
        if batch.predict.failure is not None:  # it flipped them once, and cannot be asked again
            batch.confirm(rows[refused], found.points[refused], lambda _: found.labels[refused])
        elif self.opaque:
            erratic = answers_differ(oracle, np.arange(len(rows)), task.rows, task.labels, repeats)
            erratic[refused] = True
        known.stop[rows] = np.where(known.stop[rows] == Stop.FINISHED, found.stop, known.stop[rows])
        known.seconds[rows] += (clock() - started) / len(rows)
        return erratic

    def _offer(
        self, rows: np.ndarray, task: Task, oracle: Oracle, found: Found, votes: int
    ) -> np.ndarray:
        """A witness must get one new label, this many times. Return the places where none does."""
        left = np.flatnonzero(np.isfinite(found.size))

        def ask(points: np.ndarray) -> np.ndarray:
            answers = oracle.flips(points.repeat(votes, 0), left.repeat(votes)).reshape(-1, votes)
            return np.where((answers == answers[:, :1]).all(axis=1), answers[:, 0], UNKNOWN)

        for stretch in _STRETCHES:
            oracle.reserve -= votes
            own, tried = task.rows[left], found.points[left]
            further = task.rules.allowed(tried + (stretch - 1) * (tried - own), *task.box(left))
            budget = np.nan if task.budget is None else task.budget
            overdrawn = (found.size[left] <= budget) & (task.rules.sizes(own, further) > budget)
            points = np.where(overdrawn[:, None], tried, further)
            left = left[~self.batch.confirm(rows[left], points, ask)]
        return left


def _attack_blanks(batch: Batch) -> None:
    """Fill or blank one number, in the cheapest columns first, while the queries last."""
    task, known, predict, started = batch.task, batch.known, batch.predict, clock()
    (numbers, flags), costs = task.rules.fillable, task.rules.costs.blank
    wanted = (known.labels != UNKNOWN) & (known.labels != task.target)
    for at in np.argsort(costs[numbers], kind="stable").tolist():
        number, is_blank = int(numbers[at]), task.rows[:, flags[at]] > 0
        for turn, value in enumerate(_fills(batch, number)):
            going = wanted & (known.upper > costs[number]) & ~batch.decided()
            going &= (is_blank | (turn == 0)) & (predict.queries[batch.index] < batch.most)
            if len(rows := np.flatnonzero(going)) == 0:
                break
            points = task.rows[rows]
            points[:, number], points[:, flags[at]] = value, ~is_blank[rows]
            batch.confirm(rows, points, partial(predict, owners=batch.index[rows], most=batch.most))
    known.seconds += (clock() - started) / len(wanted)


def _fills(batch: Batch, number: int) -> np.ndarray:
    values, rules = batch.subject.space.numbers(number), batch.task.rules
    values = values[np.isfinite(values)]
    spread = (np.ptp(values) if len(values) else 0.0) or rules.scale[number]
    fills = (rules.costs.typical[number] + spread * _FILLS).clip(
        rules.low[number], rules.high[number]
    )
    return fills[np.sort(np.unique(fills, return_index=True)[1])]
