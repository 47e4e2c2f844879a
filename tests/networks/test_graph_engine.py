"""The graph engine, against sampling, a mixed-integer program, and the model's own rounding."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import standoff
from standoff import Threat
from standoff._families.networks import form
from standoff._families.networks.engine import ascent, intervals
from standoff._families.networks.engine.crown import Bounds
from standoff._families.networks.engine.device import Device, TorchDevice
from standoff._families.networks.engine.inputs import Inputs
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.engine.search import Query
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.read.models import runnable
from tests.networks.layers import LAYERS, applying, dense, made
from tests.networks.test_modules import Custom, assert_confirmed, exported, labels
from tests.networks.test_predictions import graph as onnx_graph
from tests.oracles.networks import distance, steps_of_mlp, steps_of_sequential
from tests.oracles.promises import assert_certified
from tests.oracles.seeds import SEEDS

RANDOM = np.random.default_rng(0)


@pytest.fixture
def on_the_graph_engine(monkeypatch):
    monkeypatch.setattr(form, "flatten", lambda graph: None)


def graph_of(model, X):
    builder, output = (runtime := runnable(model, X, None, None)).traced()
    return builder.graph(output), runtime


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_is_bounded_alike_in_pytorch_and_onnx(name):
    module, X = made(name, rows=1)
    results = []
    for model in (module, exported(module, X := X.numpy())):
        results.append(result := standoff.measure(model, X, threat="linf", timeout=0.2))
        assert_confirmed(result, model, module)
        assert result.lower[0] > 0, result.note
        corners = X + result.lower[0] * RANDOM.choice([-0.999, 0.999], (500, *X.shape[1:]))
        assert (labels(module, corners) == result.label).all()
    assert max(result.lower for result in results) <= min(result.upper for result in results)


def assert_intervals_hold(model, points):
    graph, runtime = graph_of(model, points)
    found = intervals.propagated(Model(graph, Device()), *[points.T.astype(float)] * 2)
    last, outputs = found.span(len(graph.layers)), runtime.outputs(points)
    assert ((outputs >= found.low[last].T) & (outputs <= found.high[last].T)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("beta", "threshold"), [(3, 1), (1.5, 2), (0.7, 5), (1, 1.1), (1, 2)])
def test_a_softplus_is_bounded_on_both_sides_of_its_jump(beta, threshold, dtype):
    """Just past the jump it is lower than anywhere near, and only there is the label 1."""
    at, drop = threshold / beta, np.log1p(np.exp(-threshold)) / beta
    module = nn.Sequential(nn.Softplus(beta, threshold), last := nn.Linear(1, 2))
    last.weight.data = torch.tensor(dtype([[1], [0]]))
    last.bias.data = torch.tensor(dtype([0, at + drop / 50]))
    X, threat = dtype([[at - drop / 4]]), Threat("linf", bounds=(at - drop / 2, at + 5 * drop))
    assert labels(module, dtype([X[0], [at + drop / 100]])).tolist() == [0, 1]
    result = standoff.measure(module, X, threat=threat, timeout=0.1)
    assert 0 < result.lower[0] <= drop / 4 * 1.001
    assert standoff.check(result, module).proved == 1
    near = dtype(at) + np.spacing(dtype(at)) * np.arange(-8, 9, dtype=dtype)[:, None]
    assert_intervals_hold(module, near)


@pytest.mark.parametrize(
    ("layer", "named"), [(nn.Softplus(1, 200), "overflow"), (nn.CELU(-0.3), "celu")]
)
def test_an_activation_whose_exp_grows_gets_no_bound(layer, named):
    module, shape = dense(layer)
    result = standoff.measure(module, torch.zeros(1, *shape), threat="linf", timeout=0.1)
    assert result.lower[0] == 0
    assert named in result.note[0]


def test_onnx_gelu_in_float64_is_allowed_its_float32_constants():
    model = onnx_graph("double[n, 2] y", 'y = Gelu<approximate="tanh">(x)', dtype="double")
    model.opset_import[0].version = 20
    points = np.linspace(-4, 4, 100).reshape(-1, 2)
    assert_intervals_hold(model, points)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("radius", [0, 0.003, 0.1])
def test_the_bounds_hold_every_value(name, radius):
    """Even a box of one point holds what each library computes, in a batch and alone."""
    module, X = made(name, seed=1, rows=1)
    points = np.float32(X.numpy() + radius * RANDOM.uniform(-2, 2, (200, *X.shape[1:])).clip(-1, 1))
    rows = points.reshape(200, -1).astype(float)
    for model in (module, exported(module, points, dynamic_axes=None)):
        graph, runtime = graph_of(model, points)
        bounds = Bounds(Model(graph, Device()), Inputs(rows.min(0), rows.max(0), rows[0]))
        with np.errstate(all="ignore"):
            assert bounds.propagate(np.inf, lambda: False) or radius == 0.1
        if bounds.is_valid[0]:
            outputs = np.concatenate([runtime.outputs(points), runtime.outputs(points[:1])])
            last = bounds.span(len(graph.layers))
            assert ((outputs >= bounds.low[last].T) & (outputs <= bounds.high[last].T)).all()


@pytest.mark.parametrize("name", ["layer norm", "written-out norm"])
def test_a_normalisation_far_from_zero_is_allowed_its_cancellation(name):
    module, X = made(name, rows=40)
    module[0].bias.data += 30
    for model in (module, exported(module, X := X.numpy())):
        graph, runtime = graph_of(model, X)
        boxes = intervals.propagated(Model(graph, Device()), *[X.T.astype(float)] * 2)
        last, outputs = boxes.span(len(graph.layers)), runtime.outputs(X).T
        assert boxes.is_valid.any()
        assert not ((outputs < boxes.low[last]) | (outputs > boxes.high[last])).any()


@pytest.mark.usefixtures("on_the_graph_engine")
@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("threat", [Threat("linf"), Threat("l1"), Threat("linf", target=2)])
def test_relus_meet_the_mixed_integer_optimum(seed, threat, fit_mlp):
    X = np.random.default_rng(seed).normal(size=(40, 3))
    model = fit_mlp(X, hidden=(5, 4), seed=seed)
    x = X[model.predict(X) != 2][:1]
    result = standoff.measure(model, x, threat=threat, timeout=2)
    assert_certified(result, model)
    steps, reach = steps_of_mlp(model), min(1.01 * result.upper[0], 50)
    oracle = distance(
        steps, x[0], result.label[0], threat.norm, -99, 99, reach, target=threat.target
    )
    assert 0.7 * min(oracle, reach) < result.lower[0] <= oracle + 1e-7


@pytest.mark.usefixtures("on_the_graph_engine")
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_max_pool_stays_under_the_mixed_integer_optimum(seed):
    torch.manual_seed(seed)
    module = nn.Sequential(
        nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4, 3, bias=False)
    ).double()
    X = np.random.default_rng(seed).random((1, 1, 3, 5))
    result = standoff.measure(module, X, threat=Threat("linf", bounds=(0, 1)), timeout=0.5)
    assert_certified(result, module)
    steps = steps_of_sequential(module, X.shape[1:])
    oracle = distance(
        steps, X.ravel(), result.label[0], "linf", 0, 1, min(1, 1.01 * result.upper[0])
    )
    assert 0 < result.lower[0] <= oracle + 1e-7


THREATS = [
    Threat("l2", scale=[0.01, 3], bounds=(-2, 2)),
    Threat("l1", increase_only=[0], bounds=(-2, 2)),
    Threat("l0", bounds=(-2, 2)),
    Threat("linf", integer=[1], scale=[1, 4], bounds=(-2, 2)),
    Threat("l2", frozen=[0], target=1, bounds=(-2, 2)),
]


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("threat", THREATS)
def test_no_point_of_a_fine_grid_flips_within_a_bound(seed, threat):
    torch.manual_seed(seed)
    gated = applying(lambda x: x[:, :4].sigmoid() * x[:, 4:])
    module = nn.Sequential(nn.Linear(2, 8), gated, nn.GELU(), nn.Linear(4, 3, bias=False)).double()
    X = np.array([[0.5, 1], [-1, 0], [2, -2]])
    result = standoff.measure(module, X, threat=threat, timeout=0.15)
    assert_certified(result, module)
    assert (result.lower > 0).all()
    grid = np.stack(np.meshgrid(*[np.arange(-200, 201) / 100] * 2), -1).reshape(-1, 2)
    found = labels(module, grid)
    for x, label, lower in zip(X, result.label, result.lower, strict=True):
        changes = grid - x
        allowed = (found != label) & (found == (found if threat.target is None else threat.target))
        allowed &= (changes[:, list(threat.frozen)] == 0).all(axis=1)
        allowed &= (changes[:, list(threat.increase_only)] >= 0).all(axis=1)
        allowed &= (changes[:, list(threat.integer)] % 1 == 0).all(axis=1)
        order = {"l2": 2, "l1": 1, "l0": 0, "linf": np.inf}[threat.norm]
        sizes = np.linalg.norm(changes / (threat.scale or 1), order, axis=1)
        assert lower <= sizes[allowed].min(initial=np.inf) or label == threat.target


def test_a_patch_and_a_category_are_bounded():
    module, X = made("pooled", dtype=torch.float64)
    X = X.numpy().clip(-0.05, 0.05)
    module[-1].bias.data[0] += 0.05
    result = standoff.measure(module, X, threat=Threat("patch", bounds=(-0.05, 0.05)))
    assert_certified(result, module)
    assert (result.lower > 1).any()
    module, rows = made("gelu", dtype=torch.float64)[0], np.array([[1, 0, 0, 0.3], [0, 0, 1, -1]])
    threat = Threat("l1", one_hot=[[0, 1, 2]], cost=0.1, frozen=[3])
    result = standoff.measure(module, rows, threat=threat, timeout=0.2)
    assert_certified(result, module)
    for row, label, lower in zip(rows, result.label, result.lower, strict=True):
        can_flip = (labels(module, np.column_stack([np.eye(3), [row[3]] * 3])) != label).any()
        assert 0.05 < lower <= (0.1 if can_flip else np.inf)


def test_a_division_that_may_be_by_zero_ends_the_bound():
    module = Custom(lambda p, x: torch.cat([1 / x, 0 * x], 1))
    result = standoff.measure(module, np.array([[0.5]]), threat="linf", timeout=0.2)
    assert 0.4 < result.lower[0] <= 0.5


def test_intervals_prove_rows_in_batches_and_their_claims_are_checked():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 3, bias=False))
    X = torch.randn(300, 4).numpy()
    result = standoff.measure(module, X, threat="linf", budget=0.02)
    exact = standoff.measure(module, X, threat="linf")
    assert (result.lower <= exact.upper).all()
    assert np.mean(np.diff(result._certificates.step_starts) == 1) > 0.5
    assert_certified(result, module)
    result.lower[np.isinf(result.upper)] = 2.0
    with pytest.raises(standoff.StandoffError, match="does not prove"):
        standoff.check(result, module)


class OnlyTensors(TorchFunctionMode):
    """On the CPU, PyTorch takes an array beside a tensor. On a GPU it does not."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_put = func is torch.tensor
        assert is_put or not any(isinstance(a, np.ndarray) for a in tree_leaves((args, kwargs)))
        assert func.__name__ not in ("__array__", "__array_wrap__")
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["pooled", "attention", "silu"])
@pytest.mark.parametrize("place", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_pytorch_gives_the_bounds_of_numpy(name, place):
    module, X = made(name, rows=1)
    graph, x = graph_of(module, X.numpy())[0], X.numpy().ravel().astype(float)
    unsafe = Unsafe(
        sparse.csr_array([[1.0, -1, 0], [1, 0, -1]]), np.array([-9.0, -9]), np.array([2])
    )
    lowest = []
    for device in (Device(), TorchDevice(place)):
        with OnlyTensors(), np.errstate(all="ignore"):
            inputs = Inputs(x - 0.1, x + 0.1, x)
            query, rounds = Query(Model(graph, device), inputs, unsafe, 99, [False]), iter(range(9))
            assert query.propagate(np.inf)
            query.search(True, lambda points, rounds=rounds: next(rounds) == 2)
        lowest.append([child.bound for child in query._trees[0].children])
    assert np.isfinite(lowest).all()
    assert_allclose(*lowest, rtol=1e-4)


def test_a_batch_shrinks_when_memory_runs_out(monkeypatch):
    run, refused = ascent.Ascent.run, []

    def short_of_memory(self, *given):
        if len(self.batch) > 1:
            refused.append(len(self.batch))
            raise MemoryError
        return run(self, *given)

    monkeypatch.setattr(ascent.Ascent, "run", short_of_memory)
    module, X = made("gelu")
    result = standoff.measure(module, X, threat="linf", timeout=0.5, n_jobs=1)
    assert 0 < len(refused) < 8
    assert (result.lower > 0).all()
    assert_certified(result, module)


def test_a_network_past_the_cap_is_only_attacked(monkeypatch):
    monkeypatch.setattr("standoff._families.networks.graph.Graph.is_too_large", True)
    result = standoff.measure(*made("gelu"))
    assert not result.lower.any()
    assert "cap on memory" in result.note[0]


def test_an_operation_that_is_not_read_is_named_with_its_layer():
    module = dense(nn.Sequential(nn.Tanhshrink(), nn.Softshrink()))[0]
    module(X := torch.randn(2, 4))
    note = standoff.measure(module, X).note[0]
    assert "'softshrink', in the layer '1.1' (Softshrink)" in note
    assert not module[1][1]._forward_pre_hooks


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU()])
def test_real_arithmetic_leaves_out_the_rounding_and_is_recorded(activation, tmp_path):
    module = nn.Sequential(nn.Linear(1, 1), activation, nn.Linear(1, 2))
    module[0].weight.data[:], module[0].bias.data[:] = 1, 1000
    module[2].weight.data, module[2].bias.data = torch.eye(2, 1), torch.tensor([-1000.0, 0])
    X, path = np.float32([[0.125]]), tmp_path / "run.standoff"
    own = standoff.measure(module, X, threat="linf")
    real = standoff.measure(module, X, threat="linf", arithmetic="real", checkpoint=path)
    assert 0.1 < own.lower[0] < 0.1245 < real.lower[0] <= 0.125
    loaded = standoff.load(path)
    assert "real arithmetic" in repr(loaded)
    assert (own.arithmetic, loaded.arithmetic) == ("model", "real")
    assert standoff.check(loaded, module).proved == 1
    with pytest.raises(standoff.StandoffError, match="does not prove"):
        standoff.check(replace(loaded, arithmetic="model"), module)
    with pytest.raises(standoff.StandoffError, match="another arithmetic"):
        standoff.measure(module, X, threat="linf", checkpoint=path)


def test_real_arithmetic_is_refused_where_it_would_do_nothing():
    X = np.eye(2)
    with pytest.raises(standoff.StandoffError, match="is for networks"):
        standoff.measure(LogisticRegression().fit(X, [0, 1]), X, arithmetic="real")
    with pytest.raises(standoff.StandoffError, match="no arithmetic 'exact'"):
        standoff.measure(*made("gelu"), arithmetic="exact")


def test_an_encoder_whose_fused_kernel_differs_gets_a_bound_only_without_it():
    block = nn.TransformerEncoderLayer(4, 2, 6, activation=nn.GELU("tanh"), batch_first=True)
    module, X = nn.Sequential(block, nn.Flatten(), nn.Linear(12, 2)), torch.randn(1, 3, 4)
    assert "set_fastpath_enabled(False)" in standoff.measure(module, X, timeout=0.1).note[0]
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        assert standoff.measure(module, X, timeout=0.1).lower[0] > 0
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def test_upsampling_that_leaves_a_side_as_it_is_gets_no_bound():
    upsample = nn.Upsample(scale_factor=1.0002, mode="linear")
    module = nn.Sequential(upsample, nn.Flatten(), nn.Linear(4, 2))
    assert "leaves a side as it is" in standoff.measure(module, torch.randn(1, 1, 4)).note[0]


@pytest.mark.parametrize(("root", "half"), [(1.4142, 0.5), (1.414225, 0.500004)])
def test_the_bounds_hold_a_written_out_gelu_that_the_runtime_replaces(root, half):
    model = onnx_graph(
        "float[n, 2] logits",
        "d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  logits = Mul(m, half)",
        f"float root = {{{root}}}, float one = {{1}}, float half = {{{half}}}",
    )
    X = np.linspace(-6, 6, 400, dtype="f").reshape(-1, 2)
    graph, runtime = graph_of(model, X)
    boxes = intervals.propagated(Model(graph, Device()), *[X.T.astype(float)] * 2)
    last, outputs = boxes.span(len(graph.layers)), runtime.outputs(X).T
    assert ((boxes.low[last] <= outputs) & (outputs <= boxes.high[last])).all()
