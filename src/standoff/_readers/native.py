"""Categories that a booster reads by itself, with no encoder in front of it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from standoff._core.errors import StandoffError, Unsupported
from standoff._readers.features import Features
from standoff._readers.trees import lgbm, xgb
from standoff._readers.trees.boosters import booster_in
from standoff._readers.trees.nodes import Tree


class Native(NamedTuple):
    known: np.ndarray
    recoded: bool  # the trees see each category's place among the known ones, not its value


def worded_columns(rows: Any) -> np.ndarray:
    """Return the positions of a DataFrame's columns of categories or text."""
    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return np.flatnonzero([dtype.kind not in "biuf" for dtype in dtypes])


def has_native_categories(model: Any) -> bool:
    return type(model) is HistGradientBoostingClassifier or booster_in(model) is not None


def native_categories(model: Any, worded: np.ndarray | None) -> dict[int, Native]:
    """Return a model's categorical features.

    `worded` marks those that it is given by name. None stands for all whose names it knows.
    """
    if (held := booster_in(model)) is None:
        if model._preprocessor is None:
            return {}
        encoder = model._preprocessor.named_transformers_["encoder"]
        columns = np.flatnonzero(model.is_categorical_).tolist()
        return {k: Native(own, True) for k, own in zip(columns, encoder.categories_, strict=True)}
    library, booster = held
    names, trees = _of_xgboost(booster) if library == "xgboost" else _of_lightgbm(booster, worded)
    return {
        k: Native(np.array(own, object), True)
        if own is not None and (worded is None or worded[k])
        else Native(_codes(trees, k) if own is None else np.arange(len(own)), False)
        for k, own in names.items()
    }


def _of_xgboost(booster: Any) -> tuple[dict[int, Any], list[Tree]]:
    if "c" not in (booster.feature_types or ()):
        return {}, []
    learner = xgb.learner_of(booster)
    return xgb.categories(learner), xgb.trees_of(learner)


def _of_lightgbm(booster: Any, worded: np.ndarray | None) -> tuple[dict[int, Any], list[Tree]]:
    """The library keeps lists of names, but not which columns they are for."""
    columns, lists = lgbm.categorical_columns(booster), booster.pandas_categorical or []
    names: dict[int, Any] = dict.fromkeys(columns)
    named = columns if worded is None else np.flatnonzero(worded).tolist()
    if len(named) == len(lists):
        names |= zip(named, lists, strict=True)
    elif worded is not None and named:
        raise Unsupported("columns of categories other than those of the training rows")
    blocks = lgbm.sections(booster.model_to_string())[1:] if None in names.values() else []
    return names, list(map(lgbm.tree_of, blocks))


def _codes(trees: list[Tree], feature: int) -> np.ndarray:
    """Return the codes that some split lists, and their neighbours, which stand for the others."""
    listed = [
        codes
        for tree in trees
        for node, codes in (tree.listed or {}).items()
        if tree.feature[node] == feature
    ]
    codes = np.unique(np.concatenate([np.empty(0, int), *listed]))
    # So any bounds that hold a listed code and an unlisted one hold one of each of these.
    return np.unique(np.concatenate([[0], codes, codes + 1, (codes - 1).clip(0)]))


def with_native_dtypes(rows: Any, model: Any) -> Any:
    """Give a table from a file the dtypes that a booster needs: categories, or else numbers."""
    if booster_in(model) is None or not isinstance(rows, pd.DataFrame):
        return rows
    try:
        coded = [k for k, native in native_categories(model, None).items() if not native.recoded]
    except Unsupported as cause:
        raise StandoffError(f"The model has {cause}. Rename them, and fit it again.") from None
    columns = worded_columns(rows).tolist()
    return rows.astype({rows.columns[k]: float if k in coded else "category" for k in columns})


class NativeCodes:
    """What a booster does to named categories, as one more step of the pipeline."""

    def __init__(self, categories: dict[int, Native]) -> None:
        self.known = {k: pd.Index(known) for k, (known, recoded) in categories.items() if recoded}

    def transform(self, rows: Any) -> np.ndarray:
        frame = pd.DataFrame(rows)
        columns = [
            self._codes(k, cells) if k in self.known else cells.to_numpy(float, na_value=np.nan)
            for k, (_, cells) in enumerate(frame.items())
        ]
        return np.stack(columns, axis=1)

    def read(self, features: Features) -> Features:
        lookups = dict(features.lookups)
        for k in self.known:
            if k not in lookups or lookups[k].values is None:
                raise Unsupported("categories that another step has turned into numbers")
            lookups[k] = lookups[k]._replace(
                values=self._codes(k, lookups[k].values).astype(object)
            )
        return replace(features, lookups=lookups)

    def _codes(self, feature: int, cells: Any) -> np.ndarray:
        cells = np.asarray(cells, object)
        places = self.known[feature].get_indexer(pd.Index(cells, object))
        return np.where((places < 0) | pd.isna(cells), np.nan, places)
