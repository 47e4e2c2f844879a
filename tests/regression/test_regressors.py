"""Each family's regressors, held to the model's own predictions on every point of a grid."""

import itertools
import warnings

import numpy as np
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import standoff
from standoff import Threat

GRID = np.array(list(itertools.product(range(6), repeat=3)), float)
_RANDOM = np.random.default_rng(0)
TRAIN = GRID[_RANDOM.choice(len(GRID), 80)] + _RANDOM.uniform(-0.3, 0.3, (80, 3))
VALUES = np.rint(8 + 2 * TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2] / 2 + _RANDOM.normal(size=80))
ROWS = GRID[[3, 50, 101, 170]]


def xgboost(**settings):
    return XGBRegressor(n_estimators=6, max_depth=3, n_jobs=1, **settings)


def lightgbm(**settings):
    small = {"n_estimators": 6, "learning_rate": 0.5, "min_child_samples": 3}
    return LGBMRegressor(verbose=-1, n_jobs=1, **small, **settings)


def catboost(**settings):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostRegressor(6, 0.4, 3, **quiet, **settings)


def forest():
    return ensemble.RandomForestRegressor(4, random_state=0)


def perceptron(**settings):
    return MLPRegressor(hidden_layer_sizes=(5,), solver="lbfgs", random_state=0, **settings)


def through(model, func, inverse):
    return TransformedTargetRegressor(model, func=func, inverse_func=inverse, check_inverse=False)


def falling(model):
    return through(model, lambda y: 3 - np.log(y), lambda s: np.exp(3 - s))


def behind(model, transformer):
    return TransformedTargetRegressor(model, transformer=transformer)


def fitted(model, y=VALUES, X=TRAIN):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def assert_enumerated(model, predict=None, unit=1.0, exact=True, dtype=float, **options):
    """Try a tolerance, a share one way, and a threshold. Whole values plant ties in the first."""
    predict, column = predict or model.predict, options.get("output", 0)

    def values(rows):
        return np.asarray(predict(rows.astype(dtype)), float).reshape(len(rows), -1)[:, column]

    after = values(GRID)
    cut = after.min() + 0.437 * np.ptp(after)
    for flip, target, norm, flips in [
        ({"tolerance": 3 * unit}, None, 1, lambda new, old: abs(new - old) > 3 * unit),
        ({"tolerance": "20%"}, "below", 2, lambda new, old: old - new > 0.2 * abs(old)),
        ({"threshold": cut}, None, np.inf, lambda new, old: (new >= cut) != (old >= cut)),
    ]:
        threat = Threat(f"l{norm}", bounds=(0, 5), integer=True, target=target)
        rows, timeout = ROWS.astype(dtype), None if exact else 0.02
        result = standoff.measure(
            model, rows, threat=threat, timeout=timeout, queries=100, n_jobs=1, **flip, **options
        )
        sizes = np.linalg.norm(GRID - ROWS[:, None], norm, axis=2)
        least = np.where(flips(after, result.score[:, None]), sizes, np.inf).min(axis=1)
        assert "unsupported" not in result.status, result.note[0]
        assert (result.lower <= least).all()
        assert (least <= result.upper * (1 + 1e-12)).all()
        assert result.exact.all() if exact else result.lower.any()
        np.testing.assert_allclose(result.score, values(ROWS), rtol=1e-6)
        found = np.isfinite(result.upper)
        np.testing.assert_allclose(result.witness_score[found], values(result.witness)[found], 1e-6)
        assert standoff.check(result, model).proved == np.sum(result.lower > 0)


EXACT = {
    "ridge": make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()),
    "gamma": linear_model.GammaRegressor(),
    "support vectors": SVR(kernel="linear"),
    "tree": DecisionTreeRegressor(random_state=0),
    "forest": forest(),
    "bagging": ensemble.BaggingRegressor(n_estimators=3, max_features=2, random_state=0),
    "quantiles": ensemble.GradientBoostingRegressor(
        loss="quantile", n_estimators=5, learning_rate=0.47
    ),
    "histograms": ensemble.HistGradientBoostingRegressor(
        loss="poisson", max_iter=9, min_samples_leaf=4
    ),
    "xgboost": xgboost(base_score=-7.0),
    "xgboost with a link": xgboost(objective="reg:tweedie"),
    "lightgbm on roots": lightgbm(reg_sqrt=True),
    "lightgbm's forest": lightgbm(
        objective="poisson", boosting_type="rf", subsample=0.6, subsample_freq=1
    ),
    "catboost": catboost(loss_function="Tweedie:variance_power=1.5"),
    "falling, linear": falling(linear_model.Ridge()),
    "falling, trees": falling(xgboost()),
    "clipped": through(linear_model.Ridge(), np.positive, lambda s: np.clip(s, 12, 25)),
    "powers": behind(linear_model.Ridge(), preprocessing.PowerTransformer()),
    "ranks": behind(
        linear_model.Ridge(),
        preprocessing.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
    ),
    "perceptron": behind(perceptron(), preprocessing.MinMaxScaler()),
    "one neighbour": KNeighborsRegressor(1),
    "falling, one neighbour": falling(KNeighborsRegressor(1)).set_params(
        func=lambda y: 3 - np.log(y + np.arange(len(y))[:, None] / 97)
    ),
    "products": make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Ridge()),
    "bins": make_pipeline(
        preprocessing.KBinsDiscretizer(3, strategy="uniform"), linear_model.Ridge()
    ),
    "not monotone": through(linear_model.Ridge(), lambda y: np.sqrt(y) - 4, lambda s: 10 * s**2),
    "vote": ensemble.VotingRegressor(
        [("a", linear_model.Ridge()), ("b", xgboost(objective="count:poisson"))], weights=[1, 2]
    ),
    "stack": ensemble.StackingRegressor([("a", linear_model.Ridge()), ("b", forest())], cv=2),
}


@pytest.mark.parametrize("name", EXACT)
def test_brackets_close_on_the_enumerated_minimum(name):
    assert_enumerated(fitted(EXACT[name]))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_several_neighbours_get_a_sound_bound(weights):
    assert_enumerated(fitted(KNeighborsRegressor(3, weights=weights)), exact=False)


@pytest.mark.parametrize(("shift", "unit"), [(0, 2.0**-20), (0, 2.0**70), (2.0**20, 1)])
@pytest.mark.parametrize("make", [linear_model.LinearRegression, forest])
def test_tiny_huge_and_distant_targets(make, shift, unit):
    assert_enumerated(fitted(make(), shift + unit * VALUES), unit=unit)


def test_float32_throughout():
    model = fitted(linear_model.Ridge(), VALUES.astype("f"), TRAIN.astype("f"))
    assert model.predict(ROWS.astype("f")).dtype == np.float32
    assert_enumerated(model, dtype=np.float32)


@pytest.mark.parametrize("make", [linear_model.Ridge, forest, xgboost, perceptron])
def test_output_picks_one_of_several_predictions(make):
    model = fitted(make(), np.column_stack([-TRAIN[:, 2], VALUES]))
    assert_enumerated(model, output=1)
    with pytest.raises(standoff.StandoffError, match=r"predicts 2 values for each row.* output="):
        standoff.measure(model, ROWS, tolerance=1)


def test_only_the_estimator_stops_at_its_best_round():
    import xgboost as library

    model = XGBRegressor(n_estimators=9, max_depth=2, early_stopping_rounds=5, n_jobs=1)
    model.fit(TRAIN, VALUES, eval_set=[(TRAIN, (VALUES + VALUES.mean()) / 2)], verbose=False)
    booster = model.get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    assert_enumerated(model)
    assert_enumerated(booster, lambda rows: booster.predict(library.DMatrix(rows)))


def test_a_raw_lightgbm_booster():
    assert_enumerated(fitted(lightgbm(objective="gamma")).booster_)


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_module(outputs):
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    layers = [torch.nn.Linear(3, 5), torch.nn.ReLU(), torch.nn.Linear(5, outputs)]
    module = torch.nn.Sequential(*layers, *[torch.nn.Sigmoid()] * (outputs == 1)).double()
    options = {"output": 1} if outputs > 1 else {}
    assert_enumerated(module, lambda rows: module(torch.tensor(rows)).detach(), 0.01, **options)


@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("l1", np.inf), ("linf", 1)])
def test_a_log_link_has_a_closed_form(norm, dual):
    model = fitted(linear_model.PoissonRegressor())
    result = standoff.measure(model, TRAIN, threat=norm, tolerance="10%")
    least = np.log(1.1) / np.linalg.norm(model.coef_, dual)
    assert (result.lower <= least).all()
    np.testing.assert_allclose([result.lower, result.upper], least, rtol=1e-8)
    assert (result.witness_label == "above").all()
    never = standoff.measure(model, ROWS, threat=Threat(norm, target="below"), tolerance="150%")
    assert (never.lower > 1e50).all()
    assert np.isinf(never.upper).all()
