"""`harden`: try each recipe, and keep the model that is proven safe on most validation rows."""

import sys
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.options import checked_count, checked_share, checked_size
from standoff._core.threat import Threat
from standoff._run import inputs
from standoff._run.progress import is_watched
from standoff._run.refits.trainer import Fit
from standoff._run.refits.training import Training
from standoff._run.subject import Subject
from standoff._studies.hardening.context import Context
from standoff._studies.hardening.judge import Judge, Scoring
from standoff._studies.hardening.outcome import Hardening
from standoff._studies.hardening.overlap import overlap_in
from standoff._studies.hardening.search import SHORTFALL, Candidate, Search

_REFIT_TOLERANCE, _MOST_HELD_OUT = 0.35, 1000
_FEW_HELD_OUT = 0.05  # a share of the rows that is not worth a second run
_MEASURING = 0.2  # the greatest share of the time limit that one model's open rows may take


def harden(
    model: Any,
    X_train: Any,
    y_train: Any,
    *,
    threat: Threat | str,
    budget: float,
    valid: tuple[Any, Any] | None = None,
    scoring: Any = "accuracy",
    max_loss: float = 0.02,
    max_seconds: float | None = 600.0,
    rounds: int = 12,
    timeout: float | None = 0.05,
    fit: Fit | None = None,
    n_jobs: int = -1,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Return a new fitted model of the same kind, proven safe on more rows at this budget.

    Print its clean and proven accuracy, by class. If nothing helps, warn, and return a plain refit.
    Ctrl-C returns the best model so far.

    valid: `(X_valid, y_valid)`, on which models are compared. By default a fifth of the training
        rows is held out, and the winning recipe is then run again on them all.
    scoring: what to raise, as scikit-learn names it, or a scorer of labels. A row that is not
        proven safe counts as a mistake.
    max_loss: the clean score that may be given up on those rows; 0.02 is two points.
    max_seconds: the time limit, or None. Training is planned to end by then.
    rounds: the most models that are taken from each recipe. More rounds train for longer.
    timeout, n_jobs: as for `measure`, which judges each model.
    fit: a function `(model, X, y)` that trains an unfitted copy, in place of its own `fit`.
    seed: for the search, and for every refit where the model has no seed of its own.
    progress: whether to show each model's figures; by default, in a terminal or a notebook. With
        False, the table at the end is not printed either.
    """

    def tell(line: str) -> None:
        if progress or (progress is None and is_watched()):
            print(line, file=sys.stderr, flush=True)

    found = hardened(
        Training(model, X_train, y_train, fit, seed),
        threat,
        budget,
        valid,
        scoring=scoring,
        max_loss=max_loss,
        max_seconds=max_seconds,
        rounds=rounds,
        timeout=timeout,
        n_jobs=n_jobs,
        tell=tell,
    )
    if progress is not False:
        print(found.summary())
    for message in found.warnings():
        warnings.warn(message, stacklevel=2)
    return found.model


def hardened(
    training: Training,
    threat: Threat | str,
    budget: float,
    valid: Any,
    *,
    scoring: Any = "accuracy",
    max_loss: Any = 0.02,
    max_seconds: Any = 600.0,
    rounds: Any = 12,
    timeout: Any = 0.05,
    n_jobs: Any = -1,
    tell: Callable[[str], None] = lambda line: None,
) -> Hardening:
    """Do the work of `harden`, and return the figures with the model."""
    budget, rounds = checked_size("budget", budget), checked_count("rounds", rounds, 1)
    max_loss, seconds = checked_share("max_loss", max_loss), _limit("max_seconds", max_seconds)
    deadline, timeout = time.monotonic() + seconds, _limit("timeout", timeout)
    if not (valid is None or (isinstance(valid, tuple | list) and len(valid) == 2)):
        raise StandoffError("valid must be the pair (X_valid, y_valid), or None.")
    if threat is None:
        raise StandoffError("threat must be a Threat or the name of a norm, not None.")
    subject, everyone = training.subject(threat), np.arange(len(training.examples))
    inputs.require_class(subject.threat.target, training.classes)
    trainer, held = (
        training.trainer,
        _held_out(training, subject) if valid is None else everyone[:0],
    )
    validation = training.examples[held] if valid is None else training.held_out(*valid)
    scorer = Scoring(scoring, trainer, training.examples)
    settings = {"threat": subject.threat_for_parts(), "n_jobs": n_jobs, "queries": 500}
    settings |= {"timeout": min(timeout, max(_MEASURING * seconds / len(validation), 1e-3))}
    settings |= {"seed": trainer.seed, "progress": False}
    # A module goes on from its own weights, which our plain loop may not match from scratch.
    goes_on = training.is_module and trainer.fit is None
    whole = part = Context(
        training=training,
        subject=subject,
        index=everyone,
        plain=deepcopy(trainer.model) if goes_on else training.plain_refit(_REFIT_TOLERANCE),
        budget=budget,
        class_weights=scorer.class_weights,
        rounds=rounds,
        deadline=deadline,
        settings=settings,
        tell=tell,
    )
    if len(held):
        kept = np.setdiff1d(everyone, held)
        part = replace(whole, index=kept, plain=trainer.refit(training.examples[kept]))
    overlap, judge = (
        overlap_in(whole),
        Judge(trainer, validation, budget, scorer, settings, subject.threat_for_parts),
    )
    # A model that was hardened before, or fitted with weights, is not its plain refit.
    apart = 0.0 if goes_on else training.share_apart(whole.plain)
    given = judge.measured(trainer.model) if apart else None
    search, ending = Search(part, judge, max_loss), "interrupted"
    try:
        search.run()
        if len(held) >= _FEW_HELD_OUT * len(everyone):
            search.repeat(whole)
        ending = "time limit" if search.is_cut_short else "finished"
    except KeyboardInterrupt:
        pass
    best, before = search.best, search.before if given is None or len(held) else given
    if best.recipe is None:
        best = best._replace(model=whole.plain)
    # On held-out rows the caller's model has an edge, since it was fitted on them.
    is_kept = (
        given is not None
        and given.overall.proven > best.figures.overall.proven + SHORTFALL * bool(len(held))
    )
    if given is not None and is_kept:
        best, before = Candidate(deepcopy(trainer.model), given), given
    return Hardening(
        model=best.model,
        method="" if best.recipe is None else best.recipe.name(best.rounds),
        is_copy=is_kept or goes_on,
        share_apart=apart,
        judge=judge,
        before=before,
        after=best.figures,
        overlap=overlap,
        max_loss=max_loss,
        least_loss=search.least_loss,
        ending=ending,
    )


def _limit(name: str, seconds: Any) -> float:
    is_none = seconds is None or (isinstance(seconds, float) and seconds == np.inf)
    return np.inf if is_none else checked_size(name, seconds)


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
