"""Networks whose reading could go wrong where rows near the data would not show it."""

import numpy as np
import pytest
import torch
from torch import nn

import standoff
from standoff import Threat
from tests.networks.test_modules import Custom, exported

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


def replaces_data(x):
    y = x * 1
    y.data = y.data.clamp(max=50)
    return y


def lends_data(x):
    y = torch.zeros(x.shape)
    y.data = (x - 50).relu()
    return x - y


@torch.library.custom_op("standoff_tests::clone", mutates_args=())
def borrows_a_name(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(max=50)


borrows_a_name.register_autograd(lambda context, pull: pull)


@pytest.mark.parametrize(
    ("hidden", "named"),
    [
        (replaces_data, "data"),
        (lends_data, "data"),
        (lambda x: x - (x - 50).relu().as_subclass(torch.Tensor), "data"),
        (lambda x: x - torch.tensor([[(x[k, 0] - 50).relu()] for k in range(len(x))]), "tensor"),
        (lambda x: x - torch.Tensor([[(x[k, 0] - 50).relu()] for k in range(len(x))]), "float"),
        (lambda x: x.detach().clone().apply_(lambda value: min(value, 50)), "apply_"),
        (borrows_a_name, "standoff_tests::clone"),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_value_that_gets_past_the_dispatcher_is_not_bounded(hidden, named):
    module = flips_past_60(hidden)
    assert module(torch.tensor([[61.0, 0]])) > 0
    result = standoff.measure(module, ORIGIN, threat=WIDE, timeout=0.05, queries=10)
    assert (result.lower[0], result.status[0]) == (0, "unsupported")
    assert named in result.note[0]


def with_probabilities(p, x):
    return x[:, :1], x[:, :1].sigmoid()


@pytest.mark.parametrize(
    "forward",
    [
        with_probabilities,
        lambda p, x: (x[:, :1].sigmoid(), x.relu()),
        lambda p, x: x[:, :1].sigmoid()[:, 0],
        lambda p, x: x.sigmoid()[:, :1],
        lambda p, x: x[:, :1].sigmoid().double(),
        lambda p, x: x[:, :1].sigmoid().clamp(1e-6, 1 - 1e-6),
        lambda p, x: x.softmax(1)[:, 0],
    ],
)
def test_a_single_output_is_cut_by_the_step_that_made_it(forward):
    X, module = np.array([[-0.25, 0], [0.25, 0]]), Custom(forward)
    for model in (module, exported(module, X)):
        result = standoff.measure(model, X, threat=WIDE, timeout=0.05, queries=10)
        assert list(result.label) == [0, 1]
        assert (result.lower <= 0.25).all()
