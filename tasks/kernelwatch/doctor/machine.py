"""The GPU, and the tools beside it."""

from collections.abc import Iterator, Mapping

from kernelwatch.doctor.remark import Remark, trouble
from kernelwatch.measuring.preflight import gpu_problems
from kernelwatch.results import Cause, Problem
from kernelwatch.settings.targets import Target
from kernelwatch.support.gpu import GpuState
from kernelwatch.support.sanitizer import PROGRAM, find_sanitizer

_STEPS = {
    Cause.GPU_MISSING: "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. Only the quick profile runs with no GPU.",
    Cause.GPU_WRONG: "Pick the card with CUDA_VISIBLE_DEVICES, or change the target's gpu_model or architecture.",
    Cause.GPU_BUSY: "Wait for the process that `nvidia-smi` lists, or set the target's exclusive = false.",
    Cause.GPU_ECC: "Have the card reset, and replaced if the errors return.",
    Cause.GPU_MEMORY: "Free the memory, or lower the target's min_free_gib.",
}


def missing_gpu(why: str) -> Remark:
    return _with_step(Problem(cause=Cause.GPU_MISSING, detail=why))


def examine_gpu(gpu: GpuState, target: Target) -> Iterator[Remark]:
    free = f", {gpu.free_bytes / 2**30:.1f} GiB free" if gpu.free_bytes is not None else ""
    yield Remark(f"GPU: {gpu.model}, {gpu.architecture}, driver {gpu.driver}{free}")
    if gpu.drives_display or gpu.graphics_bytes:
        yield Remark("GPU: it also draws. That does not make it busy, but heavy drawing disturbs timings")
    if not find_sanitizer():
        yield Remark(f"GPU: {PROGRAM} is missing, so its cases will not be run", "It comes with the CUDA toolkit.")
    yield from map(_with_step, gpu_problems(gpu, target))


def why_torch_sees_no_gpu(gpu: GpuState, facts: Mapping[str, str]) -> Remark:
    torch, cuda = f"torch {facts['torch']}", facts.get("cuda")
    if cuda is None:
        return trouble(f"{torch} was built without CUDA", "Install a torch that was built for CUDA.")
    if gpu.cuda and int(float(gpu.cuda)) < int(float(cuda)):
        text = f"{torch} needs CUDA {cuda}, and driver {gpu.driver} runs no later than {gpu.cuda}"
        return trouble(text, f"Update the driver, or install a torch for CUDA {gpu.cuda}.")
    return trouble(f"{torch} sees no GPU, though the driver does", 'See why with `torch.zeros(1, device="cuda")`.')


def _with_step(problem: Problem) -> Remark:
    return trouble(str(problem), _STEPS[problem.cause])
