"""Certified training of a CNN on MNIST by `harden`, proven by `measure` on the whole test set."""

import argparse
import time
from pathlib import Path

import datasets
import numpy as np
import torch
from harness import heading, line
from torch import nn

import standoff
from standoff._run.training import Schedule, train

# By budget: the best published share that is proven, after hours on a GPU.
RECORDS = {0.1: 98.4, 0.3: 94.0}
THREAT, HELD_OUT = standoff.Threat("linf", bounds=(0, 1)), 1000
# Each convolution's channels in and out, size, stride and padding; then the dense layer's sizes.
NETWORKS = {
    "small": ([(1, 16, 4, 2, 1), (16, 32, 4, 2, 1)], (32 * 7 * 7, 256)),
    "wide": ([(1, 32, 4, 2, 1), (32, 64, 4, 2, 1)], (64 * 7 * 7, 256)),
    "seven-layer": (
        [(1, 64, 3, 1, 1), (64, 64, 3, 1, 1), (64, 128, 3, 2, 1), *[(128, 128, 3, 1, 1)] * 2],
        (128 * 14 * 14, 512),
    ),
}


class Ramp(nn.Module):
    """A ReLU that stops at 1. It can ignore noise on bright pixels as well as on dark ones."""

    def forward(self, x):
        return 1 - torch.relu(1 - torch.relu(x))


ACTIVATIONS = {"relu": nn.ReLU, "ramp": Ramp}


def network(name, activation):
    convolutions, (width, hidden) = NETWORKS[name]
    layers = []
    for shape in convolutions:
        layers += nn.Conv2d(*shape), nn.BatchNorm2d(shape[1]), activation()
    layers += nn.Flatten(), nn.Linear(width, hidden), nn.BatchNorm1d(hidden), activation()
    return nn.Sequential(*layers, nn.Linear(hidden, 10))


def clocked(job):
    """Return the job's answer, and its seconds by the clock and of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    return job(), round(time.perf_counter() - wall), round(time.process_time() - cpu)


def report(plain, split, budget, given):
    X_train, y_train, X, y = split
    module, *training = clocked(
        lambda: standoff.harden(
            plain,
            X_train[HELD_OUT:],
            y_train[HELD_OUT:],
            threat=THREAT,
            budget=budget,
            valid=(X_train[:HELD_OUT], y_train[:HELD_OUT]),
            max_loss=0.03,
            max_seconds=given.seconds,
            progress=True,
        )
    )
    if given.keep:
        torch.save(module.state_dict(), given.keep / f"{given.network}-{budget}.pt")
    result, *proving = clocked(
        lambda: standoff.measure(module, X, y, threat=THREAT, budget=budget, timeout=given.timeout)
    )
    shares = np.mean(result.label == y), *result.robust_accuracy(budget)
    percents = (f"{100 * share:.2f}" for share in shares)
    return given.network, budget, *percents, RECORDS.get(budget, ""), *training, *proving


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--budgets", nargs="+", type=float, default=list(RECORDS))
    parser.add_argument("--network", choices=NETWORKS, default="small")
    parser.add_argument("--activation", choices=ACTIVATIONS, default="relu")
    parser.add_argument("--seconds", type=float, default=1170, help="the limit of each `harden`")
    parser.add_argument("--timeout", type=float, default=1.0, help="seconds to prove a test row")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder for the trained weights")
    given = parser.parse_args()
    torch.backends.cudnn.enabled = False  # no bound covers the rounding of its kernels
    split = [
        part.reshape(-1, 1, 28, 28).astype(np.float32) if part.ndim > 1 else part
        for part in datasets.load(given.data, "mnist")
    ]
    torch.manual_seed(0)
    rows = (part[HELD_OUT:] for part in split[:2])
    fresh = network(given.network, ACTIVATIONS[given.activation])
    plain = train(fresh.to(given.device), *rows, Schedule(epochs=1))
    lines = [report(plain, split, budget, given) for budget in given.budgets]
    shares = "Clean", "Proven", "Not broken", "Record"
    heading("Network", "Budget", *shares, "Training, s", "Of CPU", "Proving, s", "Of CPU")
    for cells in lines:
        line(*cells)
