"""Categories that a booster reads by itself, with no encoder in front of it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from standoff._core.errors import StandoffError, Unsupported
from standoff._domains.frames import as_pandas
from standoff._families.trees.read import lgbm, xgb
from standoff._families.trees.read.boosters import booster_in
from standoff._families.trees.read.nodes import RawTree
from standoff._preprocess.steps import classifiers

Dtypes = dict[int, Any]  # of the columns that hold categories or text, by position


class Categorical(NamedTuple):
    known: np.ndarray
    recoded: bool  # the trees see each category's place among the known ones, not its value


def categorical_dtypes(rows: Any) -> Dtypes:
    """Return the dtypes of a DataFrame's columns of categories or text, by position."""
    rows = as_pandas(rows)
    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return {k: dtype for k, dtype in enumerate(dtypes) if dtype.kind not in "biuf"}


def has_native_categories(model: Any) -> bool:
    is_binned = type(model) in (HistGradientBoostingClassifier, HistGradientBoostingRegressor)
    return is_binned or booster_in(model) is not None


def native_categories(model: Any, named: Dtypes | None) -> dict[int, Categorical]:
    """Return a model's categorical features.

    `named` has those that it is given by name. None stands for all whose names it knows.
    """
    if (held := booster_in(model)) is None:
        if model._preprocessor is None:
            return {}
        encoder = model._preprocessor.named_transformers_["encoder"]
        columns = np.flatnonzero(model.is_categorical_).tolist()
        return {k: Categorical(encoder.categories_[j], True) for j, k in enumerate(columns)}
    library, booster = held
    names, trees = (_of_xgboost if library == "xgboost" else _of_lightgbm)(booster, named)
    for k, dtype in (named or {}).items():
        # With no names of its own, a booster reads the column's `cat.codes`.
        if names.get(k) is None and isinstance(dtype, pd.CategoricalDtype):
            names[k] = dtype.categories.tolist()
            if _listed(trees, k).max(initial=0) >= len(names[k]):
                raise Unsupported(
                    "a column with fewer categories than in training, for a booster that stores "
                    "no names (give it the dtype that it had then)"
                )
    return {
        k: Categorical(np.array(own, object), True)
        if own is not None and (named is None or k in named)
        else Categorical(
            with_neighbours(_listed(trees, k)) if own is None else np.arange(len(own)), False
        )
        for k, own in names.items()
    }


def _of_xgboost(booster: Any, named: Dtypes | None) -> tuple[dict[int, Any], list[RawTree]]:
    """It recodes a column of dtype `category` by name, even one that it splits as numbers."""
    kinds = booster.feature_types or ()
    columns = {*(named or ()), *(k for k, kind in enumerate(kinds) if kind == "c")}
    if not columns:
        return {}, []
    learner = xgb.learner_of(booster)
    stored = xgb.category_names(learner)
    names = {k: stored.get(k) for k in sorted(columns) if k in stored or kinds[k : k + 1] == ["c"]}
    return names, xgb.trees_of(learner) if any(own is None for own in names.values()) else []


def _of_lightgbm(booster: Any, named: Dtypes | None) -> tuple[dict[int, Any], list[RawTree]]:
    """The library keeps lists of names, but not which columns they are for."""
    names: dict[int, Any] = dict.fromkeys(lgbm.categorical_columns(booster))
    if named is None:
        names |= lgbm.likely_lists(booster)
    elif named and (lists := booster.pandas_categorical) is not None:
        if len(named) != len(lists):
            raise Unsupported("columns of categories other than those of the training rows")
        names |= zip(named, lists, strict=True)
    blocks = lgbm.sections(booster.model_to_string())[1:] if None in names.values() else []
    return names, list(map(lgbm.tree_of, blocks))


def _listed(trees: list[RawTree], feature: int) -> np.ndarray:
    listed = [
        codes
        for tree in trees
        for node, codes in (tree.categories or {}).items()
        if tree.feature[node] == feature
    ]
    return np.unique(np.concatenate([np.empty(0, int), *listed]))


def with_neighbours(codes: np.ndarray) -> np.ndarray:
    """Return the codes that some split lists, and their neighbours, which stand for the others."""
    # So any bounds that hold a listed code and an unlisted one hold one of each of these.
    return np.unique(np.concatenate([[0], codes, codes + 1, (codes - 1).clip(0)]))


def with_native_dtypes(rows: Any, model: Any) -> Any:
    """Give a table from a file the dtypes that a booster needs: categories, or else numbers."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    dtypes: dict[int, Any] = {}
    try:
        for steps, classifier in classifiers(model):
            if (held := booster_in(classifier)) is None:
                continue
            library, booster = held
            if library == "xgboost":
                _require_names(booster)
            if steps:
                continue
            if library == "lightgbm":
                named = lgbm.named_columns(booster, rows)
            else:
                named = [k for k, own in native_categories(classifier, None).items() if own.recoded]
            dtypes |= dict.fromkeys(categorical_dtypes(rows), float) | dict.fromkeys(
                named, "category"
            )
    except Unsupported as cause:
        raise StandoffError(f"The model has {cause}.") from None
    for k in (k for k, dtype in dtypes.items() if dtype is float):
        cells = rows.iloc[:, k].dropna()
        if len(text := cells[pd.to_numeric(cells, errors="coerce").isna()]):
            raise StandoffError(
                f"Column {rows.columns[k]!r} holds {text.iloc[0]!r}, but the model was fitted on "
                "numbers there. Mend the cell, or encode the column as for training."
            )
    return rows.astype({rows.columns[k]: dtype for k, dtype in dtypes.items()})


def _require_names(booster: Any) -> None:
    """A file's cells might be codes or names. Only the caller of `fit` writes the type "q"."""
    kinds = booster.feature_types or ()
    from_frame = "c" in kinds and "q" not in kinds and booster.feature_names
    if from_frame and not xgb.category_names(xgb.learner_of(booster)):
        raise Unsupported(
            "categories whose names XGBoost did not store, as before version 3.1 (fit it again, "
            "or measure a DataFrame with the training dtypes in Python)"
        )
