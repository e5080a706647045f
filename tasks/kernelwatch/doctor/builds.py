"""Whether a kernel's build installs, loads and runs here, in a worker such as the nightly's."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.doctor.machine import why_torch_sees_no_gpu
from kernelwatch.doctor.remark import Remark, trouble
from kernelwatch.doctor.trials import Tried, compile_with_triton, load_each_function, run_one_of_each_kind
from kernelwatch.measuring.preflight import require_inputs
from kernelwatch.measuring.suite import install_sources, left_out, ready_cases
from kernelwatch.measuring.worker import Worker, WorkerLostError
from kernelwatch.ops import Case
from kernelwatch.ops.kernel import Need
from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan import Plan, make_plan, matches, only
from kernelwatch.plan.messages import Job
from kernelwatch.results import Environment, Profile, Skip, Status
from kernelwatch.settings import Settings
from kernelwatch.sources.binaries import libraries_of
from kernelwatch.sources.diagnosis import TRITON_DOES_NOT_BUILD, diagnose
from kernelwatch.support.errors import Exit, InstallError, KernelwatchError, UsageError
from kernelwatch.support.gpu import GpuState
from kernelwatch.support.scratch import scratch_folder

_LONGEST_QUOTE = 400


def examine_kernel(
    settings: Settings, kernel: str, gpu: GpuState | None, settings_file: Path | None, try_build: bool
) -> list[Remark]:
    """Each remark starts with the kernel's name."""
    remarks: list[Remark] = []
    try:
        require_inputs(settings, [kernel])
        if try_build:
            plan = make_plan(settings, kernels=[kernel], profile=Profile.NIGHTLY, targets=["doctor"])
            plan.settings_file = str(settings_file) if settings_file else None
            with scratch_folder() as scratch:
                remarks.extend(_Examination(plan, kernel, gpu).remarks(Path(scratch)))
    except UsageError as error:
        remarks.append(Remark(str(error), "Mend the settings, or supply what they name.", Exit.USAGE))
    except InstallError as error:
        remarks.append(_explained("its source does not install", str(error), get_kernel(kernel).how_to_get))
    except WorkerLostError as error:
        remarks.append(_explained("torch does not start", str(error), ""))
    except KernelwatchError as error:
        remarks.append(trouble(str(error)))
    return [each._replace(text=f"{kernel}: {'NOT FIT: ' * bool(each.status)}{each.text}") for each in remarks]


def _explained(what: str, said: str, how_to_get: str) -> Remark:
    if found := diagnose(said, {}):
        return trouble(f"{what}: {found.cause}\n{said}", f"{found.step} {how_to_get * found.blames_build}")
    return trouble(f"{what}: {said}", how_to_get)


class _Examination:
    def __init__(self, plan: Plan, kernel: str, gpu: GpuState | None) -> None:
        self.plan, self.kernel, self.gpu = plan, get_kernel(kernel), gpu
        self.options = plan.settings.options(kernel)
        self.opting_out = f"To do without this kernel, set kernels.{kernel}.enabled = false."

    def remarks(self, scratch: Path) -> Iterator[Remark]:
        name, settings = self.kernel.name, self.plan.settings
        bare = Job(name, Profile.NIGHTLY, settings)
        cases = [case for case in ready_cases(self.plan, self.plan.checks[0], scratch) if not left_out(bare, case)]
        unmet = [need for need in self.kernel.needs if self._is_unmet(need, cases)]
        yield from (trouble(f"kernels.{name}.{need.setting} is not set", need.step) for need in unmet)
        cases = [case for case in cases if not matches(case.id, [need.cases for need in unmet])]

        sources = install_sources(settings, name, self.options.source, scratch)
        with Worker(Job(name, Profile.NIGHTLY, settings, sources)) as worker:
            if has_gpu := worker.describe().has_gpu:
                tried = list(run_one_of_each_kind(worker, self.plan, cases, self.kernel.needs))
            else:
                # Our own GPU kernels need Triton, which torch for a CPU lacks.
                theirs = [case for case in cases if not settings.is_kernelwatchs_own(case.callee)]
                tried = list(load_each_function(worker, theirs))
            passed = [each.case for each in tried if each.result.status is Status.PASS]
            compiled = compile_with_triton(worker, passed[-1]) if passed else None
            environment = worker.environment
        assert environment
        if self.gpu and not has_gpu:
            yield why_torch_sees_no_gpu(self.gpu, environment.facts)
        folders = [sources[name].folder] if name in sources else [*map(Path, sys.path), Path.cwd()]
        libraries = libraries_of(self.kernel.packages, folders)
        by_cause: dict[str, Remark] = {}
        for each in (each for each in tried if each.is_red):
            cause, remark = self._failure(each, environment, libraries)
            by_cause.setdefault(cause, remark)
        if compiled and compiled.status.is_red:
            found = diagnose(f"{compiled.message}\n{compiled.log}", environment.facts) or TRITON_DOES_NOT_BUILD
            by_cause.setdefault(found.cause, trouble(f"{found.cause}\n{compiled.message[:_LONGEST_QUOTE]}", found.step))
        yield from by_cause.values()
        if not by_cause and (has_gpu or not self.gpu):
            yield self._outcome(tried, environment)

    def _is_unmet(self, need: Need, cases: Sequence[Case]) -> bool:
        """Of a user's own function, only running the cases tells."""
        is_unset = need.setting is not None and not getattr(self.options, need.setting)
        return is_unset and not self.options.impl and any(matches(case.id, [need.cases]) for case in cases)

    def _failure(self, tried: Tried, environment: Environment, libraries: Sequence[Path]) -> tuple[str, Remark]:
        """With its cause, since one cause fails many functions."""
        case, result, how_to_get = tried.case, tried.result, self.kernel.how_to_get
        said = result.message[:_LONGEST_QUOTE]
        if result.skip is Skip.NOT_INSTALLED and not set(self.kernel.packages) & environment.builds.keys():
            return said, trouble(said, f"{how_to_get} {self.opting_out}")
        if found := diagnose(f"{result.message}\n{result.log}", environment.facts, libraries):
            step = f"{found.step} {how_to_get * found.blames_build}"
            return found.cause, trouble(f"{found.cause}\n{case.callee}: {said}", step)
        is_of_build = bool(result.implementation and result.implementation.package in self.kernel.packages)
        needs = (need.step for need in self.kernel.needs if matches(case.id, [need.cases]))
        hint = next(needs, how_to_get * is_of_build)
        again = shlex.join([*self.plan.command(self.kernel.name), *only(case.id), "--verbose"])
        return said, trouble(f"the nightly would fail {case.id}\n{said}", f"See the details with `{again}`. {hint}")

    def _outcome(self, tried: Sequence[Tried], environment: Environment) -> Remark:
        builds = {name: each for name, each in environment.builds.items() if name in self.kernel.packages}
        labels = [f"{name} {each.version or (each.commit or each.code_sha256)[:7]}" for name, each in builds.items()]
        build = f"{labels[0] if labels else 'your code'} on torch {environment.facts['torch']}"
        if tried and not environment.has_gpu:
            return Remark(f"{build} loads. With no GPU, it was not run")
        passed = sum(each.result.status is Status.PASS for each in tried)
        reasons = dict.fromkeys(each.result.message for each in tried if each.result.skip is Skip.HARDWARE)
        if not passed:
            why = next(iter(reasons), "each is skipped, lacks something or is known to fail")
            return trouble(f"no case that was tried passes here: {why}", self.opting_out)
        return Remark(
            "\n".join([f"{build} passed {passed} of the nightly's cases", *map("Not run: {}".format, reasons)])
        )
