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


def fingerprint(settings: object, *arrays: Any) -> str:
    """Digest the `repr` of some plain settings, and the values of dense or CSR arrays."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        for part in (
            (array.data, array.indices, array.indptr) if sparse.issparse(array) else [array]
        ):
            words = read_only(part).reshape(-1).view(np.uint64)
            digest.update(repr((part.shape, int(_mixed_sum(words)))).encode())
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


@entry
def _mixed_sum(words: np.ndarray) -> np.uint64:
    total = np.uint64(0)
    for k in range(len(words)):
        word = (words[k] ^ (words[k] >> np.uint64(32))) * np.uint64(2 * k + 0x1E3779B97F4A7C15)
        total += word ^ (word >> np.uint64(29))
    return total
