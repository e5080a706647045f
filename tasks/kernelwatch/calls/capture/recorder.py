"""Counts each call of an op, and saves those that the spread has room for."""

import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from kernelwatch.calls.capture.growing import CaptureRequest, GrowingFolder
from kernelwatch.calls.capture.layers import is_at
from kernelwatch.calls.capture.spread import Candidate
from kernelwatch.calls.cases import captured_case
from kernelwatch.calls.files import MAIN, Counted, Tally
from kernelwatch.calls.making.call import Tensors, dtype_named, type_name
from kernelwatch.calls.model import (
    Argument,
    LeftOut,
    SavedCall,
    SavedTensor,
    UnfitError,
    digest_of,
    distinct_name,
    safe_name,
)
from kernelwatch.calls.writing import described, write_call
from kernelwatch.ops import Op

Arguments = dict[str, Any]

_TALLY_SECONDS = 1
_OVERHEAD_BYTES = 4096  # The JSON, and the tensors' header.
_NOT_THE_MODEL = (f"{Path(__file__).parents[1]}/", f"{Path(torch.__file__).parent}/", "<")


class Recorder:
    def __init__(self, request: CaptureRequest) -> None:
        self._request = request
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked process counts for itself."""
        self._folder, self._lock = GrowingFolder(self._request), threading.Lock()
        self._steps: Counter[tuple[str, str]] = Counter()
        self._counted: Counter[tuple[str, str, str]] = Counter()
        self._left_out: Counter[tuple[str, str]] = Counter()
        self._tallied_at, self._unmatched, self._latest = 0.0, set(self._request.only), ""

    def record(self, op: Op, function: str, layer: str | None, calls: Callable[[], Iterable[Arguments]]) -> None:
        """Never raises: whatever goes wrong here, the model must run as it would have."""
        with self._lock, torch.no_grad():
            try:
                if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                    raise UnfitError("it was recorded into a CUDA graph, whose replays are not seen")
                layer = layer or _call_site()
                step = self._steps[op.name, layer]
                self._steps[op.name, layer] += 1
                self._require_chosen(layer, step)
                for call in (each for whole in calls() for each in _mended(op, whole)):
                    self._record(op, function, layer, step, call)
            except UnfitError as reason:
                self._left_out[op.name, str(reason)] += 1
            except Exception as error:  # Its message might hold values.
                cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                self._left_out[op.name, f"it could not be saved ({cause})"] += 1
            if time.monotonic() - self._tallied_at > _TALLY_SECONDS:
                self.write_tally()

    def leave_out(self, op: Op, reason: str) -> None:
        with self._lock:
            self._left_out[op.name, reason] += 1

    def write_tally(self, finished: bool = False, *remarks: str) -> None:
        unmatched = sorted(self._unmatched) if finished and self._latest else []
        tally = Tally(
            counted=[
                Counted(slot=slot, kind=kind, layer=layer, count=n) for (slot, kind, layer), n in self._counted.items()
            ],
            left_out=[LeftOut(slot=slot, reason=reason, count=n) for (slot, reason), n in self._left_out.items()],
            remarks=[*remarks, *(f"No call matches {each!r}. The last was {self._latest}." for each in unmatched)],
            finished=finished,
        )
        with suppress(OSError):
            self._folder.write_tally(tally)
        self._tallied_at = time.monotonic()

    def _require_chosen(self, layer: str, step: int) -> None:
        matching = {each for each in self._request.only if is_at(each, layer, step)}
        self._unmatched, self._latest = self._unmatched - matching, f"{layer}@{step}"
        if self._request.only and not matching:
            raise UnfitError("it is not among the chosen layers and steps")

    def _record(self, op: Op, function: str, layer: str, step: int, arguments: Arguments) -> None:
        tensors = {name: x for name, x in arguments.items() if isinstance(x, torch.Tensor)}
        if any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta for x in tensors.values()):
            raise UnfitError("its tensors are of a subclass of torch's, or have no values")
        dtypes = {name: _kept_type(op, name, x) for name, x in tensors.items()}
        written = {name for name, each in op.tensors.items() if each.written}
        valued = [] if self._request.shapes_only else [name for name in tensors if name not in written]
        size = _OVERHEAD_BYTES + sum(tensors[name].numel() * dtypes[name].itemsize for name in valued)
        if size > self._request.budget:
            raise UnfitError("it alone is larger than the budget")
        plain = {name: _plain(name, value) for name, value in arguments.items() if name not in tensors}
        scales = {name: [str(x.dtype), *(size.bit_length() for size in x.shape)] for name, x in tensors.items()}
        candidate = Candidate.of(digest_of([op.name, plain, scales])[:12], layer, step, size)
        if self._folder.wants(candidate):
            call = _call(
                op, {name: described(name, x, dtypes[name], name in valued) for name, x in tensors.items()}, plain
            )
            origin = {"function": function, "site": _call_site(), "torch": str(torch.__version__)}
            if cast := {type_name(tensors[name].dtype) for name in tensors if tensors[name].dtype != dtypes[name]}:
                origin["cast_from"] = min(cast)
            values = {f"{MAIN}/{name}": _finite(tensors[name].detach().to("cpu", dtypes[name])) for name in valued}
            device = next(iter(tensors.values())).device.type
            self._folder.keep(candidate, partial(_write, call, candidate, values, origin, device))
            self._tallied_at = 0
        self._counted[op.name, candidate.kind, layer] += 1


def _mended(op: Op, call: Arguments) -> Iterable[Arguments]:
    return resolve_name(op.capturing.mend)(**call) if op.capturing.mend else [call]


def _kept_type(op: Op, name: str, tensor: torch.Tensor) -> torch.dtype:
    """A model that runs in float32 would call the kernel in the op's usual type."""
    has_the_calls_type = name in op.tensors and op.tensors[name].dtype is None
    is_wide = tensor.dtype in (torch.float32, torch.float64)
    return dtype_named(op.dtypes[0]) if has_the_calls_type and is_wide else tensor.dtype


def _call(op: Op, tensors: dict[str, SavedTensor], plain: Arguments) -> SavedCall:
    """Raises `UnfitError` on a call that a check would refuse."""
    named = {name: Argument(tensor=name) for name in tensors} | {name: Argument(value=x) for name, x in plain.items()}
    leading = [named.pop(name) for name in list(takewhile(named.__contains__, op.arguments))]
    call = SavedCall(name="", slot=op.name, arguments=leading, keywords=named, tensors=tensors)
    captured_case(call)
    return call


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_floating_point() and not all(extreme.isfinite() for extreme in tensor.aminmax()):
        raise UnfitError("an input holds NaN or infinity")
    return tensor


def _write(call: SavedCall, at: Candidate, values: Tensors, origin: dict[str, str], device: str, folder: Path) -> str:
    """Returns the call's name."""
    place = {"layer": at.layer, "step": str(at.step), "kind": at.kind, "bytes": str(at.size)}
    write_call(folder, call, values, place | origin, device)
    name = f"{at.layer}-{at.step}-{call.digest[:8]}"
    return safe_name(name) if name.isascii() else distinct_name(name)


def _plain(name: str, value: object) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(name, each) for each in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    raise UnfitError(f"its argument {name} is a {type(value).__name__}")


def _call_site() -> str:
    frames = traceback.walk_stack(None)
    return next(
        (
            f"{Path(frame.f_code.co_filename).name}:{line}"
            for frame, line in frames
            if not frame.f_code.co_filename.startswith(_NOT_THE_MODEL)
        ),
        "main",
    )
