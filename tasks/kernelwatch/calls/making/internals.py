"""The private names of torch and Triton that we use, but for those of the autotuner and the interpreter.

Any release may drop one, or leave it there and idle. So each is tried before it is relied on, and its failure is an
`InternalsError`, which is never the kernel's fault.
Our own kernels import this module, and it imports only torch.
"""

import ast
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch

TRITON_JIT = "triton.runtime.jit"
JAGGED_ATTENTION = "torch.nested._internal.sdpa:jagged_scaled_dot_product_attention"
"""Where PyTorch's attention sends jagged tensors, which never reach its operator."""
_PRECISIONS = (("cuda", "matmul"), ("cuda", "conv"), ("mkldnn", "matmul"))
_TRIAL_CYCLES, _TRIAL_LEAST_MS = 2_000_000, 0.2  # No card runs at 10 GHz.
_READ_BY_KERNELS: Any = ModuleType("values")


class InternalsError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"kernelwatch relies on {name}, which has gone or changed here; upgrade kernelwatch")


@contextmanager
def _relying_on(name: str) -> Iterator[Callable[[object], None]]:
    """Gives a function that requires its argument to be true. CUDA's errors are the kernel's, and pass through."""

    def require(holds: object) -> None:
        if not holds:
            raise InternalsError(name)

    try:
        yield require
    except (AttributeError, ImportError, LookupError, TypeError) as error:
        raise InternalsError(name) from error


def instances(*kinds: type) -> list[Any]:
    """An instance refers to its class, and the collector finds those faster than a loop over all objects."""
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def import_ahead() -> None:
    """What the first launch and the first profile would take seconds to do. It does not touch CUDA."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module("triton.runtime.cache").triton_key)  # It hashes the whole compiler.
        import_module("torch._dynamo")


# torch's state and streams


def float32_precisions() -> list[str]:
    return [torch._C._get_fp32_precision_getter(*each) for each in _PRECISIONS]


def require_float32_precisions() -> None:
    """Leaves the precision at its highest, as a reference does."""
    with _relying_on("torch._C._get_fp32_precision_getter") as require:
        torch.set_float32_matmul_precision("high")
        try:
            lowered = float32_precisions()
        finally:
            torch.set_float32_matmul_precision("highest")
        require(float32_precisions() != lowered)


def hold_stream(cycles: int) -> None:
    """Keeps the current stream busy, while the host goes on."""
    _sleeper()(cycles)


@cache
def _sleeper() -> Callable[[int], None]:
    with _relying_on("torch.cuda._sleep") as require:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        torch.cuda._sleep(_TRIAL_CYCLES)
        end.record()
        end.synchronize()
        require(start.elapsed_time(end) > _TRIAL_LEAST_MS)
        return torch.cuda._sleep


def demangled(name: str) -> str:
    with _relying_on("torch._C._demangle") as require:
        require(torch._C._demangle("_Z1fv") == "f()")
        return torch._C._demangle(name)


# torch's compiler


def is_made_by_tracing(kind: type) -> bool:
    return kind.__module__.startswith("torch._")


def fake_tensor_type() -> type:
    with _relying_on("torch._subclasses.FakeTensor"):
        return torch._subclasses.FakeTensor


def forget_compiled_code() -> None:
    with _relying_on("torch._dynamo.reset_code_caches"):
        _resetter()()


@cache
def _resetter() -> Callable[[], None]:
    reset: Callable[[], None] = import_module("torch._dynamo").reset_code_caches  # A full reset imports Inductor.
    call, graphs = _compiled_trifle()
    call()
    reset()
    call()
    if len(graphs) != 2:
        raise InternalsError("torch.compile and torch._dynamo.reset_code_caches")
    return reset


def _compiled_trifle() -> tuple[Callable[[], object], list[object]]:
    """With the graphs that have been compiled for it."""
    graphs: list[object] = []

    def keep(graph: Any, inputs: object) -> Any:
        graphs.append(graph)
        return graph.forward

    function = torch.compile(lambda x: x + 1, backend=keep)
    return lambda: function(torch.zeros(2, device="cpu")), graphs


def compiled_graphs() -> int:
    """How many torch.compile has made. Only `require_graphs_counted` shows that the count moves."""
    with _relying_on("torch._dynamo.utils.counters") as require:
        if "torch._dynamo" not in sys.modules:
            require(find_spec("torch._dynamo"))
            return 0
        return int(import_module("torch._dynamo.utils").counters["stats"]["unique_graphs"])


def require_graphs_counted() -> None:
    if "torch._dynamo" in sys.modules:  # Otherwise nothing has been compiled, and the import takes seconds.
        _try_the_count()


@cache
def _try_the_count() -> None:
    with _relying_on("torch._dynamo.utils.counters") as require:
        before, (call, graphs) = compiled_graphs(), _compiled_trifle()
        call()
        require(compiled_graphs() == before + len(graphs))


# torch's operators and extensions


def is_operator(function: object) -> bool:
    return isinstance(function, type(torch.ops.aten.neg) | type(torch.ops.aten.neg.default))


def overloads_of(operator: Any) -> list[Any]:
    """Empty if it is one itself."""
    names = operator.overloads() if isinstance(operator, type(torch.ops.aten.neg)) else ()
    return [getattr(operator, name) for name in names]


def arguments_of(operator: Any) -> Sequence[torch.Argument]:
    with _relying_on("an operator's _schema"):
        return [*overloads_of(operator), operator][0]._schema.arguments


def wrapping_operator(operator: Any, wrap: Callable[[Any], Any]) -> AbstractContextManager[object]:
    """Calls from Python go to `wrap(what the operator does)`, whoever holds a reference to it."""
    with _relying_on("an operator's _op") as require:
        for tried in (torch.ops.aten.neg, torch.ops.aten.neg.default):
            with patch.object(tried, "_op", wraps=tried._op) as watched:
                tried(torch.zeros(1, device="cpu"))
                require(watched.called)
        return patch.object(operator, "_op", wrap(operator._op))


def closer_of(library: torch.library.Library) -> Callable[[], None]:
    with _relying_on("torch.library.Library._destroy"):
        return library._destroy


def before_ninja_runs(cpp_extension: Any, edit: Callable[[str], None]) -> None:
    """`edit` is handed the build's folder."""
    with _relying_on("torch.utils.cpp_extension._run_ninja_build"):
        run = cpp_extension._run_ninja_build

    def edit_and_run(*arguments: Any, **keywords: Any) -> Any:
        with suppress(LookupError, TypeError, FileNotFoundError):
            edit(arguments[0] if arguments else keywords["build_directory"])
        return run(*arguments, **keywords)

    cpp_extension._run_ninja_build = edit_and_run


# Triton


def triton_compilations() -> int:
    """The builds and the tuned choices that Triton keeps in memory."""
    if "triton" not in sys.modules:
        return 0
    with _relying_on("Triton's CompiledKernel and Autotuner.cache"):
        build, tuner = import_module("triton.compiler").CompiledKernel, import_module("triton.runtime").Autotuner
        return sum(len(each.cache) if type(each) is tuner else 1 for each in instances(build, tuner))


def direct_launcher(build: Any, device: int) -> Callable[[int, Sequence[float]], bool] | None:
    """Launches one build with none of Triton's work on the arguments, and says whether it could."""
    with suppress(InternalsError), _relying_on("a Triton build's run") as require:
        current_device, stream_of = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream
        require(current_device() == torch.cuda.current_device())
        require(stream_of(device) == torch.cuda.current_stream(device).cuda_stream)
        run, _, metadata = build.run, build.function, build.packed_metadata

        def launch(programs: int, arguments: Sequence[float]) -> bool:
            if device != current_device():
                return False
            try:
                run(programs, 1, 1, stream_of(device), build.function, metadata, None, None, None, *arguments)
            except TypeError:  # It takes other arguments now, and has launched nothing.
                return False
            return True

        return launch
    return None


def key_kernels_by_their_values(jit: Any) -> None:
    """Keeps Triton's cache from giving one build the kernel of another. `require_sound_keys` says if that failed.

    Triton keys a kernel by its text, and by the constexprs that its body names directly. That misses `config.BLOCK`, a
    helper's default argument, and the table that a constexpr function reads. A kernel with none of these keeps its key.
    """
    with suppress(AttributeError):
        finder = jit.DependenciesFinder
        finder.visit_Name, finder.visit_Attribute = _hashing(finder.visit_Name), _hashing(finder.visit_Attribute)


def _hashing(visit: Callable[[Any, Any], object]) -> Callable[[Any, Any], object]:
    def visit_and_hash(finder: Any, node: ast.Name | ast.Attribute) -> object:
        value = visit(finder, node)
        with suppress(AttributeError):
            if isinstance(node.ctx, ast.Load) and _is_overlooked(finder, node, value):
                finder.hasher.update(repr(value).encode())
            if isinstance(node, ast.Name) and node.id == "getattr":
                finder.hasher.update(os.urandom(16))  # What it fetches is not known here, so nothing may be reused.
        return value

    return visit_and_hash


def _is_overlooked(finder: Any, node: ast.expr, value: object) -> bool:
    if isinstance(value, import_module("triton.language").constexpr):
        return isinstance(node, ast.Attribute) or finder.visiting_arg_default_value
    return not (value is None or callable(value) or isinstance(value, ModuleType))


def require_sound_keys() -> None:
    """Only once Triton has built or fetched a kernel, which may then be another build's."""
    if "triton" in sys.modules and not _are_keys_sound() and triton_compilations():
        raise InternalsError("Triton's DependenciesFinder")


@cache
def _are_keys_sound() -> bool:
    def key_of(kernel: Callable[..., object], value: int) -> str:
        _READ_BY_KERNELS.value = constant = import_module("triton.language").constexpr(value)
        with patch.object(sys.modules[__name__], "_DEFAULT", constant):
            return import_module("triton").jit(kernel).cache_key

    with suppress(Exception):
        return all(key_of(kernel, 1) != key_of(kernel, 2) for kernel in (_reads_an_attribute, _has_a_default))
    return False


_DEFAULT = 0


def _reads_an_attribute():  # type: ignore[no-untyped-def]
    return _READ_BY_KERNELS.value


def _has_a_default(value=_DEFAULT):  # type: ignore[no-untyped-def]
    return value
