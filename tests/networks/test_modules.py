"""PyTorch modules and their ONNX exports."""

import copy
import io
import itertools
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import standoff
from standoff import StandoffError, Threat
from standoff._families.networks.solve import query
from standoff._families.networks.solve.query import TIGHTENING, run_query
from standoff._families.networks.solve.radius_search import RadiusSearch
from tests.oracles.networks import distance, steps_of_sequential
from tests.oracles.promises import assert_certified
from tests.oracles.seeds import SEEDS


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.parts, self.run = nn.ModuleDict(parts), forward

    def forward(self, x):
        return self.run(self.parts, x)


def residual(p, x):
    x = p.stem((x - torch.tensor([0.4, 0.5]).reshape(2, 1, 1).to(x)) / 0.25)
    y = p.inner(functional.relu(p.norm(x), inplace=True))
    y += x
    return functional.log_softmax(p.last(y.relu_().mean((2, 3)).view(x.size(0), -1)), dim=1)


def joined(p, x):
    both = torch.cat([p.left(x), functional.pad(x[:, :1, 1:], (0, 0, 1, 0))], dim=1)
    return p.last(torch.tanh(both).permute(0, 2, 3, 1)).flatten(1)[:, ::36]


def ending(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


MODULES = {
    "pooled": lambda: ending(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()),
    "padded": lambda: ending(
        nn.Conv2d(2, 4, 3, 2, 1, groups=2), nn.MaxPool2d(2, 2, ceil_mode=True)
    ),
    "dilated": lambda: ending(
        nn.Conv2d(2, 2, (2, 3), dilation=2, padding=(0, 1)), nn.LeakyReLU(0.2)
    ),
    "averaged": lambda: ending(nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Sigmoid()),
    "clipped": lambda: ending(nn.Conv2d(2, 2, 3), nn.Hardtanh(-0.2, 0.2), nn.AdaptiveAvgPool2d(2)),
    "softmax": lambda: nn.Sequential(
        ending(nn.MaxPool2d(3, 2, 1)), nn.BatchNorm1d(3), nn.Softmax(1)
    ),
    "lines": lambda: ending(nn.Flatten(2), nn.Conv1d(2, 2, 5, 3), nn.ReLU(), nn.MaxPool1d(2)),
    "residual": lambda: Custom(
        residual,
        stem=nn.Conv2d(2, 3, 3),
        norm=nn.BatchNorm2d(3),
        inner=nn.Conv2d(3, 3, 3, padding=1),
        last=nn.Linear(3, 3),
    ),
    "joined": lambda: Custom(joined, left=nn.Conv2d(2, 2, 1), last=nn.Linear(3, 2)),
}


def images(count=2, shape=(2, 6, 6), seed=0):
    return np.random.default_rng(seed).random((count, *shape))


def made(make, X, seed=0):
    """Return a module in evaluation mode, with statistics that are not the defaults."""
    torch.manual_seed(seed)
    module = make()
    with torch.no_grad():
        module(torch.tensor(np.concatenate([X, 1 - X]), dtype=torch.float32))
    return module.eval()


def labels(module, X):
    with torch.no_grad():
        return module(torch.tensor(X).to(next(module.parameters()))).argmax(dim=1).numpy()


def exported(module, X, **options):
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, torch.tensor(X[:1]).float(), stream, dynamo=False, **options)
    return onnx.load_from_string(stream.getvalue())


def assert_confirmed(result, model, module):
    assert_certified(result, model)
    found = np.isfinite(result.upper)
    assert result.witness.shape == result.X.shape
    assert (labels(module, result.witness) != result.label)[found].all()
    for row in np.flatnonzero(found):
        assert labels(module, result.witness[[row]])[0] != result.label[row]


@pytest.mark.parametrize("name", MODULES)
def test_each_kind_of_layer_is_bounded_alike_in_pytorch_and_onnx(name):
    X = images()
    module = made(MODULES[name], X)
    results = []
    for model in (module, exported(module, X)):
        results.append(standoff.measure(model, X, threat="linf", timeout=0.1, queries=20))
        assert_confirmed(results[-1], model, module)
        assert (results[-1].lower > 0).all(), results[-1].note
    assert (results[0].lower <= results[1].upper).all()
    assert (results[1].lower <= results[0].upper).all()


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("norm", ["linf", "l1"])
def test_a_convolution_with_pooling_meets_the_mixed_integer_optimum(seed, norm):
    X = images(1, (1, 3, 5), seed)
    pool = (nn.MaxPool2d, nn.AvgPool2d)[seed % 4 // 2](2)
    module = made(
        lambda: ending(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(), pool), X, seed
    ).double()
    result = standoff.measure(module, X, threat=Threat(norm, bounds=(0, 1)), timeout=None)
    assert_confirmed(result, module, module)
    steps = steps_of_sequential(module, X.shape[1:])
    oracle = distance(steps, X.ravel(), result.label[0], norm, 0, 1, result.upper[0] * 1.01)
    assert result.lower[0] <= oracle + 1e-6
    assert result.exact.all()


@pytest.mark.parametrize("seed", SEEDS)
def test_patches_against_every_place_and_content(seed):
    shape = ((1, 4, 4), (1, 3, 4))[seed % 2]
    X = images(3, shape, seed).round()
    module = made(
        lambda: ending(nn.Conv2d(1, 3, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2)), X, seed
    )
    module[-1].bias.data *= 0.3
    threat = Threat("patch", bounds=(0, 1), integer=range(X[0].size))
    result = standoff.measure(module, X, threat=threat, timeout=None)
    assert_confirmed(result, module, module)
    every = np.array(list(itertools.product([0.0, 1.0], repeat=X[0].size))).reshape(-1, *shape)
    answers = labels(module, every)
    for row, x in enumerate(X):
        changed = (every[answers != result.label[row]] != x)[:, 0]
        spans = [
            np.where(m, range(m.shape[1]), -1).max(1)
            - np.where(m, range(m.shape[1]), 9).min(1)
            + 1.0
            for m in (changed.any(axis=1), changed.any(axis=2))
        ]
        assert result.lower[row] == result.upper[row] == np.maximum(*spans).min(initial=np.inf)


def test_a_patch_covers_every_channel_and_needs_bounds():
    X = images(2, (6, 6, 3))
    module = made(ending, X)
    module[-1].bias.data[0] += 0.7
    result = standoff.measure(module, X, threat=Threat("patch", bounds=(0, 1)))
    assert_confirmed(result, module, module)
    for x, witness, side in zip(X, result.witness, result.upper, strict=True):
        assert np.ptp(np.argwhere((x != witness).any(axis=2)), axis=0).max() + 1 == side
    with pytest.raises(StandoffError, match="bounds"):
        standoff.measure(module, X, threat="patch")
    with pytest.raises(StandoffError, match="needs images"):
        standoff.measure(module, X.reshape(2, -1), threat=Threat("patch", bounds=(0, 1)))


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
def test_integer_pixels_stay_integers(norm):
    X = (images() * 255).astype(np.uint8)
    module = made(lambda: Custom(lambda p, x: p.net(x / 64 - 2), net=MODULES["pooled"]()), X)
    threat = Threat(norm, bounds=(0, 255), integer=range(72))
    result = standoff.measure(module, X, threat=threat, timeout=0.1)
    assert_confirmed(result, module, module)
    assert result.witness.dtype == np.uint8
    assert np.isfinite(result.upper).all()


def test_a_module_in_training_is_measured_as_in_evaluation_and_left_alone():
    X = images()
    module = made(lambda: ending(nn.BatchNorm2d(2), nn.Dropout(0.5)), X)
    expected = standoff.measure(module, X)
    module.train()[1].eval()
    state, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        result = standoff.measure(module, X)
    np.testing.assert_allclose(result.upper, expected.upper, rtol=1e-3)
    assert [part.training for part in module.modules()] == [True, True, False, True, True]
    assert all(torch.equal(value, module.state_dict()[name]) for name, value in state.items())
    assert all(parameter.grad is None for parameter in module.parameters())
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize(
    ("outputs", "head", "threshold", "cut"),
    [
        (1, nn.Identity(), None, 0),
        (1, nn.Sigmoid(), None, 0),
        (1, nn.Sigmoid(), 0.8, np.log(4)),
        (1, nn.Identity(), 0.8, 0.8),
        (2, nn.Identity(), None, 0),
        (2, nn.Softmax(1), 0.8, np.log(4)),
        (2, nn.LogSoftmax(1), np.log(0.8), np.log(4)),
    ],
)
def test_one_or_two_outputs_are_cut_in_the_right_place(outputs, head, threshold, cut):
    X = images(4, (3,)) * 4 - 2
    module = made(lambda: nn.Sequential(nn.Linear(3, outputs), head), X)
    contrast = np.array([-1, 1][-outputs:])
    weights, bias = (contrast @ parameter.detach().numpy() for parameter in module[0].parameters())
    leads = X @ weights + bias - cut
    for model in (module, exported(module, X)):
        result = standoff.measure(model, X, threshold=threshold)
        assert list(result.label) == list(leads > 0)
        assert (result.lower <= abs(leads) / np.linalg.norm(weights)).all()
        np.testing.assert_allclose(result.lower, result.upper, rtol=0.01)
        assert standoff.check(result, model).proved == 4


def writes_to_a_view(p, x):
    y = p.last(x.flatten(1))
    y[:, 0] *= 2
    return y


@pytest.mark.parametrize(
    ("forward", "named"),
    [
        (lambda p, x: p.last(x.sin().flatten(1)), "'sin'"),
        (lambda p, x: p.last((x**1.5).flatten(1).nan_to_num()), "a power of 1.5"),
        (lambda p, x: p.last(x.flatten(1)) * (1 if x[0, 0, 0, 0] < 1e3 else -1), "'lt'"),
        (lambda p, x: p.last(x.flatten(1)) * (max(x.flatten().tolist()) < 1e3), "tolist"),
        (lambda p, x: p.last(x.flatten(1)).cumsum(1), "'cumsum'"),
        (writes_to_a_view, "changed view"),
    ],
)
def test_a_layer_that_cannot_be_bounded_is_named_and_still_attacked(forward, named):
    X = images()
    module = made(lambda: Custom(forward, last=nn.Linear(72, 3)), X)
    result = standoff.measure(module, X, queries=10)
    assert_confirmed(result, module, module)
    assert list(result.status) == ["unsupported"] * 2
    assert named in result.note[0]
    assert (result.lower == 0).all()
    assert (result.upper < 3).all()


def test_a_huge_module_is_attacked_unread_and_told_from_another():
    X = images(1, (1, 64, 64))
    make = lambda: ending(nn.Conv2d(1, 1100, 1), nn.ReLU(), nn.AvgPool2d(32))  # noqa: E731
    result = standoff.measure(module := made(make, X), X, timeout=0.1)
    assert_confirmed(result, module, module)
    assert "more than 4,194,304 values" in result.note[0]
    assert result.lower[0] == 0 < result.upper[0] < np.inf
    module[0].bias.data[0] += 1e-3
    with pytest.raises(StandoffError, match="model"):
        standoff.check(result, module)


def test_a_module_that_cannot_be_bounded_claims_nothing_for_a_row_at_the_target():
    module, X = Custom(lambda p, x: x.sinh()), np.array([[1.0, 0], [0, 1]])
    result = standoff.measure(module, X, threat=Threat(target=0), queries=10)
    assert (list(result.lower), list(result.upper < 2)) == ([0, 0], [False, True])
    assert standoff.check(result, module).proved == 0


def test_a_pool_may_be_larger_than_its_image():
    X = images(2, (2, 2, 5))
    module = made(lambda: ending(nn.MaxPool2d(3, 2, ceil_mode=True)), X)
    result = standoff.measure(module, X, threat="linf", timeout=0.1)
    assert_confirmed(result, module, module)
    assert (result.lower > 0).all()


def test_threads_on_one_label_tighten_bounds_apart(monkeypatch):
    """Tightening writes its neuron to a spare constraint. A shared one would bound another."""
    X, seen = images(1).repeat(4, axis=0), []
    module = made(MODULES["pooled"], X)
    monkeypatch.setattr(
        query, "run_query", lambda *given: seen.append(given[1]) or run_query(*given)
    )
    monkeypatch.setattr(RadiusSearch, "_effort", lambda self: TIGHTENING)
    result = standoff.measure(module, X, threat="l1", timeout=0.1, n_jobs=2)
    assert_confirmed(result, module, module)
    by_row = list({id(spec): spec for spec in seen}.values())
    assert len(by_row) == 4
    for one, other in itertools.combinations(by_row, 2):
        assert not any(map(np.shares_memory, one, other))


def test_an_unknown_onnx_operator_is_named():
    X = images(6, (4,))
    module = made(lambda: ending(nn.Softsign(), Custom(lambda p, x: x.sin())), X)
    result = standoff.measure(exported(module, X), X, queries=100)
    assert "the ONNX operator Sin" in result.note[0]


def test_sessions_open_batches_and_tensors_are_taken():
    X = images()
    module = made(MODULES["pooled"], X)
    model = exported(module, X, input_names=["x"], dynamic_axes={"x": {0: "rows"}})
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_confirmed(standoff.measure(session, X, timeout=0.05), session, module)
    result = standoff.measure(
        module, torch.tensor(X).float().requires_grad_(), torch.tensor([0, 1]), timeout=0.05
    )
    assert (module(result.witness).argmax(dim=1).numpy() != result.label).all()
    assert standoff.check(result, module).proved == len(result.to_frame()) == 2


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 2), (2, 9, 9)])
def test_a_wrong_shape_says_which_is_expected(shape):
    module = made(MODULES["pooled"], images())
    for model in (module, exported(module, images())):
        with pytest.raises(StandoffError, match=r"takes \(2, 6, 6\)"):
            standoff.measure(model, images(2, shape))
