import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import standoff
from standoff._cli import main, recipes
from standoff._io import table_writers

# The classes meet at x = 2. At a budget of 0.5: two safe rows, then a broken one, a misclassified
# one, and a fault.
TEST = "x,z,side\n0,0,left\n3,1,right\n1.75,0,left\n0,0,right\n,0,left\n"
MEASURE = "measure model.skops test.csv --label side"


def run(options, command=MEASURE):
    return CliRunner().invoke(main, f"{command} {options}", catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text("x,z,side\n0,0,left\n4,0,right\n")
    Path("test.csv").write_text(TEST)
    CliRunner().invoke(main, "fit knn train.csv --label side -o model.skops")


@pytest.mark.parametrize(
    ("share", "code"), [("0.4", 0), ("40%", 0), ("0.41", 1), ("0", 0), ("1", 1)]
)
@pytest.mark.parametrize("strict", ["", "--strict"])
def test_only_proven_rows_count_and_every_row_is_in_the_denominator(share, code, strict):
    done = run(f"--budget 0.5 --min-safe {share} {strict}")
    assert done.exit_code == code
    assert f"Gate {'failed' if code else 'passed'}: 2 of 5 rows are proven safe" in done.stdout


def test_a_failed_gate_still_gives_the_rows_and_the_file():
    done = run("--budget 0.5 --min-safe 0.9 --json -o run")
    gate = {"passed": False, "min_safe": 0.9, "strict": False, "safe": 2, "rows": 5}
    gate |= {"labelled": True, "at_target": 0, "unread": 0, "uncertified": 0, "budget": 0.5}
    gate["interval"] = pytest.approx([0.052745, 0.853367], abs=1e-6)
    assert (done.exit_code, json.loads(done.stdout)["gate"]) == (1, gate)
    assert len(standoff.load("run")) == 5


def test_certificates_are_checked_and_strict_counts_only_those():
    assert run("--budget 0.5 -o run").exit_code == 0
    result = standoff.load("run")
    evidence, lower = result.evidence.copy(), result.lower.copy()
    evidence[0] = "solver"
    standoff.save(replace(result, evidence=evidence), "run")
    lenient = run("--budget 0.5 --min-safe 0.4 -o run")
    assert (lenient.exit_code, "no certificate to check" in lenient.stdout) == (0, True)
    assert run("--budget 0.5 --min-safe 0.4 -o run --strict").exit_code == 1
    lower[2], upper = 0.6, result.upper.copy()
    upper[2] = float("inf")
    standoff.save(replace(result, lower=lower, upper=upper), "run")
    forged = run("--budget 0.5 --min-safe 0.6 -o run --report page.html")
    assert (forged.exit_code, forged.stdout, Path("page.html").exists()) == (1, "", False)
    assert "Row 2 fails: its certificate does not prove" in forged.stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--min-safe 0.9", "Add --budget"),
        ("--budget 1 --strict", "Add --budget and --min-safe"),
        ("--budget 1 --no-label", "--no-label is for the gate"),
        ("--budget 1 --min-safe 0.9 --no-label", "Drop --no-label"),
        *(
            (f"--budget 1 --min-safe {s}", "from 0 to 1")
            for s in ("95", "nan", "-1", "0,9", "101%")
        ),
    ],
)
def test_a_gate_that_makes_no_sense_is_bad_input(options, advice):
    done = run(options)
    assert (done.exit_code, done.stdout) == (2, "")
    assert advice in done.stderr


def test_one_command_gives_the_page_the_table_and_the_verdict():
    done = run("--budget 0.5 --min-safe 0.9 --report page.html --export rows.csv")
    assert done.exit_code == 1
    assert "KNeighborsClassifier" in Path("page.html").read_text("utf-8")
    assert (pd.read_csv("rows.csv").lower > 0.5).tolist() == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("-o rows.xlsx", "use --export"),
        ("-o same --report ./same", "same name"),
        ("--report test.csv", "overwrite the input"),
        ("--export rows.doc", "End its name"),
    ],
)
def test_an_output_that_would_go_wrong_is_refused_first(options, advice):
    done = run(options)
    assert (done.exit_code, done.stdout) == (2, "")
    assert advice in done.stderr


def test_the_gate_needs_labels_or_to_be_told_that_there_are_none():
    unlabelled = "measure model.skops test.csv --budget 0.5 --min-safe 0.6"
    refused = run("", unlabelled)
    assert (refused.exit_code, refused.stdout, "or --no-label" in refused.stderr) == (2, "", True)
    done = run("--no-label", unlabelled)
    assert (done.exit_code, "With no true labels" in done.stdout) == (0, True)


def test_rows_at_the_target_are_left_out_unless_misclassified_or_faults():
    Path("test.csv").write_text(TEST + "0,9,left\n" + "1,0,left\n" * 20)
    done = run("--target left --bounds -5 5 --budget 0.5 --min-safe 0.5")
    assert (done.exit_code, "Gate failed: 1 of 4 rows" in done.stdout) == (1, True)
    assert "have the target label already: 22 rows" in done.stdout
    assert "22 safe only since they have the target" in done.stdout


def test_a_gate_with_no_row_left_fails():
    Path("test.csv").write_text("x,z,side\n0,0,left\n")
    done = run("--target left --budget 0.5 --min-safe 0")
    assert (done.exit_code, "no row is left" in done.stdout) == (1, True)


def test_empty_rows_change_no_verdict_unless_they_may_be_blank_cells():
    Path("test.csv").write_text(TEST.replace("\n", "\n,,\n"))
    done = run("--budget 0.5 --min-safe 0.4")
    assert (done.exit_code, done.stderr) == (0, "test.csv: Skipped 6 empty rows.\n")
    Path("train.csv").write_text("x,side\n0,left\n4,right\n")
    run("--label side -o model.skops", "fit knn train.csv")
    Path("test.csv").write_text("x\n0\n\n4\n")
    done = run("--no-label --budget 0.5 --min-safe 1", "measure model.skops test.csv")
    assert (done.exit_code, "2 of 3 rows" in done.stdout) == (1, True)


@pytest.mark.parametrize(("limit", "needed"), [("_EXCEL_ROWS", 6), ("_EXCEL_COLUMNS", 15)])
def test_an_export_that_excel_cannot_hold_is_refused_before_the_work(limit, needed, monkeypatch):
    monkeypatch.setattr(table_writers, limit, needed - 1)
    done = run("--export rows.xlsx -o run")
    assert (done.exit_code, done.stdout, Path("run").exists()) == (2, "", False)
    assert "Excel allows" in done.stderr
    monkeypatch.setattr(table_writers, limit, needed)
    assert run("--export rows.xlsx").exit_code == 0


def test_the_verdict_is_printed_though_a_file_cannot_be_written(monkeypatch):
    def full(*_, **__):
        raise standoff.StandoffError("The disk is full.")

    monkeypatch.setattr(standoff, "report", full)
    done = run("--budget 0.5 --min-safe 0.4 --report page.html")
    assert (done.exit_code, "Gate passed" in done.stdout) == (2, True)


@pytest.mark.parametrize("options", ["--norm l0 --budget 0.99", "--budget 0"])
def test_a_budget_at_which_nothing_can_change_is_refused(options):
    done = run(f"{options} --min-safe 10%")
    assert done.exit_code == 2
    assert "Nothing can change at --budget" in done.stderr
    assert "Gate passed" not in done.output


def test_a_gate_names_the_columns_that_its_budget_cannot_move():
    Path("rules.toml").write_text('integer = ["z"]')
    done = run("--threat rules.toml --budget 0.5 --min-safe 10%")
    assert done.exit_code == 0
    assert done.stdout.count("cannot move at budget 0.5, as a step costs 1: z") == 1


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("kind", ["logistic", "forest", "mlp", "most_frequent"])
@pytest.mark.parametrize("name", ["yes.csv", "yes.parquet"])
def test_a_column_of_true_and_false_has_the_cost_of_a_bool(name, kind, blank, monkeypatch):
    monkeypatch.setattr(recipes, "_TREES", 5)
    table = pd.DataFrame({"owner": pd.array([True, False] * 20), "job": list("aabb" * 10)})
    table = table.assign(side=np.where(table.owner, "left", "right"))
    table.loc[[0] * blank, "owner"] = pd.NA
    table.to_csv("yes.csv", index=False), table.to_parquet("yes.parquet")
    if kind == "most_frequent":
        steps = (SimpleImputer(strategy=kind), ["owner"]), (OneHotEncoder(), ["job"])
        model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
        model.fit(table[["owner", "job"]].astype({"owner": float}), table.side)
        skops.io.dump(model, "yes.skops")
    else:
        assert run(f"fit {kind} {name} --label side -o yes.skops", "").exit_code == 0
    Path("rules.toml").write_text('norm = "l1"\ncost = 0.2')
    command = f"measure yes.skops {name} --label side --threat rules.toml"
    done = run("--budget 0.3 --min-safe 10% -o run", command)
    assert (done.exit_code, "Gate failed" in done.stdout) == (1, True), done.output
    assert np.allclose(standoff.load("run").upper[1:], 0.2)
    assert run(f"run yes.skops {name} --label side", "check").exit_code == 0
