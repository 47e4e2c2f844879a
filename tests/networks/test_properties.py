"""VNN-LIB properties beyond boxes and `<=`, and networks that `standoff verify` only attacks."""

import operator
import re
from fractions import Fraction
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from standoff._core.workers import Workers
from standoff._families.networks.solve import properties
from standoff._families.networks.solve.query import BRANCHING
from standoff._io.onnx_files import load_onnx
from standoff._io.vnnlib import read_property
from standoff._run.verify import _confirm
from tests.networks.test_commands import outputs_at, property_text, run, write_network
from tests.oracles.networks import _Program
from tests.oracles.seeds import SEEDS

RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RELATIONS["="] = operator.eq


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluated(text, values):
    """Evaluate an expression as it is written, in fractions, with no normal form."""
    stack = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        elif token != ")":
            is_operand = len(stack[-1]) > 0
            stack[-1].append(Fraction(values.get(token, token)) if is_operand else token)
        else:
            name, *parts = stack.pop()
            if name in RELATIONS:
                value = all(RELATIONS[name](*pair) for pair in pairwise(parts))
            else:
                rules = {"and": all, "or": any, "not": lambda p: not p[0], "+": sum, "*": np.prod}
                rules |= {"-": lambda p: p[0] - p[1], "/": lambda p: p[0] / p[1]}
                value = rules[name](parts)
            stack[-1].append(value)
    return stack[0][0]


def verdict(condition, width=2, outputs=2, seconds=10.0, box=(-1, 1)):
    """Return the answer, once any counterexample is seen to meet the condition as printed."""
    ends = [box[0]] * width, [box[1]] * width
    Path("p").write_text(property_text(*ends, outputs, f"(assert {condition})"))
    done = run(f"verify net.onnx p --timeout {seconds} --jobs 1")
    assert done.exit_code == 0, done.stderr
    if (word := done.stdout.split()[0]) == "sat":
        values = dict(re.findall(r"\(([XY]_\d+) (\S+?)\)", done.stdout))
        assert evaluated(condition, values)
        assert all(box[0] <= Fraction(values[f"X_{k}"]) <= box[1] for k in range(width))
    return word, done.stderr


def write_graph(body, width=2, kind="float"):
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
    net ({kind}[1, {width}] x) => ({kind}[1, {width}] y) {{ {body} }}"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")


def random_condition(random, depth):
    if depth:
        name = random.choice(["and", "or", "not"])
        parts = [random_condition(random, depth - 1) for _ in range(1 + (name != "not"))]
        return f"({name} {' '.join(parts)})"
    terms = ["X_0", "X_1", "Y_0", "0.5", "0.1", "(* 0.2 X_0)", "(- X_0 X_1)", "(/ (+ Y_0 X_1) -3)"]
    sides = random.choice(terms, random.integers(2, 4))
    return f"({random.choice(list(RELATIONS))} {' '.join(sides)})"


@pytest.mark.parametrize("seed", SEEDS)
def test_the_normal_form_agrees_with_the_text_on_a_grid_full_of_ties(seed):
    random = np.random.default_rng(seed)
    for _ in range(6):
        condition = random_condition(random, 2)
        Path("p").write_text(property_text([-1, -1], [1, 1], 1, f"(assert {condition})"))
        boxes = read_property("p", 2, 1)
        for *x, y in product(["-0.5", "0.1", "0.5"], ["0", "0.1", "0.5"], ["-0.5", "0.5"]):
            point, outputs, is_met = np.array(x, float), np.array([float(y)]), False
            for box in boxes:
                inputs = box.decimals(point)
                if inputs and list(map(Fraction, inputs)) == list(map(Fraction, x)):
                    is_met |= box.is_met(inputs, outputs)
            assert is_met == evaluated(condition, {"X_0": x[0], "X_1": x[1], "Y_0": y}), condition


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_over_a_polytope_change_at_the_mixed_integer_optimum(seed):
    random, width = np.random.default_rng(seed), (3, 14)[seed % 2]
    steps, program = write_network([width, 6, 5, 2], seed), _Program()
    inputs = [program.variable(-1, 1) for _ in range(width)]
    outputs, parts = program.through(steps, inputs), []
    for relation in ("<", "=" if seed % 3 == 0 else "<="):
        normal = random.choice([-1, 1, 2], width)
        program.require(0.3 if relation == "=" else -np.inf, zip(inputs, normal, strict=True), 0.3)
        parts.append(
            f"({relation} (+{''.join(f' (* {a} X_{k})' for k, a in enumerate(normal))}) 0.3)"
        )
    least = program.least([outputs[0], inputs[0]])
    for shift, expected in [(-0.02, "unsat"), (0.02, "sat")]:
        condition = f"(and {' '.join(parts)} (< (+ Y_0 X_0) {least + shift}))"
        assert verdict(condition, width)[0] == expected
    # The attack found that counterexample first, and would hide a wrong proof.
    builder, output = (model := load_onnx("net.onnx")).traced()
    boxes = read_property("p", width, 2)
    given = builder.graph(output), "", boxes, partial(_confirm, model), np.inf, Workers(1), ""
    verifier = properties._Verifier(*given)
    assert not verifier.prove(boxes[0], BRANCHING, 0.2) or verifier.found


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("(and (>= X_0 0.1) (<= (* 3 X_0) 0.3))", "sat"),
        ("(and (> X_0 0.1) (<= (* 3 X_0) 0.3))", "unsat"),
        ("(and (= X_0 0.1) (= X_1 0.2) (<= (+ X_0 X_1) 0.3))", "sat"),
        ("(and (= X_0 0.1) (= X_1 0.2) (< (+ X_0 X_1) 0.3))", "timeout"),
        ("(< 0.1 X_0 0.1000000000000000000001)", "sat"),
        ("(= (* 3 X_0) 1)", "timeout"),  # no decimal is a third
        ("(and (> X_0 0.5) (<= Y_0 0.5000001))", "sat"),
        ("(and (<= X_0 0) (>= Y_0 0))", "sat"),
        ("(and (<= X_0 0) (> Y_0 0))", "timeout"),
        ("(and (= Y_0 0) (not (= Y_1 0)))", "sat"),
        ("(and (= X_0 (* 2 X_1)) (> Y_0 0.3) (< Y_1 0.2))", "sat"),
        ("(and (= X_0 X_1) (> (- Y_0 Y_1) 0.01))", "unsat"),
        ("(< Y_0 (- X_0 0.01))", "unsat"),
        ("(<= (- (+ Y_0 1e20) 1e20) -0.5)", "unsat"),
        ("(>= (- (+ Y_0 1e20 0.75) 1e20) 1.5)", "sat"),
        ("(< Y_0 Y_0)", "unsat"),
    ],
)
def test_a_counterexample_meets_the_property_as_written(condition, expected, kind):
    write_graph("y = Relu(x)", kind=kind)
    assert verdict(condition, seconds=0.2 if expected == "timeout" else 10)[0] == expected


@pytest.mark.parametrize("head", ["Softmax", "LogSoftmax"])
def test_after_a_softmax_only_comparisons_are_proven(head):
    write_graph(f"h = Relu(x) y = {head}(h)")
    assert verdict("(and (> X_0 0.1) (> (- X_0 X_1) 0.1) (<= Y_0 Y_1))") == ("unsat", "")
    assert verdict("(and (> X_0 0.1) (> (- X_0 X_1) -0.1) (< Y_0 Y_1))") == ("sat", "")
    most = outputs_at([1, 0])[0]
    assert verdict(f"(> Y_0 {most - 1e-4})")[0] == "sat"
    word, note = verdict(f"(> Y_0 {most + 1e-4})", seconds=0.2)
    assert word == "unknown"
    assert "a final softmax" in note


@pytest.mark.parametrize("width", [2, 40])
def test_a_network_that_cannot_be_read_is_attacked_through_its_runtime(width, monkeypatch):
    write_graph("y = Tan(x)", width)
    total = "(+" + "".join(f" (* {(-1) ** (k // 3)} Y_{k})" for k in range(width)) + ")"
    most = width * np.tan(1)
    word, note = verdict(f"(> {total} {0.99 * most})", width, width)
    assert word == "sat"
    assert "the ONNX operator Tan (node 0)" in note
    assert verdict("(and (= X_0 X_1) (< 0.3 Y_0 0.31))", width, width)[0] == "sat"
    monkeypatch.setattr(properties, "_LONGEST_ATTACK", 0.1)
    assert verdict(f"(> {total} {1.01 * most})", width, width, np.inf) == ("unknown", note)


def test_every_box_of_a_network_too_large_to_bound_is_attacked(monkeypatch):
    monkeypatch.setattr(properties, "_FIRST_STEPS", 0)
    write_graph("y = Sigmoid(x)")
    monkeypatch.setattr("standoff._families.networks.graph.MOST_VALUES", 1)
    assert verdict("(and (or (<= X_0 0) (>= X_0 0.5)) (> Y_0 0.7))")[0] == "sat"
