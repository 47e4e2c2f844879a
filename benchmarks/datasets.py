"""The benchmark data sets, scaled and split as Wang, Liu, Yi, Zhou and Hsieh (2019) have them."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import minmax_scale

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


class Split(NamedTuple):
    X_train: np.ndarray
    y_train: np.ndarray
    X: np.ndarray
    y: np.ndarray


def load(folder, name):
    if name in ("mnist", "fashion"):
        home = folder / name if (folder / name).exists() or name == "mnist" else DEBIAN_FASHION
        return Split(*_images(home, "train"), *_images(home, "t10k"))
    if name == "usps":
        train, test = (np.loadtxt(folder / f"usps/zip.{part}.gz") for part in ("train", "test"))
        return Split(*_digits(train), *_digits(test))
    if name in ("diabetes", "australian"):
        X, y = _libsvm(folder / name / name)
        X = minmax_scale(X)
        return Split(X[:-200], y[:-200], X[-200:], y[-200:])
    if name == "pendigits":
        (X_train, y_train), (X, y) = (_libsvm(folder / name / (name + end)) for end in ("", ".t"))
        return Split(X_train / 100, y_train, X / 100, y)
    (X_train, y_train), (X, y) = (
        _libsvm(folder / name / f"{name}.scale{end}") for end in (".gz", ".t")
    )
    return Split((X_train + 1) / 2, y_train, (X + 1) / 2, y)


def _libsvm(path):
    X, y = load_svmlight_file(str(path))
    return X.toarray(), y.astype(int)


def _digits(table):
    return (table[:, 1:] + 1) / 2, table[:, 0].astype(int)


def _images(home, part):
    def values(kind, header):
        content = gzip.decompress((home / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return values("images-idx3", 16).reshape(-1, 784) / 255, values("labels-idx1", 8).astype(int)
