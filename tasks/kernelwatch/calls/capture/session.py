"""One process's part in a capture."""

import atexit
import json
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from kernelwatch.calls.capture.growing import CaptureRequest
from kernelwatch.calls.capture.interception import Interception
from kernelwatch.calls.capture.recorder import Recorder
from kernelwatch.calls.capture.request import sought
from kernelwatch.calls.making import internals
from kernelwatch.settings.loading import resolved_settings
from kernelwatch.support.errors import UsageError

_COMPILED = "torch.compile ran, and calls inside compiled code are not seen. Set TORCH_COMPILE_DISABLE=1 to see them."


class Capture:
    running: "Capture | None" = None

    def __init__(self, request: CaptureRequest) -> None:
        self._recorder, settings = Recorder(request), resolved_settings(json.dumps(request.settings))
        self.interception = Interception(sought(settings), self._recorder.record, request.linear)

    @contextmanager
    def recording(self) -> Iterator["Capture"]:
        if Capture.running:
            raise UsageError("this process is being captured already")
        Capture.running, graphs, layers = self, _compiled_graphs(), self.interception.layers
        try:
            with self.interception.following_layers(), self.interception.watching():
                yield self
        finally:
            Capture.running = None
            remarks = [f"No linear layer that ran matches {pattern!r}." for pattern in sorted(layers.unmatched)]
            self._recorder.write_tally(
                True, *remarks * layers.has_seen_any, *[_COMPILED] * (_compiled_graphs() != graphs)
            )

    @classmethod
    def after_fork(cls) -> None:
        if cls.running:
            cls.running._recorder.start_afresh()
            cls.running.interception.count_afresh()


def _compiled_graphs() -> float:
    """With no count, any two readings differ, and the capture says that it may have missed calls."""
    with suppress(internals.InternalsError):
        return internals.compiled_graphs()
    return math.nan


def recording(request: CaptureRequest) -> AbstractContextManager[Capture]:
    return Capture(request).recording()


def record_until_exit(request_json: str) -> Capture:
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(Capture(CaptureRequest.model_validate_json(request_json)).recording())


os.register_at_fork(after_in_child=Capture.after_fork)
