"""The models that the studies of training are run on, and their command-line arguments."""

import argparse
import warnings
from pathlib import Path

from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from standoff._core.mail import MailText
from standoff._run.refits.examples import Examples

warnings.simplefilter("ignore", ConvergenceWarning)
warnings.filterwarnings("ignore", "n_components > n_samples")  # which makes the kernel exact

MODELS = {
    "1-nn": [KNeighborsClassifier(1)],
    "5-nn": [KNeighborsClassifier(5)],
    "svm": [LinearSVC()],
    "logistic": [LogisticRegression(max_iter=300)],
    "rbf": [SVC()],
    "kernel-ridge": [Normalizer(), Nystroem(gamma=1, n_components=200), RidgeClassifier(0.01)],
    "bayes": [GaussianNB()],
    "tree": [DecisionTreeClassifier(random_state=0)],
    "forest": [RandomForestClassifier(30, random_state=0)],
    "boosting": [HistGradientBoostingClassifier(max_iter=50, random_state=0)],
    "network": [MLPClassifier((32, 32), max_iter=60, learning_rate_init=3e-3, random_state=0)],
    "filter": [CountVectorizer(), MultinomialNB()],
    "tf-idf": [TfidfVectorizer(), LinearSVC(random_state=0)],
}


def learner(kind, name):
    """Spambase's columns differ widely in scale, so they are standardised."""
    first = {"spambase": [StandardScaler()], "spamassassin": [MailText()]}.get(name, [])
    steps = [*first, *map(clone, MODELS[kind])]
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def fitted(kind, name, train):
    return learner(kind, name).fit(*train)


def joined(train, X_added, y_added):
    examples = Examples(*train) + Examples(X_added, y_added)
    return examples.X, examples.y


def chosen_cases(description, cases):
    """Return the data folder, and each case as the words that name it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--cases", nargs="+", default=cases, metavar=f"like {cases[0]}")
    given = parser.parse_args()
    return given.data, [case.split(":") for case in given.cases]
