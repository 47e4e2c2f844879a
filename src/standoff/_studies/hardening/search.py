"""The search over recipes, which always holds the best model so far."""

import time
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from standoff._run.refits.trainer import RefitFailed
from standoff._studies.hardening.context import Context, Defence, Recipe
from standoff._studies.hardening.defences import GENERAL, SPECIFIC
from standoff._studies.hardening.judge import Accuracy, Figures, Judge

_LEAST_GAIN, _NOISE, SHORTFALL = 0.005, 0.003, 0.02
_ATTACKED = 1e-3  # its weight beside proven accuracy
_JUDGING = 0.15  # the greatest share of the time that is kept for judging the last model


class Candidate(NamedTuple):
    model: Any
    figures: Figures
    recipe: Recipe | None = None
    rounds: int = 0
    seconds: float = 0.0  # that the recipe took to make it


class Search:
    def __init__(self, context: Context, judge: Judge, max_loss: float) -> None:
        started = time.monotonic()
        self.judge, self.before = judge, judge.measured(context.plain)
        self._judging = min(time.monotonic() - started, _JUDGING * max(context.seconds_left, 0))
        self.context, self.tell = self._for_recipes(context), context.tell
        self.best = Candidate(context.plain, self.before)
        self.floor = self.before.overall.clean - max_loss - 1e-12
        self.least_loss = np.inf  # of clean accuracy, among the models that lost too much
        self.is_cut_short = False  # by the deadline
        self._scores: dict[str, float] = {}  # by recipe, since two strengths may give the same
        self._show("as it is", self.before.overall)

    def run(self) -> None:
        if np.nanmin(self.before.by_class[:, 1]) == 1:
            return  # every row is proven safe already
        for offers in (SPECIFIC, GENERAL):
            for offer in offers if self.best.recipe is None else ():
                if self._has_time() and (defence := offer(self.context)) is not None:
                    self._through(defence)

    def repeat(self, whole: Context) -> None:
        """Run the best recipe on all the rows, and take its model unless that is worse."""
        best, whole = self.best, self._for_recipes(whole)
        if best.recipe is None or whole.seconds_left < best.seconds:
            return
        self.tell(f"{best.recipe.name(best.rounds)}: again, on all the rows")
        model = best.model
        try:
            for model in islice(best.recipe.models(whole), best.rounds):  # noqa: B007
                if whole.seconds_left <= 0:
                    break
        except RefitFailed:
            return
        # A second run can go another way. On rows that it has now seen, it must do as well.
        found = (figures := self.judge.measured(model)).overall
        if found.proven >= best.figures.overall.proven - SHORTFALL and found.clean >= self.floor:
            self.best = best._replace(model=model, figures=best.figures.at_most(figures))

    def _through(self, defence: Defence) -> None:
        """Try ever stronger recipes until one costs too much, then some in between."""
        scores = {0.0: self._score(self.before.overall)}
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
        if (name := recipe.name(1)) not in self._scores and self._has_time():
            best, idle, started = -np.inf, 0, time.monotonic()
            try:
                for rounds, model in enumerate(recipe.models(self.context), 1):
                    score = self._evaluated(model, recipe, rounds, time.monotonic() - started)
                    # While every row is broken, progress cannot show.
                    idle = 0 if score > best * (1 + _LEAST_GAIN) or score == 0 else idle + 1
                    best = max(best, score)
                    if rounds == self.context.rounds or idle == recipe.patience:
                        break
                    if not self._has_time():
                        break
            except RefitFailed as error:
                self.tell(f"This recipe ends here. {error}")
            self._scores[name] = best
        return self._scores.get(name, -np.inf)

    def _evaluated(self, model: Any, recipe: Recipe, rounds: int, seconds: float) -> float:
        before, clean = self.before.overall, self.judge.clean(model)
        if clean < self.floor:
            self.tell(f"{recipe.name(rounds)}: clean {clean:.1%}, which is too low")
            self.least_loss = min(self.least_loss, before.clean - clean)
            return -np.inf
        found = (figures := self.judge.measured(model)).overall
        has_proofs = figures.proves_any or self.before.proves_any
        gain = found.proven - before.proven if has_proofs else found.attacked - before.attacked
        # A schedule's last model is its best as a rule, so a row or two do not count against it.
        is_last = recipe.patience is None and rounds == self.context.rounds
        bar = self._score(self.best.figures.overall)
        bar -= _NOISE * (is_last and recipe is self.best.recipe)
        if gain >= _LEAST_GAIN and self._score(found) > bar:
            self.best = Candidate(model, figures, recipe, rounds, seconds)
        self._show(recipe.name(rounds), found)
        return self._score(found)

    def _score(self, accuracy: Accuracy) -> float:
        """Where there are no proofs, attacks decide. Clean accuracy is not spent for a trifle."""
        robust = accuracy.proven + _ATTACKED * accuracy.attacked
        return robust + abs(robust) * (accuracy.clean - self.before.overall.clean)

    def _has_time(self) -> bool:
        self.is_cut_short = self.context.seconds_left <= 0
        return not self.is_cut_short

    def _for_recipes(self, context: Context) -> Context:
        return replace(
            context,
            deadline=context.deadline - self._judging,
            shortfall=lambda model: self.floor - self.judge.clean(model),
        )

    def _show(self, name: str, accuracy: Accuracy) -> None:
        self.tell(f"{name}: clean {accuracy.clean:.1%}, proven {accuracy.proven:.1%}")
