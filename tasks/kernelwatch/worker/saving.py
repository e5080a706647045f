"""Writes a failing case as a saved call and a `repro.py`, which need no kernelwatch."""

import json
import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import torch
from pydantic_core import to_jsonable_python

from kernelwatch.calls import making
from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.expected import digest
from kernelwatch.calls.making.saved_call import DECOYS, FORMAT_VERSION, MAIN, MANNER, MEMBERS
from kernelwatch.calls.making.stage import Stage
from kernelwatch.calls.making.witness import KernelFaultError
from kernelwatch.calls.model import SavedCall, UnfitError
from kernelwatch.calls.writing import described, place_of, write_call, write_tensors
from kernelwatch.ops import Mode
from kernelwatch.plan.messages import Job
from kernelwatch.results import Environment, Implementation
from kernelwatch.support.functions import FunctionName
from kernelwatch.support.redaction import redact
from kernelwatch.support.sanitizer import sanitizer_command
from kernelwatch.worker.bare_subject import BareSubject
from kernelwatch.worker.emulated_limits import widen
from kernelwatch.worker.gates import GROUPS, gate_name
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import Expectation

_NOT_ONE_CALL = "the case is not one call of its op"


class FailureFolder:
    """It is whole before the function is called, since that call may end the process. Raises `UnfitError`."""

    def __init__(self, folder: Path, job: Job, subject: BareSubject[Any], stage: Stage) -> None:
        if not isinstance(subject, Subject) or type(subject).call is not Subject.call:
            raise UnfitError(_NOT_ONE_CALL)
        self.folder, self.job, self.subject, self.stage, self.case = folder, job, subject, stage, subject.trial.case

    def begin(self, implementation: Implementation, keywords: Mapping[str, Any], environment: Environment) -> None:
        case, build = self.case, environment.builds.get(implementation.package)
        versions = (build.version, build.commit) if build else ()
        origin = {
            "case": case.id,
            "function": implementation.name,
            "build": " ".join(filter(None, [implementation.package, *versions])),
            "device": environment.device,
            "torch": str(torch.__version__),
        }
        if case.saved and case.saved.made_as:
            origin["made_as"] = f"{case.callee}/{case.saved.made_as.partition('/')[2]}"
        self._write_call(origin)
        # At full size the emulation would not fit, and under the sanitizer it would take minutes.
        emulation = None if case.full_size else self.subject.emulation(1)
        emulated = self.subject.answer_of(emulation, self.stage.originals) if emulation else None
        self._write_expected(*self._checks(emulated) if emulated else ([], {}))
        shutil.copytree(
            Path(making.__file__).parent, self.folder / "replay", ignore=shutil.ignore_patterns("__pycache__")
        )
        (self.folder / "repro.py").write_text(self._script(origin, keywords), encoding="utf-8")

    def finish(self, wrong: Tensors | None) -> None:
        """Where the right answer depends on a choice that the function may make, only its own output shows that."""
        with suppress(KernelFaultError):
            checks, tensors = self._checks(self._plain_call())
            self._write_expected(checks, tensors, digest(wrong) if wrong else None, not self.subject.trial.passed)

    def _write_call(self, origin: dict[str, str]) -> None:
        subject, main = self.subject, self.stage
        others = {f"other-{index}": stage for index, stage in enumerate(subject.other_calls())}
        groups = {
            **{name: stage.tensors | stage.originals for name, stage in ({MAIN: main} | others).items()},
            DECOYS: subject.own_decoys(),
            MEMBERS: subject.members(subject.axis) if subject.axis else {},
        }
        tensors = {name: described(name, x, x.dtype, has_values=True) for name, x in main.tensors.items()}
        write_call(
            self.folder,
            SavedCall.model_validate({"name": "", "slot": self.case.slot, "tensors": tensors, **_passed(main)}),
            {f"{group}/{name}": x for group, listed in groups.items() for name, x in listed.items()},
            origin,
            subject.trial.device.type,
            {call: {name: place_of(x) for name, x in stage.tensors.items()} for call, stage in others.items()},
            others={call: _passed(stage) | _manner(stage) for call, stage in others.items()},
            aliases=subject.aliases,
            axis=subject.axis,
            **_manner(main) | ({"may_vary": True} if subject.may_vary else {}),
        )

    def _plain_call(self) -> Tensors:
        subject = self.subject.twin(trial=self.subject.trial.scratch())
        return Stage(subject, self.stage.originals, contiguous=True).run()

    def _checks(self, returned: Tensors) -> tuple[list[dict[str, Any]], Tensors]:
        """Judges these outputs, and keeps what the judge compared them with."""
        trial, inputs = self.subject.trial.scratch(), self.stage.originals
        trial.expectations = []

        def called_again(*arguments: Any, **keywords: Any) -> Any:
            raise UnfitError(_NOT_ONE_CALL)

        subject = self.subject.twin(called_again, trial)
        outputs = {name: output.clone(memory_format=torch.contiguous_format) for name, output in returned.items()}
        subject.judge(inputs, outputs)
        subject.expect(inputs, outputs)
        if trial.case.limits_from_input or trial.case.own_inputs:
            widen(subject, inputs, trial.gates, fully=True)
        limits = {gate.name: gate.limit for gate in trial.gates}
        checks = [(check, each) for each in trial.expectations if (check := _check(each, outputs, limits))]
        tensors: Tensors = {}
        for index, (_, each) in enumerate(checks):
            tensors |= {f"{index}/{name}": x for name, x in each.tensors.items()}
            for group in GROUPS:
                if (places := trial.places.get(gate_name(each.name, group))) and places.limits is not None:
                    tensors[f"limits-{index}/{group}"] = places.limits
        return [check for check, _ in checks], tensors

    def _write_expected(
        self, checks: list[dict[str, Any]], tensors: Tensors, wrong_sha256: str | None = None, recurred: bool = True
    ) -> None:
        call = self.subject.declared_call
        returned = {name: ("result", index if call.returned[1:] else None) for index, name in enumerate(call.returned)}
        document = {
            "format_version": FORMAT_VERSION,
            "outputs": returned | {name: ("argument", name) for name in call.written},
            "forms": {name: (f"torch.{dtype}", shape) for name, (dtype, shape) in self.subject.forms.items()},
            "checks": checks,
            "wrong_sha256": wrong_sha256,
            "recurred": recurred,
        }
        write_tensors(self.folder / "expected.safetensors", tensors)
        (self.folder / "expected.json").write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    def _script(self, origin: dict[str, str], keywords: Mapping[str, Any]) -> str:
        case, said = self.case, origin | {"call": str(self.subject.declared_call)}
        source = Path(__file__).with_name("repro.py.jinja").read_text(encoding="utf-8")
        templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
        return templates.from_string(source).render(
            header=[f"{name}: {redact(text)!r}" for name, text in said.items()],
            way_back=repr(os.path.relpath(self.job.folder, self.folder.resolve())),
            setup=self.subject.setup_lines(),
            function=", ".join(map(repr, filter(None, FunctionName.parse(origin["function"])))),
            keywords=repr(dict(keywords)) if keywords else "",
            way=case.mode.value,
            may_refuse=not case.promised,
            seconds=math.ceil(self.job.call_seconds(self.subject.trial.on_gpu)),
            under=sanitizer_command() if case.mode is Mode.SANITIZER else None,
        )


def _passed(stage: Stage) -> dict[str, Any]:
    assert isinstance(stage.caller, Subject)
    call = stage.caller.declared_call
    passed: dict[str, Any] = to_jsonable_python({"arguments": call.arguments, "keywords": call.keywords})
    return passed


def _manner(stage: Stage) -> dict[str, Any]:
    assert isinstance(stage.caller, Subject)
    return {key: value for key in MANNER if (value := getattr(stage.caller.declared_call, key))}


def _check(expectation: Expectation, outputs: Tensors, limits: dict[str, float]) -> dict[str, Any] | None:
    """None if what was compared is no view of an output."""
    actual, storage = expectation.actual, expectation.actual.untyped_storage().data_ptr()
    for name, output in outputs.items():
        if output.untyped_storage().data_ptr() == storage and output.dtype == actual.dtype:
            check = {"output": name, "view": [list(actual.shape), list(actual.stride()), actual.storage_offset()]}
            if "radius" in expectation.tensors:
                return check | {"limit": limits.get(expectation.name, 1)}
            gates = {group: gate_name(expectation.name, group) for group in GROUPS}
            return check | {"limits": {group: limits[gate] for group, gate in gates.items() if gate in limits}}
    return None
