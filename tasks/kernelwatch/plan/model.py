"""Which cases must report. Whatever is planned and missing is an error, never a pass."""

import uuid
from datetime import UTC, datetime

from pydantic import Field

from kernelwatch.results import Profile
from kernelwatch.settings import Settings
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
