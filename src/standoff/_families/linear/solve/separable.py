"""Exact brackets for Gaussian naive Bayes, whose scores are a sum of one quadratic a column.

Along a piece, a class's whitened feature is `z = z0 + dz * s`, and adds `-z^2 / 2` to its score.
The model's rounding error is at most `rounding * z^2`. If the pipeline's own moves `z` by up to
`e`, that adds `(1/2 + rounding) (2 |z| e + e^2)`. All three are bounded by quadratics in `s`.
"""

from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.roundoff import DOUBLE
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import NORM_CODES, Rules
from standoff._families.linear.form import GaussianScores, SecondOrderModel
from standoff._families.linear.pieces import Pieces, Ranges
from standoff._families.linear.solve.separable_relaxation import GAP, new_program
from standoff._families.linear.solve.separable_search import MOST_DEPTH, Search, search_row
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.stopping import PAST_BUDGET, kernel_budget
from standoff._search.task import UNKNOWN, Brackets, Stop, Task

_SAFETY = 1.001  # times the model's rounding error, so that the checker agrees with a proof


class SeparableSolver:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        assert isinstance(form.scores, GaussianScores)
        self.form, self.scores, self.workers, self.room = form, form.scores, workers, ProofRoom()
        self.pieces = pieces = Pieces(form, rules)
        self._buffers: PerThread[tuple[ProofBuffer, ProofBuffer]] = PerThread()
        self._units = np.append(rules.scale, 1.0)[pieces.coordinate]
        self._single = form.single or np.float32 in (rules.dtype, form.inputs.dtype)
        self._ours = 8 * (len(pieces.column) + sum(pieces.means.shape) + 16) * DOUBLE
        # A witness's numbers are rounded to its dtype, which is one more error in its features.
        moves = ((pieces.direction != 0) & ~pieces.integer)[pieces.term_piece]
        cast = np.finfo(rules.dtype).eps / 2 * moves * abs(pieces.term_slope)
        self._term_error = pieces.term_error + cast

    def solve(self, task: Task) -> Brackets:
        found = task.no_brackets()

        def block(rows: slice) -> None:
            part, started = task.part(rows), clock()
            self._solve_block(part, found, rows.start)
            found.seconds[rows] += (clock() - started - found.seconds[rows].sum()) / len(part.rows)
            task.advance(len(part.rows))

        most = min(32, (1 << 17) // (len(self.pieces.column) * len(self.form.classes)))
        self.workers.map(block, self.workers.slices(len(task.rows), most))
        return found

    def _solve_block(self, task: Task, found: Brackets, first: int) -> None:
        pieces, ranges, count = self.pieces, self.pieces.ranges(task), len(task.rows)
        scores, errors = self.quadratics(task.rows, ranges.base)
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
            for weight, share in passes:
                classes = int(task.labels[at]), int(task.target)
                search = Search(
                    scores[at], errors[at], *shared, *classes, weight, budget, share * task.timeout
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

    def quadratics(self, rows: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Return the scores and their errors: (2, rows, classes, pieces, powers of the step)."""
        pieces, form, offsets = self.pieces, self.form, self.pieces.offsets(rows)
        table = np.zeros((2, len(rows), len(form.classes), len(pieces.column), 3))
        of_numbers = pieces.is_number[pieces.term_piece]
        # A category's terms are many, and the same for all rows.
        for terms, values in ((of_numbers, base), (~of_numbers, np.ones((1, base.shape[1])))):
            if terms.any():
                self._add_terms(table, np.flatnonzero(terms), values, *offsets)
        model = _SAFETY * form.error_factor * self.scores.rounding
        sizes = self.scores.intercept_sizes * model + self._ours * abs(self.scores.intercepts)
        table[0, :, :, -1, 0] += self.scores.intercepts
        table[1, :, :, -1, 0] += sizes + _SAFETY * form.slack / 2
        return table

    def _add_terms(
        self, table: np.ndarray, terms: np.ndarray, base: np.ndarray, *offsets: np.ndarray
    ) -> None:
        pieces = self.pieces
        piece, feature = pieces.term_piece[terms], pieces.term_feature[terms]
        slope, error, value = (
            pieces.term_slope[terms],
            self._term_error[terms],
            base[:, None, piece],
        )
        weight, (offset, error_offset) = (
            pieces.precisions[:, feature],
            (o[:, None, feature] for o in offsets),
        )
        z = (offset + value * slope - pieces.means[:, feature]) * weight
        dz = pieces.direction[piece] * slope * weight
        e, de = (error_offset + abs(value) * error) * weight, error * weight
        rounding = _SAFETY * self.form.error_factor * self.scores.rounding
        size, size_slope = abs(z), abs(dz)
        squares = _product(z, dz, z, dz)
        ours = _product(size, size_slope, size, size_slope)
        drift = _product(e, de, 2 * size + e, 2 * size_slope + de)
        starts = np.flatnonzero(np.diff(piece, prepend=-1))
        for power in range(3):
            error = rounding * squares[power] + self._ours * ours[power]
            error = error + (_SAFETY / 2 + rounding) * drift[power]
            for side, values in enumerate((-squares[power] / 2, error)):
                summed = (
                    np.add.reduceat(values, starts, axis=-1) if len(starts) < len(piece) else values
                )
                table[side, ..., power][..., piece[starts]] = summed


def _product(a: Any, da: Any, b: Any, db: Any) -> tuple[np.ndarray, ...]:
    """Return the coefficients of `(a + da s) (b + db s)`."""
    return a * b, a * db + da * b, da * db
