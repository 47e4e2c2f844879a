"""One batch of rows, from a solver's proposals to brackets that the model has confirmed.

No search is trusted. `Batch.confirm` is the one place where a witness is accepted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import MISREAD, Unsupported
from standoff._core.family import AnyForm, Solver
from standoff._domains.table import part, sampled, with_part
from standoff._families.dispatch import is_relaxed
from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN, Brackets, Stop, Task, is_decided, is_flip

if TYPE_CHECKING:
    from standoff._run.subject import AnySubject

LABELS_COMPARED = 16
_LABELS_TRIED, _MANY_STORED = 64, 1 << 17


class Batch:
    """The rows `index` of `X`. Within it, a row is known by its place in the task."""

    def __init__(self, task: Task[Any], index: np.ndarray, predict: Predictor, most: int) -> None:
        """`most` is the number of queries that a black-box attack may bring a row up to."""
        self.task, self.index, self.predict, self.most = task, index, predict, most
        self.subject: AnySubject = predict.subject
        self.known = replace(task.no_brackets(), witness=task.rows)
        self._improves = False  # whether an attack may find a nearer witness than the solver's

    def label(self) -> None:
        """Ask the model for every label that is not known."""
        started, new = clock(), np.flatnonzero(self.known.labels == UNKNOWN)
        self.known.labels[new] = self.predict.own_labels(part(self.index, new))
        self.known.seconds += (clock() - started) / len(self.index)

    def confirm(
        self, rows: np.ndarray, points: np.ndarray, ask: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Project proposed witnesses onto the threat, and keep those that flip and are nearer.

        `ask` gives the model's own labels for the projected points. Mark the points that flip.
        """
        known, points = self.known, self.subject.project(self.task, points, rows)
        labels = ask(points)
        flipped = self._flips(labels, rows)
        hits = np.flatnonzero(flipped)
        rows, points = rows[hits], part(points, hits)
        sizes = self.task.rules.sizes(part(self.task.rows, rows), points)
        nearer = np.flatnonzero(sizes < known.upper[rows])
        known.witness = with_part(known.witness, rows[nearer], part(points, nearer))
        known.upper[rows[nearer]] = sizes[nearer]
        known.witness_labels[rows[nearer]] = labels[hits[nearer]]
        if (known.enumerated & (known.lower > known.upper)).any():  # it kept its label there before
            self.predict.is_erratic = True
            known.withdraw_enumerated()
        self._require(not (known.lower > known.upper).any())
        return flipped

    def solve(self, solver: Solver, form: AnyForm) -> None:
        """Solve the rows; again where the label was not as guessed, or the witness refused.

        Raise `Unsupported` if any answer of the model's contradicts the form.
        """
        known, pinned = self.known, self.subject.pinned(self.task)
        self._improves = form.method == "expressions" or is_relaxed(form, self.task.rules)
        guessing = self.task.held is None and form.proves_labels(self.task) and not pinned.any()
        if not guessing:
            self.label()
        self._require(not (len(form.classes) and (known.labels >= len(form.classes)).any()))
        known.lower[pinned & (known.labels != UNKNOWN)] = np.inf
        rows = np.flatnonzero((guessing | (known.labels != UNKNOWN)) & ~pinned)
        if len(rows) == 0:
            return
        answer = solver.solve(self.task_of(rows))
        known.labels[rows] = answer.labels
        # A bound of zero leaves the label in doubt. Those rows ride along with the witnesses, and
        # so do the others, to test the reading that the proofs rest on: all, where that is cheap.
        stored = getattr(form, "examples", None)  # a plug-in's model does not tell how many it has
        is_cheap = self.predict.is_quick and (stored is None or stored.shape[0] < _MANY_STORED)
        asked = guessing & ((answer.lower == 0) | is_cheap)
        asked[sampled(np.arange(len(rows)), LABELS_COMPARED)] = guessing
        refused = self.take(rows, answer, asked)
        differ = (known.labels[rows] != answer.labels) & (known.labels[rows] != UNKNOWN)
        self._require(not (answer.lower[differ] > 0).any())
        if len(again := rows[differ]):
            refused_again = self.take(again, solver.solve(self.task_of(again)))
            refused = np.union1d(np.setdiff1d(refused, again), refused_again)
        if len(refused := refused[known.labels[refused] != UNKNOWN]):
            answer = solver.solve(replace(self.task_of(refused), cautious=True))
            if form.method in ("linear", "trees"):
                # A witness that is the row says that it has another label, beyond any rounding.
                unmoved = (answer.witness == self.task.rows[refused]).all(axis=1)
                self._require(not (answer.found & unmoved).any())
            self.take(refused, answer)
        shows_labels = self.task.norm in ("l2", "l1", "linf") and self.task.bounds_show_labels
        if shows_labels and not guessing and not getattr(form, "unproven", None):
            unproven = (known.lower[rows] == 0) & ~np.isin(
                known.stop[rows], (Stop.TIME, Stop.DEPTH)
            )
            self._require_no_other_label(solver, form, rows[unproven])

    def take(
        self, rows: np.ndarray, answer: Brackets, asked: np.ndarray | None = None
    ) -> np.ndarray:
        """Keep what is better in an answer. Return the rows whose witness the model refused.

        One `predict` labels its witnesses, some points inside its bounds, and the `asked` rows.
        """
        known, task, started = self.known, self.task, clock()
        found = np.flatnonzero(answer.found)
        proposed, unlabelled = rows[found], rows[:0] if asked is None else rows[asked]
        probed, probes = self.subject.inside_bounds(task, rows, answer)
        # Beside perturbed rows, the asked ones might not be in the caller's own container.
        along = unlabelled if len(unlabelled) and self.subject.space.is_plain else unlabelled[:0]

        def ask(points: np.ndarray) -> np.ndarray:
            owners = self.index[np.concatenate([proposed, probed, along])]
            answers = self.predict([points, probes, part(task.rows, along)], owners)
            labels, inside, own = np.split(answers, np.cumsum([len(proposed), len(probed)]))
            if len(along) < len(unlabelled):
                own = self.predict.own_labels(self.index[unlabelled])
            known.labels[unlabelled] = own
            self._require(not self._flips(inside, probed).any())
            return labels

        flipped = self.confirm(proposed, part(answer.witness, found), ask)
        known.merge(rows, replace(answer, labels=known.labels[rows]))
        known.seconds[rows] += (clock() - started) / len(rows)
        self._require(not (known.lower > known.upper).any())
        return proposed[~flipped]

    def score(self, most: int) -> None:
        """Ask for the model's own scores of the rows and their witnesses, within `most` queries."""
        known, predict, started = self.known, self.predict, clock()
        has_room = (predict.queries[self.index] + 2 <= most) | (self.subject.band is not None)
        rows = np.flatnonzero((known.labels != UNKNOWN) & has_room)
        places = np.flatnonzero(np.isfinite(known.upper[rows]))
        known.scores[rows], known.witness_scores[rows[places]] = predict.reported(
            self.index[rows], known.labels[rows], places, part(known.witness, rows[places])
        )
        known.seconds += (clock() - started) / len(self.index)

    def unsettled(self) -> np.ndarray:
        """Return the labelled rows that have no witness, and might; or might have a nearer one."""
        known = self.known
        wanted = (known.labels != UNKNOWN) & (known.labels != self.task.target)
        is_open = known.upper > 1.01 * known.lower if self._improves else np.isinf(known.upper)
        is_open &= np.isfinite(known.lower) & ~self.decided() & (known.stop < Stop.FAULT)
        return np.flatnonzero(wanted & is_open)

    def decided(self) -> np.ndarray:
        return is_decided(self.known.lower, self.known.upper, self.task.budget)

    def task_of(self, rows: np.ndarray) -> Task[Any]:
        def flips(points: np.ndarray, of: np.ndarray) -> np.ndarray:
            return self._flips(self.predict(points, self.index[rows[of]]), rows[of])

        return replace(
            self.task,
            rows=part(self.task.rows, rows),
            labels=self.known.labels[rows],
            classes=self.predict.classes,
            predictions=self.predict.predictions(self.index[rows]),
            held=None if self.task.held is None else self.task.held[rows],
            flips=flips,
        )

    def _require_no_other_label(self, solver: Solver, form: AnyForm, rows: np.ndarray) -> None:
        """These rows seem to be on a boundary. If another label has a margin there, we misread."""
        places, labels = np.nonzero(self.known.labels[rows, None] != np.arange(len(form.classes)))
        if len(some := sampled(np.arange(len(labels)), _LABELS_TRIED)):
            task = replace(
                self.task_of(rows).part(places[some]),
                labels=labels[some],
                flips=lambda points, of: np.ones(len(of), bool),
                advance=lambda count: None,
            )
            self._require(not (solver.solve(task).lower > 0).any())

    def _flips(self, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return is_flip(labels, self.known.labels[rows], self.task.target)

    @staticmethod
    def _require(agrees: bool) -> None:
        if not agrees:
            raise Unsupported(MISREAD)
