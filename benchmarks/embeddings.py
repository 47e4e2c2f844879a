"""5-NN under cosine on memory-mapped float32 embeddings, beside one exact search by FAISS.

Needs `faiss-cpu`. The rows are unit vectors around 1,000 random centres, each of one of 10 classes.
Centres and noise are standard normal in a subspace of `--rank` dimensions. The higher that is, the
more rows lie at nearly one distance from an input, and the longer the search.
The classifier searches the file with FAISS, and is read as a `Neighbors`. With `--scikit-learn` it
is a `KNeighborsClassifier`, whose own `predict` makes a normalised copy of the rows on every call.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import faiss
import numpy as np
from harness import fastest, heading, line, timed, weighed
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff._run.predictor import Predictor

CLUSTERS, CLASSES, K = 1000, 10, 5


class Searcher:
    def __init__(self, points, labels):
        self.points, self.labels = points, labels

    def search(self, X):
        return faiss.knn(np.asarray(X, np.float32), self.points, K, faiss.METRIC_INNER_PRODUCT)[1]

    def predict(self, X):
        return np.array([np.bincount(votes).argmax() for votes in self.labels[self.search(X)]])


@standoff.register(Searcher)
def read_searcher(model):
    return standoff.forms.Neighbors(model.points, model.labels, K, "cosine", ties_to_first=True)


def draw(random, centres, basis, count):
    clusters = random.integers(len(centres), size=count)
    rows = (centres[clusters] + random.standard_normal((count, len(basis)), "f")) @ basis
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), clusters % CLASSES


def problem(path, rank, given):
    """Return the mapped rows, their labels, and the test rows."""
    random, labels = np.random.default_rng(0), []
    centres = random.standard_normal((CLUSTERS, rank), "f")
    basis = np.linalg.qr(random.standard_normal((given.columns, rank), "f"))[0].T
    with path.open("wb") as file:
        for start in range(0, given.stored, 10_000):
            rows, own = draw(random, centres, basis, min(10_000, given.stored - start))
            rows.tofile(file)
            labels.append(own)
    points = np.memmap(path, np.float32, "r", shape=(given.stored, given.columns))
    return points, np.concatenate(labels), draw(random, centres, basis, given.rows)[0]


def report(name, model, X, search, size):
    predicting, call = [], Predictor._call

    def clocked(*given):
        taken, answer = timed(lambda: call(*given))
        predicting.append(taken)
        return answer

    with patch.object(Predictor, "_call", clocked):
        seconds, result, memory = weighed(lambda: standoff.measure(model, X, n_jobs=2))
    own = seconds - sum(predicting)
    checking, checked = timed(lambda: standoff.check(result, model))
    line(
        name,
        np.sum(result.status == "closed"),
        np.sum(result.status == "rounding"),
        f"{np.min(result.lower / result.upper):.4f}",
        search,
        seconds / search,
        own / search,
        memory / size,
        checking / search,
        checked.proved,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=1_000_000, help="training rows")
    parser.add_argument("--columns", type=int, default=384)
    parser.add_argument("--rows", type=int, default=100, help="test rows")
    parser.add_argument("--rank", type=int, default=32, help="dimensions that the rows span")
    parser.add_argument("--scikit-learn", action="store_true")
    given = parser.parse_args()
    faiss.omp_set_num_threads(2)
    faiss.cvar.distance_compute_blas_threshold = 0  # its default is far slower on so few rows
    with tempfile.TemporaryDirectory() as folder:
        points, labels, X = problem(Path(folder) / "embeddings", given.rank, given)
        few = Searcher(points[:30_000], labels[:30_000])
        standoff.check(standoff.measure(few, X[:2]), few)  # loads the compiled code
        model = Searcher(points, labels)
        (search,) = fastest(lambda: model.search(X), seconds=0)  # maps the file in, too
        heading(
            "Model",
            "Exact",
            "Open only by rounding",
            "Least `lower / upper`",
            "FAISS, s",
            "`measure` / FAISS",
            "The same, less confirming",
            "Extra memory / data",
            "`check` / FAISS",
            "Re-proved",
        )
        report("FAISS", model, X, search, points.nbytes)
        if given.scikit_learn:
            model = KNeighborsClassifier(K, metric="cosine").fit(points, labels)
            report("scikit-learn", model, X, search, points.nbytes)
