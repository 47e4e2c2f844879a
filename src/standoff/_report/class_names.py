"""`class_names=`: the words that a page shows in place of a model's labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing, plain
from standoff._core.labels import as_words
from standoff._result.poisoning import Poisoning
from standoff._result.result import Result

_FIELDS = ("label", "witness_label", "y")


class ClassNames:
    """`given` is a dict from label to name, or a list of names for the labels 0, 1, and so on."""

    def __init__(self, given: Any, results: list[Result]) -> None:
        self.names: dict[str, str] = {}
        if given is None:
            return
        if not pd.api.types.is_list_like(given, allow_sets=False):
            raise StandoffError("Class names are a dict from label to name, or a list of names.")
        if any(result._band() for result in results):
            raise StandoffError("A regressor has no classes. Drop the class names.")
        is_list = not isinstance(given, Mapping | pd.Series)
        pairs = enumerate(given) if is_list else given.items()
        self.names = {_spelled(label): str(name) for label, name in pairs}
        labels = sorted({_spelled(label) for result in results for label in _labels(result)})
        unnamed = [label for label in labels if label not in self.names]
        if unnamed and (is_list or unnamed == labels):
            raise StandoffError(
                f"The class names are for the labels {listing(self.names)}, but the result has "
                f"{listing(unnamed)}. Give each name with its label, as in 0=refused."
            )
        name, count = Counter([*self.names.values(), *unnamed]).most_common(1)[0]
        if count > 1:
            raise StandoffError(f"Two classes would be called {name!r}. Give each its own name.")

    def of(self, label: Any) -> Any:
        return None if label is None else self.names.get(_spelled(label), label)

    def put_into(self, result: Result) -> Result:
        """Return the result with one word for each class, also where a label is a line of them."""
        changes: dict[str, Any] = {
            field: self._named(as_words(labels))
            for field in _FIELDS
            if (labels := getattr(result, field)) is not None
        }
        if (target := result.threat.target) is not None:
            changes["threat"] = replace(result.threat, target=self.of(target))
        if isinstance(result, Poisoning):
            changes["planted_label"] = self.of(result.planted_label)
        return replace(result, **changes)

    def _named(self, labels: np.ndarray) -> np.ndarray:
        if not self.names:
            return labels
        codes, found = pd.factorize(labels)
        return np.array([*map(self.of, found.tolist()), None], object)[codes]


def _labels(result: Result) -> list[Any]:
    arrays = (getattr(result, field) for field in _FIELDS)
    found = [pd.factorize(as_words(labels))[1].tolist() for labels in arrays if labels is not None]
    target = result.threat.target
    return [label for some in found for label in some] + [target] * (target is not None)


def _spelled(label: Any) -> str:
    """The command line has only text, and 1, 1.0 and True are one label."""
    label = {"True": 1, "False": 0}.get(str(label), plain(label))
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
