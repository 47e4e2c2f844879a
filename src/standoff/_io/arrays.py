"""Binary data files: IDX, .npy and .npz."""

import io
import math
import struct
from zipfile import ZipFile

import numpy as np

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._io.reading import Account, check_unpacked, read_npy, unpacked_size

_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NPY_START = b"\x93NUMPY"
_LABEL_NAMES = ("y", "labels", "label", "target", "arr_1")


def is_array(content: bytes) -> bool:
    """Say whether this is an IDX or .npy file."""
    return content.startswith((_NPY_START, *(bytes([0, 0, code]) for code in _IDX_DTYPES)))


def parse_array(content: bytes) -> np.ndarray:
    """Return the one array of an IDX or .npy file."""
    if content.startswith(_NPY_START):
        return _parse_npy(content)
    dtype, dimensions = np.dtype(_IDX_DTYPES[content[2]]), content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    body = memoryview(content)[4 + 4 * dimensions :]
    if len(body) != (size := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"its IDX header promises {size:,} bytes, and {len(body):,} follow")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def parse_npz(
    content: bytes, label: str | None, account: Account
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the rows of an .npz file, and its labels: the array `label`, or a usual name."""
    with ZipFile(io.BytesIO(content)) as archive:
        check_unpacked(unpacked_size(archive), len(content))
        members = archive.namelist()
        if not members or not all(member.endswith(".npy") for member in members):
            raise StandoffError(
                "It is a zip file, but neither a workbook nor .npz data. Unpack it."
            )
        names = [member.removesuffix(".npy") for member in members]
        if label is None:
            label = next((n for usual in _LABEL_NAMES for n in names if n.lower() == usual), None)
        elif label not in names:
            raise StandoffError(f"It has no array {label!r}. {suggestion(label, names)}")
        others = [name for name in names if name != label]
        rows = [name for name in others if name.lower() == "x"] or others
        if len(rows) != 1:
            raise StandoffError(
                f"It holds the arrays {listing(names)}. Name the rows X and the labels y, as in "
                "numpy.savez(path, X=X, y=y)."
            )
        account.skip_named([name for name in others if name != rows[0]], "other array")
        X = _parse_npy(archive.read(f"{rows[0]}.npy"))
        return X, None if label is None else _parse_npy(archive.read(f"{label}.npy"))


def _parse_npy(content: bytes) -> np.ndarray:
    if b"'|O'" in content[:64]:
        raise StandoffError(
            "It holds Python objects, and opening those can run any code. "
            "Save rows with .astype(float) and labels with .astype(str)."
        )
    return read_npy(io.BytesIO(content))
