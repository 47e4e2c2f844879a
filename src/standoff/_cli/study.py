"""The files and options that the studies of training share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from standoff._cli.options import encoding_option, label_option, labels_option, text_option
from standoff._cli.terminal import tell
from standoff._core.errors import StandoffError, plain

if TYPE_CHECKING:
    from standoff._core.threat import Threat

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


train_options = _together(label_option, labels_option, text_option, encoding_option)
model_and_train = _together(
    click.argument("model_path", metavar="MODEL"), click.argument("train_path", metavar="TRAIN")
)
valid_labels_option = click.option(
    "--valid-labels", metavar="FILE", help="As --labels, for the validation rows."
)
threat_options = _together(
    click.option("--threat", "threat_path", metavar="FILE", help="A TOML file of the rules."),
    click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="For every column."),
)
planting_options = _together(
    threat_options,
    click.option("--plant", metavar="LABEL", help="The only label that added rows may have."),
    click.option(
        "--length",
        type=float,
        metavar="N",
        help="The most words in an added text (default: as in the longest training text).",
    ),
)
closing_options = _together(
    click.option("--seed", default=0, metavar="N", help="For searches and refits (default 0)."),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)


class Study:
    """A model file and its training rows. Other files are read in the same way."""

    def __init__(
        self, model_path: str, train_path: str, labels: str | None, **columns: Any
    ) -> None:
        from standoff._cli.texts import takes_texts
        from standoff._files.models import load_model

        self.model, self._columns = load_model(model_path), columns
        self.is_text = takes_texts(self.model, train_path, None, None)
        self._data = self.read(train_path, labels)
        self.train = self._labelled(self._data, train_path, "--labels")

    def read(self, path: str, labels: str | None = None, **changes: Any) -> Any:
        from standoff._files.data import read_data
        from standoff._files.texts import read_texts

        columns = self._columns | changes
        if self.is_text:
            return read_texts(path, labels=labels, model=self.model, **columns)
        del columns["encoding"]
        return read_data(path, labels=labels, model=self.model, **columns)

    def labelled(self, path: str, labels: str | None, option: str) -> tuple[Any, Any]:
        return self._labelled(self.read(path, labels), path, option)

    @staticmethod
    def _labelled(data: Any, path: str, option: str) -> tuple[Any, Any]:
        if data.y is None:
            ways = f"Name their column with --label, or their file with {option}."
            if getattr(data, "mail", False):
                ways = "Give a folder that holds one named spam, and another."
            raise StandoffError(f"{path} needs labels. {ways}")
        return data.X, data.y

    def spelled(self, label: Any) -> Any:
        """Return the model's class that a label on the command line stands for."""
        from standoff._files.labels import matched_label

        classes = [plain(name) for name in getattr(self.model, "classes_", ())]
        return None if label is None else matched_label(label, classes)

    def threat(self, path: str | None, **replacements: Any) -> "Threat":
        from standoff._cli.texts import text_threat
        from standoff._core.threat import Threat
        from standoff._files.threats import read_threat

        X = self._data.X
        if self.is_text:
            threat = text_threat(self.model, self._data, path)
        else:
            columns = list(X.columns) if hasattr(X, "columns") else range(X.shape[1])
            threat = Threat() if path is None else read_threat(path, columns)
        threat = replace(threat, **{k: v for k, v in replacements.items() if v is not None})
        return replace(threat, target=self.spelled(threat.target))

    def save(self, refit: Any, path: str | None) -> None:
        from standoff._files.data import FIRST_INDEX_ATTRIBUTE
        from standoff._files.models import save_model
        from standoff._readers.text.tokens import first_steps

        if path is None:
            return
        if hasattr(self.model, FIRST_INDEX_ATTRIBUTE):
            setattr(refit, FIRST_INDEX_ATTRIBUTE, getattr(self.model, FIRST_INDEX_ATTRIBUTE))
        for step in first_steps(refit):
            if hasattr(step, "vocabulary_"):  # skops writes a file for each NumPy number
                step.vocabulary_ = {word: int(place) for word, place in step.vocabulary_.items()}
        save_model(refit, path)
        tell(f"Saved {path}")


def check_output(output: str | None, *inputs: str | None) -> None:
    from standoff._files import writing

    if output is not None:
        writing.check_output(output, *inputs)
