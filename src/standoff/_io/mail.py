"""Mail from an mbox file, a folder of messages or one message."""

import codecs
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted
from standoff._core.mail import from_bytes
from standoff._io.data import Data
from standoff._io.images import holds_images
from standoff._io.reading import (
    MOST_BYTES,
    Account,
    FilePath,
    ReadOptions,
    files_under,
    is_clutter,
    read_bytes,
    reading,
)

HAM, SPAM = "ham", "spam"

_SPAM_NAME = re.compile(r"(?<!no)(?<!no[nt_ -])(?<!no[nt][_ -])spam|junk", re.IGNORECASE)
_MOST_MESSAGES = 1_000_000
_USUAL = rb"(?i:from|to|subject|date|received|message-id):"
# As `mailbox.mbox` does, which can read neither a pipe nor gzip. A date, or a header on the next
# line, tells this line from prose.
_SEPARATOR = re.compile(
    rb"From (?<![^\r\n]From )(?=\S* [^\r\n]*\d:\d\d|[^\r\n]*(?:\r\n?|\n)(?:%b|Return-Path:|X-))"
    % _USUAL
)
_HEADER = re.compile(rb"[A-Za-z][\w.-]*:")
_USUAL_HEADER = re.compile(b"^" + _USUAL, re.MULTILINE)
_BOOKKEEPING = re.compile(r"cmds|(dovecot|courierimap|courierpop3).*|maildirfolder", re.I)


def is_mail(content: bytes) -> bool:
    start = content[:8192].lstrip()
    return bool(_SEPARATOR.match(start) or (_HEADER.match(start) and _USUAL_HEADER.search(start)))


def looks_like_mail(path: FilePath) -> bool:
    """Say whether a path is a folder with no images, or starts as mail does. No pipe is read."""
    if not os.path.isfile(path):
        return os.path.isdir(path) and not holds_images(path)
    with reading(path, "data"):
        return _starts_as_mail(path)


def sorted_mail(folder: Path, options: ReadOptions) -> Data:
    """Read a folder. Where some of its entries are named as spam, the others are ham."""
    found = _read_folder(folder, options.account)
    labelled = options.model is None or set(options.classes) == {HAM, SPAM}
    is_spam = np.array([bool(_SPAM_NAME.search(file.parts[0])) for file, _ in found])
    y = np.where(is_spam, SPAM, HAM) if labelled and 0 < is_spam.sum() < len(found) else None
    return Data([message for _, message in found], y, mail=True)


def labelled_mail(ham: Sequence[FilePath], spam: Sequence[FilePath]) -> Data:
    """Read the messages of each class."""
    account = Account()
    good, bad = ([m for path in paths for m in _messages(path, account)] for paths in (ham, spam))
    y = np.repeat([HAM, SPAM], [len(good), len(bad)])
    return Data(good + bad, y, mail=True, account=account)


def _messages(path: FilePath, account: Account) -> list[str]:
    if os.path.isdir(path):
        return [message for _, message in _read_folder(Path(path), account)]
    with reading(path, "mail"):
        if not is_mail(content := read_bytes(path)):
            raise StandoffError(
                "It does not start with a mail header. Give an mbox file, a message, or a folder "
                "of messages."
            )
        return parse_mail(content)


def parse_mail(content: bytes) -> list[str]:
    """Return the raw messages, as `from_bytes` spells them."""
    if not _SEPARATOR.match(start := content.lstrip()):
        return [from_bytes(content)]
    # An empty line ends each message of an mbox, and is no part of it.
    raws = _SEPARATOR.split(start)[1:]
    return [from_bytes(b"From " + _without_last_empty_line(raw)) for raw in raws]


def _without_last_empty_line(raw: bytes) -> bytes:
    return raw[:-2] if raw.endswith(b"\r\n\r\n") else raw[:-1] if raw.endswith(b"\n\n") else raw


def _read_folder(folder: Path, account: Account) -> list[tuple[Path, str]]:
    """Return each message under a folder, with the file that holds it."""
    messages: list[tuple[Path, str]] = []
    size, headerless = 0, []
    with reading(folder, "mail"):
        for file, content in _message_files(folder, account):
            size += len(content)
            messages += [(file, message) for message in parse_mail(content)]
            headerless += [] if is_mail(content) else [file.as_posix()]
            if size > MOST_BYTES or len(messages) > _MOST_MESSAGES:
                raise StandoffError(
                    f"It holds more than {MOST_BYTES >> 30} GiB or {_MOST_MESSAGES:,} messages. "
                    "Give a part of it."
                )
        if not messages:
            raise StandoffError("The folder holds no messages. Check the path.")
    if headerless:
        warnings.warn(
            f"{folder} has {counted(len(headerless), 'file')} with no mail header "
            f"({listing(headerless, 3)}). Each is read as one message.",
            stacklevel=2,
        )
    return messages


def _message_files(folder: Path, account: Account) -> Iterator[tuple[Path, bytes]]:
    """Leave out only what mail programs and file browsers keep beside mail, and is not mail."""
    skipped = []
    for file in files_under(folder):
        is_housekeeping = any(map(is_clutter, file.parts)) or _BOOKKEEPING.fullmatch(file.name)
        with reading(file, "mail"):
            is_plain = os.path.isfile(path := os.path.join(folder, file))
            if is_housekeeping and not (is_plain and _starts_as_mail(path)):
                skipped.append(file.as_posix())
                continue
            if not is_plain and os.path.exists(path):
                raise StandoffError("It is no plain file. Move it out of the folder.")
            content = read_bytes(path)
            if b"\0" in content[:8192] and not is_mail(content):
                raise StandoffError("It is neither mail nor text. Unpack it, or move it away.")
        yield file, content
    account.skip_named(skipped, "other file")


def _starts_as_mail(path: FilePath) -> bool:
    with open(path, "rb") as stream:
        return is_mail(stream.read(8192).removeprefix(codecs.BOM_UTF8))
