"""Lets the processes of one machine take turns, whichever users they belong to."""

import errno
import hashlib
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.2


@contextmanager
def turn_at(thing: str, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a name among Linux's abstract sockets: a lock file would belong to one user. Nothing listens on it."""
    name = f"\0kernelwatch-{hashlib.sha256(thing.encode()).hexdigest()}"
    with socket.socket(socket.AF_UNIX) as holder:
        if not _took(holder, name):
            on_waiting()
            while not _took(holder, name):
                time.sleep(_POLL_SECONDS)
        yield


def _took(holder: socket.socket, name: str) -> bool:
    try:
        holder.bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
