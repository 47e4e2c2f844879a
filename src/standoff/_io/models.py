"""Model files: skops, the boosters' own, ONNX, Hugging Face folders and trusted pickles."""

import io
import os
import sys
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import joblib

from standoff._core.errors import StandoffError, listing
from standoff._io.introspection import parts
from standoff._io.libsvm import FIRST_INDEX_ATTRIBUTE
from standoff._io.model_checks import TRUSTED, check_indices
from standoff._io.onnx_files import is_onnx, load_onnx
from standoff._io.reading import FilePath, check_unpacked, read_bytes, reading, unpacked_size
from standoff._io.writing import replacing

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# Protocols 2 and later, 0 and 1, and joblib's zlib, bz2, xz, lzma and lz4.
_PICKLE_STARTS = (
    *(b"\x80", b"ccopy_reg\n", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    *(b"BZh", b"\xfd7zXZ", b"\x5d\x00", b"\x04\x22\x4d\x18"),
)


def save_model(model: Any, path: FilePath, first_index: int | None = None) -> None:
    """Write a model for skops, or for joblib if `path` is named so, with its LIBSVM first index."""
    if first_index is not None:
        setattr(model, FIRST_INDEX_ATTRIBUTE, first_index)
    with replacing(path) as stream:
        if _is_named_pickle(path):
            joblib.dump(model, stream)
            return
        for part in parts(model):
            if isinstance(words := getattr(part, "__dict__", {}).get("vocabulary_"), dict):
                # skops writes a file for each NumPy number, and plain text for a Python one.
                part.vocabulary_ = {word: int(place) for word, place in words.items()}
        _skops().dump(model, stream, compression=ZIP_DEFLATED, compresslevel=1)


def load_model(path: FilePath, trust_pickle: bool = False) -> Any:
    """Read a model that holds only trusted types and sound indices, or a pickle that is trusted."""
    # The readers import Numba, which fitting has no use for.
    from standoff._families.trees.read.boosters import as_estimator
    from standoff._io.model_boosters import check_boosters, is_booster, not_a_model, parse_booster

    if os.path.isdir(path):
        from standoff._io.model_folders import load_folder

        _require_no_trust(trust_pickle)
        return load_folder(path)
    if is_onnx(path):
        _require_no_trust(trust_pickle)
        return load_onnx(path, as_network=False)
    with reading(path, "a skops, XGBoost, LightGBM or CatBoost model"):
        if _is_archive(path):
            _require_no_trust(trust_pickle)
            with ZipFile(path) as archive:
                _check_members(archive.namelist())
                check_unpacked(unpacked_size(archive), os.path.getsize(path))
                check_boosters(archive)
            return as_estimator(_load_skops(path))
        if is_booster(content := read_bytes(path)):
            _require_no_trust(trust_pickle)
            return parse_booster(content)
        if not (content.startswith(_PICKLE_STARTS) or _is_named_pickle(path)):
            raise not_a_model()
        model = as_estimator(_load_pickle(content, trust_pickle))
        return model if callable(model) else _classifier(model)


def _skops() -> Any:
    """Import skops, which walks through all of scikit-learn and so would load PyTorch and Dask."""
    adapters = {f"sklearn.externals.array_api_compat.{name}" for name in ("cupy", "dask", "torch")}
    hidden: dict[str, Any] = dict.fromkeys(adapters - set(sys.modules))  # None cannot be imported
    sys.modules.update(hidden)
    try:
        import skops.io
    finally:
        for name in hidden:
            del sys.modules[name]
    return skops.io


def _require_no_trust(trust_pickle: bool) -> None:
    if trust_pickle:
        raise StandoffError("The model is no pickle or joblib file. Drop --trust-pickle.")


def _is_named_pickle(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(_PICKLE_SUFFIXES)


def _check_members(members: list[str]) -> None:
    if any(member.endswith("/data.pkl") for member in members):
        raise StandoffError(
            "It is a PyTorch file. Export the module with torch.onnx.export, or load it in Python "
            "and call standoff.measure there."
        )
    if "schema.json" not in members:
        raise StandoffError(
            "It is not a skops model. Give a file from `standoff fit` or skops.io.dump."
        )


def _load_pickle(content: bytes, trusted: bool) -> Any:
    if not trusted:
        raise StandoffError(
            "It is a pickle or joblib file, and opening one can run any code. If you trust it, "
            'pass --trust-pickle. Or save the model with skops.io.dump(model, "model.skops").'
        )
    try:
        return joblib.load(io.BytesIO(content))
    except (ImportError, AttributeError) as error:
        raise StandoffError(
            f"It needs code that is not here ({error}). Install the versions that it was saved "
            "with, or put the module that defines it on PYTHONPATH."
        ) from None


def _load_skops(path: FilePath) -> Any:
    needed = _skops().get_untrusted_types(file=os.fspath(path))
    if refused := [name for name in needed if name not in TRUSTED]:
        searched = any(name.startswith("scipy.stats.") for name in refused)
        raise StandoffError(
            f"It holds {listing(refused)}, which standoff does not load from a file. "
            "If you trust it, save it with joblib.dump and pass --trust-pickle."
            + (" For a randomized search, save its best_estimator_." if searched else "")
        )
    model = _skops().load(path, trusted=TRUSTED)
    check_indices(model)
    return _classifier(model)


def _classifier(model: Any) -> Any:
    if not hasattr(model, "predict"):
        raise StandoffError(f"It holds a {type(model).__name__}. Give a fitted model.")
    return model


def _is_archive(path: FilePath) -> bool:
    """Look at the start of a plain file. That of a pipe would be lost."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return stream.read(2) == b"PK"
