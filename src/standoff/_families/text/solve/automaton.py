"""The n-grams of a vocabulary as an Aho-Corasick automaton over words."""

from collections.abc import Iterator

import numpy as np

from standoff._core.jit import entry
from standoff._families.text.bag import Leeway

ROOT = 0


class Automaton:
    """A state is the longest end of the text that starts some term. Its children are in a row."""

    def __init__(self, leeway: Leeway) -> None:
        bag, listed = leeway.bag, leeway.rules.listed
        assert bag.vocabulary is not None
        levels: list[dict[str, None]] = [{} for _ in range(bag.sizes[-1] + 1)]
        for term in bag.terms:
            if (size := term.count(" ") + 1) in bag.sizes and all(term.split(" ")):
                levels[size][term] = None
        for size in range(bag.sizes[-1], 1, -1):
            levels[size - 1].update((term.rpartition(" ")[0], None) for term in levels[size])
        self.names = ["", *(name for level in levels[1:] for name in sorted(level, key=_spaced))]
        self.states = {name: state for state, name in enumerate(self.names)}
        pieces = [name.rpartition(" ") for name in self.names]
        self.words = [word for _, _, word in pieces]
        parents = np.array([self.states[parent] for parent, _, _ in pieces[1:]], np.int64)
        self.starts = 1 + np.searchsorted(parents, np.arange(len(self.names) + 1))
        self.backs = np.array([self._state(name.partition(" ")[2]) for name in self.names])
        self.places = np.array([bag.vocabulary.get(name, -1) for name in self.names], np.int64)
        self.places[: 1 + sum(map(len, levels[: bag.sizes[0]]))] = -1
        self.allowed = np.array(
            [(listed is None or w in listed) and w not in bag.stop_words for w in self.words]
        )
        if bag.is_readable:
            self.allowed &= [bag.is_readable(word) for word in self.words]
        # An n-gram can end at two words in a row only if its words are all the same.
        self.stutters = np.array([len(set(term.split(" "))) == 1 for term in bag.terms])

    def after(self, state: int, word: str) -> int:
        return self._state(f"{self.names[state]} {word}" if state else word)

    def chain(self, state: int) -> Iterator[int]:
        """Yield the state and its shorter ends, all but the root."""
        while state:
            yield state
            state = int(self.backs[state])

    def terms(self, state: int) -> list[int]:
        """Return the counts that rise on arriving at a state."""
        return [place for end in self.chain(state) if (place := int(self.places[end])) >= 0]

    def prospects(self, rates: np.ndarray, words: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's gain on arrival, and bounds on the gain of 0, 1, ... more words."""
        arrivals, table = np.empty(len(self.names)), np.empty((words + 1, len(self.names)))
        _fill(self.starts, self.backs, self.places, self.allowed, rates, arrivals, table)
        return arrivals, table

    def _state(self, name: str) -> int:
        while name not in self.states:
            name = name.partition(" ")[2]
        return self.states[name]


def _spaced(name: str) -> list[str]:
    return name.split(" ")


@entry
def _fill(
    starts: np.ndarray,
    backs: np.ndarray,
    places: np.ndarray,
    allowed: np.ndarray,
    rates: np.ndarray,
    arrivals: np.ndarray,
    table: np.ndarray,
) -> None:
    """A state may also go where its shorter ends can, or stop, which only raises the bound."""
    arrivals[ROOT] = table[0, ROOT] = 0.0
    for state in range(1, len(backs)):
        own = rates[places[state]] if places[state] >= 0 else 0.0
        arrivals[state] = own + arrivals[backs[state]] if allowed[state] else -np.inf
        table[0, state] = 0.0
    for words in range(1, len(table)):
        last, row = table[words - 1], table[words]
        row[ROOT] = last[ROOT]
        for state in range(len(backs)):
            best = row[backs[state]]
            for child in range(starts[state], starts[state + 1]):
                best = max(best, arrivals[child] + last[child])
            row[state] = best
