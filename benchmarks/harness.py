"""What the benchmarks share: their arguments, their timing and their tables."""

import argparse
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController()


def arguments(description, sets, rows, reference=False):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=sets, metavar="NAME")
    parser.add_argument("--rows", type=int, default=rows, help="test rows of each set")
    if reference:
        parser.add_argument("--reference", type=Path, help="knn.csv: the paper's own answers")
    return parser.parse_args()


def neighbours(split, k=1):
    return KNeighborsClassifier(k, algorithm="brute").fit(split.X_train, split.y_train)


def fastest(*jobs, seconds=8.0):
    """Take turns at the jobs, at least three times, and return each one's least time."""
    times, until = [], time.perf_counter() + seconds
    while len(times) < 3 or (time.perf_counter() < until and len(times) < 50):
        times.append([timed(job)[0] for job in jobs])
    return np.min(times, axis=0)


def predict_with(threads, model, X):
    with _LIBRARIES.limit(limits=threads):
        return model.predict(X)


def timed(job):
    started = time.perf_counter()
    answer = job()
    return time.perf_counter() - started, answer


def weighed(job):
    """Return the job's seconds, its answer, and the most bytes that it added. Linux only."""

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    return *timed(job), resident("VmHWM") - before


def reference_rows(path, name, k):
    if path is None:
        return pd.DataFrame(columns=["row", "lower", "upper", "time_in_predicts"])
    table = pd.read_csv(path)
    return table[(table.dataset.str.startswith(name)) & (table.k == k)]


def tolerance(size):
    return 1e-4 * size + 1e-6


def heading(*columns):
    print()
    line(*columns)
    print("|---" * len(columns) + "|")


def line(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
