"""A two-class model with its cut-off moved: by `threshold=`, a wrapper or a calibration."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._core.registry import is_plug_in
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._families.composite.rising import rising_probability
from standoff._families.neighbors.form import KnnModel
from standoff._families.trees.read.ensembles import is_trees, read_calibrated_trees, read_cut_trees
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import real_scores
from standoff._preprocess.steps import innermost, unwrapped

CUT_OFFS = (FixedThresholdClassifier, TunedThresholdClassifierCV)

Read = Callable[[Any, Preprocessing], Form]


class Link(NamedTuple):
    """How a classifier's probability follows from the lead of its second class."""

    lead: Callable[[Any], Any]  # from probabilities
    from_logs: bool = False  # it is `exp(score - logsumexp)`, so it has the scores' own errors


def _loss_link(model: Any) -> Link:
    return (
        Link(logit)
        if model.loss == "log_loss"
        else Link(lambda p: np.where(abs(p - 0.5) < 0.5, 2 * p - 1, np.nan))
    )


_BAYES = (
    BernoulliNB,
    CategoricalNB,
    ComplementNB,
    GaussianNB,
    MultinomialNB,
    QuadraticDiscriminantAnalysis,
)
LINKS: dict[type, Callable[[Any], Link]] = {
    **dict.fromkeys(
        [LogisticRegression, LogisticRegressionCV, LinearDiscriminantAnalysis, MLPClassifier],
        lambda _: Link(logit),
    ),
    **dict.fromkeys(_BAYES, lambda _: Link(logit, from_logs=True)),
    SGDClassifier: _loss_link,
}


def usual_method(model: Any) -> str:
    return "predict_proba" if hasattr(model, "predict_proba") else "decision_function"


def cut_off_of(model: Any) -> tuple[Any, float, str, bool]:
    """Return the model inside a wrapper, its threshold and method, and whose output is cut."""
    inner, method = getattr(model, "estimator_", model.estimator), model.response_method
    method = usual_method(inner) if method == "auto" else method
    if type(model) is TunedThresholdClassifierCV:
        threshold, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        threshold, positive = model.threshold, model.pos_label
        threshold = 0.5 * (method == "predict_proba") if threshold == "auto" else threshold
    return inner, float(threshold), method, bool(positive is None or positive == model.classes_[1])


def read_cut_off(model: Any, preprocess: Preprocessing, read: Read) -> Form:
    inner, threshold, method, for_second = cut_off_of(model)
    return at_threshold(inner, preprocess, read, threshold, method, for_second, for_second)


def read_calibrated(model: Any, preprocess: Preprocessing, read: Read) -> Form:
    if rising := rising_probability(model, preprocess):
        cut = rising.cut(lambda chances: chances[:, 1] > chances[:, 0])
        form = at_threshold(rising.model, preprocess, read, cut, rising.method)
        return replace(form, classes=model.classes_)
    return at_threshold(model, preprocess, read, 0.5, "predict_proba", ties_to_last=False)


def at_threshold(
    model: Any,
    preprocess: Preprocessing,
    read: Read,
    threshold: float,
    method: str,
    ties_to_last: bool = True,
    for_second: bool = True,
    complement: bool = False,
) -> Form:
    """Return the form that cuts this method's answer, for the second class or else the first.

    With `complement`, a wrapper takes the first class's probability to be 1 less the second's.
    """
    steps, model = unwrapped(model)
    preprocess, kind = preprocess.then(steps), type(model)
    if kind in CUT_OFFS or (kind is OneVsRestClassifier and len(model.estimators_) == 1):
        inner = (
            model.estimators_[0]
            if kind is OneVsRestClassifier
            else getattr(model, "estimator_", model.estimator)
        )
        complement |= kind is OneVsRestClassifier and method == "predict_proba" and not for_second
        rule = threshold, method, ties_to_last, for_second, complement
        moved = at_threshold(inner, preprocess, read, *rule)
        return replace(moved, classes=model.classes_)
    if is_plug_in(model):  # its reader says nothing of its probabilities or its scale of scores
        raise Unsupported(f"a threshold on the {method} of {kind.__name__}")
    link = None
    if method == "predict_proba" and (rising := rising_probability(model, preprocess)):

        def is_second(chances: np.ndarray) -> np.ndarray:
            own = 1 - chances[:, 1] if complement else chances[:, int(for_second)]
            passes = own >= threshold if ties_to_last == for_second else own > threshold
            return passes == for_second

        form: Any = at_threshold(
            rising.model, preprocess, read, rising.cut(is_second), rising.method
        )
        return replace(form, classes=model.classes_)
    if kind is CalibratedClassifierCV:
        model, link = _calibration(model)
        if is_trees(innermost(model)):
            chance = threshold if for_second else 1 - threshold
            return read_calibrated_trees(model, preprocess, chance, link.lead)
    elif is_trees(model):
        return read_cut_trees(
            model, preprocess, threshold, method, ties_to_last == for_second, for_second, complement
        )
    elif method == "predict_proba" and kind in LINKS:
        link = LINKS[kind](model)
    form = read(model, preprocess)
    if kind is KNeighborsClassifier and isinstance(form, KnnModel) and len(form.classes) == 2:
        return _with_vote_offset(form, threshold, ties_to_last, for_second, complement)
    if (
        not hasattr(form, "cut_at")
        or len(form.classes) != 2
        or (link is None and not (method == "decision_function" and has_plain_score(model)))
    ):
        raise Unsupported(f"a threshold on the {method} of {kind.__name__}")
    # A cast of the threshold, and the few steps from a score to a probability, are all rounded.
    unit = SINGLE if form.single else DOUBLE
    if link is None:
        cut, slack = threshold if for_second else -threshold, form.single * unit * abs(threshold)
        return form.cut_at(cut, slack, ties_to_last, 1.0)
    if kind in LINKS:
        _require_link(link, model, preprocess, 1e-3 if form.single else 1e-7)
    chance = threshold if for_second else 1 - threshold
    with np.errstate(all="ignore"):
        leads = link.lead(
            chance
            + np.array([-8, 0, 8]) * unit * (chance if for_second and link.lead is logit else 1)
        )
    if not np.isfinite(leads).all():
        raise Unsupported(f"a threshold of {threshold:g}, which only rounding reaches")
    error_factor = 1 + link.from_logs / (threshold if complement else 1 - threshold)
    return form.cut_at(
        float(leads[1]), float(np.ptp(leads) + 8 * unit * abs(leads[1])), ties_to_last, error_factor
    )


def _require_link(link: Link, model: Any, preprocess: Preprocessing, tolerance: float) -> None:
    """Compare the link with the model's own probabilities, since another release may differ."""
    # Those that look their features up in a table may refuse a probe, but all take zeros.
    looks_up = type(model) in (BernoulliNB, CategoricalNB)
    features = np.zeros((1, model.n_features_in_)) if looks_up else preprocess.probed[1]
    if hasattr(model, "decision_function"):
        scores = real_scores(features, model.decision_function)
    elif hasattr(model, "predict_joint_log_proba"):
        scores = real_scores(features, model.predict_joint_log_proba)
    else:
        return  # a network's reader has compared its probabilities
    leads = scores[:, -1] - scores[:, :-1].sum(axis=1)
    chances = real_scores(features, model.predict_proba)[:, 1].astype(float)
    slack = tolerance * (1 + link.from_logs * abs(scores).sum(axis=1))
    with np.errstate(all="ignore"):  # past 0 or 1 the lead is NaN, which rules nothing out
        if ((leads < link.lead(chances - slack)) | (leads > link.lead(chances + slack))).any():
            raise Unsupported(MISREAD)


def _with_vote_offset(
    form: KnnModel, threshold: float, ties_to_last: bool, for_second: bool, complement: bool
) -> KnnModel:
    """A probability is a share of the k votes, so a threshold asks for so many votes."""
    shares = np.arange(form.n_neighbors + 1) / form.n_neighbors
    shares = 1 - shares[::-1] if complement else shares
    passes = shares >= threshold if ties_to_last == for_second else shares > threshold
    needed = int(np.sum(passes != for_second))  # by the second class
    return replace(
        form,
        quorum=0,
        vote_offset=2 * needed - form.n_neighbors - 1,
        fingerprint=fingerprint((form.fingerprint, "threshold", needed)),
    )


def _calibration(model: Any) -> tuple[Any, Link]:
    """Return the one classifier inside, and the sigmoid on its score."""
    members = model.calibrated_classifiers_
    if len(members) > 1:
        raise Unsupported("a CalibratedClassifierCV that averages several models (ensemble=True)")
    inner, sigmoid = members[0].estimator, members[0].calibrators[0]
    rises = members[0].method == "sigmoid" and sigmoid.a_ < 0
    scored = has_plain_score(inner) or is_trees(innermost(inner))
    if not (rises and scored and len(model.classes_) == 2):
        raise Unsupported("a calibration other than a rising sigmoid on a two-class score")
    link, chances = Link(lambda p: (logit(p) + sigmoid.b_) / -sigmoid.a_), np.array([0.1, 0.5, 0.9])
    if not np.allclose(sigmoid.predict(link.lead(chances)), chances, rtol=1e-3):
        raise Unsupported(MISREAD)
    return inner, link


def has_plain_score(model: Any) -> bool:
    """Say whether a model's `decision_function` is the score that its own label is cut from."""
    last = innermost(model)
    is_cut_elsewhere = isinstance(last, (*CUT_OFFS, OneVsOneClassifier)) or is_plug_in(last)
    return hasattr(model, "decision_function") and not is_cut_elsewhere
