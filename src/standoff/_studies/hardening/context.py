"""The hardening context that a defence is given, and the recipes that it offers."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from standoff._run.refits.examples import Examples
from standoff._run.refits.training import Training
from standoff._run.subject import Subject
from standoff._studies.surrogates import Neighbourhood, form_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Context:
    training: Training
    subject: Subject[Any, Any]  # of all the training rows; it has the threat's `rules`
    index: np.ndarray  # the rows that may be learned from, in rising order
    plain: Any  # a refit on those. It is shared, so copy it before any change.
    budget: float
    class_weights: np.ndarray  # what a mistake on a row of each class costs; 1 for accuracy
    rounds: int  # the most models that are taken from one recipe
    deadline: float  # on `time.monotonic`; it may be infinite
    settings: dict[str, Any]  # for `measure`
    tell: Callable[[str], None]  # shows a line of progress
    # By how much a model's clean score is under the cap, on the rows that will judge it.
    shortfall: Callable[[Any], float] = lambda model: -np.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @cached_property
    def examples(self) -> Examples:
        return self.training.examples[self.index]

    @cached_property
    def codes(self) -> np.ndarray:
        """The position of each example's label among the classes."""
        return self.training.trainer.codes(self.examples.y)

    @cached_property
    def form(self) -> Any:
        """The form of `plain` over the subject's coordinates, or None."""
        return form_of(self.training.trainer.classifier(self.plain), self.subject)

    @cached_property
    def neighbourhood(self) -> Neighbourhood | None:
        return Neighbourhood.of(self.training.trainer, self.plain)


class Recipe(NamedTuple):
    """A generator of candidate models, one a round. It can be run again on more rows.

    It learns only from the context's examples, and never changes a model that it has yielded. Once
    no seconds are left, it yields what it has: that model is still judged, and none is asked for
    after it. It may raise `RefitFailed`, which ends this recipe alone.
    """

    name: Callable[[int], str]  # after so many rounds; it completes "Hardened by ..."
    models: Callable[[Context], Iterator[Any]]
    patience: int | None = 3  # the rounds with no gain that end it; None to go on to its end


class Defence(NamedTuple):
    """Recipes of one kind. A stronger one costs more clean accuracy, and strength 0 is no defence.

    The `strengths` are tried in turn, until one costs too much. Each refinement then tries halfway
    from the best strength to the next above it, if there is one. Recipes that have the same name
    are run only once.
    """

    recipe: Callable[[float], Recipe]
    strengths: Sequence[float]  # in rising order
    refinements: int
