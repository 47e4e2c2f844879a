"""The draft loads as it is, narrows nothing on a guess, and each guess keeps the rows valid."""

import re
import tomllib
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import standoff
from standoff import StandoffError, Threat
from standoff._io.threats import read_threat
from standoff._studies.inspection import patterns

pytestmark = pytest.mark.filterwarnings("ignore:The column .* is constant in these rows")

ROWS = 200
ODD = ['say "no"', "two\nlines", "# frozen = [0]", "\x1b[2J\x00\x7f", "été\u2028", "a.b", "7", ""]
ODD += ["back\\slash", "`tick`", "norm", "if", "\ufb01", "\u202e😀\U000e0001", "Été\u2028", "x0"]


def people():
    random = np.random.default_rng(0)
    years, billed, city = (
        random.integers(0, 4, ROWS),
        random.uniform(1, 900, ROWS),
        random.integers(0, 6, ROWS),
    )
    X = pd.DataFrame(
        {
            "age": random.integers(18, 90, ROWS),
            "hours": random.integers(100, 160, ROWS) * 1.0,
            "billed": billed * 10,
            "paid in": billed * 10 * random.random(ROWS),
            "rate": np.where(random.random(ROWS) < 0.1, np.nan, random.random(ROWS) / 1000),
            "term": random.choice([0.012, 0.024, 0.036], ROWS).astype("f"),
            "fraud": 1.0 * (np.arange(ROWS) == 3),
            "member": random.random(ROWS) < 0.5,
            "fee": -250.0,
            "school": np.array(["none", "some", "college", "degree"])[years],
            "years": years * 3.0,
            "city": np.array([*"uvwxyz"])[city],
            "state": np.array(["north", "south"])[city % 2],
            "risk": random.choice(["High", "Low", "Medium", None], ROWS),
            "band": random.choice(["<18", "18-64", "65+", "100+"], ROWS),
            "size": pd.Categorical(random.choice([*"pqr"], ROWS), [*"rpq"], ordered=True),
            "name": [f"person {k}" for k in range(ROWS)],
        }
    )
    homes = pd.Categorical(
        random.choice(["owns", "rents a flat"], ROWS), ["owns", "rents a flat", "other"]
    )
    return X.join(pd.get_dummies(homes, "home", dtype=float))


def model_of(X):
    words = ["school", "city", "state", "risk", "band", "size"]
    numbers = [name for name in X if name not in (*words, "name")]
    steps = make_column_transformer((OneHotEncoder(), words), (SimpleImputer(), numbers))
    return make_pipeline(steps, RidgeClassifier()).fit(X, X.age > 50)


def black_box(rows):
    return np.zeros(rows.shape[0], int)


def guesses(draft):
    return [k for k, line in enumerate(draft.split("\n")) if line.startswith("# ")]


def uncommented(draft, places):
    return "\n".join(line[1:] if k in places else line for k, line in enumerate(draft.split("\n")))


def loaded(draft, X, folder):
    (path := folder / "rules.toml").write_bytes(draft.encode())
    if isinstance(X, list):
        return read_threat(path, None)
    return read_threat(path, list(X) if hasattr(X, "columns") else range(np.prod(X.shape[1:])))


def assert_usable(model, X, folder, each=True, **options):
    """Return the threat with every guess on."""
    found = standoff.inspect(model, X, **options)
    assert loaded(found.draft, X, folder) == found.threat
    every = guesses(found.draft)
    for places in ([], *([k] for k in every if each), every):
        threat = loaded(uncommented(found.draft, places), X, folder)
        assert standoff.inspect(model, X, threat=threat).notes == [], places
    return threat


def stated(threat):
    return {f.name for f in fields(threat) if getattr(threat, f.name) != f.default}


def test_only_types_and_scales_are_on():
    X = people()
    with pytest.warns(UserWarning, match="The column 'fee' is constant"):
        threat = standoff.inspect(model_of(X), X, threat="l1").threat
    assert stated(threat) == {"norm", "scale", "integer"}
    assert (threat.norm, threat.integer) == ("l1", ("age",))
    for name in ("age", "hours", "billed", "rate"):
        assert X[name].std(ddof=0) <= threat.scale[name] <= 1.1 * X[name].std(ddof=0)
    assert (threat.scale["fraud"], threat.scale["fee"], threat.scale["home_other"]) == (1, 250, 1)
    assert not {"member", "school", "name"} & {*threat.scale}


def test_a_rare_switch_is_not_made_safe_by_its_small_deviation():
    X = pd.DataFrame(
        {"fraud": 1.0 * (np.arange(400) < 4), "debts": 5.0 * (np.arange(400) % 99 == 5)}
    )
    model = RidgeClassifier().fit(X, X.fraud + X.debts > 0)
    threat = standoff.inspect(model, X, threat="linf").threat
    assert threat.scale == {"fraud": 1, "debts": 5}


@pytest.mark.parametrize("is_read", [True, False])
def test_each_guess_is_found_and_keeps_the_rows_valid(is_read, tmp_path):
    X = people()
    model = model_of(X) if is_read else black_box
    X = X if is_read else X.drop(columns="name")
    threat = assert_usable(model, X, tmp_path, each=not is_read)
    assert threat.one_hot == (("home_owns", "home_rents a flat", "home_other"),)
    assert {*map(frozenset, threat.linked)} == {
        frozenset(("school", "years")),
        frozenset(("city", "state")),
    }
    assert threat.rules == ("`paid in` <= billed",)
    assert threat.ordered == {
        "school": ("none", "some", "college", "degree"),
        "risk": ("Low", "Medium", "High"),
        "band": ("<18", "18-64", "65+", "100+"),
        "size": ("r", "p", "q"),
    }
    assert threat.allowed["term"] == tuple(np.unique(X.term))
    assert {"hours", "fraud"} < {*threat.integer}
    assert (threat.bounds["fraud"], threat.missing) == ((0, 1), np.inf)
    assert "fee" not in {*threat.bounds, *threat.integer}  # which would freeze it


def test_the_draft_says_what_cannot_change():
    X = people()
    assert 'no categories are known: "name".' in standoff.inspect(model_of(X), X).draft


@pytest.mark.parametrize("seed", range(5))
def test_independent_columns_suggest_nothing(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows = [8, 30, 100, 500, 3000][seed]
    parts = [random.integers(0, k, rows) for k in (2, 2, 3, 5, 40)]
    parts += [random.random(rows) < 0.02, *(random.normal(k, 1, rows) for k in (0, 1, 4, 9))]
    X = np.column_stack(parts) * 1.0
    threat = assert_usable(black_box, X, tmp_path, each=False)
    assert not stated(threat) & {"one_hot", "linked", "rules", "ordered"}


def test_a_pattern_that_one_row_breaks_is_not_suggested(tmp_path):
    random = np.random.default_rng(0)
    codes, total = random.integers(0, 3, 20_000), random.random(20_000)
    X = np.column_stack(
        [np.eye(3)[random.integers(0, 3, 20_000)], codes, codes * 7 + 50, total / 2, total]
    )
    threat = assert_usable(black_box, X, tmp_path, each=False)
    assert (threat.one_hot, threat.linked, threat.rules) == (((0, 1, 2),), ((3, 4),), ("x5 <= x6",))
    X[-1] = [1, 1, 0, 0, 57, 0.4, 0.3]
    assert not stated(assert_usable(black_box, X, tmp_path, False)) & {"one_hot", "linked", "rules"}


@pytest.mark.parametrize("names", [ODD, [5, "0", "00", 1, 2.5, ("a", 1), "\ud800", -3]])
def test_names_and_values_stay_text(names, tmp_path):
    random = np.random.default_rng(0)
    ladder = np.cumsum(random.random((60, len(names))) / 9, axis=1) + random.random((60, 1))
    X = pd.DataFrame(ladder * 1000, columns=pd.Index(names, dtype=object)).round()
    X.iloc[0, :] = np.nan
    X["kind"] = pd.Series(np.resize(np.array(ODD, object), 60), dtype=object)
    draft = standoff.inspect(black_box, X).draft
    assert all(line.isprintable() for line in draft.split("\n"))
    assert set(tomllib.loads(draft)) <= {"norm", "scale", "integer", "rules"}
    threat = assert_usable(black_box, X, tmp_path, each=False)
    assert list(threat.scale) == list(threat.bounds) == list(threat.integer) == names
    assert set(threat.allowed["kind"]) == set(ODD)
    assert threat.rules


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_odd_scales_and_blank_columns(dtype, tmp_path):
    noise = np.random.default_rng(0).normal(size=(40, 1))
    X = np.hstack([noise * 1e-30, noise * 1e30, 1e6 + noise, noise * np.nan, noise * 0]).astype(
        dtype
    )
    assert_usable(black_box, X, tmp_path)
    assert_usable(black_box, X[:1], tmp_path)
    X[0, 2] = np.inf
    assert standoff.inspect(black_box, X).threat.scale[2] < 2


PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 6), np.uint8)
SHORT = {
    "bytes": (PIXELS, Threat(scale=1, bounds=(0, 255), integer=True), set()),
    "shares": (PIXELS.astype("f") / 255, Threat(scale=1), {"bounds", "step"}),
    "flat": (load_digits().data[:1], Threat(scale=1), {"bounds", "integer"}),
    "bools": (PIXELS > 99, Threat(), set()),
    "sparse": (sparse.eye(9, 2000, format="csr"), Threat(), {"scale", "bounds", "integer"}),
    "wide": (np.random.default_rng(0).normal(size=(3, 6000)), Threat(), {"scale", "bounds"}),
}


@pytest.mark.parametrize("name", SHORT)
def test_images_and_wide_rows_get_a_short_draft(name, tmp_path):
    X, threat, guessed = SHORT[name]
    found = standoff.inspect(black_box, X)
    assert found.threat == threat
    assert found.draft.count("\n") < 20
    assert stated(assert_usable(black_box, X, tmp_path)) == stated(threat) | guessed


def test_names_too_long_for_a_threat_file_get_a_short_draft(tmp_path):
    X = pd.DataFrame(np.eye(3) * 1.5, columns=[letter * 200_000 for letter in "abc"])
    assert assert_usable(black_box, X, tmp_path).scale == 1


def test_columns_named_true_and_false(tmp_path):
    assert_usable(black_box, pd.get_dummies(np.arange(40) % 3 == 0, dtype=int), tmp_path)


def test_texts(tmp_path):
    texts = ["free prize now", "lunch at noon"]
    model = make_pipeline(CountVectorizer(), RidgeClassifier()).fit(texts, [1, 0])
    assert standoff.inspect(model, texts, threat="words").threat == Threat("words", append=True)
    assert assert_usable(model, texts, tmp_path, threat="words").delete


def test_the_draft_suits_the_norm_and_a_smoothed_model(tmp_path):
    X = people().select_dtypes("number").dropna()
    assert assert_usable(black_box, X, tmp_path, False, threat="l0").scale is None
    assert not assert_usable(standoff.smooth(black_box, 1.0), X, tmp_path, False).one_hot
    patch = Threat("patch", bounds=(-1, 2))
    assert assert_usable(black_box, PIXELS / 255, tmp_path, threat=patch) == patch


def test_the_search_for_pairs_states_its_limit(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_PAIRED", 3)
    codes = np.random.default_rng(0).integers(0, 3, (100, 3)) * 1.0
    draft = standoff.inspect(black_box, codes[:, [0, 0, 1, 2, 2]]).draft
    assert re.findall(r"# +(\[.*\]),", draft) == ["[0, 1]"]
    assert "only among the first 3 columns" in draft


def test_a_file_that_exists_is_kept(tmp_path):
    found, path = standoff.inspect(black_box, np.eye(3)), tmp_path / "rules.toml"
    path.write_text("frozen = [0]")
    with pytest.raises(StandoffError, match="may hold your own rules"):
        found.save_draft(path)
    assert path.read_text() == "frozen = [0]"
    found.save_draft(path, overwrite=True)
    assert path.read_text() == found.draft
    assert list(tmp_path.iterdir()) == [path]
