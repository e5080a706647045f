"""The settings file, with a caller's choices on top."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.results import Override
from kernelwatch.settings.assignments import with_assignments
from kernelwatch.settings.loading import load_settings
from kernelwatch.settings.model import Settings
from kernelwatch.settings.models import ModelTable
from kernelwatch.settings.workloads import absolute_workload
from kernelwatch.sources import absolute_source
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.functions import absolute_function


def load_with(
    file: Path | None,
    *,
    store: str | None = None,
    impl: Mapping[str, str] | None = None,
    no_known_failures: bool = False,
    kernel: str | None = None,
    source: str | None = None,
    workloads: Sequence[str] = (),
    assignments: Sequence[str] = (),
    models: Sequence[str] = (),
) -> Settings:
    """`kernel` is the only one that will be checked, if there is only one, and `source` is its build."""
    settings = load_settings(file)
    if assignments:
        settings = _assigned(settings, list(assignments), kernel)
    if kernel is not None and kernel not in settings.known_kernels:
        raise UsageError(unknown("kernel", kernel, settings.known_kernels))
    if store is not None:
        settings = settings.with_store(store)
    if no_known_failures:
        settings = settings.noting(Override(flag="--no-known-failures"))
        settings = settings.model_copy(update={"known_failures": [], "use_shipped_known_failures": False})
    for slot, function in (impl or {}).items():
        named, settings = settings.function(slot), settings.with_impl(slot, function)
        settings = settings.noting(Override(flag="--impl", of=slot, value=settings.function(slot), named=named))
        if kernel and slot.partition(".")[0] != kernel:
            raise UsageError(f"{slot} is not an op of {kernel}, so nothing would test it")
    if kernel and source is not None:
        override = Override(
            flag="--source", of=kernel, value=absolute_source(source), named=settings.options(kernel).source
        )
        settings = settings.with_options(kernel, source=override.value).noting(override)
    for name in (absolute_workload(text, Path.cwd()) for text in workloads):
        if name not in settings.workloads:
            settings = settings.model_copy(update={"workloads": [*settings.workloads, name]})
            settings = settings.noting(Override(flag="--workload", value=name))
    for text in models:
        settings = _with_model(settings, text)
    return settings


def _with_model(settings: Settings, text: str) -> Settings:
    """One that the file names keeps its table."""
    try:
        function = absolute_function(text, Path.cwd())
    except ValueError as error:
        raise UsageError(f"--model: {error}") from error
    if any(each.function == function for each in settings.models):
        return settings
    settings = settings.model_copy(update={"models": [*settings.models, ModelTable(function=function)]})
    return settings.noting(Override(flag="--model", value=function))


def _assigned(named: Settings, assignments: list[str], only: str | None) -> Settings:
    """A build or a function that is set this way must be used, as one from `--source` or `--impl` must."""
    settings, texts = with_assignments(named, assignments)
    overrides = [Override(flag="--set", value=text) for text in texts]
    for kernel in (name for name in settings.known_kernels if only in (None, name)):
        options, pin = settings.options(kernel), named.kernels.get(kernel, {}).get("source")
        if options.source:
            overrides.append(Override(flag="--source", of=kernel, value=options.source, named=pin))
        for slot in (f"{kernel}.{name}" for name in options.impl):
            overrides.append(
                Override(flag="--impl", of=slot, value=settings.function(slot), named=named.function(slot))
            )
    return settings.noting(*overrides)
