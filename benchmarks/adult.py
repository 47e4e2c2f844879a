"""The credit set-up on Adult: the training rows, the measured rows and the threat."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from datasets import adult, credit_threat

from standoff import Threat

ROWS = 200


class Credit(NamedTuple):
    X_train: pd.DataFrame  # whole numbers and raw strings
    y_train: np.ndarray  # 1 for an income over 50,000
    X: pd.DataFrame  # the first rows of the test set
    threat: Threat  # L1 in standard deviations, with frozen, whole and one-way columns

    @property
    def numbers(self):
        return list(self.X_train.select_dtypes("number"))

    @property
    def texts(self):
        return list(self.X_train.drop(columns=self.numbers))


def credit(folder, rows=ROWS, norm="l1"):
    split = adult(folder)
    y_train = (split.y_train == ">50K").astype(int)
    return Credit(split.X_train, y_train, split.X[:rows], credit_threat(split.X_train, norm))
