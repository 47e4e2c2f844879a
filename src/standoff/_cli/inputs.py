"""The data files and the threat of a command, read as its model needs them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from standoff._cli.options import spelled
from standoff._cli.terminal import tell
from standoff._core.errors import StandoffError, plain
from standoff._core.mail import MailText
from standoff._core.threat import WORDS, Threat
from standoff._domains.columns import ColumnRules
from standoff._families.hugging_face import models as hugging_face
from standoff._families.text.read.tokens import first_steps
from standoff._io.data import Data, read_data
from standoff._io.labels import matched_label
from standoff._io.libsvm import FIRST_INDEX_ATTRIBUTE
from standoff._io.mail import looks_like_mail
from standoff._io.models import save_model
from standoff._io.synonyms import load_synonyms
from standoff._io.texts import read_texts
from standoff._io.threats import names_words, read_threat

# These hold for every file of a command, so one that suits any of them is no mistake.
_FORMAT_OF_OPTION = {"sheet": "a workbook", "encoding": "a text table", "first_index": "LIBSVM"}


def tell_skipped(path: str, data: Data) -> None:
    if data.account.skipped:
        tell(f"{path}: Skipped {', '.join(data.account.skipped)}.")


def require_used(reading: dict[str, Any], used: Collection[str]) -> None:
    for name, kind in _FORMAT_OF_OPTION.items():
        if name in reading and name not in used:
            problem = f"{spelled(name)} is for {kind}, and no data file here is"
            raise StandoffError(f"{problem}. Drop it.")


class Inputs:
    """A model and its first data file, `data`. Other files are read in the same way."""

    def __init__(
        self,
        model: Any,
        path: str,
        labels: str | None,
        reading: dict[str, Any],
        threat_path: str | None = None,
        norm: str | None = None,
        edits: dict[str, Any] | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self._edits = {name: given for name, given in (edits or {}).items() if given}
        if "substitute" in self._edits:
            self._edits["substitute"] = load_synonyms(self._edits["substitute"])
        self.model, self._reading, self._threat_path, self._norm = model, reading, threat_path, norm
        self._is_text, self._used = self._takes_texts(path), set[str]()
        self.data = self.read(path, labels, by=by)

    def read(self, path: str, labels: str | None = None, **changes: Any) -> Data:
        read = read_texts if self._is_text else read_data
        data = read(path, labels=labels, model=self.model, **self._reading | changes)
        tell_skipped(path, data)
        self._used |= data.account.options
        return data

    def finish(self) -> None:
        """After the last file, refuse an option that none had a use for."""
        require_used(self._reading, self._used)

    def model_class(self, label: Any) -> Any:
        """Return the model's class that a label on the command line stands for."""
        classes = [plain(name) for name in getattr(self.model, "classes_", ())]
        return None if label is None else matched_label(label, classes)

    def threat(self, **options: Any) -> Threat:
        """Return the file's threat, with the options that were given in place of its keys."""
        path, edits = self._threat_path, self._edits
        if self._is_text:
            threat = Threat(WORDS, **edits) if path is None else read_threat(path, None, **edits)
            threat = replace(threat, mail=True) if self._decodes_mail() else threat
        else:
            threat = Threat() if path is None else read_threat(path, self._columns())
        options["norm"] = self._norm
        threat = replace(threat, **{k: v for k, v in options.items() if v is not None})
        return replace(threat, target=self.model_class(threat.target))

    def threat_on_grid(
        self, integer: bool, no_grid: bool, step: float | None = None, **options: Any
    ) -> Threat:
        """Return the threat. Unless it has a grid, image files bring their own."""
        threat, pixels = self.threat(**options), self.data.pixels
        if integer or step is not None:
            kept = () if threat.integer is True else threat.integer
            threat = replace(threat, integer=integer or kept, step=step)
        has_grid = threat.integer is True or threat.step is not None
        if no_grid and (has_grid or pixels is None):
            raise StandoffError(
                "--no-grid would do nothing, since "
                f"{'the threat has a grid' if has_grid else 'DATA is no image files'}. Drop it."
            )
        if no_grid or has_grid or pixels is None:
            return threat
        # A threat's grid starts at its lower bound, so that must be a value of a pixel.
        rules = ColumnRules(threat, self._columns())
        ends = np.clip([rules.low, rules.high], pixels.low, pixels.high)
        first = np.ceil((ends[0] - pixels.low) / pixels.step - 1e-9)
        low = pixels.low + first * pixels.step
        if ((rules.low > pixels.high) | (low - rules.high > 1e-9 * pixels.step)).any():
            raise StandoffError(
                "The bounds hold no value that a pixel can have. Widen them, or give --no-grid."
            )
        sides = (side[0] if np.ptp(side) == 0 else side for side in (low, np.fmax(low, ends[1])))
        return replace(threat, bounds=tuple(sides), step=pixels.step)

    def _columns(self) -> Sequence[Any]:
        X = self.data.X
        return list(X.columns) if hasattr(X, "columns") else range(prod(X.shape[1:]))

    def _takes_texts(self, path: str) -> bool:
        """Go by the model, the threat or, for a program, the data."""
        takes_columns = hasattr(self.model, "n_features_in_")
        names_norm = self._threat_path is not None and names_words(self._threat_path)
        if names_norm or self._edits or (self._norm or "").lower() == WORDS:
            if takes_columns:
                raise StandoffError(
                    'The norm "words" needs a model that takes texts, but this one takes columns. '
                    "Choose another norm, or fit a filter with `standoff fit spam`."
                )
            return True
        if hugging_face.takes_texts(self.model):
            return True
        if hasattr(self.model, "predict"):
            return bool(first_steps(self.model)) and not takes_columns
        return looks_like_mail(path)

    def _decodes_mail(self) -> bool:
        # A pipeline that reads mail raw is given words at its very end, where they can be counted.
        return self.data.mail and (
            not hasattr(self.model, "predict")
            or any(type(step) is MailText for step in first_steps(self.model))
        )


class Study(Inputs):
    """Inputs whose first file holds the labelled rows that the model was fitted on."""

    def __init__(self, model: Any, train_path: str, *others: Any) -> None:
        from standoff._io.model_boosters import is_from_xgboost_file  # it brings Numba in

        if is_from_xgboost_file(model):
            raise StandoffError(
                "XGBoost's own file does not keep the settings that the model was fitted with, so "
                "it cannot be fitted again. Save the estimator with skops, and give that."
            )
        super().__init__(model, train_path, *others)
        self.train = _labelled(self.data, train_path, "--labels")

    def labelled(self, path: str, labels: str | None, option: str) -> tuple[Any, Any]:
        return _labelled(self.read(path, labels), path, option)

    def save(self, refit: Any, path: str | None) -> None:
        if path is not None:
            save_model(refit, path, getattr(self.model, FIRST_INDEX_ATTRIBUTE, None))
            tell(f"Saved {path}")


def _labelled(data: Data, path: str, option: str) -> tuple[Any, Any]:
    if data.y is None:
        ways = f"Name their column with --label, or their file with {option}."
        if data.mail:
            ways = "Give a folder that holds one named spam, and another."
        raise StandoffError(f"{path} needs labels. {ways}")
    return data.X, data.y
