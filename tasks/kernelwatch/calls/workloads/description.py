"""What a workload holds, and what its capture left out."""

from collections import Counter
from collections.abc import Iterator

from pydantic import ByteSize

from kernelwatch.calls.model import Workload

_MOST_REASONS = 12


def describe_workload(workload: Workload) -> Iterator[str]:
    for slot in dict.fromkeys(call.slot for call in workload.calls):
        calls = [call for call in workload.calls if call.slot == slot]
        tensors = [tensor for call in calls for tensor in call.tensors.values() if tensor.has_values]
        shapes = {repr([tensor.shape for tensor in call.tensors.values()]) for call in calls}
        size = (
            ByteSize(sum(each.nbytes for each in tensors)).human_readable(separator=" ") if tensors else "shapes only"
        )
        spread = f"{_counted(len({call.layer for call in calls}), 'layer')}, {_counted(len(shapes), 'shape')}, {size}"
        yield f"{slot}: {_counted(len(calls), 'call')} ({spread})"
        if (others := round(sum(call.count for call in calls)) - len(calls)) > 0:
            yield f"  {_counted(others, 'more call')} counted through these, and not saved"
        if unsaved := workload.unsaved_layers(slot):
            yield f"  {_counted(unsaved, 'more layer')} not saved, and so never checked; raise --budget or --calls"
        for dtype, count in Counter(call.cast_from for call in calls if call.cast_from).items():
            yield f"  {_counted(count, 'call')} cast from {dtype} to bfloat16"
    left_out = sorted(workload.left_out, key=lambda each: -each.count)
    for each in left_out[:_MOST_REASONS]:
        yield f"Left out of {each.slot}: {_counted(each.count, 'call')}, because {each.reason}"
    if rest := left_out[_MOST_REASONS:]:
        yield f"Left out for other reasons: {_counted(sum(each.count for each in rest), 'call')}"
    yield from workload.remarks
    if not workload.calls:
        yield "No call was captured."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
