"""Under `only=`: how many rows those columns alone can flip, whatever the cost."""

from typing import NamedTuple

import numpy as np

from standoff._core.figures import counted, share_down, share_up


class FlipShares(NamedTuple):
    flipped: int  # rows with a witness
    unflippable: int  # proven to have none
    open: int  # the rest, among them the faults

    @classmethod
    def of(cls, lower: np.ndarray, upper: np.ndarray) -> "FlipShares":
        flipped, unflippable = int(np.isfinite(upper).sum()), int(np.isinf(lower).sum())
        return cls(flipped, unflippable, len(lower) - flipped - unflippable)

    def in_words(self, columns: list[str], rows: str) -> str:
        """The share that is proven is rounded down, and the other two up."""
        total, names = sum(self), ", ".join(columns[:-1]) + " or " * (len(columns) > 1)
        return (
            f"changing only {names}{columns[-1]} flips {self.flipped:,} of the "
            f"{counted(total, 'row')}{rows} ({share_up(self.flipped, total)}); "
            f"it provably cannot flip {self.unflippable:,} "
            f"({share_down(self.unflippable, total)}), "
            f"and for {self.open:,} ({share_up(self.open, total)}) that is open"
        )
