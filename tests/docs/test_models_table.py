"""The manual's table of what is exact, bounded or only attacked says what `measure` does."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, multiclass, naive_bayes, neighbors, svm, tree
from sklearn.base import ClassifierMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import standoff
from standoff._core.registry import _READERS, plug_ins
from standoff._families import reading  # noqa: F401  # it registers the built-in readers
from standoff._families.trees.read.ensembles import LAYOUTS


class Unread(linear_model.RidgeClassifier):
    pass


FEW = {"n_estimators": 3, "random_state": 0}
# By words of the table's first column.
EXAMPLES = {
    "`KNeighborsClassifier` with a Euclidean": [
        neighbors.KNeighborsClassifier(1),
        neighbors.NearestCentroid(),
    ],
    "The same with": [
        neighbors.KNeighborsClassifier(3, metric="cosine"),
        standoff.KLNeighborsClassifier(3, 2),
    ],
    "Manhattan": [
        neighbors.KNeighborsClassifier(3, weights="distance"),
        neighbors.RadiusNeighborsClassifier(2.5, outlier_label=0),
    ],
    "Other neighbours": [neighbors.KNeighborsClassifier(3, metric="cosine", weights="distance")],
    "`LogisticRegression`": [
        linear_model.LogisticRegression(),
        linear_model.LogisticRegressionCV(Cs=[1.0], cv=2),
        linear_model.Perceptron(),
        linear_model.RidgeClassifier(),
        linear_model.RidgeClassifierCV(),
        linear_model.SGDClassifier(random_state=0),
        LinearDiscriminantAnalysis(),
        svm.LinearSVC(),
        svm.SVC(kernel="linear"),
        svm.NuSVC(kernel="linear"),
        multiclass.OneVsRestClassifier(svm.LinearSVC()),
        multiclass.OneVsOneClassifier(svm.LinearSVC()),
    ],
    "`MultinomialNB`": [
        naive_bayes.MultinomialNB(),
        naive_bayes.ComplementNB(),
        naive_bayes.BernoulliNB(),
        naive_bayes.CategoricalNB(),
    ],
    "`GaussianNB`": [naive_bayes.GaussianNB()],
    "QDA": [
        QuadraticDiscriminantAnalysis(),
        svm.SVC(),
        svm.SVC(kernel="poly"),
    ],
    "scikit-learn's trees": [
        tree.DecisionTreeClassifier(random_state=0),
        tree.ExtraTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(**FEW),
        ensemble.ExtraTreesClassifier(**FEW),
        ensemble.BaggingClassifier(**FEW),
        ensemble.AdaBoostClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        XGBClassifier(n_estimators=3),
        LGBMClassifier(n_estimators=3, verbose=-1),
        CatBoostClassifier(3, depth=3, silent=True, thread_count=1, allow_writing_files=False),
    ],
    "`MLPClassifier`": [MLPClassifier((4,), solver="lbfgs", random_state=0)],
    "Anything else": [Unread()],
}
TAKE_NO_SPARSE_ROWS = (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
    ensemble.HistGradientBoostingClassifier,
    naive_bayes.CategoricalNB,
    naive_bayes.GaussianNB,
)
COLUMNS = [["l2", "l1", "linf"], ["l0"], ["patch"], ["words"]]

COUNTS = np.random.default_rng(0).integers(0, 5, (60, 4)).astype(float)
COUNTS[COUNTS.sum(axis=1) == 0] = 1
LABELS = (COUNTS @ [1, -1, 0.6, -0.5] > 0.2).astype(int)
TEXTS = [" ".join(np.repeat(["aa", "bb", "cc", "dd"], row.astype(int))) for row in COUNTS]


def table():
    page = (Path(__file__).parents[2] / "docs/reference/models.md").read_text("utf-8")
    section = page.split("## Classifiers")[1].split("\n## ")[0]
    lines = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:2] == "| "]
    return {cells[0]: cells[1:-1] for cells in lines[1:]}


def measured(model, norm):
    if norm == "words":
        return standoff.measure(model, TEXTS[:3], threat=norm, timeout=0.05, queries=100)
    threat = standoff.Threat(norm, bounds=(0, 4.5))
    return standoff.measure(model, COUNTS[:3] + 0.1, threat=threat, queries=100)


def fitted(model, X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of convergence, and of defaults that will change
        return clone(model).fit(X, LABELS)


def test_every_line_and_every_reader_has_an_example():
    assert [start for line in table() for start in EXAMPLES if line.startswith(start)] == list(
        EXAMPLES
    )
    assert len(table()) == len(EXAMPLES)
    shown = {type(model) for models in EXAMPLES.values() for model in models}
    built_in = {*_READERS, *LAYOUTS} - {*plug_ins()}
    missing = {kind.__name__ for kind in built_in - shown if issubclass(kind, ClassifierMixin)}
    assert missing <= {"PassiveAggressiveClassifier"}  # which scikit-learn is removing


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("start", "example"),
    [(start, model) for start, models in EXAMPLES.items() for model in models],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_the_table_is_true(start, example):
    [cells] = [cells for line, cells in table().items() if line.startswith(start)]
    model = fitted(example, COUNTS)
    for norms, claim in zip(COLUMNS, cells, strict=True):
        if norms == ["words"]:
            if isinstance(example, TAKE_NO_SPARSE_ROWS):
                continue
            model = fitted(make_pipeline(CountVectorizer(dtype=float), example), TEXTS)
        for norm in norms:
            result = measured(model, norm)
            if claim == "Attacked":
                assert {*result.status} == {"unsupported"}, norm
                assert not result.lower.any(), norm
            else:
                assert not {*result.status} & {"unsupported", "fault"}, (norm, result)
                assert result.lower.any(), norm
                assert {"Exact": result.exact.all(), "Bounded": True}[claim], (norm, result)
            assert np.isfinite(result.upper).any() or result.exact.all(), norm
