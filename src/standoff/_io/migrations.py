"""What a result of an earlier format means today.

In format 1 no blank could be filled or made, and a bool column moved as any number does.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.threat import WORDS, Threat
from standoff._domains.table import Table
from standoff._result.result import Result


def from_format_1(result: Result) -> Result:
    """Mark the result as one of format 1, and let its threat say that blanks were fixed."""
    threat, origin = result.threat, replace(result._origin, format=1)
    if threat.norm != WORDS and _has_a_blank(Table(result.X), pd.notna(result.label)):
        threat = replace(threat, missing=np.inf)
    return replace(result, threat=threat, _origin=origin)


def _has_a_blank(table: Table, labelled: np.ndarray) -> bool:
    """Rows that the model refused do not count, since a blank that it refuses is no change."""
    rows = table.own_rows(np.flatnonzero(labelled))
    return bool(np.asarray(pd.isna(rows.data if table.is_sparse else rows)).any())


def question_of(result: Result) -> tuple[Any, Threat]:
    """Return rows and a threat that ask, by today's rules, just what the result answers."""
    X, threat = result.X, result.threat
    if result._origin.format > 1 or threat.norm == WORDS:
        return X, threat
    moved = Table(X).is_bool & ~Table(result.witness).is_bool
    if isinstance(X, pd.DataFrame):
        kinds = zip(X.columns[moved], X.dtypes[moved], strict=True)
        X = X.astype({name: "uint8" if dtype == np.bool_ else "UInt8" for name, dtype in kinds})
    elif moved.any():
        X = X.astype(np.uint8 if X.dtype == bool else X.dtype)
    if isinstance(threat.scale, float):  # it applied to bool columns too
        threat = replace(threat, scale=[threat.scale] * len(moved))
    return X, replace(threat, missing=np.inf)
