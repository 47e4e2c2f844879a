"""What the grid of 8-bit pixels costs on MNIST, beside the same threat over all floats."""

from itertools import product

import datasets
import numpy as np
from harness import arguments, heading, line, neighbours
from mnist_networks import trained
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import standoff


def main():
    given = arguments(__doc__, ["logistic", "forest", "1-NN", "dense"], 10)
    split = datasets.load(given.data, "mnist")
    split = split._replace(X_train=split.X_train[:5000], y_train=split.y_train[:5000])
    fits = {
        "logistic": lambda: LogisticRegression(max_iter=500).fit(*split[:2]),
        "forest": lambda: RandomForestClassifier(20, max_depth=8, random_state=0).fit(*split[:2]),
        "1-NN": lambda: neighbours(split),
    }
    heading("model", "norm", "step", "exact", "mean lower", "mean upper", "seconds a row")
    for name in given.sets:
        model, X = (fits[name](), split.X) if name in fits else trained(given.data, name)[:2]
        for norm, step in product(("linf", "l2"), (None, 1 / 255)):
            threat = standoff.Threat(norm, bounds=(0, 1), step=step)
            result = standoff.measure(model, X[: given.rows], threat=threat, n_jobs=1)
            standoff.check(result, model)
            ends = (f"{np.mean(end):.4f}" for end in (result.lower, result.upper))
            line(name, norm, step and "1/255", result.exact.sum(), *ends, result.seconds.mean())


if __name__ == "__main__":
    main()
