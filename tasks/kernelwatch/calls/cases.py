"""From workloads to cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from kernelwatch.calls.files import MAIN, blaming, first_problem
from kernelwatch.calls.model import MOST_TENSOR_BYTES, Argument, Call, UnfitError, Workload
from kernelwatch.calls.workloads.folder import WORKLOAD
from kernelwatch.calls.workloads.reading import read_workload
from kernelwatch.ops import Case, Layout, Mode
from kernelwatch.ops.cases import Saved
from kernelwatch.ops.registry import all_slots
from kernelwatch.results import CallShare, WorkloadShares
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError, unknown

_ALIGNMENT_BYTES = 16


def read_workloads(settings: Settings, store: Store | None = None) -> dict[str, Workload]:
    """By the names that the settings give them. Two names for the same content count once."""
    found: dict[str, tuple[str, Workload]] = {}
    for name in dict.fromkeys(settings.workloads):
        workload = read_workload(name, lambda: store or settings.open_store())
        if not workload.calls:
            raise UsageError(f"cannot use the workload {name}: it holds no call")
        for call in workload.calls:  # Of every kernel, or a call under the wrong slot would drop out unseen.
            with blaming(call.described_in):
                if call.slot not in all_slots():
                    raise UnfitError(unknown("slot", call.slot, all_slots()))
                if call.made_as is None:
                    captured_case(call)
        found.setdefault(workload.digest, (name, workload))
    _tell_apart([call for _, workload in found.values() for call in workload.calls])
    return dict(found.values())


def _tell_apart(calls: Sequence[Call]) -> None:
    """A name that is alone stays, since histories and known failures hang on it."""
    spellings = defaultdict(set)
    for call in calls:
        spellings[call.slot, call.name].add(call.spare_name)
    for call in calls:
        if call.spare_name and len(spellings[call.slot, call.name]) > 1:
            call.name = call.spare_name


def calls_of(workloads: Iterable[Workload], kernel: str) -> list[Call]:
    """A call that two workloads share is made once."""
    calls: dict[tuple[str, str], Call] = {}
    for call in (call for each in workloads for call in each.calls if call.slot.partition(".")[0] == kernel):
        first = calls.setdefault((call.slot, call.name), call)
        if first is not call and first.digest != call.digest:
            raise UsageError(f"{first.described_in} and {call.described_in} differ, but have one name; rename one")
    return list(calls.values())


def case_name(call: Call) -> str:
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


def saved_case(call: Call, case_with_id: Callable[[str], Case | None]) -> Case:
    with blaming(call.described_in):
        if call.made_as is None:
            return captured_case(call)
        if (failed := case_with_id(call.made_as)) is None or failed.slot != call.slot:
            raise UnfitError(f"it was saved from {call.made_as}, which is no case of {call.slot} in these settings")
    keys = {name: f"{MAIN}/{name}" for name in call.tensors}
    return replace(
        failed, name=case_name(call), saved=Saved(call.digest, call.file, call.sha256, keys, {}, call.made_as)
    )


def captured_case(call: Call) -> Case:
    """Raises `UnfitError`."""
    if (calls := all_slots()[call.slot].calls) is None:
        raise UnfitError(f"{call.slot} takes no workloads")
    named = _by_parameter(call, calls.positional)
    for name in named.keys() - calls.parameters.keys() - set(calls.variant_keywords):
        raise UnfitError(f"{call.slot} has no argument {name}")
    tensors = {name: call.tensors[each.tensor] for name, each in named.items() if each.tensor}
    if sum(tensor.nbytes for tensor in tensors.values()) > MOST_TENSOR_BYTES:
        raise UnfitError(f"its tensors are larger than the limit of {MOST_TENSOR_BYTES >> 30} GiB")
    try:
        case = calls.validated(
            **{key: tensors.get(key, named[key].value) for key in named.keys() & calls.parameters.keys()}
        )
    except ValidationError as error:
        raise UnfitError(first_problem(error)) from error
    keys = {name: f"{MAIN}/{tensor.name}" for name, tensor in tensors.items() if tensor.has_values}
    strides = {name: (tensor.strides, tensor.offset) for name, tensor in tensors.items() if tensor.strides}
    is_aligned = all(each.offset * each.element_size % _ALIGNMENT_BYTES == 0 for each in tensors.values() if each.shape)
    return replace(
        case,
        name=case_name(call),
        seed=int(call.digest[:8], 16),
        layout=Layout.SAVED,
        mode=Mode.REPEAT,
        timed=True,
        promised=case.promised and is_aligned,
        limits_from_input=True,
        own_inputs=call.sha256 is not None,
        saved=Saved(call.digest, call.file, call.sha256, keys, strides),
    )


def _by_parameter(call: Call, positional: list[str]) -> Mapping[str, Argument]:
    if len(call.arguments) > len(positional):
        raise UnfitError(f"it has {len(call.arguments)} positional arguments, and {call.slot} takes {len(positional)}")
    named = dict(zip(positional, call.arguments, strict=False)) | call.keywords
    for missing in {each.tensor for each in named.values() if each.tensor} - call.tensors.keys():
        raise UnfitError(f"it names the tensor {missing}, which is not saved")
    return named
