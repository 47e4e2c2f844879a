"""Model files, in the skops format."""

import os
from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import skops.io
from scipy import sparse
from sklearn.neighbors import BallTree, KDTree, KNeighborsClassifier, RadiusNeighborsClassifier

from standoff._core.errors import StandoffError, listing
from standoff._files.reading import FilePath, check_archive, reading
from standoff._files.writing import replacing

# Every metric that a tree accepts, less the one that wraps a Python function.
_METRICS = (
    *("BrayCurtis", "Canberra", "Chebyshev", "Dice", "Euclidean", "Hamming", "Haversine"),
    *("Jaccard", "Mahalanobis", "Manhattan", "Minkowski", "RogersTanimoto", "RussellRao"),
    *("SEuclidean", "SokalMichener", "SokalSneath"),
)
# Beyond these, skops trusts scikit-learn's estimators and plain NumPy and SciPy data.
_TRUSTED = [
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    *(f"sklearn.metrics._dist_metrics.{metric}Distance64" for metric in _METRICS),
    "standoff._core.kl_neighbors.KLNeighborsClassifier",
]
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def save_model(model: Any, path: FilePath) -> None:
    """Write a fitted model. If that fails, `path` is untouched."""
    with replacing(path) as stream:
        skops.io.dump(model, stream, compression=ZIP_DEFLATED, compresslevel=1)


def load_model(path: FilePath) -> Any:
    """Read a model that holds only trusted types, and indices that are safe to follow."""
    with reading(path, "a skops model"):
        _check_container(path)
        needed = skops.io.get_untrusted_types(file=os.fspath(path))
        if refused := [name for name in needed if name not in _TRUSTED]:
            raise StandoffError(
                f"It holds {listing(refused)}, which standoff does not load from a file. "
                "If you trust it, load it in Python and call standoff.measure there."
            )
        model = skops.io.load(path, trusted=_TRUSTED)
        _check_indices(model)
        if not hasattr(model, "predict"):
            raise StandoffError(f"It holds a {type(model).__name__}. Give a fitted classifier.")
    return model


def _check_container(path: FilePath) -> None:
    with open(path, "rb") as stream:
        start = stream.read(2)
    named_pickle = os.fspath(path).lower().endswith(_PICKLE_SUFFIXES) and start != b"PK"
    if start.startswith(b"\x80") or named_pickle:
        raise StandoffError(
            "It is a pickle, and opening one can run any code. If you trust it, load it in "
            'Python and save it with skops.io.dump(model, "model.skops").'
        )
    with ZipFile(path) as archive:
        if "schema.json" not in archive.namelist():
            raise StandoffError(
                "It is not a skops model. Give a file from `standoff fit` or skops.io.dump."
            )
        check_archive(archive, os.path.getsize(path))


def _check_indices(model: Any) -> None:
    """Check the arrays that compiled code indexes with no bounds check. skops checks none."""
    parts = list(_parts(model, set()))
    for matrix in filter(sparse.issparse, parts):
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    checked = set()
    for part in parts:
        neighbors = isinstance(part, KNeighborsClassifier | RadiusNeighborsClassifier)
        if neighbors and hasattr(part, "_fit_X"):
            _check_neighbors(part)
            checked.add(id(part._tree))
    if any(isinstance(part, KDTree | BallTree) and id(part) not in checked for part in parts):
        raise StandoffError(
            "It holds a search tree outside a neighbours classifier, which standoff cannot "
            "validate. If you trust it, load it in Python and call standoff.measure there."
        )


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield a value and all that it holds."""
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    children: Any
    if isinstance(value, np.ndarray):
        children = value.flat if value.dtype == object else ()
    elif isinstance(value, list | tuple | set):
        children = value
    else:
        children = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    for child in children:
        if not isinstance(child, type):
            yield from _parts(child, seen)


def _check_neighbors(model: Any) -> None:
    if model.outputs_2d_:
        raise StandoffError("Its model predicts several labels per row. Fit one model per label.")
    rows, codes = model._fit_X, model._y
    shape = (model.n_samples_fit_, model.n_features_in_)
    if rows.shape != shape or codes.shape != shape[:1] or codes.dtype.kind != "i":
        raise ValueError("its training rows and labels do not match")
    if codes.min() < 0 or codes.max() >= len(model.classes_):
        raise ValueError("a training label is not one of its classes")
    if model._tree is not None and not _is_sound(model._tree, model):
        raise ValueError("its search tree does not match its training rows")


def _is_sound(tree: Any, model: Any) -> bool:
    """Say whether a tree is a full binary heap whose leaves share out the training rows."""
    rows, order, nodes, bounds = tree.get_arrays()
    state = tree.__getstate__()
    node_count, metric = state[6], state[11]
    # A tree of one row has the metric and the shape of bounds that this model's tree should have.
    twin = type(tree)(rows[:1], metric=model.effective_metric_, **model.effective_metric_params_)
    twin_bounds, twin_metric = twin.get_arrays()[3], twin.__getstate__()[11]
    starts, ends, inner = nodes["idx_start"], nodes["idx_end"], len(nodes) // 2
    return bool(
        np.array_equal(rows, model._fit_X)
        and np.array_equal(np.sort(order), np.arange(len(rows)))
        and node_count == len(nodes) == 2 * inner + 1
        and bounds.shape == (len(twin_bounds), node_count, rows.shape[1])
        and np.array_equal(nodes["is_leaf"] != 0, np.arange(node_count) >= inner)
        and (starts[0], ends[0]) == (0, len(rows))
        and (starts <= ends).all()
        and np.array_equal(starts[1::2], starts[:inner])
        and np.array_equal(ends[1::2], starts[2::2])
        and np.array_equal(ends[2::2], ends[:inner])
        and type(metric) is type(twin_metric)
        and all(map(np.array_equal, metric.__getstate__(), twin_metric.__getstate__()))
    )
