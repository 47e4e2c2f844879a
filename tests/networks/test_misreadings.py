"""Networks whose reading could go wrong where rows near the data would not show it."""

import numpy as np
import pytest
import torch
from torch import nn

import standoff
from standoff import Threat
from tests.networks.test_modules import Custom

WIDE = Threat("linf", bounds=(-100, 100))
ORIGIN = np.zeros((1, 2))


def flips_past_60(hidden):
    """Label 1 takes a first column above 60, and a `hidden` that cuts it off at 50."""
    return Custom(lambda p, x: (x - hidden(x))[:, :1] - 10)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_clamp_that_leaves_some_columns_open_still_holds_the_others(sign):
    ends = torch.tensor([50, np.inf])
    module = flips_past_60(lambda x: x.clamp(max=ends) if sign > 0 else -(-x).clamp(min=-ends))
    result = standoff.measure(module, ORIGIN, threat=WIDE)
    assert 59 < result.lower[0] <= 60 <= result.upper[0]
