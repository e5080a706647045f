"""A model that is loaded once, and runs the same way in every pass."""

import ast
import inspect
import os
import random
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kernelwatch.calls.capture.interception import Interception, Met
from kernelwatch.calls.capture.request import Sought
from kernelwatch.calls.making.functions import find_in, load_module
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.redaction import withhold_values_in_error

_SECONDS_BETWEEN_SIGNS = 5


class ModelError(Exception):
    """The model went wrong by itself, or says nothing of the kernel."""


class LoadedModel:
    def __init__(self, function: str, seed: int, sought: Iterable[Sought], sign_of_life: Callable[[], None]) -> None:
        self._seed, self._sign_of_life, self._signed_at = seed, sign_of_life, time.monotonic()
        self._answer: Callable[[Met], Any] | None = None
        self._interception, self._undo = Interception(sought, self._meet), ExitStack()
        self._nowhere = Path(os.devnull).open("w", errors="replace")  # noqa: SIM115 - the model's loggers keep it.
        name = FunctionName.parse(function)
        torch.backends.mha.set_fastpath_enabled(False)  # It would attend out of sight.
        with self._as_the_model("as it was loaded"):
            module = load_module(name.module, name.file)
        try:
            self._function = find_in(module, name.attribute)
        except AttributeError:
            raise UsageError(f"the model {function} does not exist") from None
        self._undo.enter_context(self._interception.watching())

    def close(self) -> None:
        self._undo.close()

    @property
    def source(self) -> str:
        """Of its function alone, without comments or layout."""
        with suppress(OSError, TypeError, SyntaxError):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(self._function))))
        return ""

    def run(self, answer: Callable[[Met], Any], by_layer: bool, circumstance: str) -> object:
        """Following the layers takes time. Compiled code would hide its calls, so it runs as it was written."""
        following = self._interception.following_layers() if by_layer else nullcontext()
        self._answer = answer
        try:
            with following, torch.compiler.set_stance("force_eager"), torch.no_grad(), self._as_the_model(circumstance):
                return self._function()
        finally:
            self._answer = None

    @contextmanager
    def _as_the_model(self, circumstance: str) -> Iterator[None]:
        """What it prints is dropped, since that may be its output."""
        random.seed(self._seed)
        np.random.seed(self._seed % 2**32)
        torch.manual_seed(self._seed)
        try:
            with redirect_stdout(self._nowhere), redirect_stderr(self._nowhere):
                yield
        except (Exception, SystemExit) as error:
            said = withhold_values_in_error(str(error).strip().partition("\n")[0])
            raise ModelError(f"the model raised {type(error).__name__} {circumstance}: {said}") from error

    def _meet(self, met: Met) -> Any:
        if time.monotonic() - self._signed_at > _SECONDS_BETWEEN_SIGNS:  # A long pass is no stalled worker.
            self._signed_at = time.monotonic()
            self._sign_of_life()
        return self._answer(met) if self._answer else met.as_made()
