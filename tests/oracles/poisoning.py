"""The fewest added training rows, by trying every multiset of some rows with a real refit."""

from itertools import combinations_with_replacement

import numpy as np
from sklearn.base import clone


def joined(X, more):
    return [*X, *more] if isinstance(X, list) else np.concatenate([X, more])


def refitted(model, X_train, y_train, X_added, y_added):
    return clone(model).fit(joined(X_train, X_added), np.concatenate([y_train, y_added]))


def fewest_rows(model, X_train, y_train, X, candidates, most, target=None):
    """Return, for each row of `X`, a count up to `most`, or infinity.

    candidates: the (row, label) pairs that may be added, each any number of times.
    """
    own, fewest = model.predict(X), np.full(len(X), np.inf)
    for count in range(1, most + 1):
        for chosen in combinations_with_replacement(candidates, count):
            labels = refitted(model, X_train, y_train, *zip(*chosen, strict=True)).predict(X)
            flips = (labels != own) & (target is None or labels == target)
            fewest[flips] = np.minimum(fewest[flips], count)
            if np.isfinite(fewest).all():
                return fewest
    return fewest
