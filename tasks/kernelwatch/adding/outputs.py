"""What the reference gives: its outputs' shapes and types, the inputs that it changes, and what affects what."""

from collections.abc import Mapping, Sequence

import torch

from kernelwatch.adding.axes import Axes, expression_for
from kernelwatch.adding.probe import Place, Probe, differ, is_same, parts_of
from kernelwatch.calls.making.call import dtype_named, is_real, type_name
from kernelwatch.ops import Tensor
from kernelwatch.ops.parts import ANY_FLOAT
from kernelwatch.ops.spec import Fields, dimensions_of
from kernelwatch.support.errors import UsageError
from kernelwatch.worker.example import Keywords


def changed_inputs(probe: Probe) -> tuple[list[str], list[str]]:
    """Those that it only writes, and those that it updates."""
    call = probe.call_at()
    with torch.no_grad():
        after = probe.run(call)[1]
        changed = [name for name, x in after.items() if not is_same(x, call[name])]
        written = [
            name
            for name in changed
            if is_same(
                probe.run(call | {name: call[name] * 0 + (torch.nan if is_real(call[name]) else 1)})[1][name],
                after[name],
            )
            and not differ(probe.answers(call | {name: call[name] * 0 + 3}) or [], probe.answers(call) or [])
        ]
    return written, [name for name in changed if name not in written]


def outputs_of(probe: Probe, axes: Axes, changes: Sequence[Fields], dtype: str) -> dict[str, Tensor]:
    """`changes` are what the options do to the plain arguments."""
    returned = parts_of(_differentiated(probe, probe.differentiated))
    if probe.differentiated and not any(each.requires_grad for each in returned):
        raise UsageError(f"the reference's output has no gradient for {' or '.join(probe.differentiated)}")
    usual = _shapes(probe, axes, {})
    others = [(change, _shapes(probe, axes, change)) for change in changes]
    outputs = {}
    for at, x in enumerate(returned):
        shape = usual[at]
        for change, shapes in others:
            if len(shapes) == len(usual) and shapes[at] != usual[at]:
                ((name, value),) = change.items()
                shape = f"({shapes[at]}) if {name} == {value!r} else ({shape})"
        # A reference may cast up where its kernel does not, and a kernel may keep a loss in float32.
        is_free = is_real(x) and (x.itemsize > dtype_named(dtype).itemsize or not x.dim())
        own_type = ANY_FLOAT if is_free else None if type_name(x.dtype) == dtype else type_name(x.dtype)
        name = next(each for each in ("out", "output", "result") if each not in probe.example)
        outputs[f"{name}{at}" if returned[1:] else name] = Tensor(shape, own_type, gradient=x.requires_grad)
    return outputs


def _differentiated(probe: Probe, names: Sequence[str]) -> object:
    leaves = {name: probe.tensors[name].clone().requires_grad_() for name in names}
    try:
        with torch.enable_grad():
            returned = probe.run(probe.example | leaves)[0]
            if ends := [each.sum() for each in parts_of(returned) if each.requires_grad and names]:
                torch.autograd.grad(ends, list(leaves.values()), allow_unused=True)
    except Exception as error:
        raise UsageError(f"the reference's backward pass raised {type(error).__name__}: {error}") from error
    return returned if names else [each.detach() for each in parts_of(returned)]


def _shapes(probe: Probe, axes: Axes, change: Fields) -> list[str]:
    """A dimension that no simple expression gives is None."""
    tried = [{}, *({name: factor * axes.usual[name]} for name in axes.varied for factor in (2, 3))]
    seen = [
        (axes.usual | sizes, answers)
        for sizes in tried
        if probe.accepts(axes.at(sizes)) and (answers := probe.answers(probe.call_at(axes.at(sizes)) | dict(change)))
    ]

    def dimension(output: int, at: int) -> str:
        alike = [(sizes, each[output]) for sizes, each in seen if each[output].dim() == seen[0][1][output].dim()]
        return str(expression_for([(sizes, x.shape[at]) for sizes, x in alike]))

    return [", ".join(dimension(output, at) for at in range(x.dim())) for output, x in enumerate(seen[0][1])]


def independent_axes(probe: Probe, axes: Axes, changes: Sequence[Fields], outputs: Mapping[str, Tensor]) -> list[str]:
    """Those along which, under every option, one member's inputs change that member's outputs alone."""
    first = next(iter(outputs.values()), None)
    if first is None or " if " in first.shape:
        return []
    plain = [name for name in dimensions_of(first.shape)[:-1] if name in axes.varied]
    return [
        name for name in plain if all(_is_independent(probe, axes, name, change, outputs) for change in ({}, *changes))
    ]


def _is_independent(probe: Probe, axes: Axes, axis: str, change: Fields, outputs: Mapping[str, Tensor]) -> bool:
    places = [place for place, text in axes.expressions.items() if axis in text.split() and place.name in probe.tensors]
    is_plain = all(axes.expressions[each] == axis for each in places) and len({x.name for x in places}) == len(places)
    size = max(axes.usual[axis], 2)
    if not is_plain or any(each.name in probe.ends for each in places) or not probe.accepts(axes.at({axis: size})):
        return False
    call = probe.call_at(axes.at({axis: size})) | dict(change)
    before = probe.answers(call)
    for member in (0, size - 1):
        if not (before and (after := _with_other_member(probe, call, places, member))):
            return False
        for declared, one, other in zip(outputs.values(), before, after, strict=False):
            rest = torch.tensor([each for each in range(size) if each != member])
            for at in (at for at, text in enumerate(dimensions_of(declared.shape)) if axis in text.split()):
                if one.shape[at] != size or not is_same(one.index_select(at, rest), other.index_select(at, rest)):
                    return False
    return any(is_real(probe.tensors[place.name]) for place in places)


def _with_other_member(probe: Probe, call: Keywords, places: Sequence[Place], member: int) -> list[torch.Tensor] | None:
    changed = {place: call[place.name].clone() for place in places if is_real(call[place.name])}
    for place, x in changed.items():
        own = x.select(place.index or 0, member)
        own.copy_(own.flip(-1) * 16 if own.dim() else own * 16)
    return probe.answers(call | {place.name: x for place, x in changed.items()})
