"""What the readers of files need to know about a fitted model: its columns and its parts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from standoff._core.errors import StandoffError
from standoff._domains.space import Categories

# A ColumnTransformer may drop a column of text, or pass it to a vectorizer.
_TAKES_TEXT = ColumnTransformer | OneHotEncoder | OrdinalEncoder | TargetEncoder


@dataclass(frozen=True, eq=False)
class Expected:
    """What a model expects of the columns of a data file."""

    names: list[str] | None = None
    width: int | None = None
    categories: dict[int, Categories] = field(default_factory=dict)  # by the model's positions
    takes_text: bool = True
    typed: Callable[[Any], Any] = lambda rows: rows  # gives the columns the dtypes that it needs

    def check_width(self, width: int) -> None:
        if self.width not in (None, width):
            labelled = width - 1 == self.width
            advice = (
                "If one holds the labels, name it with --label." if labelled else "Check the file."
            )
            raise StandoffError(
                f"It has {width:,} columns, but the model was fitted on {self.width:,}. {advice}"
            )


def expected_by(model: Any) -> Expected:
    if model is None:
        return Expected()
    # The readers import Numba, which fitting has no use for.
    from standoff._families.categories import categories_of
    from standoff._families.trees.read.boosters import column_count, column_names
    from standoff._families.trees.read.native import has_native_categories, with_native_dtypes

    names = column_names(model)
    return Expected(
        names=None if names is None else list(names),
        width=column_count(model),
        categories=categories_of(model),
        takes_text=has_native_categories(model)
        or any(isinstance(part, _TAKES_TEXT) for part in parts(model)),
        typed=lambda rows: with_native_dtypes(rows, model),
    )


def parts(model: Any) -> list[Any]:
    """Return a model and all that it holds, each once, and each holder before its contents."""
    found: dict[int, Any] = {}
    waiting = [model]
    while waiting:
        value = waiting.pop()
        if id(value) in found or isinstance(value, type):
            continue
        found[id(value)] = value
        waiting.extend(getattr(value, "__dict__", {}).values())
        if isinstance(value, np.ndarray) and value.dtype == object:
            waiting.extend(np.asarray(value).flat)
        elif isinstance(value, list | tuple | set):
            waiting.extend(value)
        elif isinstance(value, dict):
            waiting.extend(value.items())
        elif isinstance(value, partial):
            waiting.extend([value.func, value.args, value.keywords])
    return list(found.values())
