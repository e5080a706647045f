"""A workload's folder while a capture fills it. It is usable at every moment, and processes may share it."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ByteSize, Field

from kernelwatch.calls.capture.spread import Candidate, make_room
from kernelwatch.calls.files import CALL_FILE, TALLIES, CallFile, Tally, blaming, read_document
from kernelwatch.calls.model import MOST_CALLS, Workload
from kernelwatch.calls.workloads.folder import call_folders, read_folder
from kernelwatch.support.errors import UsageError
from kernelwatch.support.privacy import PRIVATE_FOLDER
from kernelwatch.support.records import Section

BUDGET, CALLS = "4GiB", 200
_DRAFT, _LOCK = ".draft-", ".lock"


class CaptureRequest(Section):
    folder: Path
    budget: ByteSize = Field(gt=0)
    calls: int = Field(gt=0, le=MOST_CALLS)
    shapes_only: bool
    linear: list[str]
    only: list[str]
    settings: dict[str, Any]


_NEVER_STARTED = (
    "No Python process with torch took part. A launcher may have replaced PYTHONPATH, which the capture needs."
)


def start_folder(folder: Path) -> bool:
    """Whether the folder is a new one."""
    with blaming(folder):
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True, mode=PRIVATE_FOLDER)
        if any(not each.name.startswith(".") for each in folder.iterdir()):
            raise UsageError(f"{folder} is not empty; capture into a new folder")
        (folder / _LOCK).touch()
    return is_new


def finish_folder(folder: Path, is_new: bool) -> Workload:
    """What was captured. If that is no call, the folder is left as it was found."""
    with blaming(folder):
        _remove_drafts(folder)
        if not (workload := read_folder(folder)).calls:
            workload.remarks += [_NEVER_STARTED] * (not any(folder.glob(TALLIES)))
            for tally in folder.glob(TALLIES):
                tally.unlink()
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
    return workload


def _remove_drafts(folder: Path) -> None:
    with FileLock(folder / _LOCK):
        for draft in folder.glob(f"{_DRAFT}*"):
            shutil.rmtree(draft, ignore_errors=True)
    (folder / _LOCK).unlink(missing_ok=True)


class GrowingFolder:
    def __init__(self, request: CaptureRequest) -> None:
        self._request, self._folder = request, request.folder
        self._kept: dict[Path, Candidate] = {}
        self._refused: dict[tuple[str, str], str] = {}
        self._tally = self._folder / TALLIES.replace("*", uuid.uuid4().hex[:12])

    def wants(self, call: Candidate) -> bool:
        """By what this process has seen. Once a call has lost, those like it with worse luck lose unasked."""
        if call.luck >= self._refused.get((call.kind, call.layer), "~"):
            return False
        if self._make_room(call) is None:
            self._refused[call.kind, call.layer] = call.luck
            return False
        return True

    def keep(self, call: Candidate, write: Callable[[Path], str]) -> None:
        """`write` fills a folder, and returns the call's name."""
        with FileLock(self._folder / _LOCK):
            self._kept = {path: self._kept.get(path) or _candidate_in(path) for path in call_folders(self._folder)}
            if (going := self._make_room(call)) is None:
                return
            draft = self._folder / f"{_DRAFT}{uuid.uuid4().hex}"
            draft.mkdir(mode=PRIVATE_FOLDER)  # The user may have made the folder around it.
            try:
                if (place := self._folder / write(draft)) in self._kept:  # Another process made the very same call.
                    return
                for gone in going:
                    path = next(path for path, each in self._kept.items() if each == gone)
                    shutil.rmtree(path.rename(self._folder / f"{_DRAFT}{uuid.uuid4().hex}"))
                    del self._kept[path]
                self._kept[draft.rename(place)] = call
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def write_tally(self, tally: Tally) -> None:
        draft = self._tally.with_name(f".{self._tally.name}")
        draft.write_bytes(tally.to_bytes())
        draft.replace(self._tally)

    def _make_room(self, call: Candidate) -> list[Candidate] | None:
        return make_room(self._kept.values(), call, self._request.budget, self._request.calls)


def _candidate_in(folder: Path) -> Candidate:
    origin = read_document(folder / CALL_FILE, CallFile).origin
    return Candidate.of(origin["kind"], origin["layer"], int(origin["step"]), int(origin["bytes"]))
