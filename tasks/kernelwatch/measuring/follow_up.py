"""What a caller may want done after a check: a failure saved or debugged, or a model searched."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.calls.cases import captured_case
from kernelwatch.calls.files import CALL_FILE, blaming
from kernelwatch.calls.workloads.folder import read_folder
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
    search: int = 0
    """How many passes each model gets, to find the calls that it should keep exact."""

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
            again = self._save_from_model(worker, case, result) if case.model else self.run_again(worker, case)
            result.saved, result.not_saved, result.recurred = (
                again.saved,
                again.not_saved,
                again.status is not Status.PASS,
            )
        if failed and (console := self.console):
            case, result = min(failed, key=lambda pair: self.is_known(pair[1], worker.environment))
            heading = [f"{case.id}: {result.message}\n"]
            worker.console = lambda text: console((heading.pop() if heading else "") + text)
            worker.run(CaseRequest(case, patience=math.inf, debug=True, at=result.failed_at))

    def models(self, worker: Worker, results: Iterable[tuple[Case, CaseResult]]) -> None:
        """Only the implementations that the user chose are searched, and only where they are right."""
        for case, result in results if self.search else ():
            named = worker.job.settings.named_implementation(case.callee)
            if result.model and result.status is Status.PASS and not (named and named.is_shipped):
                searched = worker.run(CaseRequest(case, trusted_hash=result.output_hash, search=self.search))
                result.model.search = searched.model.search if searched.model else None
                result.model.remarks += [f"The search failed: {searched.message}"] * (not result.model.search)

    def _save_from_model(self, worker: Worker, case: Case, result: CaseResult) -> CaseResult:
        """The model runs again to capture the call, which is then a workload's case like any other."""
        assert self.save
        with tempfile.TemporaryDirectory(dir=self.save.absolute(), prefix=".saving-") as scratch:
            if result.failed_at:
                worker.stop()
                worker.run(CaseRequest(case, save=Path(scratch), at=result.failed_at))
            if not Path(scratch, CALL_FILE).exists():
                return result.model_copy(update={"not_saved": "no one call could be captured as the cause"})
            (call,) = read_folder(Path(scratch)).calls
            alone = captured_case(call.named(f"{case.name.partition('/')[2]}-{result.failed_at}"))
            return self.run_again(worker, replace(alone, implementation=case.implementation, needs_gpu=False))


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
