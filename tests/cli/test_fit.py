import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff._cli import main, recipes, validation
from standoff._cli.validation import confusion_text
from standoff._io.data import read_data
from standoff._io.models import load_model

KINDS = ["knn", "svm", "logistic", "bayes", "tree", "forest"]


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def fit(options, train="train.csv --label -1"):
    done = run(f"fit {options} {train} -o model")
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout, load_model("model")


def accuracy(output):
    return float(re.search(r"accuracy: ([\d.]+)%", output)[1])


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Three classes, which both `size` and `shape` give away."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recipes, "_TREES", 5)
    codes = np.arange(60) % 3
    table = pd.DataFrame(
        {
            "size": np.random.default_rng(0).integers(0, 5, 60) + 10.0 * codes,
            "shape": np.array(["round", "flat", "long"])[codes],
            "colour": ["red", "green"] * 30,
            "kind": np.array(["pea", "leaf", "bean"])[codes],
        }
    )
    table.loc[50, "size"] = table.loc[51, "colour"] = np.nan
    table.to_csv("train.csv", index=False)
    return table


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_from_text_and_missing_values(kind, table):
    output, model = fit(kind)
    assert "60 rows of 3 columns (2 of text), with 3 classes" in output
    assert accuracy(output) > 90
    matrix = np.array([line.split()[1:] for line in output.splitlines()[-3:]], int)
    assert matrix.sum(axis=1).tolist() == [20, 20, 20]
    assert 100 * matrix.trace() / 60 == pytest.approx(accuracy(output), abs=0.05)
    assert model.score(table.drop(columns="kind").assign(colour="new"), table["kind"]) > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_measured_without_a_header(kind, table):
    table.to_csv("train.csv", index=False, header=False, na_rep="?")
    Path("test.csv").write_text("|A comment\n2, round, red, pea.\n12, flat, ?, leaf.\n")
    fit(kind)
    done = run("measure model test.csv --label -1 --json")
    rows = json.loads(done.stdout)["rows"]
    assert [row["label"] for row in rows] == ["pea", "leaf"]
    assert done.stderr == "test.csv: Skipped 1 line above the table.\n"
    assert "fault" not in [row["status"] for row in rows]


@pytest.mark.parametrize("kind", ["knn", "svm", "svm --multiclass all-vs-all", "logistic"])
def test_witnesses_over_text_columns_are_exact_and_obey_the_threat(kind):
    Path("test.csv").write_text("Colour;Shape;Size\nRED;round;2\n;flat;12\n")
    Path("t.toml").write_text('frozen = ["colour"]\ninteger = ["size"]\nbounds.size = [0, 24]')
    _, model = fit(kind)
    assert run("measure model test.csv --threat t.toml --timeout inf -o run").exit_code == 0
    result = standoff.load("run")
    witness = result.witness
    assert result.exact.all()
    assert (model.predict(witness) != ["pea", "leaf"]).all()
    assert witness["colour"].fillna("missing").tolist() == ["red", "missing"]
    assert witness["shape"].isin(["round", "flat", "long"]).all()
    assert witness["size"].isin(range(25)).all()
    assert run("check run model").exit_code == 0


def test_a_table_of_text_alone_is_measured_exactly(table):
    table.drop(columns="size").to_csv("train.csv", index=False)
    Path("test.csv").write_text("shape,colour\nround,?\n")
    fit("bayes", f"train.csv --label {table.columns[-1]}")
    done = run("measure model test.csv --norm l0 --json")
    assert done.stderr == ""
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["label"], row["upper"], row["exact"]) == ("pea", 1, True)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_from_sparse_rows(kind, monkeypatch):
    monkeypatch.setattr("standoff._io.libsvm._MOST_DENSE_CELLS", 0)
    Path("train").write_text("1 1:-2 5:1\n2 3:2 5:1\n" * 10)
    assert accuracy(fit(kind, "train")[0]) == 100


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ("a,u,x\nb,u,y\n", "CategoricalNB"),
        ("1,0,x\n0,1,y\n", "BernoulliNB"),
        ("-1.5,3,x\n2,3,y\n", "GaussianNB"),
    ],
)
def test_naive_bayes_suits_the_data(rows, name):
    Path("train.csv").write_text("p,q,label\n" + rows * 5)
    _, model = fit("bayes", "train.csv --label label")
    assert type(model[-1]).__name__ == name
    if name == "CategoricalNB":
        assert model.predict(pd.DataFrame({"p": ["b"], "q": ["new"]})).tolist() == ["y"]


def test_options_reach_the_model():
    assert len(fit("svm --multiclass all-vs-all")[1][-1].estimators_) == 3
    assert fit("knn -k 3")[1][-1].n_neighbors == 3
    assert fit("tree")[1][-1].criterion == "entropy"


def test_the_validation_split_picks_the_better_candidate(table):
    X, y = table[["size"]].fillna(0), table["kind"].to_numpy()
    candidates = {"guess": DummyClassifier(), "tree": DecisionTreeClassifier()}
    assert validation.Folds(X, y, cells_per_row=1, seed=0).best(candidates) == "tree"


def test_the_score_is_from_rows_that_the_model_has_not_seen():
    # Each row's nearest others have the other label, yet the model recalls every row.
    Path("train.csv").write_text("x,y\n" + "".join(f"{k},{k % 2}\n" for k in range(60)))
    assert accuracy(fit("knn")[0]) < 20


def test_the_seed_decides_the_model():
    first, again, other = (fit(f"svm --seed {seed}")[1][-1].coef_ for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_codes_named_as_text_stay_text_in_later_files():
    Path("train.csv").write_text("zip,y\n007,a\n012,b\n")
    _, model = fit("tree --text zip")
    assert read_data("train.csv", label="y", model=model).X["zip"].tolist() == ["007", "012"]


@pytest.mark.parametrize("kind", KINDS)
def test_tiny_classes(kind):
    Path("train.csv").write_text("x,y\n1,a\n2,a\n8,b\n")
    assert "(2 folds, 2 rows, leaving out 1 class of one row)" in fit(kind)[0]
    Path("train.csv").write_text("x,y\n1,a\n8,b\n")
    assert "too few rows to cross-validate" in fit(kind)[0]


def test_large_data_is_scored_on_a_sample(monkeypatch):
    monkeypatch.setattr(validation, "_MOST_ROWS", 30)
    assert "(5 folds, a sample of 30 rows)" in fit("tree")[0]


def test_the_confusion_matrix_fits_a_terminal():
    names = [letter * 50 for letter in "abc"]
    assert confusion_text(names, names, names).splitlines()[1].split() == ["#1", "#2", "#3"]
    assert confusion_text([1, 1, 2], [7, 7, 2], range(99)).endswith("mistakes:\n  2 of 1 read as 7")


def test_a_column_of_names_is_pointed_out(table, monkeypatch):
    table.assign(colour=[f"id{k}" for k in range(60)]).to_csv("train.csv", index=False)
    assert "'colour' has 60 different values" in run("fit tree train.csv --label -1 -o m").stderr
    monkeypatch.setattr("standoff._io.reading.MOST_CELLS", 1000)
    assert "too many to encode" in run("fit tree train.csv --label -1 -o m").stderr


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ("svm -k 1", "", "--neighbors is for knn, not svm"),
        ("tree --multiclass one-vs-all", "", "--multiclass is for svm, not tree"),
        ("tree", "1,a\n2,a\n", "Every row has the label 'a'"),
        ("tree", "1,a\n2,b\n3,?\n", "Line 4, column 2 ('y') has no label"),
        ("tree", "1,a\ninf,b\n", "row 2 has an infinite value in column 'x'"),
        ("tree --text x", "?,a\n?,b\n", "Column 'x' is empty"),
        ("tree", "".join(f"1,{k}\n" for k in range(1001)), "have 1,001 labels"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_exits_2(options, rows, message):
    Path("train.csv").write_text("x,y\n" + rows)
    done = run(f"fit {options} train.csv --label y -o model")
    assert (done.exit_code, done.stdout, Path("model").exists()) == (2, "", False)
    assert message in done.stderr
