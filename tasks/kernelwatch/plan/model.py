"""Which cases must report. Whatever is planned and missing is an error, never a pass."""

import glob
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from pydantic import Field

from kernelwatch.catalog import Case
from kernelwatch.catalog.registry import get_kernel
from kernelwatch.results import Profile
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import Document, Record


class PlannedCheck(Record):
    kernel: str
    target: str
    cases: list[str]
    timed_cases: int = 0


class Bump(Record):
    """A proposed change: a kernel's source, the image, or both."""

    base: str | None = None
    head: str | None = None
    image: str | None = None


class Plan(Document):
    run: str
    created: datetime
    profile: Profile
    settings: Settings = Field(default_factory=Settings)
    settings_file: str | None = None
    case_filter: str | None = None
    complete: bool = False
    """Every enabled kernel, unfiltered: only such a run can say that all is well."""
    checks: list[PlannedCheck] = []
    bump: Bump | None = None
    problem: str | None = None
    # Fixed here, so that each check and the final verdict judge against the same past.
    history: list[str] = []
    baselines: list[str] = []

    def check(self, kernel: str, target: str) -> PlannedCheck | None:
        return next((each for each in self.checks if (each.kernel, each.target) == (kernel, target)), None)

    def command(self, kernel: str) -> list[str]:
        """What repeats one of its checks with no Airflow."""
        options = self.settings.options(kernel)
        words = ["kernelwatch", "check", kernel, "--profile", self.profile.value]
        if source := (self.bump and self.bump.head) or options.source:
            words += ["--source", source]
        if self.bump and self.bump.head and self.bump.base:
            words[1], words[-2:] = "compare", ["--base", self.bump.base, "--head", self.bump.head]
        if self.settings_file:
            words += ["--settings", self.settings_file]
        for slot, function in options.impl.items():
            words += ["--impl", f"{kernel}.{slot}={function}"]
        return words


def run_name(when: datetime, distinguisher: str) -> str:
    return f"{when.astimezone(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid5(uuid.NAMESPACE_OID, distinguisher).hex[:8]}"


def matches(case_id: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(case_id, pattern) for pattern in patterns)


def only(case_id: str) -> list[str]:
    return ["--case", glob.escape(case_id)]


def all_cases(settings: Settings, kernel: str) -> list[Case]:
    cases = list(get_kernel(kernel).cases(settings.options(kernel)))
    if repeated := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise UsageError(f"{kernel} has two cases named {repeated[0]}")
    return cases


def make_plan(
    settings: Settings,
    *,
    kernels: Sequence[str] = (),
    profile: Profile | None = None,
    case_filter: str | None = None,
    targets: Sequence[str] = (),
    bump: Bump | None = None,
) -> Plan:
    """Plan every enabled kernel on every target, unless some are named."""
    chosen = list(dict.fromkeys(kernels or settings.enabled_kernels))
    if not chosen:
        raise UsageError("the settings enable no kernel")
    patterns = [pattern.strip() for pattern in (case_filter or "*").split(",")]
    cases = {kernel: all_cases(settings, kernel) for kernel in chosen}
    ids = [case.id for listed in cases.values() for case in listed]
    for pattern in patterns:
        if not any(fnmatchcase(case_id, pattern) for case_id in ids):
            raise UsageError(
                f"no case of {', '.join(chosen)} matches {pattern!r}; a filter must match a whole id, "
                f"and `kernelwatch cases` lists them"
            )
    selected = {kernel: [case for case in listed if matches(case.id, patterns)] for kernel, listed in cases.items()}
    now = datetime.now(UTC)
    return Plan(
        run=run_name(now, uuid.uuid4().hex),
        created=now,
        profile=profile or settings.default_profile,
        settings=settings,
        case_filter=case_filter or None,
        complete=not case_filter and set(chosen) >= set(settings.enabled_kernels),
        bump=bump,
        checks=[
            PlannedCheck(
                kernel=kernel, target=target, cases=[c.id for c in listed], timed_cases=sum(c.timed for c in listed)
            )
            for target in targets or settings.targets
            for kernel, listed in selected.items()
            if listed
        ],
    )
