"""Whether a case's faults are excused: by a listed failure, or by a base that fails alike."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from kernelwatch.calls.workloads.folder import WORKLOAD
from kernelwatch.history.cards import digest
from kernelwatch.history.flips import is_unchanged
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.summaries import KNOWN_ERROR
from kernelwatch.judging.bump import fails_alike
from kernelwatch.judging.findings import Context, Finding
from kernelwatch.ops.cases import MODEL, WARM
from kernelwatch.ops.registry import all_ops
from kernelwatch.plan import matches
from kernelwatch.results import CaseResult, Environment, Status
from kernelwatch.settings.known import KnownFailure
from kernelwatch.support.errors import UsageError
from kernelwatch.support.functions import FunctionName

ANOTHER_BUG = 10
"""An entry with no bound of its own stops covering an error that has grown this many times."""


class Excuse(NamedTuple):
    holds: bool = False
    entry: KnownFailure | None = None
    remark: str = ""
    """Why an entry does not hold, or why a case is excused with none."""
    listed: list[str] = []


class _Listing(NamedTuple):
    """One pattern of an entry that matches a case."""

    entry: KnownFailure
    pattern: str
    is_by_name: bool

    @property
    def token(self) -> str:
        """Only a new pattern or reason lists a case anew. Dates and builds get renewed as a routine."""
        return digest({self.pattern: self.entry.reason})


def build_labels(result: CaseResult, environment: Environment) -> list[str]:
    """The names by which an entry's `builds` may know the code that ran."""
    implementation = result.implementation
    if implementation is None:
        return []
    labels = [implementation.name]
    build = environment.builds.get(implementation.package)
    if build and not implementation.portable:
        names = (build.version, build.commit and f"commit {build.commit}", f"code {build.code_sha256}")
        file = FunctionName.parse(implementation.name).file  # Its module's name changes with its folder.
        owners = [Path(file).name, implementation.package] if file else [implementation.package]
        own = [f"{owner} {name}" for owner in owners for name in names if name]
        wrapped = ", ".join(f"{name} {version}" for name, version in build.imports.items())
        labels += [f"{own[0]} with {wrapped}"] * bool(wrapped) + own
    return labels


def excuse_for(case: Context, findings: Sequence[Finding], ledger: Ledger) -> Excuse:
    """With no fault to excuse, the entry is one that is no longer needed."""
    if fails_alike(case.base, case.result):
        return Excuse(True, None, "fails on the base too")
    named = _listings(case)
    tokens = [each.token for each in named if each.entry.expires and not (findings and each.is_by_name)]
    listings = [each for each in named if _is_written_for(case, each)]
    if not (listings and any(finding.fault for finding in findings)):
        steady = (each.entry for each in listings if not each.entry.intermittent)
        is_fixed = not findings and case.result.status is Status.PASS
        return Excuse(False, next(steady, None) if is_fixed else None, "", tokens)
    objections = [
        (each.entry, _objection(case, findings, each.entry) or _was_passing(case, each, ledger)) for each in listings
    ]
    entry, objection = min(objections, key=lambda pair: bool(pair[1]))
    return Excuse(not objection, entry, objection, tokens)


def _listings(case: Context) -> list[_Listing]:
    result, environment = case.result, case.environment
    entries = case.plan.known_failures
    with suppress(UsageError):  # The kernel's check has said that its file is broken.
        entries = entries + case.plan.settings.shipped_known_failures(result.id.partition(".")[0])
    if environment is None:
        return []
    ids = _ids(result, environment)
    ids += [case_id.removesuffix(WARM) for case_id in ids if result.status is Status.FAIL]  # As wrong warm as cold.
    names = {*ids, *map(glob.escape, ids)}
    return [
        _Listing(entry, pattern, pattern in names)
        for entry in entries
        for pattern in entry.cases
        if (pattern in names or glob.has_magic(pattern)) and any(fnmatchcase(case_id, pattern) for case_id in ids)
    ]


def _is_written_for(case: Context, listing: _Listing) -> bool:
    """Users name their own calls, so a glob that happens to match one was not written for it."""
    result, (entry, pattern, _) = case.result, listing
    if not (case.environment and matches(case.environment.device, entry.devices)):
        return False
    kind, labels = result.id.partition("/")[2].partition("/")[0], build_labels(result, case.environment)
    is_the_users = kind in (WORKLOAD, MODEL)
    if entry.expires:
        return (kind in pattern or not is_the_users) and any(matches(label, entry.builds) for label in labels)
    upstream = [label.partition("+")[0] for label in labels]  # A local version marks a rebuild of the same code.
    return not (is_the_users or result.data) and any(matches(label, entry.builds) for label in (*labels, *upstream))


def _was_passing(case: Context, listing: _Listing, ledger: Ledger) -> str:
    """What has passed is excused only by a person who lists it once it has failed, or names it as it begins to."""
    trail, entry = case.trail, listing.entry
    if not trail.has_passed or (entry.intermittent and (trail.was_known or _is_same_software(case, ledger))):
        return ""
    is_new = entry.expires and listing.token not in (trail.listed_before or ())
    if is_new and (listing.is_by_name or trail.answer is not Status.PASS):
        return ""
    return "it has passed here before, so only a known failure that is listed anew, with a new reason, excuses it"


def _is_same_software(case: Context, ledger: Ledger) -> bool:
    """As on its last good night."""
    good, ran = case.trail.last_good, case.result.implementation
    if not (good and case.environment and ran):
        return False
    return is_unchanged(good, ledger.environments, ran.name, case.environment.flattened())


def _ids(result: CaseResult, environment: Environment) -> list[str]:
    """An op's own function also goes by the name of the implementation that it picks on this card."""
    name, _, rest = result.id.partition("/")
    slot, architecture = all_ops().get(name), environment.facts.get("architecture", "").removeprefix("sm_")
    if not (
        slot and architecture.isdecimal() and result.implementation and result.implementation.name == slot.function
    ):
        return [result.id]
    return [
        result.id,
        *(f"{name}@{path.name}/{rest}" for path in slot.implementations if int(architecture) in path.picked_on),
    ]


def _objection(case: Context, findings: Sequence[Finding], entry: KnownFailure) -> str:
    if case.base and case.base.status is Status.PASS:
        return "the base passes, so its known failure is no excuse"
    if entry.expires and case.plan.created.date() > entry.expires:
        return f"its known failure expired on {entry.expires}"
    if unlisted := {each.fault: None for each in findings if each.fault and each.fault not in entry.faults}:
        return f"it fails in a way that its known failure does not list ({', '.join(unlisted)})"
    if entry.max_ratio and any(each.ratio and each.ratio > entry.max_ratio for each in findings):
        return f"it is beyond its known failure's max_ratio of {entry.max_ratio:g}"
    error = case.intermittent.last_error if case.intermittent else _worst_error(case.result)
    flips = case.intermittent or case.trail.flips
    earlier = _worst_error(case.base) if case.base else case.level(KNOWN_ERROR) or (flips and flips.first_error)
    is_wrong = case.intermittent or case.result.status is Status.FAIL
    if entry.max_error and error > entry.max_error:
        return f"its error of {error:.3g} is beyond its known failure's max_error of {entry.max_error:g}"
    if not entry.max_error and earlier and is_wrong and error > ANOTHER_BUG * earlier:
        return (
            f"its error grew from {earlier:.3g} to {error:.3g}, and its known failure has no max_error that allows it"
        )
    return ""


def _worst_error(result: CaseResult) -> float:
    return max((error.value for error in result.errors.values()), default=0)
