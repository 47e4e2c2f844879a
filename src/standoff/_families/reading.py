"""From any fitted model to its form: the built-in readers, and the way through wrappers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn import discriminant_analysis, linear_model, multiclass, naive_bayes, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, RadiusNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from standoff._core.band import Band
from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.registry import is_plug_in, reader_of, register_deferred
from standoff._domains.space import Space
from standoff._families.composite import cutoffs
from standoff._families.composite import multiclass as multiclass_readers
from standoff._families.composite.read import is_multilabel, read_multilabel
from standoff._families.expressions.check.intervals import enclose
from standoff._families.expressions.read.models import has_parts, read_expressions
from standoff._families.linear.read import models as linear
from standoff._families.linear.read import second_order, tables
from standoff._families.neighbors.read import models as neighbors
from standoff._families.networks.read.perceptron import read_perceptron
from standoff._families.networks.read.runtime import Runtime, read_runtime
from standoff._families.on_grid import on_grid
from standoff._families.onnx_ml.model import OnnxTable
from standoff._families.onnx_ml.read import read_onnx_table
from standoff._families.plug_ins import plug_ins_in, read_plug_in, require_refusals
from standoff._families.regressors import read_regressor
from standoff._families.trees.read.ensembles import is_trees, read_trees
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import unwrapped

WITH_COEFFICIENTS = (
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

register_deferred(neighbors.read_knn, KNeighborsClassifier)
register_deferred(neighbors.read_kl_neighbors, KLNeighborsClassifier)
register_deferred(neighbors.read_radius_neighbors, RadiusNeighborsClassifier)
register_deferred(neighbors.read_centroids, NearestCentroid)
register_deferred(linear.read_coefficients, *WITH_COEFFICIENTS)
register_deferred(linear.read_counts, naive_bayes.MultinomialNB, naive_bayes.ComplementNB)
register_deferred(tables.read_bernoulli, naive_bayes.BernoulliNB)
register_deferred(tables.read_categorical, naive_bayes.CategoricalNB)
register_deferred(second_order.read_support_vectors, svm.SVC, svm.NuSVC)
register_deferred(second_order.read_gaussian_bayes, naive_bayes.GaussianNB)
register_deferred(second_order.read_quadratic, discriminant_analysis.QuadraticDiscriminantAnalysis)
register_deferred(read_perceptron, MLPClassifier)

# These are also given the way to read the models inside them.
WRAPPERS: dict[type, Callable[[Any, Preprocessing, cutoffs.Read], Form]] = {
    multiclass.OneVsRestClassifier: multiclass_readers.read_one_vs_rest,
    multiclass.OneVsOneClassifier: multiclass_readers.read_one_vs_one,
    CalibratedClassifierCV: cutoffs.read_calibrated,
    **dict.fromkeys(cutoffs.CUT_OFFS, cutoffs.read_cut_off),
}


def read(
    model: Any,
    space: Space,
    as_given: Callable[..., Any],
    threshold: float | Band | None,
    composes: bool = True,
) -> Form:
    """Return the model's decision rule, as it rounds for rows of this dtype and container.

    A model that no one family can state becomes a graph of its parts, if it `composes`. For a
    regressor, a `Band` takes the place of the threshold.
    """
    if space.grid is not None:
        values = space.without_grid()
        own = read(model, values, partial(as_given, space=values), threshold, composes)
        return cast(Form, on_grid(own, space, space.grid))
    if isinstance(threshold, Band):
        preprocess = Preprocessing([], space, as_given)
        form = _named(read_regressor(model, preprocess, threshold, composes))
        if plug_ins_in(model):
            require_refusals(model, form, preprocess)
        return form
    if isinstance(model, OnnxTable):
        return _named(read_onnx_table(model, space, as_given, threshold))
    preprocess = Preprocessing([], space, as_given)
    if isinstance(model, Runtime):
        return read_runtime(model, preprocess, threshold)
    try:
        form = _in_one_family(model, preprocess, threshold)
    except Unsupported:
        if not (composes and has_parts(model, space, threshold)) or is_multilabel(model):
            raise
        form = read_expressions(model, preprocess, threshold, read_classifier, enclose)
    if plug_ins_in(model):
        require_refusals(model, form, preprocess)
    return form


def _in_one_family(model: Any, preprocess: Preprocessing, threshold: float | None) -> Form:
    if is_multilabel(model):
        return read_multilabel(model, preprocess, lambda *part: _named(read_classifier(*part)))
    if threshold is None:
        return _named(read_classifier(model, preprocess))
    method = cutoffs.usual_method(model)
    return _named(cutoffs.at_threshold(model, preprocess, read_classifier, threshold, method))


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


def read_classifier(model: Any, preprocess: Preprocessing) -> Form:
    """Return the form of a model that is given what these steps make."""
    steps, classifier = unwrapped(model)
    if is_multilabel(classifier):
        raise Unsupported(f"a {type(classifier).__name__} that gives several labels to a row")
    preprocess, kind = preprocess.then(steps), type(classifier)
    reader = reader_of(classifier)  # by its exact class, since a subclass can predict anything
    if reader is not None and is_plug_in(classifier):
        return read_plug_in(reader(classifier), classifier, preprocess)
    if kind in WRAPPERS:
        return WRAPPERS[kind](classifier, preprocess, read_classifier)
    if is_trees(classifier):  # by name, so that no booster's library has to be imported
        return read_trees(classifier, preprocess)
    if reader is None or not hasattr(classifier, "predict"):
        raise Unsupported(kind.__name__ if hasattr(classifier, "predict") else "a function")
    form: Form = reader(classifier).compose(preprocess)
    return form
