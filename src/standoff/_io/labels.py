"""Labels as a file spells them, and as a model does."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._io.formulas import unguarded


def natural_labels(labels: np.ndarray) -> np.ndarray:
    """Return numbers if every label is one, whole where all are, and otherwise text."""
    spellings, codes = _distinct(labels)
    values = [_number_or_text(spelling) for spelling in spellings]
    if not any(isinstance(value, str) for value in values):
        return np.array(values)[codes]
    if alike := look_alikes(spellings):
        message = f"The labels {listing(alike)} look alike, but each is a class of its own."
        warnings.warn(message, stacklevel=2)
    return np.array(spellings)[codes]


def matched_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Spell each label as the model does. One that it does not know stays as it is."""
    spellings, codes = _distinct(labels)
    known = np.asarray(classes).tolist()
    matched = [matched_label(spelling, known) for spelling in spellings]
    unknown = [label for label in matched if label not in known]
    if len(unknown) == len(matched):
        raise StandoffError(
            f"None of its labels ({listing(spellings)}) is a class of the model "
            f"({listing(known)}). Check which column or file holds the labels."
        )
    if known == list(range(len(known))) and unknown == [len(known)] and 0 not in matched:
        raise StandoffError(
            f"Its labels go up to {len(known)}, but the model's classes count from 0, as those of "
            "a network or of a booster's own file do. Subtract 1 from each label."
        )
    if unknown:
        message = f"The model has no class {listing(unknown)}. Such rows count as misclassified."
        warnings.warn(message, stacklevel=2)
    return np.array(matched, object if unknown else np.asarray(classes).dtype)[codes]


def matched_label(spelling: Any, classes: list[Any]) -> Any:
    """Return the class with this spelling, or else the only one with its meaning."""
    for key in (str, meaning):
        wanted = key(spelling)
        matches = [known for known in classes if key(known) == wanted]
        if len(matches) == 1:
            return matches[0]
    return _number_or_text(spelling)


def look_alikes(spellings: list[Any]) -> list[Any]:
    """Return the spellings that share a meaning with another."""
    counts = Counter(map(meaning, spellings))
    return [spelling for spelling in spellings if counts[meaning(spelling)] > 1]


def _distinct(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    spellings, codes = np.unique(labels, return_inverse=True)
    if spellings.dtype.kind == "f" and not np.isfinite(spellings).all():
        row = np.isfinite(labels).argmin() + 1
        raise StandoffError(f"Row {row:,} has the label {labels[row - 1]}. Give it a class.")
    return (spellings.astype(str) if spellings.dtype.kind == "S" else spellings).tolist(), codes


def meaning(label: Any) -> Hashable:
    """Make 1, 1.0, "1", "+1", True and "TRUE" equal, and ignore case and a final full stop."""
    value = _number_or_text(label)
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", unguarded(value)).strip().casefold().removesuffix(".")
    return {"true": 1, "false": 0}.get(value, value)


def _number_or_text(label: Any) -> Any:
    # Python reads "1_0" as ten, and "nan" and "inf" as numbers. No file means that by a label.
    if isinstance(label, str) and "_" not in label:
        with suppress(ValueError):
            return int(label)
        with suppress(ValueError):
            if np.isfinite(number := float(label)):
                label = number
    return int(label) if isinstance(label, float) and label.is_integer() else label
