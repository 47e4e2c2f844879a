"""The search by queries against the truth: each model is hidden behind a function of its labels.

The peer is HopSkipJump from the Adversarial Robustness Toolbox, in the `bench` extra.
"""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import BlackBoxClassifier
from datasets import Split, load
from harness import heading, line
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import standoff

FAMILIES = {
    "1-NN": KNeighborsClassifier(1),
    "logistic": LogisticRegression(max_iter=1000),
    "tree": DecisionTreeClassifier(random_state=0),
    "forest": RandomForestClassifier(10, max_depth=6, random_state=0),
    "network": MLPClassifier((16,), learning_rate_init=0.01, max_iter=1000, random_state=0),
}
QUERIES = (100, 1000, 10_000)
PEER_NORMS = {"l2": 2, "linf": np.inf}


class Hidden:
    """A model's answers, and the time that they took."""

    def __init__(self, answer):
        self.answer, self.seconds = answer, 0.0

    def __call__(self, rows):
        started = time.process_time()
        answers = self.answer(rows)
        self.seconds += time.process_time() - started
        return answers


class Spent(Exception):
    pass


def ours(answer, X, threat, queries):
    """Return each row's size, and the processor time a row outside the model."""
    hidden, started = Hidden(answer), time.process_time()
    upper = standoff.measure(hidden, X, threat=threat, queries=queries, timeout=None).upper
    return upper, (time.process_time() - started - hidden.seconds) / len(X)


def hop_skip_jump(model, X, norm):
    """Return the same for each count of queries.

    It starts from the nearest row of `X` with another label, and is credited with the smallest flip
    among all its queries so far. Both are kinder to it than its defaults.
    """
    hidden, labels, sizes = Hidden(model.predict), model.predict(X), []
    started = time.process_time()
    np.random.seed(0)
    for x, label in zip(X, labels, strict=True):
        seen = []

        def predict(rows, x=x, label=label, seen=seen):
            if len(seen) >= max(QUERIES):
                raise Spent
            answers = hidden(rows.astype(float))
            seen.extend(np.where(answers != label, np.linalg.norm(rows - x, norm, axis=1), np.inf))
            return (answers[:, None] == model.classes_).astype(np.float32)

        box = BlackBoxClassifier(predict, x.shape, len(model.classes_), clip_values=(0, 1))
        attack = HopSkipJump(box, batch_size=1000, norm=norm, max_iter=1000, verbose=False)
        others = X[labels != label]
        start = others[np.linalg.norm(others - x, axis=1).argmin()]
        with suppress(Spent):
            attack.generate(x[None].astype("f"), x_adv_init=start[None].astype("f"))
        sizes.append([min(seen[:count]) for count in QUERIES])
    return np.transpose(sizes), (time.process_time() - started - hidden.seconds) / len(X)


def ratios(sizes, truth):
    """The mean size over the mean truth, for each count of queries."""
    exact = truth.exact & np.isfinite(truth.upper)
    return " / ".join(f"{size[exact].mean() / truth.upper[exact].mean():.2f}" for size in sizes)


def report(split, family, norm, rows):
    model, threat = FAMILIES[family], standoff.Threat(norm, bounds=(0, 1))
    X = split.X[model.predict(split.X) == split.y][:rows].clip(0, 1)
    truth = standoff.measure(model, X, threat=threat, timeout=3.0, queries=1)
    if not truth.exact.any():
        return
    sizes, seconds = zip(*(ours(model.predict, X, threat, count) for count in QUERIES), strict=True)
    scored = peer = peer_seconds = "-"
    if family != "1-NN":
        scored = ratios([ours(model.predict_proba, X, threat, n)[0] for n in QUERIES[:2]], truth)
    if norm in PEER_NORMS:
        peer, peer_seconds = hop_skip_jump(model, X, PEER_NORMS[norm])
        peer, peer_seconds = ratios(peer, truth), seconds[-1] / peer_seconds
    means = (np.mean(size[truth.exact]) for size in (truth.upper, sizes[-1]))
    line(
        family,
        norm,
        truth.exact.sum(),
        *means,
        ratios(sizes, truth),
        peer,
        scored,
        round(seconds[-1] * 1e3),
        peer_seconds,
    )


def digits():
    X, y = load_digits(return_X_y=True)
    X_train, X, y_train, y = train_test_split(X / 16, y, test_size=0.25, random_state=0)
    return Split(X_train, y_train, X, y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of sets other than digits")
    parser.add_argument("--set", default="digits", metavar="NAME")
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=FAMILIES)
    parser.add_argument("--norms", nargs="+", default=["l2", "linf", "l1", "l0"])
    given = parser.parse_args()
    split = digits() if given.set == "digits" else load(given.data, given.set)
    heading(
        "Model",
        "Norm",
        "Rows with a truth",
        "Truth",
        "Found in 10,000",
        "Over the truth: 100 / 1,000 / 10,000",
        "HopSkipJump",
        "With scores: 100 / 1,000",
        "Own time, ms a row",
        "Over HopSkipJump's",
    )
    with threadpool_limits(1):
        for family in given.families:
            FAMILIES[family].fit(split.X_train, split.y_train)
            for norm in given.norms:
                report(split, family, norm, given.rows)
