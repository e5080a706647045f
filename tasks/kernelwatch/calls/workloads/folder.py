"""Reads a folder of saved calls, from its JSON and its tensors' headers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.calls.files import (
    CALL_FILE,
    MAIN,
    TALLIES,
    TENSOR_FILE,
    CallFile,
    Form,
    Tally,
    blaming,
    read_document,
)
from kernelwatch.calls.model import (
    MOST_CALLS,
    MOST_TENSOR_BYTES,
    LeftOut,
    SavedCall,
    SavedTensor,
    UnfitError,
    Workload,
)
from kernelwatch.calls.tensor_files import DTYPES, TensorFile
from kernelwatch.sources import file_sha256
from kernelwatch.support.errors import UsageError
from kernelwatch.support.toml import require_shallow

WORKLOAD = "workload"
"""Follows the op in the id of a workload's case."""
NO_ROOM = "the budget had no room for a call of this kind, or it was deleted"
_CUT_SHORT = "A process of the capture did not end normally, so its counts may lack its last second."


def call_folders(folder: Path) -> list[Path]:
    """A name that starts with a dot is a call that was never finished, or some tool's litter."""
    return sorted(each for each in folder.iterdir() if each.is_dir() and not each.name.startswith((".", "__")))


def read_folder(folder: Path) -> Workload:
    with blaming(folder):
        folders = [folder] if (folder / CALL_FILE).exists() else call_folders(folder)
    if len(folders) > MOST_CALLS:
        raise UsageError(f"{folder} holds {len(folders)} calls, and the limit is {MOST_CALLS}")
    calls = list(map(_read_call, folders))
    tallies = [read_document(path, Tally) for path in sorted(folder.glob(TALLIES))]
    reasons: Counter[tuple[str, str]] = Counter()
    for each in (*_share_out(calls, tallies), *(each for tally in tallies for each in tally.left_out)):
        reasons[each.slot, each.reason] += each.count
    remarks = [remark for tally in tallies for remark in (*tally.remarks, *[_CUT_SHORT] * (not tally.finished))]
    layers = {(each.slot, each.layer) for tally in tallies for each in tally.counted}
    return Workload(
        name=folder.name,
        calls=calls,
        left_out=[LeftOut(slot=slot, reason=reason, count=count) for (slot, reason), count in sorted(reasons.items())],
        layers=Counter(slot for slot, _ in layers),
        remarks=sorted(set(remarks)),
    )


def _share_out(calls: Sequence[SavedCall], tallies: Sequence[Tally]) -> Iterator[LeftOut]:
    """The calls of one layer and kind count through those of them that were kept, or else through the whole kind's."""
    by_layer: dict[tuple[str, str], list[SavedCall]] = {}
    by_kind: dict[str, list[SavedCall]] = {}
    for call in calls:
        by_layer.setdefault((call.kind, call.layer), []).append(call)
        by_kind.setdefault(call.kind, []).append(call)
    shares: dict[int, float] = {}
    for each in (each for tally in tallies for each in tally.counted):
        if not (standing := by_layer.get((each.kind, each.layer)) or by_kind.get(each.kind, [])):
            yield LeftOut(slot=each.slot, reason=NO_ROOM, count=each.count)
        for call in standing:
            shares[id(call)] = shares.get(id(call), 0) + each.count / len(standing)
    for call in calls:
        call.count = max(shares.get(id(call), 1), 1)


def _read_call(folder: Path) -> SavedCall:
    path, values = folder / CALL_FILE, folder / TENSOR_FILE
    saved = read_document(path, CallFile)
    case = saved.origin.get("made_as") or saved.origin.get("case", "")
    callee, _, name = case.partition("/")
    has_values = saved.forms is None or saved.sha256 is not None
    found = _forms_in(values) if has_values else {}
    with blaming(path):
        if not (slot := saved.slot or callee.partition("@")[0]):
            raise UnfitError("it names no slot")
        if not has_values and values.exists():
            raise UnfitError(f"it has no sha256, and so does not belong with {TENSOR_FILE}")
        for each in (*saved.arguments, *saved.keywords.values()):
            require_shallow(each.value, UnfitError)
        if MAIN not in saved.calls:
            raise UnfitError(f"it has no {MAIN} call")
        tensors = {}
        for key, place in saved.calls[MAIN].items():
            form = (found if saved.forms is None else saved.forms).get(key)
            is_needed = has_values and key not in saved.written
            if form is None or (is_needed and key not in found):
                raise UnfitError(f"it names the tensor {key}, which is not saved")
            if is_needed and found[key] != form:
                raise UnfitError(f"it says that {key} is {_shown(form)}, but {TENSOR_FILE} holds {_shown(found[key])}")
            tensors[key] = SavedTensor(name=key, has_values=key in found, **dict(form), **dict(place))
    return SavedCall(
        name="",
        slot=slot,
        arguments=saved.arguments,
        keywords=saved.keywords,
        tensors=tensors,
        sha256=(saved.sha256 or file_sha256(values)) if has_values else None,
        file=str(values) if has_values else None,
        described_in=str(path),
        made_as=case if name and not name.startswith(f"{WORKLOAD}/") else None,
        layer=saved.origin.get("layer", folder.name),
        kind=saved.origin.get("kind", ""),
        cast_from=saved.origin.get("cast_from"),
    ).named(folder.name)


def _forms_in(path: Path) -> dict[str, Form]:
    with blaming(path):
        if path.stat().st_size > MOST_TENSOR_BYTES:
            raise UnfitError(f"it is larger than the limit of {MOST_TENSOR_BYTES >> 30} GiB")
    file = TensorFile(str(path))
    return {
        key.removeprefix(f"{MAIN}/"): Form(
            shape=entry.shape, dtype=DTYPES.get(entry.dtype, entry.dtype), integers=file.integers(key)
        )
        for key, entry in file.entries.items()
        if key.startswith(f"{MAIN}/")
    }


def _shown(form: Form) -> str:
    return f"{form.dtype} {form.shape}" + (f" with the values {form.integers[:8]}" if form.integers else "")
