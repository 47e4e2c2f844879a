"""The answer of `extract`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Extraction:
    """What `extract` made.

    model: the copy, a fitted scikit-learn classifier.
    queries: the rows that the original was given, those that judged the copy too.
    agreement: the share of held-out seed rows on which the two agree. NaN if there were none.
    witnesses, transferred: how many of the copy's witnesses were tried on the original, and how
        many of them flipped it.
    """

    model: Any
    queries: int
    agreement: float
    witnesses: int
    transferred: int
    _method: str
    _held_out: int

    def __repr__(self) -> str:
        last = self.model[-1] if hasattr(self.model, "steps") else self.model
        name = type(last).__name__
        lines = [f"Copied as a {name} in {self.queries:,} queries, by {self._method}"]
        if self._held_out:
            lines.append(f"  agrees on {self.agreement:.1%} of {self._held_out:,} held-out rows")
            lines.append(
                f"  {self.transferred} of its {self.witnesses} witnesses flip the original"
            )
        else:
            lines.append("  not judged: that takes more queries, or more seed rows")
        return "\n".join(lines)
