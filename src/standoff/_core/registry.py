"""The reader of each class of model or pipeline step, ours and other people's alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from typing import Any, Protocol, TypeVar

from standoff._core.errors import StandoffError

ENTRY_POINTS = "standoff.readers"


class Composable(Protocol):
    """What a reader returns: a classifier or a step, as yet apart from its pipeline."""

    def compose(self, before: Any, /) -> Any:
        """Put it behind the steps that come before it."""


Reader = Callable[[Any], Composable]
_Reader = TypeVar("_Reader", bound=Reader)
_READERS: dict[type, Reader] = {}


def register(model_class: type) -> Callable[[_Reader], _Reader]:
    """Decorate a function from a fitted classifier or step of this class to one of `forms`.

    A subclass can predict anything, so it needs a registration of its own.
    """
    if not isinstance(model_class, type):
        raise StandoffError(
            f"register takes a class, as in @standoff.register(MyModel), not {model_class!r:.80}."
        )

    def decorate(reader: _Reader) -> _Reader:
        # Ours are registered when they are first needed, which may be after the user's.
        if not (_is_ours(reader) and model_class in _READERS):
            _READERS[model_class] = reader
        return reader

    return decorate


@dataclass(frozen=True)
class Deferred:
    """For a reader that must know the pipeline, since the library's rounding depends on it."""

    read: Callable[[Any, Any], Any]
    model: Any

    def compose(self, before: Any) -> Any:
        return self.read(self.model, before)


def register_deferred(read: Callable[[Any, Any], Any], *classes: type) -> None:
    for model_class in classes:
        register(model_class)(partial(Deferred, read))


def reader_of(model: Any) -> Reader | None:
    _load_entry_points()
    return _READERS.get(type(model))


def is_plug_in(model: Any) -> bool:
    """Say whether someone else's reader describes this model."""
    return (reader := reader_of(model)) is not None and not _is_ours(reader)


def plug_ins() -> dict[type, Reader]:
    _load_entry_points()
    return {kind: reader for kind, reader in _READERS.items() if not _is_ours(reader)}


def _is_ours(reader: Reader) -> bool:
    module = getattr(getattr(reader, "func", reader), "__module__", None) or ""
    return module.startswith("standoff._")


@cache
def _load_entry_points() -> None:
    """Import the modules that installed packages list. Their decorators do the rest."""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise StandoffError(
                f"The plug-in {entry.name!r} ({entry.value}) cannot be imported: "
                f"{type(error).__name__}: {error}. Mend it, or uninstall its package."
            ) from error
