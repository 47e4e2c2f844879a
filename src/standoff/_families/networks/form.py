"""A neural network's decision rule, and the specification of a flip that follows from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
from scipy import sparse

from standoff._core.fingerprint import fingerprint
from standoff._core.roundoff import DOUBLE
from standoff._families.networks.bounds.batched import FEW_NEURONS, run_network
from standoff._families.networks.flat_network import FlatNetwork, flatten
from standoff._families.networks.graph import Affine, Convolution, Graph, Pullback, Unsafe
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.outputs import OutputMap
from standoff._search.task import UNKNOWN, Task


@dataclass(frozen=True, eq=False, kw_only=True)
class Network:
    """The label is the class with the largest score, unless another is within `slack` of it.

    The scores are the graph's outputs or, with a `contrast`, 0 and `outputs @ contrast - cut`.
    A `multilabel` network labels each output by its side of `cut`. A row's scores are then 0, for
    its own labels, and how far each output has crossed the cut. A regressor's raw score is
    `outputs @ contrast`, and its `output_map` makes the scores of each row from that.
    """

    method: ClassVar = "network"
    norms: ClassVar = ("l2", "l1", "linf", "l0", "patch")
    closes: ClassVar = False
    examples: ClassVar = None
    labels: ClassVar = np.empty(0, int)

    inputs: InputMap  # the graph includes its matrix
    graph: Graph | None
    unproven: str | None = None  # the part that there is no graph for
    weights_name: str = ""  # stands in for the missing graph in the fingerprint
    # The model's own forward and backward pass, if it has one.
    differentiate: Callable[[np.ndarray], tuple[np.ndarray, Pullback]] | None = None
    runs_itself: bool = False  # take the gradients from `differentiate`, however small it is
    device: Any = None  # PyTorch's, if the module is not on the CPU
    contrast: np.ndarray | None = None
    output_map: OutputMap | None = None
    multilabel: bool = False
    cut: float = 0.0
    slack: float = 0.0
    single: bool
    classes: np.ndarray
    fingerprint: str = ""

    def proves_labels(self, task: Task) -> bool:
        return False

    def named(self) -> "Network":
        arrays: list[np.ndarray] = [np.array([self.cut])]
        for layer in self.graph.layers if self.graph else ():
            if isinstance(layer, Convolution | Affine):
                weights = layer.weights if isinstance(layer, Convolution) else layer.matrix.data
                arrays += [layer.bias, weights]
        settings = self.classes.tolist(), self.graph.sizes if self.graph else self.weights_name
        # Products may round another way on another machine, so they count as float32.
        with np.errstate(over="ignore"):
            name = fingerprint(settings, *(array.astype(np.float32) for array in arrays))
        return replace(self, fingerprint=name)

    def cut_at(
        self, cut: float, slack: float, ties_to_last: bool, error_factor: float
    ) -> "Network":
        """As for `Linear`. No tie is counted on here."""
        return replace(self, cut=cut, slack=self.slack + slack + abs(cut) * 2.0**-48).named()

    def in_real_arithmetic(self) -> "Network":
        """Return the stored weights as a function of real numbers, with no rounding."""
        if self.graph is None:
            return self
        slack = self.slack * DOUBLE / self.graph.unit
        return replace(self, graph=self.graph.without_rounding(), slack=slack)

    @cached_property
    def flat(self) -> FlatNetwork | None:
        """The neurons, if the compiled search takes this graph."""
        return None if self.graph is None else flatten(self.graph)

    @cached_property
    def is_small(self) -> bool:
        """Say whether our own kernels give the gradients, on any thread."""
        flat = None if self.runs_itself else self.flat
        return flat is not None and len(flat.kinds) <= FEW_NEURONS

    def sides(self, outputs: np.ndarray) -> np.ndarray:
        """Return 1 for each output that is at least the cut, and -1 for the others."""
        return np.where(outputs >= self.cut, 1.0, -1.0)

    def outputs(self, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the network's outputs from before its head, and the backward pass."""
        if self.is_small:
            return run_network(cast(FlatNetwork, self.flat), points)
        if self.differentiate is not None:
            return self.differentiate(points)
        return self._attacked_graph.run(points.astype("f" if self.single else "d"))

    def run(
        self, points: np.ndarray, sides: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, Pullback]:
        """Return the class scores, and the backward pass. `sides` and `offsets` are by point."""
        outputs, pullback = self.outputs(points)
        if sides is not None:
            scores = np.column_stack([np.zeros(len(points)), sides * (self.cut - outputs)])
            return scores, lambda weights: pullback(-sides * weights[:, 1:])
        if (contrast := self.contrast) is None:
            return outputs.astype(float), pullback
        scores = np.outer(outputs @ contrast - self.cut, self._signs)
        scores = scores if offsets is None else scores + offsets
        return scores, lambda weights: pullback(np.outer(weights @ self._signs, contrast))

    @cached_property
    def _signs(self) -> np.ndarray:
        return np.arange(2.0) if self.output_map is None else self.output_map.signs

    def unsafe(self, task: Task, row: int) -> Unsafe:
        """Return the outputs that flip a row. A classifier has one such object for each label."""
        if self.multilabel:
            # A proof covers the row itself, so it also proves that these sides are its own.
            sides = self.sides(self._attacked_graph.run(task.rows[[row]])[0][0])
            constraints, sizes = sparse.diags_array(sides).tocsr(), np.ones(len(sides), int)
            return Unsafe(constraints, -sides * self.cut - self.slack, sizes)
        label, target = task.labels[row], task.target
        if self.output_map is not None:
            return self._flips(
                label, target, self.output_map.offsets(task.part(slice(row, row + 1)))[0][0]
            )
        if (label, target) not in self._unsafe:
            self._unsafe[label, target] = self._flips(label, target, np.array([0, -self.cut]))
        return self._unsafe[label, target]

    def grouped(self, task: Task, rows: np.ndarray) -> Iterator[tuple[Unsafe, np.ndarray]]:
        """Yield each specification of these rows, with the places of the rows that have it."""
        keys = np.arange(len(rows)) if self.multilabel or self.output_map else task.labels[rows]
        for key in np.unique(keys):
            places = np.flatnonzero(keys == key)
            yield self.unsafe(task, rows[places[0]]), places

    @cached_property
    def _unsafe(self) -> dict[tuple[int, int], Unsafe]:
        return {}

    def _flips(self, label: int, target: int, offsets: np.ndarray) -> Unsafe:
        """Untargeted, each other class is a disjunct. A target must beat them all, in one."""
        classes = np.arange(len(self.classes))
        if target == UNKNOWN:
            winners = np.delete(classes, label)
            losers, sizes = np.full_like(winners, label), np.ones_like(winners)
        else:
            losers = np.delete(classes, target)
            winners, sizes = np.full_like(losers, target), np.array([len(losers)])
        if self.contrast is None:
            scores = sparse.eye_array(len(classes), format="csr")
            constraints, constants = scores[losers] - scores[winners], np.zeros(len(winners))
        else:
            constraints = sparse.csr_array(
                np.outer(self._signs[losers] - self._signs[winners], self.contrast)
            )
            constants = offsets[losers] - offsets[winners]
        return Unsafe(constraints, constants - self.slack, sizes)

    @cached_property
    def _attacked_graph(self) -> Graph:
        assert self.graph is not None
        return self.graph.as_single() if self.single else self.graph
