"""`poison`: a proven least number of added rows, and a search for rows that really flip."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import plain
from standoff._core.labels import with_label
from standoff._core.options import checked_count
from standoff._core.partition_ensemble import PartitionEnsemble
from standoff._core.threat import Threat
from standoff._families.names import model_in_words
from standoff._result.naming import Naming
from standoff._result.origin import Origin, now
from standoff._result.poisoning import Poisoning
from standoff._run import inputs
from standoff._run.progress import Progress
from standoff._run.refits.bounds import Bound, Targets
from standoff._run.refits.examples import Examples, row_count
from standoff._run.refits.injection import Injection, require_rules_for_new_rows
from standoff._run.refits.trainer import Fit, RefitFailed
from standoff._run.refits.training import Training
from standoff._search.certificates import Certificates
from standoff._studies.poisoning.candidates import Candidate, Candidates


def poison(
    model: Any,
    X_train: Any,
    y_train: Any,
    X: Any,
    y: Any = None,
    *,
    threat: Threat | str | None = None,
    label: Any = None,
    length: float | None = None,
    budget: int | None = None,
    ids: Any = None,
    by: Any = None,
    refits: int = 40,
    fit: Fit | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Poisoning:
    """Bracket, for each row of `X`, the fewest added training rows that flip its label.

    `witness[i]` is `(X_added, y_added)`. A clone that is fitted on the training rows, followed by
    those, flips row `i`.

    y: true labels. They only mark wrong rows as broken.
    threat: the added rows keep to its `bounds`, `integer`, `one_hot`, `words` and `repeat`. With a
        `target`, only flips to that label count.
    label: the only label that added rows may have.
    length: the most words in an added text, or for naive Bayes on counts the greatest sum of an
        added row. By default that of the longest training row.
    budget: the most rows to try adding. By default as many as there are training rows.
    ids, by: as for `measure`.
    refits: the most refits for each row of `X`. With 0, only the lower bounds are worked out.
    fit: a function `(model, X, y)` that trains an unfitted copy, in place of its own `fit`.
    seed: for every refit, where the model has no seed of its own.
    """
    require_rules_for_new_rows(threat)
    training = Training(model, X_train, y_train, fit, seed)
    rows = training.alike(X, "X")
    count, refits = row_count(rows), checked_count("refits", refits, 0)
    most = len(training.examples) if budget is None else checked_count("budget", budget, 0)
    truth = inputs.true_labels(y, count, training.classes)
    naming = Naming.checked(ids, by, X, count)
    injection = Injection(training, threat, label, length, rows)
    targets = Targets(injection, rows)
    candidates, searches = Candidates(targets), []
    with Progress(count, progress) as bar:
        for row in range(count):
            searches.append(_Search(targets, row, most, refits))
            searches[-1].run(candidates)
            bar.advance(1)
    outcomes = [search.outcome(budget is not None) for search in searches]
    lower, none = np.array([s.bound.rows for s in searches], float), np.zeros(count + 1, np.int64)
    return Poisoning(
        lower=lower,
        upper=np.array([search.upper for search in searches], float),
        witness=[training.trainer.as_passed(search.witness) for search in searches],
        label=_spelled(targets.labels, training.classes),
        witness_label=_spelled([search.witness_label for search in searches], training.classes),
        evidence=np.where(lower > 0, "certificate", "none").astype(object),
        status=np.array([status for status, _ in outcomes], object),
        note=np.array([note for _, note in outcomes], object),
        X=rows.copy(),
        y=truth,
        ids=naming.ids,
        groups=naming.groups,
        threat=injection.threat,
        seconds=np.array([search.seconds for search in searches]),
        queries=np.array([search.refits for search in searches]),
        planted_label=plain(label),
        length=injection.length,
        seed=training.trainer.seed,
        _origin=Origin(
            model=model_in_words(model), date=now(), budget=budget, seed=training.trainer.seed
        ),
        _certificates=Certificates("", "", none, np.empty(0, np.int32), none, np.empty(0)),
    )


def _spelled(labels: list[Any], classes: np.ndarray) -> np.ndarray:
    for label in set(labels) - set(classes.tolist()):
        classes = with_label(classes, label)
    return classes[[*map(classes.tolist().index, labels)]]


class _Search:
    """One row's search. Each try is a real refit, so whatever flips the row is confirmed."""

    def __init__(self, targets: Targets, row: int, most: int, most_refits: int) -> None:
        self.targets, self.row, self.most, self.most_refits = targets, row, most, most_refits
        self.training = targets.injection.training
        self.upper, self.witness = np.inf, self.training.examples[:0]
        self.witness_label, self.bound = targets.labels[row], Bound()
        self.refits, self.seconds = 0, 0.0

    def run(self, candidates: Candidates) -> None:
        started, targets, row = clock(), self.targets, self.row
        self.bound = targets.bound(row)
        if self.bound.rows == 0 and row not in targets.refusals:
            self.upper, self.witness_label = 0, targets.plain_labels[row]
        elif 0 < self.bound.rows <= self.most and self.most_refits:
            if type(targets.plain) is PartitionEnsemble:
                self._confirm(candidates.against_partitions(row, self.bound))
            else:
                self._try(candidates.of(row, self.bound))
        self.seconds = clock() - started

    def _try(self, candidates: Iterable[Candidate]) -> None:
        """Step up from the bound with the first candidate. Each later one must do better."""
        lower, most = int(self.bound.rows), self.most
        for place, candidate in enumerate(candidates):
            failed, step = lower - 1, 1
            if place == 0:
                while failed < most and not self._flips(candidate, min(failed + step, most)):
                    failed, step = failed + step, step * 3 if failed >= lower else 1
            elif not self._flips(candidate, int(min(self.upper - 1, most))):
                continue
            while failed + 1 < self.upper < np.inf:
                count = int(min((failed + self.upper) // 2, np.sqrt((failed + 2) * self.upper)))
                count = min(max(count, failed + 1), int(self.upper) - 1)
                failed = failed if self._flips(candidate, count) else count
            if self.upper <= lower or self.refits >= self.most_refits:
                return

    def _confirm(self, searches: Iterable[Callable[[int], Examples | None]]) -> None:
        """These searches choose their own number of rows. Each later one must do better."""
        for search in searches:
            if added := search(int(min(self.upper - 1, self.most))):
                self._flips_with(added)
            if self.upper <= self.bound.rows or self.refits >= self.most_refits:
                return

    def _flips(self, candidate: Candidate, count: int) -> bool:
        return self.refits < self.most_refits and self._flips_with(candidate(count))

    def _flips_with(self, added: Examples) -> bool:
        if not self.targets.injection.admits(added):
            return False
        self.refits += 1
        try:
            label = self.targets.label_after(self.row, added)
        except RefitFailed:
            return False
        if flips := self.targets.is_flip(self.row, label):
            self.upper, self.witness, self.witness_label = len(added), added, label
        return flips

    def outcome(self, has_budget: bool) -> tuple[str, str]:
        """Return the status, and the same in words."""
        lower, targets = self.bound.rows, self.targets
        if self.row in targets.refusals:
            return "fault", f"The model refused this row. {targets.refusals[self.row]}"
        if lower == np.inf:
            at_target = targets.labels[self.row] == targets.target
            cause = "The row has the target label already." if at_target else ""
            return "closed", cause or "No allowed rows flip this row."
        if lower == self.upper:
            status, note = "closed", "A refit with nothing added flips this row." * (lower == 0)
        elif has_budget and lower > self.most:
            status, note = "decided", "Safe at the budget."
        elif cause := self.bound.unsupported:
            status = "unsupported"
            note = f"Only one row is proven, since standoff cannot reason about {cause}."
        elif self.refits >= self.most_refits:
            status, note = "limit", "The refits ran out. More may find a smaller witness."
        elif lower > self.most:
            status, note = "limit", "It takes more rows than the training set has. Raise budget."
        else:
            status, note = "limit", "The search ended, but ties or limits keep the bracket open."
        return status, f"{note} {self.training.trainer.seed_note}".strip()
