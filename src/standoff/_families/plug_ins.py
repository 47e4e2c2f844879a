"""Holding a reader that someone else wrote to the model that it describes.

Such a reader gives only numbers. They are trusted as far as they label probe rows as the model
does: rows near and far, and pairs on either side of the decision boundary.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

import numpy as np

from standoff._core.errors import StandoffError, Unsupported, listing
from standoff._core.family import Form
from standoff._core.registry import Reader, plug_ins
from standoff._domains.table import dense, sampled
from standoff._families.trees.plain import Trees
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import real_scores
from standoff._preprocess.steps import classifiers, nested

_SPREADS = (0.1, 1, 1, 4, 30)  # of the probes around the rows, in their usual spread
_PAIRS, _HALVINGS = 64, 12
_REFUSALS_TRIED = 64
_MOST_STORED, _FEW_PROBES = 1 << 24, 20


@runtime_checkable
class PlainForm(Protocol):
    """`forms.Linear`, `forms.Trees` and `forms.Neighbors`."""

    @property
    def classes(self) -> Any: ...

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, classes). A class with the largest score may be the label."""

    def compose(self, preprocess: Preprocessing, /) -> Form: ...


def plug_ins_in(model: Any) -> dict[type, Reader]:
    """Return the readers of other people's that a part of this model needs."""
    if not (readers := plug_ins()):
        return {}
    try:
        parts = [part for steps, last in classifiers(model) for part in (*nested(steps), last)]
    except Unsupported:
        return {}
    return {type(part): readers[type(part)] for part in parts if type(part) in readers}


def read_plug_in(plain: Any, model: Any, preprocess: Preprocessing) -> Form:
    """Compose a plain form with the pipeline, and compare it with the real classifier."""
    name = type(model).__name__
    if not isinstance(plain, PlainForm):
        raise StandoffError(
            f"The reader of {name} returned {plain!r:.80}. For a classifier, return a Linear, a "
            "Trees or a Neighbors from standoff.forms."
        )
    form = plain.compose(preprocess)
    if hasattr(model, "classes_") and list(model.classes_) != list(form.classes):
        raise Unsupported(f"a {name} whose classes_ are not those of its reader, in that order")

    def scores(points: np.ndarray) -> np.ndarray:
        return plain.scores(dense(preprocess.real_features(points)).astype(float))

    points = _probes(preprocess, form)
    stored = (0, 0) if form.examples is None else form.examples.shape
    if stored[0] * max(stored[1], 32) > _MOST_STORED:
        # Each probe is a search of them all. Witnesses and bounds still straddle the boundary.
        points = points[sampled(np.arange(len(points)), _FEW_PROBES)]
    else:
        pairs = _across_boundary(points, scores, preprocess, isinstance(plain, Trees))
        points = np.concatenate([points, *pairs])
    ours = scores(points)
    real = real_scores(preprocess.transformed(points), model.predict)[:, 0]
    own = np.where(real[:, None] == form.classes, ours, -np.inf).max(axis=1)
    # A near tie may go either way, and the bound counts it against the model.
    for k in np.flatnonzero(own < ours.max(axis=1) - 1e-6 * abs(ours).max(axis=1))[:1]:
        features = dense(preprocess.real_features(points[[k]]))[0].tolist()
        raise Unsupported(
            f"a {name} that does not predict as its reader says: it gives {listing(real[[k]])}, "
            f"not {listing(form.classes[[ours[k].argmax()]])}, for the features {listing(features)}"
        )
    return form


def _probes(preprocess: Preprocessing, form: Form) -> np.ndarray:
    space, random = preprocess.space, np.random.default_rng(0)
    usual, width = preprocess.probes(form.inputs.unreadable), space.table.width
    points = np.tile(usual, (len(_SPREADS), 1))
    spread = np.repeat(_SPREADS, len(usual))[:, None] * (usual[:, :width].std(axis=0) + 1e-9)
    points[:, :width] += random.normal(size=spread.shape) * spread
    points[:, space.nullable] *= points[:, space.flags] == 0
    return points


def _across_boundary(
    points: np.ndarray,
    scores: Callable[[np.ndarray], np.ndarray],
    preprocess: Preprocessing,
    is_sharp: bool,
) -> list[np.ndarray]:
    """Bisect between probes that the reader labels differently. Return points at the boundary.

    One that `is_sharp` is a threshold, which no rounding blurs. The floats and the integers at it
    show whether the model casts before it compares, and which way the threshold itself goes.
    """
    space, random = preprocess.space, np.random.default_rng(1)
    near = points[random.integers(len(points), size=_PAIRS)]
    far, numbers = near.copy(), slice(space.table.width)
    far[:, numbers] = points[random.integers(len(points), size=_PAIRS), numbers]
    far[:, space.nullable] *= far[:, space.flags] == 0
    labels = scores(near).argmax(axis=1)
    for _ in range(64 if is_sharp else _HALVINGS):
        middle = (near + far) / 2
        same = (scores(middle).argmax(axis=1) == labels)[:, None]
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    # A step back on each side clears the model's own rounding.
    return [near + (near - far), far + (far - near), *[near, far, np.rint(near)] * is_sharp]


def require_refusals(model: Any, form: Form, preprocess: Preprocessing) -> None:
    """A plain form has no rule for a blank. So the model must raise on one, or it is misread."""
    space, unreadable = preprocess.space, form.inputs.unreadable
    for k in sampled(np.flatnonzero(unreadable), _REFUSALS_TRIED):
        point = preprocess.probes(unreadable)[:1]
        point[0, space.positions == space.positions[k]] = 0
        point[0, k], answers = 1, False
        with suppress(Unsupported):
            answers = real_scores(preprocess.transformed(point), model.predict) is not None
        if answers:
            column = space.table.all_columns[space.positions[k]]
            raise Unsupported(
                f"a blank in the column {column!r}, which the model takes but its reader does not "
                "describe (put a SimpleImputer first)"
            )
