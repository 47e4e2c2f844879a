"""A pipeline's lists of labels and scores, as a matrix."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError, listing, suggestion


class Classifier(ABC):
    """Calls the user's own pipeline. The label is the one with the highest score.

    Outputs of one name, as ImageNet's two for "crane", are one class with the larger score.
    """

    def __init__(self, pipeline: Any) -> None:
        self.pipeline, config = pipeline, pipeline.model.config
        self.names = [str(config.id2label[k]) for k in range(config.num_labels)]
        self.classes_ = np.array([*dict.fromkeys(self.names)])
        self.places = {name: place for place, name in enumerate(self.classes_.tolist())}
        # As the pipeline's own `postprocess` chooses.
        is_separate = config.problem_type == "multi_label_classification" or len(self.names) == 1
        usual = "sigmoid" if is_separate else "softmax"
        usual = "none" if config.problem_type == "regression" else usual
        chosen = pipeline._postprocess_params.get("function_to_apply")
        self.function = usual if chosen is None else chosen.value
        self.is_exclusive = usual == "softmax" and self.function != "sigmoid"

    @abstractmethod
    def __call__(self, X: Any) -> np.ndarray:
        """Return (rows, classes)."""

    @abstractmethod
    def require_rows(self, X: Any) -> None:
        """Refuse rows of another kind than the pipeline takes."""

    def predicting(self, output: Any, threshold: Any, tolerance: Any) -> "Classifier | OneScore":
        """Return the model of what was asked: the label, or else one label's score."""
        is_probability = self.function != "none"
        if is_probability and isinstance(threshold, Real) and not 0 <= float(threshold) <= 1:
            raise StandoffError(
                f"threshold is {threshold}, but the model gives probabilities. Choose from 0 to 1."
            )
        is_cut = threshold is not None or tolerance is not None
        if output is None and tolerance is None and self.is_exclusive:
            return self
        if not is_cut or (output is None and len(self.classes_) > 1):
            ways = ["output= (--output), to name the label"] * (len(self.classes_) > 1)
            raise StandoffError(
                f"The pipeline gives {'' if self.is_exclusive else 'separate '}scores for "
                f"{listing(self.classes_)}. To measure one, give "
                + ", and ".join(
                    [*ways, "threshold= (--threshold) or tolerance=, to say what flips"]
                )
                + "."
            )
        return self.scoring(0 if output is None else output)

    def scoring(self, output: Any) -> "OneScore":
        """Return the model whose prediction is this label's score."""
        is_position = str(output).isdecimal() and int(output) < len(self.names)
        name = self.names[int(output)] if is_position and output not in self.places else output
        if name not in self.places:
            raise StandoffError(
                f"The pipeline has no label {output!r}. {suggestion(output, self.classes_)}"
            )
        return OneScore(self, self.places[name])

    def scores(self, rows: list[Any], **settings: Any) -> np.ndarray:
        """Return (rows, classes), from one call of the pipeline."""
        from standoff._families.networks.read.torch_module import evaluating

        with evaluating(self.pipeline.model):
            answers = self.pipeline(rows, top_k=len(self.names), **settings)
        scores = np.full((len(rows), len(self.places)), -np.inf)
        for line, answer in zip(scores, answers, strict=True):
            places = [self.places[str(entry["label"])] for entry in answer]
            with np.errstate(invalid="ignore"):
                np.maximum.at(line, places, [entry["score"] for entry in answer])
        return scores


class OneScore(NamedTuple):
    classifier: Classifier
    column: int

    def __call__(self, X: Any) -> np.ndarray:
        return self.classifier(X)[:, self.column]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image, if the rows are images."""
        return getattr(self.classifier, "shape", ())


def whole(model: Any) -> Any:
    return model.classifier if isinstance(model, OneScore) else model
