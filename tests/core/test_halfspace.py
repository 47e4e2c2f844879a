"""The projection onto a halfspace in a box."""

import numpy as np
import pytest

from standoff._core.jit import entry
from standoff._domains.rules import NORM_CODES
from standoff._search.halfspace import project_on_halfspace


@entry
def projected(normal, norm, low, high, d):
    return project_on_halfspace(normal, 1.0, norm, low, high, d)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_a_normal_of_nan_ends_and_proves_no_finite_distance(norm):
    """A stalled dual has no multipliers, and the mean of no constraints is NaN."""
    size = projected(np.full(3, np.nan), NORM_CODES[norm], -np.ones(3), np.ones(3), np.zeros(3))
    assert not 0 < size < np.inf
