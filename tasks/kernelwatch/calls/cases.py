"""From workloads to cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelwatch.calls.binding import spec_of_call
from kernelwatch.calls.files import MAIN, blaming
from kernelwatch.calls.model import MOST_TENSOR_BYTES, SavedCall, SavedTensor, UnfitError, Workload
from kernelwatch.calls.workloads.folder import WORKLOAD
from kernelwatch.calls.workloads.reading import read_workload
from kernelwatch.ops import Case, Layout, Mode, Op
from kernelwatch.ops.cases import Given, Saved
from kernelwatch.ops.contract import Contract
from kernelwatch.ops.parts import Strides
from kernelwatch.ops.registry import all_ops
from kernelwatch.results import CallShare, WorkloadShares
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError, unknown

_ALIGNMENT_BYTES = 16
_MERGED_CLASS = "option/"
"""Such a case was a plain call, and so its failure is read as a captured one."""


def read_workloads(settings: Settings, store: Store | None = None) -> dict[str, Workload]:
    """By the names that the settings give them. Two names for the same content count once."""
    found: dict[str, tuple[str, Workload]] = {}
    for name in dict.fromkeys(settings.workloads):
        workload = read_workload(name, lambda: store or settings.open_store())
        if not workload.calls:
            raise UsageError(f"cannot use the workload {name}: it holds no call")
        for call in workload.calls:  # Of every kernel, or a call under the wrong op would drop out unseen.
            with blaming(call.described_in):
                if call.slot not in all_ops():
                    raise UnfitError(unknown("op", call.slot, all_ops()))
                if call.made_as is None:
                    captured_case(call)
        found.setdefault(workload.digest, (name, workload))
    _tell_apart([call for _, workload in found.values() for call in workload.calls])
    return dict(found.values())


def _tell_apart(calls: Sequence[SavedCall]) -> None:
    """A name that is alone stays, since histories and known failures hang on it."""
    spellings = defaultdict(set)
    for call in calls:
        spellings[call.slot, call.name].add(call.spare_name)
    for call in calls:
        if call.spare_name and len(spellings[call.slot, call.name]) > 1:
            call.name = call.spare_name


def calls_of(workloads: Iterable[Workload], kernel: str) -> list[SavedCall]:
    """A call that two workloads share is made once."""
    calls: dict[tuple[str, str], SavedCall] = {}
    for call in (call for each in workloads for call in each.calls if call.slot.partition(".")[0] == kernel):
        first = calls.setdefault((call.slot, call.name), call)
        if first is not call and first.digest != call.digest:
            raise UsageError(f"{first.described_in} and {call.described_in} differ, but have one name; rename one")
    return list(calls.values())


def case_name(call: SavedCall) -> str:
    return f"{WORKLOAD}/{call.name}"


def shares_of(workloads: Iterable[Workload], kernel: str) -> Iterator[WorkloadShares]:
    for workload in workloads:
        for slot in dict.fromkeys(call.slot for call in calls_of([workload], kernel)):
            yield WorkloadShares(
                workload=workload.name,
                slot=slot,
                calls={
                    case_name(call): CallShare(call.layer, call.count) for call in workload.calls if call.slot == slot
                },
                left_out=sum(each.count for each in workload.left_out if each.slot == slot),
                unsaved_layers=workload.unsaved_layers(slot),
                remarks=workload.remarks,
            )


def saved_case(call: SavedCall, case_with_id: Callable[[str], Case | None]) -> Case:
    with blaming(call.described_in):
        failed = call.made_as and case_with_id(call.made_as)
        if call.made_as is None or (not failed and call.made_as.partition("/")[2].startswith(_MERGED_CLASS)):
            return captured_case(call)
        if not failed or failed.slot != call.slot:
            raise UnfitError(f"it was saved from {call.made_as}, which is no case of {call.slot} in these settings")
    given = _given(all_ops()[call.slot], call, call.tensors)
    return replace(failed, name=case_name(call), saved=Saved(call.digest, {}, call.made_as), given=given)


def captured_case(call: SavedCall) -> Case:
    """Raises `UnfitError`."""
    if not (op := all_ops()[call.slot]).tensors:
        raise UnfitError(f"{call.slot} takes no workloads")
    plain, tensors = _by_parameter(op, call)
    if sum(tensor.nbytes for tensor in tensors.values()) > MOST_TENSOR_BYTES:
        raise UnfitError(f"its tensors are larger than the limit of {MOST_TENSOR_BYTES >> 30} GiB")
    spec = spec_of_call(op, plain, tensors)
    strides = {name: (tensor.strides, tensor.offset) for name, tensor in tensors.items() if tensor.strides}
    return replace(
        Contract(op, seed=int(call.digest[:8], 16)).base,
        name=case_name(call),
        spec=spec,
        layout=Layout.SAVED,
        mode=Mode.REPEAT,
        timed=True,
        needs_gpu=op.needs_gpu(spec),
        promised=spec.is_promised and all(_is_promised(op.tensors[name].strides, x) for name, x in tensors.items()),
        limits_from_input=True,
        own_inputs=call.sha256 is not None,
        saved=Saved(call.digest, strides),
        given=_given(op, call, tensors),
    )


def _given(op: Op, call: SavedCall, tensors: Mapping[str, SavedTensor]) -> Given | None:
    inputs = (name for name, each in op.tensors.items() if name in tensors and not each.written)
    keys = {name: f"{MAIN}/{tensors[name].name}" for name in inputs if tensors[name].has_values}
    return Given(call.file, keys, call.sha256) if call.file else None


def _is_promised(strides: str, tensor: SavedTensor) -> bool:
    is_aligned = not tensor.shape or tensor.offset * tensor.element_size % _ALIGNMENT_BYTES == 0
    if strides == Strides.CONTIGUOUS:
        return is_aligned and tensor.is_contiguous
    return is_aligned and (strides == Strides.ANY or tensor.has_contiguous_rows)


def _by_parameter(op: Op, call: SavedCall) -> tuple[dict[str, Any], dict[str, SavedTensor]]:
    """The plain values and the tensors."""
    if len(call.arguments) > len(op.arguments):
        raise UnfitError(f"it has {len(call.arguments)} positional arguments, and {op.name} takes {len(op.arguments)}")
    plain, tensors = {}, {}
    for name, each in (dict(zip(op.arguments, call.arguments, strict=False)) | call.keywords).items():
        if name not in op.parameters:
            if name not in op.capturing.ignored:
                raise UnfitError(f"{op.name} has no argument {name}")
        elif each.tensor and each.tensor not in call.tensors:
            raise UnfitError(f"it names the tensor {each.tensor}, which is not saved")
        elif name in op.values:
            if each.tensor:
                raise UnfitError(f"{name} is a tensor, and should be a plain value")
            plain[name] = each.value
        elif each.tensor:
            tensors[name] = call.tensors[each.tensor]
        elif isinstance(each.value, list) and op.tensors[name].fixed:  # Indices, in a list of shapes.
            tensors[name] = SavedTensor.model_validate(
                {"name": name, "shape": [len(each.value)], "integers": each.value}
            )
        elif each.value is not None:
            raise UnfitError(f"{name} should be a tensor")
    return plain, tensors
