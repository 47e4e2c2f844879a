"""What a sign-off reads on the page: the gate, the check, the names and the digests."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff import StandoffError, Threat
from standoff._cli import main
from standoff._result.gate import Gate
from standoff._result.origin import Origin, Source
from tests.report.pages import made, parsed


@pytest.fixture
def gated():
    """Three of four rows are safe at 1, but only one of the two in class 1."""
    labels = np.array([0, 0, 1, 1])
    return made(
        [2, 2, 2, 0.5],
        [2, 2, 2, 0.5],
        label=labels,
        witness_label=1 - labels,
        y=labels,
        groups={"region": pd.Categorical(["north", "south", "south", None])},
        _gate=Gate(budget=1.0, min_safe=0.7, min_safe_each=0.6),
        _origin=Origin(budget=1.0, date="2031-02-03T04:05:06Z"),
    )


def test_the_page_opens_with_the_title_the_date_and_the_verdict(page, gated):
    report = page(gated, title="Loans, release 7", class_names=["refused", "approved"])
    assert report.texts("title") == [report["title"].text] == ["Loans, release 7"]
    assert "Robustness report · 2031-02-03" in report["finding"].text
    assert report["gate"].texts("h2") == ["The gate failed, at a budget of 1"]
    assert [line.split(" safe")[0] for line in report["gate"].texts("li")] == [
        "Not met: region (blank): 0 of 1 are",
        "Not met: class approved: 1 of 2 are",
        "Met: 3 of 4 rows are proven",
    ]
    assert [(line[0], line[-2]) for line in report["split-1"].lines] == [
        ("north", "100%"),
        ("south", "100%"),
        ("(blank)", "0%"),
    ]
    assert "checked by the gate" in report["checked"].text
    assert "The gate failed, at a budget of 1" in page(gated, budget=0.1).text


def test_class_names_change_no_figure_and_no_digest(page, gated):
    aimed = replace(gated, threat=Threat(target=1))
    plain, named = page(aimed), page(aimed, class_names={"1": "yes", 0.0: "no"})
    assert named.texts("h1") == [plain.texts("h1")[0].replace("label 1", "label yes")]
    assert named["split-0"].lines == [["no", *plain["split-0"].lines[0][1:]]]
    assert named["gate"].texts("h2") == plain["gate"].texts("h2")
    assert gated._digests()["data"] in named["origin"].text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["only one"], "the result has '1'"),
        ({"spam": "junk"}, "for the labels 'spam', but the result has '0', '1'"),
        (["same", "same"], "Two classes would be called 'same'"),
        ({0: "1"}, "Two classes would be called '1'"),
        ("ab", "a dict from label to name"),
    ],
)
def test_class_names_that_could_mislead_are_refused(page, gated, names, message):
    with pytest.raises(StandoffError, match=message):
        page(gated, class_names=names)


def test_the_page_says_checked_only_if_the_check_passed(page, blobs):
    X, y, inputs = blobs
    model = LogisticRegression().fit(X, y)
    result = standoff.measure(model, inputs)
    assert "were not checked" in page(result)["checked"].text
    assert "were checked for this page: 10 bounds" in page(result, model=model)["checked"].text
    with pytest.raises(StandoffError, match="another model"):
        page(result, model=LogisticRegression(C=9).fit(X, y))
    attacked = standoff.measure(model.predict, inputs[:1], queries=50)
    assert "no certificate" in (report := page(attacked))["checked"].text
    assert "by attacks alone" in report["kinds"].lines[0][1]


def test_each_kind_of_attack_is_tested_or_not(page, blobs):
    X, y, inputs = blobs
    model = KNeighborsClassifier(3).fit(X, y)
    evasion, copy = standoff.measure(model, inputs), standoff.extract(model, X, queries=200)
    poisoning = standoff.poison(model, X, y, inputs[:2], budget=1)

    def tested(*arguments, **options):
        return [line[1].startswith("Tested") for line in page(*arguments, **options)["kinds"].lines]

    assert tested(evasion) == [True, False, False]
    assert tested(poisoning, model=model, train=(X, y), class_names=[*"abc"]) == [0, 1, 0]
    assert tested(evasion, also=[poisoning, copy]) == [True, True, True]
    assert repr(poisoning).splitlines()[0] in page(evasion, also=poisoning)["kinds"].text


def test_a_run_on_another_model_is_not_listed_as_a_test_of_this_one(page):
    def run(model, digest):
        return made([1], [1], _origin=Origin(model=model, source=Source(model_sha256=digest)))

    for other in run("Forest", ""), run("Tree", "b"):
        with pytest.raises(StandoffError, match="about one model"):
            page(run("Tree", "a"), also=[other])


def test_a_regressor_has_groups_and_no_class_names(page, blobs):
    X, y, _ = blobs
    model = LinearRegression().fit(X, X[:, 0])
    result = standoff.measure(model, X, X[:, 0], tolerance=0.1, budget=0.05, by=y)
    assert page(result)["groups"].texts("h2") == ["By group"]
    with pytest.raises(StandoffError, match="A regressor has no classes"):
        page(result, class_names=["a", "b"])


def test_check_writes_a_report_with_the_digests_of_the_files(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    X, y, _ = blobs
    rows = pd.DataFrame(X).add_prefix("x")
    skops.io.dump(LogisticRegression().fit(rows, y), "model.skops")
    rows.assign(y=y).to_csv("rows.csv", index=False)

    def run(words, *more):
        return CliRunner().invoke(main, [*words.split(), *more])

    assert run("measure model.skops rows.csv --label y -o run.standoff").exit_code == 0
    for names in 'low, "mid, or so", high', '2=high,0 = low,"1=mid, or so"':
        done = run("check run.standoff model.skops --report a.html --class-names", names)
        assert done.exit_code == 0, done.output
        report = parsed(Path("a.html").read_text("utf-8"))
        assert {line[0] for line in report["split-0"].lines} == {"low", "mid, or so", "high"}
    assert "were checked for this page: 120 bounds" in report["checked"].text
    for file in "model.skops", "rows.csv":
        digest = hashlib.sha256(Path(file).read_bytes()).hexdigest()
        assert f"{file} {digest}" in report["origin"].text
    assert "--title needs --report" in run("check run.standoff model.skops --title A").output
    assert np.array_equal(standoff.load("run.standoff").y, y)


def test_a_proof_by_enumeration_states_what_it_assumes(page):
    threat = Threat(integer=True, bounds=(0, 5))
    result = standoff.measure(lambda X: X[:, 0] > 2, np.zeros((1, 1)), threat=threat)
    assert "always gives one input the same answer" in page(result)["proof"].text
    assert "the same answer" not in page(made([1], [1]))["proof"].text
