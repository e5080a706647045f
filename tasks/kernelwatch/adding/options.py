"""Other values for an example's arguments. One is kept only if the reference shows what it means."""

import inspect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args, get_origin

import torch

from kernelwatch.adding.axes import Axes
from kernelwatch.adding.probe import NOTICEABLE, TRIFLING, Place, Probe, differ, distance, is_same
from kernelwatch.calls.making.call import is_real, type_name
from kernelwatch.calls.making.functions import signature_of
from kernelwatch.ops import Option, Tensor, Value
from kernelwatch.ops.parts import LIMITED, Holds
from kernelwatch.worker.example import Keywords

_WELL_KNOWN = {"reduction": ("none", "mean", "sum", "batchmean"), "approximate": ("none", "tanh")}
_IGNORED_INDEX, _IGNORED = "ignore_index", -100
_NUMBER_FOR_NONE = re.compile(r"scale|softcap")


@dataclass
class Variations:
    options: dict[str, Option] = field(default_factory=dict)
    optional: dict[str, Value] = field(default_factory=dict)
    """The reference's parameters that the example leaves out, and that an option sets."""
    unvaried: list[str] = field(default_factory=list)


def plain_variations(probe: Probe, axes: Axes) -> Variations:
    signature, found, call = signature_of(probe.reference), Variations(), probe.call_at()
    parameters = signature.parameters if signature else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    usual, tied = probe.exact(call) or [], {place.name for place in axes.expressions}

    def effect(name: str, other: object) -> float:
        """0 for a value that makes the reference random, return more or change an input, which is another op."""
        answers, again = (probe.exact(call | {name: other}) or [] for _ in range(2))
        is_alike = len(answers) == len(again) == len(usual) and all(map(is_same, answers, again))
        return distance(answers, usual) if is_alike else 0

    for name, value in (defaults | call).items():
        if name in tied or isinstance(value, torch.Tensor):
            continue
        effects = {other: effect(name, other) for other in _others(name, value, parameters.get(name))}
        chosen = [other for other, size in effects.items() if size > TRIFLING]
        if not isinstance(value, str):  # The first that shows well, or else the one that shows most.
            chosen = sorted(chosen, key=lambda other: -min(effects[other], NOTICEABLE))[:1]
        if name == _IGNORED_INDEX and type(value) is int and _may_be_ignored(probe, call, name, value):
            chosen = [_IGNORED if value == -1 else -1]
        for other in chosen:
            found.options[_label(name, other)] = Option({name: other})
            found.optional |= {} if name in call else {name: Value(name, value, optional=True)}
        found.unvaried += [name] * (not chosen)
    return found


def _may_be_ignored(probe: Probe, call: Keywords, argument: str, value: int) -> bool:
    """If so, the indices are given some of that value."""
    for name in (name for name, kind in probe.kinds.items() if kind.holds == Holds.INDICES):
        some = call[name].clone()
        some.view(-1)[1::4] = value
        if probe.answers(call | {name: some}):
            probe.kinds[name] = replace(probe.kinds[name], skips=argument)
            return True
    return False


def _others(name: str, value: object, parameter: inspect.Parameter | None) -> list[Any]:
    if parameter and get_origin(parameter.annotation) is Literal:
        others = list(get_args(parameter.annotation))
    elif isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int):
        others = [2 * value, value // 2, value + 1, 0, 100 * value]
    elif isinstance(value, float):
        others = [value / 2, 0.25, 0.5]
    elif isinstance(value, tuple) and value and all(type(each) is float for each in value):
        others = [tuple(each / 2 for each in value)]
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
    if holds == Holds.BOUNDS and len(x) > 2 and probe.answers(call | {name: torch.cat([x[:1], x[2:3], x[2:]])}):
        yield f"empty-in-{name}", lambda tensor, switch: replace(tensor, skips=switch)
    if holds == Holds.INDICES and not probe.kinds[name].skips and x.numel() > 1:
        is_first = torch.arange(x.numel()).view(x.shape) == 0
        ignored, wrapped = (probe.answers(call | {name: x.masked_fill(is_first, each)}) for each in (_IGNORED, -1))
        if ignored and not wrapped:  # The reference leaves it to the default of torch's losses.
            yield f"ignored-{name}", lambda tensor, switch: replace(tensor, skips=f"{_IGNORED} if {switch} else None")
    if holds not in LIMITED and (without := probe.answers(call | {name: None})) and distance(without, usual) < math.inf:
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
