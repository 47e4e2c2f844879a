import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import standoff
from standoff._cli import main

# The classes meet at x = 2. At a budget of 0.5: two safe rows, then a broken one, a misclassified
# one, and a fault.
TEST = "x,z,side\n0,0,left\n3,1,right\n1.75,0,left\n0,0,right\n,0,left\n"
MEASURE = "measure model.skops test.csv --label side"


def run(options):
    return CliRunner().invoke(main, f"{MEASURE} {options}", catch_exceptions=False)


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
    assert (done.exit_code, json.loads(done.stdout)["gate"]) == (1, gate)
    assert len(standoff.load("run")) == 5


def test_strict_counts_only_what_is_proved_again():
    assert run("--budget 0.5 -o run").exit_code == 0
    result = standoff.load("run")
    evidence, lower = result.evidence.copy(), result.lower.copy()
    evidence[0] = "solver"
    standoff.save(replace(result, evidence=evidence), "run")
    assert run("--budget 0.5 --min-safe 0.4 -o run").exit_code == 0
    assert run("--budget 0.5 --min-safe 0.4 -o run --strict").exit_code == 1
    lower[2], upper = 0.6, result.upper.copy()
    upper[2] = float("inf")
    standoff.save(replace(result, lower=lower, upper=upper), "run")
    forged = run("--budget 0.5 --min-safe 0.6 -o run --strict")
    assert forged.exit_code == 1
    assert "Row 2 fails: its certificate does not prove" in forged.stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--min-safe 0.9", "Add --budget"),
        ("--budget 1 --strict", "Add --budget and --min-safe"),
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
