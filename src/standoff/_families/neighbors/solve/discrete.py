"""Integers and categories: a best-first branch and bound over a solver that knows only boxes.

The roots are the ways to swap categories (see `../discrete.py`). Each subproblem is bounded by its
continuous relaxation, and split on a column where that solution is a fraction (Land and Doig,
1960). All rows advance together, so that the inner solver and the model each see large batches.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from standoff._core.clock import clock
from standoff._core.threat import NORM_ORDERS
from standoff._families.neighbors.discrete import Swaps, all_swaps, norm_left, swapped, total_norm
from standoff._families.neighbors.form import LEAF
from standoff._preprocess.jacobian import Boxes, Jacobian
from standoff._search.certificates import NO_PROOF, Proof, ProofRoom
from standoff._search.stopping import PAST_BUDGET, kernel_budget
from standoff._search.task import Brackets, Stop, Task

MOST_SUBPROBLEMS = 1 << 19  # for all the rows that advance together; about 300 MB
_ROWS_TOGETHER = 128
_CELLS_PER_ROUND = 1 << 21
# A fractional solution is tried at these multiples, rounded. The later ones only for a first flip.
_MULTIPLES, _USUAL_MULTIPLES = np.array([1.0, 1.04, 1.01, 1.1, 1.2, 1.4, 2.0]), 2
# Where a tie keeps a subproblem open, integers are tried one by one. This many splits go to that.
_BLIND_SPLITS = 2000
_MOST_FRACTIONS = 48  # of a solution. Past them, as in an image, a split gains next to nothing.

# From a task, boxes, cutoffs and timeouts to brackets whose witnesses are perturbations.
BoxSolver = Callable[[Task, Boxes, np.ndarray, np.ndarray], Brackets]


def solve_discrete(solve: BoxSolver, jacobian: Jacobian, room: ProofRoom, task: Task) -> Brackets:
    found = task.no_brackets()
    for start in range(0, len(task.rows), _ROWS_TOGETHER):
        rows = np.arange(start, min(start + _ROWS_TOGETHER, len(task.rows)))
        _Rounds(solve, jacobian, room, task, found).run(rows)
    return found


@dataclass(eq=False, slots=True)
class _Subproblem:
    """Some swaps of category, and a box on the numbers."""

    tree: "_Tree" = field(repr=False)
    swaps: Swaps
    bound: float  # what `proof` shows
    proof: Proof | None = NO_PROOF  # None if it was too long to keep
    parent: "_Subproblem | None" = None
    column: int = 0  # it is split into `d[column] <= value` and `d[column] > value`
    value: float = 0.0
    children: tuple["_Subproblem", ...] = ()
    cautious: bool = False

    def box(self) -> np.ndarray:
        """Return the limits on the perturbation, in the columns' own units."""
        box, node = self.tree.box.copy(), self
        while (parent := node.parent) is not None:
            k = parent.column
            if node is parent.children[0]:
                box[1, k] = min(box[1, k], parent.value)
            else:
                box[0, k] = max(box[0, k], parent.value + 1)
            node = parent
        return box


class _Tree:
    """One row's subproblems: which to solve next, how to split them, and what they prove."""

    def __init__(
        self, row: int, jacobian: Jacobian, task: Task, high: np.ndarray, box: np.ndarray
    ) -> None:
        self.row, self.box, self.witness, self.upper = row, box, task.rows[row], np.inf
        self._norm, self._scale, self._rules = task.norm, jacobian.scale, task.rules
        self._most_fractions = _MOST_FRACTIONS if task.timeout < np.inf else np.inf
        self._integer = jacobian.rules.integer[jacobian.columns]
        self._budget = kernel_budget(task.budget)
        self.cutoff = np.inf if task.budget is None else task.budget * PAST_BUDGET + 1e-100
        self.stop, self._pushes, self._blind_splits = Stop.FINISHED, 0, 0
        self._swaps = all_swaps(jacobian.rules, task.rows[row], high)
        self._waiting = next(self._swaps, None)
        self.nodes: list[_Subproblem] = []  # each after its parent
        self._open: list[tuple[float, int, _Subproblem]] = []

    def take_witness(self, point: np.ndarray, size: float) -> None:
        if size < self.upper:
            self.witness, self.upper = point, size
            before = self._rules.lattice_sizes(size * (1 - 1e-9))[0]
            self.cutoff = min(self.cutoff, size * (1 - 5e-6), before + 1e-4 * size)

    def is_done(self) -> bool:
        least = min(self._least_open(), self._least_unlisted())
        return self.upper <= self._budget or least >= self.cutoff

    def take_open(self, most: int) -> list[_Subproblem]:
        """Take the subproblems with the least bounds. More swaps wait until nothing is less."""
        nodes: list[_Subproblem] = []
        while len(nodes) < most and min(self._least_open(), self._least_unlisted()) < self.cutoff:
            if self._open and self._least_open() <= self._least_unlisted():
                nodes.append(heapq.heappop(self._open)[2])
            elif self._waiting is None or (nodes and _is_dearer(self._waiting, nodes[-1].swaps)):
                break
            else:
                nodes.append(_Subproblem(self, self._waiting, self._least_unlisted()))
                self.nodes.append(nodes[-1])
                self._waiting = next(self._swaps, None)
        return nodes

    def branch(
        self, node: _Subproblem, delta: np.ndarray | None, box: np.ndarray, stop: int, refused: bool
    ) -> None:
        """Split a subproblem that was left under the cutoff, or try it again, or leave it."""
        if node.bound >= self.cutoff * (1 - 5e-5):
            return
        fractions = self._integer * (0.0 if delta is None else abs(delta - np.rint(delta)))
        low, high = box
        free = self._integer & (low < high)
        if self.upper < np.inf and np.count_nonzero(fractions) > self._most_fractions:
            self.stop = Stop.FRACTIONS
        elif delta is not None and fractions.any():
            column = int((fractions / self._scale).argmax())
            self._split(node, column, np.floor(delta[column]))
        elif stop == Stop.TIME or (delta is not None and refused and not node.cautious):
            node.cautious |= stop != Stop.TIME
            self._push(node, node.bound)
        elif stop == Stop.MEMORY:
            self.stop = Stop.MEMORY
        elif free.any() and self._blind_splits < _BLIND_SPLITS and self._is_bounded(box):
            self._blind_splits += 1
            k = int((free / self._scale).argmax())
            self._split(node, k, low[k] if low[k] >= 0 else min(high[k], 0) - 1)

    def conclusion(self) -> tuple[float, Proof | None]:
        """Return the row's bound and its proof."""
        shown: dict[_Subproblem, float] = {}
        for node in reversed(self.nodes):
            shown[node] = max(node.bound, min(map(shown.__getitem__, node.children), default=0.0))
        roots = [node for node in self.nodes if node.parent is None]
        lower = min([self._least_unlisted(), *(shown[root] for root in roots)]) * (1 - 1e-9)
        steps: list[np.ndarray] = [np.empty(0)]
        weights: list[np.ndarray] = [np.empty(0)]
        stack = [root for root in reversed(roots) if total_norm(self._norm, root.swaps, 0) < lower]
        while stack:
            node = stack.pop()
            if node.bound * (1 - 1e-9) < lower:
                steps.append(np.array([node.column]))
                weights.append(np.array([node.value]))
                stack += reversed(node.children)
            elif node.proof is None:
                return lower, None
            else:
                steps += [np.array([LEAF - len(node.proof[0]), len(node.proof[1])]), node.proof[0]]
                weights.append(node.proof[1])
        if lower > 1e-90:
            lower = max(lower, self._rules.lattice_sizes(lower * (1 - 2e-9))[1] * (1 - 1e-9))
        return lower, (np.concatenate(steps).astype(np.int32), np.concatenate(weights))

    def _is_bounded(self, box: np.ndarray) -> bool:
        return self.cutoff < np.inf or bool(np.isfinite(box[1] - box[0]).all())

    def _least_open(self) -> float:
        return self._open[0][0] if self._open else np.inf

    def _least_unlisted(self) -> float:
        return np.inf if self._waiting is None else total_norm(self._norm, self._waiting, 0.0)

    def _push(self, node: _Subproblem, bound: float) -> None:
        self._pushes += 1
        heapq.heappush(self._open, (bound, -self._pushes, node))

    def _split(self, node: _Subproblem, column: int, value: float) -> None:
        node.column, node.value = column, value
        node.children = tuple(_Subproblem(self, node.swaps, 0.0, parent=node) for _ in range(2))
        self.nodes += node.children
        for child in node.children:
            nearest = np.clip(0.0, *child.box()) / self._scale
            least = float(np.linalg.norm(nearest, NORM_ORDERS[self._norm]))
            child.bound = total_norm(self._norm, node.swaps, least * (1 - 1e-12))
            self._push(child, max(node.bound, child.bound))


def _is_dearer(swaps: Swaps, other: Swaps) -> bool:
    return (swaps.cost, len(swaps.moves)) > (other.cost, len(other.moves))


@dataclass
class _Rounds:
    """Each round solves a batch of subproblems from the trees of many rows."""

    solve: BoxSolver
    jacobian: Jacobian
    room: ProofRoom
    task: Task
    found: Brackets

    def run(self, rows: np.ndarray) -> None:
        task, own, most = self.task, self.task.part(rows), 2
        boxes = np.stack(self.jacobian.limits(own), axis=1)
        highs = np.broadcast_to(own.limits[1], own.rows.shape)
        trees = [
            _Tree(row, self.jacobian, task, high, box)
            for row, high, box in zip(rows.tolist(), highs, boxes, strict=True)
        ]
        while trees:
            started, spent = clock(), np.zeros(len(task.rows))
            share = max(1, _CELLS_PER_ROUND // (task.rows.shape[1] * 8 * len(trees)))
            nodes = [node for tree in trees for node in tree.take_open(min(most, share))]
            for cautious in (False, True):
                if some := [node for node in nodes if node.cautious == cautious]:
                    self._bound(some, cautious, spent)
            rest = max(0.0, clock() - started - spent.sum()) / max(len(nodes), 1)
            np.add.at(spent, [node.tree.row for node in nodes], rest)
            self.found.seconds += spent
            trees, most = self._unfinished(trees), min(2 * most, 512)

    def _bound(self, nodes: list[_Subproblem], cautious: bool, spent: np.ndarray) -> None:
        task, norm, scale = self.task, self.task.norm, self.jacobian.scale
        rows = np.array([node.tree.row for node in nodes])
        limits = np.stack([node.box() for node in nodes], axis=1)
        low, high = limits
        points = np.array([swapped(task.rows[node.tree.row], node.swaps) for node in nodes])
        boxes = Boxes(points=points, labels=task.labels[rows], low=low / scale, high=high / scale)
        cutoffs = np.array([norm_left(norm, node.swaps, node.tree.cutoff) for node in nodes])
        timeouts = (task.timeout - self.found.seconds[rows]) / np.bincount(rows)[rows]
        inner = replace(
            task, budget=None, cautious=cautious or task.cautious, advance=lambda _: None
        )
        answer = self.solve(inner, boxes, cutoffs, timeouts)
        np.add.at(spent, rows, answer.seconds)
        unproven = answer.lower < cutoffs * (1 - 1e-6)
        deltas = np.where(answer.found[:, None], answer.witness, boxes.nearest()) * scale
        # Dividing by the scale and multiplying again leaves integers an ulp off.
        integer, rounded = task.rules.integer[self.jacobian.columns], np.rint(deltas)
        is_integer = integer & (abs(deltas - rounded) <= 1e-13 * abs(rounded))
        deltas = np.where(is_integer, rounded, deltas).clip(low, high)
        places, refused = np.flatnonzero(unproven), np.zeros(len(nodes), bool)
        trees = [nodes[k].tree for k in places]
        refused[places] = self._try_rounding(trees, rows[places], points[places], deltas[places])
        for k, node in enumerate(nodes):
            if (bound := total_norm(norm, node.swaps, answer.lower[k])) > node.bound:
                node.bound = bound
                node.proof = answer.proofs.get(k, NO_PROOF) if answer.certified[k] else None
            if unproven[k]:
                delta = deltas[k] if answer.found[k] else None
                node.tree.branch(node, delta, limits[:, k], answer.stop[k], refused[k])

    def _try_rounding(
        self, trees: list[_Tree], rows: np.ndarray, points: np.ndarray, deltas: np.ndarray
    ) -> np.ndarray:
        """Ask the model about allowed rows near these solutions. Mark those refused as they are."""
        task, columns = self.task, self.jacobian.columns
        integer, upper = task.rules.integer[columns], np.array([tree.upper for tree in trees])
        outward = np.where(integer, np.sign(deltas) * np.ceil(abs(deltas)), deltas)
        tried = np.concatenate([deltas[:, None] * _MULTIPLES[:, None], outward[:, None]], axis=1)
        wanted = np.ones(tried.shape[:2], bool)
        wanted[np.isfinite(upper), _USUAL_MULTIPLES:-1] = False
        wanted[:, 1:] &= (integer & (deltas % 1 != 0)).any(axis=1, keepdims=True)
        at, kind = np.nonzero(wanted)
        owners, tries = rows[at], points[at]
        tries[:, columns] += tried[at, kind]
        tries = task.rules.allowed(tries, *task.box(owners))
        sizes = task.rules.sizes(task.rows[owners], tries)
        asked = np.flatnonzero(sizes < upper[at])
        assert task.flips is not None
        flipped = task.flips(tries[asked], owners[asked])
        for k in asked[flipped].tolist():
            trees[at[k]].take_witness(tries[k], sizes[k])
        return np.isin(np.arange(len(trees)), at[asked[~flipped & (kind[asked] == 0)]])

    def _unfinished(self, trees: list[_Tree]) -> list[_Tree]:
        """Record the answers of the rows that are done or must stop, and return the others."""
        found, is_full = self.found, sum(len(tree.nodes) for tree in trees) > MOST_SUBPROBLEMS
        largest, going = max(trees, key=lambda tree: len(tree.nodes)), []
        for tree in trees:
            if tree.is_done():
                found.stop[tree.row] = tree.stop
            elif found.seconds[tree.row] >= self.task.timeout:
                found.stop[tree.row] = Stop.TIME
            elif is_full and tree is largest:
                found.stop[tree.row] = Stop.MEMORY
            else:
                going.append(tree)
                continue
            found.lower[tree.row], proof = tree.conclusion()
            found.keep_proof(tree.row, proof, self.room)
            found.witness[tree.row], found.found[tree.row] = tree.witness, tree.upper < np.inf
            self.task.advance(1)
        return going
