"""Votes, stacks, bags and calibrations, against every row of a small table."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from standoff._families.composite import platt
from tests.expressions.cases import GRID, assert_as_enumerated, vote, whole_numbers
from tests.oracles.tables import fitted

LIGHTGBM = LGBMClassifier(n_estimators=6, min_child_samples=3, verbose=-1)
XGBOOST, LOGISTIC = XGBClassifier(n_estimators=4), LogisticRegression()
FOREST = ensemble.RandomForestClassifier(4, random_state=0)
TREE = DecisionTreeClassifier(max_depth=4, random_state=0)
NETWORK = MLPClassifier((3,), solver="lbfgs", max_iter=20, random_state=0)
HUBER = SGDClassifier(loss="modified_huber", random_state=0)


def stack(*members, **options):
    return ensemble.StackingClassifier(vote(*members).estimators, cv=2, **options)


def calibrated(member, method, **options):
    return CalibratedClassifierCV(member, method=method, cv=2, **options)


# The model, its classes, the norm and the target.
MODELS = {
    "soft vote": (vote(LIGHTGBM, XGBOOST, LOGISTIC, weights=[1, 2, 0.5]), 2, "l1", None),
    "soft vote with ties": (vote(TREE, FOREST), 2, "l2", None),
    "soft vote of others": (
        vote(NETWORK, HUBER, BernoulliNB(binarize=2), GaussianNB()),
        3,
        "l1",
        2,
    ),
    "soft vote with libsvm": (vote(TREE, SVC(probability=True, random_state=0)), 2, "linf", None),
    "hard vote with ties": (
        vote(LIGHTGBM, FOREST, LOGISTIC, LinearSVC(), voting="hard"),
        2,
        "l0",
        None,
    ),
    "hard vote": (vote(SVC(), TREE, QuadraticDiscriminantAnalysis(), voting="hard"), 3, "l2", 0),
    "stack": (stack(FOREST, LIGHTGBM, LOGISTIC), 2, "l1", None),
    "stack under a tree": (
        stack(LinearSVC(), TREE, final_estimator=TREE, passthrough=True),
        3,
        "l1",
        None,
    ),
    "stack of labels": (stack(TREE, LOGISTIC, stack_method="predict"), 3, "linf", None),
    "bag": (ensemble.BaggingClassifier(LOGISTIC, 3, max_features=2, random_state=0), 3, "l2", 1),
    "bag of votes": (
        ensemble.BaggingClassifier(make_pipeline(StandardScaler(), LinearSVC()), 4, random_state=0),
        2,
        "l1",
        None,
    ),
    "sigmoid": (CalibratedClassifierCV(LIGHTGBM), 2, "l2", None),
    "isotonic": (calibrated(XGBOOST, "isotonic"), 3, "l1", None),
    "temperature": (calibrated(FOREST, "temperature"), 3, "l0", None),
    "one against all": (OneVsRestClassifier(TREE), 3, "l1", 2),
    "cut-off": (
        FixedThresholdClassifier(vote(TREE, LOGISTIC), threshold=0.3, pos_label=0),
        2,
        "l2",
        None,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_brackets_close_on_the_least_flip(name):
    model, classes, norm, target = MODELS[name]
    model = fitted(model, *whole_numbers(list(MODELS).index(name), classes))
    assert_as_enumerated(model, GRID, norm, target, method="expressions")


def test_neighbours_vote_beside_other_models():
    X, y = whole_numbers(0)
    X += np.random.default_rng(0).uniform(-0.2, 0.2, X.shape)  # a tie of distances has no rule
    assert_as_enumerated(
        fitted(vote(KNeighborsClassifier(3), LOGISTIC), X[:40], y[:40]), GRID, "l1"
    )


def with_a_level_half(ensembled):
    """The calibration is exactly 1/2 where the first column is 2 or 3."""
    X = np.repeat(GRID[::6], 4, axis=0)
    y = np.where(np.isin(X[:, 0], [2, 3]), np.arange(len(X)) % 2, X[:, 0] > 3).astype(int)
    folds = [(np.arange(len(X)),) * 2] * 2 if ensembled else [(np.arange(len(X)),) * 2]
    member = DecisionTreeClassifier(max_depth=2)
    model = CalibratedClassifierCV(member, method="isotonic", cv=folds).fit(X, y)
    assert (model.predict_proba(GRID)[:, 1] == 0.5).any()
    return model


@pytest.mark.parametrize("threshold", [None, 0.5])
@pytest.mark.parametrize("method", ["trees", "expressions"])
def test_a_tie_on_a_step_of_the_calibration_goes_the_models_way(method, threshold):
    model = with_a_level_half(method == "expressions")
    assert_as_enumerated(model, GRID, "l1", threshold=threshold, method=method)


@pytest.mark.parametrize(
    ("member", "calibration", "method"),
    [
        (LIGHTGBM, "isotonic", "trees"),
        (XGBOOST, "temperature", "trees"),
        (LOGISTIC, "isotonic", "linear"),
    ],
)
def test_one_calibrated_model_is_a_cut_off_in_its_own_family(member, calibration, method):
    model = fitted(calibrated(member, calibration, ensemble=False), *whole_numbers(1))
    assert_as_enumerated(model, GRID, "l2", threshold=0.4, method=method)


@pytest.mark.parametrize(
    ("threshold", "method"), [(0.2, "linear"), (0.5, "linear"), (0.647, "expressions")]
)
def test_a_cut_off_on_libsvms_probability(threshold, method):
    """Near 0.647 the probability falls back, so it crosses that three times."""
    model = fitted(SVC(kernel="linear", probability=True, random_state=0), *whole_numbers(2))
    assert_as_enumerated(model, GRID, "l1", threshold=threshold, method=method)


def test_the_table_of_libsvms_probability_is_as_near_as_it_says():
    points = np.append(np.linspace(0, 1, 100_001), np.geomspace(1e-8, 0.01, 10_000))
    real = platt.coupled(points)[0][:, 0]
    assert abs(np.interp(points, *platt.curve()) - real).max() < platt.CURVE_ERROR
