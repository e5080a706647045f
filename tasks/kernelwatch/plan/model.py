"""Which cases must report. Whatever is planned and missing is an error, never a pass."""

import random
import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, field_serializer

from kernelwatch.calls.model import Workload
from kernelwatch.results import Profile
from kernelwatch.results.bump import Bump
from kernelwatch.settings import Settings
from kernelwatch.settings.installation import Installation
from kernelwatch.settings.known import KnownFailure, Listed, entries_of, in_force
from kernelwatch.support.order import by_its_date
from kernelwatch.support.records import Document, Record

ALL_KERNELS = "all"
_ONLY_FOR_AIRFLOW = ("watch", "queue", "prune_older_than")


class PlannedCheck(Record):
    kernel: str
    target: str
    cases: list[str]
    timed_cases: int = 0


class Kind(StrEnum):
    """What a run asks."""

    REGULAR = "regular"
    """Is the current build right, and as fast as it was? Only such a run enters the history."""
    COMPARISON = "comparison"
    """Is a head as good as a base? The two are judged by each other, and not by the past."""
    NEW_IMAGE = "new image"
    """Would the regular checks pass in another image?"""
    HUNT = "hunt"
    """Is there any call that the current build gets wrong?"""


class Hunt(Record):
    """A search, in each op whose case `OP/hunt` is planned. The seconds are for each check."""

    seconds: float
    seed: int

    @classmethod
    def of(cls, seconds: float, seed: int | None) -> "Hunt":
        return cls(seconds=seconds, seed=random.randrange(10**6) if seed is None else seed)


class PastKeys(Record):
    """Fixed in the plan, so that each check and the final verdict judge against the same past."""

    ledger: str | None = None
    summaries: list[str] = []
    """Those that the ledger has not taken in, newest first."""
    baselines: list[str] = []
    afresh: datetime | None = None
    """What was lost up to this place has been given up."""
    warnings: list[str] = []
    any_target: bool = False
    """No target was named, so one that has the same GPU model will do."""


class RunRequest(Document):
    """What a run was asked, which its plan and its report both say."""

    run: str
    created: datetime
    place: datetime = Field(default_factory=by_its_date)
    """In the store's order: after every run that was there when this one was planned."""
    profile: Profile
    case_filter: str | None = None
    complete: bool = False
    """Every enabled kernel, unfiltered: only such a run can say that all is well."""
    bump: Bump | None = None
    hunt: Hunt | None = None
    problem: str | None = None
    """Why it could not be planned."""

    @property
    def kind(self) -> Kind:
        if self.bump is None:
            return Kind.HUNT if self.hunt else Kind.REGULAR
        return Kind.COMPARISON if self.bump.head or self.bump.head_python else Kind.NEW_IMAGE

    @property
    def is_mistaken(self) -> bool:
        """Someone asked for a part of a night that could not be planned, as with a typo in a filter. It is no night."""
        return bool(self.problem) and not self.complete


class Plan(RunRequest):
    format_version: Literal[1] = 1
    """A check image of any release can run a plan, so it only ever gains fields that a check may ignore."""
    settings: Settings = Field(default_factory=Settings)
    settings_file: str | None = None
    installation: Installation | None = None
    checks: list[PlannedCheck] = []
    workloads: dict[str, Workload] = {}
    """As they were when the run was planned, by the names that the settings give them."""
    past: PastKeys | None = None
    marked: list[Listed] = []
    """The store's known failures, as they were when the run was planned."""

    @field_serializer("settings")
    def _only_what_was_set(self, settings: Settings) -> dict[str, Any]:
        """No check needs these keys, and an older image would refuse them."""
        written = settings.as_written()
        for table in (written, *written.get("kernels", {}).values(), *written.get("targets", {}).values()):
            for key in _ONLY_FOR_AIRFLOW:
                table.pop(key, None)
        return written

    @property
    def known_failures(self) -> list[KnownFailure]:
        """Without the shipped ones."""
        own = self.settings.known_failures
        return entries_of(in_force(own, self.marked)) if self.marked else own

    @property
    def can_tell_what_is_new(self) -> bool:
        return self.past is not None or self.kind is not Kind.REGULAR

    @property
    def proposed(self) -> Bump:
        """Empty for a regular run."""
        return self.bump or Bump()

    def source(self, kernel: str) -> str | None:
        """The build under test. None is the installed one."""
        return (None if self.proposed.is_shared else self.proposed.head) or self.settings.options(kernel).source

    def outdated_by(self, settings: Settings, kernel: str) -> list[str]:
        """A task that is cleared runs the plan again, whatever the settings say by then."""
        then, now = (each.kernels.get(kernel, {}) for each in (self.settings, settings))
        return [
            f"This run tests {kernel} with the {key} that it was planned with, {then.get(key) or 'the default'}. "
            f"The settings now name {now.get(key) or 'the default'}; trigger a new run to test that."
            for key in ("source", "impl")
            if then.get(key) != now.get(key)
        ]

    def check(self, kernel: str, target: str) -> PlannedCheck | None:
        return next((each for each in self.checks if (each.kernel, each.target) == (kernel, target)), None)

    def command(self, kernel: str) -> list[str]:
        """What repeats one of its checks with no Airflow."""
        options, bump = self.settings.options(kernel), self.proposed
        if self.kind is Kind.COMPARISON:
            verb, flags = "compare", {"--base": bump.base, "--head": bump.head}
            flags |= {"--base-python": bump.base_python, "--head-python": bump.head_python}
        else:
            verb, flags = "check", {"--source": options.source}
        words = ["kernelwatch", verb, ALL_KERNELS if bump.is_shared else kernel, "--profile", self.profile.value]
        for flag, value in (flags | {"--settings": self.settings_file}).items():
            words += [flag, value] if value else []
        for slot, function in options.impl.items():
            words += ["--impl", f"{kernel}.{slot}={function}"]
        for override in (each for each in self.settings.overrides if each.flag in ("--workload", "--model", "--set")):
            words += [override.flag, override.value or ""]
        return words + [each.flag for each in self.settings.overrides if each.flag == "--no-known-failures"]


def started_at(run: str) -> datetime | None:
    """To the second, from a run's name."""
    try:
        return datetime.strptime(run.partition("-")[0], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return None


def run_name(when: datetime, distinguisher: str) -> str:
    return f"{when.astimezone(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid5(uuid.NAMESPACE_OID, distinguisher).hex[:8]}"
