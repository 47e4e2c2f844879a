"""What `inspect` says is what `measure` then does, and it names every part that is not read."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, multiclass, naive_bayes, neighbors, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA, KernelPCA
from sklearn.feature_extraction import text
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import nn
from xgboost import XGBClassifier

import standoff
from standoff import StandoffError, Threat

pytestmark = pytest.mark.filterwarnings("ignore")  # of convergence

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0.5, 3, (60, 4))
SCORES = X @ [1, -1, 0.6, -0.5]
Y = (np.median(SCORES) < SCORES).astype(int)
GAPS = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
TEXTS = [" ".join(np.repeat(["aa", "bb", "cc", "dd"], row.round().astype(int))) for row in X]
PEOPLE = pd.DataFrame(GAPS, columns=[*"abcd"]).assign(job=np.resize([*"xyz"], 60), note=TEXTS)


def forest():
    return ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)


def knn():
    return neighbors.KNeighborsClassifier(1)


def linear():
    return LogisticRegression()


def step(function):
    return FunctionTransformer(function)


def centred(rows):
    return rows - rows.mean(axis=0)


def vote(*members):
    return ensemble.VotingClassifier(list(zip("pqr", members, strict=False)), voting="soft")


def encoded(numbers, *others):
    jobs = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    return ColumnTransformer([("numbers", numbers, [*"abcd"]), ("jobs", jobs, ["job"]), *others])


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), *middle, nn.Linear(4, 2)).double()


class Sine(nn.Module):
    def forward(self, rows):
        return rows.sin()


class Unread(RidgeClassifier):
    pass


def graph(*operators):
    names = ["x", *(f"v{k}" for k in range(len(operators)))]
    nodes = [
        helper.make_node(op, [names[k]], [names[k + 1]], f"n{k}") for k, op in enumerate(operators)
    ]
    nodes.append(helper.make_node("MatMul", [names[-1], "w"], ["logits"]))
    x, out = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in (("x", 4), ("logits", 2))
    )
    weights = numpy_helper.from_array(np.float32([[1, -1], [-1, 1], [1, 0], [0, 1]]), "w")
    whole = helper.make_graph(nodes, "g", [x], [out], [weights])
    return helper.make_model(whole, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def exported(*steps):
    return to_onnx(make_pipeline(*steps).fit(X, Y), X[:1].astype("f"))


def case(model, answer, rows=X, y=Y, **options):
    """A model that is no estimator is made only when its test runs."""
    return lambda: (model.fit(rows, y) if hasattr(model, "fit") else model(), rows, answer, options)


RULED = Threat(max_changes=1)
CASES = {
    "linear": case(linear(), "exact"),
    "linear, cut": case(linear(), "exact", threshold=0.7),
    "linear, ruled": case(linear(), "exact", threat=RULED),
    "search": case(GridSearchCV(make_pipeline(PCA(), linear()), {}, cv=2), "exact"),
    "pairs": case(multiclass.OneVsOneClassifier(svm.LinearSVC()), "exact"),
    "labels": case(RidgeClassifier(), "exact", y=X[:, :2] > 1.5),
    "bayes": case(naive_bayes.GaussianNB(), "exact"),
    "mixed bayes": case(make_pipeline(PCA(), naive_bayes.GaussianNB()), "bounded"),
    "kernel": case(svm.SVC(), "bounded"),
    "sigmoid kernel": case(svm.SVC(kernel="sigmoid"), "attacked"),
    "neighbours": case(knn(), "exact"),
    "neighbours, l0": case(knn(), "bounded", threat="l0"),
    "neighbours, l0 in a box": case(knn(), "exact", threat=Threat("l0", bounds=(-9, 9))),
    "neighbours, ruled": case(knn(), "bounded", threat=RULED),
    "neighbours, blanks": case(make_pipeline(SimpleImputer(), knn()), "bounded", GAPS),
    "neighbours, fixed blanks": case(
        make_pipeline(SimpleImputer(), knn()), "exact", GAPS, threat=Threat(missing=np.inf)
    ),
    "forest": case(forest(), "exact"),
    "forest, patch": case(forest(), "attacked", threat=Threat("patch", bounds=(0, 3))),
    "booster": case(LGBMClassifier(n_estimators=3, verbose=-1), "exact", GAPS),
    "booster, marked blanks": case(
        XGBClassifier(n_estimators=3, missing=-9), "bounded", np.nan_to_num(GAPS, nan=-9)
    ),
    "columns": case(make_pipeline(encoded(SimpleImputer()), forest()), "exact", PEOPLE),
    "traced": case(make_pipeline(step(np.square), linear()), "exact"),
    "untraced": case(make_pipeline(step(np.sin), linear()), "attacked"),
    "vote": case(vote(linear(), forest()), "exact"),
    "stack": case(ensemble.StackingClassifier([("p", linear())], cv=2), "exact"),
    "calibrated": case(CalibratedClassifierCV(svm.LinearSVC(), cv=2), "exact"),
    "cut-off": case(FixedThresholdClassifier(linear(), threshold=0.3), "exact"),
    "subclass": case(Unread(), "attacked"),
    "function": case(lambda: lambda rows: (rows[:, 0] > 1.5).astype(int), "attacked"),
    "whole numbers": case(Unread(), "enumerated", X.round(), threat=Threat(integer=True)),
    "whole pixels": case(
        Unread(), "attacked", np.tile(X.round(), 9), threat=Threat("linf", integer=True)
    ),
    "typos": case(
        make_pipeline(text.CountVectorizer(), forest()),
        "enumerated",
        ["aa", "bb"] * 30,
        [0, 1] * 30,
        threat=Threat("words", typos=True),
    ),
    "perceptron": case(MLPClassifier((4,), solver="lbfgs", random_state=0), "bounded"),
    "module": case(lambda: network(nn.ReLU()), "bounded"),
    "module, real": case(lambda: network(nn.ReLU()), "bounded", arithmetic="real"),
    "module with a sine": case(lambda: network(Sine()), "attacked"),
    "graph": case(lambda: graph("Relu"), "bounded"),
    "graph with a sine": case(lambda: graph("Sin"), "attacked"),
    "exported": case(lambda: exported(StandardScaler(), linear()), "exact"),
    "exported kernel": case(lambda: exported(StandardScaler(), svm.SVC()), "attacked"),
    "regressor": case(Ridge(), "exact", y=SCORES, tolerance=0.3),
    "second output": case(Ridge(), "exact", y=X[:, :2], threshold=1.5, output=1),
    "kernel regressor": case(svm.SVR(), "attacked", y=SCORES, tolerance="10%"),
    "words": case(make_pipeline(text.TfidfVectorizer(), linear()), "exact", TEXTS, threat="words"),
    "pairs of words": case(
        make_pipeline(text.CountVectorizer(ngram_range=(1, 2)), linear()),
        "bounded",
        TEXTS,
        threat="words",
    ),
    "own words": case(
        make_pipeline(text.CountVectorizer(analyzer=str.split), linear()),
        "attacked",
        TEXTS,
        threat="words",
    ),
    "smoothed": case(lambda: standoff.smooth(linear().fit(X, Y), 0.1), "statistical"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_what_measure_gives(name):
    model, rows, answer, options = CASES[name]()
    rows = rows[:6]
    found = standoff.inspect(model, rows, **options)
    assert found.answer == found.steps[0].answer == answer
    assert found.norms[found.to_dict()["norm"]] == answer
    assert "unknown" not in set(found.to_frame().answer) or name == "exported kernel"
    timeout = None if answer in ("exact", "enumerated") else 0.02
    result = standoff.measure(model, rows, timeout=timeout, queries=400, n_jobs=1, **options)
    if answer == "attacked":
        assert set(result.status) == {"unsupported"}
        assert result.note[0] == f"Nothing is proven, since {found.reason}"
        return
    assert not {"unsupported", "fault"} & set(result.status)
    assert result.lower.any()
    assert ("statistical" in result.evidence) == (answer == "statistical")
    if answer == "exact":
        # A graph runs in float32, whose rounding a bound must allow for.
        assert all("rounding" in note for note in result.note[~result.exact])
        assert result.exact.all() or name == "exported"


@pytest.mark.parametrize("name", ["neighbours", "kernel", "module", "smoothed", "whole pixels"])
def test_one_reading_answers_for_every_norm(name):
    model, rows, _, options = CASES[name]()
    threat = options.get("threat", Threat())
    norms = standoff.inspect(model, rows, threat=threat).norms
    assert list(norms) == ["l2", "l1", "linf", "l0"]
    for norm, answer in norms.items():
        if answer == "refused":
            with pytest.raises(StandoffError, match="no radius"):
                standoff.measure(model, rows, threat=norm)
        else:
            assert standoff.inspect(model, rows, threat=replace(threat, norm=norm)).answer == answer


def test_a_target_among_very_many_classes_is_only_bounded():
    rows = np.random.default_rng(0).normal(size=(130, 3))
    model, threat = RidgeClassifier().fit(rows, range(130)), Threat(target=0)
    assert standoff.inspect(model, rows).answer == "exact"
    assert standoff.inspect(model, rows, threat=threat).answer == "bounded"


def answers(model, rows, **options):
    steps = standoff.inspect(model, rows, **options).steps
    return [(step.name or step.kind, step.answer) for step in steps[1:]]


def test_every_unread_step_of_a_pipeline_is_named():
    numbers = Pipeline([("fill", KNNImputer()), ("scale", StandardScaler(copy=False))])
    model = Pipeline(
        [
            ("columns", encoded(numbers, ("notes", text.TfidfVectorizer(), "note"))),
            ("centre", step(centred)),
            ("square", step(np.square)),
            ("kernel", KernelPCA(2)),
            ("last", GaussianProcessClassifier(optimizer=None)),
        ]
    ).fit(PEOPLE, Y)
    rows = PEOPLE.assign(job=["never seen", *PEOPLE.job[1:]])[:20]  # the model refuses the first
    before = copy.deepcopy(rows)
    assert answers(model, rows) == [
        *(("columns", "attacked"), ("numbers", "attacked")),
        *(("fill", "attacked"), ("scale", "exact")),
        *(("jobs", "exact"), ("simpleimputer", "exact"), ("onehotencoder", "exact")),
        *(("notes", "attacked"), ("centre", "attacked"), ("square", "exact")),
        *(("kernel", "attacked"), ("last", "attacked")),
    ]
    reasons = standoff.inspect(model, rows).to_frame().set_index("name").reason
    assert "named 'centre', which mixes rows" in reasons["centre"]
    assert "the step KNNImputer" in reasons["fill"]
    pd.testing.assert_frame_equal(rows, before)


def test_members_are_read_by_themselves():
    inner = CalibratedClassifierCV(make_pipeline(KernelPCA(2), linear()), cv=2)
    members = [("p", forest()), ("q", inner), ("r", svm.SVC())]
    model = ensemble.StackingClassifier(members, Unread(), cv=2).fit(X, Y)
    assert answers(model, X) == [
        *(("p", "exact"), ("q", "attacked"), ("Pipeline (1 of 2)", "attacked")),
        *(("kernelpca", "attacked"), ("logisticregression", "exact")),
        *(("r", "bounded"), ("final", "attacked")),
    ]


def test_a_whole_is_blamed_where_each_part_is_read():
    model = make_pipeline(text.TfidfVectorizer(), DecisionTreeClassifier()).fit(TEXTS, Y)
    found = standoff.inspect(model, TEXTS, threat="words")
    assert [step.answer for step in found.steps] == ["attacked", "exact", "exact"]
    assert "behind anything but counts" in found.steps[0].reason


def test_the_norm_and_the_threshold_bear_on_the_last_step():
    model = make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier(metric="cosine"))
    model.fit(X, Y)
    assert [answer for _, answer in answers(model, X, threat="l0")] == ["exact", "attacked"]
    model = make_pipeline(KernelPCA(2), neighbors.KNeighborsClassifier(p=3)).fit(X, Y)
    assert answers(model, X)[1][1] == "bounded"
    assert answers(model, X, threshold=0.3)[1][1] == "attacked"


def test_the_steps_of_a_model_of_texts():
    model = make_pipeline(
        step(lambda texts: [each.upper() for each in texts]),
        text.CountVectorizer(),
        text.TfidfTransformer(),
        KernelPCA(2),
        linear(),
    ).fit(TEXTS, Y)
    found = [answer for _, answer in answers(model, TEXTS, threat="words")]
    assert found == ["attacked", "exact", "exact", "attacked", "exact"]


def test_the_steps_of_a_regressor():
    members = ensemble.VotingRegressor([("p", DecisionTreeRegressor()), ("q", svm.SVR())])
    model = TransformedTargetRegressor(members, transformer=StandardScaler()).fit(X, SCORES)
    assert answers(model, X, tolerance=1.0) == [
        *(("regressor", "attacked"), ("p", "exact"), ("q", "attacked"), ("target", "exact"))
    ]


def test_every_unknown_operation_of_a_module_is_named():
    class Outer(nn.Sequential):
        def forward(self, rows):
            return super().forward(rows).cumsum(1)

    found = standoff.inspect(Outer(*network(Sine(), nn.ReLU(), nn.Softshrink())), X)
    unread = {step.name: step.reason for step in found.steps[1:] if step.answer == "attacked"}
    assert {name: reason.split("'")[1] for name, reason in unread.items()} == {
        **{"forward": "cumsum", "1": "sin", "3": "softshrink"}
    }
    assert [step.name for step in found.steps if step.answer == "bounded"] == ["0", "2", "4"]


def test_the_layers_of_a_scripted_module_are_not_vouched_for():
    assert {answer for _, answer in answers(torch.jit.script(network(Sine())), X)} == {"unknown"}


def test_every_unknown_onnx_operator_is_named():
    assert answers(graph("Sin", "Relu", "Cos", "Relu"), X) == [
        *(("n0", "attacked"), ("Relu (2 nodes)", "bounded"), ("n2", "attacked")),
        ("MatMul", "bounded"),
    ]
    steps = (preprocessing.Normalizer(), StandardScaler(), preprocessing.Normalizer("l1"))
    found = standoff.inspect(exported(StandardScaler(), *steps, forest()), X).to_frame()[1:]
    assert found.kind[found.answer == "attacked"].tolist() == ["Normalizer"] * 2
    assert found.kind[found.answer == "exact"].tolist() == ["Scaler"]


def test_a_function_is_never_called():
    found = standoff.inspect(lambda rows: pytest.fail("called"), X)
    assert found.reason == "standoff cannot reason about a function."
    assert found.threat.scale is not None


def test_rows_that_cannot_be_measured_are_counted():
    found = standoff.inspect(linear().fit(X, Y), GAPS)
    faults = standoff.measure(linear().fit(X, Y), GAPS).to_frame().query("status == 'fault'")
    assert found.notes == [
        f"{len(faults)} rows of 60 cannot be measured. Row {faults.index[0]}: {faults.note.iloc[0]}"
    ]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Ridge().fit(X, SCORES), {}, "is a regressor"),
        (linear(), {}, "not fitted"),
        (linear().fit(X, Y), {"arithmetic": "real"}, "is for networks"),
        (linear().fit(X, Y), {"threat": "l3"}, "no norm"),
    ],
)
def test_it_refuses_what_measure_refuses(model, options, message):
    for function in (standoff.inspect, standoff.measure):
        with pytest.raises(StandoffError, match=message):
            function(model, X, **options)


def test_a_long_listing_keeps_its_obstacles_and_stays_text():
    model = network(*(nn.ReLU() for _ in range(60)))
    model.add_module("\x1b[2J\nlast", Sine())
    shown = repr(standoff.inspect(model, X))
    assert r"\x1b[2J\nlast: Sine" in shown
    assert "\x1b" not in shown
    assert shown.endswith("and 24 more steps, which to_frame() and --json list")
