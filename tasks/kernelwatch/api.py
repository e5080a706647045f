"""The Python API: `kernelwatch.check`, `kernelwatch.compare` and `kernelwatch.capture`."""

import glob
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from tempfile import mkdtemp
from typing import Any, Literal, ParamSpec

from pydantic import ValidationError, validate_call

from kernelwatch.calls.capture.growing import BUDGET, CALLS, finish_folder, start_folder
from kernelwatch.calls.capture.request import capture_request
from kernelwatch.calls.workloads.description import describe_workload
from kernelwatch.history import Verdict
from kernelwatch.judging import model
from kernelwatch.measuring.follow_up import FollowUp
from kernelwatch.plan import Plan
from kernelwatch.report.causes import causes
from kernelwatch.report.terminal import summary_text
from kernelwatch.results import Profile, Status
from kernelwatch.run.on_demand import ChecksHere, Choices
from kernelwatch.settings import load_settings
from kernelwatch.support.errors import Exit, KernelwatchError, UsageError

Arguments = ParamSpec("Arguments")
ProfileName = Profile | Literal["quick", "nightly"]

_MOST_SCRIPTS = 3
_LOG = logging.getLogger("kernelwatch")


class Report(model.Report):
    """A report that prints as the terminal shows it, and is true only if it is green."""

    def __bool__(self) -> bool:
        return self.verdict is Verdict.GREEN

    def __str__(self) -> str:
        return summary_text(self)

    __repr__ = __str__


def _with_one_usage_error(function: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
    """Whatever would make the command exit with status 2 is a `UsageError`, and so is a bad argument."""
    validated = validate_call(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Report:
        try:
            return validated(*arguments, **keywords)
        except ValidationError as error:
            if error.title != function.__name__:
                raise
            first = error.errors()[0]
            name = first["loc"][0] if isinstance(first["loc"][0], str) else "kernel"
            advice = 'write each function as "module:function", under its op' if name == "impl" else first["msg"]
            raise UsageError(f"{name}: {advice}") from None
        except KernelwatchError as error:
            if error.exit_status is Exit.USAGE and not isinstance(error, UsageError):
                raise UsageError(str(error)) from error
            raise

    return call


@_with_one_usage_error
def check(
    kernel: str | Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    example: Any = None,
    loses: float = 0,
    overwrites: Sequence[str] = (),
    profile: ProfileName | None = None,
    cases: list[str] | None = None,
    impl: Mapping[str, str] | None = None,
    source: str | Path | None = None,
    settings: str | Path | None = None,
    store: str | Path | None = None,
    no_known_failures: bool = False,
    workloads: list[str | Path] | None = None,
    models: list[str] | None = None,
) -> Report:
    """Check one kernel, or "all", on this machine, as `kernelwatch check` does.

    `cases` are globs on case ids, `impl` maps ops to "module:function", `source` names the build to test, and
    `settings` is the path of a settings file. With `store`, that store's history judges the check too.
    `workloads` are folders of saved calls, or lists of shapes, to add to the cases. `models` name functions that
    run a model, as "module:function".

    In place of a kernel's name it takes a function, with its `reference` and an `example`, as `kernelwatch add` does.
    `loses` and `overwrites` then say what the function does by design.

    A red verdict is returned, not raised. Bad usage raises `UsageError`.
    """
    if callable(kernel):
        if reference is None or example is None or impl or source or settings or store or workloads or models:
            raise UsageError("a function takes a reference and an example; for the rest, use `kernelwatch add`")
        by_design = {key: value for key, value in (("loses", loses), ("overwrites", list(overwrites))) if value}
        return _check_function(kernel, reference, example, by_design, Profile(profile) if profile else None, cases)
    if reference or example is not None or loses or overwrites:
        raise UsageError("reference, example, loses and overwrites go with a function, and not with a kernel's name")
    choices = _choices(kernel, profile, cases, impl, settings, no_known_failures, workloads, models, source)
    return _report(choices.plan_check(store=None if store is None else os.fspath(store)))


@_with_one_usage_error
def compare(
    kernel: str,
    *,
    head: str | Path | None = None,
    base: str | Path | None = None,
    head_python: str | Path | None = None,
    base_python: str | Path | None = None,
    profile: ProfileName | None = None,
    cases: list[str] | None = None,
    impl: Mapping[str, str] | None = None,
    settings: str | Path | None = None,
    no_known_failures: bool = False,
    workloads: list[str | Path] | None = None,
    models: list[str] | None = None,
) -> Report:
    """Check two builds of a kernel, or two environments, and time them in turns, as `kernelwatch compare` does.

    `base` defaults to the settings' source, else the installed build. With "all", both name a package that
    the kernels share. `head_python` and `base_python` are the interpreters of two environments.
    The rest is as in `check`.
    """
    choices = _choices(kernel, profile, cases, impl, settings, no_known_failures, workloads, models)
    return _report(choices.plan_comparison(*map(_source, (head, base, head_python, base_python))))


@contextmanager
def capture(
    folder: str | os.PathLike[str],
    *,
    budget: int | str = BUDGET,
    calls: int = CALLS,
    shapes_only: bool = False,
    linear: str | Sequence[str] = (),
    only: str | Sequence[str] = (),
    settings: str | Path | None = None,
) -> Iterator[None]:
    """Save a spread of the kernels' calls that this process makes, as `kernelwatch capture` does.

    `folder` must be new or empty. `budget` is in bytes, or a text such as "2GiB". `linear` are globs on layers' names.
    `only` are globs on "LAYER" or "LAYER@STEP", which choose the calls.
    Raises `KernelwatchError` if no call was saved.
    """
    loaded = load_settings(None if settings is None else Path(settings))
    globs = ([each] if isinstance(each, str) else each for each in (linear, only))
    request = capture_request(loaded, Path(folder), budget, calls, shapes_only, *globs)
    is_new = start_folder(request.folder)
    with resolve_name("kernelwatch.calls.capture.session:recording")(request):  # By name, since it needs torch.
        yield
    workload = finish_folder(request.folder, is_new)
    summary = "\n".join(describe_workload(workload))
    if not workload.calls:
        raise KernelwatchError(summary)
    _LOG.log(logging.WARNING if workload.left_out or workload.remarks else logging.INFO, "%s", summary)


def _check_function(
    function: object,
    reference: object,
    example: object,
    by_design: object,
    profile: Profile | None,
    cases: list[str] | None,
) -> Report:
    """Its folder stays only if it is red, since the scripts in there need the rest."""
    folder, is_red = Path(mkdtemp(prefix="kernelwatch_check_")), False
    try:
        declare = resolve_name("kernelwatch.adding.handed:declare_handed")  # By name, since it needs torch.
        kernel, remarks = declare(folder, function, reference, example, by_design)
        (settings := folder / "kernelwatch.toml").write_text(f'kernels.{kernel}.folder = "."\n', encoding="utf-8")
        plan = Choices(kernel, profile, cases, settings_file=settings).plan_check()
        report = ChecksHere(plan).run().report
        report.warnings += remarks
        for case in (cause.case for cause in causes(report)[:_MOST_SCRIPTS] if cause.case):
            _save_again(case, Choices(kernel, profile, [glob.escape(case.id)], settings_file=settings), folder)
        is_red = report.verdict is not Verdict.GREEN and not report.misconfiguration
        return _shown(report)
    finally:
        if not is_red:
            shutil.rmtree(folder)


def _save_again(case: model.CaseVerdict, choices: Choices, folder: Path) -> None:
    if case.result and case.status is Status.FAIL:
        (again,) = ChecksHere(choices.plan_check()).run(follow_up=FollowUp(save=folder)).results[0].cases
        case.result.saved, case.result.not_saved = again.saved, again.not_saved
        case.message += f". The call has {', '.join(f'{k}={v}' for k, v in case.result.traits.items() if ' ' not in k)}"


def _choices(
    kernel: str,
    profile: ProfileName | None,
    cases: Sequence[str] | None,
    impl: Mapping[str, str] | None,
    settings: str | Path | None,
    no_known_failures: bool,
    workloads: Sequence[str | Path] | None,
    models: Sequence[str] | None,
    source: str | Path | None = None,
) -> Choices:
    file, named = None if settings is None else Path(settings), Profile(profile) if profile else None
    folders = list(map(str, workloads or ()))
    return Choices(kernel, named, cases, impl, file, no_known_failures, folders, source=_source(source), models=models)


def _source(source: str | Path | None) -> str | None:
    """A `Path` is never a pip requirement, though it prints without its "./"."""
    return str(source.expanduser().absolute()) if isinstance(source, Path) else source


def _report(plan: Plan) -> Report:
    return _shown(ChecksHere(plan).run().report)


def _shown(judged: model.Report) -> Report:
    report = Report(**dict(judged))
    if report.misconfiguration:
        raise UsageError(report.misconfiguration.detail)
    # pytest cuts an assert's values short, but shows the log of a test that fails.
    _LOG.log(logging.INFO if report else logging.WARNING, "%s", report)
    return report
