"""Writing added training rows, as a CSV file that the readers of data take."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._files.reading import FilePath, check_cells
from standoff._files.writing import replacing

# A spreadsheet would run these as formulas. A plain number is safe.
_FORMULA = re.compile(r"(?![+-]?[\d.]+$)[=+\-@\t\r]")


def save_rows(X: Any, y: np.ndarray, label: str, path: FilePath) -> None:
    """Write the rows with a header, and their labels in a last column of this name."""
    if sparse.issparse(X):
        check_cells(X.shape[0] * X.shape[1])
        X = X.toarray()
    if isinstance(X, list):
        X = pd.DataFrame({"text": X})
    elif isinstance(X, np.ndarray):
        X = pd.DataFrame(X.reshape(len(X), np.prod(X.shape[1:]))).add_prefix("x")
    table = pd.concat([X.reset_index(drop=True), pd.Series(y, name=label)], axis=1)
    text = table.astype(object).map(_as_text).rename(columns=_as_text).to_csv(index=False)
    with replacing(path) as stream:
        stream.write(text.encode("utf-8", "replace"))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
