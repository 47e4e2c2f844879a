"""`harden`: try each recipe, and keep the model that is proven safe on most validation rows."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.options import checked_count, checked_share, checked_size
from standoff._core.threat import Threat
from standoff._run import inputs
from standoff._run.measure import measure
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Fit, RefitFailed
from standoff._run.refits.training import Training
from standoff._run.subject import Subject
from standoff._studies.hardening import adversarial_training, pruning
from standoff._studies.hardening.context import Context, Defence, Recipe

_REFIT_TOLERANCE, _MOST_HELD_OUT, _PATIENCE, _LEAST_GAIN = 0.35, 1000, 3, 0.005
_SHORTFALL = 0.02
_ATTACKED = 1e-3  # its weight beside proven accuracy


class Accuracy(NamedTuple):
    clean: float
    proven: float
    attacked: float  # the share that no witness breaks


@dataclass(frozen=True, eq=False, kw_only=True)
class Hardening:
    """`before` and `after` are on the validation rows, from models that were not fitted on them."""

    model: Any
    method: str  # empty if nothing helped
    before: Accuracy
    after: Accuracy
    rows: int
    threat: Threat
    refits: int
    seed_note: str


def harden(
    model: Any,
    X_train: Any,
    y_train: Any,
    *,
    threat: Threat | str,
    budget: float,
    valid: tuple[Any, Any] | None = None,
    max_loss: float = 0.02,
    rounds: int = 12,
    timeout: float | None = 0.05,
    fit: Fit | None = None,
    n_jobs: int = -1,
    seed: int = 0,
) -> Any:
    """Return a new fitted model of the same kind, proven safe on more rows at this budget.

    If nothing helps, warn, and return a plain refit.

    valid: `(X_valid, y_valid)`, on which models are compared. By default a fifth of the training
        rows is held out, and the winning recipe is then run again on them all.
    max_loss: the clean accuracy that may be given up on those rows; 0.02 is two points.
    rounds: the most rounds of attack and refit.
    timeout, n_jobs: as for `measure`, which judges each model.
    fit: a function `(model, X, y)` that trains an unfitted copy, in place of its own `fit`.
    seed: for the search, and for every refit where the model has no seed of its own.
    """
    training = Training(model, X_train, y_train, fit, seed)
    return hardened(training, threat, budget, valid, max_loss, rounds, timeout, n_jobs).model


def hardened(
    training: Training,
    threat: Threat | str,
    budget: float,
    valid: Any,
    max_loss: Any,
    rounds: Any,
    timeout: Any,
    n_jobs: Any,
    tell: Callable[[str], None] = lambda line: None,
) -> Hardening:
    budget, rounds = checked_size("budget", budget), checked_count("rounds", rounds, 1)
    max_loss = checked_share("max_loss", max_loss)
    if not (valid is None or (isinstance(valid, tuple | list) and len(valid) == 2)):
        raise StandoffError("valid must be the pair (X_valid, y_valid), or None.")
    if threat is None:
        raise StandoffError("threat must be a Threat or the name of a norm, not None.")
    subject, everyone = training.subject(threat), np.arange(len(training.examples))
    inputs.require_class(subject.threat.target, training.classes)
    trainer = training.trainer
    # A module goes on from its own weights, which our plain loop may not match from scratch.
    goes_on = training.is_module and trainer.fit is None
    plain = deepcopy(trainer.model) if goes_on else training.plain_refit(_REFIT_TOLERANCE)
    settings = {"timeout": timeout, "n_jobs": n_jobs, "queries": 500}
    settings["threat"] = subject.threat_for_parts()
    settings |= {"seed": trainer.seed, "progress": False}
    whole = part = Context(training, subject, everyone, plain, budget, settings)
    if valid is None:
        held = _held_out(training, subject)
        validation, kept = training.examples[held], np.setdiff1d(everyone, held)
        base = trainer.refit(training.examples[kept])
        part = Context(training, subject, kept, base, budget, settings)
    else:
        validation = training.held_out(*valid)
    search = _Search(part, validation, max_loss, rounds, tell)
    for defence in (pruning.defence(part), adversarial_training.defence(part)):
        if defence is not None:
            search.through(defence)
    model, method, best = plain, "", search.best
    if best.recipe is None:
        warnings.warn(
            f"Nothing raised robust accuracy at budget {budget:g} for at most "
            f"{100 * max_loss:g} points of clean accuracy, so this is a plain refit. "
            "Try another budget, or a greater max_loss.",
            stacklevel=3,
        )
    else:
        method, model = best.recipe.name(best.rounds), best.model
        if part is not whole:
            *_, again = plain, *islice(best.recipe.models(whole), best.rounds)
            # A second run can go another way. On rows that it has now seen, it must do as well.
            if search.measured(again).proven >= best.accuracy.proven - _SHORTFALL:
                model = again
    return Hardening(
        model=model,
        method=method,
        before=search.before,
        after=best.accuracy,
        rows=len(validation),
        threat=subject.threat,
        refits=trainer.refits,
        seed_note=trainer.seed_note,
    )


def accuracy_of(model: Any, examples: Examples, budget: float, **settings: Any) -> Accuracy:
    result = measure(model, examples.X, examples.y, budget=budget, **settings)
    return Accuracy(float(np.mean(result.label == result.y)), *result.robust_accuracy(budget))


def _held_out(training: Training, subject: Subject[Any, Any]) -> np.ndarray:
    """Pick a fifth of the rows. One row of each class, and of each category, always trains."""
    examples, space = training.examples, subject.space
    order = np.random.default_rng(training.trainer.seed).permutation(len(examples))
    kinds = [training.trainer.codes(examples.y)]
    if not training.is_text:
        kinds += [choice.codes(space.table.column(choice.position)) for choice in space.choices]
    firsts = np.concatenate([np.unique(kind[order], return_index=True)[1] for kind in kinds])
    held = np.delete(order, firsts)[: min(len(examples) // 5, _MOST_HELD_OUT)]
    if len(held) == 0:
        raise StandoffError("There are too few training rows to hold any out. Pass valid=.")
    return np.sort(held)


class _Best(NamedTuple):
    accuracy: Accuracy
    recipe: Recipe | None = None
    rounds: int = 0
    model: Any = None


class _Search:
    def __init__(
        self,
        context: Context,
        validation: Examples,
        max_loss: float,
        rounds: int,
        tell: Callable[[str], None],
    ) -> None:
        self.context, self.validation, self.rounds, self.tell = context, validation, rounds, tell
        self.before = self.measured(context.plain)
        self.floor, self.best = self.before.clean - max_loss - 1e-12, _Best(self.before)
        self._scores: dict[str, float] = {}  # by recipe, since two strengths may give the same

    def through(self, defence: Defence) -> None:
        """Try ever stronger recipes until one costs too much, then some in between."""
        scores = {0.0: self._score(self.before)}
        for strength in defence.strengths:
            scores[strength] = self._follow(defence.recipe(strength))
            if scores[strength] == -np.inf:
                break
        for _ in range(defence.refinements):
            best = max(scores, key=scores.__getitem__)
            if stronger := [strength for strength in scores if strength > best]:
                between = (best + min(stronger)) / 2
                scores[between] = self._follow(defence.recipe(between))

    def _follow(self, recipe: Recipe) -> float:
        """Go on while a recipe's rounds improve. Return its best score within the cap."""
        if (name := recipe.name(1)) not in self._scores:
            best, idle = -np.inf, 0
            try:
                for rounds, model in enumerate(recipe.models(self.context), 1):
                    score = self._evaluated(model, recipe, rounds)
                    # While every row is broken, progress cannot show.
                    idle = 0 if score > best * (1 + _LEAST_GAIN) or score == 0 else idle + 1
                    best = max(best, score)
                    if idle == _PATIENCE or rounds == self.rounds:
                        break
            except RefitFailed as error:
                self.tell(f"This recipe ends here. {error}")
            self._scores[name] = best
        return self._scores[name]

    def _evaluated(self, model: Any, recipe: Recipe, rounds: int) -> float:
        clean = self.context.training.trainer.accuracy(model, self.validation)
        if clean < self.floor:
            self.tell(f"{recipe.name(rounds)}: clean {clean:.1%}, which is too low")
            return -np.inf
        found, before = self.measured(model), self.before
        self.tell(f"{recipe.name(rounds)}: clean {clean:.1%}, proven {found.proven:.1%}")
        has_proofs = found.proven or before.proven
        gain = found.proven - before.proven if has_proofs else found.attacked - before.attacked
        if gain >= _LEAST_GAIN and self._score(found) > self._score(self.best.accuracy):
            self.best = _Best(found, recipe, rounds, model)
        return self._score(found)

    def _score(self, accuracy: Accuracy) -> float:
        """Where there are no proofs, attacks decide. Clean accuracy is not spent for a trifle."""
        robust = accuracy.proven + _ATTACKED * accuracy.attacked
        return robust * (1 + accuracy.clean - self.before.clean)

    def measured(self, model: Any) -> Accuracy:
        return accuracy_of(model, self.validation, self.context.budget, **self.context.settings)
