"""What saving progress costs, and what a second Dask worker gains."""

import tempfile
from pathlib import Path

from datasets import load
from distributed import Client, LocalCluster
from harness import arguments, heading, line, neighbours, timed
from sklearn.ensemble import RandomForestClassifier

import standoff
from standoff._run.checkpoint import Checkpoint


def jobs(folder, names):
    """Yield runs of about a minute on one thread: one with a large model, one with uneven rows."""
    if "mnist" in names:
        split = load(folder, "mnist")
        yield "1-NN, MNIST", neighbours(split), split.X
    if "letter" in names:
        split = load(folder, "letter")
        forest = RandomForestClassifier(100, max_depth=12, random_state=0)
        yield "Forest, Letter", forest.fit(split.X_train, split.y_train), split.X


def saving(model, X):
    """Return the seconds with one save at the end, with a checkpoint, and of its earlier saves."""
    saves, save = [], Checkpoint.save
    Checkpoint.save = lambda self: saves.append(timed(lambda: save(self))[0])
    with tempfile.TemporaryDirectory() as folder:
        once, often = Path(folder, "once"), Path(folder, "often")
        plain, _ = timed(lambda: standoff.save(standoff.measure(model, X, n_jobs=1), once))
        kept, _ = timed(lambda: standoff.measure(model, X, n_jobs=1, checkpoint=often))
    Checkpoint.save = save
    return plain, kept, sum(saves[:-1])


def on_workers(count, model, X):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    cluster = LocalCluster(n_workers=count, threads_per_worker=1, **local)
    with cluster, Client(cluster) as client:
        standoff.measure(model, X[:8], client=client)  # imports, and loads the kernels
        return timed(lambda: standoff.measure(model, X, client=client))


if __name__ == "__main__":
    given = arguments(__doc__, ["mnist", "letter"], None)
    cases = [(name, model, X[: given.rows]) for name, model, X in jobs(given.data, given.sets)]
    heading("Run", "Saved once, s", "With a checkpoint, s", "Cost", "Saves on the way, s")
    for name, model, X in cases:
        standoff.measure(model, X[:8])
        plain, kept, on_the_way = saving(model, X)
        line(name, plain, kept, f"{kept / plain - 1:.1%}", on_the_way)
    heading("Run", "One worker, s", "Two workers, s", "Gain", "Closed brackets that agree")
    for name, model, X in cases:
        (one, alone), (two, shared) = (on_workers(count, model, X) for count in (1, 2))
        closed = alone.exact & shared.exact
        agree = abs(alone.upper - shared.upper)[closed] <= 1e-4 * alone.upper[closed] + 1e-6
        line(name, one, two, one / two, f"{agree.sum():,} of {closed.sum():,}")
