"""What to plant against one input. A *shape* makes any number of rows; the likeliest come first."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from standoff._run.refits.bounds import Bound
from standoff._run.refits.examples import Examples
from standoff._run.refits.targets import Targets
from standoff._run.refits.trainer import RefitFailed
from standoff._search.task import UNKNOWN
from standoff._studies.leverage import Leverage, linear_scores
from standoff._studies.poisoning.counts import by_counts

Shape = Callable[[int], Examples]

_RIVALS = 2
_REACHES = (3.0, 10.0, 1.0, 40.0, 300.0)  # in spreads of the training rows


class Shapes:
    def __init__(self, targets: Targets) -> None:
        self.targets, self.plot, self.training = targets, targets.plot, targets.plot.training

    def of(self, row: int, bound: Bound) -> Iterator[Shape]:
        place = len(self.training.examples) + row
        if bound.contest is not None and bound.terms is not None:
            yield partial(by_counts, self.plot, place, bound.contest, bound.terms)
        for code in self._labels(row, bound):
            for one in (self._texts if self.training.is_text else self._rows)(row, place, code):
                yield partial(_copies, one)

    def _labels(self, row: int, bound: Bound) -> list[int]:
        """Return the labels worth planting: the target, or else the nearest rivals."""
        targets, allowed = self.targets, self.plot.allowed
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
        return [code for code in order if code not in (own, UNKNOWN)][:_RIVALS]

    def _rows(self, row: int, place: int, code: int) -> Iterator[Examples]:
        point = self.plot.space.values(np.array([place]))
        yield self.plot.rows(point, code, place)
        own = self.targets.code(self.targets.labels[row])
        if self._leverage is None or own in (code, len(self.training.classes)):
            return
        direction = self._leverage.against(point[0], own, code)
        for reach in _REACHES:
            yield self.plot.rows(point + reach * direction, code, place)

    @cached_property
    def _leverage(self) -> Leverage | None:
        scores = linear_scores(
            self.training.trainer.classifier(self.targets.plain), self.plot.subject
        )
        return scores and Leverage.of(scores, self.plot.space, len(self.training.examples))

    def _texts(self, row: int, place: int, code: int) -> Iterator[Examples]:
        """The text itself; then its rare words, which move the most and disturb the least."""
        words = self.plot.words(self.targets.row(row))[0]
        yield self.plot.texts([words], code, place)
        rarest: list[Any] = sorted(self.plot.usable(words), key=self._frequencies.__getitem__)
        for some in (rarest, rarest[: len(rarest) // 2], rarest[: len(rarest) // 5]):
            if some:
                repeats = min(self.plot.length, 30 * len(some))
                yield self.plot.texts([list(islice(cycle(some), repeats))], code, place)

    @cached_property
    def _frequencies(self) -> Counter[str]:
        return Counter(word for words in self.plot.training_words for word in words)


def _copies(one: Examples, count: int) -> Examples:
    return one[np.zeros(count, int)]
