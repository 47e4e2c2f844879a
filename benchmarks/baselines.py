"""The attacks that the paper compares with, and its relaxed bound, beside our bracket. L2 means."""

import numpy as np
from datasets import load
from harness import arguments, heading, line, neighbours
from scipy.special import softmax

import standoff


def relaxed_bound(split, x, label, k, defenders=100):
    """The paper's bound, in the form that is sound for even K too."""
    halves, m = np.sum((split.X_train - x) ** 2, axis=1) / 2, k // 2
    own, rivals = np.flatnonzero(split.y_train == label), np.flatnonzero(split.y_train != label)
    own = own[np.argsort(halves[own])[:defenders]]
    squares = np.einsum("ij,ij->i", split.X_train, split.X_train)
    spans = (
        squares[rivals, None] + squares[own] - 2 * (split.X_train @ split.X_train[own].T)[rivals]
    )
    pairs = (halves[rivals, None] - halves[own]).clip(0) / np.sqrt(spans.clip(1e-12))
    return np.sort(np.sort(pairs, axis=1)[:, -(m + 1)])[k - m - 1]


def first_flip(model, x, label, ends):
    """Walk straight toward each end, and return the shortest distance at which the label flips."""
    best = np.inf
    for end in ends:
        near, far = 0.0, 1.0
        for _ in range(3):
            shares = np.linspace(near, far, 17)
            flips = model.predict(x + shares[1:, None] * (end - x)) != label
            if not flips.any():
                break
            near, far = shares[flips.argmax()], shares[flips.argmax() + 1]
            best = min(best, far * np.linalg.norm(end - x))
    return best


def toward_rivals(split, x, label, k):
    """The nearest rival or, for K > 1, the mean of it and its nearest classmates, a majority."""
    distances = np.where(split.y_train == label, np.inf, np.sum((split.X_train - x) ** 2, axis=1))
    nearest = distances.argmin()
    mates = split.X_train[split.y_train == split.y_train[nearest]]
    order = np.argsort(np.sum((mates - split.X_train[nearest]) ** 2, axis=1))
    return [mates[order[: k // 2 + 1]].mean(axis=0)]


def toward_class_mean(split, x, label):
    others = np.setdiff1d(split.y_train, label)
    means = np.array([split.X_train[split.y_train == other].mean(axis=0) for other in others])
    return [means[np.linalg.norm(means - x, axis=1).argmin()]]


def along_gradient(split, x, label):
    """Descend the label's share in a softmin over distances (Papernot and others, 2016)."""
    squares, own = np.sum((split.X_train - x) ** 2, axis=1), split.y_train == label
    scale = squares[~own].min() + 1e-12
    logits = -10 * squares / scale
    descent = (
        softmax(logits[~own]) @ split.X_train[~own] - softmax(logits[own]) @ split.X_train[own]
    )
    return [x + 2 * np.sqrt(scale) * descent / (np.linalg.norm(descent) + 1e-300)]


def report(name, split, k, rows):
    model, X = neighbours(split, k), split.X[:rows]
    result = standoff.measure(model, X, n_jobs=2)
    questions = list(zip(X, result.label, strict=True))
    cells = [np.mean([relaxed_bound(split, x, label, k) for x, label in questions])]
    cells += [result.lower.mean(), result.upper.mean()]
    for ends in (lambda *row: toward_rivals(*row, k), toward_class_mean, along_gradient):
        sizes = np.array([first_flip(model, x, y, ends(split, x, y)) for x, y in questions])
        found = np.isfinite(sizes)
        cells.append(f"{sizes[found].mean():.3g}" + f" ({found.mean():.0%})" * (not found.all()))
    line(name, k, *cells)


if __name__ == "__main__":
    given = arguments(__doc__, ["letter", "pendigits", "diabetes", "usps", "mnist"], 30)
    heading(
        "Data",
        "K",
        "Relaxed bound",
        "Our `lower`",
        "Our `upper`",
        "Toward the nearest rival",
        "Toward a class mean",
        "Smooth substitute",
    )
    for name in given.sets:
        split = load(given.data, name)
        for k in (1, 3, 9):
            report(name, split, k, given.rows)
