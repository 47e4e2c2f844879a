"""Showing that a saved result is about the rows and labels of a data file."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import CheckFailed, StandoffError
from standoff._core.figures import counted
from standoff._io.data import Data
from standoff._io.libsvm import absent_is_missing
from standoff._result.result import Result
from standoff._result.same_rows import as_table, same_rows


def require_same_data(result: Result, data: Data, path: str, model: Any) -> str:
    """Raise `CheckFailed` at the first difference, or else say in words what is the same."""

    def failure(problem: str) -> CheckFailed:
        return CheckFailed(f"This result is not about {path}: {problem}. Measure that file.")

    def require(same: np.ndarray, what: str) -> None:
        if not same.all():
            where = f"{counted(int((~same).sum()), 'row')}, such as {result._row(same.argmin())}"
            raise failure(f"the {what} differ in {where}")

    own, given = as_table(result._flat().X), as_table(data.X)
    if own.shape != given.shape:
        sizes = (f"{counted(X.shape[0], 'row')} of {X.shape[1]:,}" for X in (own, given))
        raise failure("it has {} columns, and the file {}".format(*sizes))
    if sparse.issparse(own) != sparse.issparse(given) and absent_is_missing(
        sparse.csr_matrix(own), model
    ):
        raise failure("only one of the two is sparse, and XGBoost reads absent entries as missing")
    require(same_rows(own, given), "values")
    compared = ["rows"]
    if data.ids is not None and result.ids is not None:
        require(_spelled(result.ids) == _spelled(data.ids), "IDs")
        compared.append("IDs")
    for name in sorted(result.groups.keys() & data.groups.keys()):
        require(_spelled(result.groups[name]) == _spelled(data.groups[name]), f"groups by {name}")
        compared += ["groups"] * ("groups" not in compared)
    if data.y is None and result.y is not None:
        raise StandoffError(
            f"The result has true labels, which decide what is safe. Say where those of {path} "
            "are, with --label or --labels."
        )
    if data.y is not None:
        if result.y is None:
            raise failure("it was measured without true labels")
        require(result.y.astype(object) == data.y.astype(object), "true labels")
        compared.append("labels")
    *first, last = compared
    return f"The result is about the {', '.join(first)}{' and ' * bool(first)}{last} of {path}."


def _spelled(names: Any) -> np.ndarray:
    return np.array([*map(str, pd.Series(names, dtype=object))], object)
