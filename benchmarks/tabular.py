"""Credit models as people ship them, on Adult: votes, stacks, calibrations and engineered features.

Each entry of `MODELS` takes the set-up of `adult.py`, and returns an unfitted or a fitted model.
"""

import time
import warnings

import numpy as np
from adult import ROWS, credit
from datasets import credit_encoder
from harness import arguments, heading, line
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import standoff


def lightgbm():
    return LGBMClassifier(verbose=-1, random_state=0)


def logistic():
    return LogisticRegression(max_iter=1000)


def encoded(data, classifier):
    return make_pipeline(credit_encoder(data.X_train), classifier)


def logarithms(data):
    numbers = make_pipeline(FunctionTransformer(np.log1p), StandardScaler())
    columns = make_column_transformer((numbers, data.numbers), (OneHotEncoder(), data.texts))
    return make_pipeline(columns, logistic())


def with_ratio(X):
    return X.assign(
        gain_per_hour=X["capital-gain"] / X["hours"], hours_by_age=X["hours"] / X["age"]
    )


def ratios(data):
    encoder = credit_encoder(with_ratio(data.X_train))
    return make_pipeline(FunctionTransformer(with_ratio), encoder, lightgbm())


def soft_vote(data):
    members = [("lightgbm", lightgbm()), ("xgboost", XGBClassifier(random_state=0))]
    return encoded(data, VotingClassifier(members, voting="soft"))


def stack(data):
    forest = RandomForestClassifier(random_state=0)
    members = [("forest", forest), ("booster", lightgbm()), ("logistic", logistic())]
    return encoded(data, StackingClassifier(members, cv=3))


MODELS = {
    "log1p, logistic": logarithms,
    "isotonic LightGBM": lambda data: encoded(
        data, CalibratedClassifierCV(lightgbm(), method="isotonic", ensemble=False)
    ),
    "ratios, LightGBM": ratios,
    "calibrated LightGBM": lambda data: encoded(data, CalibratedClassifierCV(lightgbm())),
    "soft vote": soft_vote,
    "stack": stack,
}


def fitted(name, data):
    model = MODELS[name](data)
    return model.fit(data.X_train, data.y_train) if isinstance(model, Pipeline) else model


def report(name, model, data):
    """The times are the processor's, and include reading the model."""
    standoff.check(standoff.measure(model, data.X[:2], threat=data.threat), model)
    started = time.process_time()
    result = standoff.measure(model, data.X, threat=data.threat, n_jobs=1)
    measured = time.process_time()
    proved = standoff.check(result, model).proved
    checked = time.process_time()
    with np.errstate(invalid="ignore"):
        ratios = np.where(result.exact, 1.0, result.lower / result.upper)
    line(
        name,
        f"{result.exact.mean():.1%}",
        float(np.median(ratios)),
        1e3 * (measured - started) / len(result),
        proved,
        checked - measured,
    )
    return result


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    given = arguments(__doc__, list(MODELS), ROWS)
    data = credit(given.data, given.rows)
    heading("Model", "Exact", "Median lower / upper", "ms a row", "Re-proved", "`check`, s")
    for name in given.sets:
        report(name, fitted(name, data), data)
