"""From a fitted regressor to the form of a classifier, whose classes are the sides of a band.

A family's reader gives a *raw* form: of two classes, the second scores the regressor's raw score,
and `output_map` leads from there to the prediction (`_preprocess/outputs.py`). A transform of the
target adds steps to that map. Last, the band says which classes there are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor

from standoff._core.band import Band
from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._families.expressions.check.intervals import enclose
from standoff._families.expressions.form import ExpressionGraph
from standoff._families.expressions.read import regressors as expressions
from standoff._families.expressions.read.as_trees import as_trees
from standoff._families.linear.form import LinearModel
from standoff._families.linear.read import regressors as linear
from standoff._families.neighbors.read.models import read_knn_regressor
from standoff._families.networks.read.perceptron import read_perceptron_regressor
from standoff._families.networks.read.runtime import Runtime, read_runtime_regressor
from standoff._families.onnx_ml.model import OnnxTable
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.read import regressors as trees
from standoff._preprocess.outputs import OutputMap, sample_of
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import unwrapped
from standoff._preprocess.targets import inverse_steps

READERS: dict[type, Callable[[Any, Preprocessing, int], Any]] = {
    **dict.fromkeys(linear.REGRESSORS, linear.read_linear_regressor),
    KNeighborsRegressor: read_knn_regressor,
    MLPRegressor: read_perceptron_regressor,
}


def read_regressor(model: Any, preprocess: Preprocessing, band: Band, composes: bool) -> Form:
    """A model that no one family can state becomes a graph of its parts, if it `composes`."""
    if band.column is not None and not isinstance(model, OnnxTable):
        is_network = isinstance(model, Runtime)
        count = model.output_count if is_network else sample_of(model, preprocess).size
        if not -count <= band.column < count:
            raise Unsupported(
                "an output that the model lacks"
            )  # its first answer says which it has
    try:
        form = _raw_form(model, preprocess, band.column or 0)
    except Unsupported:
        if not (composes and band.column is None and expressions.has_parts(model, preprocess)):
            raise
        form = expressions.read_regression(model, preprocess, partial(_raw_form, column=0), enclose)
    if isinstance(form, ExpressionGraph):
        form = as_trees(form, preprocess.space) or form
    output_map: OutputMap = replace(form.output_map, band=band)
    if isinstance(form, LinearModel):
        form = linear.with_signs(form, output_map.signs)
    elif isinstance(form, TreeEnsemble):
        form = trees.with_signs(form, output_map.signs)
    elif isinstance(form, ExpressionGraph):
        form = expressions.with_signs(form, output_map.signs)
    name = fingerprint(
        (form.fingerprint, band.column, [type(k).__name__ for k in output_map.steps])
    )
    return cast(Form, replace(form, output_map=output_map, classes=band.classes, fingerprint=name))


def _raw_form(model: Any, preprocess: Preprocessing, column: int) -> Any:
    if isinstance(model, Runtime):
        return read_runtime_regressor(model, preprocess, column)
    if isinstance(model, OnnxTable):
        raise Unsupported("the ONNX pipeline of a regressor")
    steps, model = unwrapped(model)
    preprocess, kind = preprocess.then(steps), type(model)
    if kind is MultiOutputRegressor:
        return _raw_form(model.estimators_[column], preprocess, 0)
    if kind is TransformedTargetRegressor:
        form = _raw_form(model.regressor_, preprocess, column)
        sample = sample_of(model.regressor_, preprocess)
        if getattr(form, "single", False):
            sample = sample.astype(np.float32)
        later = inverse_steps(model.transformer_, sample, column)
        return replace(form, output_map=form.output_map.then(later))
    if trees.is_tree_regressor(model):
        return trees.read_tree_regressor(model, preprocess, column)
    if kind not in READERS:
        raise Unsupported(kind.__name__ if hasattr(model, "predict") else "a function")
    return READERS[kind](model, preprocess, column)
