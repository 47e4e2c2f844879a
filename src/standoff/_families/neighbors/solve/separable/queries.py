"""Verification queries about one input: the candidates within a radius, and a search over them."""

from typing import NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._core.roundoff import DOUBLE
from standoff._core.threat import NORM_ORDERS
from standoff._domains.rules import NORM_CODES
from standoff._families.neighbors.separable import (
    LARGEST,
    MOST_CONSTRAINTS,
    SMALLEST,
    SeparableDistances,
    goals,
)
from standoff._families.neighbors.solve.separable.ballot import new_ballot
from standoff._families.neighbors.solve.separable.cube import CLEARANCE, fits_cube, new_cube
from standoff._families.neighbors.solve.separable.relaxation import SHAPES, new_relaxation
from standoff._families.neighbors.solve.separable.search import verify
from standoff._families.neighbors.solve.separable.state import Search, new_path, new_solutions
from standoff._search.certificates import Proof
from standoff._search.proof_buffer import ProofBuffer
from standoff._search.task import Stop, Task

_MOST_CELLS = 1 << 24  # candidates times features


class Answer(NamedTuple):
    stop: Stop
    radius: float  # the one that was asked or, if a flip turned up, just under that
    work: float = 0.0
    proof: Proof | None = None


class Queries:
    """For a task's one row. Under L0, a radius is the most columns that may change."""

    def __init__(
        self,
        separable: SeparableDistances,
        task: Task,
        distances: np.ndarray,
        buffer: ProofBuffer,
        halt: np.ndarray,
    ) -> None:
        """`distances` are from the row to every training point."""
        self.separable, self.task, self.distances = separable, task, distances
        self._buffer, self._halt, self._deadline = buffer, halt, clock() + task.timeout
        self.upper, self.witness = np.inf, np.zeros(len(separable.gains))
        form, self._box = separable.form, separable.limits(task)
        self._features = form.inputs.features(task.rows)[0]
        self.reach, k = abs(self._box).max(axis=0), form.n_neighbors
        self.edge = np.partition(distances, k - 1)[k - 1] if k else form.radius
        # How far a change of size 1 moves a distance, by Hölder's inequality.
        excess = 1 / form.order - 1 / (NORM_ORDERS[task.norm] or 1.0)
        rates = separable.gains * separable.scale * (self.reach > 0)
        self.lipschitz = np.linalg.norm(rates, 1 / excess if excess > 0 else np.inf)

    def ask(self, proven: float, radius: float, proves: bool, most_work: float) -> Answer:
        """Search between these radii. Without `proves`, look only for a witness."""
        if self._halt[0] or clock() > self._deadline:
            return Answer(Stop.TIME, radius)
        separable, form = self.separable, self.separable.form
        reach, moved = self._moves(radius)
        longest = self.distances.max() + np.linalg.norm(separable.gains * reach, form.order)
        if not longest < LARGEST:
            return Answer(Stop.RANGE, radius)
        spread, error = separable.errors(self.task.rows[0], reach, longest)
        moved += 2 * spread
        edges = self.edge + np.array([-moved, moved]) * (form.n_neighbors > 0)
        points = np.flatnonzero(self.distances <= edges[1] + moved)
        if len(points) * len(reach) > _MOST_CELLS:
            return Answer(Stop.MEMORY, radius)
        points = points[np.argsort(self.distances[points], kind="stable")]
        # The second term is for the sums of a Lagrangian: ours, and the checker's.
        error = 1.01 * error + 16 * (len(reach) + 128) * DOUBLE * max(longest, *edges) ** form.power
        swing = (self.edge + moved) ** form.power - max(self.edge - moved, 0) ** form.power
        taus, buffer, work = np.maximum(edges, 0) ** form.power, self._buffer, 0.0
        proven = max(proven, 1e-13 * radius, SMALLEST)  # bisection toward zero has to end
        for goal in goals(form, self.task):
            search = self._new_search(points, goal, reach, taus, error, swing / radius)
            search = search._replace(proves=proves, proven=proven, radius=radius, proof=buffer)  # type: ignore[attr-defined]
            stop, radius, upper, done, steps, weights = verify(
                search, self._deadline - clock(), most_work
            )
            buffer, work = buffer._replace(step_count=steps, weight_count=weights), work + done  # type: ignore[attr-defined]
            if upper < self.upper:
                self.upper, self.witness = upper, search.witness
            if stop != Stop.FINISHED or radius <= proven:
                return Answer(Stop(stop), radius, work)
        if buffer.step_count > len(buffer.steps) or buffer.weight_count > len(buffer.weights):
            return Answer(Stop.MEMORY, radius, work)
        tree = buffer.steps[: buffer.step_count], buffer.weights[: buffer.weight_count]
        proof = np.concatenate([[len(points)], points, tree[0]], dtype=np.int32), tree[1].copy()
        return Answer(Stop.FINISHED, radius, work, proof if proves else None)

    def _moves(self, radius: float) -> tuple[np.ndarray, float]:
        """Return how far each column, and how far any distance, can move within a radius."""
        gains, order, reach = self.separable.gains, self.separable.form.order, self.reach
        if self.task.norm == "l0":
            moved = np.linalg.norm(np.sort(gains * reach)[-int(radius) :], order)
        else:
            reach = np.minimum(reach, radius * self.separable.scale * (1 + 1e-9))
            moved = min(self.lipschitz * radius, np.linalg.norm(gains * reach, order))
        return reach, float(moved) * (1 + 1e-8)

    def _new_search(
        self,
        points: np.ndarray,
        goal: tuple[float, float],
        reach: np.ndarray,
        taus: np.ndarray,
        error: float,
        rate: float,
    ) -> Search:
        separable, form, task = self.separable, self.separable.form, self.task
        count, width, most = len(points), len(reach), MOST_CONSTRAINTS + 1
        # A witness is rounded to the dtype of the rows, which moves its distances.
        ulps = np.finfo(task.rules.dtype).eps * (separable.sizes(task.rows[0]) + reach)
        cast = np.linalg.norm(separable.gains * ulps * (reach > 0), form.order)
        margin = 1.2 * error + cast * form.power * taus[1] ** (1 - 1 / form.power)
        margin *= 100 if task.cautious else 1
        low, high = separable.ranges(self._box, count)
        centres, path = separable.centres(self._features, points), new_path(count, width)
        ballot = new_ballot(form, task, points, *goal)
        is_cube = fits_cube(separable, task.norm)
        offsets = separable.gains * (centres if is_cube else centres[:0])
        return Search(
            norm=NORM_CODES[task.norm],
            centres=np.ascontiguousarray(centres.T),
            gains=separable.gains,
            scale=separable.scale,
            integer=separable.integer,
            least_tau=taus[0],
            most_tau=taus[1] + (is_cube and form.n_neighbors == 0) * (CLEARANCE - 1) * margin,
            rate=rate,
            error=error,
            margin=margin,
            ballot=ballot,
            low=low,
            high=high,
            members=np.empty(count + 1, np.int64),
            path=path,
            relaxation=new_relaxation(width, SHAPES[form.order], SHAPES[NORM_ORDERS[task.norm]]),
            points=np.empty(most, np.int64),
            sides=np.empty(most, np.int64),
            distances=np.empty(count),
            solutions=new_solutions(width, self.edge**form.power),
            cube=new_cube(is_cube, offsets, separable, self._box, len(path.variables)),
            last_points=np.empty(most, np.int64),
            last_sides=np.empty(most, np.int64),
            last_multipliers=np.empty(most),
            proof=self._buffer,
            witness=np.empty(width),
            upper=self.upper,
            halt=self._halt,
        )
