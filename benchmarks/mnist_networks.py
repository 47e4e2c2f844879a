"""The MNIST networks that the benchmarks share, for pixels from 0 to 1."""

import tempfile
from pathlib import Path

import datasets
import numpy as np
import torch
from torch import nn

from standoff._run.training import Schedule, train

LAYERS = {
    "dense": lambda: [nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64)],
    "cnn": lambda: [
        *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 64)),
    ],
}


def trained(folder, name):
    """Return a network and the test images that it gets right. Its weights are kept for reuse."""
    split = datasets.load(folder, "mnist")
    X_train, X = (rows.reshape(-1, 1, 28, 28).astype(np.float32) for rows in split[::2])
    torch.manual_seed(0)
    module = nn.Sequential(*LAYERS[name](), nn.ReLU(), nn.Linear(64, 10)).eval()
    kept = Path(tempfile.gettempdir()) / f"standoff-benchmark-{name}.pt"
    if not kept.exists():
        torch.save(train(module, X_train, split.y_train, Schedule(epochs=3)).state_dict(), kept)
    module.load_state_dict(torch.load(kept, weights_only=True))
    with torch.no_grad():
        right = module(torch.from_numpy(X[:1000])).argmax(dim=1).numpy() == split.y[:1000]
    return module, X[:1000][right], split.y[:1000][right]
