"""An op: one function of a kernel, declared once. Its cases, its hunts and its captures all follow from this."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from kernelwatch.ops.cases import Case
from kernelwatch.ops.parts import (
    ANY_FLOAT,
    NO_DEFAULT,
    TYPES,
    Axis,
    Capturing,
    NamedImplementation,
    Option,
    Strides,
    Tensor,
    Value,
)
from kernelwatch.ops.spec import Fields, Spec, evaluate, field_names, names_in, spec_with

BY_REFERENCE = "kernelwatch.worker.reference:ByReference"
GRADIENTS, BACKWARD = "gradients", "backward"
"""Fields of an op that has gradients: the inputs that require one, and how the backward pass is made."""
NO_GRADIENTS = "no-gradients"
UPSTREAM = "upstream-"
_LARGER_LENGTH = 300
_MEMBERS = 3
_MOST_ELEMENTS_ON_CPU = 2**26


def _both(condition: str, other: str) -> str:
    return condition if other == "True" else f"{condition} and ({other})"


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    """`KERNEL.NAME`."""
    function: str | None
    reference: str | None = None
    """Plain PyTorch with the same arguments. It gives the right answer, and its own error sets the limits."""
    _: KW_ONLY
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Passed by position. Each is a `Tensor`, a `Value` or a plain value."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Tensor] = field(default_factory=dict)
    """What the function returns. Several come as a tuple."""
    dtypes: Sequence[str] = ("bfloat16",)
    """The first is the usual one, and each other is an option."""
    example: str | None = None
    """A function that returns a call's keywords, or a list of them. The reference then says which calls there are."""
    example_index: int = 0
    may_refuse: bool = False
    """The function need answer only the usual sizes and options."""
    loses: float = 0
    """The relative error that its method has by design."""
    overwrites: Sequence[str] = ()
    """The inputs that it may destroy."""
    updates: Sequence[str] = ()
    """The inputs that it changes as the reference does. Each is also the output `NAME.after`."""
    axes: Mapping[str, Axis] = field(default_factory=dict)
    """The first is the length, which real callers change from call to call."""
    options: Mapping[str, Option] = field(default_factory=dict)
    independent: Sequence[str] | Mapping[str, Fields] = ()
    """The axes along which no member may affect another. A mapping says what gives each of them several members."""
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Named groups of tensors for which real callers pass one."""
    larger: Mapping[str, int] = field(default_factory=dict)
    """Sizes that span several of the kernel's tiles. By default the length is 300."""
    middle: Mapping[str, int] = field(default_factory=dict)
    """Sizes that fill a GPU, at which each option is timed. By default they are the larger ones."""
    timed: Mapping[str, Fields] = field(default_factory=dict)
    """Further cases to time, by how each differs from the larger call."""
    flops: str = "0"
    """An expression for its arithmetic. Without one, its speed is held against the memory's alone."""
    past_grid: Mapping[str, Fields] = field(default_factory=dict)
    """Named calls with a size past 65,535, by their sizes and options."""
    compiled_for: Sequence[str] = ()
    """The axes for each size of which the GPU kernel compiles. A hunt keeps those for many calls in a row."""
    least_architecture: int | None = None
    """The oldest card that the function runs on: 89 for sm_89. On an older one its cases are not run."""
    stand_in: str | None = None
    """Runs in its place on `quick`, when the function needs a GPU that is absent, or is not installed."""
    implementations: Sequence[NamedImplementation] = ()
    capturing: Capturing = field(default_factory=Capturing)
    # What is particular to a kernel, and so written by hand.
    spec: type[Spec] | None = None
    subject: str | None = None
    """A `Subject` that draws or judges in a way of its own, in place of a reference."""
    cases: Callable[[Case, Any], Iterable[Case]] = lambda larger, options: ()
    """Further cases, from the larger call and the kernel's settings. One replaces a derived case of its name."""

    @cached_property
    def parameters(self) -> dict[str, Tensor | Value]:
        return {
            name: each if isinstance(each, Tensor | Value) else Value(name, each)
            for name, each in {**self.arguments, **self.keywords}.items()
        }

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The inputs and buffers, and the upstream gradients, which autograd may hand over with any strides."""
        upstream = {
            UPSTREAM + name: Tensor(each.shape, each.dtype, strides=Strides.ANY, when=_both(GRADIENTS, each.when))
            for name, each in self.outputs.items()
            if each.gradient
        }
        return {name: each for name, each in self.parameters.items() if isinstance(each, Tensor)} | upstream

    @cached_property
    def results(self) -> dict[str, Tensor]:
        """What is judged, besides the buffers: the outputs, the updated inputs and the gradients."""
        results = {**self.outputs} | {f"{name}.after": self.tensors[name] for name in self.updates}
        for name in self.differentiated:
            each = self.tensors[name]
            when = _both(f"{GRADIENTS} and {name!r} in {GRADIENTS}", each.when)
            results[f"{name}.grad"] = Tensor(each.shape, each.dtype, when=when)
        return results

    @cached_property
    def differentiated(self) -> tuple[str, ...]:
        return tuple(name for name, each in self.parameters.items() if isinstance(each, Tensor) and each.gradient)

    @cached_property
    def values(self) -> dict[str, Value]:
        return {name: each for name, each in self.parameters.items() if isinstance(each, Value)}

    @cached_property
    def all_options(self) -> dict[str, Option]:
        options = {**self.options} | {name: Option({"dtype": name}) for name in self.dtypes[1:]}
        if names := self.differentiated:
            options[NO_GRADIENTS] = Option({GRADIENTS: (), BACKWARD: ""})
            options |= {f"only-grad-{name}": Option({GRADIENTS: (name,)}) for name in names if len(names) > 1}
            options |= {f"backward-{way}": Option({BACKWARD: way}) for way in ("of-sum", "late")}
        return options

    @cached_property
    def independent_axes(self) -> Mapping[str, Fields]:
        if isinstance(self.independent, Mapping):
            return self.independent
        axes = {name: self.axes[name] for name in self.independent}
        return {name: {name: axis.allowed(max(axis.usual, _MEMBERS))} for name, axis in axes.items()}

    @property
    def larger_sizes(self) -> Mapping[str, int]:
        return self.larger or {name: axis.allowed(_LARGER_LENGTH) for name, axis in list(self.axes.items())[:1]}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The fields of a spec that the op makes itself, besides its axes."""
        if self.spec:
            return {}
        tensors = [*self.tensors.values(), *self.outputs.values()]
        texts = (text for each in tensors for text in (each.shape, each.dtype, each.when, each.skips) if text)
        used = {name for text in texts for name in names_in(text)}
        switches = [each.when for each in tensors if each.when != "True"]
        switches += [
            name for each in self.options.values() for name, to in each.fields.items() if to is True and name in used
        ]
        plain = {each.expression: each.default for each in self.values.values() if each.default is not NO_DEFAULT}
        fields = {"dtype": self.dtypes[0]} | dict.fromkeys(switches, False) | plain
        if self.differentiated:
            fields |= {GRADIENTS: self.differentiated, BACKWARD: ""}
        return {name: default for name, default in fields.items() if name.isidentifier() and name not in self.axes}

    @cached_property
    def spec_class(self) -> type[Spec]:
        return self.spec or spec_with((*self.axes, *self.defaults))

    @cached_property
    def fields(self) -> list[str]:
        return field_names(self.spec_class)

    def new_spec(self, fields: Fields) -> Spec:
        return self.spec_class(**{**self.defaults, **fields})

    def present(self, tensors: Mapping[str, Tensor], spec: Spec) -> dict[str, Tensor]:
        """Those of these that this call has."""
        return {name: each for name, each in tensors.items() if evaluate(each.when, spec)}

    def dtype_of(self, tensor: Tensor, spec: Spec) -> str:
        if tensor.dtype in (None, ANY_FLOAT):
            return getattr(spec, "dtype", self.dtypes[0])
        return str(tensor.dtype if tensor.dtype in TYPES else evaluate(str(tensor.dtype), spec))

    def views(self, spec: Spec) -> list[str]:
        """Up to three inputs of one form that may be strided, as q, k and v are after one projection."""
        tensors = [(name, each) for name, each in self.present(self.tensors, spec).items() if name in self.parameters]
        strided = {name: each for name, each in tensors if each.strides != Strides.CONTIGUOUS and each.rank > 1}
        forms = {name: (each.sizes(spec), each.dtype) for name, each in strided.items() if not each.written}
        return [name for name, form in forms.items() if form == next(iter(forms.values()))][:3]

    def needs_gpu(self, spec: Spec) -> bool:
        tensors = self.present(self.tensors, spec).items()
        inputs = (each for name, each in tensors if name in self.parameters and not each.written)
        return spec.is_too_slow_for_cpu or any(math.prod(each.sizes(spec)) > _MOST_ELEMENTS_ON_CPU for each in inputs)

    def optional_keywords(self, spec: Spec) -> list[str]:
        """Those that this call passes, and that a build may lack."""
        if not isinstance(spec, self.spec_class):
            return []
        passed = {*self.present(self.tensors, spec)} | {
            name for name, each in self.values.items() if each.of(spec) != each.default
        }
        return [name for name, each in self.parameters.items() if each.optional and name in passed]
