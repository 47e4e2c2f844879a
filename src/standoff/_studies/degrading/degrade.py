"""`degrade`: try each attack that suits the model, and keep the rows that hurt most."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from standoff._core.options import checked_allowance, checked_share
from standoff._core.threat import Threat
from standoff._run.refits.injection import Injection, require_rules_for_new_rows
from standoff._run.refits.trainer import Fit
from standoff._run.refits.training import Training
from standoff._studies.degrading import attacks
from standoff._studies.degrading.min_max import min_max
from standoff._studies.degrading.poisoner import OutOfRefits, Poisoner
from standoff._studies.degrading.subpopulations import subpopulations

_REFIT_TOLERANCE = 0.35


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Degradation:
    """The added rows, and the accuracy on the validation rows of real refits without and with them.

    `method` names the attack that hurt most, and `refits` were made in all.
    """

    X_added: Any
    y_added: Any
    accuracy_before: float
    accuracy_after: float
    method: str
    refits: int
    note: str

    def __repr__(self) -> str:
        return (
            f"{len(self.y_added):,} added rows take accuracy from {self.accuracy_before:.1%} to "
            f"{self.accuracy_after:.1%}, by {self.method}\n  {self.refits:,} refits. {self.note}"
        ).rstrip(". ")


def degrade(
    model: Any,
    X_train: Any,
    y_train: Any,
    X_valid: Any,
    y_valid: Any,
    *,
    fraction: float,
    threat: Threat | str | None = None,
    label: Any = None,
    length: float | None = None,
    refits: int = 100,
    fit: Fit | None = None,
    seed: int = 0,
) -> Degradation:
    """Add training rows that lower accuracy on the validation rows as far as we can.

    fraction: how many rows to add, as a share of the training rows, rounded down.
    threat: the added rows keep to its `bounds`, `integer`, `one_hot`, `words` and `repeat`. Where
        it leaves a side open, they keep to that column's range in the training rows. With a
        `target`, only mistakes toward that label are sought.
    label: the only label that added rows may have.
    length: the most words in an added text, or for naive Bayes on counts the greatest sum of an
        added row. By default that of the longest training row.
    refits: the most that the search may try.
    fit: a function `(model, X, y)` that trains an unfitted copy, in place of its own `fit`.
    seed: for the search, and for every refit where the model has no seed of its own.
    """
    fraction, refits = checked_share("fraction", fraction), checked_allowance("refits", refits)
    require_rules_for_new_rows(threat)
    training = Training(model, X_train, y_train, fit, seed)
    trainer, valid = training.trainer, training.held_out(X_valid, y_valid)
    injection = Injection(training, threat, label, length)
    plain = training.plain_refit(_REFIT_TOLERANCE)
    before, count = trainer.accuracy(plain, valid), int(fraction * len(training.examples) + 1e-9)
    poisoner = Poisoner(injection, plain, valid, count, refits)
    own = [attacks.dictionary_attack] if training.is_text else [subpopulations, min_max]
    order = attacks.random_labels, *own, attacks.greedy_placement, attacks.label_flipping
    with suppress(OutOfRefits):
        for attack in order if count else ():
            attack(poisoner)
    added = poisoner.best
    after = trainer.accuracy(trainer.refit(training.examples + added), valid) if count else before
    X_added, y_added = trainer.as_passed(added)
    return Degradation(
        X_added=X_added,
        y_added=y_added,
        accuracy_before=before,
        accuracy_after=after,
        method=poisoner.method,
        refits=trainer.refits + poisoner.surrogate.refits,
        note=trainer.seed_note,
    )
