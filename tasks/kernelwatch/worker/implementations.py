"""Finds the function that implements an op, and proves where it came from."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

import torch

from kernelwatch.calls.making.functions import find_in, load_module, signature_of
from kernelwatch.calls.making.witness import KernelFaultError
from kernelwatch.ops import NamedImplementation
from kernelwatch.ops.kernel import package_of
from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan.messages import Job
from kernelwatch.results import Fault, Implementation, Profile, Skip
from kernelwatch.sources import Installed
from kernelwatch.support.errors import KernelwatchError, UsageError
from kernelwatch.support.functions import FunctionName
from kernelwatch.worker.provenance import package_root
from kernelwatch.worker.trial import NotRunError, Trial


def choose(job: Job, trial: Trial) -> Implementation:
    op, named = get_kernel(job.kernel).op(trial.case.slot), job.settings.named_implementation(trial.case.callee)
    plugged = trial.options.impl.get(op.name.partition(".")[2])
    if named and named.is_shipped and plugged not in (None, op.function):
        raise NotRunError(Skip.NOT_SUPPLIED, f"it belongs to {op.function}, and {plugged} is in that one's place")
    name = named.function if named else plugged or op.function
    if name is None:
        raise NotRunError(Skip.NOT_SUPPLIED, f"the settings name no function for {op.name}")
    package = package_of(name)
    installed = FunctionName.parse(name).file is not None or find_spec(package) is not None
    if not installed and (_is_the_users(job, named) if named else plugged):
        raise UsageError(f"{trial.case.callee}: there is no module {package!r} on the import path or in {job.folder}")
    if job.kernel in job.sources and package in get_kernel(job.kernel).packages and not installed:
        raise KernelwatchError(f"the source {job.sources[job.kernel].source} provides no {package}")
    may_stand_in = (
        job.profile is Profile.QUICK and not plugged and not (job.is_about_source and _supplied(job, package))
    )
    if (
        op.stand_in
        and may_stand_in
        and not named
        and not (installed and trial.on_gpu and not too_old_for(job, trial, name))
    ):
        return Implementation(name=op.stand_in, package=package_of(op.stand_in), portable=True)
    if not installed:
        raise NotRunError(Skip.NOT_INSTALLED, f"{package} is not installed; name a source for {job.kernel}")
    return Implementation(name=name, package=package)


def _is_the_users(job: Job, named: NamedImplementation) -> bool:
    """A named implementation that is part of the kernel's own build needs what that build needs."""
    return not named.is_shipped and package_of(named.function) not in get_kernel(job.kernel).packages


def too_old_for(job: Job, trial: Trial, function: str) -> str | None:
    """Why this card cannot run an op's own function, or a named one. What a plugged-in function needs is not known."""
    op, named = get_kernel(job.kernel).op(trial.case.slot), job.settings.named_implementation(trial.case.callee)
    if not trial.on_gpu:
        needs_gpu = named and (named.is_shipped or (op.least_architecture and not _is_the_users(job, named)))
        return f"{trial.case.callee} needs a GPU" if needs_gpu else None
    major, minor = torch.cuda.get_device_capability(trial.device)
    if named and 10 * major + minor not in named.runs_on:
        return f"{trial.case.callee} does not run on sm_{major}{minor}"
    if function == op.function and 10 * major + minor < (op.least_architecture or 0):
        return f"{function} needs sm_{op.least_architecture}, and this card is sm_{major}{minor}"
    return None


def with_keywords(function: Callable[..., Any], fixed: Mapping[str, Any], callee: str) -> Callable[..., Any]:
    """A case that asks for another value than the fixed one would test some other implementation."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        for name in fixed:
            if name in keywords and _plain(keywords[name]) != _plain(fixed[name]):
                raise NotRunError(Skip.NOT_SUPPLIED, f"the case sets {name}, which {callee} fixes at {fixed[name]!r}")
        return function(*arguments, **{**fixed, **keywords})

    return call


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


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
        message = f"{trial.case.callee}: {implementation.name} does not exist"
        if implementation.name in trial.options.own_functions().values():
            raise UsageError(message) from None
        if implementation.portable and implementation.package != package_of(trial.case.subject):
            raise NotRunError(Skip.NOT_INSTALLED, message) from None
        if trial.case.implementation:
            raise NotRunError(Skip.MISSING_OPTION, message) from None
        raise KernelFaultError(Fault.IMPORT, message) from None
    if not callable(function) and implementation.name in trial.options.own_functions().values():
        raise UsageError(f"{trial.case.callee}: {implementation.name} cannot be called")
    return function


def lacking_keywords(keywords: Sequence[str], function: Callable[..., Any]) -> list[str]:
    signature = signature_of(function) if keywords else None
    if signature is None or any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        return []
    return [keyword for keyword in keywords if keyword not in signature.parameters]


def prove_origin(job: Job, trial: Trial, implementation: Implementation, called: bool = False) -> set[str]:
    """Refuse to test some other installed copy in place of the source that was named. Gives the build's packages."""
    source = job.sources.get(job.kernel)
    if source is None or implementation.portable:
        return set()
    own, users = set(get_kernel(job.kernel).packages), trial.options.own_functions().values()
    wanted = (own or {implementation.package}) | set(map(package_of, users))
    build = {package for package in wanted if _supplied(job, package)}
    if build & own:
        build |= own
    elif not build:
        if own and implementation.name not in users:
            raise KernelwatchError(f"the source {source.source} provides none of {', '.join(sorted(wanted))}")
        # The function wraps the build, and only what it loads can show which modules those are.
        build = _imported_from(source, implementation)
        if called and not build:
            raise KernelwatchError(f"the source {source.source} was never loaded by {implementation.name}")
    for package in build:
        root = package_root(package)
        if root and not root.is_relative_to(source.folder):
            raise KernelwatchError(f"{package} was loaded from {root}, not from the source {source.source}")
    return build


def _imported_from(source: Installed, implementation: Implementation) -> set[str]:
    """Also those that the folder holds, but that came from elsewhere."""
    folder = source.folder
    names = {implementation.package, *(path.name for path in folder.iterdir())}
    inside = {name for name in names if (root := package_root(name)) and root.is_relative_to(folder)}
    return inside | (source.modules & sys.modules.keys())


def _supplied(job: Job, package: str) -> bool:
    source = job.sources.get(job.kernel)
    return source is not None and PathFinder.find_spec(package, [str(source.folder)]) is not None
