"""What `measure` was asked, checked and matched to the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._core.options import checked_allowance, checked_count, checked_size
from standoff._core.origin import Origin
from standoff._core.task import UNKNOWN, Task
from standoff._core.threat import Threat
from standoff._forms import Form
from standoff._readers.names import model_in_words
from standoff._run import inputs
from standoff._run.predictor import Predictor
from standoff._run.subject import Subject
from standoff._run.table_subject import TableSubject
from standoff._run.text.subject import TextSubject, is_about_texts


def subject_of(model: Any, X: Any, threat: Any, threshold: float | None) -> Subject:
    if is_about_texts(threat, X):
        return TextSubject(model, X, threat, threshold)
    table = inputs.aligned(model, X)
    return TableSubject(model, table, inputs.threat_for(threat, X, table), threshold)


@dataclass(frozen=True, eq=False, kw_only=True)
class Request:
    """The caller's own arguments. It is all that another process needs to measure any row."""

    model: Any
    X: Any
    threat: Threat | str
    budget: float | None
    timeout: float | None
    queries: int
    starts: Any
    threshold: float | None
    output: str | int | None
    seed: int


class Job:
    def __init__(self, request: Request) -> None:
        self.request = request
        model = inputs.classifier(request.model, request.X, request.output, request.threshold)
        self.classes = np.asarray(model.classes_) if hasattr(model, "classes_") else None
        threshold = inputs.checked_threshold(request.threshold, model, self.classes)
        self.subject = subject = subject_of(model, request.X, request.threat, threshold)
        inputs.require_class(subject.threat.target, self.classes)
        unlimited = request.timeout is None or request.timeout == np.inf
        self.settings = Task(
            rows=np.empty((0, subject.space.width)),
            labels=np.empty(0, np.int64),
            rules=subject.rules,
            target=UNKNOWN,
            budget=None if request.budget is None else checked_size("budget", request.budget),
            timeout=np.inf if unlimited else checked_size("timeout", request.timeout),
            seed=checked_count("seed", request.seed, 0),
        )
        self.queries = checked_allowance("queries", request.queries)
        self.starts = None if request.starts is None else subject.starts(request.starts)
        self.form: Form | None = None
        self.unsupported: str | None = None  # once set, rows are only searched by queries

    def __len__(self) -> int:
        return len(self.subject.space)

    def read(self) -> None:
        """Find the model's form, or why nothing can be proven."""
        try:
            self.form = self.subject.read()
            if self.subject.threat.norm not in self.form.norms:
                raise Unsupported(f"the norm {self.subject.threat.norm!r} on this model")
        except Unsupported as cause:
            self.unsupported = str(cause)

    @property
    def proving_form(self) -> Form | None:
        return None if self.unsupported else self.form

    def predictor(self) -> Predictor:
        return self.subject.predictor(self.classes if self.form is None else self.form.classes)

    def origin(self) -> Origin:
        return Origin(
            model=model_in_words(self.subject.model),
            budget=self.settings.budget,
            timeout=self.settings.timeout,
            queries=self.queries,
            seed=self.settings.seed,
            unsupported=self.unsupported,
        )
