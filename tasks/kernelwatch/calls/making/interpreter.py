"""Runs Triton kernels on a CPU, in Triton's interpreter, as nearly as it can to how a GPU would.

The interpreter keeps bfloat16 as integers and does their arithmetic as such, truncates where a card rounds, and has no
libdevice. Kernels' wrappers also ask about the card. This mends those, by private names of Triton.
"""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .internals import InternalsError
from .witness import NeedsGpuError

_VARIABLE = "TRITON_INTERPRET"
_MOST_STEPS_A_LAUNCH, _VALUES_A_STEP = 20_000, 8192  # A few seconds. A count gives the same cases on any machine.
_NOT_FOOLED = ("torch", "triton", "kernelwatch", "replay")
_CARD = SimpleNamespace(
    name="Triton's interpreter",
    major=8,
    minor=0,
    multi_processor_count=4,
    total_memory=2**34,
    shared_memory_per_multiprocessor=2**16,
)
_LIBDEVICE = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "erf", "tanh", "pow")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "floor", "ceil", "trunc")},
    **{"fast_expf": "exp", "fast_logf": "log", "fast_log2f": "log2", "fast_dividef": "div", "div_rn": "div"},
    **{"rint": "round", "nearbyint": "round", "abs": "abs"},
}


launches = _steps = 0


def _now(name: str, callback: Callable[[ModuleType], None]) -> None:
    callback(import_module(name))


def interpret_without_a_gpu(when_imported: Callable[[str, Callable[[ModuleType], None]], None] = _now) -> None:
    """Call it once, before Triton is imported."""
    if not torch.cuda.is_available() and find_spec("triton"):
        os.environ[_VARIABLE] = "1"
        when_imported("triton", _mend)


def is_in_use() -> bool:
    return is_chosen() and "triton" in sys.modules


def is_chosen() -> bool:
    return os.environ.get(_VARIABLE) == "1"


def _mend(triton: ModuleType) -> None:
    try:
        interpreter = import_module("triton.runtime.interpreter")
        _mend_arithmetic(interpreter)
        _mend_launches(interpreter)
        _supply_libdevice(interpreter)
        _answer_for_a_card(interpreter)
    except (AttributeError, ImportError, TypeError) as error:
        raise InternalsError("Triton's interpreter") from error


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    inner = getattr(owner, name)
    positional = [each for each in signature(inner).parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]
    signature(wrapper).bind(inner, *positional)  # Raised in a launch, this would be blamed on the kernel.
    setattr(owner, name, lambda *arguments, **keywords: wrapper(inner, *arguments, **keywords))


def _mend_arithmetic(interpreter: Any) -> None:
    tl, handle, builder = interpreter.tl, interpreter.TensorHandle, interpreter.InterpreterBuilder
    narrow = {tl.bfloat16: torch.bfloat16, tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}

    def widened(x: Any) -> Any:
        if not isinstance(x, handle) or x.dtype.scalar not in narrow:
            return x
        bits = torch.tensor(x.data.astype(f"i{x.data.itemsize}"))
        return handle(bits.view(narrow[x.dtype.scalar]).float().numpy(), tl.float32)

    def narrowed(data: Any, dtype: Any) -> Any:
        values, kind = torch.tensor(data.astype("f4")), narrow[dtype]
        if kind.itemsize == 1:  # A card's conversion saturates.
            values = values.clamp(torch.finfo(kind).min, torch.finfo(kind).max)
        bits = values.to(kind).view(torch.int16 if kind.itemsize == 2 else torch.int8)
        return handle(bits.numpy().astype(f"u{kind.itemsize}"), dtype)

    def in_float32(inner: Callable[..., Any], self: Any, *operands: Any, **keywords: Any) -> Any:
        global _steps
        result = inner(self, *map(widened, operands), **keywords)
        _steps += 1 + result.data.size // _VALUES_A_STEP
        kind = [each for each in operands if isinstance(each, handle)][-1].dtype.scalar
        return narrowed(result.data, kind) if kind in narrow and result.data.dtype != bool else result

    def cast(inner: Callable[..., Any], self: Any, source: Any, to: Any, *rounding: Any) -> Any:
        if "RTZ" in str(rounding) or not (source.dtype.scalar in narrow or to.scalar in narrow):
            return inner(self, source, to, *rounding)
        wide = widened(source).data
        return (
            narrowed(wide, to.scalar)
            if to.scalar in narrow
            else handle(wide.astype(interpreter._get_np_dtype(to)), to.scalar)
        )

    for name in ("binary_op", "unary_op", "ternary_op", "create_fma", "create_dot"):
        _wrap(builder, name, in_float32)
    for name in ("cast_impl", "create_fp_to_fp"):
        _wrap(builder, name, cast)
    builder.get_bf16 = lambda self, value: narrowed(self.get_fp32(value).data, tl.bfloat16)

    def reduced(inner: Callable[..., Any], self: Any, inputs: Any) -> Any:
        if len(inputs) > 1 or (kind := inputs[0].dtype) not in narrow:
            return inner(self, inputs)
        result = inner(self, (self.to_tensor(widened(inputs[0].handle).data, tl.float32),))

        def narrow_again(x: Any) -> Any:
            return tl.tensor(
                narrowed(x.handle.data, kind), tl.block_type(kind, x.type.shape) if x.type.is_block() else kind
            )

        return list(map(narrow_again, result)) if isinstance(result, list | tuple) else narrow_again(result)

    for owner in (interpreter.ReduceOps, interpreter.ScanOps):
        _wrap(owner, "apply_impl", reduced)

    def patch_tensor(inner: Callable[..., Any], tensor: Any, *scope: Any) -> None:
        inner(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())  # For NumPy 2.4 and later.

    _wrap(interpreter, "_patch_lang_tensor", patch_tensor)


def _mend_launches(interpreter: Any) -> None:
    def launch(inner: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        global launches, _steps
        launches, _steps = launches + 1, 0
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A card overflows in silence.
                return inner(*arguments, **keywords)
        except interpreter.InterpreterError as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            # A loop's counter, for one, is a tensor on a card and a plain number here.
            is_of_a_number = isinstance(cause, AttributeError) and isinstance(cause.obj, int | float)
            if is_of_a_number or isinstance(cause, NeedsGpuError | NotImplementedError):
                raise NeedsGpuError(f"Triton's interpreter cannot run it: {cause}") from error
            raise

    def next_program(inner: Callable[..., Any], builder: Any, x: int, y: int, z: int) -> None:
        width, height, depth = builder.grid_dim
        if (done := (x * height + y) * depth + z) and _steps / done * width * height * depth > _MOST_STEPS_A_LAUNCH:
            raise NeedsGpuError("it is too large")
        inner(builder, x, y, z)

    def argument(inner: Callable[..., Any], value: Any) -> Any:
        """A card makes tensors of these too."""
        tl = interpreter.tl
        if not isinstance(value, bool | float):
            return inner(value)
        data, kind = torch.tensor([value], dtype=torch.float32), tl.int1 if isinstance(value, bool) else tl.float32
        return tl.tensor(interpreter.TensorHandle((data.bool() if kind == tl.int1 else data).numpy(), kind), kind)

    _wrap(interpreter, "_implicit_cvt", argument)
    _wrap(interpreter.GridExecutor, "__call__", launch)
    _wrap(interpreter.InterpreterBuilder, "set_grid_idx", next_program)
    tuner = import_module("triton.runtime.autotuner").Autotuner
    tuner._bench = lambda *arguments, **keywords: [0.0, 0.0, 0.0]  # So the first configuration wins.
    tuner.check_disk_cache = lambda self, key, configurations, benchmark: benchmark()


def _supply_libdevice(interpreter: Any) -> None:
    tl = interpreter.tl

    def by_torch(name: str) -> Callable[..., Any]:
        def function(*operands: Any, **keywords: Any) -> Any:
            if name not in _LIBDEVICE:
                raise NeedsGpuError(f"it has no libdevice.{name}")
            like = next((each for each in operands if isinstance(each, tl.tensor)), None)
            values = [
                each.to(tl.float32).handle.data if isinstance(each, tl.tensor) else getattr(each, "value", each)
                for each in operands
            ]
            data = getattr(torch, _LIBDEVICE[name])(*(torch.tensor(each).float() for each in values)).numpy()
            kind = (
                tl.block_type(tl.float32, list(data.shape)) if like is not None and like.type.is_block() else tl.float32
            )
            return tl.tensor(interpreter.TensorHandle(data.reshape(data.shape or 1), tl.float32), kind)

        return function

    for module in map(import_module, ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")):
        for name in [
            name for name, each in vars(module).items() if getattr(each, "__module__", None) == module.__name__
        ]:
            setattr(module, name, by_torch(name))


class _NoDevice(nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()


def _answer_for_a_card(interpreter: Any) -> None:
    """Once there is a kernel, its wrapper hears that tensors are on a GPU. torch and kernelwatch hear the truth."""
    properties = {"multiprocessor_count": 4, "max_shared_mem": 2**16, "max_num_regs": 2**16, "warpSize": 32}
    driver = SimpleNamespace(
        get_current_target=lambda: import_module("triton.backends.compiler").GPUTarget("cuda", 80, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cpu"),
        get_benchmarker=lambda: None,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    import_module("triton.runtime").driver.set_active(driver)
    answers: dict[str, Any] = {
        "get_device_properties": lambda device=None: _CARD,
        "get_device_capability": lambda device=None: (_CARD.major, _CARD.minor),
        "get_device_name": lambda device=None: _CARD.name,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
        "device": _NoDevice,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, answer)
    vars(torch).setdefault("hip", SimpleNamespace(is_available=lambda: False))  # Some ask, if there is no CUDA.

    def is_cuda(tensor: torch.Tensor) -> bool:
        return sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] not in _NOT_FOOLED

    def define(inner: Callable[..., Any], kernel: Any, function: Any, **keywords: Any) -> None:
        inner(kernel, function, **keywords)
        if function.__module__.partition(".")[0] not in _NOT_FOOLED:
            torch.Tensor.is_cuda = property(is_cuda)  # type: ignore[assignment]

    _wrap(interpreter.InterpretedFunction, "__init__", define)


def as_defined(kernel: Any) -> tuple[Any, ...] | None:
    """For `pickle`, how to define a Triton kernel again. What it has compiled, and its locks, cannot travel."""
    if not type(kernel).__module__.startswith("triton.runtime.") or not hasattr(kernel, "fn"):
        return None
    triton, kind = import_module("triton"), type(kernel).__name__
    if kind in ("JITFunction", "InterpretedFunction"):
        is_tritons = kernel.fn.__module__.startswith("triton.")
        return (
            (getattr, (import_module(kernel.fn.__module__), kernel.fn.__name__))
            if is_tritons
            else (triton.jit, (kernel.fn,))
        )
    if kind == "Autotuner":
        pruning = {
            "perf_model": kernel.perf_model,
            "top_k": kernel.configs_top_k,
            "early_config_prune": kernel.early_config_prune,
        }
        return type(kernel), (
            kernel.fn,
            kernel.arg_names,
            kernel.configs,
            kernel.keys,
            kernel.reset_to_zero,
            kernel.restore_value,
            None,
            None,
            pruning,
        )
    return None
