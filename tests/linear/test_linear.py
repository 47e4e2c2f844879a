"""Linear scores with no discrete rule: against general solvers, and against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC

from standoff import Threat, check, measure
from tests.oracles import linear
from tests.oracles.promises import assert_brackets, assert_promises
from tests.oracles.seeds import SEEDS
from tests.oracles.tables import fitted, pick

WIDTH = 4
exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])


def cloud(random, classes, rows=80):
    y = np.arange(rows) % classes
    return random.normal(size=(classes, WIDTH))[y] + random.normal(size=(rows, WIDTH)), y


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("norm", ["l2", "l1", "linf", "l0"])
@pytest.mark.parametrize("one_vs_one", [False, True])
def test_random_pipelines_and_threats_agree_with_general_solvers(one_vs_one, norm, seed):
    random = np.random.default_rng([seed, one_vs_one, *norm.encode()])
    classes, units = 3 if one_vs_one else random.integers(2, 5), 10 ** random.uniform(-3, 3, WIDTH)
    X, y = cloud(random, classes)
    X *= units
    steps = [pick(random, [StandardScaler(), RobustScaler(), MinMaxScaler()])]
    steps += pick(random, [[], [PCA(3)], [SelectKBest(k=3)], [PCA(whiten=True)]])
    last = pick(random, [LogisticRegression(), RidgeClassifier(), LinearDiscriminantAnalysis()])
    last = SVC(kernel="linear", decision_function_shape="ovo") if one_vs_one else last
    model = fitted(make_pipeline(*steps, last), X, y)
    frozen, rising, falling = ([k] * random.integers(2) for k in random.permutation(WIDTH)[:3])
    ends = pick(random, [(X.min(axis=0), X.max(axis=0)), np.outer([-1, 1], [np.inf] * WIDTH)])
    scale, target = units * random.uniform(0.5, 2, WIDTH), pick(random, [None, None, 0, 1])
    rules = {"frozen": frozen, "increase_only": rising, "decrease_only": falling}
    rules |= {} if norm == "l0" else {"scale": scale}
    threat = Threat(norm, bounds=tuple(ends), target=target, **rules)

    result = measure(model, X[:4], threat=threat, timeout=None)

    assert check(result, model, strict=True).skipped == 0
    slopes, intercepts = linear.affine(lambda Z: model.decision_function(Z * units), WIDTH)
    regions = (
        linear.vote_regions(slopes / units, intercepts, classes)
        if one_vs_one
        else linear.argmax_regions(slopes / units, intercepts)
    )
    regions = list(regions)
    for row, x in enumerate(X[:4]):
        low = np.where(np.isin(range(WIDTH), [*frozen, *rising]), x, ends[0])
        high = np.where(np.isin(range(WIDTH), [*frozen, *falling]), x, ends[1])
        truth = linear.flip_distance(regions, x, result.label[row], norm, low, high, scale, target)
        assert_brackets(result, row, truth, truth)
        assert ((low <= result.witness[row]) & (result.witness[row] <= high)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e4), (1, 1e7)])
def test_the_bound_is_under_the_exact_margin_over_the_dual_norm(unit, offset, dtype):
    X, y = cloud(np.random.default_rng(0), 2)
    model = LogisticRegression().fit(X.astype(dtype), y)
    model.coef_ /= dtype(unit)
    model.intercept_ -= dtype(offset) * model.coef_.sum()
    X = (X * unit + offset).astype(dtype)
    slopes = exact(model.coef_[0])
    margins = abs(exact(X) @ slopes + exact(model.intercept_)[0])
    for norm, dual in (("linf", abs(slopes).sum()), ("l1", abs(slopes).max())):
        result = measure(model, X, threat=norm)
        assert (exact(result.lower) <= margins / dual).all()
        assert_promises(result, model)
        assert np.isfinite(result.upper).all()
        rounding = 1e4 * np.finfo(dtype).eps * (offset + unit)
        assert (result.upper - result.lower < rounding + 1e-8 * result.upper).all()


@pytest.mark.parametrize(
    ("model", "from_below", "from_above"),
    [
        (Perceptron(fit_intercept=False), 4, 3),
        (SVC(kernel="linear"), 3, 4),
        (OneVsRestClassifier(SVC(kernel="linear")), 4, 3),
        (FixedThresholdClassifier(Perceptron(fit_intercept=False)), 3, 4),
    ],
)
def test_a_score_of_exactly_zero_follows_the_models_own_rule(model, from_below, from_above):
    model.fit([[-1], [1]], [0, 1])
    result = measure(model, [[-3], [3]], threat=Threat(integer=[0]))
    assert result.upper.tolist() == [from_below, from_above]
    assert result.exact.all()
    assert_promises(result, model)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(), BernoulliNB(binarize=None)])
def test_a_threshold_moves_the_boundary(model):
    X, y = cloud(np.random.default_rng(1), 2)
    model.fit((X > 0) * 1.0, y)
    scores = getattr(model, "predict_proba", None) or model.decision_function

    def second(rows):
        return scores(rows).reshape(len(rows), -1)[:, -1]

    result = measure(model, X, threshold=0.8)
    np.testing.assert_array_equal(result.label, second(X) >= 0.8)
    np.testing.assert_allclose(second(result.witness), 0.8, atol=1e-6)
    assert result.exact.all()
    assert check(result, model, strict=True).skipped == 0


def test_a_scaler_that_clips_is_a_box():
    X, y = cloud(np.random.default_rng(2), 3)
    model = make_pipeline(MinMaxScaler(clip=True), LogisticRegression(C=100)).fit(X, y)
    plain = make_pipeline(MinMaxScaler(), LogisticRegression(C=100)).fit(X, y)
    result = measure(model, X)
    boxed = measure(plain, X, threat=Threat(bounds=(X.min(axis=0), X.max(axis=0))))
    np.testing.assert_allclose(result.upper, boxed.upper, rtol=1e-4)
    assert result.exact.all()
    assert_promises(measure(model, 3 * X), model)


def test_a_model_with_no_slope_cannot_be_flipped():
    X, y = cloud(np.random.default_rng(3), 2)
    model = LogisticRegression().fit(X, y)
    model.coef_[:] = 0
    result = measure(model, X[:3])
    assert np.isinf(result.lower).all()
    assert_promises(result, model)
