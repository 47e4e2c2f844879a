"""Edits in place in terms of counts: an integer program for each text.

A variable counts the uses of one *option*: a way to edit a cluster of words, with its cost and the
moves that it makes in the counts. Clusters with the same options form a *group*, whose variables
add up to at most its number of clusters. Appending is one more group.

A cluster has an option for each outcome of its words' replacements, found by the vectoriser's own
analyzer, and the program is then exact. Where that is too many, each of its words is taken `alone`,
which is exact for one edit, and `overlaps.py` relaxes it for more.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress, product
from math import inf, prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.clock import clock
from standoff._domains.edits import Edit, Position
from standoff._domains.texts import Text, as_read
from standoff._families.text.allowed_range import UNLIMITED, AllowedRange
from standoff._families.text.form import Bag, WordEdits
from standoff._families.text.locality import Cluster, Locality
from standoff._families.text.overlaps import Move, Moves, Overlaps, difference

MOST_APPENDED = 1_000  # the longest edit that is bounded, where words may be appended too

# A certificate names variables by number, so these rules for listing them cannot change.
_MOST_COMBINATIONS = 2_000  # of the replacements in a cluster of several words

Option = tuple[int, Moves]  # its cost first
Outcomes = dict[Option, tuple[str, ...]]  # and the words that give each


class Group(NamedTuple):
    options: Sequence[Option]
    capacity: int
    most: int  # uses of any one option


@dataclass(frozen=True, eq=False)
class Program:
    """One text's variables, in the order of their groups. Moves are numbered by `columns`."""

    columns: np.ndarray  # of the vectoriser
    counts: np.ndarray  # the text's own
    capacities: np.ndarray  # by group
    groups: np.ndarray  # this and the next four are by variable
    options: np.ndarray  # its place in its group
    costs: np.ndarray
    high: np.ndarray
    moves: sparse.csr_array  # how often it makes each move, and then each open move
    choices: sparse.csr_array  # the moves that each open move may be

    @cached_property
    def reach(self) -> sparse.csr_array:
        """How often each variable can make each move."""
        sure = self.choices.shape[1]
        if self.choices.shape[0] == 0:
            return self.moves
        return sparse.csr_array(self.moves[:, :sure] + self.moves[:, sure:] @ self.choices)

    @cached_property
    def is_exact(self) -> np.ndarray:
        """Mark the variables that have no open move."""
        return self.moves @ (np.arange(self.moves.shape[1]) >= self.choices.shape[1]) == 0

    @cached_property
    def longest(self) -> int:
        """The most moves that one variable makes."""
        return int(self.moves.sum(axis=1).max(initial=0))


@dataclass(frozen=True, eq=False)
class Effects:
    """What edits can do to one text."""

    text: Text
    alone: Program  # exact for one edit, and for any number unless edits overlap
    relaxed: Program | None  # allows all that any edits can do; it is `alone` where that is exact
    most_edits: int
    # For each group of `alone` but that of appending: its clusters' positions, and their outcomes.
    clusters: list[list[tuple[list[Position], Outcomes]]]

    def program(self, edits: int) -> Program | None:
        """Return the program that a proof about this many edits is of."""
        return self.alone if edits == 1 else self.relaxed

    def spelled(self, uses: Mapping[int, int]) -> tuple[list[Edit], list[int]]:
        """Return the edits that a solution of `alone` stands for, and the options appended."""
        edits, appended, taken = list[Edit](), list[int](), Counter[int]()
        for variable, times in uses.items():
            group, option = int(self.alone.groups[variable]), int(self.alone.options[variable])
            if group == len(self.clusters):
                appended += [option] * times
                continue
            for positions, outcomes in self.clusters[group][taken[group] : taken[group] + times]:
                pairs = zip(positions, [*outcomes.values()][option], strict=True)
                edits += [(position, new) for position, new in pairs if new != position.word]
            taken[group] += times
        return edits, appended


class EffectsOfEdits:
    def __init__(self, form: WordEdits, allowed: AllowedRange) -> None:
        assert allowed.rules.edits is not None
        self.form, self.bag, self.allowed, self.edits = form, form.bag, allowed, allowed.rules.edits
        self._outcomes = lru_cache(_outcomes_kept(self.bag))(self._listed)

    def of(self, text: Text, deadline: float = inf) -> Effects | None:
        """Return None if time runs out."""
        positions = self.edits.positions(text.body)
        replacements = {p.word: self.edits.replacements(p.word) for p in positions}
        every = [text.rest, text.body, *map("".join, replacements.values())]
        locality = Locality(self.bag, has_sigma=any("\u03a3" in each for each in every))
        apart: list[tuple[list[Position], Outcomes]] = []  # clusters that are listed in full
        singly: list[tuple[list[Position], Outcomes]] = []  # the words of the others
        overlapping: list[Cluster] = []
        for run, cluster in _clusters(text, positions, locality):
            combinations = prod(1 + len(replacements[word]) for word in cluster.words)
            in_full = len(run) == 1 or combinations <= _MOST_COMBINATIONS
            parts = [(run, cluster)] if in_full else _words_of(run, cluster, locality)
            overlapping += [cluster] * (not in_full)
            for own, part in parts:
                (apart if in_full else singly).append((own, self._outcomes(part)))
                if clock() > deadline:
                    return None
        counts = Counter(next(self.bag.moves(as_read([text]))))
        groups, clusters = _grouped([*apart, *singly])
        alone = self._program(counts, [*groups, *self._appending])
        relaxed: Program | None = alone
        if overlapping:
            loose = self._relaxed(overlapping, locality, deadline)
            relaxed = self._program(counts, [*_grouped(apart)[0], *loose]) if loose else None
        most = len(positions) + sum(len(g.options) * g.most for g in self._appending)
        return Effects(text, alone, relaxed, min(most, UNLIMITED), clusters)

    @cached_property
    def appendable(self) -> list[str]:
        """The words that may be appended, as they are read, and that count."""
        listed, bag = self.allowed.rules.listed, self.bag
        words = listed if listed is not None else compress(bag.terms, self.allowed.rises.tolist())
        return [word for word in words if bag.column(word)]

    @cached_property
    def _appending(self) -> list[Group]:
        rules = self.allowed.rules
        found = filter(None, map(self.bag.column, self.appendable if rules.append else ()))
        options = [(1, ((2 * column + (sign < 0), 1),)) for column, sign in found]
        return [Group(options, UNLIMITED, UNLIMITED if rules.repeat else 1)] * bool(options)

    @cached_property
    def _overlaps(self) -> Overlaps:
        return Overlaps(self.bag)

    def _listed(self, cluster: Cluster) -> Outcomes:
        """Try every combination of replacements, and keep the first of least cost for an effect."""
        own, (left, *gaps), found = cluster.words, cluster.gaps, dict[Option, tuple[str, ...]]()
        versions = [(word, *self.edits.replacements(word)) for word in own]

        def cost(words: tuple[str, ...]) -> int:
            return sum(map(str.__ne__, words, own))

        tried = [*product(*versions)] if len(own) == 1 else sorted(product(*versions), key=cost)
        texts = (
            (left + word + gaps[0] for word in versions[0])
            if len(own) == 1
            else map(cluster.text, tried)
        )
        outcomes = [*self.bag.moves(texts)]
        firsts = dict(zip(outcomes[::-1], tried[::-1], strict=True))
        for moves in dict.fromkeys(outcomes):
            if change := difference(outcomes[0], moves):
                found.setdefault((cost(firsts[moves]), change), firsts[moves])
        return dict(sorted(found.items()))

    def _relaxed(
        self, clusters: list[Cluster], locality: Locality, deadline: float
    ) -> list[Group] | None:
        groups = []
        for cluster in clusters:
            versions = [[word, *self.edits.replacements(word)] for word in cluster.words]
            if self.bag.vocabulary is None or not (spelled := locality.spelled(cluster, versions)):
                return None
            for listed in self._overlaps.moves(spelled):
                groups.append(Group([(1, moves) for moves in dict.fromkeys(listed) if moves], 1, 1))
                if clock() > deadline:
                    return None
        return groups

    def _program(self, counts: Counter[int], groups: list[Group]) -> Program:
        variables = [(g, k) for g, group in enumerate(groups) for k in range(len(group.options))]
        if self.bag.vocabulary is None:
            variables = self._distinct(counts, groups, variables)
        options = [groups[g].options[k] for g, k in variables]
        opened: dict[Move, int] = {}  # numbered from -1 down
        made = np.array(
            [
                number
                for _, moves in options
                for move, times in moves
                for number in (
                    move if type(move) is int else opened.setdefault(move, ~len(opened)),
                    times,
                )
            ],
            np.int64,
        )
        choices = [[each] if isinstance(each, int) else sorted(each) for each in opened]
        moves, own = made[::2], np.array([*counts], np.int64)
        among = np.array([move for each in choices for move in each], np.int64)
        columns = np.unique(np.concatenate([own, moves[moves >= 0], among]) >> 1)

        def renumbered(moves: np.ndarray) -> np.ndarray:
            sure = 2 * np.searchsorted(columns, moves >> 1) + (moves & 1)
            return np.where(moves >= 0, sure, 2 * len(columns) + ~moves)

        signed = np.bincount(renumbered(own), [*counts.values()], 2 * len(columns))
        group, option = np.array(variables, np.int64).reshape(-1, 2).T.copy()
        lengths, width = [len(moves) for _, moves in options], 2 * len(columns)
        return Program(
            columns=columns,
            counts=(signed[::2] - signed[1::2]).astype(np.int64),
            capacities=np.array([each.capacity for each in groups], np.int64),
            groups=group,
            options=option,
            costs=np.array([cost for cost, _ in options], np.int64),
            high=np.array([each.most for each in groups], np.int64)[group],
            moves=_matrix(made[1::2], renumbered(moves), lengths, width + len(opened)),
            choices=_matrix(np.ones_like(among), renumbered(among), [*map(len, choices)], width),
        )

    def _distinct(
        self, counts: Counter[int], groups: list[Group], variables: list[tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Of a group's options that are interchangeable, keep as many as it has clusters.

        Most typos hash to a bucket that the model has never seen. Two such buckets are
        interchangeable if no other option, and no term of the text, is in either.
        """
        options = [groups[g].options[k] for g, k in variables]
        made = [move for _, moves in options for move, _ in moves if isinstance(move, int)]
        uses = Counter(move >> 1 for move in [*counts, *made])
        private = {column for column, times in uses.items() if times == 1}
        private = {column for column in private if self.form.is_like_most[column]}
        seen, kept = Counter[object](), []
        for (g, k), (cost, moves) in zip(variables, options, strict=True):
            shape = sorted(
                (~(move & 1) if move >> 1 in private else move, times)
                for move, times in moves
                if isinstance(move, int)
            )
            seen[key := (g, cost, *shape)] += 1
            kept += [(g, k)] * (seen[key] <= groups[g].capacity)
        return kept


def _outcomes_kept(bag: Bag) -> int:
    """A word's typos have some ten outcomes in a vocabulary of words, and otherwise hundreds."""
    return 128 if bag.analyzer != "word" else 1024 if bag.vocabulary is None else 32_768


def _clusters(
    text: Text, positions: list[Position], locality: Locality
) -> Iterator[tuple[list[Position], Cluster]]:
    ends = [0, *(position.end for position in positions)]
    starts = [*(position.start for position in positions), len(text.body)]
    gaps = [text.body[end:start] for end, start in zip(ends, starts, strict=True)]
    gaps[0], first = text.rest + gaps[0], 0
    for last in range(1, len(gaps)):
        if last == len(positions) or locality.insulates(gaps[last]):
            run, (left, right) = positions[first:last], locality.trimmed(gaps[first], gaps[last])
            words = tuple(position.word for position in run)
            yield run, Cluster(words, (left, *gaps[first + 1 : last], right))
            first = last


def _words_of(
    run: list[Position], cluster: Cluster, locality: Locality
) -> Iterator[tuple[list[Position], Cluster]]:
    """Yield each word of a cluster as one by itself, with its neighbours as they stand."""
    whole, offset = cluster.text(cluster.words), len(cluster.gaps[0]) - run[0].start
    for position in run:
        sides = locality.trimmed(whole[: offset + position.start], whole[offset + position.end :])
        yield [position], Cluster((position.word,), sides)


def _grouped(
    clusters: list[tuple[list[Position], Outcomes]],
) -> tuple[list[Group], list[list[tuple[list[Position], Outcomes]]]]:
    """Gather the clusters that have the same options, where each of those costs 1."""
    alike: dict[tuple[tuple[Option, ...], int], list[tuple[list[Position], Outcomes]]] = {}
    for run, outcomes in clusters:
        if options := tuple(outcomes):
            alike.setdefault((options, -1 if options[-1][0] == 1 else run[0].start), []).append(
                (run, outcomes)
            )
    groups = [Group(options, len(each), len(each)) for (options, _), each in alike.items()]
    return groups, [*alike.values()]


def _matrix(
    values: np.ndarray, places: np.ndarray, lengths: list[int], width: int
) -> sparse.csr_array:
    starts = np.append(0, np.cumsum(lengths, dtype=np.int64))
    return sparse.csr_array((values.copy(), places, starts), (len(lengths), width))
