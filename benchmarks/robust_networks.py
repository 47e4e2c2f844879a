"""Certified accuracy of two published robust CNNs, at the budgets of their papers."""

import argparse
from pathlib import Path

import numpy as np
import onnx
from harness import heading, line, timed

import standoff

NETWORKS = {"mnist": ("mnist_cnn_a_adv", 0.3), "cifar": ("cifar_cnn_a_mix", 2 / 255)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=list(NETWORKS))
    parser.add_argument("--timeout", type=float, default=30)
    given, threat = parser.parse_args(), standoff.Threat("linf", bounds=(0, 1))
    heading("Images", "Proven", "Not broken", "Seconds", "Safe rows with no certificate", "`check`")
    for name in given.sets:
        (file, budget), folder = NETWORKS[name], given.data / "robust-networks"
        model, rows = onnx.load(folder / f"{file}.onnx"), np.load(folder / f"{name}-200.npz")
        options = {"threat": threat, "budget": budget, "timeout": given.timeout}
        seconds, result = timed(lambda: standoff.measure(model, rows["X"], rows["y"], **options))  # noqa: B023
        bare = (result.verdict(budget) == "safe") & (result.evidence != "certificate")
        checking, _ = timed(lambda: standoff.check(result, model))  # noqa: B023
        shares = (f"{share:.1%}" for share in result.robust_accuracy(budget))
        line(name, *shares, round(seconds), bare.sum(), round(checking))


if __name__ == "__main__":
    main()
