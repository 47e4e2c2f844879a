"""Tree ensembles as plain arrays: what a reader returns for a classifier from another library."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.family import Form
from standoff._core.roundoff import SINGLE
from standoff._core.tree_indices import tree_fault
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.read.aggregation import Sum
from standoff._families.trees.read.compose import column_steps, compose
from standoff._families.trees.read.nodes import Nodes, RawTree
from standoff._preprocess.pipeline import Preprocessing

_LEAF = -1
_LARGEST_SINGLE = 1e38


@dataclass(frozen=True, eq=False)
class Tree:
    """One binary decision tree, laid out as scikit-learn's `tree_` is.

    Each array has one entry per node, and node 0 is the root. They are copied.

    Attributes:
        feature: The column that each split tests. It is not read at a leaf.
        threshold: A row goes left where `x[feature] <= threshold`. It is not read at a leaf.
        left: The left child of each split, and -1 at a leaf.
        right: The right child of each split, and -1 at a leaf.
        value: What each leaf adds to the scores, after any weight or learning rate. Its shape is
            (nodes, classes), or (nodes,) for the second class's lead over the first of two. It is
            not read at a split.

    Raises:
        StandoffError: If the arrays do not describe one tree, or a number that is read is NaN.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    def __post_init__(self) -> None:
        for name in ("feature", "threshold", "left", "right", "value"):
            integer = name not in ("threshold", "value")
            object.__setattr__(self, name, _array(f"Tree's {name}", getattr(self, name), integer))
        if fault := self._fault():
            raise StandoffError(f"These arrays are not a tree: {fault}.")

    def _fault(self) -> str | None:
        is_leaf = self.left == _LEAF
        if any(a.shape != (is_leaf.size,) for a in (self.feature, self.threshold, self.right)):
            return "feature, threshold, left and right must be 1-D, with one entry per node"
        width = int(self.feature.max(initial=0)) + 1
        if fault := tree_fault(self.left, self.right, self.feature, is_leaf, width):
            return fault
        if self.value.ndim not in (1, 2) or len(self.value) != len(is_leaf):
            count = len(is_leaf)
            return f"value has shape {self.value.shape}, and not ({count},) or ({count}, classes)"
        finite = np.isfinite(self.value.reshape(len(is_leaf), -1)).all(axis=1)
        for wrong, fault in (
            (is_leaf & (self.right != _LEAF), "has a right child but no left one"),
            (~is_leaf & np.isnan(self.threshold), "has the threshold NaN"),
            (is_leaf & ~finite, "is a leaf whose value is not finite"),
        ):
            if wrong.any():
                return f"node {wrong.argmax()} {fault}"
        return None


@dataclass(frozen=True, eq=False)
class Trees:
    """An additive tree ensemble: `argmax_c base[c] + sum_t value_t[leaf_t(x), c]`.

    The bounds hold whether the model adds in float32 or float64, in any order, and whichever way
    it breaks a tie: a perturbation that comes within rounding of one is not certified. So a model
    that averages its trees may give the values as they are.

    There is no rule for missing values. If `X` or a preprocessing step can hand NaN to a split,
    the model gets no lower bound. An imputer in front of the trees is fine.

    Attributes:
        trees: One or more `Tree`s, whose values are all 1-D or all 2-D.
        classes: The labels, in the order of the values' columns.
        base: The scores before any tree, one per class. With 1-D values, a single number is the
            second class's lead.
        dtype: What the model casts its features to before it compares them with the thresholds:
            float64, or **float32 for scikit-learn's trees** and those built on them. The
            thresholds are never cast: give them as the model holds them.

    Raises:
        StandoffError: If the shapes of the values, the classes and the base do not agree.

    Example:
        >>> stump = Tree([0, 0, 0], [0.5, 0, 0], [1, -1, -1], [2, -1, -1], [0, -1.0, 1.0])
        >>> Trees([stump], ["no", "yes"]).predict([[0.5], [0.6]]).tolist()
        ['no', 'yes']
    """

    trees: Sequence[Tree]
    classes: np.ndarray
    base: np.ndarray | float = 0.0
    dtype: DTypeLike = np.float64

    def __post_init__(self) -> None:
        trees = tuple(self.trees) if np.iterable(self.trees) else ()
        if not trees or not all(isinstance(tree, Tree) for tree in trees):
            raise StandoffError("Trees takes a list of one or more standoff.forms.Tree.")
        classes, base = np.array(self.classes), _array("Trees' base", self.base)
        if classes.ndim != 1 or not 2 <= len(set(classes.tolist())) == len(classes):
            raise StandoffError(f"Trees needs two or more distinct classes, not {self.classes!r}.")
        columns = () if trees[0].value.ndim == 1 and len(classes) == 2 else classes.shape
        for number, tree in enumerate(trees):
            if tree.value.shape[1:] != columns:
                raise StandoffError(
                    f"Tree {number} has values of shape {tree.value.shape}, for {len(classes)} "
                    "classes. Give every tree one column per class, or for two classes give every "
                    "tree a 1-D lead."
                )
        if base.shape not in ((), classes.shape) or not np.isfinite(base).all():
            raise StandoffError(
                f"Trees' base must be a finite number, or one for each of the {len(classes)} "
                f"classes, not {self.base!r}."
            )
        if self.dtype not in (np.float32, np.float64, "float32", "float64", float):
            raise StandoffError(f"Trees' dtype must be float32 or float64, not {self.dtype!r}.")
        checked = {"trees": trees, "classes": classes, "base": base, "dtype": np.dtype(self.dtype)}
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def predict(self, features: ArrayLike) -> np.ndarray:
        """Return the label of each row of a 2-D array. Here a tie goes to the first class."""
        return self.classes[self.scores(features).argmax(axis=1)]

    def scores(self, features: ArrayLike) -> np.ndarray:
        """Return the sums, in float64, with shape (rows, classes)."""
        rows = _array("features", features)
        if rows.ndim != 2:
            raise StandoffError(f"features must be 2-D, but its shape is {rows.shape}.")
        self._require_width(rows.shape[1])
        with np.errstate(over="ignore"):
            rows = rows.astype(self.dtype).astype(float)
        scores = np.tile(self._base_scores(), (len(rows), 1))
        for tree in self.trees:
            node = np.zeros(len(rows), np.int64)
            while len(walking := np.flatnonzero(tree.left[node] != _LEAF)):
                split = node[walking]
                values = rows[walking, tree.feature[split]]
                if np.isnan(values).any():
                    raise StandoffError("A split was given NaN, for which Trees has no rule.")
                goes_left = values <= tree.threshold[split]
                node[walking] = np.where(goes_left, tree.left[split], tree.right[split])
            scores[:, 1 if self._are_leads else slice(None)] += tree.value[node]
        return scores

    def compose(self, preprocess: Preprocessing) -> Form:
        """Return the form of these trees behind a pipeline's steps, with its rounding bounded."""
        steps, base = column_steps(preprocess), self._base_scores()
        self._require_width(width := len(steps.columns))
        trees = [
            RawTree(
                left=tree.left,
                right=tree.right,
                feature=tree.feature,
                threshold=tree.threshold,
                missing_right=np.zeros(len(tree.left), bool),
                values=tree.value.reshape(len(tree.left), -1),
            )
            for tree in self.trees
        ]
        nodes = Nodes.of(trees, width, knows_missing=False)
        cuts = nodes.threshold[nodes.threshold < np.inf]
        largest_sum = abs(base).max() + len(trees) * abs(nodes.values).max()
        if abs(cuts).max(initial=largest_sum) > _LARGEST_SINGLE:
            raise Unsupported("thresholds or scores that overflow float32")
        nodes = nodes.on_float32() if self.dtype == np.float32 else nodes
        # The model may also take its label from a sigmoid or softmax, which loses a small lead.
        outputs = np.full(len(trees), 1 if self._are_leads else EVERY_CLASS)
        summation = Sum(outputs=outputs, base=base, precision=SINGLE, link_error=16 * SINGLE)
        return compose(nodes, summation, steps, self.classes)

    @property
    def _are_leads(self) -> bool:
        return self.trees[0].value.ndim == 1

    def _base_scores(self) -> np.ndarray:
        if self._are_leads and np.ndim(self.base) == 0:
            return np.append(0.0, self.base)
        return np.broadcast_to(self.base, len(self.classes))

    def _require_width(self, width: int) -> None:
        for number, tree in enumerate(self.trees):
            if (last := tree.feature[tree.left != _LEAF].max(initial=-1)) >= width:
                raise StandoffError(
                    f"Tree {number} splits on feature {last}, but the rows have {width} features, "
                    "counted from 0."
                )


def _array(name: str, values: ArrayLike, integer: bool = False) -> np.ndarray:
    """Return a read-only copy, as int64 or float64."""
    try:
        given = np.asarray(values)
    except ValueError:
        raise StandoffError(f"{name} must be an array, but its rows differ in length.") from None
    if given.size and given.dtype.kind not in ("iu" if integer else "biuf"):
        kind = "integers" if integer else "numbers"
        raise StandoffError(f"{name} must hold {kind}, but its dtype is {given.dtype}.")
    copy = given.astype(np.int64 if integer else np.float64)
    copy.flags.writeable = False
    return copy
