"""Tree ensembles: time to the exact answer beside Veritas and HiGHS, and the default models.

It needs the `dev` and `bench` extras. Everything runs on one thread.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Split, adult, credit_encoder, credit_threat, load
from harness import heading, line, timed, tolerance
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from tree_peers import Ensemble, by_highs, by_veritas
from xgboost import XGBClassifier

import standoff
from standoff import Threat

NORMS = ["linf", "l2", "l1", "l0"]


def shuffled(X, y):
    X_train, X, y_train, y = train_test_split(X, y, random_state=0)
    return Split(X_train, y_train, X, y)


def small_models(folder):
    X, y = load_breast_cancer(return_X_y=True)
    forest = RandomForestClassifier(100, max_depth=8, random_state=0)
    yield "Forest, breast cancer", forest, shuffled(minmax_scale(X), y)
    images = load(folder, "fashion")
    train, test = (np.isin(y, [2, 4]) for y in (images.y_train, images.y))
    pair = Split(images.X_train[train], images.y_train[train] == 4, images.X[test], None)
    yield "XGBoost, Fashion-MNIST", XGBClassifier(n_estimators=100, max_depth=5), pair
    X, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(30, max_depth=6, random_state=0)
    yield "Forest, digits", forest, shuffled(X / 16, y)


def default_models():
    return [
        DecisionTreeClassifier(random_state=0),
        RandomForestClassifier(random_state=0),
        XGBClassifier(),
        LGBMClassifier(verbose=-1),
        HistGradientBoostingClassifier(random_state=0),
    ]


def measured(model, X, threat):
    """Return the result, and the seconds that the call took besides its rows."""
    standoff.measure(model, X[:1], threat=threat, timeout=0, n_jobs=1)  # loads the kernels
    seconds, result = timed(lambda: standoff.measure(model, X, threat=threat, n_jobs=1))
    return result, seconds - result.seconds.sum()


def beside(result, peer, rows):
    """Return the peer's median time, and how many times ours that is on the same rows."""
    answers = []
    # Once most of the rows have run out of time, the median is known.
    while len(answers) < rows and sum(np.isnan(size) for size, _ in answers) <= rows // 2:
        answers.append(peer(result.X[len(answers)]))
    for (size, _), lower, upper in zip(answers, result.lower, result.upper, strict=False):
        if size < lower - tolerance(size) or size > upper + tolerance(size):
            warnings.warn(f"A peer says {size}, outside {lower} to {upper}.", stacklevel=1)
    seconds = np.median([seconds for _, seconds in answers])
    over = "over " * bool(np.isnan([size for size, _ in answers]).mean() >= 0.5)
    ratio = seconds / np.median(result.seconds[:rows])
    return f"{over}{seconds * 1e3:,.0f}", f"{over}{ratio:,.0f}"


def peers(given):
    columns = "Model", "Norm", "Median, ms", "Exact", "Certified", "Proof, kB"
    heading(*columns, "Veritas, ms", "Times ours", "HiGHS, ms", "Times ours")
    for name, model, split in small_models(given.data):
        ensemble = Ensemble(model.fit(split.X_train, split.y_train))
        for norm in NORMS:
            result, _ = measured(model, split.X[: given.rows], Threat(norm, bounds=(0, 1)))
            sizes = np.diff(result._certificates.step_starts) * 4e-3
            ours = np.median(result.seconds) * 1e3, *shares(result), np.median(sizes)
            line(name, norm, *ours, *compared(ensemble, result, given))


def compared(ensemble, result, given):
    norm, limit, veritas = result.threat.norm, given.limit, ("", "")
    if norm == "linf":
        veritas = beside(result, lambda row: by_veritas(ensemble, row, limit), given.veritas_rows)
    highs = beside(result, lambda row: by_highs(ensemble, row, norm, limit), given.highs_rows)
    return *veritas, *highs


def shares(result):
    return f"{result.exact.mean():.0%}", f"{(result.evidence == 'certificate').mean():.0%}"


def report(name, model, X, threats):
    for threat in threats:
        result, reading = measured(model, X, threat)
        unproven = ~result.exact
        ratios = np.divide(result.lower, result.upper, np.ones(X.shape[0]), where=unproven)
        line(
            name,
            threat.norm,
            np.median(result.seconds) * 1e3,
            *shares(result),
            np.median(ratios),
            ratios.min(),
            (np.isinf(result.upper) & unproven).sum(),
            reading,
        )


def report_heading():
    columns = "Model", "Norm", "Median, ms", "Exact", "Certified", "Median `lower / upper`"
    heading(*columns, "Least", "Open, no witness", "Reading, s")


def on_adult(given):
    report_heading()
    split = adult(given.data)
    threats = [credit_threat(split.X_train, norm) for norm in NORMS]
    for classifier in default_models():
        model = make_pipeline(credit_encoder(split.X_train), classifier)
        model.fit(split.X_train, split.y_train == ">50K")
        report(type(classifier).__name__, model, split.X[: given.rows], threats)


def on_spambase(given):
    report_heading()
    table = np.loadtxt(next(given.data.glob("spambase/spambase.data*")), delimiter=",")
    split = shuffled(table[:, :-1], table[:, -1].astype(int))
    scale = split.X_train.std(axis=0)
    threats = [Threat(norm, bounds=(0, np.inf), scale=scale) for norm in NORMS]
    for model in default_models():
        model.fit(split.X_train, split.y_train)
        report(type(model).__name__, model, split.X[: given.rows], threats)


def on_word_counts(given):
    """How many words must be added to a spam message? Counts are integers, and only rise."""
    report_heading()
    path = given.data / "sms-spam/SMSSpamCollection"
    labels, texts = pd.read_csv(path, sep="\t", quoting=3, header=None).to_numpy().T
    split = shuffled(CountVectorizer(min_df=2).fit_transform(texts), labels == "spam")
    words = list(range(split.X.shape[1]))
    threat = Threat("l1", integer=words, increase_only=words)
    for model in default_models()[:3]:
        model.fit(split.X_train, split.y_train)
        report(type(model).__name__, model, split.X[split.y][: given.rows], [threat])


TABLES = {"peers": peers, "adult": on_adult, "spambase": on_spambase, "words": on_word_counts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", type=int, default=100, help="test rows of each set")
    parser.add_argument("--veritas-rows", type=int, default=41)
    parser.add_argument("--highs-rows", type=int, default=5)
    parser.add_argument("--limit", type=float, default=2.0, help="a peer's seconds for each row")
    given = parser.parse_args()
    with threadpool_limits(1):
        for table in given.tables:
            TABLES[table](given)
