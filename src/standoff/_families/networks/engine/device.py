"""Where the engine's matrix products run: in NumPy, or in PyTorch on a module's own device.

The engine uses only the operators and methods that the two libraries spell alike.
"""

from typing import Any

import numpy as np
from scipy import sparse

Array = Any  # on a device


class Device:
    xp: Any = np

    def put(self, values: np.ndarray) -> Array:
        return values

    def get(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def sparse(self, matrix: sparse.sparray) -> Array:
        return matrix

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)


class TorchDevice(Device):
    def __init__(self, place: Any) -> None:
        import torch

        self.xp, self._place = torch, place

    def put(self, values: np.ndarray) -> Array:
        return self.xp.tensor(np.ascontiguousarray(values), device=self._place)

    def get(self, values: Array) -> np.ndarray:
        return np.asarray(values.cpu().numpy())

    def sparse(self, matrix: sparse.sparray) -> Array:
        entries = matrix.tocoo()
        places, values = self.put(np.array(entries.coords, np.int64)), self.put(entries.data)
        made = self.xp.sparse_coo_tensor(places, values, entries.shape, check_invariants=False)
        return made.coalesce()

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | self.xp.OutOfMemoryError)
