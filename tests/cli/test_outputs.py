"""`--output`, for a network that has several."""

from pathlib import Path

import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import standoff
from standoff._cli import main

NETWORK = """<ir_version: 8, opset_import: ["" : 17]>
net (float[n, 2] x) => (float[n, 4] hidden, float[n, 2] head) {
    hidden = Concat<axis = 1>(x, x)
    head = Neg(x)
}"""


@pytest.mark.parametrize("output", ["head", "1"])
def test_the_chosen_output_is_measured_and_checked(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(NETWORK), "net.onnx")
    Path("rows.csv").write_text("a,b,y\n3,1,TRUE\n1,5,FALSE\n")
    measure = "measure net.onnx rows.csv --label y --norm linf -o run"
    asked = CliRunner().invoke(main, measure)
    assert (asked.exit_code, "'hidden', 'head'" in asked.stderr) == (2, True)
    done = CliRunner().invoke(main, f"{measure} --output {output}")
    assert done.exit_code == 0, done.stderr
    result = standoff.load("run")
    assert result.label.tolist() == result.y.tolist() == [1, 0]
    assert result.upper == pytest.approx([1, 2], rel=0.01)
    assert CliRunner().invoke(main, "check run net.onnx rows.csv --label y").exit_code == 0
