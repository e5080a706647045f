"""Which version or commit a kernel is at now. Where that cannot be found, the newest is tried."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.history import RunSummary
from kernelwatch.history.summaries import summary_keys
from kernelwatch.ops.registry import get_kernel
from kernelwatch.settings import Settings
from kernelwatch.sources import Source
from kernelwatch.sources.git import GitUrl, run_git
from kernelwatch.sources.upstream import Branch
from kernelwatch.store import Store
from kernelwatch.support.errors import InstallError

_RECENT_RUNS = 10


@dataclass
class CurrentBuild:
    settings: Settings
    kernel: str
    store: Store

    def version(self, package: str) -> Version | None:
        name, text = self._pinned_release() or (package, None)
        if canonicalize_name(name) != canonicalize_name(package):
            return None  # Another package's numbers say nothing of this one's.
        installed = self._installed(package)
        try:
            return Version(text or (installed.version if installed else self._last_loaded("")) or "")
        except InvalidVersion:
            return None

    def commit(self, branch: Branch) -> str | None:
        """It may be abbreviated."""
        if git := GitUrl.find(self._pinned_url):
            return git.revision if re.fullmatch(r"[0-9a-f]{7,64}", git.revision) else git.remote_commit()
        if self._pin and self._pin.kind == "folder" and not self._is_in_pods:
            with suppress(InstallError):
                head, *inside = run_git("rev-parse", "HEAD", "--show-prefix", inside=Path(self._pin.location)).split(
                    "\n"
                )
                # A copy inside the user's own repository would seem to move with each of their commits.
                return head if Path(*inside) == Path(branch.git.folder or "") else None
        if installed := branch.package and self._installed(branch.package):
            origin = json.loads(installed.read_text("direct_url.json") or "{}")
            commit: str | None = origin.get("vcs_info", {}).get("commit_id")
            return commit
        return (self._last_loaded(" commit") or "").removesuffix("-dirty") or None

    @property
    def python(self) -> str | None:
        """The check image's, which need not be Airflow's."""
        found = re.match(r"\d+\.\d+\.\d+", self._last_environment.get("python", "")) if self._is_in_pods else None
        return found[0] if found else None

    @cached_property
    def _pin(self) -> Source | None:
        text = self.settings.options(self.kernel).source
        return Source.parse(text, Path.cwd()) if text else None

    @property
    def _pinned_url(self) -> str:
        if self._pin is None:
            return ""
        return (Requirement(self._pin.location).url or "") if self._pin.kind == "requirement" else self._pin.location

    def _pinned_release(self) -> tuple[str, str | None] | None:
        with suppress(InvalidWheelFilename, InvalidVersion):
            name, version, *_ = parse_wheel_filename(unquote(urlsplit(self._pinned_url).path.rpartition("/")[2]))
            return name, str(version)
        if self._pin is None or self._pin.kind != "requirement":
            return None
        named = Requirement(self._pin.location)
        exact = (each.version for each in named.specifier if each.operator in ("==", "===") and "*" not in each.version)
        return named.name, next(exact, None)

    @property
    def _is_in_pods(self) -> bool:
        return any(target.pod for target in self.settings.targets.values() if target.runs(self.kernel))

    def _installed(self, package: str) -> metadata.Distribution | None:
        """Only if that is the build which checks load."""
        return None if self._pin or self._is_in_pods else next(iter(metadata.distributions(name=package)), None)

    def _last_loaded(self, suffix: str) -> str | None:
        found = (self._last_environment.get(module + suffix) for module in get_kernel(self.kernel).packages)
        return next(filter(None, found), None)

    @cached_property
    def _last_environment(self) -> dict[str, str]:
        """Of the latest official check."""
        for key in islice(summary_keys(self.store), _RECENT_RUNS):
            summary = read_if_sound(self.store, key, RunSummary)
            for check in summary.checks if summary and not summary.experiment else ():
                if check.kernel == self.kernel and check.environment:
                    return check.environment
        return {}
