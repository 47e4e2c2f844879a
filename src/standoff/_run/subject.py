"""A model, some rows and a threat, matched to each other: for a table, or for texts."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from standoff._core.family import Form
from standoff._core.threat import Threat
from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN

Faults = dict[int, tuple[str, bool]]  # by place: the cause, and whether the row still has a label


class Subject(ABC):
    """Everything that `measure` and `check` do differently for tables and for texts."""

    model: Any
    threshold: float | None
    threat: Threat  # with its scale worked out
    space: Any  # a `Space`, or `Texts`: from the caller's rows to coordinates, and back
    rules: Any  # `Rules`, or `WordRules`: the threat, over those coordinates

    @abstractmethod
    def predictor(self, classes: np.ndarray | None) -> Predictor:
        """Return the way to ask the model about coordinates."""

    @abstractmethod
    def read(self) -> Form:
        """Return the model's form, or raise `Unsupported`."""

    @abstractmethod
    def starts(self, given: Any) -> Any:
        """Return the caller's extra rows, as a search by queries takes them."""

    @abstractmethod
    def witnesses(self, given: Any) -> Any:
        """Return a result's witnesses, as `space.values` takes them."""

    @abstractmethod
    def matches(self, witnesses: Any) -> bool:
        """Say whether witnesses have the columns of `X`, and the same cells in those not read."""

    @abstractmethod
    def faults(self, points: np.ndarray, form: Form | None) -> Faults:
        """Say why some of these rows cannot be measured."""

    def step_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `Origin.least_costs` and `Origin.blank_costs`."""
        return np.empty(0), np.empty(0)

    def threat_for_parts(self) -> Threat:
        """Return the threat in a form that suits some of the rows too, which may have no blank."""
        return self.threat

    def target(self, predict: Predictor) -> int:
        return UNKNOWN if self.threat.target is None else predict.code(self.threat.target)
