"""The release gate: fail unless enough rows are proven safe."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from standoff._core.errors import StandoffError

if TYPE_CHECKING:
    from standoff._core.result import Result


@dataclass(frozen=True)
class Outcome:
    min_safe: float
    strict: bool
    safe: int
    rows: int

    @property
    def passed(self) -> bool:
        return self.safe / self.rows >= self.min_safe

    def in_words(self) -> str:
        proven = "proven safe" + ", with a certificate that was checked" * self.strict
        return (
            f"Gate {'passed' if self.passed else 'failed'}: {self.safe:,} of {self.rows:,} rows "
            f"are {proven}. At least {100 * self.min_safe:.10g}% must be."
        )


@dataclass(frozen=True)
class Gate:
    budget: float
    min_safe: float
    strict: bool

    def judge(self, result: "Result", model: Any) -> Outcome:
        """Count the safe rows. An open, faulty or misclassified row is not one."""
        import standoff

        safe = result.verdict(self.budget) == "safe"
        if self.strict:
            standoff.check(result, model)
            safe &= result.evidence == "certificate"
        return Outcome(self.min_safe, self.strict, int(safe.sum()), len(safe))


def gate_of(budget: float | None, min_safe: str | None, strict: bool) -> Gate | None:
    """Read the options, so that a mistake in them is refused before any work."""
    if min_safe is None:
        if strict:
            raise StandoffError(
                "--strict is for the gate. Add --budget and --min-safe, or run "
                "`standoff check --strict` on the saved result."
            )
        return None
    if budget is None:
        raise StandoffError("--min-safe needs the size of change to be safe from. Add --budget.")
    number = min_safe.strip().removesuffix("%")
    try:
        # Shifting the exponent rounds once, so 57% is the same float as 0.57.
        share = float(number + "e-2" * ("%" in min_safe))
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        raise StandoffError(
            f"--min-safe is {min_safe!r}, but must be a share from 0 to 1, such as 0.95 or 95%."
        )
    return Gate(budget, share, strict)
