"""The class scores in what a module returns."""

from collections.abc import Mapping
from typing import Any

import torch

from standoff._core.errors import StandoffError
from standoff._families.networks.read.runtime import LOGITS, Key, ambiguous_output, chosen_output


def key_of_scores(answer: Any, output: Any = None) -> Key | None:
    """Return where in an answer the prediction is, or None if it is the whole of it."""
    parts = _parts(answer)
    if output is not None:
        if not parts:
            raise StandoffError(
                "output chooses among several outputs, not among columns, and this module "
                "returns just one. Leave it out."
            )
        return chosen_output(list(parts), output)
    keys = [key for key, part in parts.items() if part is not None]
    if LOGITS not in keys and len(keys) > 1:
        raise ambiguous_output(keys)
    return LOGITS if LOGITS in keys else next(iter(keys), None)


def scores_in(answer: Any, output: Any = None) -> Any:
    key = key_of_scores(answer, output)
    return answer if key is None else _parts(answer)[key]


def _parts(answer: Any) -> dict[Key, Any]:
    if isinstance(answer, torch.Tensor):
        return {}
    if isinstance(answer, Mapping):
        return {str(key): part for key, part in answer.items()}
    if isinstance(answer, tuple | list):
        return dict(zip(getattr(answer, "_fields", range(len(answer))), answer, strict=True))
    names = [*getattr(answer, "__dict__", getattr(answer, "__slots__", ())), LOGITS]
    return {k: getattr(answer, k) for k in names if hasattr(answer, k) and not k.startswith("_")}
