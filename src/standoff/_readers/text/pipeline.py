"""From a pipeline that takes texts to its form."""

from typing import Any

from standoff._core.errors import Unsupported


def read_text(model: Any, rules: Any, threat: Any, threshold: float | None) -> Any:
    raise Unsupported(type(model).__name__ if hasattr(model, "predict") else "a function")
