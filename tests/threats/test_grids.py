"""`integer=True` and `step`: both ends of a bracket, against trying every point of a small grid."""

import copy
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import standoff
from standoff import StandoffError, Threat
from tests.oracles.promises import ORDERS, assert_certified, dense

TOP = 11
EVERY = np.array(list(itertools.product(range(TOP + 1), repeat=3)))
# The lower bound, the step, and a way from levels to floats.
DECODINGS = {
    "double": (0, 1 / 255, lambda k: k / 255),
    "single": (0, 1 / 255, lambda k: np.float32(k) / 255),
    "product": (0, 1 / 255, lambda k: np.float32(k) * np.float32(1 / 255)),
    "widened": (0, 1 / 255, lambda k: (np.float32(k) / 255).astype(float)),
    "normalised": (
        -0.485 / 0.229,
        1 / 255 / 0.229,
        lambda k: (np.float32(k) / 255 - 0.485) / 0.229,
    ),
}


def scaled(model):
    return make_pipeline(StandardScaler(), model)


MODELS = {
    "linear": scaled(LogisticRegression()),
    "clipped": make_pipeline(MinMaxScaler(clip=True), LogisticRegression(C=100)),
    "bernoulli": scaled(BernoulliNB()),
    "gaussian": GaussianNB(),
    "svm": SVC(),
    "knn": KNeighborsClassifier(3),
    "manhattan": KNeighborsClassifier(1, p=1),
    "forest": RandomForestClassifier(5, random_state=0),
    "power": make_pipeline(PowerTransformer(), DecisionTreeClassifier(random_state=0)),
    "xgboost": XGBClassifier(n_estimators=5, max_depth=3, n_jobs=1),
    "lightgbm": LGBMClassifier(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1),
    "mlp": scaled(MLPClassifier((6,), solver="lbfgs", max_iter=30, random_state=0)),
}
EXACT = ("linear", "clipped", "bernoulli", "gaussian", "xgboost", "mlp")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def training(count=60):
    random = np.random.default_rng(0)
    levels = np.vstack([random.integers(0, TOP + 1, (count, 3)), [[0] * 3, [TOP] * 3]])
    return levels, (levels @ [1, -0.7, 0.5] + random.normal(size=len(levels)) > 4.4).astype(int)


def least_steps(labels, rows, own, norm):
    """Return each row's distance, in steps, to the nearest grid point with another label."""
    sizes = np.linalg.norm(EVERY - rows[:, None], ORDERS[norm], axis=2)
    differs = (labels != own[:, None]).reshape(*sizes.shape, -1).any(axis=2)
    return np.where(differs, sizes, np.inf).min(axis=1)


def assert_holds(result, predict, rows, decoding):
    """Return the true minimum, which the bracket must hold."""
    (low, step, decode), norm = DECODINGS[decoding], result.threat.norm
    unit = 1 if norm == "l0" else step
    truth = unit * least_steps(predict(decode(EVERY)), rows, result.label, norm)
    assert (result.lower <= truth).all()
    assert (truth <= result.upper * (1 + 1e-12)).all()
    witness, found = np.asarray(result.witness), np.isfinite(result.upper)
    levels = np.rint((witness - low) / step).astype(int)
    assert np.isin(levels, EVERY).all()
    sizes = unit * np.linalg.norm(levels - rows, ORDERS[norm], axis=1)
    np.testing.assert_allclose(sizes[found], result.upper[found], rtol=1e-12)
    np.testing.assert_array_equal(witness[levels == rows], decode(rows)[levels == rows])
    np.testing.assert_array_equal(predict(witness), result.witness_label)
    np.testing.assert_array_equal(witness, decode(levels), strict=True)
    return truth


def threat_of(norm, decoding, **rules):
    low, step, _ = DECODINGS[decoding]
    return Threat(norm, bounds=(low, low + TOP * step), step=step, **rules)


@pytest.mark.parametrize("decoding", DECODINGS)
@pytest.mark.parametrize("name", MODELS)
def test_brackets_hold_the_nearest_flip_on_the_grid(name, decoding):
    (levels, y), decode = training(), DECODINGS[decoding][2]
    model, rows = copy.deepcopy(MODELS[name]).fit(decode(levels), y), EVERY[5::199]
    for norm in ("linf", "l2") if decoding != "single" else ORDERS:
        threat = threat_of(norm, decoding)
        result = standoff.measure(model, decode(rows), threat=threat, queries=500, n_jobs=1)
        truth = assert_holds(result, model.predict, rows, decoding)
        assert_certified(result, model)
        if "the norm 'l0'" not in result.note[0]:
            assert "unsupported" not in result.status, result.note[0]
            assert (result.lower > 0).mean() > 0.5
        if name in EXACT:
            np.testing.assert_allclose(result.upper, truth, rtol=1e-12)
            assert name == "mlp" or result.exact.all()


@pytest.mark.parametrize("name", ["forest", "lightgbm", "knn", "xgboost"])
def test_a_bound_covers_the_floats_of_either_precision(name):
    """Training on even levels puts the cuts, and the ties, on the odd ones."""
    (levels, y), rows = training(), EVERY[5::53]
    model = copy.deepcopy(MODELS[name]).fit(levels // 2 * 2 / 255, y)
    result = standoff.measure(model, rows / 255, threat=threat_of("l1", "double"), n_jobs=1)
    assert "unsupported" not in result.status
    assert np.isfinite(result.upper).all()
    assert_holds(result, model.predict, rows, "double")
    widened = DECODINGS["widened"][2](EVERY)
    assert (
        result.lower <= least_steps(model.predict(widened), rows, result.label, "l1") / 255
    ).all()
    assert_certified(result, model)


@pytest.mark.parametrize("name", ["linear", "forest", "xgboost", "knn", "mlp"])
def test_a_bound_covers_floats_that_no_usual_decoder_gives(name):
    (levels, y), rows, random = training(), EVERY[5::53], np.random.default_rng(1)

    def decode(k):
        return np.float32(k / 255 * (1 + random.uniform(-3e-7, 3e-7, k.shape)))

    model = copy.deepcopy(MODELS[name]).fit(np.float32(levels) / 255, y)
    threat = threat_of("l1", "single")
    result = standoff.measure(model, decode(rows), threat=threat, queries=500, n_jobs=1)
    assert not {"unsupported", "fault"} & {*result.status}
    assert result.lower.any()
    for _ in range(5):
        truth = least_steps(model.predict(decode(EVERY)), rows, result.label, "l1")
        assert (result.lower <= truth / 255).all()
    np.testing.assert_array_equal(model.predict(result.witness), result.witness_label)
    assert_certified(result, model)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("last", [torch.nn.ReLU, torch.nn.Mish, torch.nn.Softshrink])
def test_modules(last, norm):
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(3, 8), last(), torch.nn.Linear(8, 2))
    rows, decode = EVERY[5::199], DECODINGS["single"][2]
    with torch.no_grad():
        model[0].weight *= 100
        model[2].bias -= model(torch.tensor(decode(EVERY))).median(0).values - 0.01

    def predict(X):
        return model(torch.as_tensor(X)).argmax(1).numpy()

    X = torch.tensor(decode(rows))
    result = standoff.measure(model, X, threat=threat_of(norm, "single"), n_jobs=1)
    truth = assert_holds(result, predict, rows, "single")
    assert_certified(result, model)
    assert np.isfinite(result.upper).all()
    if last is torch.nn.ReLU:
        np.testing.assert_allclose(result.lower, truth, rtol=0.01)


def test_black_boxes_and_several_labels():
    (levels, y), rows = training(), EVERY[5::199]
    labels = np.column_stack([y, levels[:, 0] > 5])
    model = MultiOutputClassifier(MODELS["linear"]).fit(levels / 255, labels)
    result = standoff.measure(model, rows / 255, threat=threat_of("l2", "double"))
    assert_holds(result, model.predict, rows, "double")
    assert result.exact.all()
    box = model.estimators_[0].predict
    result = standoff.measure(box, rows / 255, threat=threat_of("l2", "double"), queries=500)
    assert_holds(result, box, rows, "double")
    assert np.isfinite(result.upper).all()


@pytest.mark.parametrize("name", ["linear", "xgboost", "mlp", "knn"])
def test_a_budget_of_so_many_steps_takes_in_the_last(name):
    (levels, y), rows = training(), EVERY[5::53]
    X = np.float32(levels) / 255
    model = copy.deepcopy(MODELS[name]).fit(X, y)
    result = standoff.measure(model, np.float32(rows) / 255, threat=threat_of("linf", "single"))
    truth = least_steps(model.predict(np.float32(EVERY) / 255), rows, result.label, "linf")
    for steps in range(1, TOP):
        for budget in (steps / 255, steps * (1 / 255)):
            verdict = result.verdict(budget)
            assert not (verdict[truth <= steps] == "safe").any()
            assert name == "knn" or ((verdict == "broken") == (truth <= steps)).all()


@pytest.mark.parametrize(
    "model",
    [make_pipeline(SimpleImputer(), LogisticRegression()), HistGradientBoostingClassifier()],
)
def test_blanks_and_other_rules_on_grids_of_their_own(model):
    (levels, y), values = training(200), [5.5 + np.arange(TOP + 1) * 0.1, np.arange(TOP + 1) * 2.5]
    X = pd.DataFrame({"a": values[0][levels[:, 0]], "b": values[1][levels[:, 1]]})
    X["c"] = levels[:, 2] + 0.123
    X.loc[::5, "a"] = np.nan
    model.fit(X, y)
    threat = Threat(
        "l1",
        bounds={"a": (5.5, 6.6), "b": (0, 28)},
        step={"a": 0.1, "b": 2.5},
        scale={"a": 0.3, "b": 5},
        frozen=["c"],
        missing=1.25,
    )
    result = standoff.measure(model, X[["c", "b", "a"]][:12], threat=threat)
    for row, (a, b, c) in enumerate(X[:12].to_numpy()):
        tried = pd.DataFrame(itertools.product([*values[0], np.nan], values[1], [c]), columns=[*X])
        sizes = np.nan_to_num(abs(tried.a - a)) / 0.3 + abs(tried.b - b) / 5
        sizes += 1.25 * (tried.a.isna() != np.isnan(a))
        truth = sizes[model.predict(tried) != result.label[row]].to_numpy().min(initial=np.inf)
        assert result.lower[row] <= truth * (1 + 1e-12)
        assert result.upper[row] == pytest.approx(truth, rel=1e-9)
    assert result.exact.all()
    assert_certified(result, model)


@pytest.mark.parametrize("name", ["forest", "xgboost", "knn", "svm"])
@pytest.mark.parametrize("container", [sparse.csr_matrix, pl.DataFrame])
def test_other_containers(name, container):
    (levels, y), rows = training(), EVERY[5::199]
    model = copy.deepcopy(MODELS[name]).fit(container(levels / 255), y)
    result = standoff.measure(model, container(rows / 255), threat=threat_of("l1", "double"))
    assert type(result.witness) is container
    assert "unsupported" not in result.status
    flat = replace(result, witness=dense(result.witness))
    assert_holds(flat, lambda X: model.predict(container(X)), rows, "double")
    assert_certified(result, model)


def test_integer_true_is_every_column_listed():
    levels, y = training()
    model, rows = LogisticRegression().fit(levels, y), levels[:8].astype(np.uint8)
    results = [
        standoff.measure(model, rows, threat=Threat(bounds=(0, TOP), **rule))
        for rule in ({"integer": True}, {"integer": [0, 1, 2]}, {"step": 1})
    ]
    truth = least_steps(model.predict(EVERY), levels[:8], results[0].label, "l2")
    for result in results:
        np.testing.assert_allclose(result.upper, truth)
        assert result.witness.dtype == np.uint8
        assert result.exact.all()
    assert "(all integer)" in repr(results[0])


@pytest.fixture(scope="module")
def linear():
    levels, y = training()
    return copy.deepcopy(MODELS["linear"]).fit(levels / 255, y), np.float32(levels[:6]) / 255


def test_a_row_off_the_grid_is_a_fault_and_stays_as_it_is(linear):
    model, X = linear[0], linear[1].copy()
    X[1, 2], X[2, 0] = 0.01, 2
    result = standoff.measure(model, X, threat=Threat(bounds=(0, 1), step=1 / 255))
    assert (result.status == "fault").tolist() == [False, True, True, False, False, False]
    assert "off the grid from 0 in steps of 1/255" in result.note[1]
    assert "is 2, outside the bounds [0, 1]" in result.note[2]
    np.testing.assert_array_equal(result.witness[1:3], X[1:3])
    assert_certified(result, model)
    whole = standoff.measure(model, X, threat=Threat(integer=True))
    assert "keeps it whole" in whole.note[1]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"step": 1 / 255}, "steps of 1/255"),
        ({"step": {0: 1 / 255}}, "steps of 1/255 for"),
        ({"integer": True}, "Every number stays whole"),
    ],
)
def test_files_and_the_report_state_the_grid(linear, tmp_path, rule, words):
    model, X = linear[0], np.rint(linear[1]) if "integer" in rule else linear[1]
    path, threat = tmp_path / "run.standoff", Threat(**rule)
    result = standoff.measure(model, X, threat=threat, checkpoint=path)
    assert standoff.load(path).threat == threat
    assert_certified(standoff.load(path), model)
    again = standoff.measure(model, X, threat=threat, checkpoint=path)
    np.testing.assert_array_equal(again.witness, result.witness)
    with pytest.raises(StandoffError, match="another threat"):
        standoff.measure(model, X, checkpoint=path)
    standoff.report(result, tmp_path / "page.html", compare=standoff.measure(model, X))
    assert words in (tmp_path / "page.html").read_text()


def test_check_refuses_what_is_not_for_this_grid(linear):
    model, X = linear
    result = standoff.measure(model, X, threat=Threat(step=1 / 255))
    assert "L2 changes, in steps of 1/255" in repr(result)
    for forged in (
        replace(result, witness=np.nextafter(result.witness, 1)),
        replace(result, witness=result.witness + np.float32(0.001)),
        replace(result, threat=Threat(step=1 / 510)),
        replace(result, threat=Threat()),
    ):
        with pytest.raises(StandoffError):
            standoff.check(forged, model)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"step": 0}, "positive"),
        ({"step": True}, "step must be a number"),
        ({"step": "1/255"}, "step must be a number"),
        ({"step": [1, 2]}, "has 2 values"),
        ({"step": 0.5, "integer": True}, "a step of 1"),
        ({"step": 0.5, "norm": "words"}, "step is for columns"),
        ({"integer": True, "norm": "words"}, "integer is for columns"),
        ({"step": 0.5, "integer": [0, 1], "frozen": [2]}, "step would do nothing"),
        ({"step": {0: 0.5}, "frozen": [0]}, "step would do nothing"),
        ({"integer": True, "frozen": [0, 1, 2]}, "integer would do nothing"),
        ({"step": 1e-9}, "too small beside its values for float32"),
    ],
)
def test_refusals(linear, rule, words):
    with pytest.raises(StandoffError, match=words):
        standoff.measure(*linear, threat=Threat(**rule))


@pytest.mark.filterwarnings("ignore:Nothing raised robust accuracy")
def test_studies():
    levels, y = training()
    model, threat = LogisticRegression(C=1e4).fit(X := levels / 255, y), threat_of("linf", "double")
    with pytest.raises(StandoffError, match="step is for measure and harden"):
        standoff.poison(model, X, y, X[:1], threat=threat)
    with pytest.raises(StandoffError, match="step is for measure and harden"):
        standoff.extract(model.predict, X, threat=threat)
    standoff.harden(model, X, y, threat=threat, budget=1 / 255)


@pytest.mark.parametrize("scale", [None, (1.0, 0.3, 7.0)])
def test_a_neighbour_bound_is_rounded_up_to_the_next_size_and_no_further(scale):
    levels, y = training()
    model, rows = KNeighborsClassifier(1).fit(levels + 0.013 * y[:, None], y), EVERY[5::199]
    threat = Threat("linf", bounds=(0, TOP), integer=True, scale=scale)
    result = standoff.measure(model, rows.astype(float), threat=threat)
    sizes = (abs(EVERY - rows[:, None]) / (scale or 1.0)).max(axis=2)
    truth = np.where(model.predict(EVERY) != result.label[:, None], sizes, np.inf).min(axis=1)
    assert (result.lower <= truth).all()
    assert (result.lower >= truth * (1 - 1e-8)).all()
    assert standoff.check(result, model).proved == len(rows)
    past = replace(result, lower=truth * (1 + 1e-9), upper=np.full(len(rows), np.inf))
    with pytest.raises(StandoffError, match=f"does not prove.*So do {len(rows) - 1} more"):
        standoff.check(past, model)


def test_neighbours_do_not_branch_on_hundreds_of_pixels():
    X = np.random.default_rng(0).integers(0, 256, (12, 300)).astype(float)
    model, threat = KNeighborsClassifier(1).fit(X[2:], np.arange(10) % 2), Threat(integer=True)
    result = standoff.measure(model, X[:2], threat=threat, timeout=600)
    assert_certified(result, model)
    assert (result.lower > 0.9 * result.upper).all()
    assert all("So many whole columns" in note for note in result.note)
