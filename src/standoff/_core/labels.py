"""Arrays of labels that keep the user's spelling.

A multi-label model gives each row a line of labels. Inside a run that line is one label, a tuple.
"""

from typing import Any

import numpy as np


def with_label(labels: np.ndarray, label: Any) -> np.ndarray:
    """Append a label. Where NumPy would turn numbers into text, or the like, use objects."""
    new = np.fromiter([label], object) if isinstance(label, tuple) else np.asarray([label])
    kinds = {labels.dtype.kind, new.dtype.kind}
    if len(labels) == 0:
        return new
    if len(kinds) == 1 or kinds <= set("iuf"):
        return np.concatenate([labels, new])
    return np.concatenate([labels.astype(object), new.astype(object)])


def one_per_row(labels: np.ndarray) -> np.ndarray:
    """Turn lines of labels into tuples, and a line of None into None. Pass single labels on."""
    if labels.ndim == 1:
        return labels
    lines = (None if line[0] is None else tuple(line) for line in labels.tolist())
    return np.fromiter(lines, object, len(labels))


def as_lines(labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `labels[codes]`, with tuples as the lines of a matrix, as `predict` gives them."""
    width = next((len(label) for label in labels[-2:] if isinstance(label, tuple)), None)
    if width is None:
        return labels[codes]
    used, places = np.unique(codes, return_inverse=True)
    lines = [line if isinstance(line, tuple) else (None,) * width for line in labels[used]]
    kinds = {isinstance(label, str) for line in lines for label in line}
    return np.array(lines, object if len(kinds) > 1 else None)[places]


def as_words(labels: np.ndarray) -> np.ndarray:
    """Spell each line of labels as one text, such as `1 0 1`. Pass single labels on."""
    if labels.ndim == 1:
        return labels
    words = (
        line and " ".join(label if isinstance(label, str) else f"{label:.17g}" for label in line)
        for line in one_per_row(labels)
    )
    return np.fromiter(words, object, len(labels))
