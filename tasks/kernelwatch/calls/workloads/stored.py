"""Workloads in the store, under the hashes of their contents."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from kernelwatch.calls.files import blaming
from kernelwatch.calls.model import UnfitError, Workload
from kernelwatch.settings.workloads import STORE_PREFIX
from kernelwatch.sources import file_sha256
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError
from kernelwatch.support.privacy import is_public

_MOST_OBJECT_BYTES = 5 * 2**30  # S3's limit for one write.
_CHANGED = "its contents are not those that were saved: the SHA-256 differs"


def _values_key(sha256: str) -> str:
    return f"workloads/tensors/{sha256}.safetensors"


def push(workload: Workload, store: Store) -> str:
    """Returns its name for the settings. The list of calls goes last, so that a name always has its values."""
    files = {call.sha256: Path(call.file) for call in workload.calls if call.file and call.sha256}
    for path in (path for path in files.values() if path.stat().st_size > _MOST_OBJECT_BYTES):
        raise UsageError(f"cannot store {path}: it is larger than the limit of {_MOST_OBJECT_BYTES >> 30} GiB")
    for sha256, path in files.items():
        with blaming(path):
            put = store.put if is_public(path) else store.put_private
            put(_values_key(sha256), _verified(path.read_bytes(), sha256))
    placeless = [call.model_copy(update={"file": None, "described_in": ""}) for call in workload.calls]
    key = f"workloads/{workload.digest}"
    store.write(f"{key}/workload.json", workload.model_copy(update={"calls": placeless}))
    return STORE_PREFIX + key


def read_stored(name: str, store: Store) -> Workload:
    key = f"{name.removeprefix(STORE_PREFIX)}/workload.json"
    with blaming(place := store.locate(key)):
        if (workload := store.read(key, Workload)) is None:
            raise UnfitError("there is no such workload; `kernelwatch workload push` stores one")
        if not name.endswith(workload.digest):
            raise UnfitError("its contents are not those that its name promises")
    for call in workload.calls:
        call.file = call.sha256 and STORE_PREFIX + _values_key(call.sha256)
        call.described_in = f"{place}, call {call.name}"
    return workload


def require_unchanged(path: str, sha256: str) -> None:
    with blaming(path):
        if file_sha256(Path(path)) != sha256:
            raise UnfitError(_CHANGED)


def verified_file(file: str, sha256: str, scratch: Path, open_store: Callable[[], Store]) -> str:
    """A path on this machine that holds the very values which were planned."""
    if not file.startswith(STORE_PREFIX):
        require_unchanged(file, sha256)
        return file
    store, key = open_store(), file.removeprefix(STORE_PREFIX)
    with blaming(store.locate(key)):
        if (data := store.get_uploaded(key)) is None:
            raise UnfitError("it is gone")
        (path := scratch / Path(key).name).write_bytes(_verified(data, sha256))
    return str(path)


def _verified(data: bytes, sha256: str) -> bytes:
    if hashlib.sha256(data).hexdigest() != sha256:
        raise UnfitError(_CHANGED)
    return data
