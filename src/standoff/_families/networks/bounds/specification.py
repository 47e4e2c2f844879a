"""The outputs that a proof must rule out, in disjunctive normal form.

A counterexample is an input that meets every constraint of some disjunct. A constraint is the
halfspace `factors . z + constant <= 0`, over the output neurons. So a disjunct is ruled out by a
positive lower bound on any sum of its constraints with non-negative weights.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from standoff._core.structs import struct


@struct
class Specification:
    """The last constraint is in no disjunct. It has one term, for bounding a single neuron."""

    disjunct_starts: np.ndarray  # among the constraints
    constraint_starts: np.ndarray  # among the terms
    neurons: np.ndarray  # by term
    factors: np.ndarray
    constants: np.ndarray  # by constraint
    weights: np.ndarray  # its Lagrange multiplier, in the sum that is being bounded


def new_specification(
    outputs: np.ndarray, constraints: ArrayLike, constants: np.ndarray, disjunct_sizes: ArrayLike
) -> Specification:
    """Restate a matrix of constraints over the outputs in terms of the neurons that hold those."""
    matrix = (
        constraints if isinstance(constraints, sparse.csr_array) else sparse.csr_array(constraints)
    )
    return Specification(
        disjunct_starts=np.append(0, disjunct_sizes).cumsum(dtype=np.int64),
        constraint_starts=np.append(matrix.indptr, matrix.nnz + 1).astype(np.int64),
        neurons=np.append(outputs[matrix.indices], 0).astype(np.int64),
        factors=np.append(matrix.data, 0.0),
        constants=np.append(constants, 0.0),
        weights=np.zeros(len(constants) + 1),
    )
