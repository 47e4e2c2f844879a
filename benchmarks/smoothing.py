"""Randomised smoothing: how often a bound is wrong, what early stopping saves, and a ResNet.

The figures are counts of rows and samples, so they do not depend on the machine's load.
"""

import argparse
from pathlib import Path

import datasets
import numpy as np
import torch
from harness import heading, line
from scipy import stats
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from torch import nn

import standoff

TRIALS, SIGMA, SAMPLES, SELECTION = 2000, 0.5, 100_000, 100


def linear(_):
    """A halfspace is its own exact vote, so the true radius is the distance to its boundary.

    Each trial is another row at that distance, with noise from a seed of its own. The hardest
    budget lies just beyond the true radius, where every early look is a chance to be wrong.
    """
    random, distance = np.random.default_rng(0), 0.5
    train = random.normal(size=(200, 5))
    model = LogisticRegression().fit(train, train @ random.normal(size=5) > 0.5)
    w, X = model.coef_[0], random.normal(size=(TRIALS, 5))
    X += (distance * np.linalg.norm(w) - model.decision_function(X))[:, None] * w / (w @ w)
    print(f"\nOf {TRIALS:,} trials, those whose bound passes the true radius of {distance}")
    allowed = "Allowed on average", "Allowed in 19 runs of 20"
    heading("Failure probability", *allowed, "No budget", "Budget of 0.501", "Median bound")
    for failure in (0.001, 0.01, 0.1):
        smoothed = standoff.smooth(model, SIGMA, failure_probability=failure)
        full, early = (standoff.measure(smoothed, X, budget=b).lower for b in (None, 0.501))
        passed = (int(np.sum(lower > distance)) for lower in (full, early))
        most = int(stats.binom.ppf(0.95, TRIALS, failure))
        line(failure, round(failure * TRIALS), most, *passed, float(np.median(full)))


def noise_trained(X, y, kept):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 12, 6, 3), nn.ReLU(), nn.Conv2d(12, 24, 4, 2), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(24 * 3 * 3, 64), nn.ReLU(), nn.Linear(64, 10))
    if kept and kept.exists():
        model.load_state_dict(torch.load(kept, weights_only=True))
        return model.eval()
    batches = [batch for _ in range(4) for batch in torch.randperm(len(X)).split(128)]
    optimizer = torch.optim.Adam(model.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for batch in batches:
        noisy = X[batch] + SIGMA * torch.randn_like(X[batch])
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(noisy), y[batch]).backward()
        optimizer.step()
        rates.step()
    if kept:
        torch.save(model.state_dict(), kept)
    return model.eval()


def mnist(given):
    split, rows = datasets.load(given.data, "mnist"), given.rows
    X_train, X = (torch.tensor(X).float().view(-1, 1, 28, 28) for X in (split.X_train, split.X))
    y_train, weights = torch.tensor(split.y_train).long(), given.keep and given.keep / "mnist.pt"
    smoothed = standoff.smooth(noise_trained(X_train, y_train, weights), SIGMA)

    def measured(budget):
        kept = given.keep and given.keep / f"mnist-{rows}-{budget}.standoff"
        options = {"budget": budget, "queries": SELECTION + SAMPLES, "checkpoint": kept}
        return standoff.measure(smoothed, X[:rows], split.y[:rows], **options)

    full = measured(None)
    print(f"\n{np.mean(full.label == full.y):.1%} of {rows} rows are labelled correctly")
    heading("Budget", "Safe, with all samples", "Stopped early", "Samples a row", "Median", "Fewer")
    for budget in (0.5, 1.0, 1.5):
        early = measured(budget)
        shares = (f"{result.robust_accuracy(budget)[0]:.1%}" for result in (full, early))
        counts = (f"{count:,.0f}" for count in (early.queries.mean(), np.median(early.queries)))
        line(budget, *shares, *counts, f"{full.queries.sum() / early.queries.sum():.0f}x")


def resnet(_):
    """It downloads the weights. The model was not trained with noise, and is taken as it is."""
    from PIL import Image, ImageOps
    from transformers import pipeline

    classifier = pipeline("image-classification", "microsoft/resnet-50")
    photos = [ImageOps.fit(Image.fromarray(x), (224, 224)) for x in load_sample_images().images]
    heading("Sigma, of 255", "Photo", "Label", "Smoothed label", "L2 radius, of 255", "Samples")
    for sigma in (0.12, 0.25):
        smoothed = standoff.smooth(classifier, 255 * sigma, samples=20)
        result = standoff.measure(smoothed, photos, queries=120)
        for k, name in enumerate(("china.jpg", "flower.jpg")):
            own, radius = classifier(photos[k])[0]["label"], float(result.lower[k] / 255)
            line(sigma, name, own, result.label[k], radius, result.queries[k])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (linear, mnist, resnet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--rows", type=int, default=200, help="test rows of MNIST")
    parser.add_argument(
        "--keep", type=Path, help="a folder for weights and checkpoints, to go on from"
    )
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
