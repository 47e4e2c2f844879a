"""Memory, and what rounding costs, on a CIFAR ResNet-18 with random weights."""

import itertools

import numpy as np
import torch
from harness import heading, line, weighed
from torch import nn

import standoff


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        self.long = nn.Sequential(first, nn.ReLU(), second)
        self.short = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.long(x) + self.short(x)).relu()


def resnet(for_intervals):
    """Interval training starts from weights that keep an interval's width (Shi et al. 2021)."""
    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    module = nn.Sequential(convolution(3, 64, 3), nn.ReLU(), *map(Block, widths, widths[1:]), *head)
    for layer in module.modules() if for_intervals else ():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=(2 * np.pi) ** 0.5 / layer.weight[0].numel())
    return module.eval()


if __name__ == "__main__":
    X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    threat = standoff.Threat("linf", bounds=(0, 1))
    heading("Weights", "Arithmetic", "Median lower", "Median upper", "Seconds a row", "Peak, MiB")
    for weights, arithmetic in itertools.product(("for intervals", "usual"), ("model", "real")):
        module = resnet(weights == "for intervals")
        options = {"threat": threat, "timeout": 10, "arithmetic": arithmetic, "n_jobs": 1}
        seconds, result, memory = weighed(lambda: standoff.measure(module, X, **options))  # noqa: B023
        ends = (float(np.median(end)) for end in (result.lower, result.upper))
        line(weights, arithmetic, *ends, seconds / len(X), round(memory / 2**20))
        standoff.check(result, module)
