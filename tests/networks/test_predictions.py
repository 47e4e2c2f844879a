"""Which prediction of a network is meant: its output, its cut, and its own label."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from torch import nn

import standoff
from standoff import StandoffError, Threat
from standoff._cli import main
from standoff._families.networks.read.models import runnable
from tests.networks.test_commands import property_text
from tests.networks.test_modules import Custom, exported

ROW = np.float32([[4, 0.25]])  # 0.25 from a flip of `by_sign`, and far from any of `features`
BOX = Threat("linf", bounds=(-9, 9))


def by_sign(x):
    return torch.stack([-x[:, 1], x[:, 1]], 1)


def features(x):
    return x.relu()


def graph(outputs, body, constants="", width=2, dtype="float"):
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>'
        f"net ({dtype}[n, {width}] x) => ({outputs}) <{constants}> {{ {body} }}".replace("<>", "")
    )


def own(model, name, X):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run([name], {"x": np.float32(X)})[0].ravel().tolist()


def assert_bracket(model, X, nearest, **options):
    result = standoff.measure(model, X, threat=BOX, **options)
    assert (result.lower <= np.add(nearest, 1e-6)).all()
    np.testing.assert_allclose([result.lower, result.upper], [np.ravel(nearest)] * 2, rtol=0.01)
    assert standoff.check(result, model, strict=True).proved == len(X)
    return result


Pair = namedtuple("Pair", "hidden logits")


@dataclass
class Answer:
    hidden: torch.Tensor
    logits: torch.Tensor


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda a, b: (a, b), 1),
        (lambda a, b: [a, b], -1),
        (lambda a, b: (None, b), None),
        (lambda a, b: {"hidden": a, "scores": b}, "scores"),
        (lambda a, b: {"hidden": a, "scores": b}, 1),
        (lambda a, b: {"logits": a, "robust": b}, "robust"),
        (lambda a, b: {"hidden": a, "logits": b}, None),
        (Pair, None),
        (Answer, None),
    ],
)
def test_the_chosen_or_named_output_of_a_module_is_measured(wrap, output, tmp_path):
    module = Custom(lambda p, x: wrap(features(x), by_sign(x)))
    result = assert_bracket(module, ROW, 0.25, output=output)
    standoff.save(result, tmp_path / "run")
    assert standoff.check(standoff.load(tmp_path / "run"), module).proved == 1


def two_outputs(second):
    body = f"hidden = Relu(x)  {second} = MatMul(x, w)"
    outputs = f"float[n, 2] hidden, float[n, 2] {second}"
    return graph(outputs, body, "float[2, 2] w = {0, 0, -1, 1}")


@pytest.mark.parametrize(("name", "output"), [("logits", None), ("y", "y"), ("y", 1), ("y", "1")])
def test_the_chosen_or_named_output_of_a_graph_is_measured(name, output):
    assert_bracket(two_outputs(name), ROW, 0.25, output=output)


@pytest.mark.parametrize(
    ("model", "output", "message"),
    [
        (Custom(lambda p, x: (features(x), by_sign(x))), None, "outputs 0, 1.*output="),
        (Custom(lambda p, x: {"a": x, "b": x}), None, "outputs 'a', 'b'.*output="),
        (two_outputs("y"), None, "outputs 'hidden', 'y'.*output="),
        (two_outputs("y"), "z", "no output 'z'. Choose from 'hidden', 'y'"),
        (two_outputs("y"), 2, "no output 2"),
        (two_outputs("y"), True, "a name or a position"),
        (two_outputs("y"), 1.0, "a name or a position"),
        (Custom(lambda p, x: by_sign(x)), 0, "returns just one"),
        (lambda X: X, 0, "is a function"),
        (LogisticRegression().fit(np.eye(2), [0, 1]), 0, "is a LogisticRegression"),
    ],
)
def test_an_output_in_doubt_or_to_no_effect_is_an_error(model, output, message):
    with pytest.raises(StandoffError, match=message):
        standoff.measure(model, ROW, output=output)


def test_a_graph_with_two_outputs_opens_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_outputs("y"), "net.onnx")
    np.save("rows.npy", ROW)
    (tmp_path / "p").write_text(property_text([0, 0], [1, 1], 2, "(assert (<= Y_0 -0.5))"))
    for command, message in [("measure net.onnx rows.npy", "'y'"), ("verify net.onnx p", "2 out")]:
        done = CliRunner().invoke(main, command, catch_exceptions=False)
        assert done.exit_code == 2
        assert message in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("forward", "cut", "is_bounded"),
    [
        (lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2, 0.5, True),
        (lambda z: 1 - (-z).sigmoid(), 0.5, True),
        (lambda z: (z + 0.5).clamp(0, 1), 0.5, True),
        (lambda z: (z.tanh() + 1) * 50, 50, True),
        (lambda z: (z.erf() + 1) / 2, 0.5, True),
        (lambda z: z.atan() / np.pi + 0.5, 0.5, False),
        (lambda z: z.sigmoid().log(), np.log(0.5), True),
        (lambda z: torch.cat([-z, z], 1).log_softmax(1)[:, 1], np.log(0.5), True),
    ],
)
def test_one_output_that_may_be_a_probability_needs_a_threshold(forward, cut, is_bounded):
    module, X = Custom(lambda p, x: forward(x[:, 1:])), np.vstack([ROW, -ROW])
    for model in (module, exported(module, X)):
        with pytest.raises(StandoffError, match="threshold="):
            standoff.measure(model, X)
        result = standoff.measure(model, X, threat=BOX, threshold=cut, timeout=0.5, queries=300)
        assert list(result.label) == [1, 0]
        assert (result.lower <= 0.25).all()
        assert (result.lower > 0.2).all() == is_bounded


def test_a_score_needs_no_threshold_though_it_keeps_its_sign_near_the_rows():
    assert_bracket(Custom(lambda p, x: x[:, 1] + 8), ROW, 8.25)
    assert_bracket(Custom(lambda p, x: x[:, 1].tanh()), ROW, 0.25)
    module = nn.Sequential(nn.ReLU(), nn.Linear(2, 1))
    module[1].weight.data.fill_(1), module[1].bias.data.fill_(1)
    for model in (module, exported(module, ROW)):
        assert standoff.measure(model, ROW, threat=BOX, queries=9).lower[0] == np.inf


SEPARATE = [
    lambda x: (x @ torch.tensor([[1.0, 0, -1], [0, 1, 0]])).sigmoid(),
    lambda x: torch.cat([x[:, :1].sigmoid(), x[:, 1:].sigmoid()], 1),
]


@pytest.mark.parametrize("forward", [*SEPARATE, lambda x: (x.erf() + 1) / 2])
def test_separate_probabilities_are_not_read_by_their_largest(forward):
    module = Custom(lambda p, x: forward(x))
    for model in (module, exported(module, ROW)):
        with pytest.raises(StandoffError, match=r"separate probabilities.*threshold="):
            standoff.measure(model, ROW)


def test_shares_of_exclusive_classes_are_read_by_their_largest():
    module = Custom(lambda p, x: (by_sign(x).softmax(1) + (2 * by_sign(x)).softmax(1)) / 2)
    for threshold in (None, 0.5):
        result = standoff.measure(module, ROW, threat=BOX, threshold=threshold, queries=50)
        np.testing.assert_allclose(result.upper, 0.25, rtol=0.01)


EACH_CUT = graph(
    "int64[n, 2] label",
    """z = Add(x, x)  p = Sigmoid(z)
    on = ai.onnx.ml.Binarizer<threshold = 0.5>(p)  label = Cast<to = 7>(on)""",
)


@pytest.mark.parametrize(
    ("model", "threshold"),
    [
        *((Custom(lambda p, x, forward=forward: forward(x)), 0.5) for forward in SEPARATE),
        (Custom(lambda p, x: x * 2), 0.0),
        (EACH_CUT, None),
    ],
)
def test_a_change_of_any_of_several_labels_is_bounded(model, threshold):
    X = np.float32([[4, 0.25], [-0.5, 3], [-2, -1]])
    result = assert_bracket(model, X, abs(X).min(axis=1), threshold=threshold)
    assert result.label[:, :2].tolist() == (X > 0).tolist()


class Cautious(nn.Module):
    def forward(self, x):
        return by_sign(x)

    def predict(self, x):
        return (self(x).softmax(1)[:, 1] > 0.6).long()


def test_a_module_with_its_own_predict_is_asked_about():
    with pytest.raises(StandoffError, match=r"predict method.*Sequential\(model\)"):
        standoff.measure(Cautious(), ROW, threat=BOX)
    assert_bracket(nn.Sequential(Cautious()), ROW, 0.25)


def test_floats_named_label_beside_logits_are_asked_about():
    model = graph(
        "float[n, 1] label, float[n, 1] logits",
        "logits = MatMul(x, w)  on = Greater(logits, cut)  label = Cast<to = 1>(on)",
        "float[2, 1] w = {0, 1}, float cut = {0.2}",
    )
    with pytest.raises(StandoffError, match=r"'label'.*'logits'.*output="):
        standoff.measure(model, ROW, threat=BOX)
    assert_bracket(model, ROW, 0.25, output="logits")


SECOND = "float[2, 1] w = {0, 1}, float cut = {0.2}, float one = {1}"
CHANCE = "z = MatMul(x, w)  p = Sigmoid(z) "
AT_CUT = np.log(0.25)
NAMED = graph(
    "int64[n] output_label, seq(map(int64, float)) output_probability",
    """s = ai.onnx.ml.Scaler<offset = [1.0, 0.0], scale = [2.0, 0.5]>(x)
    z = MatMul(s, w)  p = Softmax(z)  k = ArgMax<axis = 1>(p)
    output_probability = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(p)
    c = ai.onnx.ml.ArrayFeatureExtractor(names, k)  r = Reshape(c, flat)
    output_label = Cast<to = 7>(r)""",
    "float[2, 2] w = {0, 0, -1, 1}, int32[2] names = {7, 3}, int64[1] flat = {-1}",
)


def labelled(body, kind="int64", constants=""):
    return graph(f"{kind}[n, 1] label, float[n, 1] p", CHANCE + body, SECOND + constants)


@pytest.mark.parametrize(
    ("model", "boundary"),
    [
        (labelled("b = Greater(p, cut)  label = Cast<to = 7>(b)"), AT_CUT),
        (labelled("label = LessOrEqual(p, cut)", "bool"), AT_CUT),
        (labelled("label = Less(cut, z)", "bool"), 0.2),
        (
            labelled(
                "b = Less(p, cut)  label = Where(b, u, v)",
                constants=", int64 u = {5}, int64 v = {9}",
            ),
            AT_CUT,
        ),
        (
            labelled(
                "q = Sub(one, p)  s = Concat<axis = 1>(q, p)  k = ArgMax<axis = 1>(s)"
                "label = Gather(names, k)",
                "string",
                ', string[2] names = {"no", "yes"}',
            ),
            0,
        ),
        (NAMED, 0),
    ],
)
def test_a_graphs_own_label_is_the_label(model, boundary):
    X, name = np.float32([[4, 1], [0, -1], [1, -2]]), model.graph.output[0].name
    result = assert_bracket(model, X, abs(X[:, 1] - boundary))
    assert result.label.tolist() == own(model, name, X)
    assert result.witness_label.tolist() == own(model, name, result.witness)


@pytest.mark.parametrize("options", [{"output": 1}, {"threshold": 0.5}])
def test_the_scores_beside_a_label_keep_its_class_names(options):
    assert assert_bracket(NAMED, ROW, 0.25, **options).label.tolist() == [3]


@pytest.mark.parametrize(
    "model",
    [
        # The same as a cut on `p`, but for a narrow band that no probe meets.
        labelled(
            "a = Greater(p, cut)  d = Sub(z, one)  e = Abs(d)  b = Greater(e, tiny)"
            "label = And(a, b)",
            "bool",
            ", float tiny = {1e-4}",
        ),
        labelled("r = Round(p)  label = Cast<to = 7>(r)"),
        graph(
            "int64[n, 1] label",
            "k = ArgMax<axis = 1>(x)  label = Gather(names, k)",
            "int64[2] names = {4, 4}",
        ),
        graph(
            "int64[n] label, float[n, 2] p",
            'label, p = ai.onnx.ml.SVMClassifier<classlabels_ints = [3, 7], kernel_type = "RBF",'
            "kernel_params = [1.0, 0.0, 3.0], support_vectors = [0.0, -1.0, 0.0, 1.0],"
            "vectors_per_class = [1, 1], coefficients = [1.0, -1.0], rho = [0.0]>(x)",
        ),
    ],
)
def test_a_label_that_is_not_read_from_the_graph_is_only_attacked(model):
    X = np.float32([[4, 2], [0, -2]])
    result = standoff.measure(model, X, threat=BOX, queries=50)
    assert (list(result.lower), set(result.status)) == ([0, 0], {"unsupported"})
    assert result.label.tolist() == own(model, "label", X)
    assert result.witness_label.tolist() == own(model, "label", result.witness)
    standoff.check(result, model)


def test_a_label_is_not_cut_and_a_ranking_is_no_label():
    with pytest.raises(StandoffError, match="'output_label' is a label"):
        standoff.measure(NAMED, ROW, output=0, threshold=0.5)
    ranking = graph("int64[n, 2] label", "top, label = TopK(x, k)", "int64[1] k = {2}")
    with pytest.raises(StandoffError, match="2 labels for each row"):
        standoff.measure(ranking, ROW)


@pytest.mark.parametrize(
    "body", ["f = Flatten<axis = 0>(x)  y = Gemm(f, w)", "y = Gemm<transA = 1, transB = 1>(w, x)"]
)
def test_a_graph_that_does_not_keep_a_batch_apart_is_run_row_by_row(body):
    model = graph("float[a, b] y", body, "float[2, 2] w = {0, 0, -1, 1}")
    X = np.float32([[4, 1], [0, -1], [1, -2]])
    assert list(assert_bracket(model, X, abs(X[:, 1])).label) == [1, 0, 0]


def test_the_default_slope_of_a_leaky_relu_is_a_float32_in_a_float64_graph():
    model = graph("double[n, 2] y", "y = LeakyRelu(x)", dtype="double")
    model = runnable(model, X := np.array([[-1.0, -3]]), None, None)
    builder, output = model.traced()
    np.testing.assert_allclose(builder.graph(output).run(X)[0], model.outputs(X), rtol=1e-14)


class Shifts(nn.Module):
    shift = 0.0

    def train(self, mode=True):
        self.shift = 0.0 if mode else 1.0
        return super().train(mode)

    def forward(self, x):
        return by_sign(x - self.shift)


def test_a_module_with_its_own_way_out_of_training_must_have_taken_it():
    module = nn.Sequential(Shifts())
    with pytest.raises(StandoffError, match=r"Shifts.*eval\(\)"):
        standoff.measure(module, ROW)
    assert_bracket(module.eval(), ROW, 0.75)


def test_a_module_that_rescales_only_whole_pixels_is_not_given_floats_in_their_place():
    X = np.uint8([[200, 3]])
    module = Custom(lambda p, x: by_sign((x if x.is_floating_point() else x / 255) - 0.5))
    with pytest.raises(StandoffError, match="X as uint8"):
        standoff.measure(module, X)
    assert_bracket(Custom(lambda p, x: by_sign(x.float() - 0.5)), X % 9, 2.5)


def test_a_probability_is_no_threshold_for_logits():
    with pytest.raises(StandoffError, match="looks like a probability"):
        standoff.measure(Custom(lambda p, x: by_sign(x) - 3), ROW, threat=BOX, threshold=0.5)


def test_a_clock_that_stands_still_breaks_no_search(monkeypatch):
    for module in ("attack", "radius_search"):
        monkeypatch.setattr(f"standoff._families.networks.solve.{module}.clock", lambda: 0.0)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 3))
    result = standoff.measure(module, torch.randn(8, 3))
    assert (result.lower > 0.9 * result.upper).all()
