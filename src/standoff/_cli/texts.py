"""Texts and mail as the DATA of a command."""

from dataclasses import replace
from typing import Any

from standoff._core.errors import StandoffError
from standoff._core.mail import MailText
from standoff._core.threat import WORDS, Threat
from standoff._files.texts import TextData, looks_like_mail
from standoff._files.threats import names_words, read_threat
from standoff._readers.text.tokens import first_steps


def takes_texts(model: Any, data_path: str, norm: str | None, threat_path: str | None) -> bool:
    """Say whether the data are texts: by the model, the threat or, for a program, the data."""
    if (norm or "").lower() == WORDS or (threat_path is not None and names_words(threat_path)):
        if hasattr(model, "n_features_in_"):
            raise StandoffError(
                'The norm "words" needs a model that takes texts, but this one takes columns. '
                "Choose another norm, or fit a filter with `standoff fit spam`."
            )
        return True
    if hasattr(model, "predict"):
        return bool(first_steps(model)) and not hasattr(model, "n_features_in_")
    return looks_like_mail(data_path)


def text_threat(model: Any, data: TextData, threat_path: str | None) -> Threat:
    threat = Threat(WORDS) if threat_path is None else read_threat(threat_path, None)
    # A pipeline that reads mail raw is given words at its very end, where they can be counted.
    decodes = not hasattr(model, "predict") or any(type(s) is MailText for s in first_steps(model))
    return replace(threat, mail=True) if data.mail and decodes else threat
