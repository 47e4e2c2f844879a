"""What the size of a change counts, in words."""

from typing import NamedTuple


class Unit(NamedTuple):
    axis: str
    change: str  # with a place for an amount, and one for a plural ending
    whole: bool = True

    def phrase(self, amount: str, limit: str = "") -> str:
        """Say `edit of up to 3 words`, given "3" and "up to"."""
        return self.change.format(f"{limit} {amount}".strip(), "s" * (amount != "1"))


UNITS = {
    "l2": Unit("L2 size of the change", "change of L2 size {}", whole=False),
    "l1": Unit("L1 size of the change", "change of L1 size {}", whole=False),
    "linf": Unit("L-infinity size of the change", "change of L-infinity size {}", whole=False),
    "l0": Unit("columns changed", "change of {} column{}"),
    "patch": Unit("side of the patch, in pixels", "square patch of {} pixel{} a side"),
    "words": Unit("words changed", "edit of {} word{}"),
}
ADDED_ROWS = Unit("training rows added", "addition of {} training row{}")
