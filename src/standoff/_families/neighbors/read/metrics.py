"""A model's metric, and how its search for the nearest points rounds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.metrics import DistanceMetric

from standoff._core.errors import StandoffError, Unsupported
from standoff._families.neighbors.form import COSINE
from standoff._families.neighbors.read.settings import fitted_metric
from standoff._preprocess.inputs import InputMap

OPAQUE = "opaque"  # a third party's search: any exact method, with any order among equals

_ORDERS = {
    **dict.fromkeys(["euclidean", "l2", "seuclidean", "mahalanobis"], 2.0),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], 1.0),
    **dict.fromkeys(["chebyshev", "infinity"], np.inf),
    "cosine": COSINE,
}
_PARAMETERS = {"seuclidean": {"V"}, "mahalanobis": {"VI"}, "minkowski": {"p", "w"}, "p": {"p", "w"}}


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric:
    """The `order`-norm of a difference times `units`; for order 2, perhaps a quadratic form."""

    order: float
    units: np.ndarray
    matrix: np.ndarray | None = None  # symmetric, with `units ** 2` on its diagonal
    search: str = "brute"  # one of scikit-learn's algorithms, or OPAQUE
    expands: bool = False  # computed as |x|^2 - 2 x.p + |p|^2
    single: bool = False  # some step of it is rounded to float32
    any_order: bool = False  # right on sparse rows whose entries are unsorted
    sums_single: bool = False  # the sum over the columns runs in float32
    ties_to_first: bool = True  # otherwise a tied vote may go to any of the tied classes

    @property
    def is_opaque(self) -> bool:
        return self.search == OPAQUE

    @property
    def may_use_ball_tree(self) -> bool:
        return self.search in ("ball_tree", OPAQUE)

    @property
    def correlation(self) -> np.ndarray:
        """The quadratic form, in units that give it ones on the diagonal."""
        if self.matrix is None:
            return np.ones((1, 1))
        return self.matrix / np.outer(self.units, self.units)

    @property
    def power(self) -> float:
        """What each difference is raised to before they are added up."""
        return 1.0 if self.order == np.inf else self.order or 2.0

    @property
    def limit(self) -> float:
        """No step of a distance overflows between points whose values are all under this."""
        largest = float(np.finfo(np.float32 if self.single else np.float64).max)
        terms = len(self.units) ** (1 if self.matrix is None else 2)
        longest = (largest / 4 / terms) ** (1 / self.power)
        return float(longest / max(1.0, self.units.max()) / 2.001)

    @property
    def underflow(self) -> float:
        """Underflow moves the `power` of a distance by less than that power of this."""
        terms = len(self.units) ** (1 if self.matrix is None else 2)
        double = (terms * 2.0**-1070) ** (1 / self.power) * max(1.0, self.units.max())
        # scikit-learn rounds one sum to float32. Another search may flush every term to zero.
        single = (
            (terms * 2.0**-122) ** (1 / self.power)
            if self.is_opaque
            else 2.0 ** (-146 / self.power)
        )
        return float(max(double, self.single * single))


def read_metric(model: Any, inputs: InputMap) -> Metric:
    name, parameters = fitted_metric(model)
    if not isinstance(name, str):
        raise Unsupported("a callable metric")
    if name not in _ORDERS and name not in _PARAMETERS:
        raise Unsupported(f"the metric {name!r}")
    order = _ORDERS.get(name, parameters.get("p", 2.0))
    if unknown := set(parameters) - _PARAMETERS.get(name, set()):
        raise Unsupported(f"the metric {name!r} with the parameter {min(unknown)!r}")
    if name not in _ORDERS and order < 1:
        raise Unsupported(f"the Minkowski metric with p={order}, which is not a norm")
    brute = model._fit_method == "brute"
    # A model that was fitted on a search tree has no `n_features_in_`.
    if (width := model._fit_X.shape[1]) != inputs.matrix.shape[1]:
        raise StandoffError(
            f"The model is given {inputs.matrix.shape[1]} columns, but was fitted on {width}. "
            "Pass the same columns as for fit."
        )
    units, matrix = _scaling(name, float(order), parameters, width)
    if model._fit_method == "kd_tree" and parameters.get("w") is not None:
        # It prunes by unweighted distances, so what it finds need not be the nearest.
        raise Unsupported("weights on the columns in a k-d tree (use algorithm='ball_tree')")
    if not brute:
        _require_same_metric(model._tree, DistanceMetric.get_metric(name, **parameters))
    single = brute and inputs.dtype == model._fit_X.dtype == np.float32
    expands = brute and name in ("euclidean", "l2")
    # The usual search widens float32 rows before any arithmetic. Trees hold float64 to begin with.
    dense = not (inputs.is_sparse or sparse.issparse(model._fit_X))
    widens = name == "euclidean" and dense and get_config()["enable_cython_pairwise_dist"]
    return Metric(
        order=float(order),
        units=units,
        matrix=matrix,
        search=model._fit_method,
        expands=expands,
        single=bool(single and not widens),
        any_order=name in ("euclidean", "cosine"),
        sums_single=bool(single and order == 1 and not dense),
    )


def _require_same_metric(tree: Any, ours: DistanceMetric) -> None:
    """A model that was fitted on a ready-made tree searches by that tree's metric."""
    own = next(part for part in tree.__getstate__() if isinstance(part, DistanceMetric))
    probes = np.random.default_rng(0).normal(size=(4, tree.data.shape[1]))
    if not np.allclose(own.pairwise(probes), ours.pairwise(probes), 1e-12, 0, equal_nan=True):
        raise Unsupported("a search tree with another metric than the model's (give both the same)")


def _scaling(
    name: str, order: float, parameters: dict[str, Any], width: int
) -> tuple[np.ndarray, np.ndarray | None]:
    arrays = {key: np.asarray(value, np.float64) for key, value in parameters.items()}
    units, matrix = np.ones(width), None
    with np.errstate(all="ignore"):
        if "w" in arrays:
            units = arrays["w"] ** (1 / order)
        elif "V" in arrays:
            units = arrays["V"] ** -0.5
        elif "VI" in arrays and arrays["VI"].shape == (width, width):
            matrix = (arrays["VI"] + arrays["VI"].T) / 2
            units = np.sqrt(np.diag(matrix))
        elif name in ("seuclidean", "mahalanobis"):
            raise Unsupported(f"the metric {name!r} without its V or VI")
    if units.shape != (width,) or not (units < 1e30).all() or not units.max() > 1e-30:
        raise Unsupported(f"the metric {name!r} with weights that are zero, negative or enormous")
    if matrix is not None and not (
        units.min() > 0 and np.linalg.eigvalsh(matrix / np.outer(units, units))[0] > 1e-10
    ):
        raise Unsupported("the metric 'mahalanobis' with a VI that is not positive definite")
    return units, matrix
