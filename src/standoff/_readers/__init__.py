"""From a fitted model to its form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, RadiusNeighborsClassifier

from standoff._core.errors import Unsupported
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.space import Space
from standoff._forms import Form
from standoff._forms.fingerprint import fingerprint
from standoff._readers import neighbours
from standoff._readers.pipeline import Front
from standoff._readers.steps import unwrapped

_READERS: dict[type, Callable[[Any, Front], Form]] = {
    KNeighborsClassifier: neighbours.read_k_neighbours,
    KLNeighborsClassifier: neighbours.read_kl_neighbours,
    RadiusNeighborsClassifier: neighbours.read_radius_neighbours,
    NearestCentroid: neighbours.read_centroids,
}


def read(model: Any, space: Space, as_given: Callable[..., Any], threshold: float | None) -> Form:
    """Return the model's decision rule, as it rounds for rows of this dtype and container."""
    form = _read(model, Front([], space, as_given))
    if threshold is not None:
        raise Unsupported("a threshold on this model's scores")
    inputs = form.inputs
    if inputs.is_identity and not inputs.clips:
        return form
    # The map's products may round another way on another machine, so they count as float32.
    with np.errstate(over="ignore"):
        parts = (inputs.matrix.sorted_indices(), inputs.offset, inputs.floor, inputs.ceiling)
        return replace(
            form, fingerprint=fingerprint(form.fingerprint, *(p.astype("f") for p in parts))
        )


def _read(model: Any, front: Front) -> Form:
    steps, classifier = unwrapped(model)
    # A subclass can predict anything at all.
    if (kind := type(classifier)) not in _READERS:
        raise Unsupported(kind.__name__ if hasattr(classifier, "predict") else "a function")
    return _READERS[kind](classifier, front.then(steps))
