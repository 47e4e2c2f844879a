"""Break either search on purpose, or forge its certificate. `check` must refuse the result."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch import nn

import standoff
from standoff import StandoffError, Threat
from standoff._core.roundoff import SINGLE
from standoff._families.networks import flat_certificate, form
from standoff._families.networks.bounds import concave_envelope
from standoff._families.networks.check.checker import Replayer
from standoff._families.networks.check.graph_bounds import LayerBounds
from standoff._families.networks.engine import inputs, maps, planes
from standoff._families.networks.flat_network import RELU, flatten
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.graph_certificate import BY_GRAPH, LEAF
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.solve import verifiers
from standoff._families.networks.solve.query import TIGHTENING
from standoff._families.networks.solve.radius_search import RadiusSearch
from standoff._families.networks.solve.state import new_search
from standoff._families.networks.solve.verifiers import GraphVerifier
from tests.networks.layers import applying, made
from tests.networks.test_concave_envelopes import leading
from tests.networks.test_modules import images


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


# The compiled search is broken through its data, which spares compiling it again.


def test_a_multiplier_that_underflows_proves_nothing():
    """The output can be 0, but each weight times the least float64 would round to 0."""
    module = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)).requires_grad_(False)
    module[0].weight[:], module[0].bias[:] = torch.eye(4), 0
    module[2].weight[:], module[2].bias[:] = -0.4, 1
    assert module(torch.ones(4)) < 0
    builder, output = TorchModule(module, (4,)).traced()
    graph, unsafe = builder.graph(output), Unsafe(csr_array([[1.0]]), np.zeros(1), np.ones(1, int))
    replayer = Replayer(LayerBounds(graph), flatten(graph), None)
    on_graph = [BY_GRAPH, 0, 1, 0, 0, LEAF]
    on_neurons = [flat_certificate.BY_CROWN, flat_certificate.DISJUNCT, 0, flat_certificate.LEAF, 0]
    for steps in (on_graph, on_neurons):
        for side, weight, holds in [(0.1, 1, True), (1.0, 1, False), (1.0, 5e-324, False)]:
            proof = np.array(steps), np.array([np.inf, weight])
            assert replayer.box_holds(np.zeros(4), np.full(4, side), unsafe, proof) == holds


def perceptron(activation, seed=0):
    """Return a module whose classes meet among its rows, and those rows."""
    torch.manual_seed(seed)
    layers = nn.Linear(4, 12), activation(), nn.Linear(12, 12), activation(), nn.Linear(12, 3)
    module, X = nn.Sequential(*layers).double(), 2 * torch.randn(64, 4).double()
    module[-1].bias.data -= module(X).mean(0).detach()
    return module, X[:3]


def restating(monkeypatch, **fields):
    """Return a mutation of the neurons, which the checker is given too."""

    def restated(graph):
        net = flatten(graph)
        return net._replace(**{name: 0 * getattr(net, name) + to for name, to in fields.items()})

    return lambda: monkeypatch.setattr(form, "flatten", restated)


@pytest.fixture
def no_branching(monkeypatch):
    """A long search could prove by honest splits what a wrong relaxation claimed."""
    monkeypatch.setattr(RadiusSearch, "_deepen", lambda self: None)


def test_a_triangle_that_cuts_into_its_relu(monkeypatch, no_branching):
    def with_narrow_triangles(net, *given):
        search = new_search(net, *given)
        floors = np.where((net.kinds == RELU)[:, None], [-0.01, -0.01], -np.inf)  # of z, and of -z
        return search._replace(shared=search.shared._replace(bounds=floors))

    def mutate():
        monkeypatch.setattr(verifiers, "new_search", with_narrow_triangles)

    assert_caught(*perceptron(nn.ReLU), mutate, Threat("linf", bounds=(-6, 6)))


@pytest.mark.parametrize("activation", [nn.Sigmoid, nn.Tanh])
def test_planes_that_cut_into_a_sigmoid(activation, monkeypatch, no_branching):
    assert_caught(*perceptron(activation), restating(monkeypatch, activation_error=-0.01))


def test_a_pool_relaxation_that_forgets_members(monkeypatch, no_branching):
    def with_one_member(net, *given):
        members = net.members.reshape(-1, 4)[:, 0].repeat(4)
        return new_search(net._replace(members=members), *given)

    def mutate():
        monkeypatch.setattr(verifiers, "new_search", with_one_member)

    X = images(1)
    assert_caught(leading(X, 0.6, 0), X, mutate, Threat("linf", bounds=(0, 1)))


@pytest.mark.parametrize(("norm", "share"), [("l1", 0.9), ("l2", 0.9), ("l0", 0.3), ("patch", 0.3)])
def test_envelopes_that_are_too_low(norm, share, monkeypatch, no_branching):
    def flatter(*given, right=concave_envelope.linear_bounds):
        right(*given)
        given[-1][:] *= share  # the slopes, along each move

    def mutate():
        monkeypatch.setattr(concave_envelope, "linear_bounds", flatter)

    X = images(1)
    assert_caught(leading(X, 0.6, 0), X, mutate, Threat(norm, bounds=(0, 1)))


@pytest.mark.parametrize("term", ["per_term", "relative", "absolute"])
def test_a_missing_rounding_term_of_a_neuron(term, monkeypatch):
    """Two biases and a product of 1,000 take five roundings each. The budget spares 14.5."""
    mutate = restating(monkeypatch, **{term: 0.0})
    assert_caught(*near_a_flip(nn.ReLU()), mutate, budget=0.05 - 14.5 * 1000 * SINGLE)


def test_no_rounding_error_for_a_sigmoid(monkeypatch):
    module, X = near_a_flip(nn.Sigmoid())
    module[0].bias.data[:], module[-1].bias.data[0] = 0, -0.5
    assert_caught(module, X / 100, restating(monkeypatch, activation_error=0.0))


def test_no_rounding_error_for_a_sum_of_neurons(monkeypatch):
    module, X = near_a_flip(nn.ReLU(), applying(lambda x: (x + 4000) - 4000))

    def without_stated_errors(graph):
        net = flatten(graph)
        return net._replace(absolute=net.absolute - net.stated_error)

    assert_caught(module, X, lambda: monkeypatch.setattr(form, "flatten", without_stated_errors))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_forged_tree_is_refused_and_never_crashes(norm, monkeypatch):
    """The claim is false, since it passes a witness. So no steps and no weights may prove it."""
    monkeypatch.setattr(RadiusSearch, "_effort", lambda self: TIGHTENING)
    (module, X), random = perceptron(nn.ReLU), np.random.default_rng(0)
    result = standoff.measure(module, X[:1], threat=Threat(norm, bounds=(-6, 6)), timeout=None)
    proof, past = result._certificates, result.upper * (1 + 1e-6)
    assert standoff.check(result, module).proved == 1
    assert (proof.steps == flat_certificate.LEAF).sum() > 3
    for _ in range(60):
        steps, weights = proof.steps.copy(), proof.weights.copy()
        weights[(result.lower[0] <= weights) & (weights <= weights[0])] = past[0]  # the radii
        steps[random.integers(len(steps))] = random.choice([-1, *range(8), 17, 2**31 - 1])
        odd = [-1, 0, 5e-324, 1e99, -1e200, np.nan, np.inf]
        weights[random.integers(1, len(weights))] = random.choice(odd)
        forged = replace(proof, steps=steps, weights=weights)
        claim = {"lower": past, "upper": np.array([np.inf]), "_certificates": forged}
        with pytest.raises(StandoffError, match="does not prove"):
            standoff.check(replace(result, **claim), module)
