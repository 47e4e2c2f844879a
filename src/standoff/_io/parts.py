"""The objects that a model is made of."""

from functools import partial
from typing import Any

import numpy as np


def parts(model: Any) -> list[Any]:
    """Return a model and all that it holds, each once, and each holder before its contents."""
    found: dict[int, Any] = {}
    waiting = [model]
    while waiting:
        value = waiting.pop()
        if id(value) in found or isinstance(value, type):
            continue
        found[id(value)] = value
        waiting.extend(getattr(value, "__dict__", {}).values())
        if isinstance(value, np.ndarray) and value.dtype == object:
            waiting.extend(np.asarray(value).flat)
        elif isinstance(value, list | tuple | set):
            waiting.extend(value)
        elif isinstance(value, dict):
            waiting.extend(value.items())
        elif isinstance(value, partial):
            waiting.extend([value.func, value.args, value.keywords])
    return list(found.values())
