"""What `measure` was asked, checked and matched to the model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from standoff._core.band import Band
from standoff._core.errors import TOO_LARGE, StandoffError, Unsupported
from standoff._core.family import AnyForm
from standoff._core.options import checked_allowance, checked_count, checked_size
from standoff._core.threat import WORDS, Threat
from standoff._domains.layout import Layout
from standoff._families.composite.read import is_multilabel
from standoff._families.dispatch import in_arithmetic
from standoff._families.hugging_face import models as hugging_face
from standoff._families.names import model_in_words
from standoff._families.networks.read.models import layout_of
from standoff._result.alternatives import MOST_ALTERNATIVES
from standoff._result.origin import Origin, now
from standoff._result.smoothing import Smoothing
from standoff._run import inputs
from standoff._run.predictor import Predictor
from standoff._run.regression import model_and_band, true_values
from standoff._run.smoothing.certify import Certifier, require_own_options
from standoff._run.smoothing.model import Smoothed, base_of
from standoff._run.smoothing.subject import SmoothedSubject
from standoff._run.subject import AnySubject
from standoff._run.table_subject import TableSubject
from standoff._run.text_subject import TextSubject, is_about_texts
from standoff._search.task import UNKNOWN, Task

_OF_ONE = ("patch", WORDS)


def subject_of(
    model: Any,
    X: Any,
    threat: Any,
    threshold: float | None,
    is_new: bool = True,
    band: Band | None = None,
) -> AnySubject:
    subject: AnySubject
    if band is None:
        threshold = inputs.checked_threshold(threshold, model, inputs.classes_of(model))
    else:
        threshold = band.threshold
    if is_about_texts(threat, X):
        subject = TextSubject(model, X, threat, threshold)
    else:
        table = inputs.aligned(model, X)
        threat = inputs.with_whole_inputs(inputs.threat_for(threat, X, table), model, table)
        threat = hugging_face.with_whole_pixels(threat, model)
        subject = TableSubject(model, table, threat, threshold, is_new)
    subject.band = band
    return subject


@dataclass(frozen=True, eq=False, kw_only=True)
class Request:
    """The caller's own arguments. It is all that another process needs to measure any row."""

    model: Any
    X: Any
    threat: Threat | str
    budget: float | None
    timeout: float | None
    queries: int
    alternatives: int | None
    starts: Any
    threshold: float | None
    tolerance: float | str | None
    output: str | int | None
    arithmetic: str
    seed: int
    has_several_labels: bool  # by `y`


def _subject_for(request: Request, layout: Layout | None) -> AnySubject:
    if isinstance(request.model, Smoothed):
        require_own_options(request)
        return SmoothedSubject(request.model, request.X, request.threat, layout)
    model, band = model_and_band(request.model, request, layout)
    return subject_of(model, request.X, request.threat, request.threshold, band=band)


class Job:
    def __init__(self, request: Request) -> None:
        self.request = request
        hugging_face.require_whole_model(base_of(request.model), request.X)
        self.layout = layout = layout_of(base_of(request.model), request.X)
        if layout is not None:
            if (norm := str(getattr(request.threat, "norm", request.threat)).lower()) in _OF_ONE:
                raise StandoffError(f"The norm {norm!r} is for one input, but X has several.")
            starts = None if request.starts is None else layout.joined(request.starts, "starts")
            request = replace(request, X=layout.joined(request.X), starts=starts)
        self.subject = subject = _subject_for(request, layout)
        model, band = subject.model, subject.band
        self.classes = inputs.classes_of(model) if band is None else band.classes
        self.has_several_labels = band is None and request.has_several_labels
        inputs.require_class(subject.threat.target, self.classes)
        if isinstance(subject, TableSubject):
            inputs.warn_of_order(model, request.X, subject.space.table)
        if subject.threat.target is not None and (self.has_several_labels or is_multilabel(model)):
            raise StandoffError(
                "The model gives a row several labels, and any change of them is a flip. Leave "
                "target out."
            )
        unlimited = request.timeout is None or request.timeout == np.inf
        self.settings = Task(
            rows=np.empty(0),
            labels=np.empty(0, np.int64),
            rules=subject.rules,
            target=UNKNOWN,
            budget=None if request.budget is None else checked_size("budget", request.budget),
            timeout=np.inf if unlimited else checked_size("timeout", request.timeout),
            seed=checked_count("seed", request.seed, 0),
        )
        self.queries = checked_allowance("queries", request.queries)
        self.alternatives = self._checked_alternatives(request.alternatives)
        self.starts = None if request.starts is None else subject.starts(request.starts)
        self.is_regression = band is not None
        self.form: AnyForm | None = None
        self.unsupported: str | None = None  # once set, rows are only searched by queries
        self.is_erratic = False  # once set, nothing is proven by enumeration
        self.certifier: Certifier | None = None  # of a smoothed model, in place of any search
        if isinstance(subject, SmoothedSubject):
            budget, seed = self.settings.budget, self.settings.seed
            self.certifier = Certifier(subject, self.queries, budget, seed)

    def _checked_alternatives(self, given: Any) -> int:
        if given is None:
            return 0
        if (count := checked_count("alternatives", given, 1)) > MOST_ALTERNATIVES:
            raise StandoffError(f"alternatives can be at most {MOST_ALTERNATIVES}, not {count:,}.")
        if self.layout is not None or self.subject.threat.norm in _OF_ONE:
            raise StandoffError(
                "alternatives differ in the columns of one table, so they are not for texts, "
                "patches or several inputs. Leave it out."
            )
        if self.settings.budget is not None:
            raise StandoffError(
                "budget stops at the first witness within it, but alternatives are the cheapest. "
                "Leave one out. The result's verdict takes any budget afterwards."
            )
        return count

    def __len__(self) -> int:
        return len(self.subject.space)

    def truth(self, y: Any) -> np.ndarray | None:
        """Return a copy of the true labels or, for a regressor, of the true values."""
        if (band := self.subject.band) is not None:
            return true_values(y, len(self), band.column)
        labels = inputs.true_labels(y, len(self), self.classes, self.has_several_labels)
        # Only `y` tells a function or a network with one output from a classifier.
        is_cut = self.subject.threshold is not None and not hasattr(self.subject.model, "fit")
        is_cut = is_cut and (self.classes is None or self.classes.tolist() == [0, 1])
        if is_cut and labels is not None and labels.ndim == 1 and labels.dtype.kind in "iuf":
            self.is_regression = not np.isin(labels, (0, 1)).all()
        return labels

    @cached_property
    def remarks(self) -> dict[int, str]:
        """What to add to some rows' notes, whatever their status."""
        if not isinstance(self.subject, TextSubject):
            return {}
        texts = self.subject.space.values(np.arange(len(self)))
        read = ("" if text is None else text.rest + text.body for text in texts)
        return hugging_face.unread_parts(self.subject.model, read)

    def read(self) -> None:
        """Find the model's form, or why nothing can be proven."""
        if self.certifier is not None:
            return
        try:
            self.form = in_arithmetic(self.subject.read(), self.request.arithmetic)
            if self.subject.threat.norm not in self.form.norms:
                raise Unsupported(f"the norm {self.subject.threat.norm!r} on this model")
        except Unsupported as cause:
            self.unsupported = str(cause)
        except MemoryError:
            self.unsupported = TOO_LARGE
        self.settings = replace(self.settings, rules=self.subject.rules)

    @property
    def smoothing(self) -> Smoothing | None:
        return None if self.certifier is None else self.certifier.smoothed.smoothing

    @property
    def output(self) -> str | int | None:
        return (self.request if self.certifier is None else self.certifier.smoothed).output

    @property
    def proving_form(self) -> AnyForm | None:
        return None if self.unsupported else self.form

    @property
    def unproven(self) -> str | None:
        """Why no bound is claimed. A network with no bound may still have a form, for gradients."""
        return self.unsupported or getattr(self.form, "unproven", None)

    def predictor(self) -> Predictor:
        predict = self.subject.predictor(self.classes if self.form is None else self.form.classes)
        if self.has_several_labels:
            predict.expect_several_labels()
        return predict

    def origin(self) -> Origin:
        least_costs, blank_costs = self.subject.step_costs()
        return Origin(
            least_costs=least_costs,
            blank_costs=blank_costs,
            model="smoothed " * bool(self.certifier) + model_in_words(self.subject.model),
            date=now(),
            budget=self.settings.budget,
            timeout=self.settings.timeout,
            queries=self.queries,
            seed=self.settings.seed,
            unsupported=self.unsupported,
            is_regression=self.is_regression,
        )
