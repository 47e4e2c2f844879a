"""Poisoning points against one input. A candidate makes any number; the likeliest come first.

Against naive Bayes they are the messages at which the bound is greatest. Otherwise they are
mislabelled copies of the input, of its rare words, or of a point of high influence near it.
`partitions.py` has the attack on a `PartitionEnsemble`.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from standoff._run.refits.bounds import Bound, Targets
from standoff._run.refits.examples import Examples
from standoff._run.refits.injection import Injection
from standoff._run.refits.naive_bayes import MultinomialSubproblem
from standoff._run.refits.trainer import RefitFailed
from standoff._search.task import UNKNOWN
from standoff._studies.poisoning.partitions import PartitionAttack
from standoff._studies.surrogates import Influence, linear_scores

Candidate = Callable[[int], Examples]

_MOST_TARGETS = 2
_STEP_SIZES = (3.0, 10.0, 1.0, 40.0, 300.0)  # in spreads of the training rows
_SPLITS = 17


class Candidates:
    def __init__(self, targets: Targets) -> None:
        self.targets, self.injection = targets, targets.injection
        self.training = self.injection.training

    def of(self, row: int, bound: Bound) -> Iterator[Candidate]:
        place = len(self.training.examples) + row
        if bound.subproblem is not None and bound.terms is not None:
            yield partial(_against_bayes, self.injection, place, bound.subproblem, bound.terms)
        for code in self._labels(row, bound):
            for one in (self._texts if self.training.is_text else self._rows)(row, place, code):
                yield partial(_copies, one)

    def _labels(self, row: int, bound: Bound) -> list[int]:
        """Return the labels worth injecting: the target, or else the runners-up."""
        targets, allowed = self.targets, self.injection.allowed
        if len(allowed) == 1:
            return [int(allowed[0])]
        if targets.target is not None:
            return [targets.code(targets.target)]
        try:
            scores = targets.trainer.scores(targets.plain, targets.row(row))[0]
        except RefitFailed:
            scores = np.zeros(len(allowed))
        order = dict.fromkeys([bound.code, *np.argsort(-scores, kind="stable").tolist()])
        own = targets.code(targets.labels[row])
        return [code for code in order if code not in (own, UNKNOWN)][:_MOST_TARGETS]

    def _rows(self, row: int, place: int, code: int) -> Iterator[Examples]:
        point = self.injection.space.values(np.array([place]))
        yield self.injection.rows(point, code, place)
        own = self.targets.code(self.targets.labels[row])
        if self._influence is None or own in (code, len(self.training.classes)):
            return
        direction = self._influence.best_step(point[0], own, code)
        for step in _STEP_SIZES:
            yield self.injection.rows(point + step * direction, code, place)

    def against_partitions(
        self, row: int, bound: Bound
    ) -> Iterator[Callable[[int], Examples | None]]:
        """Yield searches for a whole set of rows. Each takes the most rows that it may use."""
        for code in self._labels(row, bound):
            yield partial(self._partition_attack.against, row, code)

    @cached_property
    def _partition_attack(self) -> PartitionAttack:
        return PartitionAttack(self.targets)

    @cached_property
    def _influence(self) -> Influence | None:
        model = self.training.trainer.classifier(self.targets.plain)
        scores = linear_scores(model, self.injection.subject)
        return scores and Influence.of(scores, self.injection.space, len(self.training.examples))

    def _texts(self, row: int, place: int, code: int) -> Iterator[Examples]:
        """The text itself; then its rare words, which move the most and disturb the least."""
        words = self.injection.words(self.targets.row(row))[0]
        yield self.injection.texts([words], code, place)
        rarest = sorted(self.injection.usable(words), key=self._frequencies.__getitem__)
        for some in (rarest, rarest[: len(rarest) // 2], rarest[: len(rarest) // 5]):
            if some:
                repeats = min(self.injection.length, 30 * len(some))
                yield self.injection.texts([list(islice(cycle(some), repeats))], code, place)

    @cached_property
    def _frequencies(self) -> Counter[str]:
        return Counter(word for words in self.injection.training_words for word in words)


def _copies(one: Examples, count: int) -> Examples:
    return one[np.zeros(count, int)]


def _against_bayes(
    injection: Injection, place: int, subproblem: MultinomialSubproblem, terms: Any, rows: int
) -> Examples:
    """Return this many rows against the one at `place`, whose terms have these names."""
    most, most_others = subproblem.limits
    splits = np.unique(np.linspace(max(rows - most_others, 0), min(rows, most), _SPLITS).round())
    relaxations = {n: subproblem.relax((n, n), (rows - n, rows - n)) for n in map(int, splits)}
    n_target = max(relaxations, key=lambda n: relaxations[n].margin)
    best = relaxations[n_target]
    others = [code for code in subproblem.allowed.tolist() if code != subproblem.target]
    other = subproblem.source if subproblem.source in others or not others else others[0]
    codes = np.where(np.arange(rows) < n_target, subproblem.target, other)
    amounts = _amounts(subproblem, n_target, min(best.spent, n_target * injection.length))
    if injection.training.is_text:
        words = [w for t, n in zip(terms, amounts, strict=True) for w in [t] * int(n)]
        messages = [" ".join(words[k::n_target]).split() for k in range(n_target)]
        _fill(injection, subproblem, set(terms), messages, rows, best.pads)
        return injection.texts(messages, codes, place)
    points = np.zeros((rows, injection.space.width))
    points[:n_target, terms] = _spread_evenly(amounts, subproblem.message.integer, n_target)
    room = np.minimum(injection.rules.high, injection.length).clip(0)
    room[terms] = 0
    points[n_target:] = np.diff(room.cumsum().clip(max=injection.length), prepend=0)
    return injection.rows(points, codes, place)


def _amounts(subproblem: MultinomialSubproblem, n_target: int, total: float) -> np.ndarray:
    """Spend up to `total` on the input's terms, at the dual value that uses it up."""
    message, low, high = subproblem.message, 1e-15, 1e15
    unknown = np.flatnonzero(~message.known)

    def amounts_at(dual: float) -> np.ndarray:
        amounts = subproblem.best_amounts(np.array([dual]), n_target)[0]
        amounts[unknown] *= message.counts[unknown] * np.log1p(1 / subproblem.form.alpha) > dual
        return np.where(message.integer, np.floor(amounts + 0.5), amounts)

    for _ in range(44):
        dual = np.sqrt(low * high)
        low, high = (dual, high) if amounts_at(dual).sum() > total else (low, dual)
    # Terms that are tied at that value share what is left.
    amounts, tied = amounts_at(high), amounts_at(low) - amounts_at(high)
    extra = np.diff(tied.cumsum().clip(max=total - amounts.sum()), prepend=0)
    return amounts + np.where(message.integer, np.floor(extra), extra)


def _spread_evenly(amounts: np.ndarray, integer: np.ndarray, rows: int) -> np.ndarray:
    """Share out the amounts in turn, so that the rows are as even as can be."""
    ends, places = np.cumsum(amounts * integer), np.arange(rows)[:, None]
    dealt = np.diff((np.append(0, ends) + places) // max(rows, 1), axis=1)
    return np.where(integer, dealt, amounts / max(rows, 1) * (1 - 1e-12))


def _fill(
    injection: Injection,
    subproblem: MultinomialSubproblem,
    excluded: set[str],
    messages: list[list[str]],
    rows: int,
    pads: bool,
) -> None:
    """Add the messages that dilute the source. New words are best while its mass is the smaller."""
    masses, others = subproblem.form.masses, rows - len(messages)
    is_smaller = masses[subproblem.source] + others * injection.length < masses[subproblem.target]
    listed = injection.rules.listed
    fillers = (word for word in listed or map(_new_word, count()) if word not in excluded)
    for words in messages if pads and listed is None else ():
        words += islice(fillers, max(injection.length - len(words), 0))
    for _ in range(others):
        if listed is None and subproblem.form.grows and is_smaller:
            messages.append(list(islice(fillers, injection.length)))
        elif len(messages) > rows - others:
            messages.append(messages[-1])
        else:
            some = list(islice(fillers, injection.length))
            binary = (subproblem.message.most <= 1).all()
            messages.append(some if binary else some[:1] * injection.length)


def _new_word(number: int) -> str:
    return "zq" + "".join(chr(ord("a") + int(digit)) for digit in str(number))
