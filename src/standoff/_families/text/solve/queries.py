"""Runs the good-word attack on many texts at once, within each one's query budget and time."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from standoff._core.clock import clock, paced
from standoff._domains.texts import Text, bodies_of, objects
from standoff._domains.words import Tokeniser, WordRules, edited
from standoff._families.text.solve.good_words import Coroutine, Edits, GoodWordAttack, ranked
from standoff._families.text.solve.spelling import COMMON_WORDS
from standoff._search.task import Brackets, Stop, Task

_MOST_CANDIDATES = 3000
_MOST_SAMPLES = 2000
_FIRST_CALL, _LONGEST_CALL = 1 << 14, 1 << 26  # characters
_RANKING_SHARE = 0.5  # of a text's time
_WORD = re.compile(r"\w[\w'-]{0,28}\w|\w")

_Value = TypeVar("_Value")


class Oracle(NamedTuple):
    """Each function takes texts, and the task's row for each."""

    flips: Callable[[np.ndarray, np.ndarray], np.ndarray]
    margins: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # of a flip
    free: bool  # its time does not count against the timeout


def candidates(
    tokeniser: Tokeniser, same: Sequence[str], other: Sequence[str], known: Iterable[str]
) -> list[str]:
    """Rank words by how much oftener they come in texts with another label."""
    own, others = (_document_counts(tokeniser, texts) for texts in (same, other))
    ratio = (min(len(other), _MOST_SAMPLES) + 1) / (min(len(same), _MOST_SAMPLES) + 1)
    odds = {word: (count + 0.5) / (own[word] + 0.5) / ratio for word, count in others.items()}
    telling = sorted(odds, key=lambda word: -odds[word] * others[word] ** 0.25)
    first = [word for word in telling if odds[word] > 1]
    words = [*first[:1500], *COMMON_WORDS, *telling, *known, *(w for w, _ in own.most_common())]
    return [word for word in dict.fromkeys(words) if tokeniser.words(word) == [word]]


def _document_counts(tokeniser: Tokeniser, texts: Sequence[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text in texts[:_MOST_SAMPLES]:
        counts.update(dict.fromkeys(_WORD.findall(tokeniser.prepare(text[:50_000]))).keys())
    return counts


def search(
    task: Task[WordRules],
    oracle: Oracle,
    words: list[str],
    hints: Sequence[list[str]],
    max_queries: np.ndarray,
) -> Brackets:
    """Look for witnesses of rows that have one label. `hints` are words to try first, by row."""
    attacks = [
        GoodWordAttack(body, task.rules, int(queries), task.budget)
        for body, queries in zip(bodies_of(task.rows), max_queries, strict=True)
    ]
    scheduler = _Scheduler(attacks, oracle, task.timeout)
    scheduler.run({row: attacks[row].follow(hint) for row, hint in enumerate(hints) if hint})
    if rest := [row for row, attack in enumerate(attacks) if attack.best is None]:
        random = np.random.default_rng(task.seed)
        probes = {row: attacks[row] for row in rest}
        run = partial(scheduler.run, share=_RANKING_SHARE)
        order = ranked(words, _MOST_CANDIDATES, probes, run, bool(oracle.margins), random)
        scheduler.run({row: attacks[row].shorten(order, bool(oracle.margins)) for row in rest})
    found = task.no_brackets()
    found.witness = task.rows.copy()
    for row, attack in enumerate(attacks):
        if attack.best is not None:
            found.witness[row] = replace(task.rows[row], body=_applied(attack.body, attack.best))
            found.found[row] = True
    found.stop[[attack.left <= 0 for attack in attacks]] = Stop.QUERIES
    found.stop[scheduler.seconds > task.timeout] = Stop.TIME
    found.seconds = scheduler.seconds
    return found


def _applied(body: str, edits: Edits) -> str:
    words = [edit for edit in edits if isinstance(edit, str)]
    return edited(body, words, (edit for edit in edits if not isinstance(edit, str)))


class _Scheduler:
    """Runs one step of every row's coroutine at a time, so that the model gets large batches."""

    def __init__(self, attacks: list[GoodWordAttack], oracle: Oracle, timeout: float) -> None:
        self.attacks, self.oracle, self.timeout = attacks, oracle, timeout
        self.seconds = np.zeros(len(attacks))
        self._room = _LONGEST_CALL if oracle.free or timeout == np.inf else _FIRST_CALL

    def run(
        self, coroutines: dict[int, Coroutine[_Value]], share: float = 1.0
    ) -> dict[int, _Value]:
        """Return what each returns. One that runs out of queries or time returns nothing."""
        results, limit = {}, share * self.timeout
        answers: dict[int, Any] = {row: None for row in coroutines if self.seconds[row] <= limit}
        while answers:
            pending = {}
            for row, answer in answers.items():
                started = clock()
                try:
                    query = coroutines[row].send(answer)
                    if self.attacks[row].left > 0 and self.seconds[row] <= limit:
                        pending[row] = query
                except StopIteration as end:
                    results[row] = end.value
                self.seconds[row] += clock() - started
            answers = {}
            for scored in (False, True):
                candidates = {row: q.candidates for row, q in pending.items() if q.scored == scored}
                answers |= self._answers(candidates, scored, limit)
        return results

    def _answers(
        self, candidates: dict[int, list[Edits]], scored: bool, limit: float
    ) -> dict[int, np.ndarray]:
        """Ask in calls that follow the pace, and pass over a row once its time is up."""
        ask = (self.oracle.margins if scored else None) or self.oracle.flips
        answers: dict[int, list[float]] = {row: [] for row in candidates}
        waiting = deque(
            (row, e) for row in candidates for e in candidates[row][: self.attacks[row].left]
        )
        while waiting:
            bodies, owners, size = [], [], 0
            while waiting and size < self._room:
                row, edits = waiting.popleft()
                if self.seconds[row] <= limit:
                    started = clock()
                    bodies.append(_applied(self.attacks[row].body, edits))
                    owners.append(row)
                    size += len(bodies[-1]) + 1
                    self.seconds[row] += clock() - started
            if not bodies:
                break
            started, values = clock(), ask(objects([*map(Text, bodies)]), np.array(owners))
            for owner, value in zip(owners, values.tolist(), strict=True):
                answers[owner].append(value)
            if not self.oracle.free:
                spent, lengths = clock() - started, np.array([len(body) + 1 for body in bodies])
                np.add.at(self.seconds, owners, spent * lengths / size)
                self._room = min(paced(self._room, size, spent, self.timeout / 10), _LONGEST_CALL)
        for row, given in answers.items():
            self.attacks[row].left -= len(given)
            given += [np.nan if scored else False] * (len(candidates[row]) - len(given))
        return {row: np.array(values) for row, values in answers.items()}
