"""`standoff verify`, `fit mlp`, `fit cnn`, and ONNX files."""

import gzip
import json
import re
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

from standoff._cli import main
from standoff._core.workers import Workers
from standoff._families.networks.solve.properties import _Verifier
from standoff._families.networks.solve.query import BRANCHING, TIGHTENING
from standoff._families.networks.solve.state import new_shared
from standoff._io.onnx_files import load_onnx
from standoff._io.vnnlib import read_property
from standoff._run.verify import _confirm
from tests.oracles.networks import distance
from tests.oracles.seeds import SEEDS


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_network(widths, seed=0, activation="Relu"):
    """Write net.onnx as the competition's dense networks are written. Return the oracle's steps."""
    random, nodes, tensors, steps, value = np.random.default_rng(seed), [], [], [], "x"
    for k, shape in enumerate(pairwise(widths)):
        weights, bias = (random.normal(size=size).astype("f") for size in (shape, shape[1]))
        tensors += [
            numpy_helper.from_array(weights, f"w{k}"),
            numpy_helper.from_array(bias, f"b{k}"),
        ]
        nodes.append(helper.make_node("MatMul", [value, f"w{k}"], [f"p{k}"]))
        nodes.append(helper.make_node("Add", [f"p{k}", f"b{k}"], [f"z{k}"]))
        nodes.append(helper.make_node(activation, [f"z{k}"], [value := f"h{k}"]))
        steps += [(weights.T.astype(float), bias.astype(float)), "relu"]
    ends = [("x", widths[0]), (f"z{k}", widths[-1])]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, n])] for name, n in ends]
    graph = helper.make_graph(nodes[:-1], "net", *ends, tensors)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8),
        "net.onnx",
    )
    return steps[:-1]


def property_text(low, high, outputs, unsafe):
    lines = ["; a property", *(f"(declare-const X_{k} Real)" for k in range(len(low)))]
    lines += [f"(declare-const Y_{k} Real)" for k in range(outputs)]
    for k, ends in enumerate(zip(low, high, strict=True)):
        lines += [f"(assert (>= X_{k} {ends[0]}))", f"(assert (<= X_{k} {ends[1]}))"]
    return "\n".join([*lines, unsafe, ""])


def outputs_at(x):
    return onnxruntime.InferenceSession("net.onnx").run(None, {"x": np.float32([x])})[0][0]


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_change_where_the_mixed_integer_optimum_is(seed):
    width, jointly = (3, 14)[seed % 2], seed % 3 == 0
    steps, x = write_network([width, 7, 6, 3], seed), np.zeros(width)
    label = int(outputs_at(x).argmax())
    others = [k for k in range(3) if k != label]
    unsafe = "(assert (or" + "".join(f" (and (>= Y_{k} Y_{label}))" for k in others) + "))"
    if jointly:
        unsafe = "".join(f"(assert (<= Y_{k} Y_{others[0]}))" for k in (label, others[1]))
    nearest = distance(steps, x, label, "linf", -5, 5, 5, target=others[0] if jointly else None)
    for share, verdict in [(0.98, "unsat"), (1.02, "sat")] if nearest < 5 else [(1, "unsat")]:
        radius = share * min(nearest, 5)
        Path("p.gz").write_bytes(
            gzip.compress(property_text(x - radius, x + radius, 3, unsafe).encode())
        )
        done = run("verify net.onnx p.gz --timeout inf")
        assert (done.exit_code, done.stdout.splitlines()[0]) == (0, verdict)
    if verdict == "sat":
        found, given = (
            np.array(re.findall(rf"\({v}_\d+ (\S+?)\)", done.stdout), float) for v in "XY"
        )
        assert (abs(found) <= radius).all()
        np.testing.assert_array_equal(outputs_at(found), given)
        assert given.argmax() != label


@pytest.mark.parametrize("depths", [None, [], [2, 5], [30]])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_each_search_alone_finds_both_verdicts(depths, seed):
    """The attack usually finds a counterexample first, and would hide a wrong proof."""
    steps, x = write_network([14, 6, 6, 5, 2], seed), np.zeros(14)
    label = int(outputs_at(x).argmax())
    nearest = distance(steps, x, label, "linf", -3, 3, 3)
    for share in (0.99, 1.01):
        radius = share * min(nearest, 2.9)
        Path("p").write_text(
            property_text(x - radius, x + radius, 2, f"(assert (<= Y_{label} Y_{1 - label}))")
        )
        boxes = read_property("p", 14, 2)
        verifier = new_verifier(boxes[0])
        shared = new_shared(len(verifier.net.kinds), 1)
        for depth in depths or ():
            verifier.prove(boxes[0], TIGHTENING + depth, np.inf, shared)
        assert verifier.prove(boxes[0], BRANCHING if depths is None else TIGHTENING, np.inf, shared)
        assert (verifier.found is not None) == (radius > nearest)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_tightened_bounds_hold_over_a_fine_grid_and_meet_it(seed):
    steps = write_network([2, 8, 8, 8, 2], seed)
    Path("p").write_text(property_text([-2, -2], [2, 2], 2, "(assert (<= Y_0 1e6))"))
    boxes = read_property("p", 2, 2)
    verifier = new_verifier(boxes[0])
    shared = new_shared(len(verifier.net.kinds), 1)
    for depth in (1, 4, 40):
        verifier.prove(boxes[0], TIGHTENING + depth, np.inf, shared)
    h, sums = np.mgrid[-2:2:401j, -2:2:401j].reshape(2, -1).T, []
    for weights, bias in steps[:-1:2]:
        sums.append(h @ weights.T + bias)
        h = sums[-1].clip(0)
    z = np.hstack(sums)
    least, proven = np.column_stack([z.min(axis=0), -z.max(axis=0)]), shared.bounds[2:26]
    assert (proven <= least).all()
    unstable = (least < 0).all(axis=1) & (np.arange(24) >= 8)
    np.testing.assert_allclose(proven[unstable], least[unstable], atol=0.3)


def new_verifier(box):
    builder, output = (model := load_onnx("net.onnx")).traced()
    return _Verifier(
        builder.graph(output), "", [box], partial(_confirm, model), np.inf, Workers(1), ""
    )


def test_several_boxes_sums_and_a_timeout():
    write_network([1, 4, 2], activation="Tanh")
    grid = np.array([outputs_at([x]) @ [1, -2] for x in (0.0, 3.0)])
    head = "(declare-const X_0 Real)(declare-const Y_0 Real)(declare-const Y_1 Real)"
    boxes = "(assert (or (and (>= X_0 0) (<= X_0 1e-4)) (and (>= X_0 3) (<= X_0 3.0))))"
    for cut, verdict in [(grid.min() - 0.01, "unsat"), (grid.min() + 0.01, "sat")]:
        Path("p").write_text(f"{head}{boxes}(assert (<= (- Y_0 (* 2 Y_1)) (+ {cut})))(check-sat)")
        assert run("verify net.onnx p").stdout.split()[0] == verdict
    Path("p").write_text(f"{head}{boxes}(assert (<= Y_0 (- 99)))")
    assert run("verify net.onnx p --timeout 0").stdout == "timeout\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(<= X_1 1))", "(<= X_1 1)", "Line 9: this bracket is never closed"),
        ("(<= X_1 1)", "(<= X_1 one)", "Line 9: 'one' is neither"),
        ("(<= X_1 1)", "(<= X_1 1e999)", "Line 9: a number is too large"),
        ("(<= X_1 1)", "(xor X_1 1)", "Line 9: expected"),
        ("(<= X_1 1)", "(<= X_2 1)", "Line 9: 'X_2' is neither"),
        ("(<= X_1 1)", "(<= X_1 1e-999999999)", "Line 9: a number is too large or too long"),
        ("(<= X_1 1)", "(<= X_1 (*" + " 1e-300" * 99 + "))", "Line 9: a number is too large"),
        ("(<= Y_0 0)", "(<= (* 1e-330 Y_0) 0)", "Line 10: a number is too small"),
        ("(>= X_1 0))", "(>= X_1 0)", "Line 8: this bracket is never closed"),
        ("(<= X_1 1)", "(<= X_1 (/ 1 0))", "Line 9: a division by 0"),
        ("(<= X_1 1)", "(<= X_1 |1)", "Line 9: this | is never closed"),
        ("(assert (<= Y", "(check-sat)(assert (<= Y", "Line 10: an assert after (check-sat)"),
        ("(<= X_1 1)", "(<= (* X_1 Y_0) 1)", "Line 9: expected a number, a name, or a linear"),
        ("(<= X_1 1)", "(" * 100, "Line 9: more than 64 levels"),
        ("(assert (<= X_1 1))", "", "X_1 has no upper bound"),
        ("Y_1 Real", "Y_7 Real", "Line 5: Y_7 is declared, but the network has 2 outputs"),
        ("(<= Y_0 0)", "(and" + " (or (<= Y_0 0) (<= Y_1 0))" * 40 + ")", "Line 10: this expands"),
    ],
)
def test_a_malformed_property_is_refused_with_its_line(old, new, message):
    write_network([2, 3, 2])
    Path("p").write_text(property_text([0, 0], [1, 1], 2, "(assert (<= Y_0 0))").replace(old, new))
    done = run("verify net.onnx p")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(<= Y_0 0))", "(<= Y_0 0))(exit)(assert (<= Y_1 0)) ("),
        ("; a property", "(set-info :source |) (assert (<= Y_1 0)) ; (|)"),
        ("; a property", '(set-info :note "a ; b ""(c"" |")'),
        ("X_1", "|X_1|"),
        ("(<= X_1 1)", "(not (> (* X_1 0.1 3) 0.3))"),
        ("(<= X_1 1)", "(and (< X_1 2) (<= (+ X_1 X_0) (+ X_0 1)) (< 0 1))"),
        ("(<= Y_0 0)", "(not (and (> Y_0 0) (= 1 1)))"),
        ("(<= X_1 1)", "(<= X_1 (/ 6 2 3))"),
        ("(<= Y_0 0)", "(<= (/ (* 2 Y_0) 2) 0)"),
        ("(assert (>= X_0 0))\n(assert (<= X_0 1))", "(assert (>= 1 X_0 0))"),
    ],
)
def test_other_spellings_give_the_same_property(old, new):
    text = property_text([0, 0], [1, 1], 2, "(assert (<= Y_0 0))")
    assert old in text
    Path("p").write_text(text.replace(old, new))
    (box,) = read_property("p", 2, 2)
    assert [list(box.low), list(box.high), list(box.constants)] == [[0, 0], [1, 1], [0]]
    assert box.constraints.toarray().tolist() == [[1, 0]]


def test_a_bad_network_is_refused_with_its_place():
    def refusal():
        done = run("verify net.onnx p")
        assert done.exit_code == 2
        return " ".join(done.stderr.split())

    Path("p").write_text(property_text([0, 0], [1, 1], 2, "(assert (<= Y_0 0))"))
    write_network([2, 3, 2])
    model = onnx.load("net.onnx")
    Path("net.onnx").write_bytes(model.SerializeToString()[:90])
    assert "damaged, cut short or not an ONNX model" in refusal()
    model.graph.node[1].input[0] = "nowhere"
    onnx.save(model, "net.onnx")
    assert "Node 1 (Add) reads 'nowhere'" in refusal()
    model.graph.node[1].input[0], model.graph.initializer[0].dims[1] = "p0", 10**10
    onnx.save(model, "net.onnx")
    assert "'w0' has the shape (2, 10000000000)" in refusal()


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("cnn", (8, 8)),
        ("cnn --shape 8,8,1 --pooling average --optimizer momentum --channels 6", (64,)),
        ("mlp --hidden 16", (8, 8)),
        ("mlp --hidden 24,16 --dropout 0.1 --learning-rate 0.01", (64,)),
    ],
)
def test_a_fitted_network_is_saved_measured_and_checked(options, shape):
    X, y = load_digits(return_X_y=True)
    X, y = X[y < 3].reshape(-1, *shape), np.array(["nil", "one", "two"])[y[y < 3]]
    np.savez("train.npz", X=X[3:], y=y[3:])
    np.savez("test.npz", X=X[:3], y=y[:3])
    done = run(f"fit {options} train.npz --epochs 12 --batch-size 16 -o model")
    assert float(re.search(r"held-out rows: ([\d.]+)%", done.stdout)[1]) > 90
    done = run("measure model test.npz --norm patch --bounds 0 16 --timeout 0.2 --json -o run")
    rows = json.loads(done.stdout)["rows"]
    assert {row["label"] for row in rows} <= set(y)
    assert all(1 <= row["lower"] <= row["upper"] <= 8 for row in rows)
    assert run("check run model --strict").exit_code == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit cnn train.npz", "Give --shape"),
        ("fit mlp train.npz --pooling max", "--pooling is for cnn, not mlp"),
        ("fit knn train.npz --batch-size 3", "--batch-size is for mlp and cnn"),
        ("fit mlp train.npz --hidden 60000,60000", "Use narrower layers"),
        ("measure net.onnx train.npz", "has the shape (7,), but the network takes (2,)"),
    ],
)
def test_bad_options_and_shapes_are_explained(command, message):
    write_network([2, 3, 2])
    np.savez("train.npz", X=np.eye(7), y=np.arange(7) % 2)
    done = run(f"{command} -o out")
    assert done.exit_code == 2
    assert message in " ".join(done.stderr.split())
    assert not Path("out").exists()
