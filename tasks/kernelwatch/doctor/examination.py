"""Everything that `doctor` looks at, in the order in which it is said."""

from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.doctor.builds import examine_kernel
from kernelwatch.doctor.machine import examine_gpu, missing_gpu
from kernelwatch.doctor.remark import Remark, trouble
from kernelwatch.doctor.services import examine_alerts, examine_home, examine_store
from kernelwatch.measuring.preflight import gpu_problems
from kernelwatch.results import Cause, Profile
from kernelwatch.settings import Settings
from kernelwatch.settings.targets import Target
from kernelwatch.support.cuda_device import NoGpuError
from kernelwatch.support.gpu import require_gpu
from kernelwatch.support.turns import turn_at_gpu


def examine(
    settings: Settings, target: Target, settings_file: Path | None, try_builds: bool, on_waiting: Callable[[str], None]
) -> Iterator[Remark]:
    with turn_at_gpu(on_waiting):  # Our own calls would slow a check that is being timed.
        try:
            gpu = require_gpu()
        except NoGpuError as error:
            gpu = None
            yield missing_gpu(str(error))
        if gpu:
            yield from examine_gpu(gpu, target)
            if settings.default_profile is Profile.QUICK:
                yield Remark("Settings: runs use the quick profile", 'For every case, set profile = "nightly".')
        yield from examine_store(settings)
        yield from examine_home(settings)
        yield from examine_alerts(settings)
        is_busy = any(problem.cause is Cause.GPU_BUSY for problem in gpu_problems(gpu, target))
        if is_busy and try_builds:
            yield Remark("Builds: none was tried, since that would disturb the other process")
        if not (kernels := [kernel for kernel in settings.enabled_kernels if target.runs(kernel)]):
            yield trouble("Settings: no kernel is enabled here", "Enable one, and list it in the target's kernels.")
        for kernel in kernels:
            if try_builds and not is_busy:
                on_waiting(f"Trying {kernel}, which may compile for minutes the first time")
            yield from examine_kernel(settings, kernel, gpu, settings_file, try_builds and not is_busy)
