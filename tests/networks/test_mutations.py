"""Break the graph engine on purpose, or forge its certificate. `check` must refuse the result."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import standoff
from standoff import StandoffError
from standoff._families.networks.engine import inputs, maps, planes
from standoff._families.networks.graph_certificate import LEAF
from standoff._families.networks.solve.verifiers import GraphVerifier
from tests.networks.layers import applying, made


def assert_caught(module, X, mutate, threat="linf", **options):
    options = {"threat": threat, "timeout": 0.3, **options}
    assert standoff.check(standoff.measure(module, X, **options), module).proved == len(X)
    mutate()
    result = standoff.measure(module, X, **options)
    assert result.lower.any(), "the model itself showed the fault, so the checker was not tried"
    with pytest.raises(StandoffError, match="does not prove"):
        standoff.check(result, module)


@pytest.fixture(autouse=True)
def no_attack(monkeypatch):
    """A witness inside a wrong bound would void it before the checker is asked."""
    monkeypatch.setattr("standoff._families.networks.solve.solver.attack", lambda *given: None)
    monkeypatch.setattr("standoff._run.table_subject.attack_table", lambda *given: None)
    monkeypatch.setattr(GraphVerifier, "_margins", lambda self, points: np.ones(len(points)))
    monkeypatch.setattr("standoff._run.batch.Batch._require", lambda *given: None)


@pytest.mark.parametrize("name", ["gelu", "product", "pooled", "softmax", "layer norm"])
def test_a_relaxation_that_cuts_into_its_function(name, monkeypatch):
    def halfway(model, layer, low, high, slopes, side, right=planes.offsets):
        own, other = (right(model, layer, low, high, slopes, s) for s in (side, -side))
        return 0.6 * own + 0.4 * other

    assert_caught(*made(name), lambda: monkeypatch.setattr(planes, "offsets", halfway))


def test_a_relaxation_that_tries_only_the_ends(monkeypatch):
    def at_the_ends(f, a, b, slope, side):
        return np.minimum(*(side * (f.value(z) - slope * z) for z in (a, b)))

    assert_caught(
        *made("powers"), lambda: monkeypatch.setattr(planes, "_least_on_piece", at_the_ends)
    )


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_a_ball_that_is_too_small(norm, monkeypatch):
    def smaller(ball, budget, *given, right=inputs._knapsacks):
        right(ball, budget * 0.7, *given)

    assert_caught(*made("gelu"), lambda: monkeypatch.setattr(inputs, "_knapsacks", smaller), norm)


def near_a_flip(*layers):
    """Return a module whose first score leads by its input, after adding and taking off 1,000."""
    module = nn.Sequential(nn.Linear(1, 1), *layers, nn.Linear(1, 2))
    module[0].weight.data[:], module[0].bias.data[:] = 1, 1000
    module[-1].weight.data, module[-1].bias.data = torch.eye(2, 1), torch.tensor([-1000.0, 0])
    return module, torch.tensor([[0.05]])


def test_no_rounding_error_for_a_dense_layer(monkeypatch):
    def exact(self, layer, model, right=maps.ConvolutionMap.__init__):
        right(self, layer, model)
        self._rate = 0.0

    assert_caught(
        *near_a_flip(nn.GELU()), lambda: monkeypatch.setattr(maps.ConvolutionMap, "__init__", exact)
    )


@pytest.mark.parametrize(
    "layer", [nn.GELU(), applying(lambda x: x * (y := x.sign()) * y * y * y * y * y * y * y)]
)
def test_no_rounding_error_for_a_function_or_a_product(layer, monkeypatch):
    def exact(model, layer, low, high):
        return 0 * low[0]

    assert_caught(*near_a_flip(layer), lambda: monkeypatch.setattr(planes, "term_error", exact))


def test_no_rounding_error_for_a_sum(monkeypatch):
    def exact(self, radius, size):
        return self._magnitudes @ radius

    module, X = near_a_flip(nn.GELU(), applying(lambda x: (x + 4000) - 4000))
    assert_caught(module, X, lambda: monkeypatch.setattr(maps.SparseMap, "radius", exact))


def test_a_forged_certificate_is_refused_and_never_crashes():
    module, X = made("silu", rows=1)
    result, random = standoff.measure(module, X, threat="linf"), np.random.default_rng(0)
    proof = result._certificates
    assert (proof.steps == LEAF).sum() > 1
    assert standoff.check(result, module).proved == 1
    for _ in range(60):
        steps, weights = proof.steps.copy(), proof.weights.copy()
        steps[random.integers(len(steps))] = random.choice([-2, LEAF, 0, 3, 17, 2**31 - 1])
        weights[random.integers(len(weights))] = random.choice([-1, 0, 1e99, np.nan, np.inf])
        weights[0] = 3 * result.lower[0]
        forged = replace(proof, steps=steps, weights=weights)
        claim = {"lower": weights[:1], "upper": np.array([np.inf]), "_certificates": forged}
        with pytest.raises(StandoffError, match="does not prove"):
            standoff.check(replace(result, **claim), module)
