"""Around a long run: the connection to a cluster, and what is said on a stop."""

import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from standoff._cli.terminal import tell
from standoff._core.errors import StandoffError
from standoff._core.extras import extra

_SECONDS_TO_CONNECT = 4


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at this address, or None if there is no address."""
    if address is None:
        yield None
        return
    distributed = extra("distributed", "dask")
    try:
        if not address.strip():  # Dask would start a cluster of its own
            raise ValueError("the address is empty")
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except Exception as error:
        raise StandoffError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. See that it runs, and give "
            "its address as tcp://HOST:PORT."
        ) from None
    with closing(client):
        yield client


@contextmanager
def resumable(path: str | None) -> Iterator[None]:
    """Say that a run goes on from its file. A polite kill then saves it, as Ctrl-C does."""
    if path is None:
        yield
        return
    if os.path.isfile(path) and os.path.getsize(path):
        tell(f"Going on from {path}")
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        if os.path.isfile(path):
            tell(f"Stopped. The finished rows are in {path}. Run the same command to go on.")
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
