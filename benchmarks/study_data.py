"""The data for the studies of training, cut into rows to train, to validate and to test."""

import tarfile
from typing import Any, NamedTuple

import datasets
import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale

from standoff._core.mail import from_bytes


class Parts(NamedTuple):
    """Each is a pair (X, y). No study sees the test rows."""

    train: Any
    valid: Any
    test: Any


def parts(folder, name):
    """Cut a set 60/20/20. Where it has its own test rows, a fifth of the others validate."""
    if name == "satimage-binary":  # the classes above 3 against the rest
        return Parts(*((X, 1 * (y > 3)) for X, y in parts(folder, "satimage")))
    if name in ("letter", "pendigits", "satimage", "usps", "mnist"):
        X, y, X_test, y_test = datasets.load(folder, name)
        _, test = _cut(X_test, y_test, 1000)
        return Parts(*_cut(X[:12_000], y[:12_000], 0.2), test)
    rest, test = _cut(*_whole(folder, name), 0.2)
    return Parts(*_cut(*rest, 0.25), test)


def _cut(X, y, size):
    X_rest, X_part, y_rest, y_part = train_test_split(
        X, y, test_size=size, random_state=0, stratify=y
    )
    return (X_rest, y_rest), (X_part, y_part)


def _whole(folder, name):
    if name == "sms":
        lines = (folder / "sms-spam/SMSSpamCollection").read_text("utf-8").strip().split("\n")
        labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
        return list(texts), np.array(labels)
    if name == "spamassassin":
        with tarfile.open(folder / "spamassassin/easy_ham_and_spam.tar.xz") as archive:
            files = [member for member in archive if member.isfile()]
            texts = [from_bytes(archive.extractfile(member).read()) for member in files]
        return texts, np.where([file.name.startswith("spam") for file in files], "spam", "ham")
    if name == "spambase":
        table = np.loadtxt(folder / "spambase/spambase.data", delimiter=",")
        return table[:, :-1], table[:, -1].astype(int)
    X, y = datasets._libsvm(folder / name / name)
    return minmax_scale(X), y
