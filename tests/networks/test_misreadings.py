"""Networks whose reading could go wrong where rows near the data would not show it."""

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import standoff
from standoff import Threat
from standoff._cli import main
from standoff._core.errors import Unsupported
from standoff._families.networks.read import onnx_graph
from standoff._families.networks.read.models import runnable
from tests.networks.test_commands import property_text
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


borrows_a_name.register_autograd(lambda context, gradient: gradient)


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


@pytest.mark.parametrize(
    "forward",
    [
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


def network(nodes, shape, **constants):
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, sides)]
        for name, sides in (("x", [1, *shape]), ("y", None))
    ]
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "net", *ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def pooling(kind="MaxPool", **options):
    return network([helper.make_node(kind, ["x"], ["y"], **options)], (1, 8))


def convolution(**options):
    node = helper.make_node("Conv", ["x", "w"], ["y"], **options)
    return network([node], (1, 8), w=np.ones((1, 1, 1), "f"))


def reversal(start, end):
    ends = {"start": [start], "end": [end], "axis": [2], "step": [-1]}
    nodes = [
        helper.make_node("Slice", ["x", *ends], ["z"]),
        helper.make_node("Concat", ["x", "z"], ["y"], axis=2),
    ]
    return network(nodes, (1, 8), **ends)


def centring():
    nodes = [
        helper.make_node("ReduceMean", ["x", "axes"], ["z"]),
        helper.make_node("Sub", ["x", "z"], ["y"]),
    ]
    return network(nodes, (1, 8), axes=np.zeros(0, np.int64))


def adds_by_line(p, x):
    bias = torch.tensor([[1.0], [50.0]])
    return torch.stack(
        [torch.addmm(bias, x[k, 0, :4].view(2, 2), torch.eye(2)) for k in range(len(x))]
    ).flatten(1)


@pytest.mark.parametrize(
    ("model", "is_read"),
    [
        (convolution(strides=[2], auto_pad="SAME_UPPER"), True),
        (convolution(strides=[4], auto_pad="SAME_UPPER"), False),
        (pooling(kernel_shape=[2], dilations=[2], auto_pad="SAME_LOWER"), False),
        (pooling("AveragePool", kernel_shape=[2], pads=[1, 0], auto_pad="VALID"), False),
        (reversal(-1, -(2**63)), True),
        (reversal(-9, -20), False),
        (reversal(3, 2**63 - 1), False),
        (centring(), True),
        (Custom(adds_by_line), True),
    ],
)
def test_odd_arguments_are_read_as_the_runtime_takes_them_or_refused(model, is_read):
    X = np.random.default_rng(0).normal(size=(5, 1, 8))
    model = runnable(model, X, None, None)
    if not is_read:
        with pytest.raises(Unsupported):
            model.traced()
        return
    builder, output = model.traced()
    scores, _ = builder.graph(output).run(X[:, 0])
    np.testing.assert_allclose(scores, model.outputs(X), atol=1e-5)


def test_a_branch_that_the_trace_cannot_see_shows_on_far_rows():
    def hidden(x):
        excess = (x - 50).relu().detach()
        return x - torch.from_dlpack(torch.utils.dlpack.to_dlpack(excess)).numpy().tolist()[0][0]

    result = standoff.measure(flips_past_60(hidden), ORIGIN, threat=WIDE, timeout=0.05, queries=10)
    assert (result.lower[0], result.status[0]) == (0, "unsupported")


def verdict(folder, model, ends, outputs, unsafe):
    onnx.save(model, folder / "net.onnx")
    (folder / "p").write_text(property_text(*ends, outputs, unsafe))
    command = ["verify", str(folder / "net.onnx"), str(folder / "p"), "--timeout", "inf"]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def test_verify_compares_its_reading_with_the_runtime(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_graph._OPERATORS, "Neg", onnx_graph._OPERATORS["Relu"])
    model = network([helper.make_node("Neg", ["x"], ["y"])], (1,))
    done = verdict(tmp_path, model, ([1], [2]), 1, "(assert (<= Y_0 -1))")
    assert (done.exit_code, done.stdout.split()[0]) == (0, "sat")  # the reading would prove unsat
    assert "does not predict as" in " ".join(done.stderr.split())


@pytest.mark.parametrize(("head", "lead"), [("Softmax", 200), ("LogSoftmax", 1e8)])
def test_outputs_that_tie_far_behind_the_largest_are_a_counterexample(tmp_path, head, lead):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(head, ["z"], ["y"])]
    model = network(nodes, (3,), w=np.eye(3, dtype="f"))
    for top, word in [(lead, "sat"), (20, "unsat")]:
        done = verdict(tmp_path, model, ([1, 0, 0], [1, 0, top]), 3, "(assert (<= Y_0 Y_1))")
        assert done.stdout.split()[0] == word
    # Which output is the largest does not depend on such ties.
    for unsafe in ["(or (<= Y_2 Y_0) (<= Y_2 Y_1))", "(and (<= Y_0 Y_1) (<= Y_2 Y_1))"]:
        done = verdict(tmp_path, model, ([1, 0, 2], [1, 0, 200]), 3, f"(assert {unsafe})")
        assert done.stdout == "unsat\n"
