"""One small job of each family and container, for the tests of runs that come in pieces."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import standoff

NAMES = ["neighbours", "sparse", "categories", "trees", "texts"]
ROWS = 30


@cache
def job(name):
    """Return a model, rows with one that is a fault, and a threat."""
    random = np.random.default_rng(0)
    labels = np.arange(120) % 3
    points = np.eye(4)[labels] + random.normal(0, 0.5, (120, 4))
    labels, rows = np.array(["a", "b", "c"])[labels], points[:ROWS] + 0.1
    rows[5, 0] = 99
    threat = standoff.Threat(bounds=(-9, 9))
    if name == "neighbours":
        return KNeighborsClassifier(3).fit(points, labels), rows, threat
    if name == "sparse":
        return LogisticRegression().fit(points, labels), sparse.csr_array(rows), threat
    if name == "trees":
        forest = RandomForestClassifier(5, max_depth=3, random_state=0)
        return forest.fit(points, labels), rows, threat
    if name == "categories":
        train, test = (
            pd.DataFrame(p[:, :3], columns=list("xyz")).assign(sign=np.where(p[:, 3] > 0, "+", "-"))
            for p in (points, rows)
        )
        encoder = make_column_transformer((OneHotEncoder(), ["sign"]), remainder=StandardScaler())
        model = make_pipeline(encoder, LogisticRegression()).fit(train, labels)
        return model, test.set_axis(np.arange(ROWS)[::-1]), standoff.Threat(bounds={"x": (-9, 9)})
    words = np.array(["win", "cash", "now", "see", "you", "lunch"])
    texts = [" ".join(random.choice(words[3 * (k % 2) :][:4], 5)) for k in range(60)]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, ["spam", "ham"] * 30)
    return model, [*texts[:5], None, *texts[6:ROWS]], standoff.Threat("words")


def assert_same_brackets(result, expected, model):
    assert expected.exact.sum() == ROWS - 1
    np.testing.assert_allclose(result.lower, expected.lower, rtol=1e-9)
    np.testing.assert_allclose(result.upper, expected.upper, rtol=1e-9)
    for name in ("label", "status", "evidence", "note"):
        assert getattr(result, name).tolist() == getattr(expected, name).tolist()
    assert type(result.witness) is type(expected.witness)
    assert result.to_frame().index.equals(expected.to_frame().index)
    assert standoff.check(result, model, strict=True).proved == ROWS - 1
