from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import standoff
from standoff import StandoffError, Threat


@pytest.fixture
def measured(model_at, people):
    def measure(edge, rows=None, **options):
        rows = people.set_index("who") if rows is None else rows
        return standoff.measure(model_at(edge), rows[["x", "z"]], rows.paid, **options)

    return measure


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("budget", [None, 0.7])
def test_the_weaker_rows_are_those_whose_distance_fell(seed, budget, measured):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": random.normal(size=80), "z": 0.0}, [f"r{k}" for k in range(80)])
    rows["paid"] = np.where(rows.x + random.normal(size=80) / 4 > 0, "yes", "no")
    old, new = rows.sample(70, random_state=seed), rows.sample(70, random_state=seed + 9)
    found = standoff.compare(measured(0, old, budget=budget), measured(0.3, new, budget=budget))
    both = new[new.index.isin(old.index)]
    was, now = (
        ((both.x - edge) * np.where(both.paid == "yes", 1, -1)).clip(0) for edge in (0, 0.3)
    )
    was, now = (was, now) if budget is None else (was > budget, now > budget)
    assert found.weaker.tolist() == both.index[now < was].tolist()
    assert found.stronger.tolist() == both.index[now > was].tolist()
    assert set(found.only_old) == set(old.index) - set(new.index)
    assert set(found.only_new) == set(new.index) - set(old.index)
    assert found.drop == (budget and pytest.approx(was.mean() - now.mean()))
    assert found.by_group().weaker.sum() == (found.to_frame().change == "weaker").sum()


def test_the_summary_lists_the_weaker_rows(measured, people):
    new = measured(0.4, by=people.town.to_numpy())
    first, *rest = repr(standoff.compare(measured(0), new, budget=1)).splitlines()
    assert first.startswith("Certified accuracy at budget 1: from 62.5% (95% interval 24.4% to")
    assert first.endswith("1 row became weaker, 0 stronger")
    assert rest[-1].split()[:3] == ["F", "safe", "broken"]


def test_rows_with_no_ids_must_hold_the_same_values(measured, people):
    plain = measured(0, people)
    assert standoff.compare(plain, measured(0.5), budget=1).weaker.tolist() == ["F"]
    assert standoff.compare(plain, measured(0.5, people[:6]), budget=1).only_old.tolist() == [6, 7]
    with pytest.raises(StandoffError, match="other rows, or another order"):
        standoff.compare(plain, measured(0.5, people[::-1].reset_index(drop=True)))


def test_repeated_names_match_only_in_the_same_order(measured, people):
    rows = people.set_index("town")
    assert len(standoff.compare(measured(0, rows), measured(0.5, rows))) == 8
    with pytest.raises(StandoffError, match="several rows named 'Ayr', 'Bath'"):
        standoff.compare(measured(0, rows), measured(0.5, rows[::-1]))


def test_a_row_whose_values_changed_is_named(measured, people):
    rows = people.set_index("who")
    rows.loc["B", "x"] = -0.1
    found = standoff.compare(measured(0), measured(0, rows))
    assert found.altered.tolist() == found.weaker.tolist() == ["B"]
    assert "1 with other values or another true label than before, such as row B" in repr(found)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Threat(), Threat(scale=1)),
        (Threat(frozen=["z"]), Threat(frozen=[1])),
        (Threat(frozen=["z"]), Threat(only=["x"])),
        (Threat(bounds=(-9, 9)), Threat(bounds={"z": (-9, 9), "x": (-9, 9)})),
        (Threat(scale="std"), Threat(scale="std")),
    ],
)
def test_the_spelling_of_a_threat_does_not_count(old, new, measured, people):
    shuffled = people.set_index("who")[::-1]
    found = standoff.compare(measured(0, threat=old), measured(0, shuffled, threat=new))
    assert (len(found), len(found.weaker)) == (8, 0)


@pytest.mark.parametrize(
    "rule",
    [
        {"norm": "l1"},
        {"frozen": ["z"]},
        {"scale": 2},
        {"scale": "relative"},
        {"target": "no"},
        {"integer": ["z"]},
        {"increase_only": ["x"]},
        {"max_changes": 1},
        {"rules": ["x <= z + 9"]},
        {"allowed": {"z": [0, 1]}},
        {"bounds": {"x": (-9, None)}},
    ],
)
def test_runs_under_different_threats_are_refused(rule, measured):
    with pytest.raises(StandoffError, match=f"they differ in .*{next(iter(rule))}"):
        standoff.compare(measured(0), measured(0, threat=Threat(**rule)))


def test_a_run_that_stopped_early_elsewhere_is_refused(measured):
    old, new = measured(0, budget=0.1), measured(0, budget=1)
    assert len(standoff.compare(old, new, budget=1).weaker) == 0  # it is exact all the same
    stopped = replace(old, lower=old.lower.clip(0, 0.2))
    with pytest.raises(StandoffError, match=r"at the budget 0\.1, so it cannot tell those at 1"):
        standoff.compare(stopped, new, budget=1)
    unfinished = replace(old, _origin=replace(old._origin, waiting=np.array([3])))
    with pytest.raises(StandoffError, match="old run is not finished"):
        standoff.compare(unfinished, new, budget=1)
    with pytest.raises(StandoffError, match="Only the new run has true labels"):
        standoff.compare(replace(old, y=None), new)


def test_the_command_writes_a_table(run):
    for name in ("old", "new"):
        run(f"measure {name}.skops test.csv --label paid --id who -o {name}")
    done = run("compare old new --export rows.csv")
    assert (done.exit_code, "it is proven that 3 rows became weaker" in done.stdout) == (0, True)
    assert pd.read_csv("rows.csv").query("change == 'weaker'").row.tolist() == list("EFG")
    assert "Add --budget" in run("compare old new --max-drop 1%").stderr
