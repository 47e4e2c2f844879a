"""The release gate: fail unless enough rows are proven safe."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from standoff._cli.terminal import at_target
from standoff._core.errors import StandoffError
from standoff._core.figures import counted, in_full

if TYPE_CHECKING:
    from standoff._io.data import Data
    from standoff._result.result import Result


@dataclass(frozen=True)
class Outcome:
    min_safe: float
    strict: bool
    labelled: bool
    safe: int
    rows: int  # the total, with the unread rows and without those at the target
    at_target: int
    unread: int
    uncertified: int  # safe by the solver's word alone; `strict` leaves them out of `safe`
    # For a smoothed model: its statistically safe rows, and whether `safe` counts them.
    statistical: int | None = None
    counts_statistical: bool | None = None

    @property
    def passed(self) -> bool:
        return self.rows > 0 and self.safe / self.rows >= self.min_safe

    def in_words(self) -> str:
        safe = "statistically safe, for the smoothed model" if self.counts_statistical else ""
        verdict = (
            f"Gate {'passed' if self.passed else 'failed'}: {self.safe:,} of {self.rows:,} rows "
            f"are {safe or 'proven safe'}. At least {100 * self.min_safe:.10g}% must be."
        )
        counts = {
            "Left out, since they have the target label already": self.at_target,
            "Counted as not safe, since they were skipped and may be data": self.unread,
            "Counted as not safe, for want of a certificate"
            if self.strict
            else "Counted as safe with no certificate to check (see --strict)": self.uncertified,
        }
        if self.statistical and not self.counts_statistical:
            counts["Counted as not safe, with only a statistical bound (see --statistical)"] = (
                self.statistical
            )
        lines = [f"{what}: {counted(count, 'row')}." for what, count in counts.items() if count]
        if not self.labelled:
            lines.append("With no true labels, a wrong prediction can count as safe.")
        return "\n  ".join([verdict if self.rows else "Gate failed: no row is left.", *lines])


@dataclass(frozen=True)
class Gate:
    budget: float
    min_safe: float
    strict: bool
    no_label: bool
    statistical: bool

    def admit(self, data: "Data", path: str, has_pixel_range: bool) -> None:
        """Refuse, before any work, data on which a pass could mislead."""
        if data.y is None and not self.no_label:
            raise StandoffError(
                f"The gate needs the true labels of {path}, or a wrong prediction could count as "
                "safe. Give --label or --labels; or --no-label, to do without."
            )
        if data.y is not None and self.no_label:
            raise StandoffError(f"{path} has true labels. Drop --no-label.")
        if data.names is not None and not has_pixel_range:
            raise StandoffError(
                "The gate needs the model's range of a pixel, in which the budget is measured. "
                "Give --pixels 0 255, say, or --pixels 0 1."
            )

    def judge(self, result: "Result", model: Any, unread: int) -> Outcome:
        """Check the certificates, and count the safe rows.

        An open, faulty, unfinished, misclassified or `unread` row is not one.
        """
        import standoff

        if not result._limits().allow_a_change(self.budget):
            raise StandoffError(
                f"Nothing can change at --budget {in_full(self.budget)}, so every row would pass. "
                "Raise the budget to the cost of one step, or loosen the threat."
                + "".join(f"\n  {line}" for line in result._limits().in_words(self.budget))
            )
        standoff.check(result, model)
        exempt = at_target(result)
        safe = (result.verdict(self.budget) == "safe") & (result.status != "fault") & ~exempt
        by_votes, is_smoothed = safe & (result.evidence == "statistical"), bool(result.smoothing)
        uncertified = int((safe & ~by_votes & (result.evidence != "certificate")).sum())
        safe &= ~by_votes | self.statistical
        return Outcome(
            self.min_safe,
            self.strict,
            labelled=result.y is not None,
            safe=int(safe.sum()) - uncertified * self.strict,
            rows=int((~exempt).sum()) + unread,
            at_target=int(exempt.sum()),
            unread=unread,
            uncertified=uncertified,
            statistical=int(by_votes.sum()) if is_smoothed else None,
            counts_statistical=self.statistical if is_smoothed else None,
        )


def gate_of(
    budget: float | None, min_safe: str | None, strict: bool, no_label: bool, statistical: bool
) -> Gate | None:
    """Read the options, so that a mistake in them is refused before any work."""
    if min_safe is None:
        if strict:
            raise StandoffError(
                "--strict is for the gate. Add --budget and --min-safe, or run "
                "`standoff check --strict` on the saved result."
            )
        if no_label or statistical:
            name = "--no-label" if no_label else "--statistical"
            raise StandoffError(f"{name} is for the gate. Add --min-safe, or drop it.")
        return None
    if strict and statistical:
        raise StandoffError("--strict counts only certificates, so --statistical would do nothing.")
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
    return Gate(budget, share, strict, no_label, statistical)
