"""Witnesses for a pretrained ResNet-18 (timm/resnet18.a1_in1k), on two sample photographs."""

import resource
from itertools import product

import numpy as np
import torch
from harness import heading, line
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn import functional

import standoff


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = 1 if before == width else 2
        self.conv1, self.bn1 = (
            nn.Conv2d(before, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """Takes pixels from 0 to 1. The names are those of the published weights."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        mean, spread = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        x = functional.max_pool2d(self.bn1(self.conv1((x - mean) / spread)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def main():
    module = ResNet18().eval()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    photographs = torch.tensor(np.stack(load_sample_images().images)[:, :, 106:533] / 255).float()
    X = functional.interpolate(photographs.permute(0, 3, 1, 2), 224, mode="area").numpy()
    heading("norm", "timeout", "lower", "upper", "label", "witness's label", "seconds a row")
    for norm, timeout in (("linf", 1), ("linf", 5), ("l2", 1), ("l2", 5), ("patch", 5)):
        threat = standoff.Threat(norm, bounds=(0, 1))
        result = standoff.measure(module, X, threat=threat, timeout=timeout)
        standoff.check(result, module)
        for row in range(len(X)):
            line(
                norm,
                timeout,
                *(
                    getattr(result, name)[row]
                    for name in ("lower", "upper", "label", "witness_label", "seconds")
                ),
            )
    levels = np.rint(X * 255)
    heading("norm", "on the grid", "upper", "flips as an 8-bit image", "seconds a row")
    for norm, step in product(("linf", "l2"), (None, 1 / 255)):
        threat = standoff.Threat(norm, bounds=(0, 1), step=step)
        result = standoff.measure(module, levels / 255, threat=threat, timeout=5)
        standoff.check(result, module)
        saved = module(torch.tensor(np.rint(result.witness * 255) / 255)).argmax(1).numpy()
        for row, flips in enumerate(saved != result.label):
            line(norm, str(bool(step)), result.upper[row], str(flips), result.seconds[row])
    print(
        f"\n{result.note[0]} Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB"
    )


if __name__ == "__main__":
    main()
