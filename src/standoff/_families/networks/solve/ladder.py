"""From yes-or-no proofs at single radii to the largest bound that there is time for."""

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks.bounds.envelope import BY_ROOFS
from standoff._families.networks.bounds.windows import Windows
from standoff._families.networks.solve.cases import BRANCHING, INTERVALS, LEMMAS, REFINED, TUNING
from standoff._families.networks.solve.rungs import CLOSE, Rungs
from standoff._families.networks.solve.tree import BREACHED, PROVEN, STOPPED
from standoff._search.certificates import Proof
from standoff._search.task import Stop

_FARTHEST = 1e9  # with no witness and no bounds, the radius grows no further
_MANY_NEURONS = 20_000


class Ladder(Rungs):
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
            if radius <= self.lower * (1 + CLOSE) + 1e-300 and ceiling < np.inf:
                if not self.by_planes:
                    return
                self.by_planes, ceiling = False, np.inf
                continue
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
        self.gap = CLOSE + min(0.05, (rounding + 2 * self.margin) / max(self.value, 1e-300))
        return self.value

    def _climb_roofs(self) -> None:
        """Find about the largest radius whose roofs reach as far as itself."""
        is_count, until = self.task.norm == "l0", clock() + 0.9 * self._left()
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
            if clock() + self.took > until or radius < 1.01 * (self.lower - is_count):
                return

    def _probe(self, at_row: float, effort: int) -> None:
        """Find about where bounds with no search give out."""
        near, far, tried = self.lower, self._top(), []
        until = clock() + 0.4 * self._left()
        # A large network may have time for only one bound, which had better hold.
        is_large = len(self.search.z) > _MANY_NEURONS // 4
        radius = far / (32 if effort == INTERVALS else 8 if is_large else 2)
        if self.proof and self.proof[0][:1].tolist() == [BY_ROOFS]:
            radius = min(1.1 * near, far)
        elif near:
            radius = max(radius, min(2 * near, (near + far) / 2))
        for _ in range(12):
            outcome = self._try(radius, effort, self._left() * (0.5 if self.lower else 1))
            near, far = (self.lower, far) if outcome == PROVEN else (near, radius)
            # Intervals are cheap enough to go on with until there is some bound.
            late = clock() + self.took > (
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
                proofs.append((np.array([0, 0, side, BY_ROOFS], np.int32), np.empty(0)))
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

    def _effort(self) -> int:
        """Lemmas cost about twenty plain bounds, and pay once a search takes far longer."""
        is_small = len(self.search.z) <= _MANY_NEURONS // 4
        return LEMMAS if is_small and self.took > 40 * self.plain_time > 0 else BRANCHING

    def _top(self) -> float:
        if self.upper < np.inf:
            return self.upper * (1 - self.gap)
        return min(self._diameter(), max(16 * self.lower, 1.0))

    def _past_budget(self) -> float:
        budget = self.task.budget or 0.0
        return np.floor(budget) if self.task.norm == "l0" else budget * (1 + 1e-9) + 1e-300


def _crossing(tried: list[tuple[float, float]], usual_power: float) -> float:
    """Given radii and the shares of the margin that they used up, guess which uses all of it."""
    (before, used_before), (radius, used) = np.log([tried[-2:][0], tried[-1]])
    power = (used - used_before) / (radius - before) if radius != before else usual_power
    return float(np.exp(radius - np.clip(used / np.clip(power, 1, 6), -2, 3)))
