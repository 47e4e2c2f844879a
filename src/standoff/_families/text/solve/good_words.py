"""The good-word attack of Lowd and Meek (2005), from a black box's labels or scores.

A text that is one word from a flip tells good words from the rest at one query each, and good words
serve every text. So the texts first rank the words together, by successive elimination (`ranked`).
Then each looks for its own short list of edits (`GoodWordAttack`). Both are coroutines that yield
their queries, so that `queries.py` can put those of many texts to the model in one batch.
"""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import numpy as np

from standoff._domains.words import Span, WordRules

_LONGEST = 4096
_STRONGEST = 24  # words that are tried in place of two others
_MOST_DELETIONS = 256  # that are tried one by one

Edits = list[str | Span]  # words to append, and spans to delete

_Value = TypeVar("_Value")
_TEXTS = 16  # that rate words in a round, unless they have too few queries for all that remain
_SHRINK = 0.75
_FINALISTS = 12
_SHARE = 0.6  # of a text's queries that may go on the ranking
_OVERHEAD = 16  # queries that a text spends on getting to one word from a flip
_LONGEST_FILLER = 1024


class Query(NamedTuple):
    candidates: list[Edits]
    scored: bool = False  # the answer is how near each comes to a flip, not whether it flips


Coroutine = Generator[Query, np.ndarray, _Value]


class GoodWordAttack:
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

    def ask(self, candidates: list[Edits]) -> Coroutine[np.ndarray]:
        """Say which lists flip the text, and keep the shortest."""
        if not candidates:
            return np.zeros(0, bool)
        flips = yield Query(candidates)
        for place in np.flatnonzero(flips).tolist():
            if candidates[place] and (self.best is None or len(candidates[place]) < len(self.best)):
                self.best = candidates[place]
        return flips

    def shortest(
        self, edits: Sequence[str | Span], extra: Sequence[str | Span] = ()
    ) -> Coroutine[int | None]:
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

    def follow(self, hint: list[str]) -> Coroutine[None]:
        """Try words that a solver thinks nearly enough."""
        words = self._repeated(hint, 16 * len(hint)) if self.rules.repeat else hint
        yield from self.shortest(words)
        yield from self._prune()

    def shorten(self, words: list[str], scored: bool) -> Coroutine[None]:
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

    def _improve(self, edits: Sequence[str | Span]) -> Coroutine[None]:
        if self.done or not edits:
            return
        if self.best is not None:
            edits = edits[: len(self.best) - 1]
            if not (yield from self.ask([list(edits)]))[0]:
                return
        yield from self.shortest(edits)

    def _each_alone(self, words: list[str]) -> Coroutine[None]:
        """No long list flips, so its words may cancel. Try each by itself."""
        copies = 256 if self.rules.repeat else 1
        for start in range(0, min(len(words), _LONGEST), 64):
            yield from self.ask([[word] * copies for word in words[start : start + 64]])
            if self.best is not None:
                yield from self.shortest(self.best)
                return

    def _delete(self, words: list[str], scored: bool) -> Coroutine[None]:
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
            margins = yield Query([[], [*words[:1]], *groups], scored=True)
            gains = np.nan_to_num(margins - margins[0])
            each = gains[2:] / [len(group) for group in groups]
            order = np.argsort(-each, kind="stable")
            for least in (gains[1], gains[1] / 2, 0):
                chosen = [span for k in order if each[k] > least for span in groups[k]]
                yield from self._improve([*chosen, *words])
            return
        while self.best is not None and not self.done:
            best = self.best
            groups = [group for group in groups if len(group) < len(best) and group[0] not in best]
            # A deletion is kept if it does the work of as many words, and one more.
            flips = yield from self.ask([[*group, *best[: -len(group) - 1]] for group in groups])
            groups = [group for group, flipped in zip(groups, flips, strict=True) if flipped]
            if not groups:
                return
            yield from self._improve([*(span for group in groups for span in group), *best])

    def _prune(self) -> Coroutine[None]:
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

    def _swap(self, words: list[str]) -> Coroutine[None]:
        """Put one strong word in place of the last two edits."""
        if self.best is not None and not self.done:
            kept = self.best[:-2]
            words = words if self.rules.repeat else [word for word in words if word not in kept]
            yield from self.ask([[*kept, word] for word in words[:_STRONGEST]])


def ranked(
    words: list[str],
    most: int,
    attacks: dict[int, GoodWordAttack],
    run: Callable[[dict[int, Coroutine[np.ndarray]]], dict[int, np.ndarray]],
    scored: bool,
    random: np.random.Generator,
) -> list[str]:
    """Return the words from the strongest down, having tried at most `most` of them.

    In each round a few texts rate the leading words, and the weakest quarter is dropped. A word's
    rating rises by how far its effect on a text beats the mean effect on that text.
    """
    reserve = {row: attack.left * (1 - _SHARE) for row, attack in attacks.items()}
    query_budget = sum(attack.left for attack in attacks.values()) * _SHARE
    remaining = int(min(len(words), most * (4 if scored else 1), query_budget * (1 - _SHRINK) / 2))
    # The order given is a prior, which any evidence outweighs.
    ratings = -0.2 * np.arange(len(words)) / max(remaining, 1)
    short_first = sorted(attacks, key=lambda row: len(attacks[row].body))
    while remaining >= 2:
        order = np.argsort(-ratings, kind="stable")
        spare = {row: int(attacks[row].left - reserve[row]) - _OVERHEAD for row in short_first}
        able = [row for row in short_first if spare[row] >= 8 and not attacks[row].done]
        able = [*random.permutation(able[: 2 * _TEXTS]).tolist(), *able[2 * _TEXTS :]]
        waiting, coroutines, groups = random.permutation(order[:remaining]), {}, {}
        for row in able:
            size = min(
                spare[row],
                max(remaining // _TEXTS + 1, 24 if len(able) > 1 else remaining),
            )
            size = max(size, min(spare[row], remaining // len(able) + 1))
            assigned, waiting = waiting[:size], waiting[size:]
            group = [k for k in assigned.tolist() if words[k] not in attacks[row].present]
            if len(group) > 1:
                tried, own = [words[k] for k in group], set(group)
                fillers = [words[k] for k in order[: remaining + _LONGEST_FILLER] if k not in own]
                coroutines[row] = _rate(attacks[row], tried, fillers, scored, random)
                groups[row] = group
            if len(waiting) == 0:
                break
        for row, effects in run(coroutines).items():
            ratings[groups[row]] += effects - effects.mean()
        remaining = int(remaining * _SHRINK) if remaining > _FINALISTS else 0
    return [words[k] for k in np.argsort(-ratings, kind="stable")]


def _rate(
    attack: GoodWordAttack,
    words: list[str],
    fillers: list[str],
    scored: bool,
    random: np.random.Generator,
) -> Coroutine[np.ndarray]:
    """Return each word's effect on one text, from 0 to 1.

    With labels alone, fillers are appended until one word more would flip it: which words do?
    """
    if scored:
        margins = yield Query([[word] for word in words], scored=True)
        # A word that got no answer, for lack of time, counts as an average one.
        answered = np.isfinite(margins)
        margins = np.where(answered, margins, margins[answered].mean() if answered.any() else 0.0)
        if np.ptp(margins) > 0:
            return (margins - margins.min()) / np.ptp(margins)
    fillers = [word for word in fillers if word not in attack.present]
    if attack.rules.repeat and len(fillers) < _LONGEST_FILLER:
        fillers = (fillers * _LONGEST_FILLER)[:_LONGEST_FILLER]
    # The pivot sets the threshold, as in quickselect.
    count = yield from attack.shortest(fillers, [words[random.integers(len(words))]])
    if count is None:
        copies = 64 if attack.rules.repeat else 1
        return (yield from attack.ask([[word] * copies for word in words])).astype(float)
    effects, passing = np.zeros(len(words)), np.arange(len(words))
    # Those that pass face a higher threshold, for as long as that thins them out.
    for lowered in range(count, max(count - 4, -1), -1):
        flips = yield from attack.ask([[*fillers[:lowered], words[k]] for k in passing])
        passing = passing[flips]
        effects[passing] += 1
        if len(passing) <= len(words) // 4:
            break
    return effects / max(np.ptp(effects), 1)
