"""Matching the caller's rows, labels and threat to the model, or saying why they do not match."""

import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._core.threat import Threat
from standoff._domains.columns import ColumnRules, renamed
from standoff._domains.frames import is_foreign_frame
from standoff._domains.layout import Layout
from standoff._domains.table import Table, dense, from_tensor, is_tensor, sampled
from standoff._families.composite.read import is_multilabel
from standoff._families.names import model_in_words
from standoff._families.networks.read.models import runnable
from standoff._families.networks.read.runtime import Runtime
from standoff._families.onnx_ml.model import OnnxTable, onnx_table
from standoff._families.trees.read.boosters import (
    as_estimator,
    bare_catboost,
    column_count,
    column_names,
    is_regressor,
)


def classifier(model: Any, X: Any, output: Any, threshold: Any, layout: Layout | None) -> Any:
    """Return what labels rows like these: the model, or a wrapper of a network or booster."""
    if (table := onnx_table(model, X, output, threshold, layout)) is not None:
        return table
    model = runnable(as_estimator(model), X, output, threshold, layout)
    require_classifier(model)
    return model


def require_classifier(model: Any) -> None:
    require_model(model)
    if is_regressor(model):
        raise StandoffError(
            f"{model_in_words(model)} is a regressor, and has no label to flip. To measure it, say "
            "what a flip is: a move of more than tolerance=5.0 or tolerance='10%', or a crossing "
            "of threshold= (--tolerance or --threshold on the command line). The studies need a "
            "classifier."
        )


def require_model(model: Any) -> None:
    name = type(model).__name__
    if isinstance(model, type):
        raise StandoffError(
            f"model is the class {model.__name__}. Make one, fit it, and pass that."
        )
    if not (hasattr(model, "predict") or callable(model)):
        raise StandoffError(
            f"model is a {name}, which has no predict. Pass a fitted model, or a function "
            "from a batch of rows to predictions."
        )
    if not isinstance(model, BaseEstimator) or not hasattr(model, "fit"):
        return
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise StandoffError(f"This {name} is not fitted. Call model.fit(X, y) first.") from None


def classes_of(model: Any) -> np.ndarray | None:
    """Return the labels that the model can give, if it lists them."""
    listed = hasattr(model, "classes_") and not is_multilabel(model)
    return np.asarray(model.classes_) if listed else None


def loaded(X: Any, y: Any) -> tuple[Any, Any]:
    """Join a `DataLoader`'s batches, in the order in which they come. Pass on any other rows."""
    if isinstance(X, getattr(sys.modules.get("catboost"), "Pool", ())):
        raise StandoffError(
            "X is a catboost.Pool, which does not give its categories back. Pass the DataFrame or "
            "the array that it was made from."
        )
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(X, torch.utils.data.DataLoader):
        return X, y
    batches = [batch if isinstance(batch, list | tuple) else [batch] for batch in X]
    if not batches or any(len(b) > 2 or not all(map(is_tensor, b)) for b in batches):
        raise StandoffError(
            "Each batch of the DataLoader must be a tensor of rows, or a pair of tensors: rows and "
            "labels. Give it a collate_fn that returns that, or pass X and y."
        )
    if y is not None and (len(batches[0]) == 2 or not _keeps_order(X)):
        raise StandoffError(
            "y cannot be matched to this DataLoader, which shuffles or has labels of its own. "
            "Leave y out, and let each batch bring its labels."
        )
    try:
        rows, *labels = map(torch.cat, zip(*batches, strict=True))
    except (RuntimeError, ValueError) as error:
        raise StandoffError(f"The DataLoader's batches cannot be joined: {error}") from None
    return rows, labels[0] if labels else y


def _keeps_order(loader: Any) -> bool:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    return type(sampler).__name__ in ("SequentialSampler", "_InfiniteConstantSampler")


def aligned(model: Any, X: Any, name: str = "X") -> Table:
    """Return the rows with their columns in the model's order."""
    table = Table(X, name)
    if isinstance(model, OnnxTable):
        expected = model.columns_among(table.all_columns)
    else:
        expected = column_names(model, table.all_columns)
    if table.is_frame and expected is not None and list(expected) != table.all_columns:
        given = table.all_columns
        if all(isinstance(column, str) for column in given):
            _require_same_columns(given, list(expected), name)
            table = table.reordered(list(expected), name)
    columns = table.data.shape[1]
    if table.data.ndim > 2 and hasattr(model, "n_features_in_"):
        raise StandoffError(
            f"{name} has the shape {table.data.shape}, but the model takes flat rows. "
            f"Pass {name}.reshape(len({name}), -1)."
        )
    if columns != (width := column_count(model) or columns):
        advice = "Pass the same columns as for fit."
        if columns == width + 1:
            advice = "If the extra one is the label, pass it as y."
        raise StandoffError(
            f"{name} has {columns} columns, but the model was fitted on {width}. {advice}"
        )
    is_whole = isinstance(table.data, np.ndarray) and table.data.dtype.kind in "biu"
    if is_whole and (own := bare_catboost(model)) is not None and own.get_cat_feature_indices():
        # Once a number moves, one dtype would make the categories floats, which it refuses.
        return Table(table.data.astype(object), name)
    return table


def _require_same_columns(given: Any, expected: list[str], name: str) -> None:
    missing = [column for column in expected if column not in set(given)]
    extra = [column for column in given if column not in set(expected)]
    if missing:
        advice = f"Its other columns are {listing(extra)}: rename them." if extra else "Add them."
        raise StandoffError(f"{name} lacks the model's columns {listing(missing)}. {advice}")
    if extra:
        raise StandoffError(
            f"{name} has columns that the model was not fitted on: {listing(extra)}. "
            "If one is the label, pass it as y; drop the others."
        )


def threat_for(threat: Any, X: Any, table: Table) -> Threat:
    """Return the threat, with positions in the caller's `X` turned into positions in the table."""
    if isinstance(threat, str):
        return Threat(threat)
    if not isinstance(threat, Threat):
        raise StandoffError(f"threat must be a Threat or the name of a norm, not {threat!r}.")
    if not table.is_frame or (names := _names(X)) == table.all_columns:
        return threat
    return renamed(threat, names, names)


def with_whole_inputs(threat: Threat, model: Any, table: Table) -> Threat:
    """List as integer the numbers that an ONNX model takes as integers, since it takes no other."""
    if not isinstance(model, OnnxTable) or threat.integer is True:
        return threat
    whole = [k for k, dtype in enumerate(model.inputs.dtypes) if dtype.kind in "biu"]
    listed = np.flatnonzero(ColumnRules(threat, table.all_columns).listed["integer"])
    encoded = model.graph_steps.categories
    added = np.setdiff1d(np.intersect1d(whole, table.numeric), [*listed, *encoded])
    names = [table.all_columns[k] for k in added.astype(int).tolist()]
    return replace(threat, integer=[*(threat.integer or ()), *names]) if names else threat


def _names(frame: Any) -> list[Any]:
    return list(nw.from_native(frame).columns if is_foreign_frame(frame) else frame.columns)


def warn_of_order(model: Any, X: Any, table: Any) -> None:
    """Some models, as LightGBM's, go by position where we go by name."""
    if not table.is_frame or _names(X) == table.all_columns:
        return
    rows, differ = sampled(np.arange(len(table)), 256), False
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # most models refuse
        labels = [model.predict(each.own_rows(rows)) for each in (Table(X), table)]
        differ = not np.array_equal(*labels)
    if differ:
        warnings.warn(
            "X has the model's columns in another order, and the model's predict goes by position, "
            "so model.predict(X) misreads them. They were matched by name: the result is for "
            f"the order {listing(table.all_columns)}.",
            stacklevel=4,
        )


def finite_threshold(threshold: Any) -> float:
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, Real)
        or not np.isfinite(float(threshold))
    ):
        raise StandoffError(f"threshold must be a finite number, not {threshold!r}.")
    return float(threshold)


def checked_threshold(threshold: Any, model: Any, classes: np.ndarray | None) -> float | None:
    if threshold is None:
        return None
    threshold = finite_threshold(threshold)
    if is_multilabel(model):
        if not isinstance(model, Runtime):
            raise StandoffError(
                "threshold is for one label, but the model gives a row several. Leave it out."
            )
        return float(threshold)
    if classes is not None and len(classes) != 2:
        raise StandoffError(
            f"threshold is for two classes, but the model has {len(classes)}. Leave it out."
        )
    if hasattr(model, "predict_proba"):
        if not 0 <= float(threshold) <= 1:
            raise StandoffError(
                f"threshold is {threshold}, but the model gives probabilities. Choose from 0 to 1."
            )
    elif hasattr(model, "predict") and not hasattr(model, "decision_function"):
        raise StandoffError(
            f"{type(model).__name__} has no probability or score to cut. Leave threshold out."
        )
    return float(threshold)


def true_labels(
    y: Any, rows: int, classes: np.ndarray | None, several: bool = False
) -> np.ndarray | None:
    """Return a copy of the labels. With `several`, a row may have a line of them."""
    if y is None:
        return None
    labels = np.array(dense(from_tensor(y)))
    labels = labels[:, 0] if labels.shape == (rows, 1) else labels
    if labels.shape[:1] != (rows,) or labels.ndim > 1 + several:
        raise StandoffError(
            f"y has the shape {labels.shape}, but X has {rows} rows. Give one label for each row."
        )
    if (missing := pd.isna(labels).nonzero()[0]).size:
        raise StandoffError(f"y has no label for row {missing[0]}. Fill it in, or leave y out.")
    if labels.ndim > 1:
        return labels
    if classes is not None and isinstance(labels[0], str) != isinstance(classes[0], str):
        raise StandoffError(
            f"y holds labels such as {listing(labels[:1])}, but the model's classes are "
            f"{listing(classes)}. Spell them the same way."
        )
    return labels


def require_class(target: Any, classes: np.ndarray | None) -> None:
    if target is not None and classes is not None and target not in classes.tolist():
        raise StandoffError(
            f"The target {target!r} is not one of the model's classes. "
            + suggestion(target, classes)
        )
