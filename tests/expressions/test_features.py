"""Engineered features in front of any family, and the steps that cannot be read."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data
from xgboost import XGBClassifier

import standoff
from tests.expressions.cases import (
    GRID,
    MOST,
    assert_as_enumerated,
    framed,
    least_flips,
    measured,
    vote,
    whole_numbers,
)
from tests.oracles.tables import fitted

LIGHTGBM = LGBMClassifier(n_estimators=6, min_child_samples=3, verbose=-1)
LOGISTIC, FOREST = LogisticRegression(C=10), RandomForestClassifier(3, random_state=0)

STEPS = {
    "log1p": (FunctionTransformer(np.log1p), LOGISTIC),
    "power": (preprocessing.PowerTransformer(), GaussianNB()),
    "quantiles": (preprocessing.QuantileTransformer(n_quantiles=20), LOGISTIC),
    "normal": (
        preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
        LOGISTIC,
    ),
    "bins": (preprocessing.KBinsDiscretizer(3), XGBClassifier(n_estimators=4)),
    "encoded bins": (
        make_pipeline(preprocessing.KBinsDiscretizer(3, encode="ordinal"), OneHotEncoder()),
        LOGISTIC,
    ),
    "splines": (preprocessing.SplineTransformer(3), LIGHTGBM),
    "straight splines": (preprocessing.SplineTransformer(3, extrapolation="linear"), LOGISTIC),
    "periodic splines": (preprocessing.SplineTransformer(4, 2, extrapolation="periodic"), LOGISTIC),
    "polynomials": (make_pipeline(preprocessing.PolynomialFeatures(3), StandardScaler()), LOGISTIC),
    "unit rows": (preprocessing.Normalizer(), LOGISTIC),
    "shares": (preprocessing.Normalizer("max"), FOREST),
    "union": (make_union(preprocessing.Binarizer(threshold=2), PCA(2)), FOREST),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_of_scikit_learns(name):
    seed = list(STEPS).index(name)
    model = fitted(make_pipeline(*STEPS[name]), *whole_numbers(seed, 2 + seed % 2))
    assert_as_enumerated(model, GRID, ["l1", "l2", "linf", "l0"][seed % 4])


@pytest.mark.parametrize("classes", [2, 3])
def test_bins_before_a_linear_model_are_trees(classes):
    model = make_pipeline(preprocessing.KBinsDiscretizer(4), LOGISTIC)
    assert_as_enumerated(fitted(model, *whole_numbers(3, classes)), GRID, "l2", method="trees")


def in_pandas(X):
    X = X.copy()
    X["ratio"] = X.a / X["b"].replace(0, np.nan)
    X["total"] = X[["a", "b"]].sum(axis=1)
    X.loc[X.c > 3, "a"] = 1
    parts = [X.fillna(-1), (X.b // 2).rename("half"), X.c.where(X.c.between(1, 3), 0).rename("d")]
    return pd.concat(parts, axis=1).assign(e=lambda own: own.a.map({0: 1, 1: 5}).fillna(0))


def in_numpy(X):
    X = np.asarray(X, dtype=float)
    out = np.zeros((X.shape[0], 3))
    out[:, 0] = X[:, 0] * X[:, 1]
    out[:, 1] = np.divide(X[:, 2], X[:, 0], out=np.zeros_like(X[:, 0]), where=X[:, 0] != 0)
    out[:, 2] += np.sqrt(X[:, 1])
    out[out > 9] = 9
    return np.hstack([out, np.clip(X, 1, 4) @ np.array([[1], [0.5], [-1]])])


def comparisons(X):
    columns = {
        "signed": np.where(X.a > X.b, X.c, -X.c),
        "both": ((X.a / (X.b + 1) >= 0.5) & ~(X.c == 3)).astype(int),
        "top": X.max(axis=1),
        "rounded": (X.a / 2).round(),
    }
    return pd.DataFrame(columns, index=X.index)


class Centred(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        validate_data(self, X)
        self.mean_ = X.mean()
        return self

    def _centred(self, X):
        return X - self.mean_ if isinstance(X, pd.DataFrame) else X

    def transform(self, X):
        check_is_fitted(self)
        own = validate_data(self, X, reset=False)
        return np.c_[self._centred(X), own[:, 0] * own[:, 2]]


@pytest.mark.parametrize(
    ("step", "dtype"),
    [
        (FunctionTransformer(in_pandas), int),
        (FunctionTransformer(in_numpy), np.float32),
        (FunctionTransformer(comparisons), {"a": np.float32, "b": np.int32}),
        (Centred(), float),
    ],
    ids=["pandas", "numpy", "comparisons", "class"],
)
def test_arithmetic_is_read_by_tracing(step, dtype):
    X, y = whole_numbers(4)
    model = fitted(make_pipeline(step, LOGISTIC), framed(X).astype(dtype), y)
    assert_as_enumerated(model, framed(GRID).astype(dtype), "l1")


@pytest.mark.parametrize("classifier", [LIGHTGBM, LOGISTIC, FOREST], ids=["all", "neither", "nan"])
def test_zero_denominators(classifier):
    """They give infinities and NaN, which a classifier takes or raises on."""
    X, y = whole_numbers(5)
    kept = slice(None) if classifier is LIGHTGBM else X[:, 1] > 0
    ratio = FunctionTransformer(lambda X: np.column_stack([X[:, 0] / X[:, 1], X[:, 2]]))
    model = fitted(make_pipeline(ratio, classifier), X[kept], y[kept])
    assert_as_enumerated(model, GRID[GRID[:, 1].argsort(kind="stable")], "l1")


@pytest.mark.parametrize("booster", [LIGHTGBM, HistGradientBoostingClassifier(max_iter=5)])
def test_trees_that_split_off_an_infinity(booster):
    ratio = FunctionTransformer(lambda X: np.c_[(X[:, 0] - 2.5) / X[:, 1], X[:, 2]])
    X = np.tile(GRID, (2, 1))
    model = fitted(make_pipeline(ratio, booster), X, 1 * (X[:, 1] == 0))
    assert_as_enumerated(model, GRID, "l1")


def test_a_denominator_of_minus_zero_keeps_its_sign():
    X = np.array([[1.0, 0.0], [1.0, -0.0], [-1.0, 0.0], [-1.0, -0.0]] * 9)
    ratio = FunctionTransformer(lambda X: np.tanh(X[:, :1] / X[:, 1:]))
    model = fitted(make_pipeline(ratio, LOGISTIC), X, [1, 0, 0, 1] * 9)
    result = measured(model, X[:4], standoff.Threat("l1", frozen=[1], integer=True))
    assert (result.lower <= 2).all()


def test_integers_that_overflow_get_no_false_bound():
    X, y = whole_numbers(6)
    product = FunctionTransformer(lambda X: (X.a * X.b * 9 - X.c).to_frame())
    model = fitted(make_pipeline(product, FOREST), framed(X).astype(np.int8), y)
    assert_as_enumerated(model, framed(GRID).astype(np.int8), "l1", exact=0.1)


def test_text_passes_a_traced_step_and_stays_free_to_change():
    def added(X):
        return X.assign(pay=X.a * (X.job == "cook"), site=X.site.fillna("none")).drop(columns="job")

    grid = framed(GRID[::3]).merge(pd.DataFrame({"job": ["cook", "clerk"]}), how="cross")
    grid = grid.merge(pd.DataFrame({"site": ["x", "y"]}), how="cross")
    y = 1 * (2 * added(grid).pay + 3 * (grid.site == "y") > 5)
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = fitted(make_pipeline(FunctionTransformer(added), encoder, LOGISTIC), grid, y)
    rows = grid[(grid.job == "clerk") & (grid.site == "x")][::8]
    result = measured(model, rows, standoff.Threat("l0", frozen=["a", "b", "c"]))
    changes = (rows[["job", "site"]].to_numpy()[:, None] != grid[["job", "site"]].to_numpy()).sum(2)
    same = (rows[["a", "b", "c"]].to_numpy()[:, None] == grid[["a", "b", "c"]].to_numpy()).all(2)
    least = np.where(same & (model.predict(grid) != result.label[:, None]), changes, np.inf).min(1)
    assert {1, 2} < {*least}
    np.testing.assert_array_equal([result.lower, result.upper], [least, least])


def swallowed(X):
    try:
        return X * 2 if X.a.max() > 1e9 else X
    except BaseException:
        return X


UNREAD = {
    "mixes rows in mean": lambda X: X - X.mean(),
    "mixes rows in max": lambda X: X.values / X.values.max(axis=0),
    "mixes rows in rank": lambda X: X.rank(),
    "mixes rows in subtract": lambda X: X - X.iloc[0],
    "mixes rows, by changing": lambda X: X.values[::-1],
    "mixes rows in ma": swallowed,
    "branches on its data": lambda X: X.a.apply(lambda a: a if a < 1e9 else 0).to_frame(),
    "on the size of the batch, or": lambda X: X / len(X),
    "depends on the size of the batch": lambda X: X * 2 if len(X) > 1e6 else X,
    "the size of the batch.": lambda X: X.clip(upper=1e9) if X.shape[0] == 1 else X,
    "depends on a row's place or index": lambda X: X.assign(d=pd.Series(X.a.values)).fillna(0),
    "or on chance": lambda X: X + np.random.default_rng().normal(size=X.shape) * 1e-12,
    "uses sin": np.sin,
    "uses a selection of rows": lambda X: X[X.a < 1e9],
}


@pytest.mark.parametrize("cause", UNREAD)
def test_a_step_that_cannot_be_read_is_named_with_its_operation(cause):
    X, y = whole_numbers(7)
    model = Pipeline([("odd", FunctionTransformer(UNREAD[cause])), ("last", LOGISTIC)])
    with np.errstate(all="ignore"):
        result = standoff.measure(fitted(model, framed(X), y), framed(X[:3]), queries=2)
    assert not result.lower.any()
    notes = [note for note in result.note if "cannot reason about" in note]
    assert "the step FunctionTransformer named 'odd', which " in notes[0]
    assert cause in notes[0]


def test_a_step_that_writes_to_shared_rows_is_refused():
    def doubled(X):
        X *= 2
        return X

    X, y = whole_numbers(8)
    model = vote(make_pipeline(FunctionTransformer(doubled), LOGISTIC), FOREST)
    result = standoff.measure(fitted(model, X.copy(), y), X[:2], queries=2)
    assert "writes to rows that other parts of the model read" in result.note[0]


def test_fractions_in_an_array_of_integers_are_refused():
    def halved(X):
        X = X.copy()
        X[:, 0] = X[:, 0] / 2
        return X

    X, y = whole_numbers(9)
    model = fitted(make_pipeline(FunctionTransformer(halved), LOGISTIC), X.astype(int), y)
    result = standoff.measure(model, X[:2].astype(int), queries=2)
    assert "writes fractions to a column of integers" in result.note[0]


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_a_ratio_of_real_numbers_closes_on_its_line(norm):
    """The label is whether `a / b` is over one threshold, so the boundary is a straight line."""
    X = np.random.default_rng(0).uniform(1, MOST, (60, 2))
    ratio = FunctionTransformer(lambda X: X[:, :1] / X[:, 1:])
    stump = RandomForestClassifier(1, max_depth=1, random_state=0)
    model = make_pipeline(ratio, stump).fit(X, X[:, 0] > 1.1 * X[:, 1])
    normal = np.array([1, -stump.estimators_[0].tree_.threshold[0]])
    least = abs(X[:8] @ normal) / np.linalg.norm(normal, {"l1": np.inf, "l2": 2, "linf": 1}[norm])
    result = measured(model, X[:8], standoff.Threat(norm, bounds=(0.01, 9)), timeout=5)
    assert result.exact.all()
    assert (result.lower <= least + 1e-6).all()
    np.testing.assert_allclose(result.upper, least, rtol=1e-4, atol=1e-6)


CURVES = {
    "products": lambda a, b: [a * b, a / (b + 3.5), a**3, (a - b) ** 2, (b + 3.5) ** -0.7],
    "logarithms": lambda a, b: [np.log1p(a * a), np.exp(b), np.expm1(a / 2), np.log10(b + 3.1)],
    "odd functions": lambda a, b: [np.tanh(a + b), np.arctan(3 * a), np.arcsinh(b), np.cbrt(a)],
    "kinks": lambda a, b: [abs(a - b), np.minimum(a, b * b), np.sqrt(abs(b)), np.floor(2 * a)],
    "jumps": lambda a, b: [np.where(a > b, a, -b), np.sign(b), np.ceil(a + b), np.round(a, 1)],
}


@pytest.mark.parametrize("name", CURVES)
def test_no_bound_on_real_numbers_passes_a_flip_on_a_fine_grid(name):
    random = np.random.default_rng(list(CURVES).index(name))
    X = random.uniform(-3, 3, (80, 2))
    step = FunctionTransformer(lambda X: np.column_stack(CURVES[name](X[:, 0], X[:, 1])))
    scores = StandardScaler().fit_transform(step.transform(X))
    scores = scores @ random.normal(size=scores.shape[1])
    model = fitted(make_pipeline(step, StandardScaler(), LOGISTIC), X, scores > np.median(scores))
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 301)] * 2), axis=-1).reshape(-1, 2)
    for norm in ("l1", "l2", "linf"):
        result = measured(model, X[:6], standoff.Threat(norm, bounds=(-3, 3)), timeout=5)
        least = least_flips(X[:6], result.label, grid, 1 * model.predict(grid), norm)
        assert (result.lower <= least).all()
        assert result.exact.all(), (result.lower, result.upper, least)
