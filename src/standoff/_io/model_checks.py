"""What a skops file may hold, and the validation of the indices in it, which skops does not check.

No `TRUSTED` type opens a file, imports a module or evaluates text. SciPy's distributions must stay
out: loading one executes its text. Compiled code follows a model's indices with no bounds check.
An index is safe only for rows of the width that its estimator insists on, so each tree is checked
through its owner, and one with no owner is refused.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.neighbors import (
    BallTree,
    KDTree,
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
)
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.svm._base import BaseLibSVM, BaseSVC
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import TREE_LEAF, Tree
from sklearn.utils import check_array

from standoff._core.errors import StandoffError
from standoff._core.tree_indices import tree_fault
from standoff._io.introspection import parts

# Every metric that a tree accepts, less the one that wraps a Python function.
_METRICS = (
    *("BrayCurtis", "Canberra", "Chebyshev", "Dice", "Euclidean", "Hamming", "Haversine"),
    *("Jaccard", "Mahalanobis", "Manhattan", "Minkowski", "RogersTanimoto", "RussellRao"),
    *("SEuclidean", "SokalMichener", "SokalSneath"),
)
_SPLITTERS = (
    *("GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut"),
    *("LeavePGroupsOut", "LeavePOut", "PredefinedSplit", "RepeatedKFold"),
    *("RepeatedStratifiedKFold", "ShuffleSplit", "StratifiedGroupKFold", "StratifiedKFold"),
    *("StratifiedShuffleSplit", "TimeSeriesSplit", "_CVIterableWrapper"),
)
_SCORES = {get_scorer(name)._score_func for name in get_scorer_names()}
# Some releases of SciPy keep their `asarray` in each spline.
_OF_SPLINES = [*filter(callable, vars(BSpline([0, 1], [1], 0)).values()), BSpline]

TRUSTED = [
    # Neighbours.
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    *(f"sklearn.metrics._dist_metrics.{metric}Distance64" for metric in _METRICS),
    "standoff._core.kl_neighbors.KLNeighborsClassifier",
    # Trees. A histogram booster with categories keeps a partial of check_array.
    "functools.partial",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
    # Boosters, which `model_boosters` validates. Rankers get a message of their own.
    "catboost.core.CatBoostClassifier",
    "catboost.core.CatBoostRegressor",
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "xgboost.core.Booster",
    *(f"lightgbm.sklearn.LGBM{kind}" for kind in ("Classifier", "Ranker", "Regressor")),
    *(f"xgboost.sklearn.XGB{kind}" for kind in ("Classifier", "Ranker", "Regressor")),
    "xgboost.sklearn.XGBRFClassifier",
    "xgboost.sklearn.XGBRFRegressor",
    # Generalised linear models, which keep their loss.
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    # Networks, which keep the state of their training.
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    # Pipeline steps.
    "numpy.dtype",
    "numpy.number",
    "builtins.object",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.impute._iterative.IterativeImputer",
    "sklearn.impute._iterative._ImputerTriplet",
    *(f"{part.__module__}.{part.__name__}" for part in _OF_SPLINES),
    "standoff._core.mail.MailText",
    "standoff._core.word_counter.WordCounter",
    # Wrappers.
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.multiclass._ConstantPredictor",
    "sklearn.utils._bunch.Bunch",
    "standoff._core.partition_ensemble.PartitionEnsemble",
    # Searches, which keep how they split and scored.
    "builtins.range",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._search_successive_halving.HalvingGridSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingRandomSearchCV",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    *(f"sklearn.model_selection._split.{splitter}" for splitter in _SPLITTERS),
    *sorted(f"{score.__module__}.{score.__name__}" for score in _SCORES),
]
_NEIGHBORS = KNeighborsClassifier | KNeighborsRegressor | RadiusNeighborsClassifier
_WORDS_PER_BITSET = 8
_UNOWNED = {
    "a search tree outside a neighbours model": KDTree | BallTree,
    "a decision tree outside its estimator": Tree | TreePredictor,
}


def check_indices(model: Any) -> None:
    """Raise ValueError for a damaged model, and StandoffError for one that we cannot check."""
    held = parts(model)
    for part in held:
        if sparse.issparse(part) and hasattr(part, "check_format"):
            part.check_format(full_check=True)
        elif isinstance(part, BaseEstimator):
            _check_methods(part)
        elif isinstance(part, partial) and part.func is not check_array:
            raise _unchecked("a functools.partial of its own")
    checked = {id(tree) for part in held for tree in _checked_trees(part)}
    for name, kind in _UNOWNED.items():
        if any(isinstance(part, kind) and id(part) not in checked for part in held):
            raise _unchecked(name)
    # Last and innermost first, since this check runs the booster's initial estimator.
    for part in reversed(held):
        if isinstance(part, BaseGradientBoosting) and hasattr(part, "estimators_"):
            _check_stages(part)


def _unchecked(what: str) -> StandoffError:
    return StandoffError(
        f"It holds {what}, which standoff cannot validate. "
        "If you trust it, load it in Python and call standoff.measure there."
    )


def _check_methods(model: Any) -> None:
    """The checks below rely on the estimator's own, which an attribute could replace."""
    for name in vars(model):
        if name == "_impl" or callable(getattr(type(model), name, None)):
            raise _unchecked(f"a {type(model).__name__} whose {name} was replaced")


def _checked_trees(part: Any) -> list[Any]:
    """Check one part, and return the trees that it owns."""
    if isinstance(part, _NEIGHBORS) and hasattr(part, "_fit_X"):
        _check_neighbors(part)
        return [part._tree]
    if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_"):
        _check_tree(part.tree_, part.n_features_in_)
        return [part.tree_]
    if isinstance(part, BaseHistGradientBoosting) and hasattr(part, "_predictors"):
        _check_histogram_inputs(part)
        trees = [tree for stage in part._predictors for tree in stage]
        for tree in trees:
            _check_histogram_tree(tree, part._bin_mapper.is_categorical_)
        return trees
    if isinstance(part, BaseLibSVM) and hasattr(part, "support_") and not _is_sound_svm(part):
        raise ValueError("its support vectors and their coefficients do not match")
    if isinstance(part, BSpline) and not _is_sound_spline(part):
        raise ValueError("a spline's knots and coefficients do not match")
    return []


def _check_tree(tree: Any, width: int) -> None:
    # The arrays are views of node_count entries, so that number comes first.
    if not (isinstance(tree, Tree) and 0 < tree.node_count <= tree.capacity):
        raise ValueError("a tree has no nodes")
    if tree.n_features != width or tree.value.size < tree.node_count:
        raise ValueError("a tree does not match its estimator")
    left = tree.children_left
    if fault := tree_fault(left, tree.children_right, tree.feature, left == TREE_LEAF, width):
        raise ValueError(f"in a tree, {fault}")


def _check_stages(model: Any) -> None:
    """A booster validates rows for its first tree only, and adds to its initial scores in place."""
    stages, width = model.estimators_, model.n_features_in_
    if not (
        all(isinstance(t, BaseDecisionTree) and t.tree_.n_features == width for t in stages.flat)
        and model._raw_predict_init(np.zeros((2, width), np.float32)).shape == (2, stages.shape[1])
    ):
        raise ValueError("its trees do not match its columns and classes")


def _check_histogram_inputs(model: Any) -> None:
    """Check that the trees get one value for each of the model's columns."""
    width, encoding = model.n_features_in_, model._preprocessor
    sound = model._bin_mapper.is_categorical_.shape == (width,) and not hasattr(model, "_in_fit")
    if sound and encoding is not None:
        (_, encoder, encoded), (_, rest, others), *remainder = encoding.transformers_
        sound = (
            (type(encoding), type(encoder), type(rest))
            == (ColumnTransformer, OrdinalEncoder, FunctionTransformer)
            and all(step == "drop" for _, step, _ in remainder)
            and isinstance(rest.func, partial)
            and (encoded.dtype, others.dtype, encoded.shape) == (bool, bool, (width,))
            and np.array_equal(others, ~encoded)
        )
    if not sound:
        raise ValueError("its bins do not match its columns")


def _check_histogram_tree(tree: Any, is_categorical: np.ndarray) -> None:
    nodes, bitsets = tree.nodes, tree.raw_left_cat_bitsets
    left, right, feature = nodes["left"], nodes["right"], nodes["feature_idx"]
    if fault := tree_fault(left, right, feature, nodes["is_leaf"], len(is_categorical)):
        raise ValueError(f"in a tree, {fault}")
    splits = nodes[(nodes["is_leaf"] == 0) & (nodes["is_categorical"] != 0)]
    if len(splits) and not (
        bitsets.shape[1:] == (_WORDS_PER_BITSET,)
        and splits["bitset_idx"].max() < len(bitsets)
        and is_categorical[splits["feature_idx"]].all()
    ):
        raise ValueError("in a tree, a split has no set of categories")


def _is_sound_spline(spline: Any) -> bool:
    knots, coefficients, degree = spline.t, spline.c, spline.k
    return bool(
        isinstance(degree, int | np.integer)
        and (knots.ndim, coefficients.ndim, spline.axis) == (1, 2, 0)
        and knots.dtype == coefficients.dtype == np.float64
        and 0 <= degree < len(knots) - degree - 1 <= len(coefficients)
        and np.isfinite(knots).all()
        and (np.diff(knots) >= 0).all()
    )


def _is_sound_svm(model: Any) -> bool:
    """Say whether the arrays have the sizes that libsvm works out from the first two."""
    support, counts = model.support_, model._n_support
    vectors, coefficients = model.support_vectors_, model._dual_coef_
    total, classes = len(support), len(counts)
    pairs = classes * (classes - 1) // 2
    if isinstance(model, BaseSVC):
        sound = classes == len(model.classes_) >= 2 and counts.min() >= 0 and counts.sum() == total
    else:
        sound = classes == 2
    if model.kernel == "precomputed":
        sound = sound and ((support >= 0) & (support < model.shape_fit_[0])).all()
    else:
        sound = sound and vectors.shape == (total, model.n_features_in_)
    calibrated = getattr(model, "_effective_probability", model.probability)
    return bool(
        sound
        and not callable(model.kernel)
        and coefficients.shape == (classes - 1, total)
        and coefficients.size == (classes - 1) * total  # A sparse one must store its zeros too.
        and model._intercept_.shape == (pairs,)
        and model._probA.shape == model._probB.shape
        and model._probA.shape in ([(pairs,)] if calibrated else [(0,), (pairs,)])
    )


def _check_neighbors(model: Any) -> None:
    has_classes = not isinstance(model, KNeighborsRegressor)  # only NumPy indexes its values
    if has_classes and model.outputs_2d_:
        raise StandoffError("Its model predicts several labels per row. Fit one model per label.")
    rows, codes = model._fit_X, model._y
    shape = (model.n_samples_fit_, model.n_features_in_)
    are_codes = codes.ndim == 1 and codes.dtype.kind == "i"
    if rows.shape != shape or codes.shape[:1] != shape[:1] or (has_classes and not are_codes):
        raise ValueError("its training rows and labels do not match")
    if has_classes and (codes.min() < 0 or codes.max() >= len(model.classes_)):
        raise ValueError("a training label is not one of its classes")
    if model._tree is not None and not _is_sound_search_tree(model._tree, model):
        raise ValueError("its search tree does not match its training rows")


def _is_sound_search_tree(tree: Any, model: Any) -> bool:
    """Say whether a tree is a full binary heap whose leaves share out the training rows."""
    rows, order, nodes, bounds = tree.get_arrays()
    state = tree.__getstate__()
    node_count, metric = state[6], state[11]
    # A tree of one row has the metric and the shape of bounds that this model's tree should have.
    probe = type(tree)(rows[:1], metric=model.effective_metric_, **model.effective_metric_params_)
    probe_bounds, probe_metric = probe.get_arrays()[3], probe.__getstate__()[11]
    starts, ends, inner = nodes["idx_start"], nodes["idx_end"], len(nodes) // 2
    return bool(
        np.array_equal(rows, model._fit_X)
        and np.array_equal(np.sort(order), np.arange(len(rows)))
        and node_count == len(nodes) == 2 * inner + 1
        and bounds.shape == (len(probe_bounds), node_count, rows.shape[1])
        and np.array_equal(nodes["is_leaf"] != 0, np.arange(node_count) >= inner)
        and (starts[0], ends[0]) == (0, len(rows))
        and (starts <= ends).all()
        and np.array_equal(starts[1::2], starts[:inner])
        and np.array_equal(ends[1::2], starts[2::2])
        and np.array_equal(ends[2::2], ends[:inner])
        and type(metric) is type(probe_metric)
        and all(map(np.array_equal, metric.__getstate__(), probe_metric.__getstate__()))
    )
