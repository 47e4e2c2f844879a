"""The benchmark data sets, scaled and split as Wang, Liu, Yi, Zhou and Hsieh (2019) have them."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import OneHotEncoder, StandardScaler, minmax_scale

from standoff import Threat

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours", "country", "income"),
]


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


def adult(folder):
    """The census table of Becker and Kohavi, in frames of whole numbers and raw strings."""

    def part(name):
        path = folder / f"adult/adult.{name}.gz"
        X = pd.read_csv(path, names=ADULT_COLUMNS, skipinitialspace=True, comment="|")
        return X, X.pop("income").str.rstrip(".").to_numpy()

    return Split(*part("data"), *part("test"))


def credit_encoder(X_train):
    numbers = list(X_train.select_dtypes("number"))
    return make_column_transformer(
        (StandardScaler(), numbers),
        (OneHotEncoder(sparse_output=False), list(X_train.drop(columns=numbers))),
    )


def credit_threat(X_train, norm="l2"):
    """What an applicant could change. Frozen numbers need no bounds."""
    frozen = ["race", "sex", "country", "fnlwgt", "education", "education-num"]
    numbers = X_train.drop(columns=frozen).select_dtypes("number")
    return Threat(
        norm,
        frozen=frozen,
        increase_only=["age"],
        integer=list(X_train.select_dtypes("number")),
        bounds={name: (column.min(), column.max()) for name, column in numbers.items()},
        scale=numbers.std().to_dict(),
    )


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
