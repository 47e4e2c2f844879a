"""A text-classification pipeline, as a function from texts to scores."""

from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._domains.frames import as_pandas
from standoff._families.hugging_face.answers import Classifier

_TOKENS_PER_BATCH = 2048
_POSITION_TABLES = ("position_embeddings", "embed_positions", "wpe")


class TextPipeline(Classifier):
    """A batch holds texts with the same number of tokens.

    So none is padded, which saves the time, and cannot change the answer of a model that minds it.
    """

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        settings, tokenizer = pipeline._preprocess_params, pipeline.tokenizer
        self._positions = _positions(pipeline.model)
        # A length with no word on truncation cuts too, unless it is there for the padding.
        cuts = settings.get("truncation", "max_length" in settings and "padding" not in settings)
        is_cut = cuts and cuts != "do_not_truncate"
        own = (settings.get("max_length") or tokenizer.model_max_length) if is_cut else None
        self.most_tokens = min(filter(None, (own, self._positions)), default=None)
        # A decoder looks for its last token by the padding's, even where there is none.
        paddings = tokenizer.pad_token_id, getattr(pipeline.model.config, "pad_token_id", None)
        self._takes_batches = None not in paddings

    def require_rows(self, X: Any) -> None:
        texts = texts_in(X)
        if not (isinstance(texts, list) and any(isinstance(text, str | bytes) for text in texts)):
            raise StandoffError(
                "The pipeline classifies texts. Pass X as a list of them, or as one column."
            )

    def __call__(self, X: Any) -> np.ndarray:
        texts, pipeline = texts_in(X), self.pipeline
        tokens = pipeline.tokenizer(texts, **pipeline._preprocess_params | {"verbose": False})
        counts = np.array([*map(len, tokens["input_ids"])])
        scores = np.empty((len(texts), len(self.places)))
        for count in np.unique(counts).tolist():
            rows, settings = np.flatnonzero(counts == count), dict[str, Any]()
            if self._positions is not None and count > self._positions:  # it would raise
                count, settings = (
                    self._positions,
                    {"truncation": True, "max_length": self._positions},
                )
            size = max(1, _TOKENS_PER_BATCH // max(count, 1)) if self._takes_batches else 1
            scores[rows] = self.scores([texts[row] for row in rows], batch_size=size, **settings)
        return scores


def texts_in(X: Any) -> Any:
    """Return a list of the texts. The libraries would index a Series by its labels."""
    X = as_pandas(X)
    if getattr(X, "shape", ())[1:] == (1,):
        X = np.asarray(X)[:, 0]
    if hasattr(X, "tolist"):
        return X.tolist()
    return list(X) if isinstance(X, tuple) else X


def _positions(model: Any) -> int | None:
    """Return the most tokens that a model can take, if it has an embedding for each position."""
    for name, table in model.named_modules():
        if name.endswith(_POSITION_TABLES) and hasattr(table, "num_embeddings"):
            unused = 0 if table.padding_idx is None else table.padding_idx + 1
            return int(table.num_embeddings - unused - getattr(table, "offset", 0))
    return None
