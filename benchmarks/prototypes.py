"""`harden` on 1-NN for MNIST at L2 1.58, on the whole test set, beside the record."""

import time

import datasets
from harness import arguments, heading, line, neighbours, timed

import standoff

BUDGET, THREAT = 1.58, standoff.Threat("l2", bounds=(0, 1))
RECORD = "73.0"  # Voráček and Hein (2022)

if __name__ == "__main__":
    given = arguments(__doc__, ["mnist"], 10_000)
    heading("Data", "Prototypes", "Clean", "Proven", "Record", "Seconds", "CPU seconds")
    for name in given.sets:
        split, started = datasets.load(given.data, name), time.process_time()
        options = {"threat": THREAT, "budget": BUDGET, "max_seconds": 1200, "progress": True}
        seconds, model = timed(
            lambda s=split, o=options: standoff.harden(neighbours(s), *s[:2], **o)
        )
        cpu, X, y = time.process_time() - started, split.X[: given.rows], split.y[: given.rows]
        result = standoff.measure(model, X, y, threat=THREAT, budget=BUDGET)
        shares = model.score(X, y), result.robust_accuracy(BUDGET)[0]
        cells = *(f"{100 * share:.2f}" for share in shares), RECORD * (name == "mnist")
        line(name, model.n_samples_fit_, *cells, round(seconds), round(cpu))
