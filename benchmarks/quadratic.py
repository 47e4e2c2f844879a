"""Gaussian naive Bayes on Adult, and QDA and kernel SVMs on scikit-learn's digits."""

import numpy as np
from adult import credit
from datasets import credit_encoder
from harness import arguments, heading, line, timed
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import shuffle

from standoff import Threat, check, measure


def adult(folder, rows):
    for norm in ("l1", "l2", "linf"):
        case = credit(folder, rows, norm)
        model = make_pipeline(credit_encoder(case.X_train), GaussianNB())
        yield "GaussianNB", model.fit(case.X_train, case.y_train), case.X, case.threat


def digits(_, rows):
    X, y = shuffle(*load_digits(return_X_y=True), random_state=0)
    models = {
        "RBF SVM": SVC(),
        "Cubic SVM": SVC(kernel="poly"),
        "QDA": QuadraticDiscriminantAnalysis(reg_param=0.01),
    }
    for name, model in models.items():
        model.fit(X[:1400] / 16, y[:1400])
        for norm in ("l2", "l1", "linf"):
            yield name, model, X[1400:][:rows] / 16, Threat(norm, bounds=(0, 1))


def report(name, model, X, threat):
    measure(model, X[:2], threat=threat)  # compiles
    seconds, result = timed(lambda: measure(model, X, threat=threat, n_jobs=1))
    check(result, model, strict=True)
    ratios = np.divide(result.lower, result.upper, np.ones(len(X)), where=~result.exact)
    line(name, threat.norm, f"{result.exact.mean():.1%}", np.median(ratios), 1e3 * seconds / len(X))


if __name__ == "__main__":
    given = arguments(__doc__, ["adult", "digits"], 200)
    heading("Model", "Norm", "Exact", "Median `lower / upper`", "ms a row")
    for data in given.sets:
        for name, *case in {"adult": adult, "digits": digits}[data](given.data, given.rows):
            report(f"{name}, {data}", *case)
