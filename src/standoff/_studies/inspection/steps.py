"""The parts of an estimator, each with its answer.

If a part is read, so is all that it holds. If not, its reader has named only the first obstacle. So
each part inside is then read by itself, on the rows that really reach it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.tree import BaseDecisionTree

from standoff._core.errors import Unsupported
from standoff._core.registry import is_plug_in
from standoff._families.composite.cutoffs import CUT_OFFS, cut_off_of
from standoff._families.names import model_in_words
from standoff._preprocess.steps import (
    bagged,
    branch_input,
    branches,
    flattened,
    step_names,
    unwrapped,
)
from standoff._preprocess.tracing.trace import is_traceable
from standoff._run.job import Job
from standoff._studies.inspection import probes
from standoff._studies.inspection.answers import ATTACKED, EXACT, UNKNOWN, Answer, Step

Rows = Callable[[], Any]  # called only for a part that has to be read by itself

_HOLDS_UNREAD = "It holds a part that is not read."
_NOT_BY_ITSELF = Answer(UNKNOWN, "It cannot be read apart from the rest.")


@dataclass(frozen=True, eq=False)
class _Part:
    model: Any
    rows: Rows
    transforms: bool = False
    decides: bool = False  # its prediction is that of the whole model
    name: str = ""  # if it has none within the model
    copies: int = 1  # an ensemble's members of one kind are listed once


def steps_of(job: Job, answer: Answer) -> list[Step]:
    model = job.subject.model
    whole = _Part(model, cache(partial(probes.sample_rows, job)), decides=True)
    return _listed(whole, answer, job, step_names(model), 0)


def _listed(part: _Part, answer: Answer, job: Job, names: dict[int, str], depth: int) -> list[Step]:
    inner: list[Step] = []
    for each in _parts_in(part):
        if answer.word in (ATTACKED, UNKNOWN):
            own = _by_itself(each, answer, job, names.get(id(each.model), "step"))
        else:
            own = _as_read(each.model) if each.transforms else answer
        inner += _listed(each, own, job, names, depth + 1)
    if answer.word == ATTACKED and any(step.answer == ATTACKED for step in inner):
        answer = Answer(ATTACKED, _HOLDS_UNREAD)
    kind = type(part.model).__name__ if inner or part.transforms else model_in_words(part.model)
    kind += f" (1 of {part.copies:,})" * (part.copies > 1)
    return [Step(names.get(id(part.model), part.name), kind, *answer, depth), *inner]


def _as_read(step: Any) -> Answer:
    """No reader relaxes a step: it is stated as it computes, or refused."""
    if is_plug_in(step):
        return Answer(EXACT, "A plug-in reads it.")
    if branches(step) is None and list(flattened([step])) == [step] and is_traceable(step):
        return Answer(EXACT, "Its arithmetic is traced.")
    return Answer(EXACT, "It is read from its parameters.")


def _by_itself(part: _Part, holder: Answer, job: Job, name: str) -> Answer:
    try:
        if not part.transforms:
            word, reason = probes.answer_for_model(job, part.model, part.rows(), part.decides)
            return Answer(word, reason.replace("It is read", "By itself, it is read", 1))
        answer = probes.answer_for_step(job, part.model, part.rows(), name)
    except Exception:  # a user's step may raise anything once it is taken out of its place
        return holder if type(part.model).__name__ in holder.reason else _NOT_BY_ITSELF
    return answer if answer.word == ATTACKED else _as_read(part.model)


def _parts_in(part: _Part) -> list[_Part]:
    """Open one level, with the functions that the readers open it with."""
    with suppress(Unsupported):  # of a part whose method was replaced
        if part.transforms:
            return list(_steps_in(part.model, part.rows))
        steps, last = unwrapped(part.model)
        if last is part.model:
            return [] if is_plug_in(last) else list(_members(last, part.rows))
        chain = list(_chained(list(flattened(steps)), part.rows))
        rows = _after(chain[-1].model, chain[-1].rows) if chain else part.rows
        return [*chain, replace(part, model=last, rows=rows, name="", copies=1)]
    return []


def _steps_in(step: Any, rows: Rows) -> Iterator[_Part]:
    if (inner := list(flattened([step]))) != [step]:
        yield from _chained(inner, rows)
    for branch, columns, _ in branches(step) or ():
        if list(flattened([branch])):
            own = _changed(partial(branch_input, step, branch, columns=columns), rows)
            yield _Part(branch, own, transforms=True)


def _chained(steps: list[Any], rows: Rows) -> Iterator[_Part]:
    for step in steps:
        yield _Part(step, rows, transforms=True)
        rows = _after(step, rows)


def _members(model: Any, rows: Rows) -> Iterator[_Part]:
    members = getattr(model, "estimators_", None)
    if type(model) in CUT_OFFS:
        yield _Part(cut_off_of(model)[0], rows)
    elif isinstance(model, CalibratedClassifierCV):
        folds = model.calibrated_classifiers_
        yield _Part(folds[0].estimator, rows, copies=len(folds))
    elif isinstance(model, TransformedTargetRegressor):
        yield _Part(model.regressor_, rows, name="regressor")
        predicted = _changed(lambda own: model.regressor_.predict(own).reshape(-1, 1), rows)
        yield _Part(model.transformer_, predicted, transforms=True, name="target")
    elif pairs := bagged(model):
        yield _Part(pairs[0][1], _after(pairs[0][0], rows), copies=len(pairs))
    elif hasattr(model, "named_estimators_"):
        for name, member in model.named_estimators_.items():
            if member != "drop":
                yield _Part(member, rows, name=name)
        if hasattr(model, "final_estimator_"):
            yield _Part(model.final_estimator_, _after(model, rows), name="final")
    elif isinstance(members, list | tuple) and members:
        is_forest = isinstance(members[0], BaseDecisionTree)
        if not (is_forest or hasattr(model, "estimators_features_")):
            yield _Part(members[0], rows, copies=len(members))


def _after(step: Any, rows: Rows) -> Rows:
    return _changed(lambda own: step.transform(own), rows)


def _changed(change: Callable[..., Any], rows: Rows) -> Rows:
    """A step may write to its input, which other parts are given too."""
    return cache(lambda: change(deepcopy(rows())))
