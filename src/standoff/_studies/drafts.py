"""Quick refits for a search: texts are counted, and categories encoded, only once."""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.pipeline import Pipeline

from standoff._families.text.read.tokens import VECTORISERS
from standoff._preprocess.steps import ENCODERS
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Trainer
from standoff._run.refits.training import Training


class Drafts:
    """`trainer` refits the steps behind the last encoder. With none, its refits are real."""

    def __init__(self, training: Training, plain: Any) -> None:
        self._real = self.trainer = training.trainer
        self._front = None
        if type(plain) is Pipeline and self.trainer.fit is None:
            kinds = (*ENCODERS, *VECTORISERS, ColumnTransformer)
            places = [k for k, (_, step) in enumerate(plain.steps) if isinstance(step, kinds)]
            if places:
                self._front, rest = plain[: places[-1] + 1], plain[places[-1] + 1 :]
                has_vocabulary = getattr(self._front[-1], "fixed_vocabulary_", True) is False
                kind = _OnSeenWords if has_vocabulary else Trainer
                self.trainer = kind(rest, None, self._real.seed)
        self.examples = self.encoded(training.examples)

    def encoded(self, examples: Examples) -> Examples:
        if self._front is None:
            return examples
        with self._real.guarded("encode these rows"):
            return Examples(self._front.transform(self._real.given(examples.X)), examples.y)

    @property
    def refits(self) -> int:
        """The refits that were not real ones."""
        return self.trainer.refits * (self._front is not None)


class _OnSeenWords(Trainer):
    """A real refit would have no column for a word that none of its rows holds."""

    def blank(self) -> Any:
        return Pipeline([("seen words", VarianceThreshold()), *super().blank().steps])
