"""Matching labels and categories, as a file spells them, to a model's classes and encoders.

The exact spelling comes first. Failing that, two spellings match if their `meaning` is equal.
"""

import math
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._domains.space import Categories, Speller
from standoff._io.cells import MISSING, TRUTH, is_number, unescape_formula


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
        value = (
            unicodedata.normalize("NFKC", unescape_formula(value))
            .strip()
            .casefold()
            .removesuffix(".")
        )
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


def category_column(cells: list[str], model: Categories | None, column: str) -> pd.Series:
    """Return the cells as the model's own values, or as text if it has none. Missing is NaN."""
    codes, spellings = pd.factorize(np.array(cells, object))
    if model is None or (model.speller is None and not len(model.known)):
        values = _as_text(spellings, column)
    elif model.speller is None or len(model.known):
        values = _matched_categories(spellings, model, column)
    else:
        values = _hashed_categories(spellings, model, model.speller, column)
    return pd.Series(np.array(values, object)[codes], dtype=object)


def are_numbers(model: Categories) -> bool:
    is_listed = model.speller is None and len(model.known) > 0
    return is_listed and not any(isinstance(value, str) for value in model.known)


def _as_text(spellings: Iterable[str], column: str) -> list[Any]:
    if alike := look_alikes([cell for cell in spellings if cell.lower() not in MISSING]):
        message = f"In column {column}, {listing(alike)} look alike, but are separate categories."
        warnings.warn(message, stacklevel=2)
    return [math.nan if cell.lower() in MISSING else cell for cell in spellings]


def _matched_categories(spellings: Iterable[str], model: Categories, column: str) -> list[Any]:
    """Match by spelling, so that a known "NA" is not missing, and failing that by meaning."""
    accepted = [*model.missing_marks, *model.known]
    present = list(dict.fromkeys(value for value in accepted if not pd.isna(value)))
    missing = next((value for value in accepted if pd.isna(value)), math.nan)
    by_spelling, by_meaning = _unique_by(str.strip, present), _unique_by(meaning, present)
    numeric = are_numbers(model)
    values, unknown = [], []
    for cell in spellings:
        key = meaning(
            cell.replace(",", ".").replace("\u2212", "-") if numeric and is_number(cell) else cell
        )
        if cell in by_spelling:
            values.append(by_spelling[cell])
        elif cell.lower() in MISSING:
            values.append(missing)
        elif key in by_meaning:
            values.append(by_meaning[key])
        else:
            values.append(float(str(key)) if numeric else cell)
            unknown.append(cell)
    _warn_of_unknown(unknown, column)
    return values


def _hashed_categories(
    spellings: Iterable[str], model: Categories, speller: Speller, column: str
) -> list[Any]:
    """A hash tells nothing of a near miss, so try the ways in which a cell is usually respelled."""
    options = list(map(_read_alike, spellings))
    # Another case is a guess, so it is only for a cell that is surely no training category.
    for own, (_, may_be_known) in zip(options, speller(options), strict=True):
        if not may_be_known:
            own += [str(key := meaning(own[0])), own[0].upper(), own[0].title(), f"{key}.0"]
    values, unknown = [], []
    for (cell, *_), (spelled, may_be_known) in zip(options, speller(options), strict=True):
        is_blank = cell.lower() in MISSING if model.missing_marks else cell == ""
        blank = model.missing_marks[0] if model.missing_marks else math.nan
        values.append(spelled if spelled is not None else blank if is_blank else cell)
        if not (may_be_known or is_blank):
            unknown.append(cell)
    _warn_of_unknown(unknown, column)
    return values


def _read_alike(cell: str) -> list[str]:
    """Return a cell, with the spaces that it may have lost, and as a number or a truth value."""
    truth = [cell.title()] if cell.lower() in TRUTH else []
    number = [] if isinstance(key := meaning(cell), str) else [str(key)]
    return [cell, f" {cell}", f"{cell} ", *truth, *number]


def _warn_of_unknown(cells: list[str], column: str) -> None:
    if cells:
        message = f"The model knows no category {listing(cells)} in column {column}."
        warnings.warn(message, stacklevel=3)


def _unique_by(key: Callable[[str], Hashable], values: list[Any]) -> dict[Hashable, Any]:
    keys = [key(str(value)) for value in values]
    counts = Counter(keys)
    pairs = zip(keys, values, strict=True)
    # Of "a" and " a", the key "a" means the first.
    return {key: value for key, value in pairs if counts[key] == 1 or key == str(value)}
