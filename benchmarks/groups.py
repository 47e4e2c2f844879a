"""What `by=` and `--by` cost: a million rows in 50 groups, beside the same run with none.

The model is linear, so that the search is as small a part of the run as it can be. Times are of
the CPU. It needs no data files.
"""

import argparse
import os
import tempfile
import time

import numpy as np
import pandas as pd
import skops.io
from click.testing import CliRunner
from harness import heading, line
from sklearn.linear_model import LogisticRegression

import standoff
from standoff._cli import main


def least_cpu(jobs, turns):
    times = np.zeros((turns, len(jobs)))
    for turn, k in np.ndindex(times.shape):
        started = time.process_time()
        jobs[k]()
        times[turn, k] = time.process_time() - started
    return times.min(axis=0).tolist()


def gate(*options):
    words = "measure model.skops rows.parquet --label y --budget 0.1 --min-safe-each 0 --jobs 1"
    done = CliRunner().invoke(main, [*words.split(), *options])
    assert done.exit_code == 0, done.output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--turns", type=int, default=3)
    given, random = parser.parse_args(), np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(given.rows, 20))).add_prefix("x")
    y = (X @ random.normal(size=20) + random.normal(size=given.rows) > 0).astype(int)
    region = pd.Series(random.integers(50, size=given.rows), name="region").map("area {}".format)
    model = LogisticRegression().fit(X[:5000], y[:5000])

    def summary(budget, by):
        return lambda: repr(standoff.measure(model, X, y, budget=budget, by=by, n_jobs=1))

    runs = {
        "`measure` and its summary, at a budget": [summary(0.1, by) for by in (None, region)],
        "The same, with no budget": [summary(None, by) for by in (None, region)],
        "The gate, from a Parquet file": [gate, lambda: gate("--by", "region")],
    }
    heading("Run", "No groups, s", "50 groups, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        X.assign(y=y, region=region).to_parquet("rows.parquet")
        skops.io.dump(model, "model.skops")
        for name, jobs in runs.items():
            plain, grouped = least_cpu(jobs, given.turns)
            line(name, plain, grouped, grouped / plain)
