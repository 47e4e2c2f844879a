"""One text's search for a short list of edits, as plans that yield questions for the model."""

from collections.abc import Generator, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from standoff._domains.words import Span, WordRules

_LONGEST = 4096
_STRONGEST = 24  # words that are tried in place of two others
_MOST_DELETIONS = 256  # that are tried one by one

Edits = list[str | Span]  # words to append, and places to delete

_Value = TypeVar("_Value")


class Question(NamedTuple):
    trials: list[Edits]
    scored: bool = False  # the answer is how near each comes to a flip, not whether it flips


Plan = Generator[Question, np.ndarray, _Value]


class Attack:
    def __init__(self, body: str, rules: WordRules, queries: int, budget: float | None) -> None:
        self.body, self.rules, self.left = body, rules, queries
        self.enough = max(1, budget or 0)
        self.best: Edits | None = None

    @cached_property
    def present(self) -> set[str]:
        return set(self.rules.tokeniser.words(self.body))

    @property
    def done(self) -> bool:
        return self.best is not None and len(self.best) <= self.enough

    def ask(self, trials: list[Edits]) -> Plan[np.ndarray]:
        """Say which lists flip the text, and keep the shortest."""
        if not trials:
            return np.zeros(0, bool)
        flips = yield Question(trials)
        for place in np.flatnonzero(flips).tolist():
            if trials[place] and (self.best is None or len(trials[place]) < len(self.best)):
                self.best = trials[place]
        return flips

    def shortest(self, edits: Sequence[Any], extra: Sequence[Any] = ()) -> Plan[int | None]:
        """Return how many of the edits, from the first on, flip the text along with `extra`."""
        low, high = -1 if extra else 0, min(4, len(edits))
        while not (yield from self.ask([[*edits[:high], *extra]]))[0]:
            if high == len(edits):
                return None
            low, high = high, min(4 * high, len(edits))
        while high - low > 1:
            middle = (low + high) // 2
            flipped = (yield from self.ask([[*edits[:middle], *extra]]))[0]
            low, high = (low, middle) if flipped else (middle, high)
        return high

    def follow(self, hint: list[str]) -> Plan[None]:
        """Try words that a solver thinks nearly enough."""
        yield from self.shortest(
            self._repeated(hint, 16 * len(hint)) if self.rules.repeat else hint
        )
        yield from self._prune()

    def shorten(self, words: list[str], scored: bool) -> Plan[None]:
        """Find a short list, given words from the strongest down."""
        fresh = [word for word in words[:_LONGEST] if word not in self.present]
        yield from self._improve(fresh)
        for count in (1, 2, 4, 16, 128) if self.rules.repeat else ():
            yield from self._improve(self._repeated(words[:count], _LONGEST))
        if self.rules.delete:
            yield from self._delete(fresh, scored)
        if self.best is None:
            yield from self._each_alone(words)
        while self.best is not None and not self.done:
            size = len(self.best)
            yield from self._prune()
            yield from self._swap(words[:_STRONGEST] if self.rules.repeat else fresh)
            if len(self.best) == size:
                break

    def _repeated(self, words: list[str], length: int) -> list[str]:
        return list(islice(cycle(words), length))

    def _improve(self, edits: Sequence[Any]) -> Plan[None]:
        if self.done or not edits:
            return
        if self.best is not None:
            edits = edits[: len(self.best) - 1]
            if not (yield from self.ask([list(edits)]))[0]:
                return
        yield from self.shortest(edits)

    def _each_alone(self, words: list[str]) -> Plan[None]:
        """No long list flips, so its words may cancel. Try each by itself."""
        copies = 256 if self.rules.repeat else 1
        for start in range(0, min(len(words), _LONGEST), 64):
            yield from self.ask([[word] * copies for word in words[start : start + 64]])
            if self.best is not None:
                yield from self.shortest(self.best)
                return

    def _delete(self, words: list[str], scored: bool) -> Plan[None]:
        """Rank the text's words by what deleting every copy does, and put the best in front."""
        spans: dict[str, Edits] = {}
        for word, span in self.rules.tokeniser.places(self.body):
            spans.setdefault(word, []).append(span)
        groups = sorted(spans.values(), key=len)
        if self.best is None and groups:
            everything = [span for group in groups for span in group]
            yield from self.ask([everything, [*everything, *words[:64]]])
            if self.best is None and len(groups) > 1:
                yield from self.ask([list(group) for group in groups[:_MOST_DELETIONS]])
        groups = groups[: min(_MOST_DELETIONS, self.left // 4)]
        if scored and groups and not self.done:
            leads = yield Question([[], [*words[:1]], *groups], scored=True)
            gains = np.nan_to_num(leads - leads[0])
            each = gains[2:] / [len(group) for group in groups]
            order = np.argsort(-each, kind="stable")
            for least in (gains[1], gains[1] / 2, 0):
                chosen = [span for k in order if each[k] > least for span in groups[k]]
                yield from self._improve([*chosen, *words])
            return
        while self.best is not None and not self.done:
            best = self.best
            groups = [group for group in groups if len(group) < len(best) and group[0] not in best]
            # A deletion earns its place if it does the work of as many words, and one more.
            flips = yield from self.ask([[*group, *best[: -len(group) - 1]] for group in groups])
            groups = [group for group, flipped in zip(groups, flips, strict=True) if flipped]
            if not groups:
                return
            yield from self._improve([*(span for group in groups for span in group), *best])

    def _prune(self) -> Plan[None]:
        """Drop runs of edits that are not needed, from long runs down to single ones."""
        run = len(self.best or ()) // 2
        while self.best is not None and not self.done and run:
            best = self.best
            starts = range(0, len(best), run)[::-1]
            # Dropping any of several equal runs gives the same words, so one is tried.
            distinct = {tuple(best[start : start + run]): start for start in starts}
            starts_tried = list(distinct.values())[:64]
            flips = yield from self.ask([best[:k] + best[k + run :] for k in starts_tried])
            run = min(run, len(self.best) // 2) if flips.any() else run // 2

    def _swap(self, words: list[str]) -> Plan[None]:
        """Put one strong word in place of the last two edits."""
        if self.best is not None and not self.done:
            kept = self.best[:-2]
            words = words if self.rules.repeat else [word for word in words if word not in kept]
            yield from self.ask([[*kept, word] for word in words[:_STRONGEST]])
