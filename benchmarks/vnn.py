"""`standoff verify` on instances of VNN-COMP, beside the winner's published results."""

import argparse
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import heading, line, timed

from standoff._io.onnx_files import load_onnx
from standoff._io.vnnlib import read_property
from standoff._run.verify import verify

LIMITS = {"acasxu": 116, "256x2": 120, "256x4": 300, "oval21": 720}
LONGEST = 300  # seconds, for a set that lists its own limits
WORDS = {"holds": "unsat", "violated": "sat"}


def decided(folder, instance, seconds):
    model = load_onnx(folder / instance.network)
    boxes = read_property(folder / instance.property, np.prod(model.shape), model.output_count)
    return verify(model, boxes, seconds).word


def run(folder, only, longest):
    instances, answers = pd.read_csv(folder / "expected.csv"), []
    decided(folder, instances.iloc[0], 1)  # loads the compiled search
    heading("network", "property", "winner", "its seconds", "standoff", "seconds", "wrong")
    for instance in instances.itertuples():
        if re.search(only, f"{instance.network} {instance.property} {instance.verdict}"):
            if "limit" in instances:
                limit = min(instance.limit, LONGEST)
            else:
                limit = next(limit for name, limit in LIMITS.items() if name in instance.network)
            seconds, word = timed(partial(decided, folder, instance, min(limit, longest)))
            names = (Path(path).name.split(".vnnlib")[0] for path in instance[1:3])
            published = WORDS.get(instance.verdict, instance.verdict)
            wrong = {word, published} == {"sat", "unsat"}
            line(*names, published, instance.published_seconds, word, seconds, "WRONG" * wrong)
            answers.append((word in ("sat", "unsat"), seconds, wrong))
    is_decided, seconds, wrong = np.reshape(answers, (-1, 3)).T
    print(
        f"\n{folder.name}: {is_decided.sum():.0f} of {len(answers)} decided, in "
        f"{seconds @ is_decided:.1f} s. {wrong.sum():.0f} contradict the published verdict."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", default=["vnn", "vnn2024"], metavar="NAME")
    parser.add_argument("--only", default="", help="a pattern for 'network property verdict'")
    parser.add_argument("--limit", type=float, default=np.inf, help="stop before the published one")
    given = parser.parse_args()
    for name in given.sets:
        run(given.data / name, given.only, given.limit)


if __name__ == "__main__":
    main()
