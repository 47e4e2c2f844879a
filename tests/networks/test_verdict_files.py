"""`standoff verify -o`, and `standoff check` on what it writes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.networks.test_commands import folder, property_text, run, write_network  # noqa: F401

GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 21)] * 2), -1).reshape(-1, 2)


def write_property(name, shift):
    """The first output can come within about `shift` of being unsafe."""
    session = onnxruntime.InferenceSession("net.onnx")
    least = min(session.run(None, {"x": np.float32([x])})[0][0, 0] for x in GRID)
    Path(name).write_text(property_text([-1, -1], [1, 1], 2, f"(assert (<= Y_0 {least + shift}))"))


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Softplus", "Elu"])
def test_a_verdict_holds_for_its_own_property_only(activation, jobs):
    write_network([2, 6, 6, 2], activation=activation)
    write_property("safe", -0.4)
    write_property("unsafe", 0.05)
    for name, word, other in [("safe", "unsat", "unsafe"), ("unsafe", "sat", "safe")]:
        assert run(f"verify net.onnx {name} -o proof --jobs {jobs}").stdout.split()[0] == word
        assert run(f"check proof net.onnx {name}").stdout == f"Check passed: {word}.\n"
        assert run(f"check proof net.onnx {other}").exit_code == 1


def test_real_arithmetic_is_stated_and_the_property_is_needed():
    write_network([2, 4, 2])
    write_property("safe", -0.4)
    run("verify net.onnx safe -o proof --arithmetic real")
    assert "unsat, in real arithmetic" in run("check proof net.onnx safe").stdout
    assert "Give its .vnnlib file" in run("check proof net.onnx").stderr
    assert "overwrite the input" in run("verify net.onnx safe -o safe").stderr
    assert "nothing was decided" in run("verify net.onnx safe -o none --timeout 0").stderr
    assert not Path("none").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"version": 9},
        {"arithmetic": "none"},
        {"steps": np.array(["a"])},
        {"step_starts": np.array([0.5, 1, 2])},
        {"step_starts": np.zeros(3, int)},
        {"verdict": "sat"},
        {"verdict": "sat", "inputs": np.array([b"1e999999999", b"0"])},
        {"verdict": "sat", "inputs": np.array([b"-99", b"99"])},
    ],
)
def test_a_damaged_file_is_refused(changes):
    write_network([2, 4, 2])
    write_property("safe", -0.4)
    run("verify net.onnx safe -o proof.npz")
    with np.load("proof.npz") as stored:
        arrays = {**stored, **changes}
    np.savez("proof.npz", **arrays)
    done = run("check proof.npz net.onnx safe")
    assert done.exit_code != 0
    assert not done.stdout
