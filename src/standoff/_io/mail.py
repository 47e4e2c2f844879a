"""Mail from an mbox file, a folder of messages or one message."""

import codecs
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted
from standoff._core.mail import from_bytes
from standoff._io.reading import (
    MOST_BYTES,
    Account,
    FilePath,
    files_under,
    is_clutter,
    read_bytes,
    reading,
)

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


def read_mail(path: FilePath, account: Account) -> list[str]:
    """Return the raw messages, as `from_bytes` spells them. A folder's come in order of name."""
    if os.path.isdir(path):
        return [message for _, message in read_folder(Path(path), account)]
    with reading(path, "mail"):
        if not is_mail(content := read_bytes(path)):
            raise StandoffError(
                "It does not start with a mail header. Give an mbox file, a message, or a folder "
                "of messages."
            )
        return parse_mail(content)


def parse_mail(content: bytes) -> list[str]:
    if not _SEPARATOR.match(start := content.lstrip()):
        return [from_bytes(content)]
    # An empty line ends each message of an mbox, and is no part of it.
    raws = _SEPARATOR.split(start)[1:]
    return [from_bytes(_without_last_empty_line(b"From " + raw)) for raw in raws]


def _without_last_empty_line(raw: bytes) -> bytes:
    return raw[:-2] if raw.endswith(b"\r\n\r\n") else raw[:-1] if raw.endswith(b"\n\n") else raw


def read_folder(folder: Path, account: Account) -> list[tuple[Path, str]]:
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
            if is_housekeeping and not (is_plain and starts_as_mail(path)):
                skipped.append(file.as_posix())
                continue
            if not is_plain and os.path.exists(path):
                raise StandoffError("It is no plain file. Move it out of the folder.")
            content = read_bytes(path)
            if b"\0" in content[:8192] and not is_mail(content):
                raise StandoffError("It is neither mail nor text. Unpack it, or move it away.")
        yield file, content
    account.skip_named(skipped, "other file")


def starts_as_mail(path: FilePath) -> bool:
    with open(path, "rb") as stream:
        return is_mail(stream.read(8192).removeprefix(codecs.BOM_UTF8))
