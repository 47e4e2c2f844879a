"""Atomic writes: a temporary file beside the target, renamed once it is complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from standoff._core.errors import StandoffError
from standoff._io.reading import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once it is complete."""
    with _temporary(path) as (temporary, target):
        with open(temporary, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)


def write_text(text: str, path: FilePath) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def check_output(path: FilePath | None, *inputs: FilePath | None) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    if path is None:
        return
    with _temporary(path) as (_, target):
        for source in filter(None, inputs):
            if target.exists() and os.path.exists(source) and target.samefile(source):
                raise StandoffError(
                    f"Writing {path} would overwrite the input {source}. Choose another name."
                )


@contextmanager
def _temporary(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield an empty file beside the target, so that a rename can replace it, and the target."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is read-only, or not a plain file")
        temporary = target.parent / f".standoff-{secrets.token_hex(8)}.part"
        temporary.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise StandoffError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a file in a folder that exists, is writable and has room."
        ) from None
