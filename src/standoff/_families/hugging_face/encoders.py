"""A sentence-transformers encoder in front of a scikit-learn classifier."""

import sys
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from standoff._families.hugging_face.texts import texts_in


class SentenceEncoder(TransformerMixin, BaseEstimator):
    """Gives `encoder.encode(texts)`, as a step that scikit-learn can call."""

    def __init__(self, encoder: Any) -> None:
        self.encoder = encoder

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def transform(self, X: Any) -> np.ndarray:
        return np.asarray(self.encoder.encode(texts_in(X), show_progress_bar=False))


def with_encoder(model: Any) -> Any:
    """Return a pipeline that starts with a bare encoder as one that predicts."""
    if not isinstance(model, Pipeline) or not is_encoder(model.steps[0][1]):
        return model
    (name, encoder), *others = model.steps
    return Pipeline([(name, SentenceEncoder(encoder)), *others])


def encoder_in(model: Any) -> Any:
    """Return the encoder of a pipeline's first step, which may wrap `encoder.encode`."""
    if not isinstance(model, Pipeline):
        return None
    step = model.steps[0][1]
    held = [getattr(getattr(step, "func", None), "__self__", None)]
    return next(filter(is_encoder, [*held, *getattr(step, "__dict__", {}).values()]), None)


def is_encoder(model: Any) -> bool:
    library = sys.modules.get("sentence_transformers")
    return isinstance(model, getattr(library, "SentenceTransformer", ()))
