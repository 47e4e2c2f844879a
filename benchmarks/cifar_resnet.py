"""What rounding costs on a CIFAR ResNet-18 with random weights: the bound at the radius 0."""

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


if __name__ == "__main__":
    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    module = nn.Sequential(convolution(3, 64, 3), nn.ReLU(), *map(Block, widths, widths[1:]), *head)
    X, threat = torch.rand(2, 3, 32, 32), standoff.Threat("linf", bounds=(0, 1))
    heading("Arithmetic", "Median lower", "Median upper", "Seconds a row", "Peak, MiB")
    for arithmetic in ("model", "real"):
        options = {"threat": threat, "timeout": 10, "arithmetic": arithmetic, "n_jobs": 1}
        seconds, result, memory = weighed(lambda: standoff.measure(module.eval(), X, **options))  # noqa: B023
        ends = (float(np.median(end)) for end in (result.lower, result.upper))
        line(arithmetic, *ends, seconds / len(X), round(memory / 2**20))
        standoff.check(result, module)
