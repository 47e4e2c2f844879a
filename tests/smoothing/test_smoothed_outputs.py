"""Wherever a statistical bound goes, it is called that, and never a proof."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import standoff
from standoff._cli import main

# The classes meet at x = 0. At a budget of 0.5: two safe rows, an open one and a misclassified one.
X = pd.DataFrame({"x": [-2.0, 2.0, 0.2, 2.0], "z": [0.0, 0.0, 0.0, 1.0]})
Y = ["left", "right", "right", "left"]
MODEL = LogisticRegression().fit(X[:2], Y[:2])
MEASURE = "measure model.skops test.csv --label side --queries 1000 --budget 0.5"


def run(options, command=MEASURE):
    return CliRunner().invoke(main, f"{command} {options}", catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(MODEL, "model.skops")
    X.assign(side=Y).to_csv("test.csv", index=False)


@pytest.fixture(scope="module")
def result():
    return standoff.measure(standoff.smooth(MODEL, {"x": 0.5, "z": 1}), X, Y, queries=1000)


def page(result, **options):
    standoff.report(result, "page.html", **options)
    body = Path("page.html").read_text().split("<body>")[1]
    return " ".join(re.sub('src(set)?="[^"]*"', "", body).split())


@pytest.mark.parametrize("budget", [None, 0.5])
def test_no_summary_or_page_says_proven(result, budget):
    for text in (repr(result), page(result, budget=budget)):
        assert "statistical" in text
        assert "smoothed" in text
        assert "0.001" in text
        assert not re.search("prove[nd]|solver|with a certificate", text, re.I)


def test_the_plot_does_not_either(result):
    from matplotlib.figure import Figure

    labels = result.plot(Figure().add_subplot()).get_legend_handles_labels()[1]
    assert labels == ["open", "not misclassified", "statistically safe (smoothed model)"]


def test_beside_proofs_each_run_keeps_its_own_words(result):
    proven = replace(result, smoothing=None, evidence=np.full(4, "certificate", object))
    text = page(proven, compare=result, budget=0.5)
    assert "(50.0%) are proven safe against" in text
    assert "(50.0%) are statistically safe" in text
    assert "Proven safe at 0.5</th><td><strong>50.0%</strong></td><td>n/a" in text
    assert "Statistically safe at 0.5</th><td>n/a" in text
    assert "harder to break" not in text


def test_files_keep_the_kind_of_evidence(result):
    standoff.save(result, "run")
    loaded = standoff.load("run")
    assert loaded.smoothing == result.smoothing
    assert repr(loaded) == repr(result)
    standoff.save(result, "rows.csv")
    line = pd.read_csv("rows.csv").loc[0, ["evidence", "smoothed_with", "failure_probability"]]
    assert line.tolist() == ["statistical", "a sigma by column", 0.001]
    for forged in (
        replace(result, smoothing=None),
        replace(result, evidence=np.full(4, "solver", object)),
        replace(result, lower=np.full(4, np.inf)),
        replace(result, smoothing=replace(result.smoothing, failure_probability=0.0)),
    ):
        standoff.save(forged, "run")
        with pytest.raises(standoff.StandoffError):
            standoff.load("run")


def test_the_gate_counts_statistical_bounds_only_when_asked():
    done = run("--smooth 0.5 --min-safe 0.5")
    assert done.exit_code == 1
    assert "0 of 4 rows are proven safe" in done.stdout
    assert "only a statistical bound (see --statistical): 2 rows" in done.stdout
    done = run("--smooth 0.5 --min-safe 0.5 --statistical")
    assert done.exit_code == 0
    assert "2 of 4 rows are statistically safe" in done.stdout
    assert "proven" not in done.stdout
    assert run("--smooth 0.5 --min-safe 0.51 --statistical").exit_code == 1


def test_json_and_check():
    done = run("--smooth 1/2 --failure-probability 0.01 --threshold 0.6 --min-safe 0 --json -o run")
    told = json.loads(done.stdout)
    assert "robust_accuracy" not in told
    assert told["statistical_robust_accuracy"] == [0.5, 0.5]  # the threshold moves the third row
    assert told["smoothing"]["failure_probability"] == 0.01
    assert (told["gate"]["safe"], told["gate"]["statistical"]) == (0, 2)
    done = run("test.csv --label side", "check run model.skops")
    assert done.exit_code == 0
    assert "That is no proof" in done.stdout
    assert run("--strict", "check run model.skops").exit_code == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--min-safe 0.5 --statistical", "needs --smooth"),
        ("--failure-probability 0.01", "needs --smooth"),
        ("--smooth 0.5 --statistical", "is for the gate"),
        ("--smooth 0.5 --min-safe 0.5 --statistical --strict", "would do nothing"),
        ("--smooth 0", "sigma must"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    done = run(options)
    assert done.exit_code == 2
    assert message in done.stderr
