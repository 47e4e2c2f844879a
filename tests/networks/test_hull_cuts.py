"""Cuts from a ReLU's convex hull: against HiGHS, and against every corner of the box."""

import itertools

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch import nn

import standoff
from standoff import Threat
from standoff._families.networks.check.checker import Replayer
from standoff._families.networks.check.graph_bounds import LayerBounds
from standoff._families.networks.flat_certificate import BY_CROWN, CUTS, LEAF, TIGHTEN
from standoff._families.networks.flat_network import RELU, flatten
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.solve import query
from standoff._families.networks.solve.radius_search import RadiusSearch
from standoff._families.networks.solve.verifiers import FlatVerifier
from tests.networks.test_perceptrons import assert_near
from tests.networks.test_pool_relaxation import every_neuron
from tests.oracles.networks import distance, steps_of_sequential
from tests.oracles.seeds import SEEDS

WIDTH = 14  # more inputs than a search would split


def convolutional(seed):
    """Odd seeds have weights on a coarse grid: zeros, ties and twin channels."""
    torch.manual_seed(seed)
    layers = nn.Conv1d(1, 3, 4, 2), nn.ReLU(), nn.Conv1d(3, 3, 3, padding=1), nn.ReLU()
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(18, 4), nn.ReLU(), nn.Linear(4, 2))
    module.double().requires_grad_(False)
    for weights in module.parameters():
        weights[:] = (weights * 8).round() / 2 if seed % 2 else 3 * weights
    if seed % 2:
        module[0].weight[1], module[0].bias[1] = module[0].weight[0], module[0].bias[0]
    module[-1].bias -= module(torch.rand(64, 1, WIDTH).double()).mean(0)
    return module


def flattened(module):
    builder, output = TorchModule(module, (1, WIDTH)).traced()
    return (graph := builder.graph(output)), flatten(graph)


def never_safe():
    return Unsafe(csr_array(np.array([[1.0, 0.0]])), np.array([-1e9]), np.array([1]))


def assert_in_range(net, ranges, low, high):
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=WIDTH)))
    inner = np.random.default_rng(0).random((2000, WIDTH))
    z, _ = every_neuron(net, low + (high - low) * np.vstack([corners, inner]))
    assert ((ranges.low[:, None] <= z) & (z <= ranges.high[:, None]))[net.inputs :].all()


@pytest.mark.parametrize("effort", [query.BRANCHING, query.TIGHTENING])
@pytest.mark.parametrize("seed", SEEDS)
def test_brackets_meet_at_the_mixed_integer_optimum(seed, effort, monkeypatch):
    monkeypatch.setattr(RadiusSearch, "_effort", lambda self: effort)
    module, X = convolutional(seed), np.random.default_rng(seed).random((2, 1, WIDTH)).round(1)
    result = standoff.measure(module, X, threat=Threat("linf", bounds=(0, 1)), timeout=None)
    assert standoff.check(result, module, strict=True).proved == 2
    steps = steps_of_sequential(module, X.shape[1:])
    for row, (x, label) in enumerate(zip(X, result.label, strict=True)):
        most = min(result.upper[row] * 1.01, 1)
        assert_near(result, row, distance(steps, x.ravel(), label, "linf", 0, 1, most))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("seed", "unit"), zip(SEEDS, itertools.cycle([1.0, 1e-4, 1e5])))
def test_tightened_bounds_hold_at_every_corner_and_are_replayed(seed, unit, dtype):
    module = convolutional(seed).to(dtype)
    module[0].weight /= unit
    (graph, net), low, high = flattened(module), np.zeros(WIDTH), np.full(WIDTH, unit)
    low[3] = high[3]  # a frozen input
    verifier = FlatVerifier(net, None, 1, np.zeros(1, bool))
    verifier.region.floor[:], verifier.region.ceiling[:] = low, high
    verifier.region.row[:] = (low + high) / 2
    verifier.start(never_safe())
    verifier.query(np.inf, query.TIGHTENING + 1, False, np.inf, 0.0, 0.0)
    searched, draft = verifier.search.bounds, verifier.search.draft
    assert_in_range(net, searched, low, high)

    replayer, proof = Replayer(LayerBounds(graph), net, None), (draft.steps, draft.weights)
    assert not replayer.box_holds(low, high, never_safe(), tuple(part[:50_000] for part in proof))
    relus, replayed = net.kinds == RELU, replayer._flat
    assert np.allclose(replayed.high[relus].clip(0), searched.high[relus].clip(0), atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_checker_is_sound_for_any_cuts(seed):
    (graph, net), random = flattened(convolutional(seed)), np.random.default_rng(seed)
    relus, steps = np.flatnonzero(net.kinds == RELU), [BY_CROWN]
    for i, side, _ in itertools.product(relus[18:], (0, 1), range(20)):
        # Whole layers of cuts, whose sources are all the neurons before the last of those layers.
        cut = relus[: 18 if i < relus[36] else 36]
        tilts = random.choice([-128, -40, 0, 40, 127], -(-cut[-18] // 4) * 4).astype(np.int8)
        steps += [TIGHTEN, i, side, CUTS, len(cut), *256 * cut + random.choice([60, 127], len(cut))]
        steps += [*tilts.view("<i4"), LEAF, 0]
    low, high, ranges = np.zeros(WIDTH), np.ones(WIDTH), []
    for some in (steps[:1], steps):
        replayer, weights = Replayer(LayerBounds(graph), net, None), np.r_[np.inf, np.ones(1000)]
        replayer.box_holds(low, high, never_safe(), (np.array(some), weights))
        assert_in_range(net, replayer._flat, low, high)
        ranges.append(replayer._flat.high - replayer._flat.low)
    assert (ranges[1] < ranges[0] - 1e-6)[relus[36:]].any(), "the cuts were not read"


def test_a_cut_proves_at_the_root_what_no_triangle_can():
    """`relu(a + b) - a` is at most 1, as the cut `a + 1` shows. The triangle allows 2."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(WIDTH, 2), nn.ReLU(), nn.Linear(2, 2)).double()
    for weights in module.requires_grad_(False).parameters():
        weights[:] = 0
    module[1].weight[:, :2], module[1].bias[1] = torch.tensor([[1, 1], [1, 0]]), 5
    module[3].weight[1], module[3].bias[:] = torch.tensor([1, -1]), torch.tensor([1.5, 5])
    threat, X = Threat("linf", bounds=(-1, 1)), np.zeros((1, 1, WIDTH))
    result = standoff.measure(module, X, threat=threat, budget=1)
    assert standoff.check(result, module).proved == 1
    assert result.lower[0] > 1
    assert result._certificates.steps[:4].tolist() == [BY_CROWN, 0, 0, CUTS]
