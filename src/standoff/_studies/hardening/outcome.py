"""What `harden` found, and its words for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from standoff._core.errors import listing
from standoff._core.figures import counted, share_up
from standoff._core.inert import inert
from standoff._run.refits.examples import Examples
from standoff._studies.hardening.judge import Accuracy, Figures, Judge
from standoff._studies.hardening.overlap import Overlap

_MOST_CLASSES = 20  # that are listed
_FAR_APART = 0.05
_GRAVE_OVERLAP = 0.25  # half of the rows are then in a pair


@dataclass(frozen=True, eq=False, kw_only=True)
class Hardening:
    """`before` and `after` are on the judge's rows. `after` is never above the model's own."""

    model: Any
    method: str  # empty if nothing helped
    is_copy: bool  # then it is the caller's model, and else a plain refit
    share_apart: float  # of the training rows, on which those two differ
    judge: Judge
    before: Figures
    after: Figures
    kind: str = "validation"  # of the judge's rows
    overlap: Overlap
    max_loss: float
    least_loss: float  # among the models that lost more than that; infinite if none did
    ending: str  # "finished", "time limit" or "interrupted"

    @property
    def rows(self) -> str:
        return counted(len(self.judge.examples), f"{self.kind} row")

    @property
    def _fallback(self) -> str:
        return "a copy of the model" if self.is_copy else "a plain refit"

    def on_test_rows(self, examples: Examples) -> "Hardening":
        """Measure the caller's model and the new one again, on rows that chose nothing."""
        judge = replace(self.judge, examples=examples)
        before, after = judge.measured(judge.trainer.model), judge.measured(self.model)
        return replace(self, judge=judge, before=before, after=after, kind="test")

    def as_json(self) -> dict[str, Any]:
        trainer = self.judge.trainer

        def spelled(figures: Figures) -> dict[str, Any]:
            by_class = {
                str(label): Accuracy(*shares)._asdict()
                for label, shares in zip(trainer.classes, figures.by_class.tolist(), strict=True)
                if not np.isnan(shares[0])
            }
            return {**figures.overall._asdict(), "by_class": by_class}

        return {
            "before": spelled(self.before),
            "after": spelled(self.after),
            "on": self.rows,
            "method": self.method or None,
            "ending": self.ending,
            "overlap": self.overlap.share,
            "warnings": self.warnings(),
            "refits": trainer.refits,
            "note": trainer.seed_note,
        }

    def warnings(self) -> list[str]:
        """Say what the caller must not miss."""
        budget, after, found = self.judge.budget, self.after, []
        if self.ending == "interrupted":
            found.append("harden was interrupted, so this is the best model so far.")
        if not self.method:
            found.append(
                f"Nothing raised robust accuracy at budget {budget:g} for at most "
                f"{100 * self.max_loss:g} points of clean accuracy, so this is {self._fallback}. "
                + self._advice()
            )
        if self.share_apart > _FAR_APART and not (self.is_copy and not self.method):
            found.append(
                f"A plain refit differs from the model on {self.share_apart:.0%} of the training "
                "rows, and harden starts from that. If fit had more arguments, pass fit=."
            )
        if after.faults:
            found.append(
                f"{after.faults:,} of the {self.rows} could not be measured, and count as broken. "
                f"The first: {inert(after.fault)}"
            )
        if not after.proves_any:
            advice = "" if after.faults else "Try a smaller budget."
            found.append(
                f"Nothing was proven: the model is not known to be safe at budget {budget:g} on "
                f"any of the {self.rows}. {after.unproven or advice}"
            )
        return found + [self._overlap_in_words()] * (self.overlap.share >= _GRAVE_OVERLAP)

    def summary(self) -> str:
        trainer, name = self.judge.trainer, self.judge.scoring.name
        lines = [
            f"Hardened by {self.method}." if self.method else f"Nothing helped: {self._fallback}.",
            f"{name.capitalize()} at budget {self.judge.budget:g}, on {self.rows}:",
            *self._table(),
        ]
        if self.after.proves_any and (lost := self.after.by_class[:, 1] == 0).any():
            lines.append(
                f"Nothing was proven for the class {inert(listing(trainer.classes[lost]))}. Try a "
                "smaller budget, or for a rare class the scoring balanced_accuracy."
            )
        lines += [self._overlap_in_words()] * (0 < self.overlap.share < _GRAVE_OVERLAP)
        lines += ["The time limit ended the search."] * (self.ending == "time limit")
        lines.append(f"{counted(trainer.refits, 'refit')}. {trainer.seed_note}".rstrip())
        return "\n".join(lines)

    def _table(self) -> list[str]:
        before, after, classes = self.before, self.after, self.judge.trainer.classes
        present = np.flatnonzero(~np.isnan(after.by_class[:, 0]))
        shown = np.sort(present[np.argsort(after.by_class[present, 1])[:_MOST_CLASSES]])
        rows: list[tuple[str, Any, Any]] = [("all", before.overall, after.overall)]
        rows += [
            (f"class {inert(classes[k])}", before.by_class[k], after.by_class[k]) for k in shown
        ]
        width = 2 + max(len(name) for name, *_ in rows)
        lines = [
            " " * width + "".join(f"{name:>18}" for name in Accuracy._fields),
            " " * width + f"{'before':>10}{'after':>8}" * len(Accuracy._fields),
        ]
        for name, old, new in rows:
            cells = (f"{a:10.1%}{b:8.1%}" for a, b in zip(old, new, strict=True))
            lines.append(f"  {name}".ljust(width) + "".join(cells))
        if hidden := len(present) - len(shown):
            lines.append(f"  and {counted(hidden, 'class', 'classes')} with more rows proven safe")
        return lines

    def _advice(self) -> str:
        if self.ending == "time limit":
            return "The time ran out: try a greater max_seconds."
        if self.least_loss < np.inf:
            return (
                f"Of the models that lost more, the nearest lost {100 * self.least_loss:.1f}. Try "
                "a smaller budget, or a greater max_loss."
            )
        return "Try another budget."

    def _overlap_in_words(self) -> str:
        pairs, rows = self.overlap
        return (
            f"The classes overlap at budget {self.judge.budget:g}: among {rows:,} training rows, "
            f"{counted(pairs, 'pair')} of different classes can be moved to the same point. No "
            f"model is safe on more than {share_up(rows - pairs, rows)} of those rows."
        )
