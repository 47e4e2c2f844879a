"""`standoff inspect`, from files to a draft that `standoff measure` takes."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from PIL import Image
from sklearn.linear_model import Ridge, RidgeClassifier

from standoff._cli import main

INSPECT = "inspect model.skops rows.csv --label y"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.integers(18, 90, 40), 'net "pay" #': random.random(40) * 1e5})
    X.assign(y=(X.age > 50) * 1).to_csv("rows.csv", index=False)
    skops.io.dump(RidgeClassifier().fit(X, (X.age > 50) * 1), "model.skops")
    return X


def run(command, code=0):
    done = CliRunner().invoke(main, shlex.split(command))
    assert done.exit_code == code, done.output
    return done


def test_the_draft_goes_to_measure():
    done = run(f"{INSPECT} --norm l1 -o rules.toml")
    assert done.stdout.startswith("Under L1 changes: exact\n")
    assert "Other norms: exact under l2, linf, l0." in done.stdout
    # A CSV file has no types, so its whole numbers are a guess.
    assert '#   "age",' in Path("rules.toml").read_text()
    measured = run("measure model.skops rows.csv --label y --threat rules.toml")
    assert "40 rows under scaled L1 changes" in measured.stdout


def test_json_is_all_that_is_printed():
    found = json.loads(run(f"{INSPECT} --json --output rules.toml").stdout)
    assert (found["answer"], found["norms"]["l0"], found["notes"]) == ("exact", "exact", [])
    assert [step["kind"] for step in found["steps"]] == ["RidgeClassifier"]
    assert Path("rules.toml").exists()


def test_edited_rules_and_inputs_are_never_lost():
    Path("rules.toml").write_text(rules := 'frozen = ["age"]')
    assert "--force" in run(f"{INSPECT} -o rules.toml", 2).stderr
    for name in ("rules.toml", "rows.csv", "model.skops"):
        done = run(f"{INSPECT} --threat rules.toml -o {name} --force", 2)
        assert "would overwrite the input" in done.stderr
    assert Path("rules.toml").read_text() == rules
    assert "--force needs -o" in run(f"{INSPECT} --force", 2).stderr
    assert "Cannot write" in run(f"{INSPECT} -o nowhere/rules.toml", 2).stderr
    run(f"{INSPECT} -o rules.toml --force")
    assert "scale.age" in Path("rules.toml").read_text()


def test_the_options_of_measure_change_the_answer(files):
    assert ": statistical" in run(f"{INSPECT} --smooth 0.5").stdout
    assert "a function" in run("inspect cat rows.csv --label y --program").stdout
    skops.io.dump(Ridge().fit(files, files.age), "model.skops")
    assert "is a regressor" in run(INSPECT, 2).stderr
    assert ": exact" in run(f"{INSPECT} --tolerance 10%").stdout


def test_columns_of_ids_and_groups_stay_out_of_the_draft():
    pd.read_csv("rows.csv").assign(key=range(40), team=[1, 2] * 20).to_csv("rows.csv", index=False)
    assert "scaled L2" in run(f"{INSPECT} --id key --by team --scale std -o rules.toml").stdout
    assert list(tomllib.loads(Path("rules.toml").read_text())["scale"]) == ["age", 'net "pay" #']


def test_a_folder_of_images():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)
    Path("images").mkdir()
    for k, image in enumerate(pixels):
        Image.fromarray(image).save(f"images/{k}.png")
    skops.io.dump(RidgeClassifier().fit(pixels.reshape(6, -1) / 255, [0, 1] * 3), "model.skops")
    run("inspect model.skops images --pixels 0 1 -o rules.toml")
    assert "look like images" in Path("rules.toml").read_text()
    run("inspect model.skops images --pixels 0 1 --threat rules.toml")
