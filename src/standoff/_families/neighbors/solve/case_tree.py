"""One row's cases: which to open next, how to split them, and what they prove together."""

import heapq
from dataclasses import dataclass, field

import numpy as np

from standoff._core.threat import NORM_ORDERS
from standoff._families.neighbors.cases import LEAF, Swaps, all_swaps, total_size
from standoff._preprocess.jacobian import Jacobian
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.stopping import PAST_BUDGET, kernel_budget
from standoff._search.task import Stop

# Where a tie keeps a case open, whole numbers are tried one by one. This many splits go to that.
_BLIND_SPLITS = 2000


@dataclass(eq=False, slots=True)
class Case:
    tree: "CaseTree" = field(repr=False)
    swaps: Swaps
    bound: float  # what `proof` shows
    proof: Proof | None = NO_PROOF  # None if it was too long to keep
    parent: "Case | None" = None
    column: int = 0
    value: float = 0.0
    children: tuple["Case", ...] = ()
    cautious: bool = False

    def box(self) -> np.ndarray:
        """Return the limits on the change, in the columns' own units."""
        box, case = self.tree.box.copy(), self
        while (parent := case.parent) is not None:
            k = parent.column
            if case is parent.children[0]:
                box[1, k] = min(box[1, k], parent.value)
            else:
                box[0, k] = max(box[0, k], parent.value + 1)
            case = parent
        return box

    def take_bound(self, bound: float, proof: Proof | None) -> None:
        if bound > self.bound:
            self.bound, self.proof = bound, proof


class CaseTree:
    def __init__(
        self,
        row: int,
        jacobian: Jacobian,
        point: np.ndarray,
        reachable: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        budget: float | None,
    ) -> None:
        self.row, self.box, self.witness, self.upper = row, np.stack([low, high]), point, np.inf
        self._norm, self._scale = jacobian.rules.norm, jacobian.scale
        self._whole = jacobian.rules.integer[jacobian.columns]
        self._budget = kernel_budget(budget)
        self.cutoff = np.inf if budget is None else budget * PAST_BUDGET + 1e-100
        self.stop, self._pushes, self._blind_splits = Stop.FINISHED, 0, 0
        self._swaps = all_swaps(jacobian.rules, point, reachable)
        self._waiting = next(self._swaps, None)
        self._roots: list[Case] = []
        self._cases: list[Case] = []  # each after its parent
        self._open: list[tuple[float, int, Case]] = []

    @property
    def count(self) -> int:
        return len(self._cases)

    def take_witness(self, point: np.ndarray, size: float) -> None:
        if size < self.upper:
            self.witness, self.upper = point, size
            self.cutoff = min(self.cutoff, size * (1 - 5e-6))

    def is_done(self) -> bool:
        return (
            self.upper <= self._budget or min(self._least_open(), self._unlisted()) >= self.cutoff
        )

    def next_cases(self, most: int) -> list[Case]:
        """Take the open cases with the least bounds. More swaps wait until nothing else is less."""
        cases: list[Case] = []
        while len(cases) < most and min(self._least_open(), self._unlisted()) < self.cutoff:
            if self._open and self._least_open() <= self._unlisted():
                cases.append(heapq.heappop(self._open)[2])
            elif self._waiting is None or (cases and _is_dearer(self._waiting, cases[-1].swaps)):
                break
            else:
                cases.append(self._new(Case(self, self._waiting, self._unlisted())))
                self._roots.append(cases[-1])
                self._waiting = next(self._swaps, None)
        return cases

    def go_on(
        self,
        case: Case,
        change: np.ndarray | None,
        low: np.ndarray,
        high: np.ndarray,
        stop: int,
        refused: bool,
    ) -> None:
        """Split a case that its solver left under the cutoff, or try it again, or leave it."""
        if case.bound >= self.cutoff * (1 - 5e-5):
            return
        fractions = self._whole * (0.0 if change is None else abs(change - np.rint(change)))
        free = self._whole & (low < high)
        if change is not None and fractions.any():
            column = int((fractions / self._scale).argmax())
            self._split(case, column, np.floor(change[column]))
        elif stop == Stop.TIME or (change is not None and refused and not case.cautious):
            case.cautious |= stop != Stop.TIME
            self._push(case, case.bound)
        elif stop == Stop.MEMORY:
            self.stop = Stop.MEMORY
        elif free.any() and self._blind_splits < _BLIND_SPLITS and self._is_bounded(low, high):
            self._blind_splits += 1
            k = int((free / self._scale).argmax())
            self._split(case, k, low[k] if low[k] >= 0 else min(high[k], 0) - 1)

    def conclusion(self) -> tuple[float, Proof | None]:
        """Return the row's bound and its proof."""
        shown: dict[Case, float] = {}
        for case in reversed(self._cases):
            shown[case] = max(case.bound, min(map(shown.__getitem__, case.children), default=0.0))
        lower = min([self._unlisted(), *(shown[root] for root in self._roots)]) * (1 - 1e-9)
        steps: list[np.ndarray] = [np.empty(0)]
        weights: list[np.ndarray] = [np.empty(0)]
        stack = [r for r in reversed(self._roots) if total_size(self._norm, r.swaps, 0) < lower]
        while stack:
            case = stack.pop()
            if case.bound * (1 - 1e-9) < lower:
                steps.append(np.array([case.column]))
                weights.append(np.array([case.value]))
                stack += reversed(case.children)
            elif case.proof is None:
                return lower, None
            else:
                steps += [np.array([LEAF - len(case.proof[0]), len(case.proof[1])]), case.proof[0]]
                weights.append(case.proof[1])
        return lower, (np.concatenate(steps).astype(np.int32), np.concatenate(weights))

    def _is_bounded(self, low: np.ndarray, high: np.ndarray) -> bool:
        return self.cutoff < np.inf or bool(np.isfinite(high - low).all())

    def _least_open(self) -> float:
        return self._open[0][0] if self._open else np.inf

    def _unlisted(self) -> float:
        return np.inf if self._waiting is None else total_size(self._norm, self._waiting, 0.0)

    def _new(self, case: Case) -> Case:
        self._cases.append(case)
        return case

    def _push(self, case: Case, bound: float) -> None:
        self._pushes += 1
        heapq.heappush(self._open, (bound, -self._pushes, case))

    def _split(self, case: Case, column: int, value: float) -> None:
        case.column, case.value = column, value
        case.children = tuple(self._new(Case(self, case.swaps, 0.0, parent=case)) for _ in "lr")
        for child in case.children:
            least = np.linalg.norm(
                np.clip(0.0, *child.box()) / self._scale, NORM_ORDERS[self._norm]
            )
            child.bound = total_size(self._norm, case.swaps, float(least) * (1 - 1e-12))
            self._push(child, max(case.bound, child.bound))


def _is_dearer(swaps: Swaps, other: Swaps) -> bool:
    return (swaps.cost, len(swaps.moves)) > (other.cost, len(other.moves))
