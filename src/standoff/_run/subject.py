"""A model, some rows and a threat, matched to each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from standoff._core.band import Band
from standoff._core.family import AnyForm
from standoff._core.threat import Threat
from standoff._domains.neighbourhood import Neighbourhood
from standoff._domains.protocols import Constraints, Encoding
from standoff._domains.table import sampled
from standoff._run.predictor import Predictor
from standoff._run.regression import RegressionPredictor
from standoff._search.task import UNKNOWN, Brackets, Task

if TYPE_CHECKING:
    from standoff._run.batch import Batch
    from standoff._run.starts import Source

Faults = dict[int, tuple[str, bool]]  # by place: the cause, and whether the row still has a label
_ROWS_SAMPLED = 16
_Space = TypeVar("_Space", bound=Encoding)
_Rules = TypeVar("_Rules", bound=Constraints)


class Subject(ABC, Generic[_Space, _Rules]):
    """All that `measure` and `check` do differently for tables and images, and for texts."""

    model: Any
    threshold: float | None
    band: Band | None = None  # what a flip is, if the model is a regressor
    threat: Threat  # with its scale worked out
    space: _Space
    rules: _Rules

    @abstractmethod
    def read(self) -> AnyForm:
        """Return the model's form, or raise `Unsupported`."""

    @abstractmethod
    def as_given(self, points: np.ndarray, owners: np.ndarray) -> Any:
        """Decode points for the model. Vectors of length 0 stand for the caller's own rows."""

    @abstractmethod
    def project(self, task: Task[_Rules], points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the nearest points that these of the task's rows may move to."""

    @abstractmethod
    def pinned(self, task: Task[_Rules]) -> np.ndarray:
        """Mark the rows that the threat keeps from changing at all."""

    @abstractmethod
    def faults(self, points: np.ndarray, form: Any) -> Faults:
        """Say why some of these rows cannot be measured."""

    @abstractmethod
    def starts(self, given: Any) -> "Source":
        """Encode the caller's extra rows for a black-box attack."""

    @abstractmethod
    def attack(self, batch: "Batch", sources: "Callable[[], list[Source]]", form: Any) -> None:
        """Look for the batch's missing witnesses by queries. `form` is None for a black box."""

    @abstractmethod
    def witnesses(self, given: Any) -> Any:
        """Return a result's witnesses, as `space.values` takes them."""

    @abstractmethod
    def matches(self, witnesses: Any) -> bool:
        """Say whether witnesses have the columns of `X`, and the same cells in those not read."""

    @property
    def is_countable(self) -> bool:
        """Whether the smallest changes can be listed, for a proof by enumeration."""
        return False

    def neighbourhoods(self, rows: np.ndarray, most: float) -> Iterable[Neighbourhood | None]:
        """List each row's changes. None may also mean that the cheapest number over `most`."""
        return [None] * len(rows)

    def sampled_neighbourhoods(self, most: float, form: Any) -> Iterable[Neighbourhood | None]:
        """List the changes of a few rows that have no fault, to tell what a whole run will do."""
        rows = self.space.values(sampled(np.arange(len(self.space)), _ROWS_SAMPLED))
        return self.neighbourhoods(np.delete(rows, list(self.faults(rows, form)), axis=0), most)

    def inside_bounds(
        self, task: Task[_Rules], rows: np.ndarray, answer: Brackets
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return some proven rows, and for each a point that the model must not flip."""
        return rows[:0], task.rows[:0]

    def rounding(self, rows: np.ndarray) -> np.ndarray:
        """Return the size of a perturbation that is lost in the rounding of each row's values."""
        return np.zeros(len(rows))

    def step_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `Origin.least_costs` and `Origin.blank_costs`."""
        return np.empty(0), np.empty(0)

    def categories(self) -> list[object]:
        """Say what each categorical coordinate stands for."""
        return []

    def threat_for_parts(self, others: Any = None) -> Threat:
        """Return the threat in a form that suits some of the rows too, which may have no blank.

        It also suits `others`, which may have blanks in more columns.
        """
        return self.threat

    def quietly(self) -> AbstractContextManager[Any]:
        """Return the context in which the model is called."""
        return nullcontext()

    def predictor(self, classes: np.ndarray | None) -> Predictor:
        return RegressionPredictor(self, self.band) if self.band else Predictor(self, classes)

    def target(self, predict: Predictor) -> int:
        return UNKNOWN if self.threat.target is None else predict.code(self.threat.target)


AnySubject = Subject[Any, Any]
