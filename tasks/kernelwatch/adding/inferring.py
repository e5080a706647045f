"""From one call of an example to the arguments of its `Op`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from kernelwatch.adding.axes import Axes, axes_by_example, axes_by_reference, limit_of, must_be_distinct
from kernelwatch.adding.kinds import is_distinct_on_purpose, kind_of
from kernelwatch.adding.options import plain_variations, tensor_variations
from kernelwatch.adding.outputs import changed_inputs, independent_axes, outputs_of
from kernelwatch.adding.probe import TRIFLING, Place, Probe, distance, is_same, parts_of
from kernelwatch.adding.sizes import Cost, middle_of, ranges_of
from kernelwatch.calls.making.call import is_real, type_name
from kernelwatch.ops import Tensor, Value
from kernelwatch.ops.findings import EXAMPLE, TIMED
from kernelwatch.ops.parts import FLOAT_TYPES, LIMITED, TYPES, Holds
from kernelwatch.ops.spec import evaluate
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.example import Keywords
from kernelwatch.worker.redirecting import in_place_of_float32
from kernelwatch.worker.reference_answers import in_float64

MOST_VALUES = 2**23


class Inferred(NamedTuple):
    arguments: dict[str, Any]
    remarks: list[str]
    """What could not be worked out."""


def infer(
    reference: Callable[..., Any], call_at: Callable[[Mapping[str, int]], Keywords], sizes_taken: dict[str, int]
) -> Inferred:
    given = call_at({})
    probe = Probe(reference, _on_cpu(given))
    probe.differentiated = [name for name in probe.tensors if given[name].requires_grad]
    dtype = _require_usable(probe)
    _guess_kinds(probe, is_sized=bool(sizes_taken))
    if sizes_taken:
        probe.example_at = lambda sizes: _on_cpu(call_at(sizes))
    axes = axes_by_example(probe, sizes_taken, probe.example_at) if probe.example_at else _axes(probe)
    if not axes.usual:
        raise UsageError("the example has no size that could be an axis; give its tensors more than one element")
    axes.usual = _length_first(probe, axes)
    written, updates = changed_inputs(probe)
    variations, keywords = plain_variations(probe, axes), dict[str, Any]()
    options, changes = dict(variations.options), [each.fields for each in variations.options.values()]
    for name, value in probe.example.items():
        if isinstance(value, torch.Tensor):
            own_type = None if type_name(value.dtype) == dtype else type_name(value.dtype)
            shape = ", ".join(_text(probe, axes, Place(name, at)) for at in range(value.dim()))
            if name in written:
                keywords[name] = Tensor(shape, own_type, written=True)
                continue
            declared = replace(probe.kinds[name], shape=shape, dtype=own_type, gradient=name in probe.differentiated)
            keywords[name], more = tensor_variations(probe, axes, name, declared)
            options |= more
        else:
            keywords[name] = _value(probe, axes, name)
    outputs = outputs_of(probe, axes, changes, dtype)
    unknown = [name for name, kind in probe.kinds.items() if kind.holds == Holds.EXAMPLE and not sizes_taken]
    integers = [int(probe.tensors[name].max()) for name in unknown if not probe.tensors[name].is_floating_point()]
    cost = Cost(probe, axes)
    ranges = ranges_of(probe, axes, cost, min(integers, default=None))
    arguments = {
        "keywords": keywords | variations.optional,
        "outputs": outputs,
        "updates": updates,
        "dtypes": [dtype],
        "axes": ranges,
        "options": options,
        "independent": independent_axes(probe, axes, changes, outputs),
        "larger": dict(list(axes.usual.items())[:1]),
        "middle": middle_of(probe, axes, cost, ranges),
        "timed": {f"{TIMED}/{EXAMPLE}": {}},
    }
    remarks = _remarks(probe, axes, unknown, variations.unvaried)
    remarks += [f"The reference changes {name} in place, so the function must too." for name in updates]
    return Inferred({key: value for key, value in arguments.items() if value}, remarks)


def _on_cpu(call: Keywords) -> Keywords:
    def plain(name: str, value: object) -> object:
        if isinstance(value, torch.Tensor):
            if type_name(value.dtype) not in TYPES or not value.numel() or value.layout is not torch.strided:
                raise UsageError(
                    f"the example's {name} must be a dense tensor that is not empty, of one of {', '.join(TYPES)}"
                )
            return value.detach().cpu().contiguous()
        items = value if isinstance(value, tuple | list) else [value]
        if not all(
            each is None or type(each) in (bool, int, str) or (type(each) is float and math.isfinite(each))
            for each in items
        ):
            raise UsageError(
                f"the example's {name} is {type(value).__name__}, and not a tensor, a finite number, a text or a tuple "
                "of numbers; wrap the function and the reference so that they supply it"
            )
        return tuple(value) if isinstance(value, tuple | list) else value

    for name in (name for name in call if not name.isidentifier()):
        raise UsageError(f"the example's key {name!r} is no keyword")
    return {name: plain(name, value) for name, value in call.items()}


def _require_usable(probe: Probe) -> str:
    """Gives the call's type."""
    tensors = probe.tensors
    if not tensors:
        raise UsageError("the example gives no tensor")
    if (count := sum(x.numel() for x in tensors.values())) > MOST_VALUES:
        raise UsageError(f"the example has {count:,} values, and may have {MOST_VALUES:,}; larger calls follow from it")
    where = "on the example"
    try:
        with torch.no_grad():
            first, after = probe.run(probe.example)
            again, where = probe.run(probe.example)[0], "on the example in float64, which gives the right answer"
            with in_place_of_float32(torch.float64):
                probe.run(probe.example | in_float64(tensors))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{where}, the reference raised {type(error).__name__}: {error}") from error
    if not all(isinstance(each, torch.Tensor) for each in parts_of(first)):
        raise UsageError(f"the reference returned {type(first).__name__}; return a tensor, or a tuple of only tensors")
    for dtype in {type_name(each.dtype) for each in parts_of(first)} - {*TYPES}:
        raise UsageError(f"the reference returned {dtype}; wrap both functions to return one of {', '.join(TYPES)}")
    if not parts_of(first) and all(is_same(x, tensors[name]) for name, x in after.items()):
        raise UsageError("the reference returns nothing, and changes none of the example's tensors")
    if probe.answers(probe.example) is None:
        raise UsageError("the reference's answer to the example holds NaN or infinity")
    if not all(map(is_same, parts_of(first), parts_of(again))):
        raise UsageError("the reference gives other answers to the same call; pass it its random values as a tensor")
    types = [type_name(x.dtype) for x in sorted(tensors.values(), key=lambda x: x.numel() == 1) if is_real(x)]
    if "float64" in types[:1]:
        raise UsageError(
            f"the example is float64, in which the reference gives the answer; use {' or '.join(FLOAT_TYPES)}"
        )
    return next(iter(types), "float32")


def _guess_kinds(probe: Probe, is_sized: bool) -> None:
    """A tensor keeps the example's values if the reference refuses drawn ones."""
    tensors, from_example = probe.tensors, Tensor("", holds=Holds.EXAMPLE)
    probe.kinds = dict.fromkeys(tensors, from_example)
    for name, x in tensors.items():
        places = {
            Place(other, at): size for other, y in tensors.items() if other != name for at, size in enumerate(y.shape)
        }
        probe.kinds[name] = kind = kind_of(x, places.values())
        if kind.holds == Holds.BOUNDS:
            ends = (place for place, size in places.items() if size == x[-1])
            probe.ends[name] = min(ends, key=lambda place: place.index == tensors[place.name].dim() - 1)
        if (is_sized and kind.holds in LIMITED) or not probe.accepts():
            probe.kinds[name] = from_example
            probe.ends.pop(name, None)
    for name in (name for name, kind in probe.kinds.items() if kind.holds == Holds.REALS and _are_logits(probe, name)):
        probe.kinds[name] = replace(probe.kinds[name], holds=Holds.LOGITS)


def _are_logits(probe: Probe, name: str) -> bool:
    """Minus infinity leaves the first of a row out, as any very low value does, and that changes the last answers."""
    call = probe.call_at()
    if not call[name].dim():
        return False
    firsts = torch.arange(call[name].shape[-1]) < call[name].shape[-1] // 2
    usual, low, without = (
        probe.exact(call | {name: x})
        for x in (call[name], *(call[name].masked_fill(firsts, each) for each in (-1e4, -math.inf)))
    )
    if not (usual and low and without and is_real(without[0]) and all(x.isfinite().all() for x in without)):
        return False
    lasts = [torch.atleast_1d(each[0])[..., -1] for each in (usual, without)]
    return distance(low, without) < TRIFLING and not is_same(*lasts)


def _axes(probe: Probe) -> Axes:
    """Integers that prove to be no indices keep their values, and so hold their axes."""
    while True:
        axes, kinds = axes_by_reference(probe), probe.kinds
        for name, place in probe.ends.items():
            kinds[name] = replace(kinds[name], limit=_text(probe, axes, place))
        indices = [name for name, kind in kinds.items() if kind.holds in LIMITED and name not in probe.ends]
        limits = {name: limit_of(probe, axes, name) for name in indices}
        if all(limits.values()):
            break
        kinds |= {name: Tensor("", holds=Holds.EXAMPLE) for name, limit in limits.items() if limit is None}
    for name, limit in limits.items():
        is_distinct = is_distinct_on_purpose(probe.tensors[name], evaluate(str(limit), axes.usual))
        is_distinct = is_distinct or must_be_distinct(probe, axes, name)
        kinds[name] = replace(
            kinds[name], holds=Holds.DISTINCT_INDICES if is_distinct else kinds[name].holds, limit=str(limit)
        )
    return axes


def _length_first(probe: Probe, axes: Axes) -> dict[str, int]:
    """The longest that is not the last dimension of a tensor of several."""
    widths = {
        axes.expressions.get(Place(name, x.dim() - 1))
        for name, x in probe.tensors.items()
        if x.dim() > 1 and x.is_floating_point()
    }
    firsts = {text for place, text in axes.expressions.items() if place.name == next(iter(probe.tensors))}
    length = max(
        axes.usual, key=lambda name: (name not in axes.held, name not in widths, name in firsts, axes.usual[name])
    )
    return {length: axes.usual[length]} | axes.usual


def _text(probe: Probe, axes: Axes, place: Place) -> str:
    text = axes.expressions.get(place, str(probe.sizes()[place]))
    return f"{text} + 1" if place.name in probe.ends else text


def _value(probe: Probe, axes: Axes, name: str) -> object:
    value = probe.example[name]
    if not any(place.name == name for place in axes.expressions):
        return value
    if isinstance(value, tuple):
        return Value(f"({', '.join(axes.expressions.get(Place(name, at), repr(x)) for at, x in enumerate(value))},)")
    return Value(axes.expressions[Place(name)])


def _remarks(probe: Probe, axes: Axes, unknown: list[str], unvaried: list[str]) -> list[str]:
    remarks = []
    if unknown:
        remarks.append(f"What must hold of {' and '.join(unknown)} is not known, so the example's values are kept.")
    if held := [f"{name} stays {size}" for name, size in axes.usual.items() if name in axes.held]:
        remarks.append(f"No other size was found, so {' and '.join(held)}.")
    if unknown or held:
        remarks.append("To vary more, let the example take its sizes as parameters, as in example(rows=64).")
    ones = (place for place, size in probe.sizes().items() if size == 1 and place not in axes.expressions)
    if flat := list(
        dict.fromkeys(x.name for x in ones if x.name in probe.tensors and probe.tensors[x.name].numel() > 1)
    ):
        remarks.append(f"A size of 1 in {' and '.join(flat)} stays 1. If it may be more, let the example show that.")
    if unvaried:
        remarks.append(f"Not varied: {', '.join(unvaried)}. To test another value, give a second example that has it.")
    return remarks
