"""What a model file may hold, beyond what skops trusts: scikit-learn's estimators and plain data.

Nothing here opens a file, imports a module or evaluates text. Those that hold raw indices are
validated in `model_indices`. SciPy's distributions must stay out: loading one executes its text.
"""

from sklearn.metrics import get_scorer, get_scorer_names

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
    # Boosters, which `model_boosters` validates. Regressors and rankers get a message of their own.
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "xgboost.core.Booster",
    *(f"lightgbm.sklearn.LGBM{kind}" for kind in ("Classifier", "Ranker", "Regressor")),
    *(f"xgboost.sklearn.XGB{kind}" for kind in ("Classifier", "Ranker", "Regressor")),
    "xgboost.sklearn.XGBRFClassifier",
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
    "standoff._core.mail.MailText",
    "standoff._core.word_counter.WordCounter",
    # Wrappers.
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.multiclass._ConstantPredictor",
    "sklearn.utils._bunch.Bunch",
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
