"""Texts and their labels, from a table, an mbox file or a folder of mail."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._io.account import Account
from standoff._io.cells import Grid
from standoff._io.data import Data, check_one_source, with_labels
from standoff._io.delimited import text_grid
from standoff._io.grids import stored_grid
from standoff._io.images import holds_images
from standoff._io.mail import is_mail, parse_mail, read_folder, read_mail, starts_as_mail
from standoff._io.reading import ZIP_START, FilePath, as_utf8, read_bytes, reading
from standoff._io.text_table import parse_text_table

HAM, SPAM = "ham", "spam"

_SPAM_NAME = re.compile(r"(?<!no)(?<!no[nt_ -])(?<!no[nt][_ -])spam|junk", re.IGNORECASE)


def looks_like_mail(path: FilePath) -> bool:
    """Say whether a path is a folder with no images, or starts as mail does. No pipe is read."""
    if not os.path.isfile(path):
        return os.path.isdir(path) and not holds_images(path)
    with reading(path, "data"):
        return starts_as_mail(path)


def read_texts(
    path: FilePath,
    *,
    label: str | None = None,
    labels: FilePath | None = None,
    text: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    pixels: tuple[float, float] | None = None,
    first_index: int | None = None,
    model: Any = None,
) -> Data:
    """Read a table of texts, a file with one on each line, an mbox file, a message or a folder.

    `text` is the column that holds the texts. Mail names its own encoding. The other options are
    those of `read_data`.
    """
    check_one_source(label, labels)
    if pixels is not None:
        raise StandoffError("--pixels is for images, but the model takes texts. Drop it.")
    if len(text) > 1:
        raise StandoffError("Texts come from one column. Give --text once.")
    known = np.asarray(getattr(model, "classes_", ())).tolist()
    account = Account()
    if os.path.isdir(path):
        data = _sorted_mail(Path(path), model is None or set(known) == {HAM, SPAM}, account)
    else:
        with reading(path, "a table of texts, or mail"):
            content, wanted = read_bytes(path), [*([label] if label else []), *text]
            grid = stored_grid(content, sheet, wanted, account)
            if grid is None and is_mail(content):
                data = Data(parse_mail(content), None, mail=True)
            else:
                grid = grid or _split(content, encoding, Path(path), bool(wanted), account)
                column = text[0] if text else None
                data = Data(*parse_text_table(grid, label, column, known, account))
    if data.mail and (label is not None or text):
        raise StandoffError(f"{path} is mail, which has no columns. Drop --label and --text.")
    return with_labels(replace(data, account=account), len(data.X), path, labels, encoding, model)


def _split(
    content: bytes, encoding: str | None, path: Path, has_columns: bool, account: Account
) -> Grid:
    if content.startswith(ZIP_START):
        raise StandoffError("It is a zip file, but no workbook. Unpack it.")
    # In a .txt file, commas are those of prose unless an option speaks of columns.
    is_plain = ".txt" in path.suffixes
    separators = "\t" if is_plain and not has_columns else "\t;,|"
    return text_grid(as_utf8(content, encoding, account), separators, is_plain, account)


def _sorted_mail(folder: Path, labelled: bool, account: Account) -> Data:
    """Read a folder. Where some of its entries are named as spam, the others are ham."""
    found = read_folder(folder, account)
    is_spam = np.array([bool(_SPAM_NAME.search(file.parts[0])) for file, _ in found])
    y = np.where(is_spam, SPAM, HAM) if labelled and 0 < is_spam.sum() < len(found) else None
    return Data([message for _, message in found], y, mail=True)


def labelled_mail(ham: Sequence[FilePath], spam: Sequence[FilePath]) -> Data:
    """Read the messages of each class."""
    account = Account()
    good, bad = (
        [message for path in paths for message in read_mail(path, account)] for paths in (ham, spam)
    )
    y = np.repeat([HAM, SPAM], [len(good), len(bad)])
    return Data(good + bad, y, mail=True, account=account)
