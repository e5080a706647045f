"""The messages between a check and its worker process."""

from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.ops import Case
from kernelwatch.results import CaseResult, Environment, Implementation, Profile
from kernelwatch.settings import Settings
from kernelwatch.sources import Installed
from kernelwatch.sources.python import Python


@dataclass(frozen=True)
class Job:
    """What a worker needs to know, whichever case it runs."""

    kernel: str
    profile: Profile
    settings: Settings
    sources: dict[str, Installed] = field(default_factory=dict)
    comparing: bool = False
    is_about_source: bool = False
    """The kernel's source is what is being asked about, so nothing may stand in for it."""
    python: Python | None = None
    """None is the check's own, from which a worker is forked."""
    shared: Installed | None = None
    """A package that comes before the environment's own."""
    folder: Path = field(default_factory=Path.cwd)

    @property
    def laid_over(self) -> tuple[Installed, ...]:
        """All that comes before the environment's own packages."""
        return (*self.sources.values(), *filter(None, [self.shared]))

    def call_seconds(self, on_gpu: bool) -> float:
        """How long a call may take before it is a hang. A first call on a GPU may compile for minutes."""
        return self.settings.case_timeout_seconds or (300 if on_gpu else 60)

    def search_seconds(self, on_gpu: bool) -> float:
        """The same for one of many drawn calls. What looks like a hang is then tried again with the full time."""
        return min(self.call_seconds(on_gpu), 60 if on_gpu else 10)


@dataclass(frozen=True)
class CaseRequest:
    case: Case
    timed: bool = False
    graph: bool = True
    hold: bool = False
    """Keep the case ready for `SampleRequest` instead of timing it."""
    glance: bool = False
    """Time it briefly, and do not judge its output."""
    trusted_hash: str | None = None
    """Output with this hash has passed the oracle before."""
    patience: float | None = None
    """Seconds for one call, in place of the job's."""
    save: Path | None = None
    """A folder for the call and its `repro.py`."""
    debug: bool = False
    at: str = ""
    """In a model, the layer and step of the call to save or debug."""
    search: int = 0
    """In a model, only search in so many passes for the calls to keep exact."""
    profile: bool = False
    """Only take the launch profile of a case that has passed."""
    disturbed: frozenset[str] = frozenset()
    """The settings of torch that earlier calls of the function have changed, in any process."""


@dataclass(frozen=True)
class SampleRequest:
    seconds: float


@dataclass(frozen=True)
class YardstickRequest:
    pass


@dataclass(frozen=True)
class Loaded:
    environment: Environment
    implementation: Implementation | None = None


@dataclass(frozen=True)
class InKernel:
    """Decides whose fault it is if the worker dies or stalls now."""

    inside: bool
    place: str = ""
    """In a model, the call's layer and step."""


@dataclass(frozen=True)
class Prompt:
    """A debugger has said this, and waits for a line."""

    text: str


@dataclass(frozen=True)
class Done:
    result: CaseResult
    tainted: bool = False
    """The process must not be used again."""
    disturbed: frozenset[str] = frozenset()


@dataclass(frozen=True)
class CaptureBroke:
    """Graph capture raised, which leaves CUDA in doubt: start afresh and time without a graph."""


@dataclass(frozen=True)
class Refused:
    message: str
