"""`standoff verify` on the VNN-COMP 2021 instances, beside the winner's published results."""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd
from harness import heading, line, timed

from standoff._io.onnx_files import load_onnx
from standoff._io.vnnlib import read_property
from standoff._run.verify import verify

LIMITS = {"acasxu": 116, "256x2": 120, "256x4": 300, "oval21": 720}
WORDS = {"holds": "unsat", "violated": "sat", "timeout": "timeout"}


def decided(folder, instance, seconds):
    model = load_onnx(folder / instance.network)
    boxes = read_property(folder / instance.property, np.prod(model.shape), model.output_count)
    return verify(model, boxes, seconds).word


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--only", default="", help="a pattern for 'network property verdict'")
    parser.add_argument("--limit", type=float, default=np.inf, help="stop before the published one")
    given = parser.parse_args()
    folder = given.data / "vnn"
    instances = pd.read_csv(folder / "expected.csv")
    decided(folder, instances.iloc[0], 1)  # loads the compiled search
    heading("network", "property", "winner", "its seconds", "standoff", "seconds", "wrong")
    for instance in instances.itertuples():
        if re.search(given.only, f"{instance.network} {instance.property} {instance.verdict}"):
            limit = next(limit for name, limit in LIMITS.items() if name in instance.network)
            seconds, word = timed(lambda: decided(folder, instance, min(limit, given.limit)))  # noqa: B023
            names = (Path(path).name.split(".vnnlib")[0] for path in instance[1:3])
            published = WORDS[instance.verdict]
            wrong = {word, published} == {"sat", "unsat"}
            line(*names, published, instance.published_seconds, word, seconds, "WRONG" * wrong)


if __name__ == "__main__":
    main()
