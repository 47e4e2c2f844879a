"""Cutting a run into pieces that are short enough to save, or to share out."""

import numpy as np

_QUICK_SECONDS = 2.0


class Pace:
    """Pieces start small and grow until they take about ten seconds. They never shrink.

    Each piece has a cost of its own: a pass over a model's training rows, the wait for the last
    slow row, a black box's round trips. So a long piece still grows while that makes rows cheaper.
    """

    def __init__(self, rows: np.ndarray, first: int, most: int, timeout: float) -> None:
        self.left, self._size, self._most = rows, min(first, most), most
        self._enough = float(np.clip(10 * timeout, 5, 60)) if timeout < np.inf else 10.0
        self._seconds_per_row = np.inf

    def take(self, sharers: int = 1) -> np.ndarray:
        """Return the next rows. Several sharers get small last pieces, to end together."""
        # Below half a second, a piece's own cost would outweigh the wait that it saves.
        last = max(-(-len(self.left) // (2 * sharers)), int(0.5 / self._seconds_per_row))
        size = self._size if sharers == 1 else min(self._size, last)
        taken, self.left = self.left[:size], self.left[size:]
        return taken

    def learn(self, rows: int, seconds: float) -> None:
        if rows < self._size:
            return
        if seconds < self._enough or seconds / rows < 0.9 * self._seconds_per_row:
            self._size = min(self._most, rows * (4 if seconds < _QUICK_SECONDS else 2))
            self._seconds_per_row = max(seconds / rows, 1e-9)
