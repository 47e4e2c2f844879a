"""What the page says, for results whose every figure can be counted by eye."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

import standoff
from standoff import StandoffError, Threat
from standoff._cli import main
from standoff._result.origin import Origin
from tests.report.pages import made, parsed

inf = np.inf


@pytest.fixture
def mixed():
    """Certified, solver only, open, broken at exactly 1, misclassified, and a fault."""
    return made(
        lower=[inf, 3, 1, 1, 5, 0],
        upper=[inf, 3, 4, 1, 5, inf],
        label=[0, 0, 0, 0, 0, None],
        y=[0, 0, 0, 0, 1, 0],
        evidence=["certificate", "solver", "certificate", "certificate", "certificate", "none"],
        status=["closed", "closed", "limit", "closed", "closed", "fault"],
        note=["", "", "Time ran out.", "", "", "The model refused\nthis row."],
    )


def test_every_row_is_in_the_denominator_and_evidence_is_told_apart(page, mixed):
    report = page(mixed, budget=1)
    assert report.texts("h1") == [
        "2 of 6 rows (33.3%) are proven safe against every change of L2 size up to 1."
    ]
    finding = report["finding"]
    assert finding.texts("dt") == ["2 safe", "2 open", "2 broken"]
    assert "1 can be checked again from a certificate. For 1 there is only" in finding.text
    assert "1 row could not be measured" in finding.text
    assert report["budgets"].lines[:2] == [
        ["0", "66.6%", "83.4%", "50.0%", "1"],
        ["1", "33.3%", "66.7%", "16.6%", "2"],
    ]
    assert [line[1] for line in report["evidence"].lines] == ["4", "1", "1"]
    assert "Row 5: The model refused this row." in report["stops"].text
    assert report["confusion-matrix"].lines == [["0", "4", "0", "1"], ["1", "1", "0", "0"]]
    assert report["classes"].lines == [["0", "5", "1", "1"], ["1", "1", "0", "1"]]
    assert report["split-0"].lines == [
        ["0", "5", "0", "1", "2", "40.0%", "5.2% to 85.4%"],
        ["1", "1", "1", "1", "0", "0%", "0% to 97.5%"],
    ]
    cards = report["weakest"].texts("h3")
    assert cards == [f"Row {row}: from 0 to 1" for row in (3, 1, 2)]
    assert report["weakest"].text.count("on the solver") == 1


@pytest.mark.parametrize(
    ("lower", "upper", "y", "finding"),
    [
        ([1, 2.00009, 3], [1, 2.1, 3], None, "safe against every change of L2 size below 2."),
        ([1, 2, 3], [1, 2, 3], [0, 0, 1], "safe against every change of L2 size below 1."),
        ([0, 0, 0], [1, 2.00001, inf], None, "broken by some change of L2 size up to 2.001."),
        ([0, 0, 9], [inf, inf, 9], None, "are not shown to be safe."),
        ([9, 9], [9, 9], [1, 0], "are misclassified before any change."),
        ([inf], [inf], None, "The one row is proven safe against every allowed change, of any"),
    ],
)
def test_without_a_budget_the_finding_is_about_the_median(page, lower, upper, y, finding):
    assert finding in page(made(lower, upper, y=y)).texts("h1")[0]


def test_a_count_that_is_proven_is_the_last_safe_one(page):
    three, one = (page(made([n], [n], threat=Threat("l0"))).texts("h1")[0] for n in (3, 1))
    assert three == "The one row is proven safe against every change of up to 2 columns."
    assert one == "The one row is broken by some change of up to 1 column."


def test_rows_that_have_the_target_label_do_not_hide_the_others(page):
    ends = [inf, inf, inf, 2]
    result = made(ends, ends, label=[1, 1, 1, 0], threat=Threat(target=1))
    assert page(result).texts("h1") == [
        "The one row not labelled 1 is proven safe against every change of L2 size below 2 "
        "that aims at the label 1."
    ]
    assert "Of the 1 row not labelled 1 already, 0 are proven" in page(result, budget=2).text


def test_a_run_that_stopped_early_or_is_unfinished_says_so(page):
    origin = Origin(budget=0.5, model="Forest", versions={"NumPy": "0.1"}, waiting=np.array([1]))
    result = made([0.6, 0], [inf, inf], status=["decided", "limit"], _origin=origin)
    report = page(result)
    assert report.texts("h1")[0].endswith("up to 0.5.")
    assert "at a budget of 0.5 was known. Away from that budget" in report["curve"].text
    assert "work on 1 row is still to be done" in report["finding"].text
    model, _, *facts = report["origin"].texts("dd")
    assert [model, *facts] == ["Forest", "a date that was not recorded", "0.5", "NumPy 0.1"]
    assert report["budgets"].lines[-1][0] == "0.5"
    assert "made for a budget of 0.5, not 2" in page(result, budget=2)["finding"].text


def test_the_threat_is_spelled_out_and_sizes_are_set_against_the_spread(page):
    X = pd.DataFrame({"a": [0.0, 2, 4, 10], "b": [0, -4, -8, np.nan], "c": [*"xxy", None], "d": 7})
    threat = Threat(bounds={"a": (0, None)}, frozen=[-1], decrease_only=["b"], scale={-3: 10})
    witness = X.assign(a=X.a + 3, b=X.b - 10, c=[*"zxy", None])
    report = page(made([1] * 4, [9] * 4, X=X, witness=witness, threat=threat), budget=2)
    assert report["threat"].texts("li")[1:] == [
        "Each column has its own unit. The change that counts as 1 is 1 for a, 10 for b.",
        "Values stay in range: a at least 0.",
        "Cannot change: d.",
        "Can only fall: b.",
        "A change of category counts as 1.",
    ]
    assert report["numbers"].lines == [
        ["a", "4", "3.742", "3", "4", "0", "0.53"],
        ["b", "-4", "3.266", "-4", "4", "1", "6.1"],
        ["d", "7", "0", "7", "0", "0", "frozen"],
    ]
    assert report["categories"].lines == [["c", "2", "x", "2", "1"]]
    assert report["correlations"].lines == [["a and b", "-1.00"]]
    assert next(report["weakest"].all("table")).lines == [
        ["a", "0", "3", "+0.8"],
        ["b", "0", "-10", "-3.1"],
        ["c", "x", "z", ""],
    ]
    # The four witnesses cost (3, 1, 1), (3, 1, 0), (3, 1, 0) and (3, 0, 0).
    assert [(line[0], *line[2:]) for line in report["leaders"].lines] == [
        ("a", "77.5%", "100.0%"),
        ("b", "17.5%", "75.0%"),
        ("c", "5.0%", "25.0%"),
    ]


def test_a_thousand_classes_are_listed_and_not_drawn(page):
    labels, sizes = np.arange(2000) % 1000, np.ones(2000)
    y = np.where(labels == 7, 8, labels)
    report = page(made(sizes, sizes, label=labels, witness_label=labels + 1, y=y))
    assert report["mistakes"].lines == [["8 read as 7", "2"]]
    assert report["classes"].lines[:2] == [["7", "0", "2", "0"], ["8", "4", "0", "2"]]
    assert "10 commonest of 999 kinds" in report["flips"].text
    assert len([*report.all("td")]) < 300


def test_two_runs_are_compared_row_by_row(page):
    after, before = made([3, 3, 1, 2], [3, 3, 1, 4]), made([1, 1, 2, 1], [1, 1, 2, 3])
    report = page(after, compare=before, budget=1.5)
    assert "harder to break on 2 rows, and Other run on 1. On the other 1" in report.text
    assert report["weaker"].text == "Weaker in This run: row 2."
    assert ["Proven safe at 1.5", "75.0%", "25.0%"] in report["both"].lines
    assert ["1.5", "25.0%", "50.0%", "1"] in report["budgets-other"].lines


def test_rows_are_matched_by_their_ids(page):
    X, ids = np.array([[0.0], [1.0]]), pd.Index(["a", "b"])
    before = made([1, 5], [1, 5], X=X, ids=ids)
    after = made([2, 2], [2, 2], X=X[::-1], ids=ids[::-1], status=["limit"] * 2, note=["", "Why"])
    report = page(after, compare=before)
    assert report["weaker"].text == "Weaker in This run: row b."
    assert report["weakest"].texts("h3") == ["Row b: from 0 to 1", "Row a: from 0 to 1"]
    assert "Row a: Why" in report["stops"].text


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"threat": Threat(bounds=(0, 9))}, "different threats. They differ in bounds"),
        ({"X": np.array([[0.0], [5.0]])}, "do not have the same rows"),
        ({"y": np.array([0, 1])}, "not given the same true labels"),
    ],
)
def test_runs_that_are_not_alike_say_so(page, change, warning):
    result = made([1, 2], [1, 2])
    report = page(result, compare=replace(result, **change), budget=1)
    assert warning in report["comparison"].text
    assert "not alike" in report["finding"].text
    assert "Row by row" not in report.text


def test_bad_arguments_are_refused_and_lose_nothing(tmp_path):
    result, path = made([1], [1]), tmp_path / "report.html"
    path.write_text("kept")
    for arguments, options, message in [
        ((path, result), {}, "a Result and then a path"),
        ((result, path), {"compare": "run.standoff"}, "use standoff.load"),
        ((result, path), {"compare": replace(result, threat=Threat("l1"))}, "cannot be compared"),
        ((result, path), {"budget": -1}, "budget must be"),
        ((result, tmp_path / "absent" / "report.html"), {}, "Cannot write"),
    ]:
        with pytest.raises(StandoffError, match=message):
            standoff.report(*arguments, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]


def test_the_command_reports_on_saved_runs(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    X, y, _ = blobs
    result = standoff.measure(LogisticRegression().fit(X, y), X, y, budget=0.05)
    standoff.save(result, "after.standoff")
    standoff.save(result, "before.standoff")
    command = ["report", "after.standoff", "--compare", "before.standoff", "-o"]
    assert CliRunner().invoke(main, [*command, "page.html"]).exit_code == 0
    report = parsed((tmp_path / "page.html").read_text("utf-8"))
    safe = np.sum(result.verdict(0.05) == "safe")
    assert report.texts("h1")[0].startswith(f"{safe} of 120 rows")
    assert report["both"].texts("th")[:2] == ["after.standoff", "before.standoff"]
    assert "LogisticRegression" in report["origin"].text
    for table, pairs in (
        ("confusion-matrix", (y, result.label)),
        ("flip-matrix", (y[y == result.label], result.witness_label[y == result.label])),
    ):
        counts = [[*map(int, line[1:])] for line in report[table].lines]
        assert counts == confusion_matrix(*pairs).tolist()
    refused = CliRunner().invoke(main, [*command, "before.standoff"])
    assert refused.exit_code == 2
    assert "would overwrite the input" in refused.output
