"""Appending words in order, where n-grams count: a search over paths in the automaton.

Each term's gain, over all the copies that k words can add, is at most a rate per copy. The best
path at those rates bounds what is left of any branch. Such a bound has no certificate.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from standoff._core.clock import clock
from standoff._domains.texts import Text, as_read, objects
from standoff._domains.words import Span, edited
from standoff._families.text.bag import LOG, Leeway, Tally
from standoff._families.text.form import Wall
from standoff._families.text.solve.automaton import ROOT, Automaton
from standoff._families.text.solve.cases import SLACK, Outcome, first_tilt
from standoff._families.text.solve.narrowing import GRACE, Narrowing
from standoff._families.text.solve.spelling import Speller
from standoff._search.task import Brackets, Task

_EFFORTS = (60, 1_000, 16_000, 250_000, 4_000_000)  # words tried for one k
_MOST_CELLS = 1 << 23  # in the table of prospects
_DEEPEST = 400
_STRANGER = ""  # stands for any word that starts no term


class Phrases:
    def __init__(self, leeway: Leeway) -> None:
        self.leeway, self.automaton = leeway, Automaton(leeway)
        self.automaton.prospects(np.zeros(leeway.bag.width), 0)  # compiles, on no row's clock
        known, listed = set(self.automaton.words) | leeway.bag.stop_words, leeway.rules.listed
        made_up = ("zz" + "".join(chr(97 + int(d)) for d in str(k)) for k in range(_DEEPEST))
        self.strangers = [
            word for word in (made_up if listed is None else listed) if word not in known
        ]
        # A list may hold too few strangers. Its words that only continue terms can stand in.
        later = known - leeway.bag.stop_words - self.automaton.states.keys()
        self.followers = [word for word in listed or () if word in later]

    def close(
        self,
        task: Task,
        row: int,
        tally: Tally,
        bids: list[tuple[Wall, Narrowing]],
        speller: Speller,
        deadline: float,
        found: Brackets,
    ) -> None:
        """Find a witness and, where words are only appended, raise the relaxation's bound."""
        rules, body, rest = self.leeway.rules, task.rows[row].body, task.rows[row].rest
        best: tuple[list[str], list[Span]] | None = None
        fewest, searches = math.inf, []
        for wall, relaxed in sorted(bids, key=lambda bid: bid[1].enough):
            for deleted in self._deletions(body, relaxed, speller):
                text = rest + edited(body, [], deleted)
                walk = _Walk(self, wall, self._tally(text) if deleted else tally, text)
                search = Narrowing(walk.attempt, walk.margin)
                search.refuted = 0 if rules.delete else relaxed.refuted
                if search.refuted + 1 + len(deleted) < fewest:
                    words = walk.greedy(min(fewest - len(deleted) - 1, 5000), deadline)
                    if words is not None:
                        search.enough, search.solution = len(words), words
                        fewest, best = len(words) + len(deleted), (words, deleted)
                searches.append((search, deleted))
        deepest = min(_DEEPEST, _MOST_CELLS // len(self.automaton.names))
        for effort in _EFFORTS[:1] if rules.delete else _EFFORTS:
            for search, deleted in searches:
                most = int(min(fewest - 1 - len(deleted), deepest))
                if task.budget is None or fewest > task.budget:
                    search.narrow(most, None if deleted else task.budget, effort, deadline)
                if search.solution is not None and len(search.solution) + len(deleted) < fewest:
                    fewest, best = len(search.solution) + len(deleted), (search.solution, deleted)
        if best is not None:
            strangers = iter(self.strangers * (len(best[0]) if rules.repeat else 1))
            words = [speller.spelled(word or next(strangers, "zz")) for word in best[0]]
            found.witness[row], found.found[row] = Text(edited(body, words, best[1]), rest), True
        lower = min(search.refuted + 1 for search, _ in searches)
        if not rules.delete and lower > found.lower[row]:
            found.lower[row], found.certified[row] = lower, False
            found.proofs.pop(row, None)

    def _deletions(self, body: str, relaxed: Narrowing, speller: Speller) -> list[list[Span]]:
        """Delete nothing, or else the single words that the relaxation deletes."""
        lowered = {place: m for place, m in (relaxed.solution or {}).items() if m < 0}
        deleted = speller.edits(body, lowered)[1]
        return [[], deleted] if deleted else [[]]

    def _tally(self, text: str) -> Tally:
        rows = objects([Text(text)])
        return next(self.leeway.tallies(rows, self.leeway.bag.count(as_read(rows), False)))


class _Walk:
    """One text, one wall, and the words appended so far."""

    def __init__(self, phrases: Phrases, wall: Wall, tally: Tally, text: str) -> None:
        self.automaton, self.wall, self.tally = phrases.automaton, wall, tally
        self.bag, self.repeat = wall.leeway.bag, wall.leeway.rules.repeat
        self.strangers, self.followers = len(phrases.strangers), phrases.followers
        self.own = dict(zip(tally.places.tolist(), tally.counts.tolist(), strict=True))
        self.gain, self.size = (float(s.sum()) for s in wall.sums(tally.places, tally.counts, 0))
        self.margin, self.start = wall.margin(self.gain, self.size), ROOT
        words = [word for word in self.bag.tokeniser.words(text) if word not in self.bag.stop_words]
        for word in words[-self.bag.sizes[-1] :]:
            self.start = self.automaton.after(self.start, word)
        self._curve = self.bag.curved(np.arange(max(self.own.values(), default=0) + 5002)).tolist()

    def greedy(self, most: float, deadline: float) -> list[str] | None:
        """Take the best next word at the true gains, looking one word ahead."""
        self._reset()
        state, gain, size = self.start, self.gain, self.size
        everyone, counts = slice(None), np.zeros(self.bag.width, np.int64)
        counts[self.tally.places] = self.tally.counts
        rises = np.subtract(
            self.wall.sums(everyone, counts, 1), self.wall.sums(everyone, counts, 0)
        )
        while self.wall.margin(gain, size) < 0 or not (self.path or self.margin >= 0):
            if len(self.path) >= most or clock() > deadline + GRACE:
                return None
            scale = max(size, self.wall.least_size)
            rates = rises[0] + first_tilt(self.wall, scale, scale, scale) * rises[1]
            arrivals, table = self.automaton.prospects(rates, 1)
            # The next word counts for more than the one after, so that no gain is put off for ever.
            move = next(self._moves(state, arrivals, 0.9 * table[1], 1e-12), None)
            if move is None:
                return None
            state, gain, size = self._push(*move, gain, size)
            for place in self.automaton.terms(state):
                copies = self.added[place]
                rises[:, place] = np.subtract(
                    self._sums(place, copies + 1), self._sums(place, copies)
                )
        return list(self.path)

    def attempt(self, words: int, effort: int, deadline: float) -> Outcome:
        self._effort, self._deadline, self._best = effort, deadline, -math.inf
        complete = True
        for least, most in self._ranges(words):
            guess = (math.sqrt(self.size) + 0.3 * words * math.sqrt(self._typical)) ** 2
            self._tilt = tilt = first_tilt(self.wall, guess, least, most)
            ceiling, magnitude = self.wall.ceiling(tilt, least, most)
            magnitude += self.wall.magnitude(self.tally, tilt, words * len(self.bag.sizes))
            self._floor, self._most = -ceiling - SLACK * magnitude, most
            self._caps = np.where(self.automaton.stutters, words, (words + 1) // 2)
            self._caps = self._caps if self.repeat else self._caps.clip(max=1)
            self._rates = self._rates_at(tilt, words)
            self._arrivals, self._table = self.automaton.prospects(self._rates, words)
            self._reset()
            self._effort = effort
            if self._descend(self.start, self.gain, self.size, words):
                return Outcome(self._best, solution=list(self.path))
            complete &= self._effort >= 0
            if clock() > deadline:
                return Outcome(math.nan)
        return Outcome(math.nan, proof=([], []) if complete else None)

    @property
    def _typical(self) -> float:
        return float(self.wall.terms[2].mean())

    def _ranges(self, words: int) -> list[tuple[float, float]]:
        """Cover the sizes that appending can reach, finely where a chord is to stand for a root."""
        least = max(self.size * (1 - 1e-9), self.wall.first_range()[0])
        if self.bag.power < 2 or self.wall.intercept >= 0:
            return [(least, math.inf)]
        longest = math.sqrt(least) + words * math.sqrt(
            len(self.bag.sizes) * self.wall.terms[2].max()
        )
        pieces = math.ceil(math.log(longest / math.sqrt(least)) / math.log(1.35))
        return list(pairwise(np.geomspace(least, 1.001 * longest**2, pieces + 1).tolist()))

    def _rates_at(self, tilt: float, words: int) -> np.ndarray:
        """Return, for each term, the most that its copies gain on average."""
        rates, power = np.full(self.bag.width, -np.inf), self.bag.power
        slopes, weights = self.wall.terms[0], tilt * self.wall.terms[2] * (power > 0)
        places, counts = self.tally[:2]
        before = self.bag.curved(counts)
        for most in range(1, words + 1) if self.bag.curve == LOG else {1, (words + 1) // 2, words}:
            value, after = self._curve[most], self.bag.curved(counts + most)
            gains = slopes * (value / most) + weights * (value**power / most)
            own = slopes[places] * (after - before) + weights[places] * (
                after**power - before**power
            )
            gains[places] = own / most
            np.maximum(rates, gains, out=rates, where=self._caps >= most)
        return rates

    def _descend(self, state: int, gain: float, size: float, left: int) -> bool:
        if self.path and (margin := self.wall.margin(gain, size)) >= 0:
            self._best = margin
            return True
        if left == 0 or size > self._most:
            return False
        need = self._floor - gain - self._tilt * size - self._surplus(left)
        if self._table[left, state] < need:
            return False
        for word, child in self._moves(state, self._arrivals, self._table[left - 1], need):
            self._effort = self._effort - 1 if clock() < self._deadline else -1
            if self._effort < 0:
                return False
            if self._descend(*self._push(word, child, gain, size), left - 1):
                return True
            self.added.subtract(self.automaton.terms(child))
            self.used[self.path.pop()] -= 1
        return False

    def _surplus(self, left: int) -> float:
        """Return how far more copies of the terms already added can gain beyond their rates."""
        total, tilt = 0.0, self._tilt
        for place in dict.fromkeys(place for end in self._ends() for place in end):
            copies, rate = self.added[place], self._rates[place]
            room = min(left, int(self._caps[place]) - copies)
            if room > 0:
                gain, size = self._sums(place, copies)
                best = 0.0
                for more in range(1, room + 1) if self.bag.curve == LOG else (1, room):
                    further = self._sums(place, copies + more)
                    best = max(best, further[0] - gain + tilt * (further[1] - size) - more * rate)
                total += best
        return total

    def _ends(self) -> list[list[int]]:
        return self.emitted[: len(self.path)]

    def _moves(
        self, state: int, arrivals: np.ndarray, after: np.ndarray, need: float
    ) -> Iterator[tuple[str, int]]:
        """Yield the words, best first, whose prospects reach `need`, each with its state."""
        automaton = self.automaton
        children, values = [np.zeros(1, np.int64)], [after[:1]]
        for end in (*automaton.chain(state), ROOT):
            first, last = automaton.starts[end : end + 2]
            prospects = arrivals[first:last] + after[first:last]
            kept = np.flatnonzero(prospects >= need)
            children.append(first + kept)
            values.append(prospects[kept])
        prospects = np.concatenate(values)
        for child in np.concatenate(children)[np.argsort(-prospects, kind="stable")].tolist():
            word = automaton.words[child]
            if child == ROOT:
                if state != ROOT and after[ROOT] >= need:
                    breaks = islice(self._breaks(state), 1 if self.repeat else None)
                    yield from ((word, ROOT) for word in breaks)
            elif (self.repeat or not self.used[word]) and automaton.after(state, word) == child:
                yield word, child

    def _breaks(self, state: int) -> Iterator[str]:
        """Yield the words that neither continue a term from this state, nor start one."""
        if self.strangers > self.used[_STRANGER] * (not self.repeat):
            yield _STRANGER
        for word in self.followers:
            if (self.repeat or not self.used[word]) and self.automaton.after(state, word) == ROOT:
                yield word

    def _reset(self) -> None:
        self.path: list[str] = []
        self.emitted: list[list[int]] = []
        self.added: Counter[int] = Counter()
        self.used: Counter[str] = Counter()

    def _push(self, word: str, state: int, gain: float, size: float) -> tuple[int, float, float]:
        places = self.automaton.terms(state)
        self.emitted[len(self.path) :] = [places]
        self.path.append(word)
        self.used[word] += 1
        for place in places:
            self.added[place] += 1
            old, new = (self._sums(place, self.added[place] - k) for k in (1, 0))
            gain, size = gain + new[0] - old[0], size + new[1] - old[1]
        return state, gain, size

    def _sums(self, place: int, copies: int) -> tuple[float, float]:
        value = self._curve[self.own.get(place, 0) + copies]
        power = self.bag.power
        terms = self.wall.terms
        return terms.item(0, place) * value, terms.item(2, place) * value**power * (power > 0)
