"""Machine code on disk, in one file for each key.

A file is a SHA-256 of its key and its contents, and then the contents. It is run only if that sum
is right, and if nobody but this user or root could have written it. Any other file is a miss.
"""

import hashlib
import marshal
import os
import secrets
import stat
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from numba.core import config
from numba.misc.appdirs import user_cache_dir

MOST_FILES = 1000  # of about 100 kB. Past that, the oldest go
_MOST_BYTES, _SUM_BYTES = 1 << 26, 32
_PATIENCE = 120  # seconds, for another process that is compiling the same kernel
_SUFFIX = ".kernel"


def cached(key: str, build: Callable[[], list[bytes]]) -> list[bytes]:
    """Return the object files under this key, and build them if nobody has."""
    if objects := _find(key):
        return objects
    folder = writable_folder()
    if folder is None:
        _warn_of_no_cache()
        return build()
    with _turn_to_build(folder / f"{key}.lock"):
        if not (objects := _find(key)):
            objects = build()
            _store(folder, key, objects)
    return objects


def writable_folder() -> Path | None:
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
            if _is_trusted(folder.stat()) and os.access(folder, os.W_OK):
                return folder
    return None


def _folders() -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "standoff")]
    folders = Path(user_cache_dir("standoff", False)), Path(__file__).with_name("__pycache__")
    return [folder for folder in folders if folder.is_absolute()]  # `~` may stand for nothing


def _is_trusted(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # on Windows, the folders of a profile are private
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _sum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _find(key: str) -> list[bytes] | None:
    for folder in _folders():
        with suppress(OSError):
            if not _is_trusted(folder.stat()):
                continue
            with open(folder / (key + _SUFFIX), "rb", opener=_open) as file:
                if _is_trusted(os.fstat(file.fileno())):
                    stated, contents = file.read(_SUM_BYTES), file.read(_MOST_BYTES)
                    if stated == _sum(key, contents):
                        return list(marshal.loads(contents))
    return None


def _open(path: str, flags: int) -> int:
    """Follow no link, wait on no pipe, and let only its owner write to a new file."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0), 0o644)


@contextmanager
def _turn_to_build(lock: Path) -> Iterator[None]:
    """Wait for whoever is building the same code. This only saves work, so it may fail."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(lock, _PATIENCE))
        yield
    with suppress(OSError):
        lock.unlink()


def _store(folder: Path, key: str, objects: list[bytes]) -> None:
    contents, temporary = marshal.dumps(objects), folder / f"{secrets.token_hex(8)}.part"
    try:
        with open(temporary, "xb", opener=_open) as file:
            file.write(_sum(key, contents) + contents)
        temporary.replace(folder / (key + _SUFFIX))
    except OSError:
        _warn_of_no_cache()
    with suppress(OSError):
        temporary.unlink(missing_ok=True)
        for old in sorted(folder.glob("*" + _SUFFIX), key=os.path.getmtime)[:-MOST_FILES]:
            old.unlink()


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        f"standoff cannot keep its compiled solvers in {' or '.join(map(str, _folders()))}, so "
        "every run compiles them again. To keep them, set NUMBA_CACHE_DIR to a folder that you may "
        "write to, and other users may not.",
        stacklevel=2,
    )
