"""What a caller may want done about a failure: to have it saved, or to look at it in a debugger."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.calls.files import blaming
from kernelwatch.measuring.worker import Worker
from kernelwatch.ops import Case
from kernelwatch.plan.messages import CaseRequest
from kernelwatch.results import CaseResult, Environment, Status
from kernelwatch.support.privacy import create_file

_LONGEST_NAME = 160


@dataclass(frozen=True)
class FollowUp:
    save: Path | None = None
    """Each failure gets a folder in this one."""
    console: Callable[[str], str] | None = None
    """If given, the first failure is called again under pdb."""
    is_known: Callable[[CaseResult, Environment | None], bool] = lambda result, environment: False
    """A hunt spends no more time on such a finding."""

    def run_again(self, worker: Worker, case: Case, is_wanted: Callable[[CaseResult], bool] = bool) -> CaseResult:
        """In a fresh process, as its script will. The call is saved as it goes, if that was asked for."""
        worker.stop()
        if self.save is None:
            return worker.run(CaseRequest(case))
        # Beside its place, so that an earlier folder of that name is touched only once this one is whole.
        with tempfile.TemporaryDirectory(dir=self.save.absolute(), prefix=".saving-") as scratch:
            result = worker.run(CaseRequest(case, save=Path(scratch)))
            if not Path(scratch, "repro.py").exists() or result.not_saved:
                reason = result.not_saved or result.message
                return worker.run(CaseRequest(case)).model_copy(update={"not_saved": reason})
            if is_wanted(result):
                result.saved = str(self.save.absolute() / _folder_name(case))
                has_users_values = case.own_inputs or bool(case.given)
                _copy(Path(scratch), Path(result.saved), is_private=has_users_values)
        return result

    def failures(self, worker: Worker, results: Iterable[tuple[Case, CaseResult]]) -> None:
        failed = [(case, result) for case, result in results if result.status is Status.FAIL]
        for case, result in failed if self.save else ():
            again = self.run_again(worker, case)
            result.saved, result.not_saved, result.recurred = (
                again.saved,
                again.not_saved,
                again.status is not Status.PASS,
            )
        if failed and (console := self.console):
            case, result = min(failed, key=lambda pair: self.is_known(pair[1], worker.environment))
            heading = [f"{case.id}: {result.message}\n"]
            worker.console = lambda text: console((heading.pop() if heading else "") + text)
            worker.run(CaseRequest(case, patience=math.inf, debug=True))


NO_FOLLOW_UP = FollowUp()


def _copy(folder: Path, to: Path, is_private: bool) -> None:
    for path in (path for path in folder.rglob("*") if path.is_file()):
        copy = to / path.relative_to(folder)
        with blaming(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            create_file(copy, is_private)
            shutil.copyfile(path, copy)


def _folder_name(case: Case) -> str:
    name = re.sub(r"[^\w.@+=-]", "_", case.id.replace("/", "--"), flags=re.ASCII)
    is_faithful = len(name) <= _LONGEST_NAME and name == case.id.replace("/", "--")
    return name if is_faithful else f"{name[:_LONGEST_NAME]}-{case.definition}"
