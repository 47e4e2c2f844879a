"""IDs, groups, and the summary that leads with the answer."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression

import standoff

MEASURE = "measure old.skops test.csv --label paid --id who --by town"


@pytest.mark.parametrize("seed", range(4))
def test_each_groups_figures_are_those_of_its_rows_alone(seed, model_at):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(size=300).round(1) + 0.05, "z": 0.0})
    y = np.where(X.x + random.normal(size=300) / 3 > 0, "yes", "no")
    town = np.array([*random.choice(["a", "b", "c", None], 299), "alone"], object)
    result = standoff.measure(model_at(0), X, y, by={"town": town})
    table = result.by_group(0.5)
    assert len(table) == 7
    for (by, group), line in table.iterrows():
        rows = pd.isna(town) if pd.isna(group) else (y if by == "class" else town) == group
        safe = int(np.sum((abs(X.x) > 0.5) & ((X.x > 0) == (y == "yes")) & rows))
        assert (line.rows, line.safe, line.broken) == (rows.sum(), safe, rows.sum() - safe)
        assert [line.low, line.high] == pytest.approx(
            stats.binomtest(safe, int(rows.sum())).proportion_ci(), abs=1e-9
        )
        assert line.median_lower == pytest.approx(np.median(abs(X.x[rows])))


def test_the_summary_leads_with_the_answer(model_at, people):
    X, model = people[["x", "z"]], model_at(0)
    first, *rest = repr(standoff.measure(model, X, people.paid, budget=1)).splitlines()
    assert first == (
        "Certified accuracy at budget 1: 62.5% (5 safe, 3 broken, 0 open), "
        "95% interval 24.4% to 91.5%"
    )
    assert "median" not in "".join(rest)
    assert [line.split()[:5] for line in rest[-2:]] == [
        ["no", "4", "0", "1", "0"],
        ["yes", "4", "1", "2", "0"],
    ]
    assert repr(standoff.measure(model, X)).startswith(
        "Median size of the least flip: at least 1.7"
    )


def test_rows_at_the_target_make_no_group_look_safe(model_at, people):
    threat = standoff.Threat(target="no")
    X, by = people[["x", "z"]], people.town
    table = standoff.measure(model_at(0), X, people.paid, threat=threat, by=by).by_group(1)
    assert table[["rows", "safe"]].to_dict("index") == {
        ("class", "yes"): {"rows": 4, "safe": 2},
        ("town", "Ayr"): {"rows": 1, "safe": 1},
        ("town", "Bath"): {"rows": 2, "safe": 1},
        ("town", "Cork"): {"rows": 1, "safe": 0},
    }


def test_a_regressor_has_classes_only_with_a_threshold(people):
    X = people[["x", "z"]]
    model = LinearRegression().fit(X, X.x)
    assert standoff.measure(model, X, X.x, tolerance=1).by_group(0.5).empty
    table = standoff.measure(model, X, X.x, threshold=1.0, by="z").by_group(0.5)
    assert table.rows.to_dict() == {
        ("class", "under 1"): 6,
        ("class", "1 or more"): 2,
        ("z", 0): 4,
        ("z", 1): 4,
    }


def test_of_thousands_of_groups_the_summary_shows_the_weakest(model_at):
    X = pd.DataFrame({"x": np.arange(1, 5001.0)[::-1], "z": 0.0})
    result = standoff.measure(model_at(0), X, by=np.arange(5000), budget=2.5)
    assert len(result.by_group()) == 5001
    *_, first, second = repr(result).splitlines()[:-11]
    assert {first.split()[0], second.split()[0]} == {"4998", "4999"}
    assert repr(result).endswith("and 4,988 more, none of them weaker")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ids": list("ABCDEFGA")}, "The ID 'A' names the rows 0, 7"),
        ({"ids": [*"ABCDEFG", None]}, "blank in 1 row, such as row 7"),
        ({"ids": [*"ABCDEFG", ""]}, "blank in 1 row"),
        ({"ids": list("AB")}, "one value for each of its 8 rows"),
        ({"by": "zz"}, "Did you mean 'z'"),
        ({"by": pd.Series(range(8))[::-1]}, "another index than X"),
        ({"by": 3}, "one value for each"),
    ],
)
def test_names_that_could_mislead_are_refused(options, cause, model_at, people):
    with pytest.raises(standoff.StandoffError, match=cause):
        standoff.measure(model_at(0), people[["x", "z"]], **options)


def test_a_frames_index_names_the_rows(model_at, people):
    X = people.set_index("who")[["x", "z"]]
    X.loc["C", "x"] = np.nan
    result = standoff.measure(model_at(0), X, alternatives=1)
    assert "1 fault, such as row C" in repr(result)
    assert repr(result.alternatives).startswith("row A")
    assert [row["id"] for row in json.loads(result.to_json())["rows"]] == list("ABCDEFGH")


@pytest.mark.parametrize("name", ["test.csv", "test.xlsx", "test.parquet"])
@pytest.mark.parametrize(
    "ids", [list("ABCDEFGH"), [f"00{k}" for k in range(8)], [*range(9, 1, -1)]]
)
def test_ids_and_groups_reach_every_output(name, ids, run, people):
    people = people.assign(who=ids)
    people.loc[0, "town"], people.loc[1, "town"] = "Ayr", " AYR "
    getattr(people, f"to_{name[5:].replace('xlsx', 'excel')}")(name, index=False)
    done = run(f"{MEASURE.replace('test.csv', name)} --by z --json -o run --export rows.parquet")
    assert (done.exit_code, "does not use" in done.stderr) == (0, False)
    rows, saved = json.loads(done.stdout)["rows"], standoff.load("run")
    assert [row["id"] for row in rows] == saved.to_frame().index.tolist() == ids
    assert rows[1]["groups"] == {"town": "Ayr", "z": 1}
    table = pd.read_parquet("rows.parquet")
    assert (table.who.tolist(), table.result_z.tolist()) == (ids, [0, 1] * 4)
    assert saved.by_group(1).loc["town"].rows.tolist() == [3, 4, 1]


def test_a_model_with_no_names_is_given_only_the_columns_that_its_width_calls_for(run, people):
    model = LogisticRegression().fit(people[["x", "z"]].to_numpy(), people.paid)
    skops.io.dump(model, "old.skops")
    assert run(f"{MEASURE} -o outside").exit_code == 0
    people.drop(columns="town").to_csv("test.csv", index=False)
    assert run(f"{MEASURE.replace('town', 'z')} -o inside").exit_code == 0
    for name in ("outside", "inside"):
        np.testing.assert_array_equal(standoff.load(name).X, people[["x", "z"]])
    assert run("check inside old.skops --data test.csv").exit_code == 0


def test_fit_leaves_the_ids_out_and_texts_have_them_too(run):
    lines = [
        f"a-rather-long-name-{k},{'win cash' if k % 2 else 'hi you'},{k % 2}" for k in range(9)
    ]
    Path("mail.csv").write_text("\n".join(["key,note,kind", *lines]))
    assert run("fit spam mail.csv --label kind --id key -o filter.skops").exit_code == 0
    done = run("measure filter.skops mail.csv --label kind --id key --by kind --json")
    row = json.loads(done.stdout)["rows"][1]
    assert (row["id"], row["groups"], row["label"]) == ("a-rather-long-name-1", {"kind": 1}, 1)
    assert len(row["changed"]) == row["upper"]
    assert row["changed"][0] | {"to": ""} == {"start": 8, "end": 8, "from": "", "to": ""}


def test_a_checkpoint_takes_the_names_of_the_latest_run(run):
    run("measure old.skops test.csv --label paid --budget 1 --min-safe 0 -o run")
    assert standoff.load("run")._gate is not None
    run(f"{MEASURE} --budget 1 -o run")
    saved = standoff.load("run")
    assert (saved.index[0], list(saved.groups), saved._gate) == ("A", ["town"], None)


@pytest.mark.parametrize(
    ("column", "value", "what"),
    [
        ("x", 9, "values"),
        ("paid", "yes", "true labels"),
        ("who", "Z", "IDs"),
        ("town", "X", "groups"),
    ],
)
def test_check_confirms_the_data_by_the_runs_own_columns(column, value, what, run, people):
    run(f"{MEASURE} -o run")
    done = run("check run old.skops --data test.csv")
    assert "about the rows, IDs, groups and labels of test.csv" in done.stdout
    people.loc[2, column] = value
    people.to_csv("test.csv", index=False)
    done = run("check run old.skops --data test.csv")
    assert (done.exit_code, f"the {what}" in done.stderr, "row C" in done.stderr) == (1, True, True)


def test_check_does_not_pass_data_whose_labels_it_cannot_find(run, people, model_at):
    standoff.save(standoff.measure(model_at(0), people[["x", "z"]], people.paid), "run")
    done = run("check run old.skops --data test.csv")
    assert (done.exit_code, "with --label" in done.stderr) == (2, True)
    assert run("check run old.skops --data test.csv --label paid").exit_code == 0
