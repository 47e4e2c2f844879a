"""Model files: the skops format, and those of XGBoost and LightGBM."""

import os
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import skops.io

from standoff._core.errors import StandoffError, listing
from standoff._files.model_indices import check_indices
from standoff._files.model_types import TRUSTED
from standoff._files.onnx_files import is_onnx, load_onnx
from standoff._files.reading import FilePath, check_archive, read_bytes, reading
from standoff._files.writing import replacing

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def save_model(model: Any, path: FilePath) -> None:
    """Write a fitted model. If that fails, `path` is untouched."""
    with replacing(path) as stream:
        skops.io.dump(model, stream, compression=ZIP_DEFLATED, compresslevel=1)


def load_model(path: FilePath) -> Any:
    """Read a model that holds only trusted types, and indices that are safe to follow."""
    # The readers import Numba, which fitting has no use for.
    from standoff._files.model_boosters import check_boosters, parse_booster
    from standoff._readers.trees.boosters import as_classifier

    if is_onnx(path):
        return load_onnx(path)
    with reading(path, "a skops, XGBoost or LightGBM model"):
        if not _is_archive(path):
            return parse_booster(read_bytes(path))
        with ZipFile(path) as archive:
            if "schema.json" not in archive.namelist():
                raise StandoffError(
                    "It is not a skops model. Give a file from `standoff fit` or skops.io.dump."
                )
            check_archive(archive, os.path.getsize(path))
            check_boosters(archive)
        return as_classifier(_load_skops(path))


def _load_skops(path: FilePath) -> Any:
    needed = skops.io.get_untrusted_types(file=os.fspath(path))
    if refused := [name for name in needed if name not in TRUSTED]:
        searched = any(name.startswith("scipy.stats.") for name in refused)
        raise StandoffError(
            f"It holds {listing(refused)}, which standoff does not load from a file. "
            "If you trust it, load it in Python and call standoff.measure there."
            + (" For a randomized search, save its best_estimator_." if searched else "")
        )
    model = skops.io.load(path, trusted=TRUSTED)
    check_indices(model)
    if not hasattr(model, "predict"):
        raise StandoffError(f"It holds a {type(model).__name__}. Give a fitted classifier.")
    return model


def _is_archive(path: FilePath) -> bool:
    with open(path, "rb") as stream:
        start = stream.read(2)
    named_pickle = os.fspath(path).lower().endswith(_PICKLE_SUFFIXES) and start != b"PK"
    if start.startswith(b"\x80") or named_pickle:
        raise StandoffError(
            "It is a pickle, and opening one can run any code. If you trust it, load it in "
            'Python and save it with skops.io.dump(model, "model.skops").'
        )
    return start == b"PK"
