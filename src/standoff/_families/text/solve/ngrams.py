"""Appending words in order, where n-grams count: branch and bound over paths in an automaton.

The vocabulary's n-grams make an Aho-Corasick (1975) automaton over words. Each term's gain, over
all the copies that k words can add, is at most a unit gain per copy. The longest path at those
gains, by dynamic programming, bounds what is left of any branch. That bound has no certificate.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np

from standoff._core.clock import clock
from standoff._core.jit import entry
from standoff._domains.texts import Text, objects
from standoff._domains.words import Span, WordRules, edited
from standoff._families.text.allowed_range import AllowedRange, CountBox
from standoff._families.text.form import LOG
from standoff._families.text.solve.branch_and_bound import SLACK, norm_multiplier
from standoff._families.text.solve.radius_search import GRACE, RadiusSearch, Verdict
from standoff._families.text.solve.spelling import Perturbation, Speller
from standoff._families.text.specification import Halfspace
from standoff._search.task import Brackets, Task

ROOT = 0
_NODE_LIMITS = (60, 1_000, 16_000, 250_000, 4_000_000)  # words tried for one k
_MOST_CELLS = 1 << 23  # in the table of gain bounds
_MAX_DEPTH = 400
_UNKNOWN_WORD = ""  # stands for any word that starts no term


class Automaton:
    """A state is the longest suffix of the text that starts a term. Its children are adjacent."""

    def __init__(self, allowed: AllowedRange) -> None:
        bag, listed = allowed.bag, allowed.rules.listed
        assert bag.vocabulary is not None
        levels: list[dict[str, None]] = [{} for _ in range(bag.ngram_sizes[-1] + 1)]
        for term in bag.terms:
            if (size := term.count(" ") + 1) in bag.ngram_sizes and all(term.split(" ")):
                levels[size][term] = None
        for size in range(bag.ngram_sizes[-1], 1, -1):
            levels[size - 1].update((term.rpartition(" ")[0], None) for term in levels[size])
        split = partial(str.split, sep=" ")
        self.names = ["", *(name for level in levels[1:] for name in sorted(level, key=split))]
        self.states = {name: state for state, name in enumerate(self.names)}
        pieces = [name.rpartition(" ") for name in self.names]
        self.words = [word for _, _, word in pieces]
        parents = np.array([self.states[parent] for parent, _, _ in pieces[1:]], np.int64)
        self.starts = 1 + np.searchsorted(parents, np.arange(len(self.names) + 1))
        self.failure_links = np.array([self._state(name.partition(" ")[2]) for name in self.names])
        self.columns = np.array([bag.vocabulary.get(name, -1) for name in self.names], np.int64)
        self.columns[: 1 + sum(map(len, levels[: bag.ngram_sizes[0]]))] = -1
        self.appendable = np.array(
            [(listed is None or w in listed) and w not in bag.stop_words for w in self.words]
        )
        if bag.is_readable:
            self.appendable &= [bag.is_readable(word) for word in self.words]
        # An n-gram can end at two words in a row only if its words are all the same.
        self.self_overlaps = np.array([len(set(term.split(" "))) == 1 for term in bag.terms])

    def after(self, state: int, word: str) -> int:
        return self._state(f"{self.names[state]} {word}" if state else word)

    def suffixes(self, state: int) -> Iterator[int]:
        """Yield the state and its suffixes, all but the root."""
        while state:
            yield state
            state = int(self.failure_links[state])

    def terms(self, state: int) -> list[int]:
        """Return the counts that rise on arriving at a state."""
        return [column for end in self.suffixes(state) if (column := int(self.columns[end])) >= 0]

    def gain_bounds(self, unit_gains: np.ndarray, words: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's gain on arrival, and bounds on the gain of 0, 1, ... more words."""
        arrivals, table = np.empty(len(self.names)), np.empty((words + 1, len(self.names)))
        graph = self.starts, self.failure_links, self.columns, self.appendable
        _longest_paths(*graph, unit_gains, arrivals, table)
        return arrivals, table

    def _state(self, name: str) -> int:
        while name not in self.states:
            name = name.partition(" ")[2]
        return self.states[name]


@entry
def _longest_paths(
    starts: np.ndarray,
    failure_links: np.ndarray,
    columns: np.ndarray,
    appendable: np.ndarray,
    unit_gains: np.ndarray,
    arrivals: np.ndarray,
    table: np.ndarray,
) -> None:
    """A state may also go where its suffixes can, or stop, which only raises the bound."""
    arrivals[ROOT] = table[0, ROOT] = 0.0
    for state in range(1, len(failure_links)):
        own = unit_gains[columns[state]] if columns[state] >= 0 else 0.0
        arrivals[state] = own + arrivals[failure_links[state]] if appendable[state] else -np.inf
        table[0, state] = 0.0
    for words in range(1, len(table)):
        last, row = table[words - 1], table[words]
        row[ROOT] = last[ROOT]
        for state in range(len(failure_links)):
            best = row[failure_links[state]]
            for child in range(starts[state], starts[state + 1]):
                best = max(best, arrivals[child] + last[child])
            row[state] = best


class NgramSearch:
    def __init__(self, allowed: AllowedRange) -> None:
        self.allowed, self.automaton = allowed, Automaton(allowed)
        self.automaton.gain_bounds(np.zeros(allowed.bag.width), 0)  # compiles, on no row's clock
        known, listed = set(self.automaton.words) | allowed.bag.stop_words, allowed.rules.listed
        made_up = ("zz" + "".join(chr(97 + int(d)) for d in str(k)) for k in range(_MAX_DEPTH))
        self.unknown_words = [
            word for word in (made_up if listed is None else listed) if word not in known
        ]
        # A list may hold too few of those. Its words that only continue terms can stand in.
        later = known - allowed.bag.stop_words - self.automaton.states.keys()
        self.continuations = [word for word in listed or () if word in later]

    def improve(
        self,
        task: Task[WordRules],
        row: int,
        box: CountBox,
        disjuncts: Sequence[tuple[Halfspace, RadiusSearch[Perturbation]]],
        speller: Speller,
        deadline: float,
        found: Brackets,
    ) -> None:
        """Find a witness and, where words are only appended, raise the relaxation's bound."""
        rules, body, rest = self.allowed.rules, task.rows[row].body, task.rows[row].rest
        best: tuple[list[str], list[Span]] | None = None
        fewest, searches = math.inf, []
        for halfspace, relaxed in sorted(disjuncts, key=lambda disjunct: disjunct[1].upper):
            for deleted in self._deletions(body, relaxed, speller):
                text = rest + edited(body, [], deleted)
                own = next(self.allowed.boxes(objects([Text(text)]))) if deleted else box
                paths = _PathSearch(self, halfspace, own, text)
                search = RadiusSearch(paths.verify, paths.margin)
                search.proven = 0 if rules.delete else relaxed.proven
                if search.proven + 1 + len(deleted) < fewest:
                    words = paths.greedy(min(fewest - len(deleted) - 1, 5000), deadline)
                    if words is not None:
                        search.upper, search.counterexample = len(words), words
                        fewest, best = len(words) + len(deleted), (words, deleted)
                searches.append((search, deleted))
        deepest = min(_MAX_DEPTH, _MOST_CELLS // len(self.automaton.names))
        for max_nodes in _NODE_LIMITS[:1] if rules.delete else _NODE_LIMITS:
            for search, deleted in searches:
                most = int(min(fewest - 1 - len(deleted), deepest))
                if task.budget is None or fewest > task.budget:
                    search.run(most, None if deleted else task.budget, max_nodes, deadline)
                words = search.counterexample
                if words is not None and len(words) + len(deleted) < fewest:
                    fewest, best = len(words) + len(deleted), (words, deleted)
        if best is not None:
            unknown_words = iter(self.unknown_words * (len(best[0]) if rules.repeat else 1))
            words = [speller.spelled(word or next(unknown_words, "zz")) for word in best[0]]
            found.witness[row], found.found[row] = Text(edited(body, words, best[1]), rest), True
        lower = min(search.proven + 1 for search, _ in searches)
        if not rules.delete and lower > found.lower[row]:
            found.lower[row], found.certified[row] = lower, False
            found.proofs.pop(row, None)

    def _deletions(
        self, body: str, relaxed: RadiusSearch[Perturbation], speller: Speller
    ) -> list[list[Span]]:
        """Delete nothing, or else the single words that the relaxation deletes."""
        lowered = {column: m for column, m in (relaxed.counterexample or {}).items() if m < 0}
        deleted = speller.edits(body, lowered)[1]
        return [[], deleted] if deleted else [[]]


class _PathSearch:
    """One text, one halfspace, and the words appended so far."""

    def __init__(self, ngrams: NgramSearch, halfspace: Halfspace, box: CountBox, text: str) -> None:
        self.automaton, self.halfspace, self.box = ngrams.automaton, halfspace, box
        self.bag, self.repeat = halfspace.allowed.bag, halfspace.allowed.rules.repeat
        self.unknown_words, self.continuations = len(ngrams.unknown_words), ngrams.continuations
        self.own = dict(zip(box.columns.tolist(), box.counts.tolist(), strict=True))
        self.gain, self.size = (float(s.sum()) for s in halfspace.sums(box.columns, box.counts, 0))
        self.margin, self.start = halfspace.margin(self.gain, self.size), ROOT
        words = [word for word in self.bag.tokeniser.words(text) if word not in self.bag.stop_words]
        for word in words[-self.bag.ngram_sizes[-1] :]:
            self.start = self.automaton.after(self.start, word)
        counts = np.arange(max(self.own.values(), default=0) + 5002)
        self._frequencies = self.bag.term_frequency(counts).tolist()

    def greedy(self, most: float, deadline: float) -> list[str] | None:
        """Take the best next word at the true gains, looking one word ahead."""
        self._reset()
        state, gain, size = self.start, self.gain, self.size
        everyone, counts = slice(None), np.zeros(self.bag.width, np.int64)
        counts[self.box.columns] = self.box.counts
        sums = partial(self.halfspace.sums, everyone, counts)
        rises = np.subtract(sums(1), sums(0))
        while self.halfspace.margin(gain, size) < 0 or not (self.path or self.margin >= 0):
            if len(self.path) >= most or clock() > deadline + GRACE:
                return None
            scale = max(size, self.halfspace.least_size)
            unit_gains = rises[0] + norm_multiplier(self.halfspace, scale, scale, scale) * rises[1]
            arrivals, table = self.automaton.gain_bounds(unit_gains, 1)
            # The next word counts for more than the one after, so that no gain is put off for ever.
            move = next(self._moves(state, arrivals, 0.9 * table[1], 1e-12), None)
            if move is None:
                return None
            state, gain, size = self._push(*move, gain, size)
            for column in self.automaton.terms(state):
                after, before = (self._sums(column, self.added[column] + k) for k in (1, 0))
                rises[:, column] = np.subtract(after, before)
        return list(self.path)

    def verify(self, words: int, max_nodes: int, deadline: float) -> Verdict[list[str]]:
        self._deadline, self._best = deadline, -math.inf
        complete, typical = True, float(self.halfspace.terms[2].mean())
        for least, most in self._ranges(words):
            guess = (math.sqrt(self.size) + 0.3 * words * math.sqrt(typical)) ** 2
            self._mu = mu = norm_multiplier(self.halfspace, guess, least, most)
            norm_bound, magnitude = self.halfspace.norm_bound(mu, least, most)
            magnitude += self.halfspace.magnitude(
                self.box.counts, mu, words * len(self.bag.ngram_sizes)
            )
            self._floor, self._most = -norm_bound - SLACK * magnitude, most
            self._caps = np.where(self.automaton.self_overlaps, words, (words + 1) // 2)
            self._caps = self._caps if self.repeat else self._caps.clip(max=1)
            self._unit_gains = self._unit_gains_at(mu, words)
            self._arrivals, self._table = self.automaton.gain_bounds(self._unit_gains, words)
            self._reset()
            self._nodes_left = max_nodes
            if self._depth_first(self.start, self.gain, self.size, words):
                return Verdict(self._best, counterexample=list(self.path))
            complete &= self._nodes_left >= 0
            if clock() > deadline:
                return Verdict(math.nan)
        return Verdict(math.nan, proof=([], []) if complete else None)

    def _ranges(self, words: int) -> list[tuple[float, float]]:
        """Cover the sizes that appending can reach, finely where a secant stands for a root."""
        least = max(self.size * (1 - 1e-9), self.halfspace.size_range()[0])
        if self.bag.power < 2 or self.halfspace.intercept >= 0:
            return [(least, math.inf)]
        per_word = math.sqrt(len(self.bag.ngram_sizes) * self.halfspace.terms[2].max())
        longest = math.sqrt(least) + words * per_word
        pieces = math.ceil(math.log(longest / math.sqrt(least)) / math.log(1.35))
        return list(pairwise(np.geomspace(least, 1.001 * longest**2, pieces + 1).tolist()))

    def _unit_gains_at(self, mu: float, words: int) -> np.ndarray:
        """Return, for each term, the most that its copies gain on average."""
        unit_gains, power = np.full(self.bag.width, -np.inf), self.bag.power
        slopes, weights = self.halfspace.terms[0], mu * self.halfspace.terms[2] * (power > 0)
        columns, counts = self.box[:2]
        before = self.bag.term_frequency(counts)
        for most in range(1, words + 1) if self.bag.tf == LOG else {1, (words + 1) // 2, words}:
            value, after = self._frequencies[most], self.bag.term_frequency(counts + most)
            gains = slopes * (value / most) + weights * (value**power / most)
            growth = weights[columns] * (after**power - before**power)
            gains[columns] = (slopes[columns] * (after - before) + growth) / most
            np.maximum(unit_gains, gains, out=unit_gains, where=self._caps >= most)
        return unit_gains

    def _depth_first(self, state: int, gain: float, size: float, left: int) -> bool:
        if self.path and (margin := self.halfspace.margin(gain, size)) >= 0:
            self._best = margin
            return True
        if left == 0 or size > self._most:
            return False
        need = self._floor - gain - self._mu * size - self._surplus(left)
        if self._table[left, state] < need:
            return False
        for word, child in self._moves(state, self._arrivals, self._table[left - 1], need):
            self._nodes_left = self._nodes_left - 1 if clock() < self._deadline else -1
            if self._nodes_left < 0:
                return False
            if self._depth_first(*self._push(word, child, gain, size), left - 1):
                return True
            self.added.subtract(self.automaton.terms(child))
            self.used[self.path.pop()] -= 1
        return False

    def _surplus(self, left: int) -> float:
        """Return how far more copies of the terms already added gain beyond their unit gains."""
        total, mu = 0.0, self._mu
        for column in dict.fromkeys(chain(*self.emitted[: len(self.path)])):
            copies, each = self.added[column], self._unit_gains[column]
            room = min(left, int(self._caps[column]) - copies)
            if room > 0:
                gain, size = self._sums(column, copies)
                best = 0.0
                for more in range(1, room + 1) if self.bag.tf == LOG else (1, room):
                    further = self._sums(column, copies + more)
                    best = max(best, further[0] - gain + mu * (further[1] - size) - more * each)
                total += best
        return total

    def _moves(
        self, state: int, arrivals: np.ndarray, after: np.ndarray, need: float
    ) -> Iterator[tuple[str, int]]:
        """Yield the words, best first, whose bounds reach `need`, each with its state."""
        automaton = self.automaton
        children, values = [np.zeros(1, np.int64)], [after[:1]]
        for end in (*automaton.suffixes(state), ROOT):
            first, last = automaton.starts[end : end + 2]
            bounds = arrivals[first:last] + after[first:last]
            kept = np.flatnonzero(bounds >= need)
            children.append(first + kept)
            values.append(bounds[kept])
        bounds = np.concatenate(values)
        for child in np.concatenate(children)[np.argsort(-bounds, kind="stable")].tolist():
            word = automaton.words[child]
            if child == ROOT:
                if state != ROOT and after[ROOT] >= need:
                    separators = islice(self._separators(state), 1 if self.repeat else None)
                    yield from ((word, ROOT) for word in separators)
            elif (self.repeat or not self.used[word]) and automaton.after(state, word) == child:
                yield word, child

    def _separators(self, state: int) -> Iterator[str]:
        """Yield the words that neither continue a term from this state, nor start one."""
        if self.unknown_words > self.used[_UNKNOWN_WORD] * (not self.repeat):
            yield _UNKNOWN_WORD
        for word in self.continuations:
            if (self.repeat or not self.used[word]) and self.automaton.after(state, word) == ROOT:
                yield word

    def _reset(self) -> None:
        self.path: list[str] = []
        self.emitted: list[list[int]] = []
        self.added: Counter[int] = Counter()
        self.used: Counter[str] = Counter()

    def _push(self, word: str, state: int, gain: float, size: float) -> tuple[int, float, float]:
        columns = self.automaton.terms(state)
        self.emitted[len(self.path) :] = [columns]
        self.path.append(word)
        self.used[word] += 1
        for column in columns:
            self.added[column] += 1
            old, new = (self._sums(column, self.added[column] - k) for k in (1, 0))
            gain, size = gain + new[0] - old[0], size + new[1] - old[1]
        return state, gain, size

    def _sums(self, column: int, copies: int) -> tuple[float, float]:
        value = self._frequencies[self.own.get(column, 0) + copies]
        power, terms = self.bag.power, self.halfspace.terms
        return terms.item(0, column) * value, terms.item(2, column) * value**power * (power > 0)
