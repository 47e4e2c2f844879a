"""For `standoff warm`: tiny runs of each family, which between them call all of its kernels."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat

_Y = np.arange(60) % 3
_X = (0.4 + 0.2 * np.eye(4)[_Y] + np.random.default_rng(0).normal(0, 0.08, (60, 4))).clip(0, 1)
_PLAIN, _BOX = Threat("l2"), Threat("linf", bounds=(0, 1))
_TEXTS = ["free cash now", "claim free prize", "lunch at one", "see you at home"]


def networks() -> None:
    for activation in ("relu", "tanh"):
        model = MLPClassifier((8, 8), activation, solver="lbfgs", tol=0.1, random_state=0)
        _run(model, _PLAIN, _BOX, Threat("l0", bounds=(0, 1)))


def neighbors() -> None:
    _run(KNeighborsClassifier(3), _PLAIN, _BOX)
    line = np.arange(300.0)[:, None]  # so many rows in so few columns get a k-d tree
    _measure(KNeighborsClassifier(1).fit(line, line[:, 0] > 9), line[:2], _PLAIN)
    standoff.forms.Neighbors(_X.astype(np.float32), _Y)  # reads float32 rows in place
    _run(KNeighborsClassifier(3, p=1), _BOX)


def trees() -> None:
    _run(RandomForestClassifier(3, random_state=0), _BOX)


def compositions() -> None:
    members = [("tree", DecisionTreeClassifier(random_state=0)), ("line", LogisticRegression())]
    _run(VotingClassifier(members, voting="soft"), _BOX)


def linear() -> None:
    _run(LogisticRegression(), _PLAIN, _BOX)
    _run(GaussianNB(), _BOX)


def text() -> None:
    for longest in (1, 2):
        model = make_pipeline(CountVectorizer(ngram_range=(1, longest)), MultinomialNB())
        _measure(model.fit(_TEXTS, [1, 1, 0, 0]), _TEXTS, Threat("words"))
    _measure(model, _TEXTS, Threat("words", substitute={"free": "at home"}))


def _run(model: Any, *threats: Threat) -> None:
    model.fit(_X, _Y)
    for threat in threats:
        _measure(model, _X[:2], threat)


def _measure(model: Any, rows: Any, threat: Threat) -> None:
    standoff.check(standoff.measure(model, rows, threat=threat, timeout=0.2, queries=100), model)
