"""Lets the processes of one machine take turns, whichever users they belong to."""

import errno
import hashlib
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kernelwatch.support.gpu import read_gpu

_POLL_SECONDS = 0.2
_WAITING_FOR_GPU = "Waiting for the GPU, which another kernelwatch check is using"


@contextmanager
def turn_at(thing: str, on_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds a name among Linux's abstract sockets: a lock file would belong to one user. Nothing listens on it."""
    with socket.socket(socket.AF_UNIX) as holder:
        if not _took(holder, thing):
            on_waiting()
            while not _took(holder, thing):
                time.sleep(_POLL_SECONDS)
        yield


def turn_at_gpu(say: Callable[[str], object]) -> AbstractContextManager[None]:
    """One check at a time on a card, or each would time the other."""
    gpu = read_gpu()
    return turn_at(f"GPU {gpu.uuid}", lambda: say(_WAITING_FOR_GPU)) if gpu else nullcontext()


def say_if_gpu_is_taken(say: Callable[[str], object]) -> None:
    """For a command whose checks will wait out of sight."""
    with socket.socket(socket.AF_UNIX) as holder:
        if (gpu := read_gpu()) and not _took(holder, f"GPU {gpu.uuid}"):
            say(_WAITING_FOR_GPU)


def _took(holder: socket.socket, thing: str) -> bool:
    try:
        holder.bind(f"\0kernelwatch-{hashlib.sha256(thing.encode()).hexdigest()}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
