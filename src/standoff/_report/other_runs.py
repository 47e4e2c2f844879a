"""How a run compares with a second, and what the other runs on its model tested."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from standoff._core.errors import StandoffError
from standoff._report.run import Run, name
from standoff._result import summary
from standoff._result.comparison import Comparison
from standoff._result.extraction import Extraction
from standoff._result.matching import Rows, differences, matched
from standoff._result.poisoning import Poisoning
from standoff._result.result import Result

_ROWS_NAMED = 12


def comparison(run: Run, other: Run) -> dict[str, Any]:
    own, others = run.result, other.result
    if run.unit != other.unit:
        raise StandoffError(
            f"The runs cannot be compared: one measures {own._heading()}, and the other "
            f"{others._heading()}. Measure both under the same threat."
        )
    rules, rows = differences(others, own), (Rows.of(others), Rows.of(own))
    same_with_labels = _agree(*rows)
    same_rows = same_with_labels or _agree(*(each._replace(y=None) for each in rows))
    same_truth = run.has_truth == other.has_truth and (not same_rows or same_with_labels)
    found = {"rules": rules, "same_rows": same_rows, "same_truth": same_truth, "gains": None}
    # To be harder to break row by row is a matter of proofs and witnesses, and a vote has neither.
    if same_rows and same_truth and not rules and not (run.smoothing or other.smoothing):
        moves = Comparison(others, own, None)
        found["gains"] = len(moves.stronger), len(moves.weaker)
        found["weaker"] = [*map(name, moves.weaker[:_ROWS_NAMED])]
    return found


def _agree(first: Rows, second: Rows) -> bool:
    try:
        match = matched(first, second)
    except StandoffError:
        return False
    return len(first.index) == len(match.new) == len(second.index) and not match.differ.any()


class Finding(NamedTuple):
    kind: str  # "evasion", "poisoning" or "extraction"
    words: str


def findings(main: Result, others: list[Any]) -> Iterator[Finding]:
    """Put what each further run on the main one's model found into a line."""
    for other in others:
        if isinstance(other, Extraction):
            yield Finding("extraction", "; ".join(map(str.strip, repr(other).splitlines())))
            continue
        if not isinstance(other, Result):
            raise StandoffError(
                f"also takes what measure, poison and extract return, not a {type(other).__name__}."
            )
        for what, own, theirs in (
            ("", main._origin.model, other._origin.model),
            ("the file ", main._origin.source.model_sha256, other._origin.source.model_sha256),
        ):
            if own and theirs and own != theirs:
                raise StandoffError(
                    f"A report is about one model, but one run is of {what}{own}, and another of "
                    f"{what}{theirs}. To set two models side by side, compare them."
                )
        kind = "poisoning" if isinstance(other, Poisoning) else "evasion"
        unfinished = ". The run is not finished" * bool(len(other._origin.waiting))
        answer = summary.answer(other, other._origin.budget)
        yield Finding(kind, f"Under {other._heading()}. {answer}{unfinished}")
