"""The container in which the model is given rows: the caller's own, wherever the model takes it.

The container can change a model's answer. An absent sparse entry is missing to XGBoost, LightGBM
casts an array of integers and not a frame of them, and a `category` is read by its code.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import pandas as pd

from standoff._domains.frames import as_pandas
from standoff._domains.table import Table, dense, sampled

_ROWS_TRIED = 8


class Handover:
    """Converts rows only for a model that refuses them as they are, but takes them converted."""

    def __init__(self, model: Any, table: Table) -> None:
        names = getattr(model, "feature_names_in_", None)
        self._may_warn = table.is_frame != (names is not None) or (
            table.is_frame and list(names) != table.all_columns  # type: ignore[arg-type]
        )
        self.convert: Callable[[Any], Any] = _unchanged
        if others := _conversions(model, table, names, self._may_warn):
            self.convert = self._first_taken(model, table, [_unchanged, *others])

    def quietly(self) -> AbstractContextManager[Any]:
        """Hide scikit-learn's warning of column names, which we have matched already."""
        return _no_warning_of_names() if self._may_warn else nullcontext()

    def _first_taken(
        self, model: Any, table: Table, conversions: list[Callable[[Any], Any]]
    ) -> Callable[[Any], Any]:
        for row in sampled(np.arange(len(table)), _ROWS_TRIED):  # it may refuse a row in any form
            for convert in conversions:
                with suppress(Exception), self.quietly():
                    model.predict(convert(table.own_rows(row[None])))
                    return convert
        return conversions[-1]


def _conversions(model: Any, table: Table, names: Any, differ: bool) -> list[Callable[[Any], Any]]:
    if not hasattr(model, "n_features_in_") or not hasattr(model, "predict"):
        return []

    def named(rows: Any) -> pd.DataFrame:
        is_ready = table.is_frame and not table.has_sparse
        rows = as_pandas(rows) if is_ready else pd.DataFrame(dense(rows), copy=False)
        return rows.set_axis(names, axis=1)

    conversions: list[Callable[[Any], Any]] = []
    if table.given is not table.data:
        conversions.append(as_pandas)
    if getattr(model, "_fit_method", "brute") != "brute" and (table.is_sparse or table.has_sparse):
        conversions.append(named if table.is_frame and names is not None else dense)
    if differ:
        conversions.append(named if names is not None else lambda rows: as_pandas(rows).to_numpy())
    return conversions


def _unchanged(rows: Any) -> Any:
    return rows


@contextmanager
def _no_warning_of_names() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
        yield
