"""Lets the processes of one machine take turns, whichever users they belong to."""

import errno
import hashlib
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kernelwatch.support.gpu import read_gpu

_POLL_SECONDS = 0.2
WAITING_FOR_GPU = "Waiting for the GPU, which another kernelwatch check is using"


@contextmanager
def turn_at(thing: str, on_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds a name among Linux's abstract sockets: a lock file would belong to one user. Nothing listens on it."""
    name = f"\0kernelwatch-{hashlib.sha256(thing.encode()).hexdigest()}"
    with socket.socket(socket.AF_UNIX) as holder:
        if not _took(holder, name):
            on_waiting()
            while not _took(holder, name):
                time.sleep(_POLL_SECONDS)
        yield


def turn_at_gpu(say: Callable[[str], object]) -> AbstractContextManager[None]:
    """One check at a time on a card, or each would time the other."""
    gpu = read_gpu()
    return turn_at(f"GPU {gpu.uuid}", lambda: say(WAITING_FOR_GPU)) if gpu else nullcontext()


def _took(holder: socket.socket, name: str) -> bool:
    try:
        holder.bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
