"""How near the bounds come to the witnesses at the default timeout, and a check against HiGHS."""

import sys
from pathlib import Path

import numpy as np
from harness import arguments, heading, line, timed, tolerance
from mnist_networks import trained
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import standoff

sys.path.append(str(Path(__file__).parents[1]))
from tests.oracles.networks import distance, steps_of_mlp

_DIGITS_ROWS, _HIGHS_ROWS = 200, 10


def beside_highs(model, result):
    steps, agreeing, spent = steps_of_mlp(model), 0, 0.0
    for x, label, lower, upper in list(
        zip(result.X, result.label, result.lower, result.upper, strict=True)
    )[:_HIGHS_ROWS]:
        seconds, oracle = timed(lambda: distance(steps, x, label, "linf", 0, 1, upper * 1.01))  # noqa: B023
        agreeing += lower <= oracle + 1e-7 and abs(upper - oracle) <= tolerance(oracle)
        spent += seconds
    ours = result.seconds[:_HIGHS_ROWS].sum()
    return (
        f"HiGHS agrees on {agreeing} of {_HIGHS_ROWS} rows, in {spent:.3g} s against {ours:.3g} s."
    )


def main():
    given, note = arguments(__doc__, ["digits", "dense", "cnn"], 8), ""
    heading(
        "network",
        "norm",
        "rows",
        "exact",
        "median lower / upper",
        "median upper",
        "seconds",
        "check",
    )
    for name in given.sets:
        if name == "digits":
            X, y = load_digits(return_X_y=True)
            model = MLPClassifier((25, 25), max_iter=600, random_state=0).fit(
                X[:1300] / 16, y[:1300]
            )
            X = X[-_DIGITS_ROWS:] / 16
        else:
            model, X, _ = trained(given.data, name)
            X = X[: given.rows]
        standoff.check(standoff.measure(model, X[:1], timeout=0.05), model)
        for norm in ("linf", "l2", "l1", "l0", "patch"):
            threat = standoff.Threat(norm, bounds=(0, 1))
            seconds, result = timed(lambda: standoff.measure(model, X, threat=threat))  # noqa: B023
            checking, _ = timed(lambda: standoff.check(result, model, strict=True))  # noqa: B023
            medians = np.median(result.lower / result.upper), np.median(result.upper)
            line(name, norm, len(X), f"{result.exact.mean():.1%}", *medians, seconds, checking)
            note = beside_highs(model, result) if (name, norm) == ("digits", "linf") else note
    print("\n" + note)


if __name__ == "__main__":
    main()
