"""Keeps the Python names of earlier releases working. Our own code never uses them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# A module, `module:name` or `module:Class.member` as it was released, and what it is now.
MOVED = {
    "kernelwatch.baselines": "kernelwatch.history.baselines",
    "kernelwatch.cli.common:absolute_source": "kernelwatch.sources:absolute_source",
    "kernelwatch.cli.common:check_can_write": "kernelwatch.cli.common:require_writable_files",
    "kernelwatch.errors": "kernelwatch.support.errors",
    "kernelwatch.gpu": "kernelwatch.support.gpu",
    "kernelwatch.harness.compare": "kernelwatch.harness.gates",
    "kernelwatch.harness.slots": "kernelwatch.harness.implementations",
    "kernelwatch.judging.speed:FEWEST_NIGHTS": "kernelwatch.history.series:FIRST_NIGHTS",
    "kernelwatch.judging.verdict:summarize": "kernelwatch.judging.summary:summarize",
    "kernelwatch.kernels.nvfp4.cases:Linear": "kernelwatch.kernels.nvfp4.specs:Linear",
    "kernelwatch.kernels.nvfp4.quantizers": "kernelwatch.kernels.nvfp4.quantize_subjects",
    "kernelwatch.kernels.nvfp4.ring:RowRing.slots": "lanes",
    "kernelwatch.kernels.nvfp4.ring:Slot": "kernelwatch.kernels.nvfp4.ring:Lane",
    "kernelwatch.kernels.sage2.prepared_v": "kernelwatch.kernels.sage2.prepare_v_subject",
    "kernelwatch.kernels.sage2.prepared_v:PreparedV": "kernelwatch.kernels.sage2.prepare_v_subject:PrepareVSubject",
    "kernelwatch.kernels.sol.cases:BLOCK": "kernelwatch.kernels.sol.specs:BLOCK",
    "kernelwatch.kernels.sol.cases:Int8Mode": "kernelwatch.kernels.sol.specs:Int8Mode",
    "kernelwatch.kernels.sol.cases:SinkMode": "kernelwatch.kernels.sol.specs:SinkMode",
    "kernelwatch.launch": "kernelwatch.plan.launch",
    "kernelwatch.news": "kernelwatch.pipeline.alerts",
    "kernelwatch.preflight": "kernelwatch.running.preflight",
    "kernelwatch.preflight:check_inputs": "kernelwatch.running.preflight:require_inputs",
    "kernelwatch.records": "kernelwatch.support.records",
    "kernelwatch.redaction": "kernelwatch.support.redaction",
    "kernelwatch.registry": "kernelwatch.catalog.registry",
    "kernelwatch.report.view:Entry": "kernelwatch.report.causes:Trouble",
    "kernelwatch.report.view:problems": "kernelwatch.report.causes:causes",
    "kernelwatch.requests": "kernelwatch.plan.params",
    "kernelwatch.results:Cause.may_pass": "worth_retrying",
    "kernelwatch.results:Change": "kernelwatch.stats.ratios:Change",
    "kernelwatch.results:Ratio": "kernelwatch.stats.ratios:Ratio",
    "kernelwatch.running.check:run_check": "kernelwatch.pipeline.check:run_check",
    "kernelwatch.running.protocol": "kernelwatch.plan.messages",
    "kernelwatch.running.protocol:Run": "kernelwatch.plan.messages:CaseRequest",
    "kernelwatch.running.protocol:Sample": "kernelwatch.plan.messages:SampleRequest",
    "kernelwatch.runs": "kernelwatch.pipeline.run_folder",
    "kernelwatch.sources:Source.check_exists": "require_present",
    "kernelwatch.store.base:Store.check_writable": "require_writable",
    "kernelwatch.store.base:checked_key": "kernelwatch.store.base:valid_key",
    "kernelwatch.tensor_files": "kernelwatch.workloads.tensor_files",
    "kernelwatch.tensor_files:check_qkv_file": "kernelwatch.workloads.tensor_files:require_qkv_file",
    "kernelwatch_airflow.operators.check:CheckRun": "kernelwatch_airflow.operators.check:CheckTask",
}

_MODULES = {old.partition(":")[0] for old in MOVED}


def _old_name(module: str, name: str) -> Any:
    if new := MOVED.get(f"{module}:{name}"):
        return resolve_name(new)
    if module not in MOVED or name == "__path__":
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home = import_module(MOVED[module])
    if name == "__all__":
        renamed = (old.partition(":")[2] for old in MOVED if old.startswith(f"{module}:"))
        return [each for each in (*vars(home), *renamed) if each.isidentifier() and not each.startswith("_")]
    return getattr(home, name)


class _Loader(SourceFileLoader):
    """Runs the module's file, if it still has one, and then adds the old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = partial(_old_name, self.name)
        for old, new in MOVED.items():
            home, _, name = old.partition(":")
            if home == self.name and "." in name:
                kind, member = name.split(".")
                setattr(getattr(module, kind), member, property(attrgetter(new)))


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def keep_old_names() -> None:
    sys.meta_path.insert(0, _Finder())
