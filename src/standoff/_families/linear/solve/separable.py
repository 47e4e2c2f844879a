"""Exact brackets for Gaussian naive Bayes, whose scores are a sum of one quadratic a column.

Along a piece, a class's whitened feature is `z = z0 + dz * s`, and adds `-z^2 / 2` to its score.
The model's rounding error is at most `rounding * z^2`. If the pipeline's own moves `z` by up to
`e`, that adds `(1/2 + rounding) (2 |z| e + e^2)`. All three are bounded by quadratics in `s`.
"""

from functools import cached_property

import numpy as np

from standoff._core.clock import clock
from standoff._core.jit import entry
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import struct
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import NORM_CODES, Rules
from standoff._domains.table import batches
from standoff._families.linear.form import GaussianScores, SecondOrderModel
from standoff._families.linear.pieces import Pieces, Ranges
from standoff._families.linear.solve.separable_relaxation import GAP, new_program
from standoff._families.linear.solve.separable_search import MOST_DEPTH, Search, search_row
from standoff._families.linear.solve.taylor import TaylorBound
from standoff._search.certificates import NO_PROOF, ProofRoom
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import PAST_BUDGET, kernel_budget
from standoff._search.task import UNKNOWN, Brackets, Stop, Task

_SAFETY = 1.001  # times the model's rounding error, so that the checker agrees with a proof


class SeparableSolver:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        assert isinstance(form.scores, GaussianScores)
        self.form, self.workers, self.room = form, workers, ProofRoom()
        self.pieces = pieces = Pieces(form, rules)
        self._buffers: PerThread[tuple[ProofBuffer, ProofBuffer]] = PerThread()
        self._units = np.append(rules.scale, 1.0)[pieces.coordinate]
        self._single = form.single or np.float32 in (rules.dtype, form.inputs.dtype)
        ours = 8 * (len(pieces.column) + sum(pieces.means.shape) + 16) * DOUBLE
        rounding = _SAFETY * form.error_factor * form.scores.rounding
        # A witness's numbers are rounded to its dtype, which is one more error in its features.
        moves = ((pieces.direction != 0) & ~pieces.integer)[pieces.term_piece]
        cast = float(np.finfo(rules.dtype).eps) / 2 * moves * abs(pieces.term_slope)
        self._terms = _Terms(
            starts=pieces.term_piece.searchsorted(np.arange(len(pieces.column) + 1)),
            direction=pieces.direction,
            features=pieces.term_feature.astype(np.int64),
            slopes=pieces.term_slope,
            errors=pieces.term_error + cast,
            means=np.ascontiguousarray(pieces.means),
            precisions=pieces.precisions,
            intercepts=form.scores.intercepts,
            intercept_errors=rounding * form.scores.intercept_sizes
            + _SAFETY * form.slack / 2
            + ours * abs(form.scores.intercepts),
            rounding=rounding,
            ours=ours,
        )

    def solve(self, task: Task) -> Brackets:
        found = task.no_brackets()

        def block(rows: slice) -> None:
            part, started = task.part(rows), clock()
            self._solve_block(part, found, rows.start)
            found.seconds[rows] += (clock() - started - found.seconds[rows].sum()) / len(part.rows)
            task.advance(len(part.rows))

        # Blocks are small, so that a hard row leaves no thread idle, and wide rows fit in memory.
        most = min(max(16, len(task.rows) // (8 * self.workers.count)), 256)
        most = min(most, (1 << 20) // len(self.pieces.column))
        self.workers.map(block, self.workers.slices(len(task.rows), most))
        # The second-order bound needs no search. Under L0 it is 1, even for a row on a tie.
        is_short = (found.stop == Stop.TIME) | ((found.lower < 1) & (task.norm == "l0"))
        for rows in batches(np.flatnonzero(is_short), self.pieces.means.size):
            self._raise_to_second_order(task, found, rows)
        return found

    @cached_property
    def _taylor(self) -> TaylorBound:
        return TaylorBound(self.form, self.pieces.rules.with_blanks_fixed())

    def _raise_to_second_order(self, task: Task, found: Brackets, rows: np.ndarray) -> None:
        part = task.part(rows)
        radii, proofs = self._taylor.safe_radii(part)
        overflow = self.pieces.overflow_sizes(self.pieces.ranges(part))
        radii = np.minimum(radii, overflow.clip(max=task.rules.least_fill_cost))
        for at in np.flatnonzero(radii > found.lower[rows]):
            found.lower[rows[at]] = radii[at]
            found.keep_proof(int(rows[at]), proofs[at] if proofs else NO_PROOF, self.room)

    def _solve_block(self, task: Task, found: Brackets, first: int) -> None:
        pieces, ranges, count = self.pieces, self.pieces.ranges(task), len(task.rows)
        scores, errors = np.zeros((2, len(self.form.classes), len(pieces.column), 3))
        offsets, stale = pieces.offsets(task.rows), np.ones(len(pieces.column), bool)
        everything, overflow = self._greatest_sizes(ranges), pieces.overflow_sizes(ranges)
        cutoffs = np.minimum(2 * everything + 1, overflow)
        if task.budget is not None:
            past = np.floor(task.budget) + 1 if task.norm == "l0" else task.budget * PAST_BUDGET
            cutoffs = cutoffs.clip(max=past + 1e-100)
        constraints = 1 if task.target == UNKNOWN else len(self.form.classes) - 1
        blank = new_program(NORM_CODES[task.norm], pieces.starts, pieces.integer, constraints)
        draft, kept = self._buffers.get(lambda: (new_proof_buffer(1), new_proof_buffer(1)))
        shared = self._units, np.empty((MOST_DEPTH, 5)), draft, kept, self.workers.halt
        taken = np.tile(pieces.starts[:-1], (count, 1))
        steps, budget = np.zeros(taken.shape), float(kernel_budget(task.budget))
        # The proof's own flips count rounding in their favour. Where the model may not, a search
        # that counts it against them comes first. Float32 seldom comes near its bound.
        caution = 2.0 if task.cautious else 0.05 if self.form.single else 1.0 * self._single
        passes = [(-caution, 0.4), (1.0, 0.6)] if caution else [(1.0, 1.0)]
        for at in np.flatnonzero(task.labels != task.target).tolist():
            row, started, upper, cutoff = first + at, clock(), np.inf, float(cutoffs[at])
            own = {name: getattr(ranges, name)[at] for name in ("near", "far", "fixed", "rate")}
            offset, error_offset = (values[at % len(values)] for values in offsets)
            _fill_scores(self._terms, stale, ranges.base[at], offset, error_offset, scores, errors)
            if len(offsets[0]) == 1:  # a category's terms are many, and the same for all rows
                stale = pieces.is_number
            for weight, share in passes:
                classes = int(task.labels[at]), int(task.target)
                search = Search(
                    scores, errors, *shared, *classes, weight, budget, share * task.timeout
                )
                program = blank._replace(upper=upper, cutoff=cutoff, **own)  # type: ignore[attr-defined]
                lower, upper, stop, step_count, weight_count = search_row(program, search)
                if weight == passes[0][0] and upper < np.inf:
                    found.found[row] = True
                    taken[at], steps[at] = blank.taken[-1], blank.steps[-1]
                cutoff = min(cutoff, upper if task.norm == "l0" else upper * (1 - GAP))
            if lower > 0:
                proof = kept.steps[:step_count].copy(), kept.weights[:weight_count].copy()
                found.keep_proof(row, proof if step_count else None, self.room)
            if stop == Stop.FINISHED and lower >= overflow[at] * (1 - 2 * GAP):
                stop = Stop.RANGE
            elif lower > 1.5 * everything[at] + 0.5:
                lower = np.inf
            # The rest is room for the checker's own rounding of the costs.
            found.lower[row] = lower if task.norm == "l0" else lower * (1 - 1e-8)
            found.stop[row] = Stop.SINGLE if stop == Stop.FINISHED and self._single else stop
            found.seconds[row] = clock() - started
        rows = slice(first, first + count)
        found.lower[rows][task.labels == task.target] = np.inf
        found.witness[rows] = pieces.points(task, ranges.base, taken, steps)

    def _greatest_sizes(self, ranges: Ranges) -> np.ndarray:
        """Bound the size of any allowed change to each row."""
        fixed = np.ceil(ranges.fixed)  # no less than its root, under L2
        sizes = np.where(ranges.near <= ranges.far, fixed + ranges.rate * ranges.far, 0.0)
        return np.maximum.reduceat(sizes, self.pieces.starts[:-1], axis=1).sum(axis=1)


@struct
class _Terms:
    """See `Pieces`."""

    starts: np.ndarray  # of each piece's terms
    direction: np.ndarray
    features: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray
    means: np.ndarray
    precisions: np.ndarray
    intercepts: np.ndarray
    intercept_errors: np.ndarray
    rounding: float  # the model's, relative
    ours: float


@entry
def _fill_scores(
    t: _Terms,
    stale: np.ndarray,
    base: np.ndarray,
    offset: np.ndarray,
    error_offset: np.ndarray,
    scores: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Work the stale pieces' quadratics out for one row: (class, piece, power of the step)."""
    share = _SAFETY / 2 + t.rounding
    for c in range(len(scores)):
        for piece in range(len(base)):
            if not stale[piece]:
                continue
            score, error = scores[c, piece], errors[c, piece]
            score[0] = score[1] = score[2] = error[0] = error[1] = error[2] = 0.0
            if piece == len(base) - 1:
                score[0], error[0] = t.intercepts[c], t.intercept_errors[c]
            for term in range(t.starts[piece], t.starts[piece + 1]):
                f, slope = t.features[term], t.slopes[term]
                weight = t.precisions[c, f]
                z = (offset[f] + base[piece] * slope - t.means[c, f]) * weight
                dz, de = t.direction[piece] * slope * weight, t.errors[term] * weight
                e = error_offset[f] * weight + abs(base[piece]) * de
                score[0] -= z * z / 2
                score[1] -= z * dz
                score[2] -= dz * dz / 2
                error[0] += (t.rounding + t.ours) * z * z + share * e * (2 * abs(z) + e)
                error[1] += 2 * (t.rounding * z * dz + t.ours * abs(z * dz))
                error[1] += 2 * share * (de * abs(z) + e * (abs(dz) + de))
                error[2] += (t.rounding + t.ours) * dz * dz + share * de * (2 * abs(dz) + de)
