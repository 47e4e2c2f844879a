"""The max-pool relaxation, and the batched back-substitution that bounds its offsets."""

import itertools

import numpy as np
import pytest
from torch import nn

import standoff
from standoff import Threat
from standoff._domains.rules import NORM_CODES
from standoff._families.networks.bounds.specification import new_specification
from standoff._families.networks.flat_certificate import BY_POOL_RELAXATION
from standoff._families.networks.flat_network import RELU, SIGMOID, TANH, flatten
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.solve import radius_search
from standoff._families.networks.solve.query import CROWN, run_query
from standoff._families.networks.solve.state import new_search
from tests.networks.test_concave_envelopes import leading, two_blocks
from tests.networks.test_modules import MODULES, assert_confirmed, ending, images, made
from tests.oracles.networks import distance, steps_of_sequential
from tests.oracles.seeds import SEEDS

POOLED = {
    **{name: MODULES[name] for name in ("pooled", "padded", "softmax", "lines")},
    "two blocks": two_blocks,
    "pool of pools": lambda: ending(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2), nn.MaxPool2d(3)),
    "smooth": lambda: ending(nn.Conv2d(2, 2, 2), nn.Sigmoid(), nn.MaxPool2d(2, 1), nn.Tanh()),
}
ACTIVATIONS = {RELU: lambda z: z.clip(0), SIGMOID: lambda z: 1 / (1 + np.exp(-z)), TANH: np.tanh}


def every_neuron(net, points):
    """Return z and h, by neuron and point."""
    z, h = np.zeros((2, len(net.kinds), len(points)))
    z[: net.inputs] = h[: net.inputs] = points.T
    for i in range(net.inputs, len(z)):
        z[i] = net.bias[i]
        for run in range(net.first_run[i], net.last_run[i]):
            weights = net.weights[net.base[i] + net.run_weight[run] :][: net.run_length[run]]
            z[i] += weights @ h[net.run_source[run] :][: len(weights)]
        h[i] = ACTIVATIONS.get(net.kinds[i], np.copy)(z[i])
    return z, h


@pytest.mark.parametrize("name", POOLED)
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_no_input_breaks_a_pre_activation_bound_or_a_relaxation(name, seed):
    random = np.random.default_rng(seed)
    X = images(1, seed=seed) * (random.random((2, 6, 6)) < 0.5)  # the zeros tie in the pools
    builder, output = TorchModule(made(POOLED[name], X, seed).double(), X.shape[1:]).traced()
    net, row = flatten(builder.graph(output)), X.ravel()
    spec = new_specification(net.outputs, np.eye(3), np.zeros(3), [1] * 3)
    for norm, radius in itertools.product(["linf", "l2"], [0.02, 0.5, 9.0]):
        search = new_search(net, None, 3, np.zeros(1, bool))
        b = search.bounds._replace(region=search.bounds.region._replace(norm=NORM_CODES[norm]))
        # Few pixels move, so that the samples reach the corners.
        moves = random.random(72) < random.choice([0.1, 0.5])
        b.region.row[:], b.region.floor[:], b.region.ceiling[:] = row, row * ~moves, row + moves
        run_query(search._replace(bounds=b), spec, radius, CROWN, True, np.inf, 0.0, 0.0)
        assert search.draft.steps[0] == BY_POOL_RELAXATION

        steps = random.choice([-1.0, 0.0, 1.0], (2000, 72), p=[0.45, 0.1, 0.45]) * moves
        steps /= np.linalg.norm(steps, axis=1, keepdims=True).clip(1) if norm == "l2" else 1
        z, h = every_neuron(net, (row + radius * steps).clip(b.region.floor, b.region.ceiling))
        assert ((b.low[:, None] <= z) & (z <= b.high[:, None])).all()
        for i in np.flatnonzero(np.diff(net.member_starts) * b.varies):
            window = slice(*net.member_starts[i : i + 2])
            slopes, offsets = b.pool_slopes[window], b.pool_offsets[i, :, None]
            under, over = slopes.T @ h[net.members[window]] + offsets
            assert ((under <= h[i]) & (h[i] <= over)).all()


@pytest.mark.parametrize("norm", ["linf", "l1", "l0"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_search_with_relaxed_pools_stays_below_the_optimum(norm, seed, monkeypatch):
    monkeypatch.setattr(radius_search, "_FEW_NEURONS", 0)
    X = images(1, (1, 3, 3), seed).round(1)
    module = leading(X, 0.1, seed).double()
    result = standoff.measure(module, X, threat=Threat(norm, bounds=(0, 1)), timeout=0.3)
    assert_confirmed(result, module, module)
    steps, most = steps_of_sequential(module, X.shape[1:]), min(result.lower[0] - 1e-6, 12)
    assert 0 < result.lower[0] <= distance(steps, X.ravel(), 0, norm, 0, 1, most) + 1e-6
