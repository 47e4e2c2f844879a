"""This checkout beside another, on a job of each family: the closed brackets, and the speed.

Each checkout runs in a process of its own. They take turns on one thread; the best time counts.
"""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from datasets import adult, credit_encoder, credit_threat, load
from harness import heading, line, timed
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from xgboost import XGBClassifier

import standoff


def jobs(folder):
    """Yield each job's name, model, rows and threat."""

    import spam  # it imports private names, which the other checkout may lack

    def boxed(norm):
        return standoff.Threat(norm, bounds=(0, 1))

    for name, k, rows in [
        ("letter", 1, 1000),
        ("usps", 1, 1000),
        ("mnist", 1, 300),
        ("usps", 3, 99),
    ]:
        split = load(folder, name)
        model = KNeighborsClassifier(k).fit(split.X_train, split.y_train)
        yield f"{k}-NN, {name}", model, split.X[:rows], boxed("l2")
    split = adult(folder)
    for name, model, rows in [
        ("logistic", LogisticRegression(max_iter=1000), 5000),
        ("1-NN", KNeighborsClassifier(1), 20),
        ("XGBoost", XGBClassifier(), 50),
    ]:
        model = make_pipeline(credit_encoder(split.X_train), model)
        model.fit(split.X_train, split.y_train == ">50K")
        yield f"{name}, Adult", model, split.X[:rows], credit_threat(split.X_train)
    X = np.random.default_rng(0).normal(size=(200_000, 50))
    yield "logistic, 200,000 rows", LogisticRegression().fit(X[:999], X[:999, 0] > 0), X, "l2"
    X, y = load_digits(return_X_y=True)
    X_train, X, y_train, _ = train_test_split(X / 16, y, random_state=0)
    for name, model, rows, norms in [
        ("logistic", LogisticRegression(), 400, ["l2", "l0"]),
        ("forest", RandomForestClassifier(30, max_depth=6, random_state=0), 100, ["linf", "l1"]),
        ("MLP", MLPClassifier((25, 25), max_iter=600, random_state=0), 100, ["linf", "l2", "l0"]),
        ("GaussianNB", GaussianNB(var_smoothing=0.01), 20, ["l2"]),
        ("SVC", SVC(), 10, ["l2"]),
        ("Manhattan 1-NN", KNeighborsClassifier(1, p=1), 10, ["l2"]),
    ]:
        model.fit(X_train, y_train)
        yield from ((f"{name}, digits, {norm}", model, X[:rows], boxed(norm)) for norm in norms)
    for kind in ("counts", "tf-idf"):
        given = argparse.Namespace(data=folder, rows=None)
        yield f"{kind}, SMS", *spam.fitted(given, "sms", kind)[:2], "words"


def require_source(source):
    assert Path(standoff.__file__).is_relative_to(source), standoff.__file__


def measured(model, X, threat):
    seconds, result = timed(lambda: standoff.measure(model, X, threat=threat, n_jobs=1))
    return seconds, np.where(result.exact, [result.lower, result.upper], np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--only", default="", help="a pattern for the jobs' names")
    parser.add_argument("--turns", type=int, default=7)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    pools = []
    for checkout in (given.other, Path(__file__).parents[1]):
        sys.path.insert(0, source := str(checkout.resolve() / "src"))  # a new process inherits it
        pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        pools[-1].submit(require_source, source).result()
    heading("Job", "Closed there", "Closed here", "Largest change", "ms there", "ms here", "Ratio")
    for name, *job in jobs(given.data):
        if re.search(given.only, name):
            turns = [[p.submit(measured, *job).result() for p in pools] for _ in range(given.turns)]
            before, after = np.min([[seconds for seconds, _ in turn] for turn in turns], axis=0)
            (_, old), (_, new) = turns[-1]
            with np.errstate(invalid="ignore"):
                change = np.nan_to_num(abs(new - old) / old, posinf=np.inf).max()
            closed = (int((~np.isnan(ends[0])).sum()) for ends in (old, new))
            line(name, *closed, f"{change:.0e}", 1e3 * before, 1e3 * after, after / before)


if __name__ == "__main__":
    main()
