"""Grids on the command line, where image files bring their own."""

from pathlib import Path

import numpy as np
import pytest
import skops.io
from click.testing import CliRunner
from PIL import Image
from sklearn.linear_model import LogisticRegression

import standoff
from standoff._cli import main
from standoff._io.data import read_data

LEVELS = np.random.default_rng(0).integers(10, 246, (12, 3, 3), np.uint8)


def run(options, data="pics"):
    return CliRunner().invoke(main, f"measure model.skops {data} {options}", catch_exceptions=False)


def put(folder, images):
    Path(folder).mkdir()
    for k, image in enumerate(images):
        Image.fromarray(image).save(f"{folder}/{k}.png")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("pics", LEVELS)
    np.save("rows.npy", X := LEVELS.reshape(12, 9) / 255)
    skops.io.dump(fitted := LogisticRegression(C=100).fit(X, X[:, 0] > X[:, 1]), "model.skops")
    return fitted


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (1, 0), (0, 255)])
def test_a_witness_survives_as_an_image_file(model, black, white):
    assert run(f"--pixels {black} {white} -o run.standoff").exit_code == 0
    result = standoff.load("run.standoff")
    assert result.threat.step == abs(white - black) / 255
    assert np.isfinite(result.upper).all()
    levels = np.rint((result.witness - black) / (white - black) * 255)
    put("saved", levels.astype(np.uint8).reshape(-1, 3, 3))
    again = read_data("saved", pixels=(black, white)).X
    np.testing.assert_allclose(again, result.witness, atol=1e-15)
    assert (model.predict(again) != result.label).all()
    assert CliRunner().invoke(main, "check run.standoff model.skops").exit_code == 0


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ("pics", "--pixels 0 1 --budget 8/255", "within [0, 1], in steps of 1/255:"),
        ("pics", "--pixels 0 1 --no-grid", "under L2 changes:"),
        ("pics", "--pixels 0 1 --bounds 0.001 2", "within [0.00392157, 1], in steps of 1/255:"),
        ("pics", "--pixels 0 1 --step 1/510", "L2 changes, in steps of 1/510:"),
        ("pics", "--pixels 0 255 --integer", "L2 changes (all integer):"),
        ("rows.npy", "--threat step.toml", "in steps of 1/255:"),
        ("rows.npy", "--threat whole.toml", "keeps it whole"),
        ("rows.npy", "--threat whole.toml --step 1/255", "in steps of 1/255:"),
        ("rows.npy", "", "under L2 changes:"),
    ],
)
def test_the_summary_states_the_grid(data, options, words):
    Path("step.toml").write_text('step = "1/255"')
    Path("whole.toml").write_text("integer = true")
    printed = run(options, data).output
    assert words in printed
    assert ("fault" in printed) == (words == "keeps it whole")


def test_sixteen_bits_give_a_finer_grid():
    put("deep", LEVELS.astype(np.uint16) * 200)
    printed = run("--pixels 0 1", "deep").output
    assert "in steps of 1/65535:" in printed
    assert "fault" not in printed


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ("rows.npy", "--no-grid", "DATA is no image files"),
        ("pics", "--pixels 0 1 --no-grid --step 0.5", "the threat has a grid"),
        ("pics", "--pixels 0 1 --bounds 0.001 0.002", "hold no value that a pixel can have"),
        ("rows.npy", "--integer --step 0.5", "a step of 1"),
        ("rows.npy", "--step 1/0", "a fraction such as"),
        ("pics", "--pixels 0 1 --budget 0.003 --min-safe 1 --no-label", "--budget"),
    ],
)
def test_refusals(data, options, words):
    refused = run(options, data)
    assert refused.exit_code == 2
    assert words in refused.output
