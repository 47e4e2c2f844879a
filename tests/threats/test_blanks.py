"""Filling and blanking cells, and the costs of categories, against every allowed row."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import standoff
from standoff import StandoffError, Threat
from tests.oracles.promises import ORDERS
from tests.oracles.seeds import FEW_SEEDS, SEEDS
from tests.oracles.tables import fitted, pick

NUMBERS, VALUES, JOBS = ["a", "b", "c"], [1.0, 2.0, 3.0, 4.0], ["clerk", "cook", "nurse"]
COLUMNS = [*NUMBERS, "job", "owner"]


def table(random, classes):
    X = pd.DataFrame(random.choice(VALUES, (90, 3)), columns=NUMBERS)
    X["job"], X["owner"] = pd.Series(random.choice(JOBS, 90), dtype=object), random.random(90) < 0.5
    for name in ("a", "b", "job"):
        X.loc[random.random(90) < 0.25, name] = np.nan
    features = np.hstack([pd.get_dummies(X.fillna({"a": 6, "b": 0})).to_numpy(float), X.isna()])
    scores = (features - features.mean(axis=0)) @ random.normal(size=(features.shape[1], classes))
    y = (scores + 0.5 * random.normal(size=scores.shape)).argmax(axis=1)
    y[: 3 * classes] = np.arange(3 * classes) % classes
    return X, y


def front(random, imputes=True):
    imputer = SimpleImputer(add_indicator=random.random() < 0.6)
    numbers = pick(
        random,
        [[imputer], [imputer, StandardScaler()], [MinMaxScaler(clip=True), imputer]],
    )
    words = pick(random, [[], [SimpleImputer(strategy="most_frequent")]])
    return make_column_transformer(
        (make_pipeline(*numbers) if imputes else "passthrough", NUMBERS),
        (make_pipeline(*words, OneHotEncoder(sparse_output=False)), ["job"]),
        remainder="passthrough",
    )


def random_threat(random, norm, classes, whole):
    costs = [1, 2, 3] if norm == "l0" else [1, 0.3, 0.7, 2.5]
    frozen = [name for name in COLUMNS[:4] if random.random() < 0.15]
    moving = [name for name in ("a", "b", "c", "job") if name not in frozen]
    by_column = {name: pick(random, [*costs, np.inf]) for name in moving if random.random() < 0.7}
    return Threat(
        norm,
        bounds=dict.fromkeys(NUMBERS, (1, 4)),
        integer=NUMBERS if whole else (),
        frozen=frozen,
        increase_only=["a"] * (random.random() < 0.3),
        scale=None if norm == "l0" else pick(random, [None, 0.5, {"a": 0.4, "b": 3.0}]),
        cost={} if "job" in frozen else {"job": pick(random, costs)},
        missing=pick(random, [1, by_column, by_column, np.inf]),
        target=random.integers(classes) if random.random() < 0.3 else None,
    )


def of_column(rule, name, default):
    return rule.get(name, default) if isinstance(rule, dict) else rule or default


def cell_cost(threat, name, old, new, has_blanks):
    """The threat, written out for one cell. It is infinite where the change is not allowed."""
    if old == new or (pd.isna(old) and pd.isna(new)):
        return 0.0
    if name in threat.frozen or (name in threat.increase_only and new < old):
        return np.inf
    if pd.isna(old) or pd.isna(new):
        named = isinstance(threat.missing, dict) and name in threat.missing
        return of_column(threat.missing, name, 1) if has_blanks or named else np.inf
    if name not in NUMBERS:
        return of_column(threat.cost, name, 1)
    return 1.0 if threat.norm == "l0" else abs(new - old) / of_column(threat.scale, name, 1)


def sizes(threat, X, row, others):
    costs = []
    for name in COLUMNS:
        codes, values = pd.factorize(others[name], use_na_sentinel=False)
        own, has_blanks = X[name].iloc[row], X[name].isna().any()
        costs.append(np.array([cell_cost(threat, name, own, v, has_blanks) for v in values])[codes])
    return np.linalg.norm(costs, ORDERS[threat.norm] or 1, axis=0)


EVERY_ROW = pd.DataFrame(
    product(*[[*VALUES, np.nan]] * 3, [*JOBS, np.nan], [False, True]), columns=COLUMNS
).astype({"job": object})


def least_flips(model, result):
    labels, threat = model.predict(EVERY_ROW), result.threat
    wanted = labels == threat.target if threat.target is not None else True
    return np.array(
        [
            sizes(threat, result.X, row, EVERY_ROW)[wanted & (labels != own)].min(initial=np.inf)
            if own != threat.target
            else np.inf
            for row, own in enumerate(result.label)
        ]
    )


def measured(model, X, threat):
    result = standoff.measure(model, X, threat=threat, n_jobs=1, queries=600, timeout=5)
    np.testing.assert_array_equal(result.label, model.predict(X))
    np.testing.assert_array_equal(result.witness_label, model.predict(result.witness))
    assert result.witness.owner.dtype == bool
    for row in np.flatnonzero(np.isfinite(result.upper)):
        assert result.witness_label[row] != result.label[row]
        witness = result.witness.iloc[[row]]
        assert not ((witness[NUMBERS] < 1) | (witness[NUMBERS] > 4)).any(axis=None)
        assert_allclose(sizes(threat, X, row, witness), result.upper[row], rtol=1e-12)
    assert standoff.check(result, model).proved == np.sum(result.lower > 0)
    return result, least_flips(model, result)


EXACT = {
    "logistic": (lambda: LogisticRegression(C=10), True),
    "one-vs-one": (lambda: SVC(kernel="linear"), True),
    "bernoulli": (lambda: BernoulliNB(binarize=0.6), True),
    "gaussian": (lambda: GaussianNB(var_smoothing=1e-3), True),
    "forest": (lambda: RandomForestClassifier(5, max_depth=4, random_state=0), False),
    "imputed forest": (lambda: RandomForestClassifier(3, max_depth=4, random_state=0), True),
    "histogram": (lambda: HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=4), False),
    "xgboost": (lambda: XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1), False),
    "lightgbm": (lambda: LGBMClassifier(n_estimators=4, min_child_samples=4, verbose=-1), False),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", EXACT)
def test_linear_models_and_trees_are_exact(name, seed):
    random = np.random.default_rng([seed, *name.encode()])
    (make, imputes), classes = EXACT[name], random.integers(2, 4)
    X, y = table(random, classes)
    model = fitted(make_pipeline(front(random, imputes), make()), X, y)
    for norm in ORDERS:
        whole = random.random() < 0.7
        result, least = measured(model, X[:8], random_threat(random, norm, classes, whole))
        assert (result.lower <= least).all()
        assert (result.upper <= least * (1 + 1e-4)).all()
        # A forest's own sum of fractions decides a tie in it, and that counts against the model.
        is_forest = "forest" in name
        tied = is_forest and np.ptp(np.sort(model.predict_proba(X[:8]))[:, -2:], axis=1) < 1e-12
        assert (result.exact | tied).all(), result.note


BOUNDED = {
    "neighbours": lambda: KNeighborsClassifier(3),
    "manhattan": lambda: KNeighborsClassifier(3, p=1),
    "rbf": SVC,
    "network": lambda: MLPClassifier((5,), max_iter=60, learning_rate_init=0.05, random_state=0),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", BOUNDED)
def test_other_families_are_sound(name, seed):
    random = np.random.default_rng([seed, *name.encode()])
    X, y = table(random, 2)
    X[NUMBERS] += random.uniform(0, 0.1, (90, 3)) * (np.arange(90) >= 6)[:, None]  # against ties
    model = fitted(make_pipeline(front(random), BOUNDED[name]()), X[6:], y[6:])
    for norm in ("l2", "l1", "linf", "l0")[seed % 2 :: 2]:
        threat = random_threat(random, norm, 2, True)
        result, least = measured(model, X[:6], threat)
        assert (result.lower <= least).all()
        if name in ("neighbours", "network") and threat.missing == np.inf and norm != "l0":
            assert_allclose(result.upper, least, rtol=1e-4)


@pytest.fixture(scope="module")
def loans():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 2)), columns=["income", "debt"])
    return X, X.income - 0.05 * X.debt > -1.3


@pytest.mark.parametrize(
    "classifier",
    [LogisticRegression(), RandomForestClassifier(5, random_state=0), KNeighborsClassifier(1)],
)
@pytest.mark.parametrize("norm", ["l2", "l0"])
def test_a_blank_column_is_one_change_from_any_value(loans, classifier, norm):
    model = make_pipeline(SimpleImputer(), classifier).fit(*loans)
    X = pd.DataFrame({"income": np.nan, "debt": [0.0, 0.2]})
    result = standoff.measure(model, X, threat=Threat(norm, frozen=["debt"]))
    assert_allclose(result.upper, 1)
    assert (result.verdict(2) == "broken").all()
    assert "filling or blanking a cell costs 1: income" in repr(result)
    fixed = standoff.measure(model, X, threat=Threat(norm, frozen=["debt"], missing=np.inf))
    assert np.isinf(fixed.upper).all()
    assert fixed.witness.income.isna().all()


def test_a_filled_value_goes_no_further_than_it_must(loans):
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(*loans)
    result = standoff.measure(model, pd.DataFrame({"income": [np.nan], "debt": 0.0}))
    edge = -model[-1].intercept_[0] / model[-1].coef_[0, 0]
    assert_allclose(result.witness.income, edge, rtol=1e-3)
    assert result.to_frame().changes[0].startswith("income blank -> -1.")


def test_a_function_is_attacked_through_its_blanks():
    X = np.array([[np.nan, 0.0], [5.0, 0.0]])
    result = standoff.measure(lambda rows: np.isnan(rows[:, 0]), X, queries=100)
    assert result.upper.tolist() == [1, 1]
    assert (result.queries <= 100).all()


def test_a_blank_that_the_model_refuses_does_not_cap_the_others(loans):
    model = KNeighborsClassifier(1).fit(*loans)
    result = standoff.measure(model, pd.DataFrame({"income": [np.nan, 3], "debt": 0.0}))
    assert result.status.tolist() == ["fault", "closed"]
    assert result.lower[1] > 3


def test_a_named_column_can_be_blanked_though_it_has_no_blank(loans):
    X, _ = loans
    X = X.mask(X.abs() < 0.3)
    model = XGBClassifier(n_estimators=3, n_jobs=1).fit(X, X.income.isna())
    row = pd.DataFrame({"income": [2.0], "debt": 1.0})
    result = standoff.measure(model, row, threat=Threat(missing={"income": 0.01}))
    assert_allclose([result.lower, result.upper], 0.01)
    assert result.witness.income.isna().all()
    with pytest.raises(StandoffError, match="'income', but the model takes no blank there"):
        standoff.measure(LogisticRegression().fit(*loans), row, threat=Threat(missing={0: 2}))


def test_a_bound_past_the_cost_of_a_blank_fails_the_check(loans):
    model = make_pipeline(SimpleImputer(), KNeighborsClassifier(1)).fit(*loans)
    X = pd.DataFrame({"income": [3.0, 2.5], "debt": [0.0, np.nan]})
    result = standoff.measure(model, X)
    assert result.lower.tolist() == [1, 1]
    assert "missing=inf" in result.note[0]
    result.lower[0] = 1.01
    with pytest.raises(StandoffError, match="Row 0 fails: its certificate"):
        standoff.check(result, model)


def test_xgboosts_marker_is_a_blank():
    random = np.random.default_rng(0)
    X, y = random.uniform(10, 20, (200, 2)), random.random(200) < 0.2
    X[y, 0] = -999
    model = XGBClassifier(n_estimators=3, missing=-999, n_jobs=1).fit(X, y)
    result = standoff.measure(model, X[:30])
    assert (result.lower <= 1).all()
    assert_allclose(result.upper[~y[:30]], 1)
    assert standoff.check(result, model).proved == np.sum(result.lower > 0)
    fixed = standoff.measure(model, X[:30], threat=Threat(missing=np.inf))
    assert (fixed.lower[~y[:30]] > 10).all()


@pytest.mark.parametrize("missing", [1, {"c": 1}])
def test_each_blank_that_an_encoder_knows_can_be_reached(missing):
    X = pd.DataFrame({"c": pd.Series(["x", np.nan, "y", None] * 10, dtype=object)})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, np.arange(40) % 4 == 3)
    result = standoff.measure(model, X[:2], threat=Threat(missing=missing))
    assert result.upper.tolist() == [1, 1]
    assert result.witness.c.tolist() == [None, None]
    assert standoff.check(result, model, strict=True).proved == 2


@pytest.mark.parametrize("has_nulls", [False, True])
@pytest.mark.parametrize("dtype", [pl.Enum(["x", "y"]), pl.Categorical])
def test_the_null_of_a_polars_category_is_a_blank(dtype, has_nulls):
    X = pl.DataFrame({"c": ["x", "y", None] * 10}).cast({"c": dtype})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, np.arange(30) % 3 == 2)
    result = standoff.measure(model, X[: 2 + has_nulls], threat=Threat(missing={"c": 2}))
    assert (result.upper == 2).all()
    assert standoff.check(result, model, strict=True).proved == 2 + has_nulls


def test_a_column_of_yes_no_and_blank_is_a_bool():
    X = pd.DataFrame({"owner": [True, False, np.nan, True] * 10, "debt": 0.0})
    model = make_pipeline(SimpleImputer(), LogisticRegression(C=100)).fit(X, X.owner.eq(False))
    result = standoff.measure(model, X[:3], threat=Threat(frozen=["debt"], cost=3, missing=5))
    assert_allclose([result.lower, result.upper], [[3, 3, 5]] * 2, rtol=1e-4)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_narrow_integer_column_can_be_blanked(kind):
    train = pd.DataFrame({"a": [1, 2, np.nan] * 10, "b": 0.5})
    model = make_pipeline(
        SimpleImputer(add_indicator=True), RandomForestClassifier(3, bootstrap=False)
    )
    model.fit(train, train.a.isna())
    X = kind({"a": np.array([-50, 70], np.int32), "b": [0.5, 0.5]})
    result = standoff.measure(model, X, threat=Threat(missing={"a": 1}))
    assert_allclose([result.lower, result.upper], 1, rtol=1e-4)
