"""Concave envelopes on their own, with no search to mend or to hide what they prove."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import standoff
from standoff import StandoffError, Threat
from standoff._domains.rules import NORM_CODES
from standoff._families.networks.bounds.concave_envelope import linear_bounds, new_envelopes
from standoff._families.networks.bounds.region import new_region
from standoff._families.networks.bounds.specification import new_specification
from standoff._families.networks.bounds.state import new_bounds
from standoff._families.networks.flat_network import flatten
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.solve import query
from standoff._families.networks.solve.branch_and_bound import UNDECIDED
from standoff._families.networks.solve.query import INTERVALS, run_query
from tests.networks.test_modules import MODULES, assert_confirmed, ending, images, made
from tests.oracles.networks import distance, steps_of_sequential
from tests.oracles.seeds import SEEDS


def two_blocks(channels=2):
    return ending(
        *(nn.Conv2d(channels, 3, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(3, 2, 2), nn.MaxPool2d(2), nn.ReLU()),
    )


@pytest.mark.parametrize("name", [*MODULES, "two blocks"])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_no_perturbation_falls_below_the_linear_bounds(name, seed):
    random = np.random.default_rng(seed)
    X = images(1, seed=seed) * (random.random((2, 6, 6)) < 0.5)  # the zeros tie in the pools
    module = made(MODULES.get(name, two_blocks), X, seed).double()
    builder, output = TorchModule(module, X.shape[1:]).traced()
    graph, row = builder.graph(output), X.ravel()
    net, constraints = flatten(graph), random.normal(size=(4, graph.sizes[-1]))
    spec = new_specification(net.outputs, constraints, np.zeros(4), [1] * 4)
    for norm, radius in itertools.product(["l0", "l1", "l2"], [0.05, 1.0, 3.0]):
        region = new_region(72)._replace(norm=NORM_CODES[norm])
        region.row[:], region.ceiling[:] = row, np.where(random.random(72) < 0.9, 1, row)
        region.scale[:] = random.uniform(0.5, 2, 72)
        envelopes = new_envelopes(new_bounds(net, region))
        margins, losses = np.zeros(4), np.zeros((4, 144))
        linear_bounds(envelopes, spec, radius, np.inf, margins, losses)

        # Each move alone, then a few together, then many.
        moves = random.random((600, 144)) ** random.choice([1, 30, 300], (600, 1))
        moves[:, ::2] *= (rises := random.random((600, 72)) < 0.5)
        moves[:, 1::2] *= ~rises
        moves = np.vstack([np.eye(144), moves])
        moves *= radius / np.linalg.norm(moves, 1 + (norm == "l2"), axis=1, keepdims=True)
        ways = np.column_stack([region.ceiling - row, -row]).ravel()
        steps = ways if norm == "l0" else np.sign(ways) * region.scale.repeat(2)
        moves = np.minimum(moves, np.divide(ways, steps, where=ways != 0, out=np.zeros(144)))
        points = row + (moves * steps).reshape(-1, 72, 2).sum(axis=2)
        slack = graph.run(points)[0] @ constraints.T - (margins - moves @ losses.T)
        assert slack.min() >= 0, (norm, radius)
        if name not in ("averaged", "joined"):  # sigmoid and tanh have no envelope
            np.testing.assert_allclose(
                margins, graph.run(row[None])[0][0] @ constraints.T, atol=1e-7
            )


def leading(X, share, seed):
    """Return a network whose first class leads by this share of what other images can change."""
    module = made(lambda: two_blocks(X.shape[1]), X, seed)
    others = torch.tensor(images(300, X.shape[1:], seed).round()).float()
    with torch.no_grad():
        module[0].bias[:], module[3].bias[:] = 0.1, 0.3
        module[-1].bias -= module(torch.tensor(X).float())[0]
        scores = module(others)
        module[-1].bias[0] += share * (scores[:, 1:] - scores[:, :1]).max().clamp_min(0.01)
    return module


def by_envelopes_alone(module, X, threat):
    def at_the_row_only(search, spec, radius, effort, *rest):
        outcome, *others = run_query(search, spec, 0.0, INTERVALS, *rest)
        return UNDECIDED if radius else outcome, *others

    with mock.patch.object(query, "run_query", at_the_row_only):
        return standoff.measure(module, X, threat=threat, timeout=None)


@pytest.mark.parametrize("norm", ["l0", "l1"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_envelopes_stay_below_the_mixed_integer_optimum(norm, seed):
    X = images(1, (1, 3, 3), seed).round(1)
    module = leading(X, 0.1, seed).double()
    target = None if seed % 4 else 1
    result = by_envelopes_alone(module, X, Threat(norm, bounds=(0, 1), target=target))
    assert_confirmed(result, module, module)
    steps, most = steps_of_sequential(module, X.shape[1:]), min(result.upper[0] * 1.01, 12)
    oracle = distance(steps, X.ravel(), result.label[0], norm, 0, 1, most, target=target)
    assert 0 < result.lower[0] <= oracle + 1e-6


@pytest.mark.parametrize("norm", ["l0", "l1", "l2", "patch"])
def test_a_proof_by_envelopes_is_saved_and_cannot_be_stretched(norm, tmp_path):
    X = images(1)
    module = leading(X, 1.2, 0)
    standoff.save(by_envelopes_alone(module, X, Threat(norm, bounds=(0, 1))), tmp_path / "run")
    result = standoff.load(tmp_path / "run")
    assert 1 * (norm in ("l0", "patch")) < result.lower[0] < result.upper[0] < np.inf
    assert standoff.check(result, module, strict=True).proved == 1
    proof = result._certificates
    claim = replace(result, lower=result.upper + 1, upper=np.full(1, np.inf))
    for radius in (*proof.weights, claim.lower[0], 0, -1, np.inf, np.nan):
        forged = replace(proof, weights=np.full_like(proof.weights, radius))
        with pytest.raises(StandoffError, match="does not prove"):
            standoff.check(replace(claim, _certificates=forged), module)
