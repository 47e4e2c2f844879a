"""Stored version-2 results must load and check in every later release.

`python tests/files/test_version_2.py` writes them again. Once version 2 is released, never do that.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import standoff

FOLDER = Path(__file__).with_name("version-2")
SHEET = pd.DataFrame({"debt": [9.0, np.nan, 0, 8, 1], "job": ["a", "a", "b", "a", "b"]})
KINDS = np.array([0, 0, 1, 0, 1])
THREAT = standoff.Threat("l1", bounds={"debt": (0, 9)}, cost={"job": 2.5}, missing={"debt": 0.5})
NUMBERS = {"x": [3.0, 4, 0, 2, 1], "z": [0.0, 2, 5, 1.5, 3]}
COUNTS = pd.DataFrame(NUMBERS).to_numpy()


def lender(classifier, reads_job=True):
    columns = [(SimpleImputer(), ["debt"])] + [(OneHotEncoder(), ["job"])] * reads_job
    return make_pipeline(make_column_transformer(*columns), classifier).fit(SHEET, KINDS)


# These fits involve no chance, so any later version of a library gives the same models.
BAYES = MultinomialNB().fit(pd.DataFrame(NUMBERS), KINDS)
TAGGER = MultiOutputClassifier(MultinomialNB()).fit(COUNTS, np.c_[KINDS, COUNTS[:, 0] > 2.5])
JOBS = {
    "linear": (lender(MultinomialNB()), SHEET, THREAT),
    "tree": (
        lender(DecisionTreeClassifier(), reads_job=False),
        SHEET,
        standoff.Threat("l1", missing=0.5),
    ),
    "neighbours": (lender(KNeighborsClassifier(1)), SHEET, THREAT),
    "polars": (BAYES, pl.DataFrame(NUMBERS), standoff.Threat()),
    "arrow": (BAYES, pa.table(NUMBERS), standoff.Threat()),
    "labels": (TAGGER, COUNTS, standoff.Threat()),
}


@pytest.mark.parametrize("name", JOBS)
def test_it_loads_and_its_proofs_still_hold(name):
    (model, rows, threat), result = JOBS[name], standoff.load(FOLDER / f"{name}.standoff")
    assert type(result.X) is type(result.witness) is type(rows)
    assert result.threat == threat
    np.testing.assert_array_equal(result.label, model.predict(rows))
    assert standoff.check(result, model, strict=True) == (5, 0)


def test_a_filled_blank_keeps_its_cost():
    # The tree cuts at 2.75, and a blank stands for the mean, 4.5.
    result = standoff.load(FOLDER / "tree.standoff")
    assert_allclose(result.lower, [6.25, 0.5, 0.5, 5.25, 0.5], rtol=1e-6)
    assert result.witness.debt.isna().tolist() == [False, False, True, False, True]


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, (model, rows, threat) in JOBS.items():
        standoff.save(standoff.measure(model, rows, threat=threat), FOLDER / f"{name}.standoff")
