"""The radius search for one row: from verification queries to the best bound there is time for.

Cheap bounds come first: intervals, concave envelopes and CROWN, each at about the largest radius
that it can prove. Then come queries with branch and bound at growing radii, by the iterative
deepening of `_search/radius.py`, up to just short of the witness. Under L0 and for a patch, the
radius grows by one at a time.
"""

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks.bounds.concave_envelope import safe_positions, safe_radius
from standoff._families.networks.bounds.patch_cover import PatchCover
from standoff._families.networks.bounds.region import centre_on
from standoff._families.networks.flat_certificate import BY_ENVELOPES
from standoff._families.networks.flat_network import MOST_NEURONS
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.solve import query
from standoff._families.networks.solve.branch_and_bound import (
    FALSIFIED,
    OVERFLOW,
    PROVEN,
    TIMED_OUT,
    UNDECIDED,
)
from standoff._families.networks.solve.verifiers import Verifier
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.radius import next_radius, next_step
from standoff._search.task import Stop, Task

_LEAST_GAP = 3e-5  # a proof stops short of a witness by this share, which still counts as exact
_REPEATABLE = 1 - 1e-7  # another machine may round a replay of the envelopes another way
_FARTHEST = 1e9  # with no witness and no bounds, the radius grows no further
_FEW_NEURONS = 1000  # up to which a search can hope to split all that it needs of the max pools
_MANY_NEURONS = 20_000
_LONG_SEARCH, _TIGHTENING = 20, 80  # their times, in passes of CROWN


class RadiusSearch:
    """A row's bracket. `lower` always has its proof, or None for one too long to keep."""

    def __init__(
        self,
        verifier: Verifier,
        unsafe: Unsafe,
        task: Task,
        row: int,
        margin: float,
        seconds: float,
    ) -> None:
        self.verifier, self.envelopes, self.task = verifier, verifier.envelopes, task
        verifier.start(unsafe)
        self.margin, self.gap = margin, _LEAST_GAP
        self.deadline, self.stop = clock() + float(seconds), Stop.FINISHED
        self.lower = 1.0 if task.norm in ("l0", "patch") else 0.0
        self.proof: Proof | None = NO_PROOF
        self.upper, self.witness = np.inf, task.rows[row]
        self.region, self.neurons = verifier.region, verifier.neurons
        self.low, self.high = centre_on(self.region, task, row)
        self.last_radius = self.last_bound = self.last_rounding = self.took = (
            0.0  # of the last query
        )
        self.crown_time = 0.0
        self.has_pools = verifier.has_pools
        # The max-pool relaxation proves more in a given time, but cannot close the bracket.
        self.relaxes_pools = self.has_pools and self.neurons > _FEW_NEURONS and seconds < np.inf

    def screen(self) -> None:
        """Try for a quick proof at the budget."""
        assert self.task.budget is not None
        if self.task.norm != "patch" and self.envelopes and not self._is_done():
            self._try_envelopes(self._past_budget())
        if self.task.norm != "patch" and not self._is_done():
            self._try(self._past_budget(), query.ALPHA_CROWN, self._left())

    def run(self) -> None:
        if self.task.norm == "patch":
            self._search_sides()
        elif self.task.norm == "l0":
            self._search_counts()
        else:
            self._search_radii()

    def _search_radii(self) -> None:
        # The proven margin of the row itself, and its rounding, tell how close a proof can get.
        if self._try(0.0, query.INTERVALS, np.inf) != PROVEN and self.neurons <= MOST_NEURONS:
            self._try(0.0, query.CROWN, self._left() / 2)  # intervals inflate rounding errors
        at_row, rounding = self.last_bound, self.last_rounding
        if at_row <= 0:
            self.stop = Stop.DEPTH if at_row + rounding > 100 * self.margin > 0 else self.stop
            return
        self.gap = _LEAST_GAP + min(0.05 * at_row, rounding + 2 * self.margin) / at_row
        if self.neurons > _MANY_NEURONS:
            self._search_without_branching(at_row, query.INTERVALS)
        self._search_by_envelopes()
        if self.task.budget is not None and not self._is_done():
            self._search_at_budget()
        if self.task.budget is not None and self._is_done():
            return
        self._search_without_branching(at_row, query.CROWN)
        if self.lower == 0:
            self._search_without_branching(at_row, query.INTERVALS)
        self.crown_time = self.took
        self._deepen()

    def _search_at_budget(self) -> None:
        """A short search goes first, to tell whether bound tightening will pay."""
        radius = self._past_budget()
        if self.neurons <= _MANY_NEURONS and self.verifier.tightens:
            self._try(radius, query.CROWN, self._left() / 2)
            self.crown_time = self.took
            if self._has_time_to_tighten() and not self._is_done():
                self._try(radius, query.BRANCHING, 1.1 * _LONG_SEARCH * self.crown_time)
        if not self._is_done():
            self._try(radius, self._effort(), 0.9 * self._left())

    def _deepen(self) -> None:
        proven, failed = [(self.lower, max(self.took, 1e-4))], np.inf
        while not self._is_done() and self._left() > proven[-1][1] / 2:
            top = self._top()
            radius = self._next_radius(proven, top, failed)
            if radius <= self.lower * (1 + _LEAST_GAP) + 1e-300 and failed < np.inf:
                if not self.relaxes_pools:
                    return
                self.relaxes_pools, failed = False, np.inf
                continue
            seconds = self._left() * (0.9 if radius == top else 0.7)
            if self._try(radius, self._effort(), seconds) != PROVEN:
                failed = radius
            elif (radius < top or self.upper == np.inf) and self.lower < _FARTHEST:
                proven.append((self.lower, self.took))
            else:
                return
        if not self._is_done():
            self.stop = Stop.TIME

    def _next_radius(self, proven: list[tuple[float, float]], top: float, failed: float) -> float:
        """Given the radii proven and their times, choose one that takes a few times as long."""
        if self._left() == np.inf:
            return top if failed == np.inf else (self.lower + min(top, failed)) / 2
        radius, took = proven[-1]
        wanted = max(min(0.5 * self._left() / took, 12.0), 1.1)
        if len(proven) > 1:
            step = next_step(radius - proven[-2][0], took / proven[-2][1], wanted)
        elif took * 2000 < self._left():
            step = (top - radius) * 0.4
        else:
            step = radius * 0.06 * max(np.log(wanted), 1)
        return next_radius(radius, min(step, (failed - radius) / 3), top)

    def _search_without_branching(self, at_row: float, effort: int) -> None:
        """Find about the radius at which plain bound propagation uses up the row's margin."""
        near, far, tried = self.lower, self._top(), []
        until, by_intervals = clock() + 0.4 * self._left(), effort == query.INTERVALS
        # A large network may have time for only one bound, which had better hold.
        radius = far / (32 if by_intervals else 8 if self.neurons > _MANY_NEURONS // 4 else 2)
        if self.proof and self.proof[0][:1].tolist() == [BY_ENVELOPES]:
            radius = min(1.1 * near, far)
        elif near:
            radius = max(radius, min(2 * near, (near + far) / 2))
        for _ in range(12):
            holds = self._try(radius, effort, self._left() * (0.5 if self.lower else 1)) == PROVEN
            near, far = (self.lower, far) if holds else (near, radius)
            end = until if self.lower and (by_intervals or not holds) else self.deadline
            # Intervals are cheap enough to go on with until there is some bound.
            if near > 0.9 * far or (clock() + self.took > end and (self.lower or not by_intervals)):
                return
            if -np.inf < self.last_bound < at_row:
                tried.append((radius, 1 - self.last_bound / at_row))
                radius = 0.97 * _secant_root(tried, 1.5 if by_intervals else 2.2)
            else:
                radius = 4 * near if holds else far / 16
            if holds and radius < 1.05 * near:
                return
            radius = np.clip(radius, near + (far - near) * 1e-3, near + (far - near) * 0.9)

    def _search_by_envelopes(self) -> None:
        """Find about the largest radius that the envelopes built for it can prove."""
        is_count, until = self.task.norm == "l0", clock() + 0.9 * self._left()
        radius, failed, tried = min(self._top(), self._diameter()) / 5, np.inf, []
        for _ in range(5):
            radius = max(np.rint(radius), self.lower) if is_count else radius
            if not self.envelopes or self._is_done() or radius >= failed:
                return
            if (safe := self._try_envelopes(radius)) in (0, np.inf):
                return
            failed = radius if safe < radius else failed
            tried.append((radius, radius / safe))
            radius = min(0.995 * _secant_root(tried, 1.9), self._top())
            if clock() + self.took > until or radius < 1.01 * (self.lower - is_count):
                return

    def _search_counts(self) -> None:
        self._search_by_envelopes()
        while not self._is_done():
            # With a budget, the answer at the budget comes first.
            at_budget = self.task.budget and self.stop != Stop.TIME
            radius = self._past_budget() if at_budget else self.lower
            seconds = self._left() * (0.7 if radius > self.lower else 1)
            if self._try(radius, query.BRANCHING, seconds) not in (PROVEN, FALSIFIED):
                if radius <= self.lower:
                    break
                self.stop = Stop.TIME

    def _search_sides(self) -> None:
        """For each side in turn, prove windows until they cover every position of the patch."""
        cover, proofs = PatchCover(self.task.rules.image), list[Proof | None]()
        while not self._is_done():
            side, extra = int(self.lower), 1
            if self.envelopes and cover.uncovered(side).any():
                cover.free_window(self.region, self.low, self.high, 0, 0, cover.longest)
                safe = safe_positions(
                    self.envelopes, self.verifier.spec, cover.image, side, self._left()
                )
                cover.add(safe, side)
                proofs.append((np.array([0, 0, side, BY_ENVELOPES], np.int32), np.empty(0)))
            positions = cover.uncovered(side)
            while positions.any():
                top, left = map(int, np.unravel_index(positions.argmax(), positions.shape))
                # A larger window covers several positions at once, and saves work on later sides.
                window = top, left, min(side + extra, cover.longest)
                cover.free_window(self.region, self.low, self.high, *window)
                effort = query.CROWN if extra else query.BRANCHING
                outcome, proof = self._query(np.inf, effort, self._left())
                if outcome == PROVEN:
                    cover.proven.append(window)
                    cover.unmark(positions, side, *window)
                    header = np.array(window, np.int32)
                    proofs.append(proof and (np.append(header, proof[0]), proof[1]))
                    extra += 1
                elif extra and outcome != TIMED_OUT:
                    extra //= 2
                else:
                    return
            self.lower = side + 1.0 if side < cover.longest else np.inf
            parts = [] if any(proof is None for proof in proofs) else zip(*proofs, strict=True)
            self.proof = tuple(map(np.concatenate, parts)) or None  # type: ignore[assignment]

    def _try(self, radius: float, effort: int, seconds: float) -> int:
        """Run a query, and raise `lower` if it is proven."""
        rules, is_count = self.task.rules, self.task.norm == "l0"
        if self.task.norm == "linf" and radius > 0 and rules.integer[rules.movable].all():
            # On a lattice, no new input comes in before the next step.
            scales = rules.scale[rules.movable & ~rules.grouped]
            swaps = self.region.swap_costs[rules.movable & rules.grouped]
            steps = np.append((np.floor(radius * scales) + 1) / scales, swaps[swaps > radius])
            radius = max(radius, steps.min(initial=np.inf) * (1 - 1e-9))
        radius = np.inf if radius >= self._diameter() else radius
        outcome, proof = self._query(radius, effort, seconds)
        if outcome == PROVEN and self.last_radius + is_count > self.lower:
            self.lower, self.proof = self.last_radius + is_count, proof
        return outcome

    def _try_envelopes(self, radius: float) -> float:
        """Raise `lower` by the envelopes for this radius. Return where their bounds reach 0."""
        assert self.envelopes is not None
        started = clock()
        safe = safe_radius(self.envelopes, self.verifier.spec, radius, self._left())
        self.took = clock() - started
        lower = min(radius, safe * _REPEATABLE)
        if (lower := np.floor(lower) + 1 if self.task.norm == "l0" else lower) > self.lower:
            self.lower, self.proof = lower, (np.array([BY_ENVELOPES], np.int32), np.array([radius]))
        return safe

    def _query(self, radius: float, effort: int, seconds: float) -> tuple[int, Proof | None]:
        """Run a query, and keep any counterexample that is nearer than the witness."""
        started = clock()
        is_count = self.task.norm in ("l0", "patch")
        relaxes_pools = self.relaxes_pools if effort >= query.BRANCHING else self.has_pools
        gap = 0.0 if is_count or relaxes_pools or self.task.budget else self.gap
        answer = self.verifier.query(
            float(radius), effort, relaxes_pools, seconds, self.margin, gap
        )
        outcome, self.last_radius, self.last_bound, self.last_rounding, point, proof = answer
        self.took = max(clock() - started, 1e-6)  # it stands still while another thread compiles
        if point is not None:
            size = self.task.rules.sizes(self.region.row[None], point[None])[0]
            if size < self.upper:
                self.upper, self.witness = size, point
        if outcome == UNDECIDED and is_count and relaxes_pools and effort >= query.BRANCHING:
            self.relaxes_pools = False
            return self._query(radius, effort, seconds - self.took)
        if outcome in (TIMED_OUT, OVERFLOW) and is_count:
            self.stop = Stop.TIME if outcome == TIMED_OUT else Stop.FINISHED
        return outcome, proof

    def _effort(self) -> int:
        """Bound tightening pays several times over, if the last search was long."""
        pays = self.took > _LONG_SEARCH * self.crown_time and self._has_time_to_tighten()
        return query.TIGHTENING if pays else query.BRANCHING

    def _has_time_to_tighten(self) -> bool:
        return self.neurons <= _MANY_NEURONS and 0 < _TIGHTENING * self.crown_time < self._left()

    def _top(self) -> float:
        """Return the radius to aim for: just short of the witness, if there is one."""
        if self.upper < np.inf:
            return self.upper * (1 - self.gap)
        return min(self._diameter(), max(16 * self.lower, 1.0))

    def _diameter(self) -> float:
        """Return a radius that takes in every allowed input."""
        row, rules = self.region.row, self.task.rules
        extents = np.maximum(row - self.low, self.high - row) / rules.scale
        if not np.isfinite(extents).all():
            return np.inf
        costs = np.sign(extents) if rules.norm == "l0" else extents
        costs *= np.where(rules.grouped, self.region.swap_costs, 1.0)
        return float(np.linalg.norm(costs, {"l2": 2, "l1": 1, "l0": 1}.get(rules.norm, np.inf)))

    def _past_budget(self) -> float:
        budget = self.task.budget or 0.0
        return np.floor(budget) if self.task.norm == "l0" else budget * (1 + 1e-9) + 1e-300

    def _left(self) -> float:
        return self.deadline - clock()

    def _is_done(self) -> bool:
        budget = np.nan if self.task.budget is None else self.task.budget
        if self.lower >= self.upper * (1 - self.gap) or self.lower > budget or self.upper <= budget:
            return True
        return bool(self.verifier.halt[0])


def _secant_root(tried: list[tuple[float, float]], usual_power: float) -> float:
    """Given radii and the shares of the margin that they used up, guess which uses all of it.

    The share is taken to be a power of the radius, so this is a secant step on the logarithms.
    """
    (before, used_before), (radius, used) = np.log([tried[-2:][0], tried[-1]])
    power = (used - used_before) / (radius - before) if radius != before else usual_power
    return float(np.exp(radius - np.clip(used / np.clip(power, 1, 6), -2, 3)))
