"""Drawing noisy copies of rows, and counting the base model's votes on them.

Each row has streams of noise of its own, seeded by its values. What is drawn from one depends
neither on the other rows nor on the size of the batches, and no global generator is touched.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from standoff._core.row_hashes import row_hashes
from standoff._run.predictor import Predictor
from standoff._run.smoothing.confidence import FIRST_LOOK
from standoff._search.task import UNKNOWN

if TYPE_CHECKING:
    from standoff._run.smoothing.subject import SmoothedSubject

Stream = Callable[[int], Any]  # returns so many more noisy copies of one row

_CELLS_OF_A_DRAW = 1 << 18  # a module's noise depends on this, so it is the same for every batch
_CELLS_OF_A_BATCH, _CELLS_ON_AN_ACCELERATOR = 1 << 20, 1 << 23  # 6 and 55 images of ImageNet
_MOST_COPIES = 1 << 14  # in either, since each copy may get many scores
_MOST_ROWS = 256  # whose streams and tallies are held at once


class Purpose(IntEnum):
    """Each has its own noise. A bound is valid only on other votes than chose its label."""

    PREDICT = 0
    MEASURE = 1
    CHECK = 2


class Voter(Predictor):
    """A row's own label is the winner of its votes. It is UNKNOWN if any copy is refused."""

    def __init__(self, subject: "SmoothedSubject", classes: np.ndarray | None) -> None:
        super().__init__(subject.plain, classes)
        self.sigma, self.smoothing = subject.sigma, subject.smoothed.smoothing
        is_on_host = getattr(getattr(self.model, "device", None), "type", "cpu") == "cpu"
        cells = [_CELLS_OF_A_DRAW, _CELLS_OF_A_BATCH if is_on_host else _CELLS_ON_AN_ACCELERATOR]
        self._draw, usual = (np.array(cells) // len(self.sigma)).clip(1, _MOST_COPIES).tolist()
        self.batch_size: int = subject.smoothed.batch_size or usual

    def ration(self, most: int, patient: bool) -> None:
        """The search for a refused copy must not be cut short, or other rows would be blamed."""
        super().ration(1 << 62, patient)

    def groups(self, index: np.ndarray) -> list[np.ndarray]:
        """Split rows into groups whose first looks about fill a batch."""
        size = int(np.clip(self.batch_size // FIRST_LOOK, 1, _MOST_ROWS))
        return [index[start : start + size] for start in range(0, len(index), size)]

    def own_labels(self, index: np.ndarray) -> np.ndarray:
        return np.concatenate([index[:0], *(self.winners(rows)[0] for rows in self.groups(index))])

    def winners(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a group's labels as `predict` gives them, their votes, and the runners-up's."""
        tally = self.tally(self.streams(index, Purpose.PREDICT), index, self.smoothing.samples)
        # A function's classes are listed as they turn up, so ties go by their spelling instead.
        order = np.array([*np.argsort([*map(str, self.classes)], kind="stable"), UNKNOWN], int)
        labels = np.where(tally[:, UNKNOWN] > 0, UNKNOWN, order[tally[:, order].argmax(axis=1)])
        ranked = np.sort(np.pad(tally, [(0, 0), (1, 0)]), axis=1)
        return labels, ranked[:, -1], ranked[:, -2]

    def streams(self, index: np.ndarray, purpose: Purpose, seed: int = 0) -> list[Stream]:
        rows = self.space.table.values(index)
        keys = (int.from_bytes(key, "little") for key in row_hashes(rows, 0, rounded=True))
        seeds = (np.random.SeedSequence([int(purpose), k, self.smoothing.seed, seed]) for k in keys)
        return [*map(self._stream, rows, seeds)]

    def tally(self, streams: list[Stream], index: np.ndarray, samples: int) -> np.ndarray:
        """Draw so many more copies of each row, and count its votes for each of the `classes`.

        A last column, which UNKNOWN indexes, counts refused copies. A row with one draws no more.
        """
        tally = np.zeros((len(index), len(self.classes) + 1), np.int64)
        is_refused = np.zeros(len(index), bool)
        for copies, places in self._batches(streams, samples, is_refused):
            codes = self._labels(copies, index[places])
            if new := len(self.classes) + 1 - tally.shape[1]:
                tally = np.insert(tally, [tally.shape[1] - 1] * new, 0, axis=1)
            np.add.at(tally, (places, codes), 1)
            is_refused[places[codes == UNKNOWN]] = True
        return tally

    def refusal(self, row: int) -> str:
        cause = self.failure or self.refusals.get(row, "it returned no label")
        return f"The model refused a noisy copy of this row: {cause}"

    def _batches(
        self, streams: list[Stream], samples: int, is_refused: np.ndarray
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield copies with the place of each one's stream. A batch may span several rows."""
        draws: list[Any] = []
        places: list[np.ndarray] = []
        held = 0
        for place, stream in enumerate(streams):
            for start in range(0, samples, self._draw):
                count = min(self._draw, samples - start)
                if held + count > self.batch_size and draws:
                    yield from self._cut(draws, places)
                    draws, places, held = [], [], 0
                if is_refused[place]:
                    break
                draws.append(stream(count))
                places.append(np.full(count, place))
                held += count
        if draws:
            yield from self._cut(draws, places)

    def _cut(self, draws: list[Any], places: list[np.ndarray]) -> Iterator[tuple[Any, np.ndarray]]:
        copies, owners = self._joined(draws), np.concatenate(places)
        for start in range(0, len(owners), self.batch_size):
            yield copies[start : start + self.batch_size], owners[start : start + self.batch_size]

    def _stream(self, row: np.ndarray, seed: np.random.SeedSequence) -> Stream:
        random = np.random.default_rng(seed)
        return lambda count: row + self.sigma * random.standard_normal((count, len(row)))

    def _joined(self, draws: list[Any]) -> Any:
        return np.concatenate(draws)

    def _labels(self, copies: Any, owners: np.ndarray) -> np.ndarray:
        flags = self.space.width - len(self.sigma)  # of blanks, of which a copy has none
        return self(np.pad(copies, [(0, 0), (0, flags)]) if flags else copies, owners)
