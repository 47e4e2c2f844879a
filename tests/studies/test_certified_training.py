"""The recipes for networks and linear models, against the graph engine and brute force."""

from copy import deepcopy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import standoff
from standoff import Threat
from standoff._families.networks.engine.device import Device
from standoff._families.networks.engine.intervals import propagated
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.graph import Unsafe
from standoff._studies.hardening import linear
from standoff._studies.hardening.minibatches import Minibatch
from standoff._studies.hardening.networks import training
from standoff._studies.hardening.networks.intervals import Interval, worst_scores
from standoff._studies.hardening.networks.learners import learner_for, obstacle_to_bounds
from tests.studies.cases import applicants, brittle, encoded
from tests.studies.contexts import context_for


class Residual(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2)
        self.second, self.activation = nn.Conv2d(2, 2, 1), activation
        self.last = nn.Sequential(nn.Dropout(), nn.Linear(16, 3), nn.LogSoftmax(1))

    def forward(self, x):
        x = self.activation(self.norm(self.first((x - 0.5) / 0.3)))
        out = self.second(x)
        out += x
        out.relu_()
        pooled = [nn.functional.max_pool2d(out, 2), nn.functional.avg_pool2d(out, 2)]
        return self.last(torch.cat(pooled, dim=1).view(x.size(0), -1))


def images(activation):
    torch.manual_seed(0)
    module, X = Residual(activation).double().eval(), torch.rand(6, 1, 4, 4).double()
    module.norm.weight.data[0] = -2.0
    return module, X, torch.arange(6) % 3


@pytest.mark.parametrize("activation", [nn.ReLU(inplace=True), nn.Tanh(), nn.SiLU()], ids=str)
def test_the_bounds_are_the_graph_engines(activation):
    context = context_for(*images(activation), "linf", 0.1)
    rows, form = context.subject.space.values(context.index), context.form
    ends = torch.tensor(rows - 0.1), torch.tensor(rows + 0.1)
    scores = learner_for(context, False)(Interval.of(ends[0], ends=ends))
    ours = worst_scores(scores, torch.zeros(6, dtype=torch.int64), None).detach().numpy()
    leads = Unsafe(sparse.csr_array([[1.0, -1, 0], [1, 0, -1]]), np.zeros(2), np.ones(2, int))
    engine = propagated(Model(form.graph, Device()), rows.T - 0.1, rows.T + 0.1)
    assert ours[:, 1:] == pytest.approx(-engine.margins(leads).T, abs=1e-5)


def applicants_network():
    X, y = applicants(12)
    model = encoded(MLPClassifier((8, 6), solver="lbfgs", tol=0.01, random_state=0))
    return model.fit(X, y), X, y


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
@pytest.mark.parametrize("case", ["images", "frames"])
def test_no_allowed_input_beats_the_bounds(case, norm):
    if case == "images":
        rules = {"bounds": (0, 1), "frozen": [0], "increase_only": [1]}
        context = context_for(*images(nn.LeakyReLU(-0.5)), Threat(norm, **rules), 1.0)
    else:
        scale = None if norm == "l0" else {"age": 9, "pay": 0.1}
        context = context_for(*applicants_network(), Threat(norm, scale=scale), 1.0)
    run = training.Run(context, learner_for(context, False), 1.0)
    rows, labels = context.subject.space.values(context.index), torch.tensor(context.codes)
    inputs = run.near.interval(run.near.around(rows), torch.float64, torch.device("cpu"))
    bounds = worst_scores(run.learner(inputs), labels, None)
    for slopes in np.random.default_rng(0).normal(size=(20, *rows.shape)):
        scores = run.learner.class_scores(torch.tensor(run.attacker.step(rows, slopes, 1.0)))
        assert (scores - scores.gather(1, labels[:, None]) <= bounds + 1e-9).all()


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2), ("l1", np.inf)])
def test_the_first_layer_moves_by_the_dual_norm(norm, dual):
    module, scale = nn.Linear(3, 1).double(), np.array([1, 0.01, 30])
    context = context_for(module, np.eye(3), [0, 1, 1], Threat(norm, scale=scale, frozen=[0]), 0.1)
    run = training.Run(context, learner_for(context, False), 1.0)
    inputs = run.near.interval(run.near.around(np.eye(3)), torch.float64, torch.device("cpu"))
    expected = run.budget * np.linalg.norm((module.weight.detach().numpy() * scale)[0, 1:], dual)
    assert run.learner(inputs).middle[1].detach().numpy() == pytest.approx(expected)


def test_batch_statistics_have_the_right_gradients():
    norm, centre = nn.BatchNorm1d(2).double().eval(), torch.rand(5, 2).double().requires_grad_()

    def bounds(centre):
        middle = centre, torch.ones_like(centre)
        return norm(Interval.of(centre, middle=middle, learns_statistics=True)).ends

    assert torch.autograd.gradcheck(bounds, [centre])
    assert norm.running_mean.numpy() == pytest.approx(centre.mean(0).detach().numpy(), rel=0.5)


def test_a_step_stays_on_the_modules_device():
    context = context_for(*images(nn.ReLU()), "l2", 0.1)
    run = training.Run(context, learner_for(context, True).to("meta"), 1.0)
    run.loss(Minibatch(context.subject.space.values(context.index), context.codes, 0.2)).backward()
    assert all(weights.grad.is_meta for weights in run.weights)


def test_a_cnn_is_proven_safe_and_the_callers_is_left_alone():
    """One pixel shows the class clearly. All the others show it by less than the budget."""

    def rows(seed):
        random, y = np.random.default_rng(seed), np.arange(60) % 2
        X = random.normal(0.4 + 0.2 * y[:, None, None, None], 0.01, (60, 1, 4, 4))
        X[:, 0, 1, 1] = y
        return torch.tensor(X, dtype=torch.float32), torch.tensor(y)

    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1)
    module = nn.Sequential(*layers, nn.Sigmoid()).eval()
    weights, state = deepcopy(module.state_dict()), torch.get_rng_state()
    options = {"threat": Threat("linf", bounds=(0, 1)), "budget": 0.3}
    with torch.no_grad():
        harder = standoff.harden(module, *rows(0), valid=rows(1), rounds=1, **options)
    assert standoff.measure(harder, *rows(2), **options).robust_accuracy(0.3)[0] > 0.9
    assert all(torch.equal(weights[name], part) for name, part in module.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def test_a_step_with_no_interval_rule_is_named_and_attacks_take_over():
    X, y = brittle(20)
    module = nn.Sequential(nn.Linear(2, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    context = replace(context_for(module, X.astype("f"), y, "linf", 0.1), rounds=1)
    assert "layer_norm" in obstacle_to_bounds(context)
    (model,) = training.models(0.0, context)
    assert context.training.trainer.accuracy(model, context.examples) > 0.9


@pytest.mark.parametrize("norm", ["linf", "l1", "l0"])
def test_the_linear_gradient_is_that_of_the_worst_corner(norm):
    random, y = np.random.default_rng(0), np.arange(9) % 3
    X = random.integers(0, 4, (9, 3)).astype(float)
    threat = Threat(norm, bounds=(0, 3), increase_only=[0], integer=True)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    context = context_for(model, X, y, threat, 2.0)
    loss, points = linear.RobustLoss(context, 1.0), np.array(list(product(range(4), repeat=3)))
    moves = points - X[:, None]
    sizes = np.linalg.norm(moves, {"linf": np.inf, "l1": 1, "l0": 0}[norm], axis=2)
    allowed = (sizes <= 2) & (moves[..., 0] >= 0)

    def by_enumeration(parameters):
        slopes, intercepts = loss.weights(parameters)
        scores = model[0].transform(points) @ slopes.T + intercepts
        leads = np.where(allowed[..., None], scores - scores.T[y][..., None], -np.inf).max(axis=1)
        return np.log(np.exp(leads).sum(axis=1)).mean() + (parameters[:, :-1] ** 2).sum() / 18

    parameters, step = random.normal(size=(2, 3, 4)) * [[[1]], [[1e-6]]]
    rise = (by_enumeration(parameters + step) - by_enumeration(parameters - step)) / 2
    assert (loss.gradient(parameters, X, y, 0.0) * step).sum() == pytest.approx(rise, rel=1e-5)


def test_a_linear_model_keeps_its_shape_and_its_lack_of_an_intercept():
    X, y = brittle(100)
    X = (X - X.mean(axis=0)).astype("f")
    model = RidgeClassifier(1e-6, fit_intercept=False).fit(X, y)
    *_, harder = linear._models(1.0, context_for(model, X, y, "l2", 0.2))
    assert (harder.coef_.shape, harder.coef_.dtype) == (model.coef_.shape, model.coef_.dtype)
    assert harder.intercept_ == 0
    assert standoff.measure(harder, X, y).robust_accuracy(0.2)[0] > 0.95


@pytest.mark.parametrize(
    "rules",
    [
        {"scale": "relative"},
        {"linked": [("age", "job")], "cost": {"job": 2}},
        {"rules": ["pay <= age"], "max_changes": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_linear", [True, False])
def test_training_takes_the_rules_of_a_table(rules, is_linear):
    network, X, y = applicants_network()
    model = encoded(LogisticRegression()) if is_linear else network
    context = replace(context_for(model, X, y, Threat("l2", **rules), 0.05), rounds=1)
    harder = next(linear._models(1.0, context) if is_linear else training.models(0.3, context))
    assert harder.score(X, y) > 0.8
