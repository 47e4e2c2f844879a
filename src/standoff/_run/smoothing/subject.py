"""A smoothed model, some rows and a threat, matched to each other."""

from dataclasses import fields
from math import prod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from standoff._core.errors import StandoffError, listing
from standoff._core.family import Form
from standoff._core.fingerprint import exact_digest
from standoff._core.labels import as_lines, with_label
from standoff._core.threat import Threat
from standoff._core.threat_fields import RELATIVE
from standoff._domains.layout import Layout
from standoff._domains.table import Table
from standoff._families.hugging_face.answers import Classifier
from standoff._families.hugging_face.models import adapted
from standoff._families.networks.read.models import layout_of
from standoff._families.networks.read.runtime import Runtime
from standoff._result.origin import library_versions
from standoff._run import inputs
from standoff._run.smoothing.confidence import leads_significantly
from standoff._run.smoothing.model import Smoothed
from standoff._run.smoothing.votes import Voter
from standoff._run.subject import Faults
from standoff._run.table_subject import TableSubject
from standoff._run.text_subject import is_about_texts
from standoff._search.task import UNKNOWN

# The dual of `||d / sigma||_2`, as a norm of `scale / sigma`, for each norm of `d / scale`.
STRETCH_ORDERS = {"l2": np.inf, "l1": np.inf, "linf": 2}
# These only take changes away from the norm's ball, so a radius for the ball holds under them.
_NARROWING = ("bounds", "frozen", "only", "max_changes", "integer", "step")
UNDERSTOOD = ("norm", "scale", "increase_only", "decrease_only", *_NARROWING)


class SmoothedSubject(TableSubject):
    """`model` is the base model, and the predictor gives the votes of its noisy copies."""

    def __init__(
        self, smoothed: Smoothed, X: Any, threat: Any, layout: Layout | None, is_new: bool = True
    ) -> None:
        if is_about_texts(threat, X):
            raise StandoffError("smooth adds noise to numbers, and these are texts. Leave it out.")
        model, output = adapted(smoothed.model, X, smoothed.output, smoothed.threshold)
        model = inputs.classifier(model, X, output, smoothed.threshold, layout)
        cut = inputs.checked_threshold(smoothed.threshold, model, inputs.classes_of(model))
        table = inputs.aligned(model, X)
        threat = _understood(inputs.threat_for(threat, X, table))
        # The noise knows no grid and no bounds, so the copies are made under the plainest threat.
        self.plain = TableSubject(model, table, Threat(), cut, is_new=False)
        numeric = set(self.plain.space.table.numeric.tolist())
        if others := [name for k, name in enumerate(table.all_columns) if k not in numeric]:
            raise StandoffError(
                f"smooth adds noise to numbers, but the column {listing(others)} holds text or "
                "categories. Measure the model without it."
            )
        super().__init__(model, table, threat, cut, is_new)
        self.rules = self.rules.with_blanks_fixed()  # the smoothed model refuses a blank
        self.smoothed, self.sigma = smoothed, _by_column(smoothed.smoothing.sigma, X, table)

    @classmethod
    def of(cls, smoothed: Smoothed, X: Any) -> Self:
        layout = layout_of(smoothed.model, X)
        return cls(smoothed, layout.joined(X) if layout else X, "l2", layout)

    @property
    def stretch(self) -> float:
        """The most that `||d / sigma||_2` can be, over the allowed changes `d` of size 1.

        With `w = scale / sigma` on the columns that move, it is `max(w)` under L2 and L1, and
        `||w||_2` under L-infinity.
        """
        width, step = len(self.sigma), self.space.grid.step if self.space.grid else 1.0
        weights = (self.rules.scale[:width] * step / self.sigma)[self.rules.movable[:width]]
        if len(weights) == 0:
            raise StandoffError("The threat lets no column change, so there is no radius to find.")
        largest = np.sort(weights)[::-1][: self.rules.max_changes]
        unit = largest[0]  # so that no square underflows
        return float(unit * np.linalg.norm(largest / unit, STRETCH_ORDERS[self.threat.norm]))

    def predictor(self, classes: np.ndarray | None) -> Voter:
        if type(self.model).__name__ == "TorchModule":  # importing it would load PyTorch
            from standoff._run.smoothing.torch_votes import TorchVoter

            return TorchVoter(self, classes)
        return Voter(self, classes)

    def faults(self, points: np.ndarray, form: Form | None) -> Faults:
        faults, table = super().faults(points, form), self.space.table
        blank = points[:, : table.width] == self._marker
        blank[:, self.space.nullable] |= points[:, self.space.flags] > 0
        for row in np.flatnonzero(blank.any(axis=1)).tolist():
            name = table.all_columns[int(blank[row].argmax())]
            faults[row] = f"Column {name!r} is blank, and noise needs a number. Fill it in.", False
        return faults

    def predict(self, abstain_label: Any) -> np.ndarray:
        """Do the work of `Smoothed.predict`."""
        voter = self.predictor(inputs.classes_of(self.model))
        codes, sure = np.empty(len(self.space), np.int64), np.empty(len(self.space), bool)
        for index in voter.groups(np.arange(len(codes))):
            for place, (note, _) in sorted(self.faults(self.space.values(index), None).items()):
                raise StandoffError(f"Row {index[place]} cannot be smoothed. {note}")
            codes[index], first, second = voter.winners(index)
            for row in index[codes[index] == UNKNOWN].tolist():
                raise StandoffError(f"Row {row} cannot be smoothed. {voter.refusal(row)}")
            level = self.smoothed.smoothing.failure_probability
            sure[index] = leads_significantly(first, second, level)
        if abstain_label is None:
            return voter.spelled(codes)
        if np.ndim(abstain_label) or abstain_label in voter.classes.tolist():
            raise StandoffError(
                f"abstain_label must be one label that is no class, not {abstain_label!r}."
            )
        if (labels := voter.spelled(codes)).ndim > 1:
            abstain_label = (abstain_label,) * labels.shape[1]
        codes[~sure] = len(voter.classes)
        return as_lines(with_label(voter.classes, abstain_label), codes)

    def digest(self, *settings: object) -> str:
        """Digest all that a bound follows from, or return "" if the model hides some of it."""
        if isinstance(self.model, Runtime):
            stored: Any = self.model.weights_name(), repr(getattr(self.model, "module", None))
            if isinstance(self.model, Classifier):
                stored += self.model.names, repr(self.model.pipeline.image_processor)
        elif isinstance(self.model, BaseEstimator):
            stored = self.model
        else:
            return ""
        return exact_digest(stored, self.smoothed.smoothing, library_versions(), *settings)


def _understood(threat: Threat) -> Threat:
    if threat.norm not in STRETCH_ORDERS:
        raise StandoffError(
            f"Gaussian noise gives no radius under the norm {threat.norm!r}. For a smoothed model, "
            f"choose from {listing(STRETCH_ORDERS)}."
        )
    given = [f.name for f in fields(threat) if getattr(threat, f.name) != f.default]
    given += ['scale="relative"'] * (threat.scale == RELATIVE)
    for name in given:
        if name not in UNDERSTOOD and not (name == "missing" and threat.missing == np.inf):
            raise StandoffError(
                f"The radius of a smoothed model cannot take {name} into account. Drop it."
            )
    return threat


def _by_column(sigma: Any, X: Any, table: Table) -> np.ndarray:
    """Return a sigma for each of the table's columns. An array is in the order of `X`."""
    names, shape = table.all_columns, table.data.shape[1:]
    if not isinstance(sigma, dict):
        try:
            values = np.broadcast_to(sigma, shape).reshape(prod(shape))
        except ValueError:
            raise StandoffError(
                f"sigma has the shape {np.shape(sigma)}, which does not broadcast to that of a "
                f"row, {shape}. Reshape it."
            ) from None
        if not table.is_frame:
            return values
        sigma = dict(zip(Table(X).all_columns, values, strict=True))
    if odd := sigma.keys() ^ set(names):
        raise StandoffError(
            f"sigma and X differ in the column {listing(sorted(odd, key=str))}. Give a sigma for "
            "each column of X, and for no other."
        )
    return np.array([sigma[name] for name in names])
