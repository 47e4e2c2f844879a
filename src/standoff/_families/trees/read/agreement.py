"""Comparing our copy of an ensemble with the real one, since another release may differ."""

import warnings
from typing import Any

import numpy as np

from standoff._core.errors import MISREAD, Unsupported
from standoff._families.trees.read.nodes import Nodes
from standoff._families.trees.read.probing import goes_right
from standoff._families.trees.read.tallies import Cutoff, Sum, Tally
from standoff._preprocess.probes import real_scores

_TOLERANCE = 1e-4


def require_agreement(
    model: Any, given: Any, features: np.ndarray, nodes: Nodes, tally: Tally, cutoff: Cutoff | None
) -> None:
    """`given` holds rows as the model takes them, and `features` the same as its trees see them."""
    scores, chances = tally.answers(nodes, _leaves(nodes, features))
    try:
        with warnings.catch_warnings(action="ignore"):
            real = model.predict(given) if chances is None else model.predict_proba(given)
    except Exception as error:
        raise Unsupported(f"a model that raised {error!r} on rows like these") from None
    if chances is None:
        own = scores[np.arange(len(real)), np.searchsorted(model.classes_, real)]
        errors = scores.max(axis=1) - own
    else:
        errors = abs(chances - real)
    if not (errors <= _TOLERANCE).all():
        raise Unsupported(MISREAD)
    if cutoff is not None and not cutoff.on_probability and isinstance(tally, Sum):
        leads = tally.pace * (scores[:, 1] - scores[:, 0])
        real = real_scores(given, model.decision_function)[:, 0]
        if not np.allclose(leads, real, _TOLERANCE, _TOLERANCE):
            raise Unsupported(MISREAD)


def _leaves(nodes: Nodes, features: np.ndarray) -> np.ndarray:
    """Return the leaf that each row reaches in each tree."""
    places = np.tile(nodes.roots, (len(features), 1))
    while (walking := places >= 0).any():
        splits, which = np.unique(places[walking], return_inverse=True)
        right = goes_right(nodes, splits, features)[which, walking.nonzero()[0]]
        places[walking] = nodes.children[places[walking], right.astype(int)]
    return ~places
