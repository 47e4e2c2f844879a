"""Networks that are trained on interval bounds: the cost of a proof, beside plain intervals.

Each is trained here, briefly, and its weights are kept for reuse.
"""

import tempfile
from pathlib import Path

import datasets
import torch
from harness import arguments, fastest, heading, line, weighed
from torch import nn
from torch.nn import functional

import standoff

BUDGET = 0.1
_ROWS_TRAINED = {"small": 120_000, "seven-layer": 12_000}


def network(name):
    def convolutions(*shapes):
        return [part for shape in shapes for part in (nn.Conv2d(*shape), nn.ReLU())]

    if name == "small":
        layers, sizes = convolutions((1, 16, 4, 2, 1), (16, 32, 4, 2, 1)), (1568, 100)
    else:
        wide = [(1, 64, 3, 1, 1), (64, 64, 3, 1, 1), (64, 128, 3, 2, 1), *[(128, 128, 3, 1, 1)] * 2]
        layers, sizes = convolutions(*wide), (128 * 14 * 14, 512)
    dense = nn.Flatten(), nn.Linear(*sizes), nn.ReLU(), nn.Linear(sizes[1], 10)
    return nn.Sequential(*layers, *dense)


def margins(module, X, y, radius):
    """Bound the label's lead over each class by plain intervals, with no allowance for rounding."""
    low, high = (X - radius).clamp(0, 1), (X + radius).clamp(0, 1)
    for layer in module[:-1]:
        if isinstance(layer, nn.ReLU | nn.Flatten):
            low, high = layer(low), layer(high)
            continue
        middle, spread, weights = layer((low + high) / 2), (high - low) / 2, layer.weight.abs()
        if isinstance(layer, nn.Linear):
            spread = spread @ weights.T
        else:
            spread = functional.conv2d(spread, weights, None, layer.stride, layer.padding)
        low, high = middle - spread, middle + spread
    weights, bias = (part[y, None] - part for part in (module[-1].weight, module[-1].bias))
    leads = weights.clamp(min=0) @ low[..., None] + weights.clamp(max=0) @ high[..., None]
    return leads[..., 0] + bias


def trained(name, X, y):
    """Start as Shi and others (2021) do, so that intervals do not grow from layer to layer."""
    torch.manual_seed(0)
    module, kept = network(name), Path(tempfile.gettempdir()) / f"standoff-benchmark-ibp-{name}.pt"
    if not kept.exists():
        optimiser, steps = torch.optim.Adam(module.parameters(), 5e-4), _ROWS_TRAINED[name] // 32
        for layer in module if name != "small" else ():
            if hasattr(layer, "weight") and layer.weight.ndim == 4:
                nn.init.dirac_(layer.weight[: layer.in_channels])
                layer.weight.data[layer.in_channels :] *= 0.3 if layer.in_channels > 1 else 1
                layer.bias.data.zero_()
        for step in range(steps):
            rows, radius = (
                torch.randint(len(X), (32,)),
                1.1 * BUDGET * min(1, 2 * step / steps) ** 2,
            )
            optimiser.zero_grad()
            functional.cross_entropy(-margins(module, X[rows], y[rows], radius), y[rows]).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 10)
            optimiser.step()
        torch.save(module.state_dict(), kept)
    module.load_state_dict(torch.load(kept, weights_only=True))
    return module.eval()


def report(name, module, X, y):
    @torch.no_grad()
    def plain(X, y):
        parts = zip(X.split(100), y.split(100), strict=True)
        leads = torch.cat([margins(module, *part, BUDGET) for part in parts])
        return (leads > 0).sum(axis=1) == 9

    def measured(rows, **options):
        threat = standoff.Threat("linf", bounds=(0, 1))
        return standoff.measure(module, X[rows], threat=threat, budget=BUDGET, n_jobs=1, **options)

    torch.set_num_threads(1)
    safe = plain(X, y)
    _, own, memory = weighed(lambda: measured(safe))
    proven = [(r.lower > BUDGET).sum() for r in (own, measured(safe, arithmetic="real"))]
    jobs = (
        lambda: plain(X[safe], y[safe]),
        lambda: measured(safe),
        lambda: standoff.check(own, module),
    )
    times = 1e3 * fastest(*jobs) / safe.sum().item()
    line(
        name, len(X), safe.sum().item(), *proven, *times, times[1] / times[0], round(memory / 2**20)
    )


if __name__ == "__main__":
    given = arguments(__doc__, list(_ROWS_TRAINED), 2000)
    split = datasets.load(given.data, "mnist")
    X_train, X = (
        torch.tensor(rows.reshape(-1, 1, 28, 28), dtype=torch.float32) for rows in split[::2]
    )
    counts = "Rows", "Plain intervals prove", "standoff", "In real arithmetic"
    heading("Network", *counts, "Plain, ms a row", "`measure`", "`check`", "Ratio", "Peak, MiB")
    for name in given.sets:
        module = trained(name, X_train, torch.tensor(split.y_train))
        rows = given.rows if name == "small" else given.rows // 10
        report(name, module, X[:rows], torch.tensor(split.y[:rows]))
