"""Proven and attacked accuracy against the budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._result.units import Unit

BLUE, RED, AMBER, PURPLE = "#1f5fa8", "#b3402e", "#f3d58c", "#7a4aa3"
MARGIN = 1.02  # so that a curve's end, and a budget there, are clear of the frame
_MOST_STEPS = 1000
_FARTHEST = 1e300  # Matplotlib's margins overflow beyond


@dataclass(frozen=True, eq=False)
class Curve:
    """Shares of all rows. Entry `i` holds for every budget from `edges[i]` up to `edges[i + 1]`.

    The last entry holds at the last edge. A step that stands for several takes the least of their
    proven shares and the greatest of their unbroken ones, so the true robust accuracy lies in the
    band at every budget.
    """

    edges: np.ndarray
    certified: np.ndarray
    proven: np.ndarray
    unbroken: np.ndarray
    is_statistical: bool  # `proven` then holds the shares that are statistically safe


@dataclass(frozen=True, eq=False)
class Margins:
    """Per row and sorted: the budgets at which it stops being certified, safe and unbroken."""

    certified: np.ndarray
    proven: np.ndarray
    attacked: np.ndarray
    is_statistical: bool = False

    @classmethod
    def of(
        cls, lower: np.ndarray, upper: np.ndarray, wrong: np.ndarray, certified: np.ndarray
    ) -> "Margins":
        attacked = np.where(wrong, 0.0, upper)
        proven = np.minimum(lower, attacked)
        return cls(np.sort(np.where(certified, proven, 0.0)), np.sort(proven), np.sort(attacked))

    def reach(self, budget: float | None, stopped_at: float | None) -> float:
        """Choose where a curve ends: past the budget, and past all but a few far rows.

        A run that `stopped_at` a budget proves little beyond it, so its curve ends there.
        """
        if stopped_at:
            return min(max(stopped_at, budget or 0.0), _FARTHEST)
        ends = np.concatenate([self.proven, self.attacked])
        ends = ends[np.isfinite(ends) & (ends > 0)]
        last = float(np.quantile(ends, 0.99, method="higher")) if len(ends) else budget or 1.0
        return min(1.1 * max(last, 1.1 * (budget or 0.0)), _FARTHEST)

    def curve(self, reach: float) -> Curve:
        ends = np.sort(np.concatenate([self.certified, self.proven, self.attacked]))
        ends = ends[ends < reach]
        if len(np.unique(ends)) > _MOST_STEPS:
            # Steps are kept short both across and down.
            by_rank = ends[:: 1 + 2 * len(ends) // _MOST_STEPS]
            ends = np.concatenate([by_rank, np.linspace(0, reach, _MOST_STEPS // 2)])
        edges, rows = np.unique([0.0, *ends, reach]), len(self.proven)
        last_of_step = np.append(np.nextafter(edges[1:], 0), reach)
        return Curve(
            edges,
            certified=(rows - np.searchsorted(self.certified, last_of_step, "right")) / rows,
            proven=(rows - np.searchsorted(self.proven, last_of_step, "right")) / rows,
            unbroken=(rows - np.searchsorted(self.attacked, edges, "right")) / rows,
            is_statistical=self.is_statistical,
        )


def draw(ax: Any, curve: Curve, unit: Unit, has_truth: bool, budget: float | None) -> None:
    """Draw a curve on Matplotlib axes, and label its parts for a legend."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    def stairs(shares: np.ndarray, label: str, **style: Any) -> None:
        ax.step(curve.edges, shares, where="post", label=label, **style)

    band = curve.proven, curve.unbroken
    ax.fill_between(curve.edges, *band, step="post", label="open", color=AMBER, linewidth=0)
    # The wider line lies below, so that both show where they meet.
    if curve.is_statistical:
        stairs(curve.unbroken, "not misclassified", color=RED, linewidth=2.6)
        stairs(curve.proven, "statistically safe (smoothed model)", color=PURPLE, linewidth=1.5)
    else:
        stairs(curve.unbroken, "not broken by an attack", color=RED, linewidth=2.6)
        stairs(curve.proven, "proven safe", color=BLUE, linewidth=1.5)
        if (curve.certified != curve.proven).any():
            stairs(curve.certified, "with a certificate", color=BLUE, linewidth=1.2, linestyle=":")
    if budget is not None:
        ax.axvline(budget, color="0.35", linewidth=1, linestyle="--", label="budget")
    ax.set(xlim=(0, MARGIN * curve.edges[-1]), ylim=(-0.01, 1.02), xlabel=f"Budget: {unit.axis}")
    ax.set_ylabel("Accuracy" if has_truth else "Rows that keep their label")
    ticks: Any = "auto" if 0.02 < curve.edges[-1] < 2000 else 4  # long numbers need room
    ax.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=unit.whole))
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
