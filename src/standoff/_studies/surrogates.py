"""Cheap stand-ins for a real refit, which guide the studies' searches and prove nothing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import inv, solve
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, RadiusNeighborsClassifier
from sklearn.pipeline import Pipeline

from standoff._core.errors import Unsupported
from standoff._domains.followers import SpaceWithFollowers
from standoff._domains.space import Space
from standoff._families.followers import read_coupled
from standoff._families.linear.form import LinearModel
from standoff._families.reading import read
from standoff._families.text.read.tokens import VECTORISERS
from standoff._preprocess.steps import ENCODERS, flattened, unwrapped
from standoff._run.refits.examples import Examples, transformed
from standoff._run.refits.trainer import Trainer
from standoff._run.refits.training import Training
from standoff._run.subject import Subject

_MOST_CELLS, _MOST_COLUMNS = 1 << 22, 1500


class Surrogate:
    """Quick refits: texts are counted, and categories encoded, only once.

    `trainer` refits the steps after the last encoder. With no encoder, its refits are real.
    """

    def __init__(self, training: Training, plain: Any) -> None:
        self._real = self.trainer = training.trainer
        self._encoder = None
        if type(plain) is Pipeline and self.trainer.fit is None:
            kinds = (*ENCODERS, *VECTORISERS, ColumnTransformer)
            places = [k for k, (_, step) in enumerate(plain.steps) if isinstance(step, kinds)]
            if places:
                self._encoder, rest = plain[: places[-1] + 1], plain[places[-1] + 1 :]
                has_vocabulary = getattr(self._encoder[-1], "fixed_vocabulary_", True) is False
                kind = _OnSeenWords if has_vocabulary else Trainer
                self.trainer = kind(rest, None, self._real.seed)
        self.examples = self.encoded(training.examples)

    def encoded(self, examples: Examples) -> Examples:
        if self._encoder is None:
            return examples
        with self._real.guarded("encode these rows"):
            return Examples(self._encoder.transform(self._real.given(examples.X)), examples.y)

    @property
    def refits(self) -> int:
        """The refits that were not real ones."""
        return self.trainer.refits * (self._encoder is not None)


class _OnSeenWords(Trainer):
    """A real refit would have no column for a word that none of its rows holds."""

    def blank(self) -> Any:
        return Pipeline([("seen words", VarianceThreshold()), *super().blank().steps])


class Neighbourhood:
    """The features and the metric of a fitted model of neighbours."""

    def __init__(self, trainer: Trainer, steps: list[Any], model: Any) -> None:
        self._trainer, self._steps = trainer, steps
        self.n_neighbors = int(getattr(model, "n_neighbors", None) or 1)
        self.is_weighted = getattr(model, "weights", "uniform") != "uniform"
        names = ("metric", "p", "metric_params")
        self._metric = {name: getattr(model, name) for name in names if hasattr(model, name)}

    @classmethod
    def of(cls, trainer: Trainer, fitted: Any) -> "Neighbourhood | None":
        try:
            steps, model = unwrapped(fitted)
            steps, model = list(flattened(steps)), getattr(model, "neighbors_", model)
        except Unsupported:
            return None
        votes = isinstance(model, KNeighborsClassifier | RadiusNeighborsClassifier)
        return cls(trainer, steps, model) if votes and model.metric != "precomputed" else None

    def features(self, X: Any) -> Any:
        with self._trainer.guarded("transform these rows"):
            rows = transformed(self._steps, self._trainer.given(X))
        return rows.to_numpy() if hasattr(rows, "iloc") else rows

    def index(self, features: Any) -> NearestNeighbors:
        return NearestNeighbors(algorithm="brute", **self._metric).fit(features)


class Scores(NamedTuple):
    """One linear score for each class, over the coordinates of a space."""

    slopes: np.ndarray
    intercepts: np.ndarray

    def of(self, points: np.ndarray) -> np.ndarray:
        return points @ self.slopes.T + self.intercepts


def form_of(model: Any, subject: Subject[Any, Any]) -> Any:
    """Return the form of a refit, over the subject's coordinates, or None."""
    space, rules = subject.space, subject.rules
    try:
        if isinstance(space, SpaceWithFollowers):
            return (
                None
                if space.formulas
                else read_coupled(model, space, rules, subject.as_given, None)
            )
        return read(model, space, subject.as_given, None, composes=False)
    except Unsupported:
        return None


def linear_scores(model: Any, subject: Subject[Any, Any]) -> Scores | None:
    form = form_of(model, subject)
    if not isinstance(form, LinearModel) or len(form.cells.columns):
        return None
    decision_rule, classes = form.decision_rule, len(form.classes)
    mix = np.eye(classes, len(form.slopes))
    if not decision_rule.ranked:
        pairs = decision_rule.one_vs_one(classes, True).scores_from_pairs()
        mix = np.pad(pairs[:classes], ((0, 0), (0, 1)))
    return Scores(mix @ form.slopes, mix @ form.intercepts)


def some_rows(count: int, width: int, cells: int = _MOST_CELLS) -> np.ndarray:
    """Return evenly spaced row numbers, so few that their coordinates take bounded memory."""
    return np.arange(count)[:: 1 + count * width // cells]


@dataclass(frozen=True, eq=False)
class Influence:
    """Where an injected row moves a linear model most: influence functions (Koh and Liang, 2017).

    A row `z` that the model gets wrong moves the weights by about `H^-1 z`. For the Hessian `H` we
    take the scatter of the training rows near the boundary.
    """

    scores: Scores
    points: np.ndarray  # training rows, standardised, each with a last coordinate of 1
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, scores: Scores, space: Space, rows: int) -> "Influence":
        points = space.values(some_rows(rows, space.width))
        centre, spread = points.mean(axis=0), points.std(axis=0)
        spread = np.where(spread > 0, spread, max(spread.max(), 1e-9))
        return cls(scores, _lifted((points - centre) / spread), centre, spread)

    def gradient(self, points: np.ndarray, weights: np.ndarray, one: int, other: int) -> np.ndarray:
        """Return the gradient, in `z`, of a row `z`'s effect on the points' weighted scores."""
        wanted = weights @ _lifted((points - self.centre) / self.spread)
        if len(wanted) > _MOST_COLUMNS:
            return wanted[:-1] / self.spread
        scores = self.scores.of(self.points[:, :-1] * self.spread + self.centre)
        near = _nearest(self.points, abs(scores[:, one] - scores[:, other]))
        return solve(_scatter(near), wanted, assume_a="pos")[:-1] / self.spread

    def best_step(self, point: np.ndarray, own: int, target: int) -> np.ndarray:
        """Return a step of one spread along the boundary, to where a row moves `point` most."""
        step = self.gradient(point[None], np.ones(1), own, target) * self.spread
        normal = (self.scores.slopes[own] - self.scores.slopes[target]) * self.spread
        step -= normal * min(step @ normal, 0) / max(normal @ normal, 1e-300)
        return step / max(np.linalg.norm(step), 1e-300) * self.spread


class LeastSquares:
    """Linear scores as rows are added, with no refit: recursive least squares.

    The rows near a boundary hold the weights in place, as they do under a squared hinge loss.
    So do the rows that were `added` before the scores were fitted.
    """

    def __init__(self, influence: Influence, added: list[np.ndarray]) -> None:
        self._centre, self._spread = influence.centre, influence.spread
        self.scores = Scores(*(own.astype(float) for own in influence.scores))
        ranked = np.sort(self.scores.of(influence.points[:, :-1] * self._spread + self._centre))
        near = _nearest(influence.points, ranked[:, -1] - ranked[:, -2])
        if added:
            near = np.vstack([near, _lifted((np.array(added) - self._centre) / self._spread)])
        is_wide = near.shape[1] > _MOST_COLUMNS
        self._inverse = (
            sparse.eye_array(near.shape[1]) / len(near) if is_wide else inv(_scatter(near))
        )
        self._updates = np.empty((0, near.shape[1]))  # U, where the inverse is now less by U'U

    def add(self, point: np.ndarray, code: int, other: int, copies: int) -> None:
        """Add rows of the class `code`, which pull their lead over `other` toward 1."""
        z, scores = _lifted((point[None] - self._centre) / self._spread)[0], self.scores.of(point)
        gain = self._inverse @ z - self._updates @ z @ self._updates
        leverage = 1 / copies + max(z @ gain, 0)
        self._updates = np.vstack([self._updates, gain / np.sqrt(leverage)])
        step = gain / leverage * max(1 + scores[other] - scores[code], 0) / 2
        slopes = step[:-1] / self._spread
        for own, sign in ((code, 1), (other, -1)):
            self.scores.slopes[own] += sign * slopes
            self.scores.intercepts[own] += sign * (step[-1] - slopes @ self._centre)


def _nearest(points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return points[distances <= np.quantile(distances, 0.4)]


def _scatter(near: np.ndarray) -> np.ndarray:
    return near.T @ near + (1 + 0.003 * len(near)) * np.eye(near.shape[1])


def _lifted(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])
