import pickle
from itertools import islice, product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import optimize, sparse, special
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat
from standoff._studies.hardening.trees import recipe
from standoff._studies.hardening.trees.boxes import Features, binned
from standoff._studies.hardening.trees.ensembles import leaf_steps
from standoff._studies.hardening.trees.growing import Limits, Reach, grow
from standoff._studies.hardening.trees.splits import Members, best_splits
from tests.oracles.seeds import SEEDS
from tests.studies.cases import applicants, brittle
from tests.studies.contexts import context_for, models_of

QUIET = {"verbose": -1, "n_jobs": 1}
MODELS = {
    "tree": DecisionTreeClassifier(max_depth=3),
    "forest": ensemble.RandomForestClassifier(4, max_leaf_nodes=6, oob_score=True),
    "extra trees": ensemble.ExtraTreesClassifier(4, class_weight="balanced"),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=4),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5),
    "xgboost": xgboost.XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True),
    "dart": xgboost.XGBClassifier(n_estimators=4, n_jobs=1, booster="dart", rate_drop=0.5),
    "lightgbm": lightgbm.LGBMClassifier(n_estimators=4, min_child_samples=5, sigmoid=2, **QUIET),
}


def gini_gain(left, totals):
    sides = [side for side in (left, totals - left) if side.sum() > 1e-12]
    return sum(side @ side / side.sum() for side in sides) - totals @ totals / totals.sum()


def worst_gain(ends, cut, codes, weights, classes):
    """Minimise over the weight of each class that goes left, which is a convex problem."""
    totals, most, least = (
        np.bincount(codes, weights * rows, classes) for rows in (1, *(cut >= ends.T))
    )
    bounds = list(zip(least, most, strict=True))
    start, options = (least + most) / 2, {"ftol": 1e-14, "gtol": 1e-9}
    return optimize.minimize(gini_gain, start, (totals,), bounds=bounds, options=options).fun


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("classes", [2, 4])
def test_the_split_is_the_best_against_the_worst_attacker(seed, classes):
    random = np.random.default_rng(seed)
    codes, weights = np.arange(24) % classes, random.integers(1, 4, 24).astype(float)
    low = random.integers(3, size=(2, 24)) + codes
    ends = np.stack([low, low + random.integers(2, size=low.shape)], axis=2).astype(np.uint8)
    members = Members(np.array([0, 24]), *np.uint32([np.arange(24), codes]), weights)
    found = best_splits(ends, members, classes, np.array([[0, 1]]), 2, np.zeros(1))
    gains = {
        (feature, cut): worst_gain(ends[feature], cut, codes, weights, classes)
        for feature, cut in product(range(2), range(ends.max()))
    }
    tolerance = 1e-5 if classes == 2 else 0.05 * max(gains.values())
    assert found.gain[0] == pytest.approx(max(gains.values()), abs=tolerance)
    assert found.gain[0] == pytest.approx(gains[found.feature[0], found.cut[0]], abs=tolerance)
    assert found.gain[0] == 0 or found.gain[0] == pytest.approx(
        gini_gain(*found.left, *found.totals)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_box_is_in_just_the_leaves_that_its_points_reach(seed):
    random = np.random.default_rng(seed)
    low = random.integers(8, size=(60, 2))
    boxes = np.float32([low, low + random.integers(3, size=low.shape)])
    codes = (low.sum(axis=1) + random.integers(3, size=60)) // 6
    weights, limits = random.integers(3, size=60) * 1.0, Limits(4, 7, 2, 1, 0, 0)
    tree, reach = grow(binned(boxes), codes, weights, 3, limits, random)

    def leaf(point, node=0):
        goes_right = point[tree.feature[node]] > tree.threshold[node]
        return node if tree.is_leaf[node] else leaf(point, tree.left[node] + goes_right)

    points = (product(*map(np.arange, box[0], box[1] + 1)) for box in boxes.swapaxes(0, 1))
    expected = {(box, leaf(point)) for box, own in enumerate(points) for point in own}
    assert sorted(zip(*reach, strict=True)) == sorted(expected)
    assert 2 < tree.is_leaf.sum() <= 7
    assert tree.depth.max() <= 4


@pytest.mark.parametrize("seed", SEEDS)
def test_the_leaves_nearly_minimise_the_loss_at_the_worst_leaves(seed):
    random = np.random.default_rng(seed)
    own = random.integers(3, size=60)
    reaches = (own[:, None] == np.arange(3)) | (random.random((60, 3)) < 0.1)
    signs = np.where(random.random(60) < np.array([0.1, 0.8, 0.95])[own], 1.0, -1.0)
    weights, curvatures = random.uniform(0.3, 0.5, 60), random.uniform(0.1, 0.25, 60)

    def loss(steps):
        least = np.where(reaches, signs[:, None] * steps[..., None, :], np.inf).min(axis=-1)
        return (steps**2).sum(axis=-1) / 2 + least**2 @ curvatures / 2 - least @ weights

    steps = leaf_steps(Reach(*np.nonzero(reaches)), 3, signs, weights, curvatures, 1.0)
    grid = np.array(list(product(np.linspace(-2, 2, 21), repeat=3)))
    assert loss(steps) <= 0.98 * loss(grid).min() < 0


def test_the_boxes_are_the_features_of_all_allowed_rows():
    X, y = applicants(40)
    X["debt"], X["town"] = np.arange(40) % 3 / 2, np.array(["a", "b"])[np.arange(40) // 20]
    columns = make_column_transformer(
        (FunctionTransformer(np.negative), ["age"]),
        (SimpleImputer(strategy="constant", fill_value=-7, add_indicator=True), ["pay"]),
        (StandardScaler(), ["debt"]),
        (OneHotEncoder(), ["job", "town"]),
    )
    model = make_pipeline(columns, DecisionTreeClassifier())
    rules = {"integer": ["age"], "increase_only": ["age"], "frozen": ["town"]}
    rules |= {"bounds": {"debt": (0, 1)}, "step": {"debt": 0.5}}
    threat = Threat("linf", scale={"age": 2.5, "pay": 0.25, "debt": 0.7}, **rules)
    features = Features(context_for(model, X, y, threat, 1.0), -np.inf)
    for radius, years in ((0.9, 2), (1.0, 2), (0.3, 0)):
        changes, is_cheap = [], radius >= 1  # to change a category, and to fill or blank a cell
        for older, paid, owed, job in product((0, years), (-1, 1), (-1, 1), ("clerk", "cook")):
            pay = X.pay + paid * 0.25 * radius
            debt = (X.debt + owed * 0.5 * (radius > 0.8)).clip(0, 1)
            changes.append(X.assign(age=X.age + older, pay=pay, debt=debt))
            if is_cheap:
                filled = pay.fillna(X.pay.max() if paid > 0 else X.pay.min())
                changes += [X.assign(job=job, pay=filled), X.assign(pay=np.nan)]
        seen = np.array([model[0].transform(rows) for rows in changes])
        expected = np.array([seen.min(axis=0), seen.max(axis=0)])
        assert features.boxes(np.arange(40), radius) == pytest.approx(expected, abs=1e-5)


def mixed(classes, native):
    """Rows with blanks in a column of an odd scale, and categories in no useful order."""
    random = np.random.default_rng(classes)
    y = random.choice(classes, 150, p=special.softmax(np.arange(classes) / 2))
    X = pd.DataFrame({"size": 1e5 * random.normal(y, 0.6), "noise": random.random(150)})
    if native:
        codes = (3 * y + 5 * random.integers(2, size=150) + (random.random(150) < 0.2)) % 7
        X["kind"] = pd.Categorical.from_codes(codes - (codes == 6) * 7, list("abcdef"))
        X.loc[::7, "size"] = np.nan
    return X, y


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_library_predicts_what_the_grown_trees_do(name, classes, monkeypatch):
    X, y = mixed(classes, native=name in ("histogram", "xgboost", "lightgbm"))
    threat = Threat("linf", scale={"size": 1e5})
    context = context_for(clone(MODELS[name]), X, y, threat, 0.1)
    plain, grown, write = context.plain.predict_proba(X), [], recipe._with_trees
    monkeypatch.setattr(
        recipe, "_with_trees", lambda *given: grown.extend(given[1]) or write(*given)
    )
    (model,) = models_of(recipe.defence, context)
    points = Features(context, -np.inf).boxes(context.index, 0.0)[0]

    def leaves(tree):
        node = np.zeros(len(y), int)
        for _ in range(tree.depth.max()):
            right = points[context.index, tree.feature[node]] > tree.threshold[node]
            node = np.where(tree.is_leaf[node], node, tree.left[node] + right)
        return node

    if name in ("tree", "forest", "extra trees"):
        expected = np.mean([(t.totals / t.weight[:, None])[leaves(t)] for (t,) in grown], axis=0)
    else:
        logits = np.sum([[tree.score[leaves(tree)] for tree in trees] for trees in grown], axis=0)
        expected = special.softmax(np.vstack([0 * y, logits])[-classes:].T, axis=1)
    assert b"standoff" not in (saved := pickle.dumps(model))
    assert pickle.loads(saved).predict_proba(X) == pytest.approx(expected, abs=1e-5)
    assert repr(model.get_params()) == repr(context.plain.get_params())
    assert (context.plain.predict_proba(X) == plain).all()
    assert model.score(X, y) > np.bincount(y).max() / len(y)
    assert not hasattr(model, "oob_score_")
    assert name == "histogram" or (model.feature_importances_ >= 0).all()
    assert standoff.measure(model, X[:5], threat=threat).exact.all()


def test_boosters_save_in_their_own_formats(tmp_path):
    X, y = mixed(3, native=True)
    for name in ("xgboost", "lightgbm"):
        context = context_for(clone(MODELS[name]), X, y, Threat("linf", scale={"size": 1e5}), 0.1)
        (model,), path = models_of(recipe.defence, context), tmp_path / "model.json"
        if name == "xgboost":
            model.save_model(path)
            (opened := xgboost.XGBClassifier()).load_model(path)
            assert (opened.predict_proba(X) == model.predict_proba(X)).all()
        else:
            model.booster_.save_model(path)
            assert (lightgbm.Booster(model_file=path).predict(X) == model.predict_proba(X)).all()
            shares = model.predict(X, pred_contrib=True).reshape(len(y), 3, -1).sum(axis=2)
            assert shares == pytest.approx(model.predict(X, raw_score=True))


@pytest.mark.parametrize("container", [sparse.csr_array, np.array])
def test_xgboost_sends_its_marker_of_a_blank_where_that_number_goes(container):
    X = np.tile([[-1.0], [0.0], [1.0]], (20, 1))
    for y in (X[:, 0] > 0, X[:, 0] < 0):
        model = xgboost.XGBClassifier(
            n_estimators=5, missing=0 if container is np.array else np.nan
        )
        (hardened,) = models_of(recipe.defence, context_for(model, container(X), y, "linf", 0.4))
        assert (hardened.predict(container(X)) == y).all()


@pytest.mark.parametrize("name", ["boosting", "histogram", "xgboost", "lightgbm", "extra trees"])
def test_the_deadline_and_ctrl_c_leave_the_trees_so_far(name, monkeypatch):
    X, y = brittle(100)
    context = context_for(clone(MODELS[name]), X, y, "linf", 0.2, deadline=0.0)
    (late,) = models_of(recipe.defence, context)

    def interrupted(rounds, _):
        yield from islice(rounds, 1)
        raise KeyboardInterrupt

    monkeypatch.setattr(recipe, "islice", interrupted)
    models = models_of(recipe.defence, context_for(clone(MODELS[name]), X, y, "linf", 0.2))
    assert (next(models).predict_proba(X) == late.predict_proba(X)).all()
    with pytest.raises(KeyboardInterrupt):
        next(models)
    assert (late.n_iter_ if name == "histogram" else late.n_estimators) == 1
    assert late.score(X, y) > 0.95


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(monotonic_cst=[1, 0]),
        xgboost.XGBClassifier(n_estimators=2, monotone_constraints=(0, -1)),
        xgboost.XGBRFClassifier(n_estimators=2),
        lightgbm.LGBMClassifier(n_estimators=2, interaction_constraints=[[0], [1]], **QUIET),
        make_pipeline(PCA(), DecisionTreeClassifier()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_settings_that_the_grower_would_break_are_left_to_retraining(model):
    assert recipe.defence(context_for(model, *brittle(60), "linf", 0.2)) is None


@pytest.mark.parametrize("name", ["extra trees", "xgboost"])
def test_a_brittle_column_is_used_only_if_it_cannot_move_that_way(name):
    (X, y), test = brittle(200), brittle(200, 1)
    X[:, 0] += np.random.default_rng(0).normal(0, 1.5, 200)
    model = make_pipeline(StandardScaler(), clone(MODELS[name]))
    for rules, least in (
        ({}, 0.9),
        ({"frozen": [1]}, 1.0),
        ({"increase_only": [1], "target": 0}, 1.0),
    ):
        threat = Threat("linf", **rules)
        (hardened,) = models_of(recipe.defence, context_for(model, X, y, threat, 0.2))
        result = standoff.measure(hardened, *test, threat=threat, budget=0.2)
        assert result.robust_accuracy(0.2)[0] >= least
        assert (hardened[-1].feature_importances_[1] > 0) == bool(rules)


def test_relative_scales_and_columns_that_follow_others():
    X, y = brittle(20)
    X, model = pd.DataFrame({"a": X[:, 0], "square": X[:, 0] ** 2}), DecisionTreeClassifier()
    context = context_for(model, X, y, Threat("linf", scale="relative"), 0.1)
    expected = np.sort([0.9 * X, 1.1 * X], axis=0)
    assert Features(context, -np.inf).boxes(context.index, 0.1) == pytest.approx(expected)
    assert recipe.defence(context_for(model, X, y, Threat(rules=["square == a * a"]), 0.1)) is None
