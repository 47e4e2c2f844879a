"""Why each row's bracket is as it is, in words: a result's `evidence`, `status` and `note`."""

import numpy as np

from standoff._families.dispatch import is_relaxed
from standoff._families.linear.subproblem import MAX_CONSTRAINTS
from standoff._families.networks.read.runtime import Runtime
from standoff._families.onnx_ml.model import OnnxTable
from standoff._result.result import is_exact
from standoff._result.smoothing import STATISTICAL
from standoff._run.job import Job
from standoff._run.smoothing.certify import reasons_for_stopping
from standoff._search.task import Brackets, Stop, is_decided

REFUSED = "The model refused this row: "
_ERRATIC = (
    "Nothing is proven, since the model gave different answers to the same input. Fix its seed, "
    "and see that no row's answer depends on the others in the batch."
)
_LIMITS = {
    Stop.TIME: "Time ran out. A longer timeout narrows the bracket.",
    Stop.MEMORY: "The search reached its cap on memory.",
    Stop.QUERIES: "The queries ran out. More may narrow the bracket.",
    Stop.RANGE: (
        "The row lies too far out: distances may overflow, so the bound stops short. "
        "Scale the data down, and pass float64."
    ),
    Stop.DEPTH: (
        "Even the unchanged row cannot be proven: the worst case of rounding grows through the "
        "layers, past its margin. A shallower network, or one trained on intervals, can be."
    ),
    Stop.FRACTIONS: (
        "So many whole columns move that a search among them would hardly narrow the bracket. "
        "To search all the same, pass timeout=None."
    ),
    Stop.WORDS: "No witness is sought beyond 100,000 words.",
    Stop.CLASSES: (
        f"A proof weighs the target against at most {MAX_CONSTRAINTS} other classes, and the "
        "model has more. Leave target out for an exact answer."
    ),
    Stop.BLANKS: (
        "For this kind of model, the bound ends at the cost of filling or blanking a cell. If an "
        "attacker cannot do that, say so with missing=inf."
    ),
    Stop.UNLISTED: (
        "The bound ends at changes that cannot be listed. Give whole numbers their bounds, list a "
        "column's values in allowed or freeze it, and let no word be appended."
    ),
    Stop.UNANSWERED: (
        "The bound ends at a change that the model refused. If it always does, leave that change "
        "out of the threat."
    ),
    Stop.TIE: "The bound ends at a change whose scores tie, but for rounding that varies by batch.",
    Stop.ERRATIC: _ERRATIC,
    Stop.NO_MEMORY: "Memory ran out. Free some, or lower n_jobs.",
    Stop.NOT_STARTED: "The run stopped before this row. Run it again to go on.",
}
_SINGLE = "The model's float32 rounding, or a tie, keeps the bracket open. To narrow it, "
_ROUNDING = "The search is complete. Only float32 rounding parts the two ends. To join them, "
_OPEN_BY_TIES = "The search ended, but ties or rounding in the model keep the bracket open."
_OPEN_BY_METHOD = "This model gets a sound bound and a searched witness, which need not meet."


def evidence_of(known: Brackets, job: Job) -> np.ndarray:
    if job.certifier is not None:
        return np.where(known.lower > 0, STATISTICAL, "none").astype(object)
    kinds = np.array(["none", "solver", "certificate"], object)
    return kinds.take((known.lower > 0) * (1 + known.certified.view(np.int8)))


def statuses_of(known: Brackets, job: Job, target: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's status and note. Of the reasons below, the last that applies is given."""
    closes, cannot_flip = job.form is not None and job.form.closes, np.isinf(known.lower)
    closes = closes and not (job.form and is_relaxed(job.form, job.subject.rules))
    decided = is_decided(known.lower, known.upper, job.settings.budget)
    by_rounding = (known.stop == Stop.ROUNDING) & (known.lower > 0) & np.isfinite(known.upper)
    remedy = _way_to_float64(job)
    reasons: list[tuple[np.ndarray | slice, str, str]] = [
        (slice(None), "limit", _OPEN_BY_TIES if closes else _OPEN_BY_METHOD),
        *((known.stop == stop, "limit", note) for stop, note in _LIMITS.items()),
        (np.isin(known.stop, (Stop.SINGLE, Stop.ROUNDING)), "limit", _SINGLE + remedy),
        (by_rounding & closes, "rounding", _ROUNDING + remedy),
        (decided, "decided", "Safe or broken at the budget."),
        (is_exact(known.lower, known.upper, job.subject.rounding), "closed", ""),
        (cannot_flip, "closed", "No allowed change flips this row."),
        (cannot_flip & (known.labels == target), "closed", "The row has the target label already."),
    ]
    if job.certifier is not None:
        reasons += reasons_for_stopping(known, decided)
    if job.unproven:
        note = f"Nothing is proven, since standoff cannot reason about {job.unproven}."
        note = _ERRATIC if job.is_erratic and job.subject.is_countable else note
        reasons.append(((known.stop != Stop.NOT_STARTED) & ~known.enumerated, "unsupported", note))
    given = np.zeros(len(known.lower), np.int8)
    for at, (rows, _, _) in enumerate(reasons):
        given[rows] = at
    status, notes = (np.array([r[k] for r in reasons], object).take(given) for k in (1, 2))
    status[list(known.faults)], notes[list(known.faults)] = "fault", list(known.faults.values())
    for row, remark in job.remarks.items():
        notes[row] = f"{notes[row]} {remark}".lstrip()
    return status, notes


def _way_to_float64(job: Job) -> str:
    if isinstance(job.subject.model, Runtime):
        return "run the network in float64, as with module.double()."
    if isinstance(job.subject.model, OnnxTable):
        return "measure the model that the graph was exported from."
    is_single = job.subject.space.dtype == np.float32
    return "pass X as float64." if is_single else "fit the model on float64 rows."
