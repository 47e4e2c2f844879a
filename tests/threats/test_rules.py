"""Every rule of a threat, behind random pipelines, against enumeration with the real `predict`."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from standoff import KLNeighborsClassifier, measure
from tests.oracles import tables
from tests.oracles.seeds import FEW_SEEDS

NORMS = ["l2", "l1", "linf", "l0"]
LINEAR = {
    "logistic": LogisticRegression(),
    "hinge": SGDClassifier(random_state=0),
    "linear svc": LinearSVC(),
    "ridge": RidgeClassifier(),
    "perceptron": Perceptron(),
    "lda": LinearDiscriminantAnalysis(),
    "svc": SVC(kernel="linear"),
    "svc, ties broken": SVC(kernel="linear", break_ties=True),
    "one vs rest": OneVsRestClassifier(SVC(kernel="linear")),
    "one vs one": OneVsOneClassifier(LogisticRegression()),
    "one vs one svc": OneVsOneClassifier(SVC(kernel="linear")),
    "search": GridSearchCV(LogisticRegression(), {"C": [0.3, 3]}, cv=2),
    "multinomial": MultinomialNB(),
    "complement": ComplementNB(),
    "bernoulli": BernoulliNB(binarize=0.5),
    "categorical": CategoricalNB(min_categories=9),
}
CUT_OFF = {
    "fixed": FixedThresholdClassifier(LogisticRegression(), threshold=0.8),
    "fixed, first": FixedThresholdClassifier(MultinomialNB(), threshold=0.3, pos_label=0),
    "fixed score": FixedThresholdClassifier(LinearSVC(), threshold=0.7, pos_label=0),
    "huber": FixedThresholdClassifier(
        SGDClassifier("modified_huber", random_state=0), threshold=0.2
    ),
    "tuned": TunedThresholdClassifierCV(LinearDiscriminantAnalysis(), cv=2),
    "calibrated": CalibratedClassifierCV(LinearSVC(), ensemble=False),
    "few neighbours": FixedThresholdClassifier(KNeighborsClassifier(5), threshold=0.2),
    "neighbours, first": FixedThresholdClassifier(
        KNeighborsClassifier(4), threshold=0.75, pos_label=0
    ),
}
NEIGHBOURS = {
    "1": KNeighborsClassifier(1),
    "2": KNeighborsClassifier(2, algorithm="brute"),
    "5": KNeighborsClassifier(5),
    "cosine": KNeighborsClassifier(3, metric="cosine"),
    "quorum": KLNeighborsClassifier(3, 3),
}
BOUNDED = {
    "gaussian": GaussianNB(var_smoothing=1e-2),
    "qda": QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.3),
    "rbf": SVC(),
    "poly": SVC(kernel="poly", coef0=-0.5, break_ties=True),
    "manhattan": KNeighborsClassifier(3, p=1),
    "weighted": KNeighborsClassifier(3, weights="distance"),
}
NO_NEGATIVES = ("multinomial", "complement", "categorical", "fixed, first")
DENSE_ONLY = (*BOUNDED, "lda", "tuned", "categorical")


def random_case(classifier, name, seed, norms, classes=None, jitter=0.0, whole=tables.NUMBERS):
    random = np.random.default_rng([seed, *name.encode()])
    classes = classes or random.integers(2, 5)
    X, y = tables.random_table(random, classes, jitter=jitter)
    # Neighbours on categories alone are all ties, which have a test of their own.
    drops = not (jitter and "Neighbors" in repr(classifier))
    front = tables.random_front(random, name != "bernoulli", name in NO_NEGATIVES, drops)
    front[0].set_params(sparse_threshold=float(seed % 2 == 0 and name not in DENSE_ONLY))
    model = tables.fitted(make_pipeline(*front, clone(classifier)), X, y)
    inputs = tables.random_table(random, classes)[0][:3]
    norm = norms[(seed + len(name)) % len(norms)]
    return model, inputs, tables.random_rules(random, norm, classes, whole)


def truths(result, model, steps=1):
    pairs = zip(result.X.iterrows(), result.label, strict=True)
    return np.array(
        [tables.least_flip(model, row, label, result.threat, steps) for (_, row), label in pairs]
    )


def assert_exact(model, inputs, threat):
    result = measure(model, inputs, threat=threat, timeout=None)
    tables.assert_valid(result, model)
    truth = truths(result, model)
    assert (result.lower <= truth).all()
    assert result.exact.all(), (result.lower, result.upper, truth, result.note)
    np.testing.assert_allclose(result.upper, truth, rtol=1e-4)
    assert (result.witness.dtypes == inputs.dtypes).all()


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", LINEAR)
def test_linear_models_are_exact_on_a_grid(name, seed):
    model, inputs, threat = random_case(LINEAR[name], name, seed, NORMS, jitter=0.3)
    assert_exact(model, inputs, threat)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", CUT_OFF)
def test_moved_cut_offs_are_exact_on_a_grid(name, seed):
    norms = NORMS[: 3 if "neighbours" in name else 4]
    assert_exact(*random_case(CUT_OFF[name], name, seed, norms, classes=2, jitter=0.3))


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbours_are_exact_on_a_grid(name, seed):
    assert_exact(*random_case(NEIGHBOURS[name], name, seed, NORMS[:3], jitter=0.3))


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", ["1", "2", "5", "svc", "perceptron", "bernoulli"])
def test_ties_on_the_grid_widen_a_bracket_at_worst(name, seed):
    model, inputs, threat = random_case((LINEAR | NEIGHBOURS)[name], name, seed, NORMS[:3])
    result = measure(model, inputs, threat=threat, timeout=0.2)
    tables.assert_valid(result, model)
    truth = truths(result, model)
    assert (result.lower <= truth).all()
    assert (result.upper >= truth * (1 - 1e-12)).all()


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize(
    "name", ["logistic", "svc", "one vs one", "bernoulli", "categorical", "1", "5"]
)
def test_a_mix_of_whole_and_free_numbers_closes_below_a_fine_grid(name, seed):
    norms = NORMS[: 3 if name in NEIGHBOURS else 4]
    model, inputs, threat = random_case(
        (LINEAR | NEIGHBOURS)[name], name, seed, norms, jitter=0.3, whole=["a"]
    )
    result = measure(model, inputs, threat=threat, timeout=None)
    tables.assert_valid(result, model)
    assert (result.lower <= truths(result, model, steps=4)).all()
    assert result.exact.all(), (result.lower, result.upper, result.note)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", BOUNDED)
def test_minkowski_and_second_order_models_get_a_sound_bound_and_a_witness(name, seed):
    model, inputs, threat = random_case(
        BOUNDED[name], name, seed, NORMS[:3], jitter=0.3, whole=["a"]
    )
    result = measure(model, inputs, threat=threat, queries=600, timeout=None)
    tables.assert_valid(result, model)
    truth = truths(result, model, steps=4)
    assert (result.lower > 0).all()
    assert (result.lower <= truth).all()
    assert np.isfinite(result.upper[truth < 1.5]).all()
