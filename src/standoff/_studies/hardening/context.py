"""The hardening context that a defence is given, and the recipes that it offers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from standoff._run.refits.examples import Examples
from standoff._run.refits.training import Training
from standoff._run.subject import Subject
from standoff._studies.surrogates import Neighbourhood


@dataclass(frozen=True, eq=False)
class Context:
    training: Training
    subject: Subject[Any, Any]  # of all the training rows
    index: np.ndarray  # the rows that may be learned from, in rising order
    plain: Any  # a refit on those
    budget: float
    settings: dict[str, Any]  # for `measure`

    @cached_property
    def examples(self) -> Examples:
        return self.training.examples[self.index]

    @cached_property
    def neighbourhood(self) -> Neighbourhood | None:
        return Neighbourhood.of(self.training.trainer, self.plain)


class Recipe(NamedTuple):
    """It makes a model in each round. It can be run again on more rows."""

    name: Callable[[int], str]  # after so many rounds
    models: Callable[[Context], Iterator[Any]]


class Defence(NamedTuple):
    """Recipes of one kind. A stronger one costs more clean accuracy."""

    recipe: Callable[[float], Recipe]
    strengths: Sequence[float]  # to try first, in rising order
    refinements: int
