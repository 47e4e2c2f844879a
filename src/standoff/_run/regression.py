"""A regressor in a run: telling it from a classifier, and turning its predictions into labels."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from standoff._core.band import LABELS, Band, checked_tolerance
from standoff._core.errors import StandoffError, suggestion
from standoff._core.failures import ModelFailed
from standoff._domains.layout import Layout
from standoff._domains.table import dense, from_tensor
from standoff._families.hugging_face.models import adapted
from standoff._families.networks.read.models import as_runtime, is_network, require_no_predict
from standoff._families.networks.read.runtime import Runtime
from standoff._families.onnx_ml.model import OnnxTable, as_onnx_table
from standoff._families.trees.read.boosters import as_estimator, is_regressor
from standoff._run import inputs
from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN

if TYPE_CHECKING:
    from standoff._result.result import Result
    from standoff._run.job import Request
    from standoff._run.subject import AnySubject

_WANTED = "A regressor must return a number for each row."


def model_and_band(
    model: Any, asked: "Request | Result", layout: Layout | None
) -> tuple[Any, Band | None]:
    """Return what predicts for rows like these and, if that is a regressor, what its flips are."""
    X, threshold, tolerance = asked.X, asked.threshold, checked_tolerance(asked.tolerance)
    if tolerance is not None and threshold is not None:
        raise StandoffError("tolerance and threshold each say what a flip is. Give only one.")
    model, output = adapted(model, X, asked.output, threshold, tolerance)
    model = as_estimator(model, regresses=tolerance is not None)
    if tolerance is None and (threshold is None or not _has_only_values(model, X, output, layout)):
        return inputs.classifier(model, X, output, threshold, layout), None
    model, column = _with_column(model, X, output, layout)
    inputs.require_model(model)
    has_labels = hasattr(model, "classes_") and not isinstance(model, Runtime | OnnxTable)
    if has_labels and not is_regressor(model):
        raise StandoffError(
            f"tolerance is for a regressor, but {type(model).__name__} is a classifier. Leave it "
            "out. To bound the move of a probability, pass a function that returns it."
        )
    threshold = None if threshold is None else inputs.finite_threshold(threshold)
    target = getattr(asked.threat, "target", None)
    if tolerance is not None and target is not None and target not in LABELS[1:]:
        raise StandoffError(
            f"With a tolerance, the target says which way the prediction moves, and {target!r} is "
            f"no way. {suggestion(target, LABELS[1:])}"
        )
    return model, Band(tolerance, threshold, target, column)


def _has_only_values(model: Any, X: Any, output: Any, layout: Layout | None) -> bool:
    """Say whether a threshold needs a regressor's path. One output is cut as a classifier's is."""
    if _is_graph(model):
        whole = _with_columns(model, X, layout) if _is_position(output) else None
        return whole is not None and not getattr(whole, "head", "")
    if not hasattr(model, "predict"):
        return output is not None
    methods = ("classes_", "predict_proba", "decision_function")
    return is_regressor(model) or not any(hasattr(model, name) for name in methods)


def _is_graph(model: Any) -> bool:
    return is_network(model) or isinstance(model, OnnxTable)


def _is_position(output: Any) -> bool:
    return isinstance(output, Integral | str) and str(output).removeprefix("-").isdecimal()


def _with_column(model: Any, X: Any, output: Any, layout: Layout | None) -> tuple[Any, int | None]:
    """`output` is a column of the predictions, unless a network keeps its outputs apart."""
    if not _is_graph(model):
        if output is not None and not _is_position(output):
            raise StandoffError(f"output must be the position of a prediction, not {output!r}.")
        return model, None if output is None else int(output)
    if output is None:
        require_no_predict(model)
    if _is_position(output) and (whole := _with_columns(model, X, layout)) is not None:
        return whole, int(output)
    return _network(model, X, output, layout), None


def _network(model: Any, X: Any, output: Any, layout: Layout | None) -> Any:
    table = as_onnx_table(model, X, output, True, layout)
    return table or as_runtime(model, X, output, True, layout)


def _with_columns(model: Any, X: Any, layout: Layout | None) -> Any:
    """Return the network if it has just one output, and that has several columns; or else None."""
    with suppress(StandoffError):
        _network(model, X, 1, layout)
        return None
    with suppress(StandoffError):
        whole = _network(model, X, None, layout)
        count = whole.score_count if isinstance(whole, OnnxTable) else whole.output_count
        return whole if count > 1 else None
    return None


def true_values(y: Any, rows: int, column: int | None) -> np.ndarray | None:
    """Return a copy of the true values, of the chosen output if `y` has them all."""
    if y is None:
        return None
    values = np.array(dense(from_tensor(y)))
    if values.dtype == bool:
        raise StandoffError(
            "For a regressor, y holds the true values, not yes or no. Give numbers."
        )
    if values.ndim == 2 and column is not None and -values.shape[1] <= column < values.shape[1]:
        values = values[:, column]
    try:
        return np.asarray(inputs.true_labels(values, rows, None), float)
    except (TypeError, ValueError) as error:
        if isinstance(error, StandoffError):
            raise
        raise StandoffError("For a regressor, y holds the true values. Give numbers.") from None


class RegressionPredictor(Predictor):
    """Labels rows by their predictions. A band lies around the first that its row was given."""

    def __init__(self, subject: "AnySubject", band: Band) -> None:
        super().__init__(subject, band.classes)
        self.band, self.own = band, np.full(len(self.space), np.nan)
        self._method = _method_of(self.model)
        self._roundoff = 0.0  # of the model's answers

    def __call__(
        self, points: np.ndarray | list[np.ndarray], owners: np.ndarray, most: Any = None
    ) -> np.ndarray:
        parts = points if isinstance(points, list) else [points]
        after = self.values(parts, owners, most)
        if parts[0].shape[1:] == (0,):  # the caller's own rows
            after = self._as_own(after, owners)
        before, positions = self.own[owners], self.band.positions(after, self.own[owners])
        self.scores = self._scores_of(after, before)
        labels = range(2) if self.band.tolerance is None else LABELS
        known = ~np.isnan(after) & (np.isfinite(before) | (self.band.tolerance is None))
        return np.where(known, np.array([*map(self.code, labels)])[positions], UNKNOWN)

    def score(self, points: np.ndarray, owners: np.ndarray, most: Any = None) -> np.ndarray:
        return self._scores_of(self.values([points], owners, most), self.own[owners])

    def _scores_of(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(after), len(self.band.classes)))
        with np.errstate(invalid="ignore"):
            scores[:, 1:] = self.band.signs[1:] * (after[:, None] - self.band.edges(before))
        # Lower than any probability, so that no search takes logarithms.
        return scores - np.where(np.isnan(after), np.nan, 2 * abs(scores).max(axis=1))[:, None]

    def offers_scores(self) -> bool:
        return True

    def columns(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def predictions(self, index: np.ndarray) -> np.ndarray:
        return self.own[index]

    def reported(
        self, index: np.ndarray, labels: np.ndarray, places: np.ndarray, witnesses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.own[index], self.values([witnesses], index[places])

    def agrees(self, again: np.ndarray, first: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Say where two predictions differ only as another batch or machine may round them."""
        sizes = np.maximum(abs(first), self._typical)
        allowed = 1e-4 * self.band.widths(self.own[index]) + 256 * self._roundoff * sizes
        with np.errstate(invalid="ignore"):
            return (again == first) | (abs(again - first) <= allowed)

    @cached_property
    def _typical(self) -> float:
        """A prediction near 0 is a sum of larger terms, and has their rounding error."""
        return float(np.median(np.append(abs(self.own[np.isfinite(self.own)]), 0.0)))

    def _as_own(self, values: np.ndarray, index: np.ndarray) -> np.ndarray:
        for place in np.flatnonzero(~np.isfinite(values)).tolist():
            self.refusals.setdefault(int(index[place]), f"it predicts {values[place]}")
        values = np.where(np.isfinite(values), values, np.nan)
        first = self.own[index] = np.where(np.isnan(self.own[index]), values, self.own[index])
        if np.array_equal(values, first) or self.band.tolerance is None:
            return values
        return np.where(self.agrees(values, first, index), first, values)

    def values(self, parts: list[np.ndarray], owners: np.ndarray, most: Any = None) -> np.ndarray:
        """Return the predictions in float64, with NaN for a row that the model refuses."""
        predictions = np.full(len(owners), np.nan)

        def predict(values: np.ndarray, places: np.ndarray) -> None:
            answer = _numbers(self._call(self._method, values, owners[places]), len(values))
            if answer.dtype.kind == "f":
                self._roundoff = max(self._roundoff, float(np.finfo(answer.dtype).eps))
            predictions[places] = answer[:, _column(self.band.column, answer.shape[1])]

        self._submit(predict, parts, owners, most)
        return predictions


def _method_of(model: Any) -> Callable[[Any], Any]:
    """The `predict` of our own wrappers of networks gives labels."""
    if isinstance(model, Runtime | OnnxTable):
        return model.decision_function
    return getattr(model, "predict", model)


def _numbers(given: Any, rows: int) -> np.ndarray:
    try:
        answer = dense(from_tensor(given))
        answer = answer if answer.dtype.kind in "biuf" else answer.astype(object) * 1.0
        answer = answer.astype(float) if answer.dtype.kind == "O" else answer
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelFailed(f"The model's answer is not numbers: {error}. {_WANTED}") from None
    if answer.ndim not in (1, 2) or len(answer) != rows or answer.size == 0:
        raise ModelFailed(
            f"Given {rows} rows, the model returned an answer of shape {answer.shape}. {_WANTED}"
        )
    return answer.reshape(rows, -1)


def _column(column: int | None, count: int) -> int:
    if column is None and count > 1:
        raise StandoffError(
            f"The model predicts {count} values for each row. Say which one counts with output= "
            f"(--output on the command line), from 0 to {count - 1}."
        )
    if column is not None and count == 1:
        raise StandoffError("output chooses among several predictions, but the model makes one.")
    if column is not None and not -count <= column < count:
        raise StandoffError(f"The model has no output {column}. Choose from 0 to {count - 1}.")
    return column or 0
