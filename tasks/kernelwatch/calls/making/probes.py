"""Looks at what calls leave behind in a process, and makes calls as some callers do."""

import gc
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import backends

from . import internals

ResultT = TypeVar("ResultT")
SETTLING_CALLS, COUNTED_CALLS = 64, 16
MOST_BYTES_KEPT, MOST_SHARE_COMPILING = 64, 0.5
_PENDING_CYCLES = 200_000_000  # About 0.1 s: far longer than the host needs to launch everything.
_UNREADABLE = object()
# opcheck also reports what it cannot do itself, such as to compare float8 values.
_UNTRUE = re.compile(
    r"is not defined (as mutable|to alias)|directly return|alias unexpectedly|mismatched tensor metadata"
)
_SETTINGS: dict[str, Callable[[], object]] = {
    "the default dtype": torch.get_default_dtype,
    "the default device": torch.get_default_device,
    "grad mode": torch.is_grad_enabled,
    "the number of threads": torch.get_num_threads,
    "deterministic algorithms": torch.get_deterministic_debug_mode,
    "float32 precision": internals.float32_precisions,
    "reduced-precision sums": lambda: [
        backends.cuda.matmul.allow_bf16_reduced_precision_reduction,
        backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
        backends.cuda.matmul.allow_fp16_accumulation,
    ],
    "cuDNN's flags": lambda: [backends.cudnn.enabled, backends.cudnn.benchmark, backends.cudnn.deterministic],
    "attention's back ends": lambda: [
        getattr(backends.cuda, f"{name}_sdp_enabled")() for name in ("flash", "mem_efficient", "math", "cudnn")
    ],
    "the random generator": lambda: torch.get_rng_state().tolist(),
}
_GPU_SETTINGS: dict[str, Callable[[], object]] = {
    "the current stream": torch.cuda.current_stream,
    "the GPU's random generator": lambda: torch.cuda.get_rng_state().tolist(),
}


def in_new_thread(call: Callable[[], ResultT]) -> ResultT:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def compiled(function: Callable[..., Any], fullgraph: bool) -> Callable[..., Any]:
    """Traced and made functional, as for any back end. Inductor would round otherwise, and take a minute on a CPU."""
    internals.forget_compiled_code()
    return torch.compile(function, backend="aot_eager", fullgraph=fullgraph)


def untrue_declarations(operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[str]:
    """The tests of `opcheck` in which an operator's schema or its fake implementation proves wrong."""
    if len(internals.overloads_of(operator)) > 1:  # opcheck cannot tell which one a call takes.
        return []
    tests = ("test_schema", "test_faketensor")
    outcomes = torch.library.opcheck(operator, arguments, keywords, test_utils=tests, raise_exception=False)
    return [test for test, outcome in outcomes.items() if _UNTRUE.search(str(outcome))]


def delay_current_stream() -> None:
    torch.cuda.synchronize()
    internals.hold_stream(_PENDING_CYCLES)


def torch_state(device: torch.device) -> dict[str, object]:
    """The settings that change what a caller's own code computes. One that torch no longer offers is `_UNREADABLE`."""
    state = {}
    for name, read in (_SETTINGS | (_GPU_SETTINGS if device.type == "cuda" else {})).items():
        try:
            state[name] = read()
        except (AttributeError, TypeError, RuntimeError):
            state[name] = _UNREADABLE
    return state | {"autocast": torch.is_autocast_enabled(device.type)}


@contextmanager
def as_callers_have_it() -> Iterator[None]:
    """Checks run with no gradients and on one thread, where a function that sets just that would go unseen.

    Only such a call is judged by the state, so only it needs all of the state to be readable.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
    internals.require_float32_precisions()
    for name in (name for name, value in torch_state(torch.device("cpu")).items() if value is _UNREADABLE):
        raise internals.InternalsError(f"torch's way to read {name}")


def changed_since(before: dict[str, object], device: torch.device) -> list[str]:
    return [name for name, value in torch_state(device).items() if value != before[name]]


def bytes_kept_by_each(call: Callable[[], object], device: torch.device) -> float:
    """Once a cache of any sensible size has filled."""
    for _ in range(SETTLING_CALLS):
        call()
    before = _tensor_bytes(device)
    for _ in range(COUNTED_CALLS):
        call()
    return (_tensor_bytes(device) - before) / COUNTED_CALLS


def _tensor_bytes(device: torch.device) -> int:
    gc.collect()
    if device.type == "cuda":
        return torch.cuda.memory_allocated()
    tensors = internals.instances(*_tensor_types(torch.Tensor))
    storages = [each.untyped_storage() for each in tensors if each.layout is torch.strided]
    return sum({id(storage): storage.nbytes() for storage in storages}.values())


def _tensor_types(kind: type) -> list[type]:
    """Without the stand-ins that torch's compiler traces with."""
    subclasses: list[type] = kind.__subclasses__()
    real = (each for each in subclasses if not internals.is_made_by_tracing(each))
    return [kind, *(each for subclass in real for each in _tensor_types(subclass))]


def share_that_compiles(calls: Iterable[Callable[[], object]]) -> float:
    """Counted by what Triton and torch.compile keep in memory, so a warm cache on the disk hides nothing."""
    grew, before = [], _compilations()
    for call in calls:
        call()
        before, earlier = _compilations(), before
        grew.append(before > earlier)
    internals.require_graphs_counted()
    return sum(grew) / len(grew)


def _compilations() -> int:
    return internals.triton_compilations() + internals.compiled_graphs()
