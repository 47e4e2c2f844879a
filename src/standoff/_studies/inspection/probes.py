"""Reading one part of a model by itself, as `measure` would read a whole model.

A step is given a linear classifier to end in, and a part of a model of texts is given a counter of
words to start from. Both are always read, so any obstacle is the part's own.
"""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Perceptron
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from standoff._core.threat import WORDS, Threat
from standoff._domains.table import Table, sampled
from standoff._domains.texts import holds_texts
from standoff._run.job import Job
from standoff._studies.inspection.answers import Answer, answer_by_reading

_ROWS = 32


def sample_rows(job: Job) -> Any:
    """Return a few of the caller's rows that the model takes."""

    def own(index: Any) -> Any:
        return job.subject.as_given(np.empty((len(index), 0)), np.asarray(index, int))

    def takes(index: Any) -> bool:
        with suppress(Exception):
            job.subject.model.predict(own(index))
            return True
        return False

    index = sampled(np.arange(len(job)), _ROWS)
    taken = index if takes(index) else [row for row in index if takes([row])]
    return own(np.resize(taken, max(2, len(taken))))  # a classifier is fitted to two or more


def answer_for_model(job: Job, model: Any, rows: Any, decides: bool) -> Answer:
    """A model that `decides` for the whole is read with its threshold, output and norm."""
    asked, options = job.request, dict[str, Any]()
    if job.subject.band is not None:
        options = {"tolerance": 1.0, "output": asked.output if decides else None}
    elif decides:
        options = {"threshold": asked.threshold}
    alone = _read(job, model, rows, **options)
    norm, own = job.subject.threat.norm, alone.subject.threat.norm
    return answer_by_reading(alone, norm if decides and norm != WORDS else own)


def answer_for_step(job: Job, step: Any, rows: Any, name: str) -> Answer:
    features = step.transform(deepcopy(rows))
    if job.subject.threat.norm != WORDS and len(rows.shape) == 1:
        # It is given one column of a table, which only a ColumnTransformer hands on.
        rows = pd.DataFrame({"column": rows})
        step = ColumnTransformer([("branch", FrozenEstimator(step), "column")]).fit(rows)
    ending = _ending(features)
    alone = _read(job, Pipeline([(name, step), (f"after {name}", ending)]), rows)
    return answer_by_reading(alone, alone.subject.threat.norm)


def _read(job: Job, model: Any, rows: Any, **options: Any) -> Job:
    threat = Threat()
    if job.subject.threat.norm == WORDS and (sparse.issparse(rows) or holds_texts(rows)):
        threat = replace(job.subject.threat, target=None, mail=False)
        if sparse.issparse(rows):
            model, rows = make_pipeline(_counter(rows.shape[1]), model), ["word"]
    plain: dict[str, Any] = {"threshold": None, "tolerance": None, "output": None}
    asked = replace(job.request, model=model, X=deepcopy(rows), threat=threat, arithmetic="model")
    alone = Job(replace(asked, **plain | options))
    alone.read()
    return alone


def _ending(features: Any) -> Pipeline:
    """Return a linear classifier that takes features like these."""
    front: list[Any] = []
    if holds_texts(features) and np.ndim(features) == 1:
        front = [_counter(2)]
    elif (table := Table(features)).width == 0:
        front = [OneHotEncoder(handle_unknown="ignore")]
    elif table.width < len(table.all_columns) or len(table.nullable()):
        filled = SimpleImputer(keep_empty_features=True)
        front = [make_column_transformer((filled, table.numeric.tolist()))]
    count = features.shape[0] if sparse.issparse(features) else len(features)
    return make_pipeline(*front, Perceptron(max_iter=1, tol=None)).fit(
        features, np.arange(count) % 2
    )


def _counter(width: int) -> HashingVectorizer:
    return HashingVectorizer(n_features=width, norm=None, alternate_sign=False)
