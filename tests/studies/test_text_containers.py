"""Texts reach the studies in frames and as raw mail, and come back in the same form."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import standoff
from standoff._core.mail import MailText
from tests.studies.cases import messages, refitted

CASES = {
    "frame": (
        lambda texts: pd.DataFrame({"body": texts, "links": np.arange(len(texts)) % 5}),
        make_column_transformer((CountVectorizer(), "body"), (StandardScaler(), ["links"])),
        LogisticRegression(),
    ),
    "mail": (
        lambda texts: [f"Subject: hello\n\n{text}\n".encode() for text in texts],
        make_pipeline(MailText(), CountVectorizer()),
        MultinomialNB(),
    ),
    "neighbours": (pd.Series, TfidfVectorizer(), KNeighborsClassifier(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_added_texts_do_their_harm_in_a_refit_by_hand(name):
    contain, *steps = CASES[name]
    (X, y), (valid, truth) = ((contain(texts), y) for texts, y in (messages(90), messages(60, 1)))
    model = make_pipeline(*steps).fit(X, y)

    result = standoff.poison(model, X, y, valid[:1], refits=8)
    assert refitted(model, X, y, *result.witness[0]).predict(valid[:1]) != result.label

    found = standoff.degrade(model, X, y, valid, truth, fraction=0.15, refits=12)
    assert type(found.X_added) is type(X)
    victim = refitted(model, X, y, found.X_added, found.y_added)
    assert victim.score(valid, truth) == found.accuracy_after < found.accuracy_before
