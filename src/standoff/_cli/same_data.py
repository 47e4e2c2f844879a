"""Showing that a saved result is about the rows and labels of a data file."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import CheckFailed
from standoff._core.figures import counted
from standoff._domains.table import from_tensor
from standoff._io.data import Data
from standoff._io.libsvm import absent_is_missing
from standoff._result.result import Result


def require_same_data(result: Result, data: Data, path: str, model: Any) -> str:
    """Raise `CheckFailed` at the first difference, or else say in words what is the same."""

    def failure(problem: str) -> CheckFailed:
        return CheckFailed(f"This result is not about {path}: {problem}. Measure that file.")

    def require(same: np.ndarray, what: str) -> None:
        if not same.all():
            where = f"{counted(int((~same).sum()), 'row')}, such as row {same.argmin()}"
            raise failure(f"the {what} differ in {where}")

    own, given = _as_table(result._flat().X), _as_table(data.X)
    if own.shape != given.shape:
        sizes = (f"{counted(X.shape[0], 'row')} of {X.shape[1]:,}" for X in (own, given))
        raise failure("it has {} columns, and the file {}".format(*sizes))
    if sparse.issparse(own) != sparse.issparse(given) and absent_is_missing(
        sparse.csr_matrix(own), model
    ):
        raise failure("only one of the two is sparse, and XGBoost reads absent entries as missing")
    require(_same_rows(own, given), "values")
    if data.y is None:
        unsaid = "" if result.y is None else " Its labels were not compared: give --label."
        return f"The result is about the rows of {path}.{unsaid}"
    if result.y is None:
        raise failure("it was measured without true labels")
    require(result.y.astype(object) == data.y.astype(object), "true labels")
    return f"The result is about the rows and labels of {path}."


def _as_table(X: Any) -> Any:
    """Return any container of rows or texts as a sparse matrix or a DataFrame."""
    X = X.to_pandas() if hasattr(X, "to_pandas") else from_tensor(X)
    if sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    rows = X if isinstance(X, np.ndarray) else np.array(X, object)
    return pd.DataFrame(rows.reshape(len(rows), prod(rows.shape[1:])))


def _same_rows(own: Any, given: Any) -> np.ndarray:
    """Compare values, whatever their dtypes. Blank cells are equal."""
    if sparse.issparse(own) or sparse.issparse(given):
        own, given = (sparse.csr_matrix(X) for X in (own, given))
        differ = own != given.astype(own.dtype) if own.dtype == np.float32 else own != given
        blank = [
            sparse.csr_matrix((np.isnan(X.data), X.indices, X.indptr), X.shape)
            for X in (own, given)
        ]
        return np.asarray((differ > blank[0].multiply(blank[1])).sum(axis=1)).ravel() == 0
    if all(isinstance(name, str) for name in own) and set(own) == set(given):
        given = given[list(own)]
    same = np.ones(len(own), bool)
    for (_, ours), (_, theirs) in zip(own.items(), given.items(), strict=True):
        if ours.dtype == np.float32 and theirs.dtype == float:  # Text gives only enough digits.
            theirs = theirs.astype(np.float32)
        same &= np.equal(*(cells.to_numpy(object, na_value=None) for cells in (ours, theirs)))
    return same
