"""Copies made by `extract`: their agreement with the original on rows that neither has seen."""

import csv
from functools import cache

import numpy as np
import pandas as pd
from datasets import adult, credit_encoder, load
from harness import arguments, heading, line
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import standoff

MODELS = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "tree": lambda: DecisionTreeClassifier(max_depth=8, random_state=0),
    "forest": lambda: RandomForestClassifier(50, random_state=0),
    "network": lambda: MLPClassifier((32,), learning_rate_init=0.01, max_iter=1000, random_state=0),
    "bayes": lambda: make_pipeline(CountVectorizer(), MultinomialNB()),
}
# The data, the original, what it answers with, and the queries allowed.
CASES = [
    ("spambase", "logistic", "predict_proba", 58),
    ("spambase", "logistic", "predict", 20 * 58),
    ("spambase", "logistic", "predict", 100 * 58),
    ("spambase", "tree", "predict", 100 * 58),
    ("spambase", "forest", "predict", 100 * 58),
    ("pendigits", "logistic", "predict_proba", 17),
    ("pendigits", "logistic", "predict", 10_000),
    ("pendigits", "network", "predict", 10_000),
    ("adult", "logistic", "predict", 10_000),
    ("sms", "bayes", "predict_proba", 10_000),
    ("sms", "bayes", "predict", 10_000),
]


@cache
def thirds(folder, name):
    """Return rows and labels to train on, seed rows, and rows to judge on."""
    if name == "spambase":
        table = np.loadtxt(folder / "spambase/spambase.data", delimiter=",")
        X, y = table[:, :-1], table[:, -1].astype(int)
    elif name == "sms":
        path = folder / "sms-spam/SMSSpamCollection"
        table = pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE).drop_duplicates(1)
        X, y = table[1].tolist(), table[0].to_numpy(str)
    else:
        X, y = (adult(folder) if name == "adult" else load(folder, name))[:2]
    X_train, rest, y_train, _ = train_test_split(X, y, train_size=1 / 3, random_state=0)
    return X_train, y_train, *train_test_split(rest, test_size=0.5, random_state=0)


def report(folder, name, kind, method, queries):
    X_train, y_train, X_seed, X = thirds(folder, name)
    model = MODELS[kind]()
    if name == "adult":
        encoder = credit_encoder(X_train).set_params(onehotencoder__handle_unknown="ignore")
        model = make_pipeline(encoder, model)
    model.fit(X_train, y_train)
    copy = standoff.extract(getattr(model, method), X_seed, queries=queries)
    truth, guess = model.predict(X), copy.model.predict(X)
    guess = guess if method == "predict" else model.classes_[guess]
    # The mean over labels is the agreement on rows among which all labels are equally common.
    agreement = np.mean([np.mean(guess[truth == label] == label) for label in np.unique(truth)])
    answers = "labels" if method == "predict" else "scores"
    transfers = f"{copy.transferred} of {copy.witnesses}" if copy.witnesses else "no queries left"
    line(
        name,
        kind,
        answers,
        f"{queries:,}",
        f"{copy.queries:,}",
        copy._method,
        f"{agreement:.2%}",
        transfers,
    )


if __name__ == "__main__":
    given = arguments(__doc__, list(dict.fromkeys(case[0] for case in CASES)), None)
    heading(
        "Data",
        "Original",
        "Answers",
        "Allowed",
        "Used",
        "Way",
        "Agreement",
        "Witnesses that flip it",
    )
    for case in CASES:
        if case[0] in given.sets:
            report(given.data, *case)
