"""The gate's options, and the inputs on which it refuses to decide."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import standoff
from standoff._cli import options
from standoff._core.errors import StandoffError
from standoff._core.figures import in_full

if TYPE_CHECKING:
    from standoff._io.data import Data
    from standoff._result.gate import Gate
    from standoff._result.result import Result

_SWITCHES = "strict", "no_label", "statistical"

max_drop_option = options.option(
    "--max-drop", "SHARE", "Exit 1 if the safe share fell by more than this, such as 2%."
)
gate_options = options.gathered(
    "gating",
    options.option(
        "--min-safe",
        "SHARE",
        "Exit 1 unless this share of the rows is proven safe at the budget, such as 0.95.",
    ),
    options.option("--min-safe-each", "SHARE", "The same for each class, and each group of --by."),
    options.option("--baseline", "RUN", "An earlier result, for --max-drop (default 0)."),
    max_drop_option,
    options.flag("--strict", "For the gate, count only rows whose bound has a certificate."),
    options.flag(
        "--no-label", "For the gate, do without true labels. A wrong prediction can then be safe."
    ),
    options.flag("--statistical", "For the gate, count the statistical bounds of --smooth."),
)


@dataclass(frozen=True)
class Gating:
    gate: "Gate"
    no_label: bool
    baseline: "Result | None"
    baseline_name: str
    max_drop: float

    def admit(self, data: "Data", path: str, has_pixel_range: bool, has_classes: bool) -> None:
        """Refuse, before any work, data on which a pass could mislead."""
        if data.y is None and not self.no_label:
            raise StandoffError(
                f"The gate needs the true labels of {path}, or a wrong prediction could count as "
                "safe. Give --label or --labels; or --no-label, to do without."
            )
        if data.y is not None and self.no_label:
            raise StandoffError(f"{path} has true labels. Drop --no-label.")
        if data.pixels is not None and not has_pixel_range:
            raise StandoffError(
                "The gate needs the model's range of a pixel, in which the budget is measured. "
                "Give --pixels 0 255, say, or --pixels 0 1."
            )
        if self.gate.min_safe_each is not None and not (has_classes or data.groups):
            raise StandoffError(
                "--min-safe-each needs groups, since a regressor with --tolerance has no classes. "
                "Add --by, or use --min-safe."
            )
        if self.baseline is not None:
            self._require_same_rows(self.baseline, data)

    def judged(self, result: "Result", model: Any, unread: int) -> "Result":
        """Check the certificates, and return the result with its gate."""
        gate = replace(self.gate, unread=unread)
        if not result._limits().allow_a_change(gate.budget):
            raise StandoffError(
                f"Nothing can change at --budget {in_full(gate.budget)}, so every row would pass. "
                "Raise the budget to the cost of one step, or loosen the threat."
                + "".join(f"\n  {line}" for line in result._limits().in_words(gate.budget))
            )
        if self.baseline is not None:
            compared = standoff.compare(self.baseline, result, budget=gate.budget)
            if unshared := compared._unshared_columns():
                warnings.warn(f"Against the baseline, {unshared}.", stacklevel=2)
            gate = replace(gate, baseline=compared._shares(gate, self.baseline_name, self.max_drop))
        standoff.check(result, model)
        return replace(result, _gate=gate)

    def _require_same_rows(self, baseline: "Result", data: "Data") -> None:
        from standoff._result.comparison import require_comparable
        from standoff._result.matching import Rows, matched, require_whole
        from standoff._result.naming import checked_ids, row_names
        from standoff._result.same_rows import as_table

        table = as_table(data.X)
        index = row_names(checked_ids(data.ids, None, table.shape[0]), data.X, table.shape[0])
        require_comparable(baseline, self.gate.budget, "baseline")
        require_whole(matched(old := Rows.of(baseline), Rows(table, index, data.y)), old.index)


def gating_of(budget: float | None, given: dict[str, Any]) -> Gating | None:
    """Read the options, so that a mistake in them is refused before any work."""
    from standoff._result.gate import Gate

    path = given.get("baseline")
    options.require("--baseline", path, max_drop=given.get("max_drop"))
    asked = [name for name in ("min_safe", "min_safe_each", "baseline") if name in given]
    if not asked:
        if given["strict"]:
            raise StandoffError(
                "--strict is for the gate. Add --budget and --min-safe, or run "
                "`standoff check --strict` on the saved result."
            )
        for name in (options.spelled(name) for name in _SWITCHES if given[name]):
            raise StandoffError(f"{name} is for the gate. Add --min-safe, or drop it.")
        return None
    if given["strict"] and given["statistical"]:
        raise StandoffError("--strict counts only certificates, so --statistical would do nothing.")
    if budget is None:
        raise StandoffError(
            f"{options.spelled(asked[0])} needs the size of change to be safe from. Add --budget."
        )
    least: Any = {name: share_of(name, given[name]) for name in asked if name != "baseline"}
    return Gating(
        Gate(budget=budget, strict=given["strict"], statistical=given["statistical"], **least),
        given["no_label"],
        max_drop=share_of("max_drop", given.get("max_drop", "0")),
        baseline=None if path is None else standoff.load(path),
        baseline_name=os.path.basename(path or ""),
    )


def share_of(name: str, given: str) -> float:
    try:
        # Shifting the exponent rounds once, so 57% is the same float as 0.57.
        share = float(given.strip().removesuffix("%") + "e-2" * ("%" in given))
    except ValueError:
        share = -1.0
    # A drop of 1 lets anything pass, so its writer meant one point.
    if not 0 <= share <= 1 or (name == "max_drop" and share == 1 and "%" not in given):
        example = "0.02 or 2%" if name == "max_drop" else "0.95 or 95%"
        raise StandoffError(
            f"{options.spelled(name)} is {given!r}, but must be a share from 0 to 1, such as "
            f"{example}."
        )
    return share
