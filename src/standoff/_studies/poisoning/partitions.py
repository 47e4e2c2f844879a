"""Poisoning points against one input of a `PartitionEnsemble`.

Copies of a row all hash to one partition. So the attack changes the input slightly, until it has
versions for each partition. It then turns members one by one with mislabelled copies of those, the
cheapest first. Trying a member refits that one alone.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import add

import numpy as np
from threadpoolctl import threadpool_limits

from standoff._core.partition_ensemble import NO_VOTE, ballot, part_of, tally
from standoff._core.row_hashes import canonical
from standoff._run.refits.bounds import Targets
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import RefitFailed
from standoff._studies.surrogates import some_rows

_COPIES = (1, 2, 3, 4, 6, 9, 14, 24, 48, 128, 512, 4096)
_NOISES = (1e-4, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0)  # in spreads of the training rows
_COLUMNS_MOVED, _VERSIONS_PER_PARTITION = 4, 4


class PartitionAttack:
    def __init__(self, targets: Targets) -> None:
        self.targets, self.injection, self.model = targets, targets.injection, targets.plain
        self.trainer, self.examples = targets.trainer, self.injection.training.examples
        self.homes = self._homes(self.examples)

    def _homes(self, examples: Examples) -> np.ndarray:
        return self.model._partitions(canonical(self.trainer.given(examples.X)))[0]

    def against(self, row: int, code: int, most: int) -> Examples | None:
        """Return at most `most` rows with the label `code` that turn the vote, or None."""
        model, classes = self.model, self.trainer.classes
        given = self.trainer.given(self.targets.row(row))
        victim, own = model._checked_rows(given), next(model._ballots(given))[0]
        ballots = dict(zip(model.partitions_.tolist(), own.tolist(), strict=True))
        versions, added = self._versions(row, code), dict[int, Examples]()
        with threadpool_limits(1):
            for copies in _COPIES:
                waiting = [home for home in versions if home not in added]
                while True:
                    leader = tally(np.array([*ballots.values()]), len(classes)).argmax()
                    if self.targets.is_flip(row, classes[leader]):
                        return reduce(add, added.values(), self.examples[:0])
                    if sum(map(len, added.values())) + copies > most:
                        return None
                    # A vote from the leader counts twice, and one in an empty partition once.
                    useful = [home for home in waiting if ballots.get(home) == leader]
                    if not useful and copies > 1:
                        useful = [home for home in waiting if home not in ballots]
                    if not useful:
                        break
                    waiting.remove(home := useful[0])
                    some = versions[home]
                    some = some[np.arange(copies if home in ballots else 1) % len(some)]
                    vote = self._vote(home, some, victim)
                    if vote == code or (vote != leader and len(self.injection.allowed) == 1):
                        ballots[home], added[home] = vote, some
        return None

    def _vote(self, home: int, added: Examples, victim: object) -> int | None:
        """Return the vote of one member that is refitted with these rows."""
        index = np.flatnonzero(self.homes == home)
        part = self.examples[index] + added if len(index) else added
        rows = part_of(canonical(self.trainer.given(part.X)), np.arange(len(part)))
        try:
            with self.trainer.guarded("refit a member"):
                member, labels = self.model._member(home, rows, part.y)
                return int(ballot(member, self.trainer.codes(labels), victim)[0])
        except RefitFailed:
            return NO_VOTE

    def _versions(self, row: int, code: int) -> dict[int, Examples]:
        """Return, by partition, the least changed versions of the row that hash there."""
        found: dict[int, Examples] = {}
        wanted = set(self.model.partitions_.tolist())
        count = _VERSIONS_PER_PARTITION * min(self.model.n_partitions, len(self.examples)) + 16
        is_text = self.injection.training.is_text
        for some in (self._texts if is_text else self._rows)(row, code, count):
            homes = self._homes(some)
            for home in sorted(set(homes.tolist()) - found.keys()):
                found[home] = some[homes == home]
            if wanted <= found.keys():
                break
        return found

    def _texts(self, row: int, code: int, count: int) -> Iterator[Examples]:
        """White space at its end changes a text's hash, but not its words."""
        words, place = self.injection.words(self.targets.row(row))[0], len(self.examples) + row
        for start in range(0, 4 * count, count):
            endings = [f"{start + k:b}".replace("0", " ").replace("1", "\t") for k in range(count)]
            yield self.injection.texts([words] * count, code, place, endings)

    def _rows(self, row: int, code: int, count: int) -> Iterator[Examples]:
        """Move a few columns, ever further: integers and categories round small moves away."""
        place, random = len(self.examples) + row, np.random.default_rng(self.trainer.seed)
        point = self.injection.space.values(np.array([place]))
        width = point.shape[1]
        batch = len(some_rows(count, width))
        for noise in np.repeat(_NOISES, min(-(-count // batch), 16)):
            points = np.repeat(point, batch, axis=0)
            columns = random.integers(width, size=(batch, _COLUMNS_MOVED))
            steps = noise * (self._spread + 0.01 * abs(point[0]))[columns]
            points[np.arange(batch)[:, None], columns] += random.normal(0, steps)
            yield self.injection.rows(points, code, place)

    @cached_property
    def _spread(self) -> np.ndarray:
        space = self.injection.space
        spread = space.values(some_rows(len(self.examples), space.width)).std(axis=0)
        return np.where(spread > 0, spread, spread.mean())
