"""The models that `standoff fit` tries for each kind, with their scaling and encoding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from standoff._core.errors import StandoffError

Candidates = dict[str, Any]  # unfitted models by description; the first wins a tie

_TREES = 100


class Columns:
    """The training columns, and the steps that turn them into what a classifier takes."""

    def __init__(self, X: Any) -> None:
        self.X, self.is_sparse = X, sparse.issparse(X)
        dtypes = X.dtypes if isinstance(X, pd.DataFrame) else ()
        self.text = [k for k, dtype in enumerate(dtypes) if dtype.kind == "O"]
        self.numeric = np.delete(np.arange(X.shape[1]), self.text)
        self.sizes = [X.iloc[:, k].nunique() for k in self.text]
        self.encoded_width = len(self.numeric) + sum(self.sizes)
        numbers = X.iloc[:, self.numeric] if self.text else X
        self.numbers = X.data if self.is_sparse else np.asarray(numbers)

    def before(self, classifier: Any, *, scale: bool = False, fill: bool = True) -> Any:
        """Put the steps in front. Without `fill`, numbers get an imputer only if they have gaps."""
        steps = []
        if fill or np.isnan(self.numbers).any():
            steps.append(SimpleImputer(keep_empty_features=True))
        if scale:
            steps.append(StandardScaler(with_mean=not self.is_sparse))
        if self.text:
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            branches = [("text", make_pipeline(_commonest(), encoder), self.text)]
            if len(self.numeric):
                numbers = make_pipeline(*steps) if steps else "passthrough"
                branches.insert(0, ("numbers", numbers, self.numeric.tolist()))
            steps = [ColumnTransformer(branches)]
        return make_pipeline(*steps, classifier) if steps else classifier


def _commonest() -> SimpleImputer:
    return SimpleImputer(strategy="most_frequent", keep_empty_features=True)


def _knn(columns: Columns, seed: int, neighbors: int = 1) -> Candidates:
    if neighbors > (rows := columns.X.shape[0]):
        raise StandoffError(f"-k is {neighbors:,}, but there are {rows:,} rows. Lower it.")
    # Beside one-hot columns, a number in large units would alone decide who is near.
    model = columns.before(KNeighborsClassifier(neighbors), scale=bool(columns.text), fill=False)
    return {f"k = {neighbors}": model}


def _svm(columns: Columns, seed: int, multiclass: str = "one-vs-all") -> Candidates:
    # SGD settles after about a million steps, however many rows they come from.
    passes = int(np.clip(10**6 // columns.X.shape[0], 10, 100))
    candidates = {}
    for alpha in (1e-2, 1e-3, 1e-1, 1e-4, 1.0, 1e-5):
        svm = SGDClassifier(loss="hinge", alpha=alpha, max_iter=passes, random_state=seed)
        model = OneVsOneClassifier(svm) if multiclass == "all-vs-all" else svm
        candidates[f"hinge loss, {multiclass}, alpha = {alpha:g}"] = columns.before(
            model, scale=True
        )
    return candidates


def _logistic(columns: Columns, seed: int) -> Candidates:
    return {"logistic regression": columns.before(LogisticRegression(max_iter=300), scale=True)}


def _bayes(columns: Columns, seed: int) -> Candidates:
    if len(columns.numeric) == 0:
        # CategoricalNB refuses a code that it has no count for, so unknown values get a spare one.
        spare = max(columns.sizes)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=spare)
        bayes = CategoricalNB(min_categories=spare + 1)
        return {"categorical naive Bayes": make_pipeline(_commonest(), encoder, bayes)}
    numbers = columns.numbers
    if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all():
        return {"Bernoulli naive Bayes": columns.before(BernoulliNB(binarize=0.5))}
    candidates = {}
    if not columns.is_sparse:
        # A column that is constant within a class, as one-hot ones often are, needs smoothing.
        for smoothing in (1e-9, 1e-3, 1e-1):
            model = columns.before(GaussianNB(var_smoothing=smoothing), scale=True)
            candidates[f"Gaussian naive Bayes, smoothing = {smoothing:g}"] = model
    if not (numbers < 0).any():
        candidates["multinomial naive Bayes"] = columns.before(MultinomialNB())
    if columns.text or columns.is_sparse:
        candidates["Bernoulli naive Bayes"] = columns.before(BernoulliNB(), scale=True)
    return candidates


def _tree(columns: Columns, seed: int) -> Candidates:
    tree = DecisionTreeClassifier(criterion="entropy", random_state=seed)
    return {"a tree with entropy splits": columns.before(tree, fill=False)}


def _forest(columns: Columns, seed: int) -> Candidates:
    forest = RandomForestClassifier(_TREES, random_state=seed)
    return {f"a random forest of {_TREES} trees": columns.before(forest, fill=False)}


RECIPES: dict[str, Callable[..., Candidates]] = {
    "knn": _knn,
    "svm": _svm,
    "logistic": _logistic,
    "bayes": _bayes,
    "tree": _tree,
    "forest": _forest,
}
