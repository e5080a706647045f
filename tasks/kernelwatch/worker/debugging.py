"""pdb in a worker, whose own standard streams lead to a log."""

import io
import pdb
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from kernelwatch.plan.messages import Prompt


class _Console(io.StringIO):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        self._connection.send(Prompt(self.getvalue()))
        self.seek(0)
        self.truncate()
        return str(self._connection.recv())


def stopping_at_each_call(function: Callable[..., Any], connection: Connection) -> Callable[..., Any]:
    console = _Console(connection)
    return partial(pdb.Pdb(stdin=console, stdout=console, nosigint=True, readrc=False).runcall, function)
