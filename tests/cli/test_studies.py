import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from standoff._cli import main
from standoff._io.export import export_rows
from tests.studies.cases import brittle, messages

FILES = "model.skops train.csv"


def run(command, code=0):
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def figures(command):
    return json.loads(run(f"{command} --label kind --json").stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train", "valid", "test"]):
        X, y = brittle(100, seed)
        table = pd.DataFrame(X, columns=["a", "b"]).assign(kind=y)
        table.to_csv(f"{name}.csv", index=False)
    table[["a", "b"]][:2].to_csv("rows.csv", index=False)
    run("fit logistic train.csv --label kind -o model.skops")


def test_poison_is_saved_and_checked():
    run("fit knn train.csv --label kind -k 5 -o model.skops")
    rows = figures(f"poison {FILES} rows.csv -o run")["rows"]
    assert [(row["lower"], row["upper"]) for row in rows] == [(3, 3), (3, 3)]
    assert "2 lower bounds" in run("check run model.skops --train train.csv --label kind").stdout
    assert "--train" in run("check run model.skops", 2).stderr
    assert "2 safe" in run(f"poison {FILES} rows.csv --label kind --budget 2").stdout


def test_degraded_rows_can_be_fitted_and_sanitized():
    found = figures(f"degrade {FILES} valid.csv --fraction 0.2 --refits 12 -o added.csv")
    assert found["accuracy_after"] < found["accuracy_before"]
    added = pd.read_csv("added.csv")
    assert (list(added), len(added)) == (["a", "b", "kind"], 20)
    pd.concat([pd.read_csv("train.csv"), added]).to_csv("train.csv", index=False)
    cured = figures(f"sanitize {FILES} test.csv -o clean.skops")
    assert sum(row >= 100 for row in cured["suspect"]) >= 15
    run("measure clean.skops rows.csv")


def test_harden_prints_three_accuracies_before_and_after():
    command = f"harden {FILES} --norm linf --budget 0.2 --rounds 3"
    found = figures(f"{command} --test test.csv -o hard.skops")
    assert found["after"]["proven"] > found["before"]["proven"] + 0.3
    again = figures("measure hard.skops test.csv --norm linf --budget 0.2")
    assert again["robust_accuracy"] == [found["after"]["proven"], found["after"]["attacked"]]
    words = run(f"{command} --label kind --valid valid.csv").stdout.split()
    assert {"clean", "proven", "attacked", "before", "after"} <= set(words)


def test_texts():
    texts, labels = messages(60)
    pd.DataFrame({"kind": labels, "text": texts}).to_csv("train.csv", index=False)
    Path("one.txt").write_text(texts[1] + "\n")
    run("fit spam train.csv --label kind -o model.skops")
    (row,) = figures(f"poison {FILES} one.txt --plant spam --length 10")["rows"]
    assert 1 < row["lower"] == row["upper"]
    run(f"degrade {FILES} train.csv --label kind --fraction 0.05 --refits 2 -o added.csv")
    assert list(pd.read_csv("added.csv")) == ["text", "kind"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"degrade {FILES} valid.csv --label kind --fraction 3", "from 0 to 1"),
        (f"sanitize {FILES} valid.csv --label kind -o train.csv", "overwrite the input"),
        ("harden model.skops rows.csv --budget 1", "needs labels"),
        (f"poison {FILES} rows.csv --label kind --plant 9", "9"),
    ],
)
def test_bad_input(command, cause):
    assert cause in run(command, 2).stderr


def test_added_texts_are_no_formulas():
    export_rows(["=1+1", "-2", "@a"], ["+x", "b", "c"], "kind", "added.csv")
    assert Path("added.csv").read_text().split() == ["text,kind", "'=1+1,'+x", "-2,b", "'@a,c"]
