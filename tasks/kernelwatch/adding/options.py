"""Other values for an example's arguments. One is kept only if the reference shows what it means."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args, get_origin

import torch

from kernelwatch.adding.axes import Axes
from kernelwatch.adding.probe import Place, Probe, differ, is_same
from kernelwatch.calls.making.call import type_name
from kernelwatch.calls.making.functions import signature_of
from kernelwatch.ops import Option, Tensor, Value
from kernelwatch.ops.parts import Holds
from kernelwatch.worker.example import Keywords
from kernelwatch.worker.reference_answers import is_real

_WELL_KNOWN = {"reduction": ("none", "mean", "sum", "batchmean"), "approximate": ("none", "tanh")}
_NUMBER_FOR_NONE = re.compile(r"scale|softcap")


@dataclass
class Variations:
    options: dict[str, Option] = field(default_factory=dict)
    changes: dict[str, Keywords] = field(default_factory=dict)
    """What each option does to the plain arguments."""
    optional: dict[str, Value] = field(default_factory=dict)
    """The reference's parameters that the example leaves out, and that an option sets."""


def plain_variations(probe: Probe, axes: Axes) -> Variations:
    signature, found, call = signature_of(probe.reference), Variations(), probe.call_at()
    parameters = signature.parameters if signature else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    usual, tied = probe.answers(call) or [], {place.name for place in axes.expressions}
    for name, value in (defaults | call).items():
        if name in tied or not isinstance(value, bool | int | float | str | None):
            continue
        for other in _others(name, value, parameters.get(name)):
            answers, again = (probe.answers(call | {name: other}) for _ in range(2))
            if answers and again and all(map(is_same, answers, again)) and differ(answers, usual):
                label = _label(name, other)
                found.options[label], found.changes[label] = Option({name: other}), {name: other}
                found.optional |= {} if name in call else {name: Value(name, value, optional=True)}
                if not isinstance(other, str):
                    break
    return found


def _others(name: str, value: object, parameter: inspect.Parameter | None) -> list[Any]:
    if parameter and get_origin(parameter.annotation) is Literal:
        others = list(get_args(parameter.annotation))
    elif isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int):
        others = [2 * value, value // 2, value + 1, 0]
    elif isinstance(value, float):
        others = [value / 2, 0.25, 0.5]
    else:
        others = [0.25] if value is None and _NUMBER_FOR_NONE.search(name) else list(_WELL_KNOWN.get(name, ()))
    return [each for each in others if each != value]


def _label(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"with-{name}" if value else f"no-{name}"
    return re.sub(r"[^\w-]", "_", f"{name}-{value}") if isinstance(value, str) else f"other-{name}"


def tensor_variations(probe: Probe, axes: Axes, name: str, declared: Tensor) -> tuple[Tensor, dict[str, Option]]:
    """Each sets a switch, on which the tensor's declaration then hangs."""
    options = {}
    for label, changed in _forms(probe, axes, name):
        switch = label.replace("-", "_")
        options[label] = Option({switch: True})
        declared = changed(declared, switch)
    return declared, options


def _forms(probe: Probe, axes: Axes, name: str) -> Iterator[tuple[str, Any]]:
    call, holds = probe.call_at(), probe.kinds[name].holds
    x, usual, first = call[name], probe.answers(call) or [], next(iter(probe.tensors))

    def means_the_same(other: torch.Tensor) -> bool:
        return (answers := probe.answers(call | {name: other})) is not None and not differ(answers, usual)

    def typed(other: str) -> Any:
        own = f"{type_name(x.dtype)!r}"
        return lambda tensor, switch: replace(
            tensor, dtype=f"{other} if {switch} else {own if tensor.dtype else 'dtype'}"
        )

    def led_by(size: str) -> Any:
        def change(tensor: Tensor, switch: str) -> Tensor:
            usual_size, _, rest = tensor.shape.partition(", ")
            return replace(tensor, shape=f"({size} if {switch} else {usual_size}), {rest}")

        return change

    if name == first:
        return
    if holds != Holds.BOUNDS and (without := probe.answers(call | {name: None})) and len(without) == len(usual):
        yield f"no-{name}", lambda tensor, switch: replace(tensor, when=f"not {switch}")
    if is_real(x) and x.numel() == 1:
        other = torch.bfloat16 if x.dtype is torch.float32 else torch.float32
        if means_the_same(x.to(other)):
            yield f"{name}-in-{type_name(other)}", typed(repr(type_name(other)))
    if holds == Holds.MASK and x.dtype is torch.bool and is_real(call[first]):
        if means_the_same(torch.zeros_like(x, dtype=call[first].dtype).masked_fill(~x, -torch.inf)):
            yield f"additive-{name}", typed("dtype")
    elif holds == Holds.MASK and is_real(x) and means_the_same(x == 0):
        yield f"boolean-{name}", typed("'bool'")
    batch = axes.expressions.get(Place(first, 0))
    if holds in (Holds.MASK, Holds.EXAMPLE) and x.dim() > 2 and batch and len(call[first]) > 1:
        if len(x) == 1 and means_the_same(x.expand(len(call[first]), *x.shape[1:])):
            yield f"{name}-for-each", led_by(batch)
        elif axes.expressions.get(Place(name, 0)) == batch and probe.answers(call | {name: x[:1]}):
            yield f"shared-{name}", led_by("1")
