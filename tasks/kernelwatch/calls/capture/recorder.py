"""Counts each call of an op, and saves those that the spread has room for."""

import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelwatch.calls.capture.describing import LiveCall
from kernelwatch.calls.capture.growing import CaptureRequest, GrowingFolder
from kernelwatch.calls.capture.interception import Met, call_site, mended
from kernelwatch.calls.capture.layers import Place
from kernelwatch.calls.capture.spread import Candidate
from kernelwatch.calls.files import Counted, Tally
from kernelwatch.calls.making.call import Tensors, type_name
from kernelwatch.calls.model import LeftOut, SavedCall, UnfitError, digest_of, distinct_name, safe_name
from kernelwatch.calls.writing import write_call

_TALLY_SECONDS = 1
_OVERHEAD_BYTES = 4096  # The JSON, and the tensors' header.


class Recorder:
    def __init__(self, request: CaptureRequest) -> None:
        self._request = request
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked process counts for itself."""
        self._folder, self._lock = GrowingFolder(self._request), threading.Lock()
        self._counted: Counter[tuple[str, str, str]] = Counter()
        self._left_out: Counter[tuple[str, str]] = Counter()
        self._tallied_at, self._unmatched, self._latest = 0.0, set(self._request.only), ""

    def record(self, met: Met) -> Any:
        """Whatever goes wrong here, the model must run as it would have."""
        with self._lock, torch.no_grad():
            try:
                if met.place:
                    self._require_chosen(met.place)
                record = partial(self._record, met)
                met.through(mended(met.op, record) if met.is_of_the_op else record)
            except UnfitError as reason:
                self._left_out[met.op.name, str(reason)] += 1
            except Exception as error:  # Its message might hold values.
                cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                self._left_out[met.op.name, f"it could not be saved ({cause})"] += 1
            if time.monotonic() - self._tallied_at > _TALLY_SECONDS:
                self.write_tally()
        return met.as_made()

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

    def _require_chosen(self, place: Place) -> None:
        matching = set(filter(place.matches, self._request.only))
        self._unmatched, self._latest = self._unmatched - matching, str(place)
        if self._request.only and not matching:
            raise UnfitError("it is not among the chosen layers and steps")

    def _record(self, met: Met, /, **arguments: Any) -> Any:
        """An adapter wants an output. The first argument has its form, and the model gets its own function's."""
        assert met.place
        live, with_values = LiveCall.of(met.op, arguments), not self._request.shapes_only
        op, tensors, dtypes, plain = live
        size = _OVERHEAD_BYTES + sum(tensors[x].numel() * dtypes[x].itemsize for x in live.inputs * with_values)
        if size > self._request.budget:
            raise UnfitError("it alone is larger than the budget")
        scales = {name: [str(x.dtype), *(size.bit_length() for size in x.shape)] for name, x in tensors.items()}
        candidate = Candidate.of(digest_of([op.name, plain, scales])[:12], *met.place, size)
        if self._folder.wants(candidate):
            call = live.saved(with_values)
            origin = {"function": met.function, "site": call_site(), "torch": str(torch.__version__)}
            if cast := {type_name(tensors[name].dtype) for name in tensors if tensors[name].dtype != dtypes[name]}:
                origin["cast_from"] = min(cast)
            values, device = live.values() if with_values else {}, next(iter(tensors.values())).device.type
            self._folder.keep(candidate, partial(_write, call, candidate, values, origin, device))
            self._tallied_at = 0
        self._counted[op.name, candidate.kind, met.place.layer] += 1
        return tensors.get(next(iter(op.tensors)))


def _write(call: SavedCall, at: Candidate, values: Tensors, origin: dict[str, str], device: str, folder: Path) -> str:
    """Returns the call's name."""
    place = {"layer": at.layer, "step": str(at.step), "kind": at.kind, "bytes": str(at.size)}
    write_call(folder, call, values, place | origin, device)
    name = f"{at.layer}-{at.step}-{call.digest[:8]}"
    return safe_name(name) if name.isascii() else distinct_name(name)
