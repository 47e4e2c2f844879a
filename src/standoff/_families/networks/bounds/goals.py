"""What a proof must rule out: any one of some *cases*, each of which needs all of its *walls*.

A wall is a weighted sum of the scores plus a constant, and is breached at 0 or below.
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.structs import struct


@struct
class Goals:
    """The last wall belongs to no case. It has one term, for a bound on a single neuron."""

    case_starts: np.ndarray
    wall_starts: np.ndarray
    neurons: np.ndarray
    factors: np.ndarray
    constants: np.ndarray
    weights: np.ndarray  # of each wall, in the sum that is being bounded


def goals_of(outputs: np.ndarray, walls: Any, constants: np.ndarray, case_sizes: Any) -> Goals:
    """Set out walls, given as a matrix over the scores, for the neurons that hold the scores."""
    walls = sparse.csr_array(walls)
    return Goals(
        case_starts=np.cumsum([0, *case_sizes], dtype=np.int64),
        wall_starts=np.append(walls.indptr, walls.nnz + 1).astype(np.int64),
        neurons=np.append(outputs[walls.indices], 0).astype(np.int64),
        factors=np.append(walls.data, 0.0),
        constants=np.append(constants, 0.0),
        weights=np.zeros(len(constants) + 1),
    )
