"""From a fitted model to its form."""

from collections.abc import Callable
from typing import Any

from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, RadiusNeighborsClassifier

from standoff._core.errors import Unsupported
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.table import Table
from standoff._forms import Form
from standoff._readers import neighbours

_READERS: dict[type, Callable[[Any, Table], Form]] = {
    KNeighborsClassifier: neighbours.read_k_neighbours,
    KLNeighborsClassifier: neighbours.read_kl_neighbours,
    RadiusNeighborsClassifier: neighbours.read_radius_neighbours,
    NearestCentroid: neighbours.read_centroids,
}


def read(model: Any, inputs: Table) -> Form:
    """Return the model's decision rule, as it rounds for inputs of this dtype and container."""
    # A subclass, or a method set on the instance, can predict anything at all.
    kind = type(model)
    if kind not in _READERS:
        raise Unsupported(kind.__name__ if hasattr(model, "predict") else "a function")
    for name in vars(model):
        if callable(getattr(kind, name, None)):
            raise Unsupported(f"a {kind.__name__} whose {name} was replaced")
    return _READERS[kind](model, inputs)
