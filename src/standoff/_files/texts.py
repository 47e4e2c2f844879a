"""Texts and their labels, from a table, an mbox file or a folder of mail."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._files.data import Data, as_labels, parse_labels
from standoff._files.mail import is_mail, is_message_file, parse_mail, read_mail
from standoff._files.reading import FilePath, read_bytes, reading
from standoff._files.text_table import parse_text_table

HAM, SPAM = "ham", "spam"

_SPAM_NAME = re.compile(r"(?<!no)(?<!no[nt_ -])(?<!no[nt][_ -])spam|junk", re.IGNORECASE)


def looks_like_mail(path: FilePath) -> bool:
    """Say whether a path is a folder, or a file that starts as mail does. No pipe is read."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with reading(path, "data"), open(path, "rb") as stream:
        return is_mail(stream.read(8192))


def read_texts(
    path: FilePath,
    *,
    label: str | None = None,
    labels: FilePath | None = None,
    text: Sequence[str] = (),
    encoding: str | None = None,
    model: Any = None,
) -> Data:
    """Read a table of texts, a file with one on each line, an mbox file, a message or a folder.

    label, text: the columns of a table that hold the labels and the texts.
    labels: a file that holds the labels instead.
    encoding: of a table; by default UTF-8. Mail names its own.
    model: a fitted model, whose classes the labels are matched to.
    """
    if label is not None and labels is not None:
        raise StandoffError("Give --label or --labels, not both.")
    if len(text) > 1:
        raise StandoffError("Texts come from one column. Give --text once.")
    classes = getattr(model, "classes_", None)
    known = [] if classes is None else np.asarray(classes).tolist()
    if os.path.isdir(path):
        data = _sorted_mail(Path(path), model is None or set(known) == {HAM, SPAM})
    else:
        with reading(path, "a table of texts, or mail"):
            if is_mail(content := read_bytes(path)):
                data = Data(parse_mail(content), None, mail=True)
            else:
                is_plain = ".txt" in Path(path).suffixes
                table = _decoded(content, encoding), label, text[0] if text else None
                data = Data(*parse_text_table(*table, known, is_plain))
    if data.mail and (label is not None or text):
        raise StandoffError(f"{path} is mail, which has no columns. Drop --label and --text.")
    with reading(labels or path, "a list of labels"):
        y = data.y if labels is None else parse_labels(read_bytes(labels), len(data.X))
        return Data(
            data.X, None if y is None else as_labels(y, len(data.X), classes), mail=data.mail
        )


def _decoded(content: bytes, encoding: str | None) -> str:
    try:
        decoded = content.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
    except LookupError:
        raise StandoffError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    if decoded.count("\x00", 0, 4096) > 4:
        raise StandoffError(
            "It is not UTF-8 text. If it is an archive, unpack it. If it is UTF-16, give "
            "--encoding utf-16."
        )
    if lost := decoded.count("\ufffd") - content.count("\ufffd".encode()):
        warnings.warn(
            f"{lost:,} characters are not {encoding or 'UTF-8'}, and are read as gaps between "
            "words. To keep them, name the file's encoding, as in --encoding cp1252.",
            stacklevel=2,
        )
    return decoded


def _sorted_mail(folder: Path, labelled: bool) -> Data:
    """Read a folder. Where it holds folders or mbox files named as spam, the others are ham."""
    with reading(folder, "mail"):
        parts = sorted(part for part in folder.iterdir() if is_message_file(part.name))
        parts = [part for part in parts if not part.is_dir() or any(part.iterdir())]
    is_spam = [bool(_SPAM_NAME.search(part.name)) for part in parts]
    if not (labelled and any(is_spam) and not all(is_spam)):
        return Data(read_mail(folder), None, mail=True)
    kept = [
        (part, spam)
        for part, spam in zip(parts, is_spam, strict=True)
        if looks_like_mail(part) or part.suffix == ".gz"
    ]
    return labelled_mail(*([part for part, spam in kept if spam == side] for side in (False, True)))


def labelled_mail(ham: Sequence[FilePath], spam: Sequence[FilePath]) -> Data:
    """Read the messages of each class."""
    good, bad = (
        [message for path in paths for message in read_mail(path)] for paths in (ham, spam)
    )
    return Data(good + bad, np.repeat([HAM, SPAM], [len(good), len(bad)]), mail=True)
