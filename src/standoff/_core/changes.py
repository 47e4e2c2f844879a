"""How far a witness is from its row, as a number and in words."""

from typing import Any

import numpy as np

from standoff._core.table import Table
from standoff._core.threat import NORM_ORDERS

_COLUMNS_NAMED = 6


def distances(rows: np.ndarray, changed: np.ndarray, norm: str) -> np.ndarray:
    """Return the size of each row's change."""
    change = np.abs(changed - rows)
    if norm != "l2":
        return np.linalg.norm(change, NORM_ORDERS[norm], axis=1)
    # Squares of very small or very large changes leave float64's range.
    _, exponent = np.frexp(change.max(axis=1, initial=0.0))
    change = np.ldexp(change, -exponent[:, None])
    return np.ldexp(np.sqrt(np.einsum("ij,ij->i", change, change)), exponent)


def changes_in_words(X: Any, witness: Any, found: np.ndarray) -> list[str]:
    """Name each witness's largest changes, as in `hours 40 -> 47; age 30 -> 31`."""
    before, after = Table(X), Table(witness)
    names = [
        str(before.all_columns[k]) if before.is_frame else f"x{k}" for k in before.numeric.tolist()
    ]
    words = [""] * len(before)
    for index in before.batches(np.flatnonzero(found)):
        for row, old, new in zip(index, before.values(index), after.values(index), strict=True):
            changed = np.flatnonzero(old != new)
            largest = changed[np.argsort(-np.abs(new - old)[changed], kind="stable")]
            parts = [f"{names[k]} {_arrow(old[k], new[k])}" for k in largest[:_COLUMNS_NAMED]]
            if len(changed) > _COLUMNS_NAMED:
                parts.append(f"and {len(changed) - _COLUMNS_NAMED} more")
            words[row] = "; ".join(parts)
    return words


def _arrow(old: float, new: float) -> str:
    digits = next(n for n in range(6, 18) if f"{old:.{n}g}" != f"{new:.{n}g}")
    return f"{old:.{digits}g} -> {new:.{digits}g}"
