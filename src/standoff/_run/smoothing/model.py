"""`smooth`: any classifier of numbers, as its majority vote under Gaussian noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.options import checked_count
from standoff._families.hugging_face.models import as_pixels
from standoff._families.names import model_in_words
from standoff._families.trees.read.boosters import is_regressor
from standoff._result.smoothing import Smoothing
from standoff._run import inputs


def smooth(
    model: Any,
    sigma: Any,
    *,
    failure_probability: float = 0.001,
    samples: int = 100,
    threshold: float | None = None,
    output: str | int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> "Smoothed":
    """Wrap a classifier as its majority vote under Gaussian noise, for `measure` or to predict.

    model: a fitted classifier of numeric rows or images, or a function from a batch of them to
        labels or class scores. It is neither copied nor changed.
    sigma: the noise's standard deviation, in the units of the rows. A number, an array that
        broadcasts to one row, or a dict with a number for every column.
    failure_probability: the greatest chance that one row's bound is wrong.
    samples: the noisy copies that vote in `predict`. `measure` draws more, up to its `queries`.
    threshold, output: how `model` gives a label, as for `measure`.
    batch_size: the most noisy copies in one call of `model`. It does not change the noise.
    seed: that of `predict`'s noise.
    """
    if isinstance(model, Smoothed):
        raise StandoffError("This model is smoothed already. Smooth its .model, with one sigma.")
    if is_regressor(model):
        raise StandoffError(
            f"{model_in_words(model)} is a regressor, and has no label to vote for. Smooth a "
            "function that cuts its prediction into labels."
        )
    inputs.require_model(model)
    settings = Smoothing.checked(sigma, failure_probability, samples, seed)
    threshold = None if threshold is None else inputs.finite_threshold(threshold)
    batch_size = None if batch_size is None else checked_count("batch_size", batch_size, 1)
    return Smoothed(model, settings, threshold, output, batch_size)


@dataclass(frozen=True, eq=False, repr=False)
class Smoothed:
    """What `smooth` returns."""

    model: Any
    smoothing: Smoothing
    threshold: float | None
    output: str | int | None
    batch_size: int | None

    def predict(self, X: Any, *, abstain_label: Any = None) -> np.ndarray:
        """Return each row's label with the most votes, among `samples` noisy copies of it.

        A row's noise comes from the seed and its own values, so its label is the same in any batch.
        With `abstain_label`, a row gets that unless its lead is significant. The chance of any
        other label than the exact vote's is then at most the failure probability.
        """
        from standoff._run.smoothing.subject import SmoothedSubject  # it needs this class

        X, _ = inputs.loaded(as_pixels(self.model, X), None)
        return SmoothedSubject.of(self, X).predict(abstain_label)

    def __repr__(self) -> str:
        return f"<{model_in_words(self.model)}, smoothed with {self.smoothing.noise}>"


def base_of(model: Any) -> Any:
    """Return the model inside a smoothed one, and any other as it is."""
    return model.model if isinstance(model, Smoothed) else model
