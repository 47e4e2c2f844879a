"""How long commands take to start: the first time, and once compiled.

Give the folder of another checkout to see it beside this one. It needs the `onnx` extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser
import pandas as pd
import skops.io
from harness import fastest, heading, line, timed
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
tiny (float[1, 2] x) => (float[1, 1] y)
<float[2, 3] first = {1, -1, 2, 1, 1, -2}, float[3, 1] second = {1, -1, 1}>
{ sums = MatMul(x, first)  hidden = Relu(sums)  y = MatMul(hidden, second) }
"""
PROPERTY = """
(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= X_1 0)) (assert (<= X_1 1))
(assert (<= Y_0 -0.5))
"""
# Where PyTorch and Dask are installed, skops would spend seconds importing them. standoff keeps it
# from that, and so must the baseline, or the saving would hide our own cost.
LOAD_SKOPS = """
import sys
for name in "cupy", "dask", "torch":
    sys.modules[f"sklearn.externals.array_api_compat.{name}"] = None
import skops.io
skops.io.load("model.skops")
"""
# Each command, and a program that only loads its model.
COMMANDS = {
    "demo": "from sklearn import datasets, neighbors",
    "measure model.skops rows.csv": LOAD_SKOPS,
    "verify net.onnx safe.vnnlib": (
        "import onnx, onnxruntime; onnx.load('net.onnx'); onnxruntime.InferenceSession('net.onnx')"
    ),
}


def write_inputs(folder):
    X, y = load_iris(return_X_y=True)
    skops.io.dump(KNeighborsClassifier(1, algorithm="brute").fit(X, y), folder / "model.skops")
    pd.DataFrame(np.round(X[::15] + 0.03, 2)).to_csv(folder / "rows.csv", index=False, header=False)
    onnx.save(onnx.parser.parse_model(NETWORK), folder / "net.onnx")
    (folder / "safe.vnnlib").write_text(PROPERTY)


def python(folder, checkout, cache, *words):
    settings = {"PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": str(cache)}
    settings["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    command = [sys.executable, *words]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, capture_output=True)


def compare(folder, checkouts, command, loading):
    caches = [tempfile.mkdtemp(dir=folder) for _ in checkouts]
    own = [partial(python, folder, *pair) for pair in zip(checkouts, caches, strict=True)]
    runs = [partial(run, "-m", "standoff", *command.split()) for run in own]
    firsts = [timed(run)[0] for run in runs]
    loaded, *laters = fastest(partial(own[0], "-c", loading), *runs)
    for checkout, first, later in zip(checkouts, firsts, laters, strict=True):
        line(f"`{command.split()[0]}`", checkout.name, first, later, loaded, later - loaded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="other checkouts")
    checkouts = [
        Path(__file__).resolve().parents[1],
        *map(Path.resolve, parser.parse_args().others),
    ]
    heading(
        "Command", "Checkout", "First run, s", "Later, s", "Loading the model, s", "Beyond it, s"
    )
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for command, loading in COMMANDS.items():
            compare(folder, checkouts, command, loading)
