"""The reader of each kind of classifier."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import discriminant_analysis, linear_model, multiclass, naive_bayes, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, RadiusNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from standoff._core.errors import Unsupported
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.space import Space
from standoff._forms import Form
from standoff._forms.fingerprint import fingerprint
from standoff._readers import curved, cutoffs, linear, neighbours, tables, wrappers
from standoff._readers.multilabel import is_multilabel, read_multilabel
from standoff._readers.network.perceptron import read_perceptron
from standoff._readers.network.runtime import Runtime, read_runtime
from standoff._readers.pipeline import Front
from standoff._readers.steps import unwrapped
from standoff._readers.trees.ensembles import is_trees, read_trees

_WITH_COEFFICIENTS = (
    discriminant_analysis.LinearDiscriminantAnalysis,
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.Perceptron,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
    svm.LinearSVC,
    # Gone from later versions of scikit-learn.
    getattr(linear_model, "PassiveAggressiveClassifier", linear_model.Perceptron),
)

READERS: dict[type, Callable[[Any, Front], Form]] = {
    KNeighborsClassifier: neighbours.read_k_neighbours,
    KLNeighborsClassifier: neighbours.read_kl_neighbours,
    RadiusNeighborsClassifier: neighbours.read_radius_neighbours,
    NearestCentroid: neighbours.read_centroids,
    **dict.fromkeys(_WITH_COEFFICIENTS, linear.read_coefficients),
    **dict.fromkeys([svm.SVC, svm.NuSVC], curved.read_support_vectors),
    naive_bayes.GaussianNB: curved.read_gaussian_bayes,
    discriminant_analysis.QuadraticDiscriminantAnalysis: curved.read_quadratic,
    naive_bayes.MultinomialNB: linear.read_counts,
    naive_bayes.ComplementNB: linear.read_counts,
    naive_bayes.BernoulliNB: tables.read_bernoulli,
    naive_bayes.CategoricalNB: tables.read_categorical,
    MLPClassifier: read_perceptron,
}

# These are also given the way to read the models inside them.
WRAPPERS: dict[type, Callable[[Any, Front, cutoffs.Read], Form]] = {
    multiclass.OneVsRestClassifier: wrappers.read_one_vs_rest,
    multiclass.OneVsOneClassifier: wrappers.read_one_vs_one,
    CalibratedClassifierCV: cutoffs.read_calibrated,
    **dict.fromkeys(cutoffs.CUT_OFFS, cutoffs.read_cut_off),
}


def read(model: Any, space: Space, as_given: Callable[..., Any], threshold: float | None) -> Form:
    """Return the model's decision rule, as it rounds for rows of this dtype and container."""
    front = Front([], space, as_given)
    if isinstance(model, Runtime):
        return read_runtime(model, front, threshold)
    if is_multilabel(model):
        return read_multilabel(model, front, lambda *member: _named(read_behind(*member)))
    if threshold is None:
        form = read_behind(model, front)
    else:
        form = cutoffs.at_threshold(
            model, front, read_behind, threshold, cutoffs.usual_method(model)
        )
    return _named(form)


def _named(form: Any) -> Form:
    """Add the steps in front of the classifier to its fingerprint."""
    inputs = form.inputs
    if inputs.is_identity and not inputs.clips:
        return form
    # The map's products may round another way on another machine, so they count as float32.
    with np.errstate(over="ignore"):
        parts = (inputs.matrix.sorted_indices(), inputs.offset, inputs.floor, inputs.ceiling)
        return replace(
            form, fingerprint=fingerprint(form.fingerprint, *(p.astype("f") for p in parts))
        )


def read_behind(model: Any, front: Front) -> Form:
    """Return the form of a model that is given what these steps make."""
    steps, classifier = unwrapped(model)
    if is_multilabel(classifier):
        raise Unsupported(f"a {type(classifier).__name__} that gives several labels to a row")
    if type(classifier) in WRAPPERS:
        return WRAPPERS[type(classifier)](classifier, front.then(steps), read_behind)
    if is_trees(classifier):
        return read_trees(classifier, front.then(steps))
    # A subclass can predict anything at all.
    if (kind := type(classifier)) not in READERS:
        raise Unsupported(kind.__name__ if hasattr(classifier, "predict") else "a function")
    return READERS[kind](classifier, front.then(steps))
