"""The scikit-learn models that `standoff fit` tries for each kind, with their preprocessing."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from standoff._cli.terminal import show
from standoff._cli.validation import Folds
from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted
from standoff._io import reading
from standoff._io.models import save_model

Candidates = dict[str, Any]  # unfitted models by description; the first wins a tie

_TREES = 100


class Columns:
    """The training columns, and the preprocessing that turns them into what a classifier takes."""

    def __init__(self, X: Any) -> None:
        self.X, self.is_sparse = X, sparse.issparse(X)
        dtypes = X.dtypes if isinstance(X, pd.DataFrame) else ()
        self.text = [k for k, dtype in enumerate(dtypes) if dtype.kind == "O"]
        self.numeric = np.delete(np.arange(X.shape[1]), self.text)
        self.sizes = [X.iloc[:, k].nunique() for k in self.text]
        self.encoded_width = len(self.numeric) + sum(self.sizes)
        numbers = X.iloc[:, self.numeric] if self.text else X
        self.numbers = X.data if self.is_sparse else np.asarray(numbers)

    def check(self, path: str) -> None:
        """Refuse infinite values, and columns of text that are empty or too large to encode."""
        X, rows = self.X, self.X.shape[0]

        def name(position: int) -> str:
            spelled = X.columns[position] if hasattr(X, "columns") else None
            return repr(spelled) if isinstance(spelled, str) else str(position + 1)

        if (infinite := np.isinf(self.numbers)).any():
            first = np.argwhere(infinite)[0]
            row, k = (axis[first[0]] for axis in X.tocoo().coords) if self.is_sparse else first
            raise StandoffError(
                f"{path}: Data row {row + 1:,} has an infinite value in column "
                f"{name(self.numeric[k])}. Mend or remove such rows."
            )
        for position, size in zip(self.text, self.sizes, strict=True):
            if size == 0:
                raise StandoffError(f"{path}: Column {name(position)} is empty. Remove it.")
            problem = f"Column {name(position)} has {size:,} different values in {rows:,} rows."
            advice = "If it holds names, dates or free text, remove it."
            if size == max(self.sizes) and rows * self.encoded_width > reading.MOST_CELLS:
                raise StandoffError(f"{path}: {problem} That is too many to encode. {advice}")
            if size > max(20, rows // 2):
                warnings.warn(f"{problem} Each becomes a category. {advice}", stacklevel=2)

    def pipeline(self, classifier: Any, *, scale: bool = False, fill: bool = True) -> Any:
        """Add the preprocessing. Without `fill`, numbers get an imputer only if some are NaN."""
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


def checked_labels(y: np.ndarray | None, path: str) -> np.ndarray:
    if y is None:
        raise StandoffError(f"Say where the labels of {path} are, with --label or --labels.")
    advice = "Check which column or file holds the labels."
    if y.dtype.kind == "f":
        raise StandoffError(
            f"{path}: Its labels include {y[(y % 1).argmax()]}, a measurement and not a class. "
            + advice
        )
    classes = len(set(y.tolist()))
    if classes == 1:
        raise StandoffError(f"{path}: Every row has the label {listing(y[:1])}. {advice}")
    if classes > max(1000, len(y) // 2):
        raise StandoffError(f"{path}: Its {len(y):,} rows have {classes:,} labels. {advice}")
    return y


def fit_best(
    kind: str,
    columns: Columns,
    y: np.ndarray,
    first_index: int | None,
    seed: int,
    output: str,
    settings: dict[str, Any],
) -> None:
    """Fit the kind's best candidate on every row, save it, and print its cross-validation."""
    X, candidates = columns.X, _RECIPES[kind](columns, seed, **settings)
    folds = Folds(X, y, X.nnz / len(y) if columns.is_sparse else columns.encoded_width, seed)
    # The passes are capped on purpose, and the accuracy below says how well that went.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        chosen = folds.best(candidates)
        model = candidates[chosen].fit(X, y)
        save_model(model, output, first_index)
        of_text = f" ({len(columns.text):,} of text)" if columns.text else ""
        validated = ", chosen on a validation split" if len(candidates) > 1 and folds.count else ""
        show(
            f"Fitted {kind} on {counted(len(y), 'row')} of {counted(X.shape[1], 'column')}{of_text}"
            f", with {len(model.classes_):,} classes: {listing(model.classes_, 10)}.\n"
            f"Model: {chosen}{validated}.\nSaved {output}"
        )
        show(folds.scores(model, settings.get("neighbors", 1)))


def _commonest() -> SimpleImputer:
    return SimpleImputer(strategy="most_frequent", keep_empty_features=True)


def _knn(columns: Columns, seed: int, neighbors: int = 1) -> Candidates:
    if neighbors > (rows := columns.X.shape[0]):
        raise StandoffError(f"-k is {neighbors:,}, but there are {rows:,} rows. Lower it.")
    # Beside one-hot columns, a number in large units would alone decide who is near.
    model = columns.pipeline(KNeighborsClassifier(neighbors), scale=bool(columns.text), fill=False)
    return {f"k = {neighbors}": model}


def _svm(columns: Columns, seed: int, multiclass: str = "one-vs-all") -> Candidates:
    # SGD settles after about a million steps, however many rows they come from.
    passes = int(np.clip(10**6 // columns.X.shape[0], 10, 100))
    candidates = {}
    for alpha in (1e-2, 1e-3, 1e-1, 1e-4, 1.0, 1e-5):
        svm = SGDClassifier(loss="hinge", alpha=alpha, max_iter=passes, random_state=seed)
        model = OneVsOneClassifier(svm) if multiclass == "all-vs-all" else svm
        name = f"hinge loss, {multiclass}, alpha = {alpha:g}"
        candidates[name] = columns.pipeline(model, scale=True)
    return candidates


def _logistic(columns: Columns, seed: int) -> Candidates:
    return {"logistic regression": columns.pipeline(LogisticRegression(max_iter=300), scale=True)}


def _bayes(columns: Columns, seed: int) -> Candidates:
    if len(columns.numeric) == 0:
        # CategoricalNB refuses a code that it has no count for, so unknown values get a spare one.
        spare = max(columns.sizes)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=spare)
        bayes = CategoricalNB(min_categories=spare + 1)
        return {"categorical naive Bayes": make_pipeline(_commonest(), encoder, bayes)}
    numbers = columns.numbers
    if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all():
        return {"Bernoulli naive Bayes": columns.pipeline(BernoulliNB(binarize=0.5))}
    candidates = {}
    if not columns.is_sparse:
        # A column that is constant within a class, as one-hot ones often are, needs smoothing.
        for smoothing in (1e-9, 1e-3, 1e-1):
            model = columns.pipeline(GaussianNB(var_smoothing=smoothing), scale=True)
            candidates[f"Gaussian naive Bayes, smoothing = {smoothing:g}"] = model
    if not (numbers < 0).any():
        candidates["multinomial naive Bayes"] = columns.pipeline(MultinomialNB())
    if columns.text or columns.is_sparse:
        candidates["Bernoulli naive Bayes"] = columns.pipeline(BernoulliNB(), scale=True)
    return candidates


def _tree(columns: Columns, seed: int) -> Candidates:
    tree = DecisionTreeClassifier(criterion="entropy", random_state=seed)
    return {"a tree with entropy splits": columns.pipeline(tree, fill=False)}


def _forest(columns: Columns, seed: int) -> Candidates:
    forest = RandomForestClassifier(_TREES, random_state=seed)
    return {f"a random forest of {_TREES} trees": columns.pipeline(forest, fill=False)}


_RECIPES: dict[str, Callable[..., Candidates]] = {
    "knn": _knn,
    "svm": _svm,
    "logistic": _logistic,
    "bayes": _bayes,
    "tree": _tree,
    "forest": _forest,
}
