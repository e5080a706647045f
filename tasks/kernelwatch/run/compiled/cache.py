"""Restores and saves one check's compile cache. Whatever goes wrong here only makes the check compile."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from kernelwatch.ops.registry import get_kernel
from kernelwatch.plan import Kind, Plan, PlannedCheck
from kernelwatch.plan.messages import Job
from kernelwatch.results import Build, Environment
from kernelwatch.run.compiled.archive import Archive, Manifest, Package, files_in, pack
from kernelwatch.run.compiled.toolchain import OBJECTS, remember_objects, toolchain_key, unclaimed_folders
from kernelwatch.sources import code_sha256
from kernelwatch.store import Store
from kernelwatch.support.errors import CorruptError
from kernelwatch.support.order import newest_first
from kernelwatch.support.redaction import redact

_ARCHIVE_NAME = re.compile(r"\d{16}_[0-9a-f]{64}\.zip")


def uses_compile_cache(plan: Plan, planned: PlannedCheck) -> bool:
    """A bump, a hunt or an experiment runs other code than the nightly, so it neither reads nor writes."""
    pod = plan.settings.targets[planned.target].pod
    return bool(pod and pod.compile_cache and plan.kind is Kind.REGULAR and not plan.settings.overrides)


class CompileCache:
    def __init__(self, store: Store, target: str, output: Callable[[str], None]) -> None:
        self._store, self._target, self._output = store, target, output
        self._key: str | None = None
        self._folders: dict[str, Path] = {}
        self._sources: dict[str, Path] = {}
        self._restored: set[str] = set()

    def restore(self, job: Job) -> None:
        """Before the first worker starts."""
        with self._only_saying("not restored"):
            self._folders, self._sources = unclaimed_folders(), {s.source: s.folder for s in job.sources.values()}
            if self._folders:
                toolchain = toolchain_key(job.settings, [job.kernel, *get_kernel(job.kernel).peers], self._folders)
                self._key = f"compiled/{self._target}/{job.kernel}/{toolchain}"
                self._say(self._unpack_newest(self._key))
        if self._key and OBJECTS in self._folders:
            with self._only_saying("extensions are not kept"):
                remember_objects(self._folders[OBJECTS])

    def save(self, environment: Environment) -> None:
        """Only after a green check, so that what is kept has given right answers at the usual speed."""
        if self._key is None:
            return
        with self._only_saying("not saved"):
            if (files := files_in(self._folders)).keys() - self._restored:
                packages = {name: self._package(each) for name, each in environment.builds.items()}
                data = pack(Manifest(packages=packages), files)
                key = f"{self._key}/{newest_first(datetime.now(UTC))}_{hashlib.sha256(data).hexdigest()}.zip"
                self._store.put(key, data)
                self._say(f"saved {len(data) / 1e6:.1f} MB as {key}")

    def _unpack_newest(self, folder: str) -> str:
        """Says what happened."""
        newest = next(self._store.matching(folder, _ARCHIVE_NAME, expected=4), None)
        if newest is None:
            return "none yet for this image, card and settings"
        archive = self._read(f"{folder}/{newest}")
        if changed := [name for name, each in archive.manifest.packages.items() if not self._is_unchanged(each)]:
            return f"not restored, since {' and '.join(changed)} changed"
        archive.unpack(self._folders)
        self._restored = set(files_in(self._folders))
        return f"restored {len(self._restored)} files of {folder}/{newest}"

    def _read(self, key: str) -> Archive:
        data = self._store.get(key)
        if data is None or not key.endswith(f"_{hashlib.sha256(data).hexdigest()}.zip"):
            raise CorruptError(f"{self._store.locate(key)} fails its checksum")
        return Archive(data, self._store.locate(key))

    def _package(self, build: Build) -> Package:
        """A source is installed in another folder each night."""
        path = Path(build.path).relative_to(self._sources[build.source]) if build.source else build.path
        return Package(source=build.source, path=str(path), code_sha256=build.code_sha256)

    def _is_unchanged(self, package: Package) -> bool:
        folder = self._sources.get(package.source) if package.source else Path()
        return bool(folder and (root := folder / package.path).exists() and code_sha256(root) == package.code_sha256)

    def _say(self, text: str) -> None:
        self._output(redact(f"compile cache: {text}"))

    @contextmanager
    def _only_saying(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say(f"{outcome} ({error})")
