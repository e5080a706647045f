"""The settings and their defaults."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from croniter import croniter
from pydantic import AfterValidator, Field, ValidationInfo, model_validator
from pydantic.json_schema import SkipJsonSchema

from kernelwatch.ops import KernelOptions, NamedImplementation
from kernelwatch.ops.registry import add_folder, all_kernels, all_ops, get_kernel, is_from_folder
from kernelwatch.results import Override, Profile
from kernelwatch.settings.known import KnownFailure, OwnKnownFailure, shipped_known_failures
from kernelwatch.settings.models import ModelTable
from kernelwatch.settings.targets import Target
from kernelwatch.settings.workloads import WorkloadText
from kernelwatch.store import Store, open_store
from kernelwatch.support.durations import age_to_prune
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.functions import absolute_function
from kernelwatch.support.records import Name, Section, SettingsPath, is_stored, settings_folder
from kernelwatch.support.redaction import treat_as_secret

_MEMORY_SLACK_BYTES = 64 * 1024


def _absolute_store(uri: str, folder: Path) -> str:
    if not uri.strip() or ("://" in uri and not re.match(r"s3://[\w.-]+(/|$)", uri)):
        raise ValueError("name a folder or s3://bucket/prefix, with no credentials in it")
    return uri if "://" in uri else str(folder / Path(uri).expanduser())


def _valid_schedule(text: str, info: ValidationInfo) -> str:
    """By the library that Airflow schedules with. `strict` refuses a date that never comes.

    A sixth field is refused too: people write seconds first, and croniter reads them last.
    """
    if text and not is_stored(info) and not (len(text.split()) <= 5 and croniter.is_valid(text, strict=True)):
        raise ValueError(f'{text!r} is not a cron expression such as "0 2 * * *"; "" runs it by hand only')
    return text


def _valid_age(text: str) -> str:
    try:
        age_to_prune(text, "the age")
    except UsageError as error:
        raise ValueError(str(error)) from error
    return text


Schedule = Annotated[str, AfterValidator(_valid_schedule)]
StoreUri = Annotated[str, AfterValidator(lambda uri, info: _absolute_store(uri, settings_folder(info)))]


class TimingSettings(Section):
    precision: float = Field(default=0.002, gt=0, lt=1)
    max_seconds: float = Field(default=0.5, gt=0)
    warm: bool = False


class SlowdownSettings(Section):
    min_slowdown: float = Field(default=0.02, gt=0)
    min_memory_growth: float = Field(default=0.05, gt=0)
    max_error_growth: float = Field(default=1.25, gt=1)
    false_alarm_rate: float = Field(default=0.01, gt=0, lt=1)
    too_noisy: float = Field(default=0.10, gt=0)
    history_nights: int = Field(default=90, ge=5, le=400)
    judge_cpu: bool = False

    def peak_limit(self, peak_bytes: float) -> float:
        return peak_bytes * (1 + self.min_memory_growth) + _MEMORY_SLACK_BYTES


class BumpSettings(Section):
    allowed_sources: list[str] = []
    allowed_images: list[str] = []
    min_slowdown: float = Field(default=0.005, gt=0)
    min_rounds: int = Field(default=4, ge=3)
    max_rounds: int = Field(default=14, ge=3, le=50)
    search_seconds: float = Field(default=20, ge=0)

    @model_validator(mode="after")
    def _rounds_in_order(self) -> Self:
        if self.max_rounds < self.min_rounds:
            raise ValueError("max_rounds is below min_rounds")
        return self


class HuntSettings(Section):
    schedule: Schedule | None = None
    seconds: int = Field(default=600, gt=0)


class WatchSettings(Section):
    schedule: Schedule | None = None


class SkipRule(Section):
    cases: list[str] = Field(min_length=1)
    reason: str = Field(min_length=1)


def _secret_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("give the name of the environment variable that holds the URL, with no $, and not the URL")
    treat_as_secret(name)
    return name


class Alert(Section):
    kind: Literal["slack", "email", "webhook"]
    conn_id: str | SkipJsonSchema[None] = None  # TOML has no null, so to a settings file it is still only text.
    url_env: Annotated[str, AfterValidator(_secret_variable)] | None = None
    to: list[str] = []

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if (self.conn_id is None) == (self.url_env is None):
            raise ValueError("give either url_env or conn_id")
        if self.kind == "email" and not (self.to and self.conn_id):
            raise ValueError("an email alert needs `to` and `conn_id`")
        return self

    @property
    def channel(self) -> str:
        """Its name in the store."""
        way = f"${self.url_env}" if self.conn_id is None else self.conn_id
        return f"{self.kind}-{hashlib.sha256(way.encode()).hexdigest()[:12]}"

    def __str__(self) -> str:
        return f"the {self.kind} channel " + (
            f"in ${self.url_env}" if self.url_env else f"of connection {self.conn_id}"
        )


class Settings(Section):
    profile: Profile | None = None
    store: StoreUri = Field(".kernelwatch/store", validate_default=True)
    store_endpoint_url: str | None = Field(default=None, pattern=r"^https?://[^@\s]+$")
    store_conn_id: str | None = None
    prune_older_than: Annotated[str, AfterValidator(_valid_age)] | None = None
    airflow_home: SettingsPath = Field(".kernelwatch/airflow", validate_default=True)
    schedule: Schedule = "0 2 * * *"
    case_timeout_seconds: float | None = Field(default=None, gt=0)
    workers: int | None = Field(default=None, gt=0)
    drift_is_red: bool = False
    use_shipped_known_failures: bool = True
    workloads: list[WorkloadText] = []
    models: list[ModelTable] = []
    show_pictures: bool = False
    timing: TimingSettings = TimingSettings()
    slowdown: SlowdownSettings = SlowdownSettings()
    bump: BumpSettings = BumpSettings()
    hunt: HuntSettings = HuntSettings()
    watch: WatchSettings = WatchSettings()
    kernels: dict[str, dict[str, Any]] = {}
    targets: dict[Name, Target] = Field(default={"local": Target()}, min_length=1)
    known_failures: list[OwnKnownFailure] = []
    skip: list[SkipRule] = []
    alerts: list[Alert] = []
    overrides: SkipJsonSchema[list[Override]] = []
    """How a caller departed from the file. No file can set this."""

    @property
    def uses_pods(self) -> bool:
        return any(target.pod for target in self.targets.values())

    @property
    def hunt_schedule(self) -> str:
        """Weekly, unless the nightly too runs by hand only."""
        return (self.schedule and "0 6 * * 0") if self.hunt.schedule is None else self.hunt.schedule

    @property
    def watch_schedule(self) -> str:
        """Daily, unless nothing is watched or the nightly too runs by hand only."""
        if not self.watched_kernels:
            return ""
        return (self.schedule and "0 4 * * *") if self.watch.schedule is None else self.watch.schedule

    @property
    def watched_kernels(self) -> list[str]:
        return [name for name in self.enabled_kernels if self.options(name).watch]

    @property
    def default_profile(self) -> Profile:
        return self.profile or (Profile.NIGHTLY if self.uses_pods else Profile.QUICK)

    @property
    def enabled_kernels(self) -> list[str]:
        return [name for name in self.known_kernels if self.options(name).enabled]

    @property
    def known_kernels(self) -> list[str]:
        return [name for name in all_kernels() if not is_from_folder(name) or self.kernels.get(name, {}).get("folder")]

    def load_folders(self) -> None:
        """Import the kernels that are folders. Reading a stored plan never does, since that would run code."""
        for name, table in self.kernels.items():
            if table.get("folder"):
                try:
                    add_folder(name, Path(table["folder"]))
                except UsageError as error:
                    raise UsageError(f"kernels.{name}.folder: {error}") from error

    def shipped_known_failures(self, kernel: str | None = None) -> list[KnownFailure]:
        """What a kernel ships excuses no other kernel."""
        return shipped_known_failures(kernel) if self.use_shipped_known_failures else []

    def options(self, kernel: str) -> KernelOptions:
        options: KernelOptions = get_kernel(kernel).options.model_validate(self.kernels.get(kernel, {}))
        return options

    def function(self, slot: str) -> str | None:
        """That of an op or `OP@NAME`. None if it has none, or if this installation does not know the op."""
        if "@" in slot:
            return named.function if (named := self.named_implementation(slot)) else None
        kernel, _, name = slot.partition(".")
        plugged: str | None = self.kernels.get(kernel, {}).get("impl", {}).get(name)
        return plugged or (all_ops()[slot].function if slot in all_ops() else None)

    def is_kernelwatchs_own(self, slot: str) -> bool:
        """Whether our own function fills it, and so no build does."""
        return (self.function(slot) or "").startswith("kernelwatch.")

    def named_implementation(self, callee: str) -> NamedImplementation | None:
        slot, _, name = callee.partition("@")
        if not name or slot not in all_ops():
            return None
        return self.options(slot.partition(".")[0]).implementations_of(all_ops()[slot]).get(name)

    def named_function(self, slot: str) -> str | None:
        """What the file names for an op, whatever a caller has named."""
        return next((each.named for each in self.overrides if each.of == slot), self.function(slot))

    def noting(self, *overrides: Override) -> Self:
        """One that changes nothing makes no experiment."""
        noted = list(self.overrides)
        for each in overrides:
            if each not in noted and (not each.value or each.value != each.named):
                noted.append(each)
        return self if noted == self.overrides else self.model_copy(update={"overrides": noted})

    def as_written(self) -> dict[str, Any]:
        """Without the defaults, so that a kernelwatch which lacks an unused setting can read them."""
        return {"store": self.store, "airflow_home": self.airflow_home} | self.model_dump(
            mode="json", exclude_unset=True
        )

    def open_store(self) -> Store:
        return open_store(self.store, self.store_endpoint_url)

    def with_store(self, uri: str) -> Self:
        try:
            return self.model_copy(update={"store": _absolute_store(uri, Path.cwd())})
        except ValueError as error:
            raise UsageError(f"store: {error}") from error

    def with_options(self, kernel: str, **changes: Any) -> Self:
        tables = self.kernels | {kernel: self.kernels.get(kernel, {}) | changes}
        return self.model_copy(update={"kernels": tables})

    def with_impl(self, slot: str, function: str) -> Self:
        owners = {each.name: kernel.name for kernel in all_kernels().values() for each in kernel.ops}
        if slot not in owners:
            raise UsageError(unknown("op", slot, owners))
        try:
            function = absolute_function(function, Path.cwd())
        except ValueError as error:
            raise UsageError(f"{slot}: {error}") from error
        plugged = self.options(owners[slot]).impl | {slot.partition(".")[2]: function}
        return self.with_options(owners[slot], impl=plugged)
