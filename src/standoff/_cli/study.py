"""The model and training rows that the studies of training start from."""

from typing import Any

from standoff._cli.inputs import Inputs
from standoff._cli.terminal import tell
from standoff._core.errors import StandoffError
from standoff._io.data import Data
from standoff._io.libsvm import FIRST_INDEX_ATTRIBUTE
from standoff._io.models import save_model


class Study(Inputs):
    """Inputs whose first file holds the labelled rows that the model was fitted on."""

    def __init__(self, model: Any, train_path: str, *others: Any) -> None:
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
