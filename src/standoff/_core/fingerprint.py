"""A short name for a model's stored numbers, so that `check` can tell another model apart.

It guards against mix-ups, and no proof rests on it. That lets it run at the speed of memory, where
a cryptographic hash of the training rows would cost a tenth of the whole measurement.
"""

import hashlib
import pickle
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import entry
from standoff._core.structs import read_only

_PIECE = 1 << 16


def fingerprint(settings: object, *arrays: Any) -> str:
    """Digest the `repr` of some plain settings, and the values of dense or CSR arrays."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        for part in (
            (array.data, array.indices, array.indptr) if sparse.issparse(array) else [array]
        ):
            digest.update(repr((part.shape, _sum_of(part))).encode())
    return digest.hexdigest()[:32]


def exact_digest(form: object, *settings: object) -> str:
    """Digest every bit of a form, or return "" if it cannot be taken apart.

    A fingerprint leaves out what may round another way on another machine. This leaves out nothing,
    so equal digests let a run keep its stored bounds, while unequal ones say little.
    """
    buffers: list[pickle.PickleBuffer] = []
    try:
        stream = pickle.dumps(form, 5, buffer_callback=buffers.append)
    except (pickle.PicklingError, AttributeError, TypeError):
        return ""
    raw = [memoryview(stream), *(buffer.raw() for buffer in buffers)]
    words = [np.frombuffer(part, np.float64, len(part) // 8) for part in raw]
    tails = [bytes(part[len(part) // 8 * 8 :]) for part in raw]
    return fingerprint((settings, tails), *words)


def _sum_of(array: np.ndarray) -> int:
    """Any dtype counts as float64. It is widened a piece at a time, since it may be huge."""
    values, total = np.asarray(array).reshape(-1), 0
    for start in range(0, len(values), _PIECE):
        total += int(_mixed_sum(read_only(values[start : start + _PIECE]).view(np.uint64), start))
    return total % (1 << 64)


@entry
def _mixed_sum(words: np.ndarray, start: int) -> np.uint64:
    total = np.uint64(0)
    for k in range(len(words)):
        odd = np.uint64(2 * (start + k) + 0x1E3779B97F4A7C15)
        word = (words[k] ^ (words[k] >> np.uint64(32))) * odd
        total += word ^ (word >> np.uint64(29))
    return total
