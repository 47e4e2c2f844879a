import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import standoff
from standoff._cli import main

# The classes meet at the line x = 2, so a row's distance is |x - 2|.
TRAIN = "x,z,side\n0,0,left\n4,0,right\n"
TEST = "x,z,side\n0.5,1,left\n3,1,right\n1.75,0,right\n,0,left\n"
MEASURE = "measure model.skops test.csv --label side"


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def rows(command):
    return json.loads(run(f"{command} --json").stdout)["rows"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAIN)
    Path("test.csv").write_text(TEST)
    fitted = run("fit knn train.csv --label side -o model.skops")
    assert "2 rows of 2 columns, with 2 classes: 'left', 'right'" in fitted.stdout


def test_json_holds_each_row_with_null_for_infinity():
    found = rows(MEASURE)
    for end in ("lower", "upper"):
        assert [row[end] for row in found[:3]] == pytest.approx([1.5, 1, 0.25], rel=1e-4)
    assert [row["witness_label"] for row in found[:3]] == ["right", "left", "right"]
    assert (found[3]["status"], found[3]["upper"], found[3]["exact"]) == ("fault", None, False)


def test_a_budget_gives_verdicts():
    first, second, *_ = run(f"{MEASURE} --budget 1.2").stdout.splitlines()
    assert first.startswith("Certified accuracy at budget 1.2: 25.0% (1 safe, 2 broken, 1 open)")
    assert second.startswith("  not broken at 1.2: 50.0%")
    report = json.loads(run(f"{MEASURE} --budget 1.2 --json").stdout)
    assert report["robust_accuracy"] == [0.25, 0.5]


def test_the_threat_reaches_the_saved_result():
    done = run(f"{MEASURE} --bounds -1 3.5 --target RIGHT --timeout inf --jobs 1 --seed 3 -o run")
    assert (done.exit_code, done.stderr) == (0, "Saved run\n")
    assert standoff.load("run").threat == standoff.Threat(bounds=(-1, 3.5), target="right")


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ("", {}),
        ("--norm l2 --bounds 0 5", {"norm": "l2", "bounds": (0, 5)}),
        ("--target left", {"target": "left"}),
    ],
)
def test_options_replace_the_keys_of_a_threat_file(options, changed):
    Path("t.toml").write_text('norm = "l1"\ntarget = "RIGHT"\nfrozen = ["Z"]\nbounds.X = [0, inf]')
    run(f"{MEASURE} --threat t.toml {options} -o run")
    threat = standoff.Threat("l1", target="right", frozen=["z"], bounds={"x": (0, None)})
    assert standoff.load("run").threat == replace(threat, **changed)


def test_a_threat_file_is_obeyed():
    Path("t.toml").write_text('increase_only = ["x"]\nscale.x = 0.5')
    found = rows(f"{MEASURE} --threat t.toml")
    assert [row["upper"] for row in found[:2]] == [pytest.approx(3, rel=1e-4), None]


def test_a_threshold_moves_the_labels():
    run("fit logistic train.csv --label side -o model.skops")
    assert [row["label"] for row in rows(MEASURE)[:2]] == ["left", "right"]
    assert [row["label"] for row in rows(f"{MEASURE} --threshold 0.99")[:2]] == ["left", "left"]


def test_check_passes_a_true_result_and_fails_a_false_one():
    run(f"{MEASURE} -o run")
    passed = run("check run model.skops")
    assert passed.exit_code == 0
    assert "3 lower bounds re-proved" in passed.stdout

    result = standoff.load("run")
    standoff.save(replace(result, lower=result.lower * 1.1), "raised")
    Path("train.csv").write_text(TRAIN.replace("4", "5"))
    run("fit knn train.csv --label side -o other.skops")
    for command in ("check raised model.skops", "check run other.skops"):
        failed = run(command)
        assert (failed.exit_code, failed.stdout) == (1, "")
        assert failed.stderr.startswith("Check failed: ")


def test_check_says_how_many_rows_are_proven():
    run(f"{MEASURE} -o run")
    assert "for 3 of 4 rows; 1 has no certificate." in run("check run model.skops").stdout
    result = standoff.load("run")
    standoff.save(replace(result, _origin=replace(result._origin, waiting=np.array([0, 3]))), "run")
    assert "for 3 of 4 rows; 1 was not reached." in run("check run model.skops").stdout


@pytest.mark.parametrize(
    ("content", "label", "code", "message"),
    [
        (TEST, "--label side", 0, "about the rows and labels of mine.csv"),
        (TEST.replace(",", ";").replace("3;", "3.0;"), "--label 3", 0, "rows and labels"),
        (TEST, "", 0, "about the rows and labels of mine.csv"),
        (TEST.replace("3,1", "3,2"), "--label side", 1, "values differ in 1 row, such as row 1"),
        (TEST.replace("\n,0", "\n0,0"), "--label side", 1, "such as row 3"),
        (TEST.replace("0,right", "0,left"), "--label side", 1, "true labels differ in 1 row"),
        (TEST + "2,0,left\n", "--label side", 1, "it has 4 rows of 2 columns, and the file 5"),
    ],
)
def test_check_shows_whether_a_result_is_about_a_file(content, label, code, message):
    run(f"{MEASURE} -o run")
    Path("mine.csv").write_text(content)
    done = run(f"check run model.skops mine.csv {label}")
    assert (done.exit_code, message in done.output) == (code, True)


def test_a_result_with_no_labels_is_not_about_labelled_rows():
    run("measure model.skops test.csv --output run.standoff")
    done = run("check run.standoff model.skops test.csv --label side")
    assert (done.exit_code, "measured without true labels" in done.stderr) == (1, True)


@pytest.mark.parametrize("first", [0, 1])
def test_fit_and_measure_count_libsvm_columns_alike(first):
    Path("train").write_text(f"1 {first}:0 {first + 2}:0\n2 {first + 1}:4\n")
    Path("test").write_text(f"1 {first + 1}:0.5\n")
    run("fit knn train -o model.skops")
    (row,) = rows("measure model.skops test --target 2.0")
    assert (row["label"], row["upper"]) == (1, pytest.approx(1.5, rel=1e-4))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit knn train.csv -o m", "with --label or --labels"),
        ("fit knn train.csv --label side -k 3 -o m", "-k is 3, but there are 2 rows"),
        ("fit knn train.csv --label side -o ./train.csv", "would overwrite the input"),
        ("fit bush train.csv -o m", "forest"),
        (f"{MEASURE} -o model.skops", "would overwrite the input"),
        ("measure absent absent -o nowhere/run", "Cannot write nowhere/run"),
        ("measure absent test.csv", "Cannot read absent"),
        ("measure test.csv model.skops", "not a model that standoff reads"),
        (f"{MEASURE} --labels test.csv", "not both"),
        (f"{MEASURE} --threat absent", "Cannot read absent"),
        (f"{MEASURE} --threat train.csv", "train.csv: It is not TOML"),
        (f"{MEASURE} --threat train.csv -o train.csv", "would overwrite the input"),
        (f"{MEASURE} --norm l3", "no norm 'l3'"),
        (f"{MEASURE} --bounds 1 0", "allows no value"),
        (f"{MEASURE} --budget -1", "budget must be"),
        (f"{MEASURE} --target middle", "'middle'"),
        (f"{MEASURE} --missing 0", "--missing is for XGBoost's own file"),
        (f"{MEASURE} --output logits", "To save the result, give -o"),
        (f"{MEASURE} --trust-pickle", "Drop --trust-pickle"),
        (f"{MEASURE} --sheet 1", "--sheet is for a workbook"),
        (f"{MEASURE} --first-index 1", "--first-index is for LIBSVM"),
        ("fit knn train.csv --label side --sheet 1 -o m", "--sheet is for a workbook"),
        ("harden model.skops train.csv --budget 1 --test-labels y", "needs --test"),
        ("check run model.skops --label side", "--label needs DATA or --train"),
        ("check model.skops model.skops", "not a standoff result"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(command)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (KeyError("k"), 2, "Error: standoff stopped on an unexpected KeyError: 'k'\n"),
    ],
)
def test_an_interruption_leaves_no_traceback(error, code, message, monkeypatch):
    def interrupted(*_):
        raise error

    monkeypatch.setattr("standoff._io.models.load_model", interrupted)
    done = run(MEASURE)
    assert (done.exit_code, done.output) == (code, message)


def test_control_characters_are_spelled_out():
    assert "Cannot read a\\x1b[2Jb" in run(["check", "a\x1b[2Jb", "model.skops"]).stderr


def test_a_warning_is_one_line_on_standard_error():
    done = run("measure model.skops test.csv --json")
    assert done.stderr.startswith("Warning: The model does not use the column 'side'.")
    assert len(json.loads(done.stdout)["rows"]) == 4


def test_demo():
    done = run("demo")
    assert done.exit_code == 0
    assert "500 rows under L2 changes within [0, 1]: 500 exact" in done.stdout
    assert done.stdout.count("read as") == 2
    assert done.stdout.endswith("Check passed: 500 lower bounds re-proved.\n")


def test_version():
    assert run("--version").stdout == f"standoff {version('standoff')}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "standoff", "measure", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: standoff measure" in done.stdout
    assert "numpy" not in done.stderr


def test_names_and_labels_stay_text_in_the_terminal():
    name, label = "[red]=x\x1b]0;t\x07", "[/b]\x1b[2J"
    Path("odd.csv").write_text(f"{name},side\n0,{label}\n4,=1+1\n1,{label}\n5,=1+1\n")
    for command, shown in (
        ("fit knn odd.csv --label side -o odd", "[/b]\\x1b[2J"),
        ("measure odd odd.csv --label side", "[red]=x\\x1b]0;t\\x07"),
        ("measure odd test.csv --label side", "[red]=x\\x1b]0;t\\x07"),
    ):
        printed = CliRunner().invoke(main, command, color=True).output
        assert shown in printed
        assert "\x1b" not in printed
