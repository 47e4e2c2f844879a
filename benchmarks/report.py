"""The time, memory and size of a report: on MNIST, and on a million rows of 50 columns."""

import argparse
import tempfile
from pathlib import Path

import datasets
from harness import heading, line, timed, weighed
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import standoff


def report(name, model, X, y, threat, budget):
    seconds, result = timed(lambda: standoff.measure(model, X, y, threat=threat, n_jobs=1))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        writing, _, peak = weighed(lambda: standoff.report(result, path, budget=budget))
        line(name, seconds, writing, peak // 10**6, path.stat().st_size / 10**6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    mnist = datasets.load(parser.parse_args().data, "mnist")
    heading("Rows", "`measure`, s", "`report`, s", "Memory added, MB", "Page, MB")
    # The first report also pays for importing Matplotlib, as a command does.
    model = RidgeClassifier(100).fit(mnist.X_train[:20_000], mnist.y_train[:20_000])
    report("10,000 of MNIST", model, mnist.X, mnist.y, standoff.Threat(bounds=(0, 1)), 0.5)
    del mnist
    X, y = make_classification(1_000_000, 50, n_informative=30, random_state=0)
    model = LogisticRegression().fit(X[:20_000], y[:20_000])
    report("1,000,000 of 50 columns", model, X, y, "l2", 0.5)
