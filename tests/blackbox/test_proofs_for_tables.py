"""Proof by enumeration on tables, against a list of every row that plain pandas makes."""

import itertools
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from standoff import StandoffError, Threat, check, load, measure, save
from standoff._domains.neighbourhood import Neighbourhood
from standoff._run import forecast
from tests.oracles.people import SOURCES, Case, training_rows
from tests.oracles.promises import ORDERS
from tests.oracles.seeds import SEEDS

NORMS = list(ORDERS)
GRID = np.array([*itertools.product(range(4), repeat=3)], float)
SMALL = Threat("l1", integer=True, bounds=(0, 3))


def over(cut):
    return lambda rows: rows @ [1.0, 1.0, 1.0] > cut


def case_of(seed):
    norm = NORMS[seed % 4]
    return Case(seed, norm, seed % 5 < 2, seed % 3 > 0, relative=seed % 7 == 1 and norm != "l0")


def keys(table):
    return {*table[[*SOURCES, "years"]].fillna(-1).itertuples(index=False, name=None)}


@pytest.mark.parametrize("most", [1, 2, np.inf])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_each_change_is_listed_once_and_in_order(norm, most):
    random = np.random.default_rng(0)
    costs = sorted(sorted(random.integers(1, 5, count) / 2) for count in (1, 2, 3, 3, 4))
    *listed, last = Neighbourhood(costs=costs, points=None, norm=norm, most_parts=most)
    expected = {}
    for moves in itertools.product(*([None, *range(len(own))] for own in costs)):
        if 0 < len(change := tuple(m for m in enumerate(moves) if m[1] is not None)) <= most:
            expected[change] = np.linalg.norm([costs[p][m] for p, m in change], ORDERS[norm])
    assert {change: size for size, change in listed} == pytest.approx(expected)
    assert [size for size, _ in listed] == pytest.approx(sorted(expected.values()))
    assert last == (np.inf, None)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_allowed_person_is_asked_about_and_no_other(seed):
    case = case_of(seed)
    X = case.rows(training_rows(seed, case.blanks)[0], 2).reset_index(drop=True).assign(row=[0, 1])
    asked = []

    def constant(rows):
        asked.append(rows)
        return np.zeros(len(rows), int)

    result = measure(constant, X, threat=case.threat, timeout=None)
    assert np.isinf(result.lower).all(), result.note
    for run in (lambda: None, lambda: check(result, constant, strict=True)):
        run()
        seen, asked[:] = pd.concat(asked), []
        for k, row in X.iterrows():
            table = case.candidates(row)
            assert keys(seen[seen.row == k]) == keys(table[case.sizes(row, table) < np.inf])


@pytest.mark.parametrize("seed", SEEDS)
def test_brackets_hold_the_truth_and_close_with_enough_queries(seed):
    case = case_of(seed + 101)
    X = case.rows(training_rows(seed, case.blanks)[0], 3)

    def speckled(rows):
        numbers = rows[["paid", "billed", "fee", "years", "term"]].fillna(7).to_numpy(float)
        return (numbers @ [17, 29, 53, 7, 13] + (rows.job == "cook") + seed) % 61 == 0

    truths = []
    for (_, row), label in zip(X.iterrows(), speckled(X), strict=True):
        table = case.candidates(row)
        truths.append(case.sizes(row, table)[speckled(table) != label].min(initial=np.inf))
    few, many = (
        measure(speckled, X, threat=case.threat, queries=n, timeout=None) for n in (24, 10**4)
    )
    assert (few.lower <= np.multiply(truths, 1 + 1e-15)).all()
    assert few.queries.max() <= 24
    assert check(few, speckled).proved == 3
    assert set(many.status) == {"closed"}
    np.testing.assert_allclose([many.lower, many.upper], [truths, truths], rtol=1e-9)


@pytest.mark.parametrize(
    "container", [np.float32, np.uint8, sparse.csr_array, lambda X: X.reshape(-1, 3, 1)]
)
def test_whole_numbers_need_no_bounds(container):
    def model(rows):
        rows = rows.toarray() if sparse.issparse(rows) else rows
        return rows.reshape(-1, 3)[:, 1] < -1

    threat = Threat("l2", integer=True)
    result = measure(model, container(GRID[[0, 5, 9]]), threat=threat, timeout=None)
    assert result.lower.tolist() == result.upper.tolist() == [2, 3, 4]
    assert check(result, model, strict=True).proved == 3


def test_a_sum_that_rounds_is_not_safe_at_its_own_size():
    threat = Threat("l1", step=0.1, bounds=(0, 0.3))
    result = measure(over(0.55), GRID[:1] / 10, threat=threat, timeout=None)
    assert result.exact.all()
    assert result.lower[0] <= result.upper[0] == pytest.approx(0.6)
    assert result.verdict(0.6)[0] == "broken"


def test_a_budget_a_target_and_a_tolerance_say_what_is_tried():
    result = measure(over(6.5), GRID[[0, 42]], threat=SMALL, budget=2)
    assert result.verdict(2).tolist() == ["safe", "broken"]
    assert (result.lower[0], result.status[0]) == (3, "decided")
    assert check(result, over(6.5), strict=True).proved == 2

    result = measure(lambda x: x[:, 0], GRID[[0, 63]], threat=replace(SMALL, target=3))
    assert result.lower.tolist() == [3, np.inf]

    result = measure(lambda x: x.sum(axis=1) / 3, GRID[:1], threat=SMALL, tolerance=1.1)
    assert result.lower.tolist() == result.upper.tolist() == [4]
    assert check(result, lambda x: x.sum(axis=1) / 3).proved == 1


def test_no_query_goes_on_a_size_that_cannot_be_finished():
    threat, X = Threat("l0", integer=True, bounds=(0, 1)), np.zeros((1, 40))
    result = measure(over_ten := lambda x: x.sum(axis=1) > 10, X, threat=threat, queries=800)
    assert (result.lower[0], result.upper[0], result.status[0]) == (2, 11, "limit")
    assert measure(over_ten, X, threat=threat, queries=2000, timeout=None).lower[0] == 3


@pytest.mark.parametrize(
    ("column", "rules", "lower"),
    [
        (["a", "b"], {}, 1),  # "z" flips it, and X does not show that
        (pd.Categorical(["a", "b"]), {}, np.inf),
        (pd.Categorical(["a", "a"], ["a", "z"]), {}, 1),
        (["a", "a"], {"cost": 2}, 2),  # nothing says what else it could be
        (["a", "a"], {"allowed": {"other": ["a", "b"]}}, np.inf),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), {}, 1),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), {"frozen": ["other"]}, np.inf),
        ([1, 2], {"integer": ["other"]}, 1),  # under L0, every whole number is one change away
        ([1, np.nan], {"integer": ["other"], "bounds": {"other": (0, 9)}}, np.inf),
        ([1.0, 2.0], {"bounds": {"other": (0, 9)}}, 0),
    ],
)
def test_the_bound_ends_at_what_cannot_be_listed(column, rules, lower):
    X = pd.DataFrame({"sex": pd.Categorical(["f", "m"]), "other": column})
    result = measure(model := lambda x: x.other == "z", X, threat=Threat("l0", **rules), queries=99)
    assert result.lower.tolist() == [lower] * 2
    assert check(result, model).proved == 2 * (lower > 0)
    if 0 < lower < result.upper[0]:
        assert "cannot be listed" in result.note[0]


def test_the_bound_ends_where_the_floats_skip_whole_numbers():
    X = np.array([[2**24 - 2]], np.float32)
    result = measure(lambda x: x[:, 0] < 0, X, threat=Threat("l1", integer=True), queries=60)
    assert 0 < result.lower[0] <= 3


def test_the_bound_ends_at_a_refused_change():
    def model(rows):
        return np.where(rows[:, :1] == 2, np.nan, [[1.0, 0.0]])

    result = measure(model, GRID[:1], threat=SMALL, queries=300)
    assert (result.lower[0], result.status[0]) == (2, "limit")
    assert "refused" in result.note[0]
    with pytest.raises(StandoffError, match="does not keep its label"):
        check(replace(result, lower=np.array([3.0])), model)


def test_check_asks_again_and_trusts_no_bound(tmp_path):
    save(measure(over(4.5), GRID[:2], threat=SMALL, queries=60), tmp_path / "run")
    result = replace(load(tmp_path / "run"), upper=np.full(2, np.inf))
    assert check(result, over(4.5), strict=True) == (2, 0)
    for other, model in [
        (result, lambda rows: over(4.5)(rows) | (rows == [1, 0, 1]).all(axis=1)),
        (replace(result, lower=result.lower + 0.5), over(99)),
        (replace(result, threat=Threat("l1", bounds=(0, 3))), over(4.5)),
    ]:
        with pytest.raises(StandoffError, match="does not keep its label"):
            check(other, model)


def test_a_checkpoint_keeps_the_proofs_and_more_queries_raise_them(tmp_path):
    run = {"model": over(6.5), "X": GRID[:2], "threat": SMALL, "checkpoint": tmp_path / "run"}
    first, again = (measure(**run, queries=30) for _ in "ab")
    assert first.lower.tolist() == again.lower.tolist()
    assert 0 < first.lower.max() < 6
    assert measure(**run).lower.tolist() == [7, 6]


def noisy(kind):
    random = np.random.default_rng(1)
    return {
        "labels": lambda x: over(99)(x) ^ (random.random(len(x)) < 0.05),
        "scores": lambda x: random.normal([9, 0], 0.3, (len(x), 2)),
        "alone": lambda x: np.full(len(x), len(x) == 1),
        "centred": lambda x: x[:, 0] > x[:, 0].mean(),
        "place": lambda x: np.arange(len(x)) % 7 == 6,
    }[kind]


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("kind", ["labels", "scores", "alone", "centred", "place"])
def test_a_model_with_no_one_answer_gets_no_proof(kind, rows):
    result = measure(noisy(kind), GRID[::3][:rows], threat=SMALL, queries=200)
    assert not result.lower.any()
    assert all("different answers to the same input" in note for note in result.note)


def test_a_late_random_answer_withdraws_the_earlier_proofs(tmp_path):
    random = np.random.default_rng(0)

    def model(rows):
        return (rows[:, 2] == 1) & (random.random(len(rows)) < 0.5)

    X, threat = np.eye(3)[[0] * 30 + [2]], replace(SMALL, only=[0])
    result = measure(model, X, threat=threat, queries=100, checkpoint=tmp_path / "run", n_jobs=1)
    assert not result.lower.any()
    assert not load(tmp_path / "run").lower.any()


@pytest.mark.parametrize(("noise", "lower"), [(0, 5), (1e-7, 4)])
def test_a_tie_ends_the_bound_only_if_rounding_varies(noise, lower):
    def scores(rows):
        return np.column_stack([np.full(len(rows), 4 + noise * (len(rows) % 5)), rows.sum(axis=1)])

    result = measure(scores, GRID[:1], threat=SMALL)
    assert (result.lower[0], result.upper[0]) == (lower, 5)
    assert ("tie" in result.note[0]) == (noise > 0)


@pytest.mark.parametrize("progress", [None, False])
def test_a_long_search_says_so_and_counts_the_models_time(progress, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "_TIMED_SECONDS", 0.0)
    monkeypatch.setattr(forecast, "_LONG_SECONDS", 0.01)

    def slow(rows):
        time.sleep(5e-4 * len(rows))
        return over(99)(rows)

    result = measure(slow, GRID[:2], threat=SMALL, progress=progress)
    assert result.seconds.sum() >= 5e-4 * (result.queries.sum() - 4)
    assert capsys.readouterr().err.count("2 rows may take up to") == (progress is None)


def senior(rows):
    return np.array([["senior" in title] for title in rows.title], float)


def beside_an_encoder(part, columns):
    encoder = OneHotEncoder(categories=[["clerk", "cook"]], handle_unknown="ignore")
    return [make_column_transformer((encoder, ["title"]), (part, columns))]


@pytest.mark.parametrize(
    "steps",
    [
        [FunctionTransformer(lambda d: pd.DataFrame({"a": d.title + d.town})), OneHotEncoder()],
        [FunctionTransformer(lambda d: pd.DataFrame({"a": d.title > "s"}))],
        [FunctionTransformer(lambda d: pd.DataFrame({"a": d.title == d.town}))],
        [
            FunctionTransformer(lambda d: d.assign(cook=(d.title == "cook") * 1)),
            make_column_transformer((CountVectorizer(), "title"), ("passthrough", ["cook"])),
        ],
        beside_an_encoder(FunctionTransformer(senior), ["title"]),
        beside_an_encoder(CountVectorizer(), "title"),
    ],
)
def test_text_that_an_unread_step_sees_is_not_proven_on_the_known_values_alone(steps):
    rows = pd.DataFrame({"title": ["cook", "clerk", "senior cook"] * 4, "town": "senior cook"})
    model = make_pipeline(*steps, LogisticRegression(C=100)).fit(rows, senior(rows)[:, 0])
    assert model.predict(rows[:3]).tolist() == [0, 0, 1]
    assert (measure(model, rows[:2], threat="l0", queries=50).lower <= 1).all()
    listed = Threat("l0", allowed={"title": ["cook", "senior cook"]}, frozen=["town"])
    assert measure(model, rows[:2], threat=listed, queries=50).upper.tolist() == [1, 1]
