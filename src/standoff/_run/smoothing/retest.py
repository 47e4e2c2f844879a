"""`check` for a smoothed model. It can refute a statistical bound, and can never prove one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtr

from standoff._core.errors import CheckFailed, StandoffError
from standoff._result.result import Result
from standoff._run import inputs
from standoff._run.smoothing.model import Smoothed
from standoff._run.smoothing.subject import SmoothedSubject
from standoff._run.smoothing.votes import Purpose
from standoff._search.task import UNKNOWN

_MOST_SAMPLES = 1000  # for each row, and no more than the run gave it
_FALSE_ALARM = 1e-9  # the greatest chance that any true bound fails


def retest(result: Result, model: Any, require: Callable[[np.ndarray, Any, str], None]) -> None:
    """Ask for each label again, and set each bound against fresh votes.

    A radius `r` claims that the label has a share of at least `Phi(r * stretch)`. It fails where so
    few of the fresh votes agree that such a share is out of the question.
    """
    subject = _subject(result, model)
    voter = subject.predictor(inputs.classes_of(subject.model))
    if result.label.ndim > 1:
        voter.expect_several_labels()
    labels, rows = voter.codes(result.label), np.arange(len(result))
    is_sound = (result.lower >= 0) & np.isfinite(result.lower) & np.isinf(result.upper)
    is_sound &= result.evidence == np.where(result.lower > 0, "statistical", "none")
    require(rows, is_sound & ((labels != UNKNOWN) | (result.lower == 0)), "no vote gives its claim")
    shares = ndtr(result.lower * subject.stretch)
    for index in voter.groups(rows[labels != UNKNOWN]):
        require(index, voter.own_labels(index) == labels[index], "the model gives it another label")
        if len(index := index[result.lower[index] > 0]):
            samples = int(np.clip(result.queries[index].mean(), 100, _MOST_SAMPLES))
            streams = voter.streams(index, Purpose.CHECK, result._origin.seed)
            votes = voter.tally(streams, index, samples)[np.arange(len(index)), labels[index]]
            is_plausible = bdtr(votes, samples, shares[index]) > _FALSE_ALARM / len(rows)
            require(index, is_plausible, "fresh votes contradict its statistical bound")


def _subject(result: Result, model: Any) -> SmoothedSubject:
    if result.smoothing is None:
        raise CheckFailed("This result is about a model that is not smoothed. Pass that model.")
    asked = result.smoothing, result.threshold, result.output
    if not isinstance(model, Smoothed) or (model.smoothing, model.threshold, model.output) != asked:
        raise CheckFailed(
            f"This result is about a model smoothed with {result.smoothing.noise}. Pass what "
            "smooth returns for the same arguments, which result.smoothing lists."
        )
    try:
        return SmoothedSubject(model, result._flat().X, result.threat, result._layout(), False)
    except StandoffError as error:
        raise CheckFailed(f"This result is for another model. {error}") from None
