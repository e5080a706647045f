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
    "baselines": "history.baselines",
    "errors": "support.errors",
    "gpu": "support.gpu",
    "harness.compare": "harness.gates",
    "harness.slots": "harness.implementations",
    "kernels.sage2.prepared_v": "kernels.sage2.prepare_v_subject",
    "kernels.nvfp4.quantizers": "kernels.nvfp4.quantize_subjects",
    "launch": "plan.launch",
    "news": "pipeline.alerts",
    "preflight": "running.preflight",
    "records": "support.records",
    "redaction": "support.redaction",
    "registry": "catalog.registry",
    "requests": "plan.params",
    "results:Change": "stats.ratios:Change",
    "results:Ratio": "stats.ratios:Ratio",
    "running.protocol": "plan.messages",
    "runs": "pipeline.run_folder",
    "tensor_files": "workloads.tensor_files",
}

_PREFIX = "kernelwatch."
_MODULES = {old.partition(":")[0] for old in MOVED}


def _old_name(module: str, name: str) -> Any:
    if new := MOVED.get(f"{module}:{name}"):
        return resolve_name(_PREFIX + new)
    if module not in MOVED or name == "__path__":
        raise AttributeError(f"module {_PREFIX + module!r} has no attribute {name!r}")
    home = import_module(_PREFIX + MOVED[module])
    if name == "__all__":
        renamed = (old.partition(":")[2] for old in MOVED if old.startswith(f"{module}:"))
        return [each for each in (*vars(home), *renamed) if each.isidentifier() and not each.startswith("_")]
    return getattr(home, name)


class _Loader(SourceFileLoader):
    """Runs the module's file, if it still has one, and then adds the old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        short_name = self.name.removeprefix(_PREFIX)
        vars(module)["__getattr__"] = partial(_old_name, short_name)
        for old, new in MOVED.items():
            home, _, name = old.partition(":")
            if home == short_name and "." in name:
                kind, member = name.split(".")
                setattr(getattr(module, kind), member, property(attrgetter(new)))


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def keep_old_names() -> None:
    sys.meta_path.insert(0, _Finder())
