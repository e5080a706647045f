"""A failure's folder. It is whole before the function is called, since that call may end the process."""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import torch

from kernelwatch.calls import making as replay
from kernelwatch.calls.making.expected import digest
from kernelwatch.ops import Mode
from kernelwatch.plan.messages import Job
from kernelwatch.results import Environment, Implementation
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.redaction import redact
from kernelwatch.support.sanitizer import sanitizer_command
from kernelwatch.worker.saving.call import arguments_of, write_call
from kernelwatch.worker.saving.expected import write_expected, write_nothing_expected
from kernelwatch.worker.stage import Stage
from kernelwatch.worker.trial import KernelFaultError, Tensors


class FailureFolder:
    def __init__(self, folder: Path, job: Job, stage: Stage) -> None:
        self.folder, self.job, self.stage = folder, job, stage

    def begin(self, implementation: Implementation, keywords: Mapping[str, Any], environment: Environment) -> None:
        stage, case = self.stage, self.stage.trial.case
        arguments = arguments_of(stage) | {key: {"value": value} for key, value in keywords.items()}
        build = environment.builds.get(implementation.package)
        origin = {
            "case": case.id,
            "function": implementation.name,
            "build": " ".join(
                filter(None, [implementation.package, *((build.version, build.commit) if build else ())])
            ),
            "device": environment.device,
            "torch": str(torch.__version__),
        }
        if case.saved and case.saved.made_as:
            origin["made_as"] = f"{case.callee}/{case.saved.made_as.partition('/')[2]}"
        write_call(self.folder, stage, arguments, origin)
        # At full size the emulation would not fit, and under the sanitizer it would take minutes.
        if emulation := None if case.full_size else stage.subject.emulation(1):
            write_expected(self.folder, stage, emulation)
        else:
            write_nothing_expected(self.folder)
        helpers = Path(replay.__file__).parent
        shutil.copytree(helpers, self.folder / "replay", ignore=shutil.ignore_patterns("__pycache__"))
        (self.folder / "repro.py").write_text(self._script(arguments, origin), encoding="utf-8")

    def finish(self, wrong: Tensors | None) -> None:
        """Where the right answer depends on a choice that the function may make, only its own output shows that."""
        stage = self.stage
        with suppress(KernelFaultError):
            write_expected(
                self.folder, stage, stage.subject.function, digest(wrong) if wrong else None, not stage.trial.passed
            )

    def _script(self, arguments: dict[int | str, Any], origin: dict[str, str]) -> str:
        case = self.stage.trial.case

        def argument(key: int | str, entry: dict[str, Any]) -> str:
            value = f"t[{entry['tensor']!r}]" if "tensor" in entry else repr(entry["value"])
            return (
                value if isinstance(key, int) else f"{key}={value}" if key.isidentifier() else f"**{{{key!r}: {value}}}"
            )

        source = Path(__file__).with_name("repro.py.jinja").read_text(encoding="utf-8")
        templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
        return templates.from_string(source).render(
            header=[f"{name}: {redact(text)!r}" for name, text in origin.items()],
            way_back=repr(os.path.relpath(self.job.folder, self.folder.resolve())),
            setup=self.stage.subject.setup_lines(),
            function=", ".join(map(repr, filter(None, FunctionName.parse(origin["function"])))),
            arguments=[argument(key, entry) for key, entry in arguments.items()],
            mode=case.mode.value,
            may_refuse=not case.promised,
            seconds=math.ceil(self.job.call_seconds(self.stage.trial.on_gpu)),
            under=sanitizer_command() if case.mode is Mode.SANITIZER else None,
        )
