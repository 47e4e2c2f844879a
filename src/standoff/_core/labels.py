"""Arrays of labels that keep the user's spelling."""

from typing import Any

import numpy as np


def with_label(labels: np.ndarray, label: Any) -> np.ndarray:
    """Append a label. Where NumPy would turn numbers into text, or the like, use objects."""
    new = np.asarray([label])
    kinds = {labels.dtype.kind, new.dtype.kind}
    if len(labels) == 0:
        return new
    if len(kinds) == 1 or kinds <= set("iuf"):
        return np.concatenate([labels, new])
    return np.concatenate([labels.astype(object), new.astype(object)])
