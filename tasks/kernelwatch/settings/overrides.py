"""The settings file, with a caller's choices on top."""

from collections.abc import Mapping
from pathlib import Path

from kernelwatch.catalog.registry import get_kernel
from kernelwatch.settings.loading import load_settings
from kernelwatch.settings.model import Settings
from kernelwatch.support.errors import UsageError


def load_with(
    file: Path | None,
    *,
    store: str | None = None,
    impl: Mapping[str, str] | None = None,
    no_known_failures: bool = False,
    kernel: str | None = None,
) -> Settings:
    """`kernel` is the only one that will be checked, if there is only one."""
    if kernel is not None:
        get_kernel(kernel)
    settings = load_settings(file)
    if store is not None:
        settings = settings.with_store(store)
    if no_known_failures:
        settings = settings.model_copy(update={"known_failures": [], "use_shipped_known_failures": False})
    for slot, function in (impl or {}).items():
        settings = settings.with_impl(slot, function)
        if kernel and slot.partition(".")[0] != kernel:
            raise UsageError(f"{slot} is not a slot of {kernel}, so nothing would test it")
    return settings
