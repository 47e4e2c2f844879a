"""Recognising Hugging Face models, and refusing those that give no label."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from standoff._core.errors import StandoffError
from standoff._core.threat import Threat
from standoff._families.hugging_face import encoders
from standoff._families.hugging_face.answers import Classifier, whole
from standoff._families.hugging_face.texts import TextPipeline

_KINDS = ("TextClassificationPipeline", "ImageClassificationPipeline")


def adapted(
    model: Any, X: Any, output: Any = None, threshold: Any = None, tolerance: Any = None
) -> tuple[Any, Any]:
    """Return what predicts for rows like these, and `output` if that is still to be applied.

    Any model that is not Hugging Face's comes back as it is.
    """
    if (classifier := classifier_of(model)) is None:
        return encoders.with_encoder(model), output
    classifier.require_rows(X)
    return classifier.predicting(output, threshold, tolerance), None


def classifier_of(model: Any) -> Classifier | None:
    """Return a pipeline as a classifier, or None for any other model."""
    if isinstance(model, Classifier):
        return model
    if not _is_a(model, "transformers.pipelines.base", "Pipeline"):
        return None
    # A subclass may decide in a way of its own, which a call for all the scores would pass over.
    name, is_own = type(model).__name__, type(model).__module__.startswith("transformers.")
    if name not in _KINDS or not is_own:
        raise StandoffError(
            f"model is a {name}, and only the pipelines 'text-classification' and "
            "'image-classification' are taken as they are. Pass a function that calls it, and "
            "returns a label for each row."
        )
    if name == _KINDS[0]:
        return TextPipeline(model)
    from standoff._families.hugging_face.images import ImagePipeline

    return ImagePipeline(model)


def as_pixels(model: Any, X: Any) -> Any:
    """Return a pipeline's list of PIL images as the array of RGB pixels that it sees in them."""
    is_listed = isinstance(X, list | tuple) and X and all(isinstance(x, Image.Image) for x in X)
    if not is_listed or classifier_of(model) is None:
        return X
    images = [ImageOps.exif_transpose(image).convert("RGB") for image in X]
    if (other := next((k for k, x in enumerate(images) if x.size != images[0].size), 0)) > 0:
        raise StandoffError(
            f"Image {other} has the size {images[other].size}, but image 0 has {images[0].size}. "
            "Resize them to one size, or measure each size in a call of its own."
        )
    return np.stack([np.asarray(image) for image in images])


def with_whole_pixels(threat: Threat, model: Any) -> Threat:
    """Keep an image pipeline's witnesses to the images that it can be given."""
    if not isinstance(whole(model), Classifier):
        return threat
    bounds = (0, 255) if threat.bounds is None else threat.bounds
    return replace(threat, bounds=bounds, integer=threat.step is None or threat.integer)


def takes_texts(model: Any) -> bool:
    return _reader(model) is not None


def unread_parts(model: Any, texts: Iterable[str]) -> dict[int, str]:
    """Say, by row, which texts are longer than the model reads."""
    if (reader := _reader(model)) is None:
        return {}
    is_pipeline = isinstance(reader, TextPipeline)
    tokenizer = getattr(reader.pipeline if is_pipeline else reader, "tokenizer", None)
    most = reader.most_tokens if is_pipeline else reader.max_seq_length
    if not callable(tokenizer) or most is None:
        return {}
    part = "start" if tokenizer.truncation_side == "left" else "tail"
    # A tokenizer raises on a surrogate. That is a fault of its row alone, when the model is asked.
    texts = [text.encode(errors="replace").decode() for text in texts]
    counts = map(len, tokenizer(texts, verbose=False)["input_ids"])
    return {
        row: f"The model reads {most:,} of this text's {count:,} tokens, so its {part} is unread."
        for row, count in enumerate(counts)
        if count > most
    }


def require_whole_model(model: Any, X: Any) -> None:
    """Refuse a part of a classifier of texts. Each is a PyTorch module, and would pass for one."""
    if encoders.is_encoder(model):
        raise StandoffError(
            "model is a sentence encoder, which gives no label. Pass "
            "sklearn.pipeline.make_pipeline(encoder, classifier), with a classifier that was "
            "fitted on encoder.encode(texts)."
        )
    is_bare = _is_a(model, "transformers.modeling_utils", "PreTrainedModel")
    is_embedded = isinstance(X, Mapping) and "inputs_embeds" in X
    if is_bare and model.main_input_name == "input_ids" and not is_embedded:
        raise StandoffError(
            f"model is a {type(model).__name__} with no tokenizer, so it takes no texts. Pass "
            'transformers.pipeline("text-classification", model=model, tokenizer=tokenizer), and '
            "the texts themselves as X."
        )


def _reader(model: Any) -> Any:
    """Return the pipeline or the encoder that is given the model's texts, if there is one."""
    return whole(model) if isinstance(whole(model), TextPipeline) else encoders.encoder_in(model)


def _is_a(model: Any, module: str, kind: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(module), kind, ()))
