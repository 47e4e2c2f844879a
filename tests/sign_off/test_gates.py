"""The gate by class and group, on a stated scale, and against a baseline."""

import json
from pathlib import Path

import pytest
import skops.io
from sklearn.linear_model import LinearRegression

import standoff

GATE = "measure old.skops test.csv --label paid --id who --budget 1"
NEW = GATE.replace("old.", "new.")


@pytest.mark.parametrize(
    ("options", "failing"),
    [
        ("--min-safe-each 50%", []),
        ("--min-safe 60% --min-safe-each 51%", ["yes"]),
        ("--min-safe-each 50% --by town", ["Cork"]),
        ("--min-safe-each 75% --by town", ["Cork", "Bath", "yes"]),
    ],
)
def test_each_class_and_group_must_pass(options, failing, run):
    done = run(f"{GATE} {options} --json")
    gate = json.loads(done.stdout)["gate"]
    assert [line["group"] for line in gate["failing_groups"]][:1] == failing[:1]
    assert {line["group"] for line in gate["failing_groups"]} == set(failing)
    assert (done.exit_code, gate["passed"]) == (int(bool(failing)), not failing)


def test_a_failure_names_the_class_and_is_kept_in_the_file(run):
    done = run(f"{GATE} --min-safe 60% --min-safe-each 60% -o run")
    assert (
        "Gate failed: class yes: 2 of 4 are safe (50.0%, 95% interval 6.7% to 93.3%)" in done.stdout
    )
    assert "Passed: 5 of 8 rows are proven safe" in done.stdout
    assert json.loads(standoff.load("run").to_json())["gate"]["passed"] is False


def test_rows_with_a_blank_group_are_gated_too(run, people):
    people.assign(town=["Ayr", "Ayr", ""] + ["Ayr"] * 5).to_csv("test.csv", index=False)
    done = run(f"{GATE} --by town --min-safe-each 10%")
    assert (done.exit_code, "town (blank): 0 of 1" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("threat", "options", "code"),
    [
        ("", "", 2),
        ("", "--norm linf", 2),
        ("scale = 1", "", 0),
        ('scale = "std"', "", 0),
        ("", "--scale 1", 0),
        ("", "--scale STD", 0),
        ('frozen = ["z"]', "", 0),
        ("", "--bounds -5000 5000", 2),
        ("scale.z = 1", "", 0),
        ("scale.z = 300", "", 0),
        ("", "--norm l0", 0),
    ],
)
def test_columns_of_very_different_spreads_need_a_scale(threat, options, code, run, people):
    people.assign(z=people.z * 1000).to_csv("test.csv", index=False)
    Path("rules.toml").write_text(threat or 'norm = "l2"')
    done = run(f"{GATE} --min-safe 0 --threat rules.toml {options}")
    assert done.exit_code == code
    assert ("'z' spans 1,000, and 'x' only 7" in done.stderr) == bool(code)
    assert run(f"{GATE} --threat rules.toml {options}").exit_code == 0


@pytest.mark.parametrize(("drop", "code"), [("12.5%", 0), ("0.125", 0), ("12.4%", 1), (None, 1)])
def test_the_safe_share_may_fall_only_so_far(drop, code, run, people):
    run(f"{GATE} -o base")
    people[::-1].to_csv("test.csv", index=False)
    most = f"--max-drop {drop}" if drop else ""
    done = run(f"{NEW} --baseline base {most} -o run")
    assert (done.exit_code, "from 62.5% (5 of 8) to 50.0% (4 of 8)" in done.stdout) == (code, True)
    assert run(f"compare base run --max-drop {drop or 0}").exit_code == code


def test_new_rows_cannot_hide_a_drop(run, people):
    run(f"{GATE} -o base")
    with open("test.csv", "a") as table:
        table.writelines(f"N{k},9,0,Ayr,yes\n" for k in range(50))
    assert run(f"{NEW} --baseline base --max-drop 5%").exit_code == 1


@pytest.mark.parametrize(
    ("old", "change", "new", "cause"),
    [
        ("", lambda rows: rows.drop(5), "", "lacks 1 row of the baseline, such as 'F'"),
        ("", lambda rows: rows.assign(x=rows.x * 2), "", "other values or true labels in 8 rows"),
        ("", lambda rows: rows.assign(who=rows.who + "2"), "", "no row in common"),
        ("", lambda rows: rows.assign(who="A"), "", "The ID 'A' names the rows"),
        ("--norm l1", lambda rows: rows, "", "they differ in norm"),
        ("--bounds -9 9", lambda rows: rows, "", "they differ in bounds"),
        ("", lambda rows: rows, "--max-drop 2", "such as 0.02 or 2%"),
        ("", lambda rows: rows, "--max-drop 1", "such as 0.02 or 2%"),
        ("", lambda rows: rows, "-o base", "overwrite the input"),
    ],
)
def test_a_baseline_that_cannot_be_compared_is_refused(old, change, new, cause, run, people):
    run(f"{GATE} {old} -o base")
    change(people).to_csv("test.csv", index=False)
    done = run(f"{NEW} --baseline base {new}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_scale_for_some_columns_does_not_excuse_a_wide_one(run, people):
    people.assign(z=people.z * 1000).to_csv("test.csv", index=False)
    Path("rules.toml").write_text("scale.x = 2")
    done = run(f"{GATE} --min-safe 0 --threat rules.toml")
    assert (done.exit_code, "needs a scale for 'z' too" in done.stderr) == (2, True)
    Path("rules.toml").write_text(f"scale.x = 2\n{done.stderr.splitlines()[-1]}")
    assert run(f"{GATE} --min-safe 0 --threat rules.toml --markdown a.md").exit_code == 0
    assert "costs 1: `x` 2, `z` 250." in Path("a.md").read_text()


@pytest.mark.parametrize(
    ("weak", "strong", "options", "code"),
    [
        ("1.10", "1.1", "", 1),
        ("01", "1", "", 1),
        ("TRUE", "1", "", 1),
        ("a", "A", "--text town", 1),
        ("1.0", "1", "--text town", 1),
        ("a", "A", "", 0),
        ("Ayr.", "ayr", "", 0),
        ("1.0", "1", "", 0),
    ],
)
def test_a_weak_group_does_not_vanish_into_one_spelled_alike(
    weak, strong, options, code, run, people
):
    people.assign(town=[strong] * 2 + [weak] + [strong] * 5).to_csv("test.csv", index=False)
    done = run(f"{GATE} --by town --min-safe-each 10% {options}")
    assert (done.exit_code, "taken for one group" in done.stderr) == (code, not code)


def test_runs_at_two_budgets_are_compared_only_at_a_stated_one(run):
    run(f"{GATE} -o base")
    run(f"{NEW} --budget 0.01 -o run")
    assert "Give the budget" in run("compare base run --max-drop 0").stderr
    assert run("compare base run --max-drop 0 --budget 1").exit_code == 1


def test_rows_that_gain_the_target_label_stay_in_the_baselines_total(run, people, model_at):
    people.drop(columns="paid").to_csv("test.csv", index=False)
    skops.io.dump(model_at(-2.5), "lax.skops")
    aimed = "test.csv --id who --budget 1 --target yes"
    run(f"measure old.skops {aimed} -o base")
    done = run(f"measure lax.skops {aimed} --no-label --baseline base --max-drop 50% -o run")
    assert (done.exit_code, "from 80.0% (4 of 5) to 20.0% (1 of 5)" in done.stdout) == (1, True)
    assert list(standoff.compare(*map(standoff.load, ("base", "run"))).weaker) == list("BCDH")


def test_naming_the_labels_again_does_not_skip_the_ids(run, people):
    run(f"{GATE} -o base")
    people.assign(who=people.who[::-1].to_numpy()).to_csv("test.csv", index=False)
    done = run("check base old.skops test.csv --label paid")
    assert (done.exit_code, "the IDs differ" in done.stderr) == (1, True)


def test_a_regressor_with_a_tolerance_has_nothing_to_gate_each_of(run, people):
    skops.io.dump(LinearRegression().fit(people[["x"]], people.z), "line.skops")
    done = run("measure line.skops test.csv --label z --tolerance 1 --budget 1 --min-safe-each 0")
    assert (done.exit_code, "needs groups" in done.stderr) == (2, True)
