"""One batch of rows, from the solver's proposals to brackets that the model has confirmed."""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import MISREAD, Unsupported
from standoff._core.family import Form
from standoff._domains.table import part, sampled, with_part
from standoff._result.result import is_exact, rounding_of
from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN, Brackets, Stop, Task, is_decided, is_flip

_PROBES = 4  # rows whose proofs are put to the model itself
LABELS_COMPARED = 16
_LABELS_TRIED = 64


class Batch:
    """Some of the table's rows, and all that is known of them so far."""

    def __init__(self, task: Task, index: np.ndarray, predict: Predictor) -> None:
        self.task, self.index, self.predict = task, index, predict
        self.known = replace(task.no_brackets(), witness=task.rows)  # witnesses are confirmed
        self.upper = np.full(len(index), np.inf)
        self.witness_labels = np.full(len(index), UNKNOWN)

    def label(self) -> None:
        """Ask the model for every label that is not known."""
        started, new = clock(), np.flatnonzero(self.known.labels == UNKNOWN)
        self.known.labels[new] = self.predict.own_labels(part(self.index, new))
        self.known.seconds += (clock() - started) / len(self.index)

    def solve(self, solver: Any, form: Form) -> None:
        """Solve the rows; again where the label was not as guessed, or the witness refused."""
        known, pinned = self.known, self.task.pinned()
        guessing = form.proves_labels(self.task) and not pinned.any()
        if not guessing:
            self.label()
        if len(form.classes) and (known.labels >= len(form.classes)).any():
            raise Unsupported(MISREAD)
        known.lower[pinned & (known.labels != UNKNOWN)] = np.inf
        rows = np.flatnonzero((guessing | (known.labels != UNKNOWN)) & ~pinned)
        if len(rows) == 0:
            return
        answer = self._proposals(solver, form, rows)
        known.labels[rows] = answer.labels
        # A bound of zero leaves the label in doubt. Those rows ride along with the witnesses, and
        # so do the others, to test the reading that the proofs rest on: all, where that is cheap.
        asked = guessing & ((answer.lower == 0) | self.predict.is_quick)
        asked[sampled(np.arange(len(rows)), LABELS_COMPARED)] = guessing
        refused, labels = self._take(rows, answer, asked)
        differ = (labels != answer.labels[asked]) & (labels != UNKNOWN)
        if (answer.lower[asked][differ] > 0).any():
            raise Unsupported(MISREAD)
        if len(again := rows[asked][differ]):
            refused_again, _ = self._take(again, self._proposals(solver, form, again))
            refused = np.union1d(np.setdiff1d(refused, again), refused_again)
        refused = refused[known.labels[refused] != UNKNOWN]
        if len(refused):
            answer = self._proposals(solver, form, refused, cautious=True)
            # These forms then say that the row itself has another label, beyond any rounding.
            unmoved = answer.found & (answer.witness == self.task.rows[refused]).all(axis=1)
            if form.method in ("linear", "trees") and unmoved.any():
                raise Unsupported(MISREAD)
            self._take(refused, answer)
        shows_labels = self.task.norm in ("l2", "l1", "linf") and self.task.bounds_show_labels
        if shows_labels and not guessing and not getattr(form, "unproven", None):
            unproven = (known.lower[rows] == 0) & (known.stop[rows] != Stop.TIME)
            self._require_no_other_label(solver, form, rows[unproven])

    def _require_no_other_label(self, solver: Any, form: Form, rows: np.ndarray) -> None:
        """These rows seem to be on a boundary. If another label has a margin there, we misread."""
        places, labels = np.nonzero(self.known.labels[rows, None] != np.arange(len(form.classes)))
        some = sampled(np.arange(len(labels)), _LABELS_TRIED)
        task = replace(
            self._task(rows[:0]),
            rows=self.task.rows[rows[places[some]]],
            labels=labels[some],
            flips=lambda points, of: np.ones(len(of), bool),
            advance=lambda count: None,
        )
        if len(some) and (solver.solve(task).lower > 0).any():
            raise Unsupported(MISREAD)

    def unsettled(self) -> np.ndarray:
        """Return the labelled rows that have no witness, and might."""
        known = self.known
        wanted = (known.labels != UNKNOWN) & (known.labels != self.task.target)
        return np.flatnonzero(
            wanted & np.isinf(self.upper) & np.isfinite(known.lower) & ~self.decided()
        )

    def closed(self) -> np.ndarray:
        def sizes(rows: np.ndarray) -> np.ndarray:
            rules, numbers = self.task.rules, self.predict.space.table.width
            return rounding_of(self.task.rows[rows, :numbers], rules.scale[:numbers], rules.dtype)

        return is_exact(self.known.lower, self.upper, sizes)

    def decided(self) -> np.ndarray:
        return is_decided(self.known.lower, self.upper, self.task.budget)

    def keep_flips(self, rows: np.ndarray, points: np.ndarray, labels: np.ndarray) -> None:
        """Keep these witnesses where they are nearer. The model has given them these labels."""
        sizes = self.task.rules.sizes(part(self.task.rows, rows), points)
        better = np.flatnonzero(sizes < self.upper[rows])
        self.known.witness = with_part(self.known.witness, rows[better], part(points, better))
        self.upper[rows[better]], self.witness_labels[rows[better]] = sizes[better], labels[better]
        if (self.known.lower > self.upper).any():
            raise Unsupported(MISREAD)

    def _task(self, rows: np.ndarray, cautious: bool = False) -> Task:
        return replace(
            self.task,
            rows=part(self.task.rows, rows),
            labels=self.known.labels[rows],
            classes=self.predict.classes,
            cautious=cautious,
            flips=lambda points, of: self._ask(points, rows[of]),
        )

    def _proposals(
        self, solver: Any, form: Form, rows: np.ndarray, cautious: bool = False
    ) -> Brackets:
        answer: Brackets = solver.solve(self._task(rows, cautious))
        return answer

    def _ask(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._flips(self.predict(points, self.index[rows]), self.known.labels[rows])

    def _flips(self, labels: np.ndarray, own: np.ndarray) -> np.ndarray:
        return is_flip(labels, own, self.task.target)

    def _allowed(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        low, high = (side if len(side) == 1 else part(side, rows) for side in self.task.limits)
        return self.task.rules.allowed(points, low, high)

    def _probes(self, rows: np.ndarray, answer: Brackets) -> tuple[np.ndarray, np.ndarray]:
        """Return a few proven rows, and for each a point most of the way to its bound."""
        places = np.flatnonzero(answer.lower > 0)[:_PROBES]
        rows, own, rules = rows[places], self.task.rows[rows[places]], self.task.rules
        changes = np.where(answer.found[places, None], answer.witness[places] - own, 0.0)
        sizes = rules.sizes(own, own + changes)
        shares = np.divide(answer.lower[places], sizes, np.zeros(len(own)), where=sizes > 0)
        points = self._allowed(own + changes * (0.99 * shares.clip(max=1))[:, None], rows)
        inside = rules.sizes(own, points) < answer.lower[places]
        return rows, np.where(inside[:, None], points, own)

    def _take(
        self, rows: np.ndarray, answer: Brackets, asked: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep what is better in an answer, after one `predict` of its witnesses and `asked` rows.

        Return the rows whose witness the model refused, and the labels of the asked rows.
        """
        known, task, started = self.known, self.task, clock()
        found = np.flatnonzero(answer.found)
        proposed, asked_rows = rows[found], rows[:0] if asked is None else rows[asked]
        points = self._allowed(part(answer.witness, found), proposed)
        probed, probes = self._probes(rows, answer)
        # Beside changed rows, the asked ones might not be in the caller's own container.
        along = asked_rows if len(asked_rows) and self.predict.space.is_plain else asked_rows[:0]
        owners = self.index[np.concatenate([proposed, probed, along])]
        labels, probe_labels, asked_labels = np.split(
            self.predict([points, probes, part(task.rows, along)], owners),
            [len(proposed), len(proposed) + len(probed)],
        )
        if len(along) < len(asked_rows):
            asked_labels = self.predict.own_labels(self.index[asked_rows])
        known.labels[asked_rows] = asked_labels
        flipped = self._flips(labels, known.labels[proposed])
        hits = np.flatnonzero(flipped)
        self.keep_flips(proposed[hits], part(points, hits), labels[hits])
        self._take_bounds(rows, answer)
        known.stop[rows] = answer.stop
        known.seconds[rows] += answer.seconds + (clock() - started) / len(rows)
        if (known.lower > self.upper).any() or self._flips(
            probe_labels, known.labels[probed]
        ).any():
            raise Unsupported(MISREAD)
        return proposed[~flipped], asked_labels

    def _take_bounds(self, rows: np.ndarray, answer: Brackets) -> None:
        known = self.known
        is_higher = answer.lower > known.lower[rows]
        raised = rows[is_higher]
        known.lower[raised] = answer.lower[is_higher]
        known.certified[raised] = answer.certified[is_higher]
        for row in raised.tolist() if known.proofs else ():
            known.proofs.pop(row, None)
        for place, proof in answer.proofs.items():
            if is_higher[place]:
                known.proofs[int(rows[place])] = proof
