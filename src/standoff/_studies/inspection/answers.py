"""What `measure` proves for a job that has been read: the same tests as its dispatch makes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from standoff._core.family import AnyForm
from standoff._core.figures import at_most
from standoff._core.threat import NORM_ORDERS, WORDS
from standoff._families.categories import missing_marker
from standoff._families.dispatch import fills_blanks, is_relaxed
from standoff._families.linear.subproblem import MAX_CONSTRAINTS
from standoff._result.smoothing import STATISTICAL
from standoff._run.job import Job, subject_of
from standoff._run.smoothing.subject import STRETCH_ORDERS
from standoff._run.table_subject import TableSubject

EXACT, BOUNDED, ATTACKED, UNKNOWN = "exact", "bounded", "attacked", "unknown"
ENUMERATED = "enumerated"  # of a model that is not read, under a threat whose changes can be listed
REFUSED = "refused"  # of a norm for which `measure` raises

_FAR = 1e6  # the list of a whole number's values does end, but no search gets there

# What a form is read as, by its `method`. These are only words: the form says whether it closes.
_READ_AS = {
    "ranking": "nearest neighbours with flat boundaries",
    "shells": "neighbours, by their distances",
    "linear": "linear scores",
    "curved": "curved scores, under a second-order bound",
    "separable": "scores that add up column by column",
    "trees": "an ensemble of trees",
    "expressions": "one graph of all its parts",
    "network": "a network, with a linear relaxation of each activation",
    "words": "linear scores of a bag of words",
    "edits": "linear scores of a bag of words, under edits that may overlap",
    "counts": "a model of word counts",
    "multilabel": "one classifier for each label",
}


class Answer(NamedTuple):
    word: str
    reason: str


class Step(NamedTuple):
    """One part of a model. A part that holds others is followed by them, one level deeper."""

    name: str  # within the part that holds it
    kind: str
    answer: str
    reason: str
    depth: int = 0


def attacked(cause: str) -> Answer:
    return Answer(ATTACKED, f"standoff cannot reason about {cause}.")


def answer_of(job: Job, norm: str) -> Answer:
    """Return what is proven from the reading or, failing that, by trying every change."""
    answer = answer_by_reading(job, norm)
    if answer.word != ATTACKED or not (horizons := _horizons(job, norm)):
        return answer
    reason = "But the changes can be listed, so a bound comes from trying them, as queries allow."
    if max(horizons) < _FAR:
        reason += f" It ends at {at_most(max(horizons))}, where some cannot be."
    return Answer(ENUMERATED, f"{answer.reason} {reason}")


def _horizons(job: Job, norm: str) -> list[float]:
    """Return, for a few rows, the size up to which their changes can be listed, if any can."""
    subject, own = job.subject, job.subject.threat.norm
    if norm == "patch" or job.request.arithmetic == "real":
        return []
    if norm != own and (subject.is_countable or own == "patch"):
        threat = replace(subject.threat, norm=norm)
        given = subject.model, subject.space.given, threat, subject.threshold
        subject = subject_of(*given, is_new=False, band=subject.band)
    if not subject.is_countable:
        return []
    listed = subject.sampled_neighbourhoods(job.queries, None)
    return [each.horizon for each in listed if each is not None]


def answer_by_reading(job: Job, norm: str) -> Answer:
    """A form and its rules serve every norm, so one reading answers for each."""
    if job.certifier is not None:
        if norm not in STRETCH_ORDERS:
            return Answer(REFUSED, f"Gaussian noise gives no radius under the norm {norm!r}.")
        return Answer(STATISTICAL, "The radius comes from the votes of noisy copies of each row.")
    if (form := job.form) is None:
        return attacked(str(job.unsupported))
    if norm not in form.norms:
        return attacked(f"the norm {norm!r} on this model")
    if cause := getattr(form, "unproven", None):
        return attacked(cause)
    read_as = f"It is read as {_READ_AS.get(form.method, repr(form.method))}"
    if gap := _gap(job, form, norm):
        return Answer(BOUNDED, f"{read_as}{gap}.")
    return Answer(EXACT, f"{read_as}. The bound and the witness meet, given time.")


def norms_of(job: Job) -> list[str]:
    """Return the norms in which the job's rows have a size."""
    own = job.subject.threat.norm
    if not isinstance(job.subject, TableSubject):
        return [WORDS]
    has_patches = own == "patch" or job.subject.space.table.data.ndim > 2
    return [norm for norm in NORM_ORDERS if norm != "patch" or has_patches]


def _gap(job: Job, form: AnyForm, norm: str) -> str:
    """Say what keeps a bracket open however long the search is, if anything does."""
    subject = job.subject
    if is_relaxed(form, subject.rules):
        return ". Its bound ignores rules and max_changes, which only the witness obeys"
    if isinstance(subject, TableSubject) and subject.rules.least_fill_cost < np.inf:
        is_marked = norm != "l0" and not np.isnan(missing_marker(subject.model))
        if is_marked or not fills_blanks(form):
            return ". Its bound ends at the cost of filling or blanking a cell, unless missing=inf"
    if not form.closes:
        return ". The bound is sound, but need not meet the witness"
    if isinstance(subject, TableSubject) and form.method in ("ranking", "shells"):
        rules = subject.rules
        if rules.groups and (norm == "l0" or form.method == "shells"):
            return ". Its bound ends at the cost of changing a category"
        if norm == "l0" and np.isinf(rules.high - rules.low)[rules.movable].any():
            return ". Its bound is one column, unless the threat has bounds"
    is_crowded = form.method == "linear" and len(form.classes) - 1 > MAX_CONSTRAINTS
    if is_crowded and subject.threat.target is not None:
        return f". A proof weighs the target against only {MAX_CONSTRAINTS} other classes"
    return ""
