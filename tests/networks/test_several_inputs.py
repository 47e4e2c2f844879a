"""Networks with several inputs, held to the same function of one flat row, and to a closed form."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.linear_model import LogisticRegression

import standoff
from standoff import StandoffError, Threat
from tests.oracles.promises import assert_certified

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(4, 2)), RANDOM.normal(size=(3, 2))
FRAMES, EXTRAS = RANDOM.random((5, 2, 2)), RANDOM.random((5, 3))
NAMED = {"extras": EXTRAS, "frames": FRAMES}  # not in the model's order
LEADS = FRAMES.reshape(5, 4) @ A @ [1, -1] + EXTRAS @ B @ [1, -1]
TRUTH = abs(LEADS) / abs(np.vstack([A, B]) @ [1, -1]).sum()  # under L-infinity, by Hölder


class Fused(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = (torch.nn.Parameter(torch.tensor(w)) for w in (A, B))

    def forward(self, frames, extras):
        return frames.view(-1, 4) @ self.a + extras.mul_(2) @ self.b / 2


class Twins(torch.nn.Module):
    def forward(self, left, right):
        return torch.stack([left.mean(1), right.mean(1)], 1)


def graph(batch="N", second=TensorProto.DOUBLE):
    nodes = [
        helper.make_node("Flatten", ["frames"], ["flat"]),
        helper.make_node("MatMul", ["flat", "a"], ["first"]),
        helper.make_node("Cast", ["extras"], ["cast"], to=TensorProto.DOUBLE)
        if second != TensorProto.DOUBLE
        else helper.make_node("Identity", ["extras"], ["cast"]),
        helper.make_node("MatMul", ["cast", "b"], ["second"]),
        helper.make_node("Add", ["first", "second"], ["logits"]),
    ]
    inputs = [
        helper.make_tensor_value_info("frames", TensorProto.DOUBLE, [batch, 2, 2]),
        helper.make_tensor_value_info("extras", second, [batch, 3]),
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.DOUBLE, [batch, 2])
    weights = [numpy_helper.from_array(A, "a"), numpy_helper.from_array(B, "b")]
    made = helper.make_graph(nodes, "fused", inputs, [output], weights)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


MODELS = {
    "module": Fused,
    "graph": graph,
    "fixed batch": lambda: graph(2),
    "session": lambda: onnxruntime.InferenceSession(graph().SerializeToString()),
}
Pair = namedtuple("Pair", ["frames", "extras"])


@pytest.mark.parametrize(
    "X", [(FRAMES, EXTRAS), NAMED, Pair(torch.tensor(FRAMES), EXTRAS)], ids=type
)
@pytest.mark.parametrize("name", MODELS)
def test_the_bracket_holds_the_closed_form(name, X, tmp_path):
    model, path = MODELS[name](), tmp_path / "run.standoff"
    result = standoff.measure(model, X, (LEADS < 0) * 1, threat="linf", checkpoint=path, n_jobs=1)
    assert (result.lower <= TRUTH).all()
    assert result.exact.all()
    assert type(result.witness) is type(X)
    given, witness = (Pair(**p) if isinstance(p, dict) else p for p in (X, result.witness))
    assert [(type(p), p.shape) for p in witness] == [(type(p), p.shape) for p in given]
    frames, extras = map(np.asarray, witness)
    assert ((frames.reshape(5, 4) @ A + extras @ B).argmax(1) == (LEADS > 0)).all()
    sizes = np.maximum(abs(frames - FRAMES).max((1, 2)), abs(extras - EXTRAS).max(1))
    np.testing.assert_array_equal(sizes, result.upper)
    for each in (result, standoff.load(path)):
        assert_certified(each, model)
    again = standoff.measure(model, X, (LEADS < 0) * 1, threat="linf", checkpoint=path)
    np.testing.assert_array_equal(again.seconds, result.seconds)
    assert type(again.witness) is type(X)


def test_a_hidden_layer_gets_the_brackets_of_the_flat_network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(7, 6), torch.nn.ReLU(), torch.nn.Linear(6, 3)
    flat = torch.nn.Sequential(*layers).double()

    class Joined(torch.nn.Sequential):
        def forward(self, *, frames, extras):
            return flat(torch.cat([extras, frames.flatten(1)], 1))

    threat = Threat("l2", frozen=[0, 1])
    ours = standoff.measure(Joined(flat), NAMED, threat=threat)
    theirs = standoff.measure(flat, np.hstack([EXTRAS, FRAMES.reshape(5, 4)]), threat=threat)
    assert ours.exact.all()
    np.testing.assert_allclose(ours.upper, theirs.upper, rtol=2e-4)
    np.testing.assert_array_equal(ours.witness["extras"][:, :2], EXTRAS[:, :2])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("wrap", [lambda m: m, torch.jit.script, torch.nn.DataParallel])
def test_inputs_of_one_shape_on_a_grid(wrap):
    X = torch.full((2, 3), 4 / 8), torch.full((2, 3), 1 / 8)
    result = standoff.measure(wrap(Twins()), X, threat=Threat("linf", step=1 / 8))
    np.testing.assert_array_equal(result.upper, [2 / 8] * 2)
    assert result.exact.all()
    assert Twins()(*result.witness).argmax(1).tolist() == [1, 1]


def test_a_tuple_of_rows_is_still_rows():
    class Optional(torch.nn.Linear):
        def forward(self, x, mask=None):
            return super().forward(x)

    rows = tuple(EXTRAS[:2])
    for model in (Optional(3, 2), LogisticRegression().fit(EXTRAS, [0, 1, 0, 1, 0])):
        result = standoff.measure(model, rows)
        assert result.witness.shape == (2, 3)
        assert_certified(result, model)


def test_all_that_reads_a_result(tmp_path):
    path = tmp_path / "run.standoff"
    result = standoff.measure(Fused(), NAMED, checkpoint=path, starts=dict(reversed(NAMED.items())))
    assert "5 rows under L2 changes: 5 exact" in repr(result)
    assert result.to_frame().changes.str.contains("->").all()
    standoff.report(result, tmp_path / "page.html", compare=result)
    assert "PyTorch Fused" in (tmp_path / "page.html").read_text()
    standoff.save(result, tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    np.testing.assert_allclose(table[["x0", "x1", "x2"]], result.witness["extras"])
    with pytest.raises(StandoffError, match="other data"):
        standoff.measure(Fused(), NAMED | {"frames": FRAMES.reshape(5, 4)}, checkpoint=path)
    with pytest.raises(StandoffError, match="witness"):
        standoff.check(replace(result, witness=result.witness | {"frames": FRAMES}), Fused())
    with pytest.raises(StandoffError, match="witness must hold the same inputs as X"):
        standoff.check(replace(result, witness={"extras": EXTRAS}), Fused())


@pytest.mark.parametrize(
    ("model", "X", "words"),
    [
        (Fused, (FRAMES, EXTRAS[:4]), "have the lengths 5, 4"),
        (Fused, (FRAMES, EXTRAS.astype("f")), "have the dtypes float64, float32"),
        (Fused, NAMED | {"extras": torch.ones(5, 3, dtype=int)}, r"X\['extras'\] holds int64"),
        (Fused, NAMED | {"extras": 1.0}, "must be an array or a tensor"),
        (Fused, {}, "must map the name of each input"),
        (Fused, {"frames": FRAMES, "more": EXTRAS}, "unexpected keyword argument 'more'"),
        (Fused, (FRAMES, EXTRAS, EXTRAS), "which the module does not take"),
        (Fused, (EXTRAS, FRAMES), "which the module does not take"),
        (Fused, FRAMES, "takes more inputs than X holds"),
        (graph, FRAMES, "a tuple or a dict"),
        (graph, {"frames": FRAMES, "more": EXTRAS}, "but the ONNX model has 'frames', 'extras'"),
        (graph, (FRAMES, EXTRAS, EXTRAS), "but the ONNX model has"),
        (graph, (EXTRAS, FRAMES), r"takes \(2, 2\) as its input 'frames'"),
        (lambda: graph(second=TensorProto.INT64), NAMED, "all float32 tensors, or all float64"),
        (lambda: np.sum, NAMED, "X is a dict"),
    ],
)
def test_refusals(model, X, words):
    with pytest.raises(StandoffError, match=words):
        standoff.measure(model(), X)


def test_a_patch_needs_one_image():
    with pytest.raises(StandoffError, match="is for one input"):
        standoff.measure(Twins(), (EXTRAS[:, :2],) * 2, threat=Threat("patch", bounds=(0, 1)))
