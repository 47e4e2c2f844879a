"""From yes-or-no proofs at single radii to the largest bound that there is time for."""

import time

import numpy as np

from standoff._core.certificates import NO_PROOF, Proof
from standoff._core.task import Stop, Task
from standoff._forms.network.envelope import ROOFED
from standoff._forms.network.goals import Goals
from standoff._forms.network.reach import Reach
from standoff._forms.network.windows import Windows
from standoff._solvers.network.state import Search
from standoff._solvers.network.tree import (
    BRANCHING,
    BREACHED,
    INTERVALS,
    LEMMAS,
    OUT_OF_RANGE,
    PROVEN,
    REFINED,
    STOPPED,
    TUNING,
    decide,
)

_CLOSE = 3e-5  # a proof stops short of a witness by this share, which still counts as exact
_FARTHEST = 1e9  # with no witness and no bounds, the radius grows no further
_REPEATABLE = 1 - 1e-7  # another machine may round a replay of the roofs another way
_MANY_NEURONS = 20_000


class Ladder:
    """One row's bracket. `lower` always has its proof, or None for one too long to keep."""

    def __init__(
        self,
        search: Search,
        reach: Reach | None,
        goals: Goals,
        task: Task,
        row: int,
        margin: float,
        seconds: float,
    ) -> None:
        self.reach = reach
        self.search, self.goals, self.task, self.margin = search, goals, task, margin
        self.deadline, self.stop = time.perf_counter() + float(seconds), Stop.FINISHED
        self.lower = 1.0 if task.norm in ("l0", "patch") else 0.0
        self.proof: Proof | None = NO_PROOF
        self.upper, self.witness = np.inf, task.rows[row]
        self.low, self.high = (side[0] for side in task.box(slice(row, row + 1)))
        region = search.e.region
        region.row[:], region.floor[:], region.ceiling[:] = task.rows[row], self.low, self.high
        search.gains[:] = 0
        self.gap, self.value, self.radius = _CLOSE, 0.0, 0.0
        self.took = self.plain_time = 0.0

    def screen(self) -> None:
        """Try for a quick proof at the budget."""
        assert self.task.budget is not None
        if self.task.norm != "patch" and self.reach and not self._is_done():
            self._try_roofs(self._past_budget())
        if self.task.norm != "patch" and not self._is_done():
            self._try(self._past_budget(), TUNING, self._left())

    def climb(self) -> None:
        if self.task.norm == "patch":
            self._climb_sides()
        elif self.task.norm == "l0":
            self._climb_roofs()
            while not self._is_done():
                # With a budget, the answer at the budget comes first.
                radius = (
                    self._past_budget()
                    if self.task.budget and self.stop != Stop.TIME
                    else self.lower
                )
                if self._try(
                    radius, BRANCHING, self._left() * (0.7 if radius > self.lower else 1)
                ) not in (PROVEN, BREACHED):
                    if radius <= self.lower:
                        break
                    self.stop = Stop.TIME
        else:
            self._climb_radii()

    def _climb_radii(self) -> None:
        at_row = self._start()
        if at_row <= 0:
            return
        if len(self.search.z) > _MANY_NEURONS:
            self._probe(at_row, INTERVALS)
        self._climb_roofs()
        if self.task.budget is not None and not self._is_done():
            self._try(self._past_budget(), self._effort(), 0.85 * self._left())
        if self.task.budget is not None and self._is_done():
            return
        self._probe(at_row, REFINED)
        if self.lower == 0:
            self._probe(at_row, INTERVALS)
        self.plain_time = self.took
        known, ceiling = [(self.lower, max(self.took, 1e-4))], np.inf
        while not self._is_done() and self._left() > known[-1][1] / 2:
            top = self._top()
            radius = self._next_radius(known, top, ceiling)
            if radius <= self.lower * (1 + _CLOSE) + 1e-300 and ceiling < np.inf:
                return
            outcome = self._try(
                radius, self._effort(), self._left() * (0.9 if radius == top else 0.7)
            )
            if (
                outcome == PROVEN
                and (radius < top or self.upper == np.inf)
                and self.lower < _FARTHEST
            ):
                known.append((self.lower, self.took))
            elif outcome == PROVEN:
                return
            else:
                ceiling = radius
        if not self._is_done():
            self.stop = Stop.TIME

    def _start(self) -> float:
        """Return the proven margin of the row itself. Its rounding tells how close a proof gets."""
        self._try(0.0, INTERVALS, np.inf)
        rounding = float(self.search.rounding[0])
        self.gap = _CLOSE + min(0.05, (rounding + 2 * self.margin) / max(self.value, 1e-300))
        return self.value

    def _climb_roofs(self) -> None:
        """Find about the largest radius whose roofs reach as far as itself."""
        is_count, until = self.task.norm == "l0", time.perf_counter() + 0.9 * self._left()
        radius, ceiling, tried = min(self._top(), self._diameter()) / 5, np.inf, []
        for _ in range(5):
            radius = max(np.rint(radius), self.lower) if is_count else radius
            if not self.reach or self._is_done() or radius >= ceiling:
                return
            if (reached := self._try_roofs(radius)) in (0, np.inf):
                return
            ceiling = radius if reached < radius else ceiling
            tried.append((radius, radius / reached))
            radius = min(0.995 * _crossing(tried, 1.9), self._top())
            if time.perf_counter() + self.took > until or radius < 1.01 * (self.lower - is_count):
                return

    def _probe(self, at_row: float, effort: int) -> None:
        """Find about where bounds with no search give out."""
        near, far, tried = self.lower, self._top(), []
        until = time.perf_counter() + 0.4 * self._left()
        # A large network may have time for only one bound, which had better hold.
        is_large = len(self.search.z) > _MANY_NEURONS // 4
        radius = far / (32 if effort == INTERVALS else 8 if is_large else 2)
        if self.proof and self.proof[0][:1].tolist() == [ROOFED]:
            radius = min(1.1 * near, far)
        elif near:
            radius = max(radius, min(2 * near, (near + far) / 2))
        for _ in range(12):
            outcome = self._try(radius, effort, self._left() * (0.5 if self.lower else 1))
            near, far = (self.lower, far) if outcome == PROVEN else (near, radius)
            # Intervals are cheap enough to go on with until there is some bound.
            late = time.perf_counter() + self.took > (
                until if self.lower and (outcome != PROVEN or not effort) else self.deadline
            )
            if near > 0.9 * far or (late and (self.lower or effort != INTERVALS)):
                return
            if -np.inf < self.value < at_row:
                tried.append((radius, 1 - self.value / at_row))
                radius = 0.97 * _crossing(tried, 2.2 if effort else 1.5)
            else:
                radius = 4 * near if outcome == PROVEN else far / 16
            if outcome == PROVEN and radius < 1.05 * near:
                return
            radius = np.clip(radius, near + (far - near) * 1e-3, near + (far - near) * 0.9)

    def _next_radius(self, known: list[tuple[float, float]], top: float, ceiling: float) -> float:
        """Choose a radius that should take a few times as long as the last, if time allows."""
        if self._left() == np.inf:
            return top if ceiling == np.inf else (self.lower + min(top, ceiling)) / 2
        radius, took = known[-1]
        growth = np.log(max(min(0.5 * self._left() / took, 12.0), 1.1))
        if len(known) == 1:
            step = (
                (top - radius) * 0.4
                if took * 2000 < self._left()
                else radius * 0.06 * max(growth, 1)
            )
        else:
            earlier, before = known[-2]
            step = (radius - earlier) * min(growth / max(np.log(took / before), 0.3), 1.5)
        if ceiling < np.inf:
            step = min(step, (ceiling - radius) / 3)
        return top if radius + 1.3 * step >= top else radius + step

    def _climb_sides(self) -> None:
        windows, proofs = Windows(self.task.rules.image), list[Proof | None]()
        while not self._is_done():
            side, extra = int(self.lower), 1
            if self.reach and windows.uncovered(side).any():
                windows.open(self.search.e.region, self.low, self.high, 0, 0, windows.longest)
                windows.add(self.reach.places(self.goals, windows.image, side, self._left()), side)
                proofs.append((np.array([0, 0, side, ROOFED], np.int32), np.empty(0)))
            places = windows.uncovered(side)
            while places.any():
                top, left = map(int, np.unravel_index(places.argmax(), places.shape))
                # A larger window settles several places at once, and saves work on later sides.
                window = top, left, min(side + extra, windows.longest)
                windows.open(self.search.e.region, self.low, self.high, *window)
                outcome, proof = self._decide(np.inf, REFINED if extra else BRANCHING, self._left())
                if outcome == PROVEN:
                    windows.proven.append(window)
                    windows.cover(places, side, *window)
                    proofs.append(
                        proof and (np.append(np.array(window, np.int32), proof[0]), proof[1])
                    )
                    extra += 1
                elif extra and outcome != STOPPED:
                    extra //= 2
                else:
                    return
            self.lower = side + 1.0 if side < windows.longest else np.inf
            parts = [] if any(proof is None for proof in proofs) else zip(*proofs, strict=True)
            self.proof = tuple(map(np.concatenate, parts)) or None  # type: ignore[assignment]

    def _try(self, radius: float, effort: int, seconds: float) -> int:
        rules, counts = self.task.rules, self.task.norm == "l0"
        if self.task.norm == "linf" and radius > 0 and rules.whole[rules.movable].all():
            scales = rules.scale[rules.movable]
            radius = max(radius, ((np.floor(radius * scales) + 1) / scales).min() * (1 - 1e-9))
        outcome, proof = self._decide(
            np.inf if radius >= self._diameter() else radius, effort, seconds
        )
        if outcome == PROVEN and self.radius + counts > self.lower:
            self.lower, self.proof = self.radius + counts, proof
        return outcome

    def _try_roofs(self, radius: float) -> float:
        """Return how far the roofs for this radius reach."""
        assert self.reach is not None
        started, counts = time.perf_counter(), self.task.norm == "l0"
        reached = self.reach.radius(self.goals, radius, self._left())
        self.took = time.perf_counter() - started
        lower = min(radius, reached * _REPEATABLE)
        if (lower := np.floor(lower) + 1 if counts else lower) > self.lower:
            self.lower, self.proof = lower, (np.array([ROOFED], np.int32), np.array([radius]))
        return reached

    def _decide(self, radius: float, effort: int, seconds: float) -> tuple[int, Proof | None]:
        s, started = self.search, time.perf_counter()
        gap = 0.0 if self.task.norm in ("l0", "patch") or self.task.budget else self.gap
        outcome, self.radius, self.value, nearest, steps, weights = decide(
            s, self.goals, float(radius), effort, seconds, self.margin, gap
        )
        self.took = time.perf_counter() - started
        if nearest < np.inf:
            size = self.task.rules.sizes(s.e.region.row[None], s.witness[None])[0]
            if size < self.upper:
                self.upper, self.witness = size, s.witness.copy()
        if outcome in (STOPPED, OUT_OF_RANGE) and self.task.norm in ("l0", "patch"):
            self.stop = Stop.TIME if outcome == STOPPED else Stop.FINISHED
        if outcome != PROVEN or steps > len(s.draft.steps) or weights > len(s.draft.weights):
            return outcome, None
        return outcome, (s.draft.steps[:steps].copy(), s.draft.weights[:weights].copy())

    def _effort(self) -> int:
        """Lemmas cost about twenty plain bounds, and pay once a search takes far longer."""
        is_small = len(self.search.z) <= _MANY_NEURONS // 4
        return LEMMAS if is_small and self.took > 40 * self.plain_time > 0 else BRANCHING

    def _diameter(self) -> float:
        """Return a radius that takes in every allowed input."""
        row, rules = self.search.e.region.row, self.task.rules
        reach = np.maximum(row - self.low, self.high - row) / rules.scale
        if not np.isfinite(reach).all():
            return np.inf
        return float(np.linalg.norm(reach, {"l2": 2, "l1": 1, "l0": 0}.get(rules.norm, np.inf)))

    def _top(self) -> float:
        if self.upper < np.inf:
            return self.upper * (1 - self.gap)
        return min(self._diameter(), max(16 * self.lower, 1.0))

    def _past_budget(self) -> float:
        budget = self.task.budget or 0.0
        return np.floor(budget) if self.task.norm == "l0" else budget * (1 + 1e-9) + 1e-300

    def _left(self) -> float:
        return self.deadline - time.perf_counter()

    def _is_done(self) -> bool:
        budget = np.nan if self.task.budget is None else self.task.budget
        if self.lower >= self.upper * (1 - self.gap) or self.lower > budget or self.upper <= budget:
            return True
        return bool(self.search.halt[0])


def _crossing(tried: list[tuple[float, float]], usual_power: float) -> float:
    """Given radii and the shares of the margin that they used up, guess which uses all of it."""
    (before, used_before), (radius, used) = np.log([tried[-2:][0], tried[-1]])
    power = (used - used_before) / (radius - before) if radius != before else usual_power
    return float(np.exp(radius - np.clip(used / np.clip(power, 1, 6), -2, 3)))
