"""Finds the function that fills a slot, and proves where it came from."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from types import CodeType
from typing import Any
from unittest.mock import patch

import torch

from kernelwatch.catalog import Case
from kernelwatch.catalog.kernel import package_of
from kernelwatch.catalog.registry import get_kernel
from kernelwatch.harness.provenance import package_root
from kernelwatch.harness.replay.functions import find_in, load_module
from kernelwatch.harness.trial import KernelFaultError, NotRunError, Trial
from kernelwatch.plan.messages import Job
from kernelwatch.results import Fault, Implementation, Profile, Skip
from kernelwatch.support.errors import KernelwatchError, UsageError
from kernelwatch.support.functions import FunctionName


def choose(job: Job, trial: Trial) -> Implementation:
    slot = get_kernel(job.kernel).slot(trial.case.slot)
    plugged = trial.options.impl.get(slot.name.partition(".")[2])
    if trial.case.path and plugged not in (None, slot.default):
        raise NotRunError(Skip.NOT_SUPPLIED, f"only {slot.default} has this path, and {plugged} is in its place")
    name = slot.path(trial.case.path).function if trial.case.path else plugged or slot.default
    if name is None:
        raise NotRunError(Skip.NOT_SUPPLIED, f"nothing is plugged into the slot {slot.name}")
    package = package_of(name)
    installed = FunctionName.parse(name).file is not None or find_spec(package) is not None
    if plugged and not installed:
        raise UsageError(f"{slot.name}: there is no module {package!r} on the import path or in {job.folder}")
    may_stand_in = job.profile is Profile.QUICK and not plugged and not (job.comparing and _supplied(job, package))
    if (
        slot.portable
        and may_stand_in
        and not trial.case.path
        and not (installed and trial.on_gpu and not too_old_for(job, trial, name))
    ):
        return Implementation(name=slot.portable, package=package_of(slot.portable), portable=True)
    if not installed:
        raise NotRunError(Skip.NOT_INSTALLED, f"{package} is not installed; name a source for {job.kernel}")
    return Implementation(name=name, package=package)


def too_old_for(job: Job, trial: Trial, function: str) -> str | None:
    """Why this card cannot run a slot's default, or one of its paths. What a plugged-in function needs is not known."""
    slot, path = get_kernel(job.kernel).slot(trial.case.slot), trial.case.path
    if not trial.on_gpu:
        return f"the path {path} needs a GPU" if path else None
    major, minor = torch.cuda.get_device_capability(trial.device)
    if path and 10 * major + minor not in slot.path(path).runs_on:
        return f"the path {path} does not run on sm_{major}{minor}"
    if function == slot.default and 10 * major + minor < (slot.least_architecture or 0):
        return f"{function} needs sm_{slot.least_architecture}, and this card is sm_{major}{minor}"
    return None


def fixed_keywords(job: Job, case: Case) -> Mapping[str, Any]:
    return get_kernel(job.kernel).slot(case.slot).path(case.path).keywords if case.path else {}


def distrust_stale_bytecode() -> None:
    """Python misses an edit that keeps a file's size and its second, and would run the old function."""
    from_cache = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        with suppress(OSError):
            if Path(loader.path).stat().st_mtime_ns > Path(cache_from_source(loader.path)).stat().st_mtime_ns:
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return from_cache(loader, name)

    patch.object(SourceFileLoader, "get_code", get_code).start()


def load(trial: Trial, implementation: Implementation) -> Callable[..., Any]:
    name = FunctionName.parse(implementation.name)
    with trial.in_kernel(Fault.IMPORT):
        try:
            module = load_module(name.module, name.file)
        except ModuleNotFoundError as error:
            if error.name is None or not f"{name.module}.".startswith(f"{error.name}."):
                raise
            module = None
    try:
        function: Callable[..., Any] = find_in(module, name.attribute)
    except AttributeError:
        message = f"{trial.case.slot}: {implementation.name} does not exist"
        if implementation.name in trial.options.impl.values():
            raise UsageError(message) from None
        if implementation.portable:
            raise NotRunError(Skip.NOT_INSTALLED, message) from None
        if trial.case.path:
            raise NotRunError(Skip.MISSING_OPTION, message) from None
        raise KernelFaultError(Fault.IMPORT, message) from None
    if not callable(function) and implementation.name in trial.options.impl.values():
        raise UsageError(f"{trial.case.slot}: {implementation.name} cannot be called")
    return function


def signature_of(function: Any) -> inspect.Signature | None:
    if isinstance(function, torch._ops.OpOverloadPacket):
        function = getattr(function, function.overloads()[0])
    if isinstance(function, torch._ops.OpOverload):
        return inspect.Signature(
            [
                inspect.Parameter(each.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=each.default_value)
                for each in function._schema.arguments
            ]
        )
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # A function of a C extension has none.
        return None


def require_keywords(trial: Trial, implementation: Implementation, function: Callable[..., Any]) -> None:
    signature = signature_of(function)
    if signature is None or any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        return
    if lacking := [keyword for keyword in trial.case.keywords if keyword not in signature.parameters]:
        raise NotRunError(Skip.MISSING_OPTION, f"{implementation.name} takes no {' or '.join(lacking)}")


def prove_origin(job: Job, trial: Trial, implementation: Implementation) -> None:
    """Refuse to test some other installed copy in place of the source that was named."""
    source = job.sources.get(job.kernel)
    if source is None or implementation.portable:
        return
    own = set(get_kernel(job.kernel).packages)
    wanted = own | {package_of(function) for function in trial.options.impl.values()} or {implementation.package}
    supplied = {package for package in wanted if _supplied(job, package)}
    if not supplied:
        raise KernelwatchError(f"the source {source.source} provides none of {', '.join(sorted(wanted))}")
    for package in supplied | (own if supplied & own else set()):
        root = package_root(package)
        if root and not root.is_relative_to(source.folder):
            raise KernelwatchError(f"{package} was loaded from {root}, not from the source {source.source}")


def _supplied(job: Job, package: str) -> bool:
    source = job.sources.get(job.kernel)
    return source is not None and PathFinder.find_spec(package, [str(source.folder)]) is not None
