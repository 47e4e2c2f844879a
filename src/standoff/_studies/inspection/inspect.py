"""`inspect`, and the `Inspection` that it returns."""

import os
import warnings
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError
from standoff._core.figures import counted
from standoff._core.inert import inert
from standoff._core.options import checked_arithmetic
from standoff._core.threat import Threat, describe
from standoff._domains.table import sampled
from standoff._families.hugging_face.models import as_pixels
from standoff._families.names import model_in_words
from standoff._io.writing import write_text
from standoff._run import inputs
from standoff._run.job import Job, Request
from standoff._run.smoothing.model import base_of
from standoff._studies.inspection.answers import (
    ATTACKED,
    Answer,
    Step,
    answer_by_reading,
    answer_of,
    norms_of,
)
from standoff._studies.inspection.draft import draft_for
from standoff._studies.inspection.layers import layers_of
from standoff._studies.inspection.steps import steps_of
from standoff._studies.inspection.threat_file import Draft

_CELLS_CHECKED = 1 << 22
_MOST_LINES = 40  # of steps in a `repr`


def inspect(
    model: Any,
    X: Any,
    *,
    threat: Threat | str = "l2",
    threshold: float | None = None,
    tolerance: float | str | None = None,
    output: str | int | None = None,
    arithmetic: str = "model",
) -> "Inspection":
    """Say what `measure` will prove with these arguments, step by step, with no search.

    The answer also holds a draft of a threat to rows like `X`.
    """
    options = {"threshold": threshold, "tolerance": tolerance, "output": output}
    return Inspection(read_job(model, X, threat, arithmetic, **options))


def read_job(model: Any, X: Any, threat: Threat | str, arithmetic: str, **options: Any) -> Job:
    """Do all that `measure` does before its search."""
    job = Job(
        Request(
            model=model,
            X=inputs.loaded(as_pixels(base_of(model), X), None)[0],
            threat=threat,
            arithmetic=checked_arithmetic(arithmetic),
            budget=None,
            timeout=None,
            queries=10_000,
            alternatives=None,
            starts=None,
            seed=0,
            has_several_labels=False,
            **options,
        )
    )
    job.read()
    return job


class Inspection:
    """What `measure` will prove about a model, and a draft of the threat to its rows.

    answer: "exact", "bounded" or "attacked". It is "enumerated" for a model that is not read, if
        the threat's changes can be listed, and "statistical" for a smoothed one.
    reason: why, in words.
    norms: the answer in each norm that suits the rows.
    steps: the model, and then each part of it, with its own answer and reason.
    notes: what else will keep rows from their answer.
    """

    def __init__(self, job: Job, are_images: bool = False) -> None:
        """`are_images` is for rows that were flattened as they were read from files."""
        self._job, self._are_images = job, are_images
        self.answer, self.reason = own = answer_of(job, job.subject.threat.norm)
        self.norms = {norm: answer_of(job, norm).word for norm in norms_of(job)}
        with warnings.catch_warnings(action="ignore"):  # of parts that are run out of their place
            self.steps = _steps(job, own)
        self.notes = _notes(job)

    @cached_property
    def _draft(self) -> Draft:
        return draft_for(self._job, self._are_images)

    @property
    def draft(self) -> str:
        """A threat file for these rows. Each guess that would narrow it is commented out."""
        return self._draft.text

    @property
    def threat(self) -> Threat:
        """The threat that the draft states as it stands."""
        return self._draft.threat()

    def save_draft(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the draft. A file that exists may hold edits, so it is kept unless `overwrite`."""
        text = self.draft
        if not overwrite:
            require_new(path, "overwrite=True")
        write_text(text, path)

    def to_frame(self) -> pd.DataFrame:
        """Return the steps, one to a row."""
        return pd.DataFrame(self.steps)

    def to_dict(self) -> dict[str, Any]:
        """Return all but the draft, as plain values."""
        return {
            "model": self._job.origin().model,
            "norm": self._job.subject.threat.norm,
            "answer": self.answer,
            "reason": self.reason,
            "norms": dict(self.norms),
            "steps": [step._asdict() for step in self.steps],
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        threat = self._job.subject.threat
        lines = [f"Under {describe(threat)}: {self.answer}", f"  {self.reason}"]
        if others := {norm: word for norm, word in self.norms.items() if norm != threat.norm}:
            by_word = (
                f"{word} under {', '.join(norm for norm in others if others[norm] == word)}"
                for word in dict.fromkeys(others.values())
            )
            lines.append(f"  Other norms: {'; '.join(by_word)}.")
        lines += [f"  {note}" for note in self.notes]
        return "\n".join(map(inert, [*lines, "", *self._step_lines()]))

    def _step_lines(self) -> list[str]:
        """Of many steps, the obstacles are shown first. A reason is given once."""
        by_need = sorted(range(len(self.steps)), key=lambda k: self.steps[k].answer != ATTACKED)
        shown = [self.steps[k] for k in sorted(by_need[:_MOST_LINES])]
        names = [
            inert("  " * s.depth + f"{s.name}: " * (s.name not in ("", s.kind.lower())) + s.kind)
            for s in shown
        ]
        width, lines = min(max(map(len, names)), 48), []
        longest = max(len(step.answer) for step in shown)
        for name, step in zip(names, shown, strict=True):
            is_new = step.reason not in self.reason or (step.depth > 0 and step.answer == ATTACKED)
            lines.append(
                f"{name:{width}}  {step.answer:{longest}}  {step.reason * is_new}".rstrip()
            )
        if rest := len(self.steps) - len(shown):
            lines.append(f"and {counted(rest, 'more step')}, which to_frame() and --json list")
        return lines


def require_new(path: str | os.PathLike[str], way: str) -> None:
    if os.path.lexists(path):
        raise StandoffError(
            f"{path} exists, and may hold your own rules. Choose another name, or replace it "
            f"with {way}."
        )


def _steps(job: Job, answer: Answer) -> list[Step]:
    if job.certifier is not None:
        base = Step("", model_in_words(job.subject.model), answer.word, "It is only called.", 1)
        return [Step("", "smooth", *answer), base]
    read = answer_by_reading(job, job.subject.threat.norm)
    whole, *parts = *steps_of(job, read), *layers_of(job, read)
    return [whole._replace(answer=answer.word), *parts]


def _notes(job: Job) -> list[str]:
    subject, notes = job.subject, []
    index = sampled(np.arange(len(job)), _CELLS_CHECKED // max(1, subject.space.width))
    if faults := subject.faults(subject.space.values(index), job.form):
        among = f"{len(index):,}" + " tried" * (len(index) < len(job))
        count, first = f"{counted(len(faults), 'row')} of {among}", min(faults)
        notes.append(f"{count} cannot be measured. Row {index[first]}: {faults[first][0]}")
    return notes + [f"Row {row}: {remark}" for row, remark in islice(job.remarks.items(), 1)]
