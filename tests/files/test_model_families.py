import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn import discriminant_analysis, ensemble, linear_model, naive_bayes, svm
from sklearn import feature_selection as selection
from sklearn import model_selection as search
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from standoff import StandoffError
from standoff._core.tree_indices import tree_fault

y = np.arange(90) % 3
X = np.c_[y, np.random.default_rng(0).random((90, 2)) + y[:, None] / 4]
X[::4, 0] = 3


def histogram():
    return ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=[0])


@pytest.mark.parametrize(
    "model",
    [
        linear_model.SGDClassifier(),
        linear_model.Perceptron(),
        linear_model.RidgeClassifierCV(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.NuSVC(kernel="poly"),
        naive_bayes.CategoricalNB(),
        naive_bayes.ComplementNB(),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        discriminant_analysis.QuadraticDiscriminantAnalysis(),
        OneVsOneClassifier(svm.SVC(kernel="linear")),
        OneVsRestClassifier(LogisticRegression()),
        CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        search.GridSearchCV(svm.SVC(), {"C": range(1, 3)}, cv=2),
        search.RandomizedSearchCV(svm.SVC(), {"C": [1]}, n_iter=1, scoring="f1_macro", cv=2),
        make_pipeline(SimpleImputer(), selection.SelectKBest(k=2), PCA(), LogisticRegression()),
        make_pipeline(selection.SelectKBest(selection.chi2, k=2), LogisticRegression()),
        make_pipeline(selection.RFE(svm.SVR(kernel="linear")), LogisticRegression()),
        DecisionTreeClassifier(max_leaf_nodes=5),
        DecisionTreeClassifier(min_samples_split=99),
        ensemble.RandomForestClassifier(2),
        ensemble.ExtraTreesClassifier(2),
        ensemble.BaggingClassifier(n_estimators=2, max_features=2),
        ensemble.AdaBoostClassifier(n_estimators=2),
        ensemble.GradientBoostingClassifier(n_estimators=2),
        ensemble.GradientBoostingClassifier(n_estimators=2, init="zero"),
        ensemble.HistGradientBoostingClassifier(max_iter=2, early_stopping=True),
        histogram(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_predict_the_same_after_a_trip(model, reload):
    assert_array_equal(reload(model.fit(X, y)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (search.FixedThresholdClassifier(LogisticRegression(), threshold=0.3), X),
        (search.TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=5), X),
        (ensemble.GradientBoostingClassifier(n_estimators=2), X),
        (svm.SVC(), sparse.csr_matrix(X)),
        (svm.SVC(kernel="precomputed"), X @ X.T),
        (
            make_pipeline(
                make_column_transformer(
                    (OneHotEncoder(), make_column_selector(dtype_exclude=np.number)),
                    (StandardScaler(), ["a"]),
                    remainder="passthrough",
                ),
                LogisticRegression(),
            ),
            pd.DataFrame(X, columns=list("abc")).assign(d=["u", "v"] * 45),
        ),
    ],
)
def test_two_classes_and_other_kinds_of_rows(model, rows, reload):
    assert_array_equal(reload(model.fit(rows, y == 1)).predict(rows), model.predict(rows))


def test_a_search_over_distributions_is_refused_with_advice(reload):
    with pytest.raises(StandoffError, match=r"scipy\.stats.*best_estimator_"):
        reload(search.RandomizedSearchCV(svm.SVC(), {"C": stats.uniform()}))


@pytest.mark.parametrize(
    ("left", "right", "fault"),
    [
        ([3, -1, -1, 1, -1], [4, -1, -1, 2, -1], None),
        ([1, 0, -1, -1], [2, 3, -1, -1], "node 1 has the child 0, outside 1 to 3"),
        ([1, 3, -1, 1, -1, -1], [2, 4, -1, 5, -1, -1], "node 1 has more than one parent"),
        ([1, -1], [-1, -1], "node 0 has the child -1, outside 1 to 1"),
        ([1, -1], [1], "its arrays differ in length"),
        ([], [], "it has no nodes"),
    ],
)
def test_tree_faults(left, right, fault):
    left, right = np.array(left, int), np.array(right, int)
    assert tree_fault(left, right, np.zeros_like(left), left == -1, 1) == fault


@pytest.mark.parametrize(
    ("field", "value"),
    [("left_child", 99), ("left_child", 0), ("right_child", -1), ("feature", 3), ("feature", -2)],
)
def test_a_damaged_tree_is_refused(field, value, reload):
    model = ensemble.GradientBoostingClassifier(n_estimators=2).fit(X, y)
    model.estimators_[1, 2].tree_.__getstate__()["nodes"][field][0] = value
    with pytest.raises(StandoffError, match=f"node 0 has the .* {value}, outside"):
        reload(make_pipeline(model))


@pytest.mark.parametrize(
    ("field", "value"), [("left", 99), ("right", 0), ("feature_idx", 3), ("bitset_idx", 99)]
)
def test_a_damaged_histogram_tree_is_refused(field, value, reload):
    model = histogram().fit(X, y)
    root = model._predictors[0][0].nodes[0]
    assert root["is_categorical"]
    root[field] = value
    with pytest.raises(StandoffError, match="in a tree"):
        reload(model)


@pytest.mark.parametrize(
    ("model", "name", "damage"),
    [
        (DecisionTreeClassifier(), "n_features_in_", lambda width: 1),
        (DecisionTreeClassifier(), "tree_", lambda tree: None),
        (DecisionTreeClassifier(), "_validate_X_predict", lambda method: np.negative),
        (ensemble.GradientBoostingClassifier(n_estimators=1), "estimators_", lambda e: np.c_[e, e]),
        (histogram(), "n_features_in_", lambda width: 1),
        (svm.SVC(), "support_", lambda support: np.r_[support, support]),
        (svm.SVC(), "support_vectors_", lambda vectors: vectors[:, :1].copy()),
        (svm.SVC(), "_n_support", lambda counts: counts + np.int32([99, -99, 0])),
        (svm.SVC(), "_dual_coef_", lambda coefficients: coefficients[:1]),
        (svm.SVC(), "_intercept_", lambda intercepts: intercepts[:1]),
        (svm.SVC(), "_probA", lambda slopes: np.ones(1)),
    ],
)
def test_parts_that_do_not_match_are_refused(model, name, damage, reload):
    setattr(model.fit(X, y), name, damage(getattr(model, name)))
    with pytest.raises(StandoffError, match=r"not match|no nodes|was replaced"):
        reload(model)
