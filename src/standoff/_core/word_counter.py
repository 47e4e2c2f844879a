"""A `CountVectorizer` that is quick to save and load."""

from typing import Any

from sklearn.feature_extraction.text import CountVectorizer


class WordCounter(CountVectorizer):
    """Stores its vocabulary as one text. skops takes a fifth of a millisecond for each dict key."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if vocabulary := state.get("vocabulary_"):
            state["vocabulary_"] = "\n".join(sorted(vocabulary, key=vocabulary.__getitem__))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if words := state.get("vocabulary_"):
            places = {word: place for place, word in enumerate(words.split("\n"))}
            state = state | {"vocabulary_": places}
        super().__setstate__(state)
