"""What the reading of one data file left out, and which options it had a use for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from standoff._core.errors import listing
from standoff._core.figures import counted


@dataclass(eq=False)
class Account:
    # In words. They are keys, so that a second pass over a table says nothing twice.
    skipped: dict[str, None] = field(default_factory=dict)
    unread: int = 0  # those that may be rows of data, which a gate counts as not safe
    options: set[str] = field(default_factory=set)

    def skip(self, count: int, noun: str, detail: str = "") -> None:
        if count:
            self.skipped[counted(count, noun) + detail] = None

    def skip_named(self, names: Sequence[str], noun: str) -> None:
        self.skip(len(names), noun, f" ({listing(names, 3)})")
