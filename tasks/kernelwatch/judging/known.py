"""Applies the list of known failures to one case."""

from collections.abc import Iterable
from datetime import date

from kernelwatch.judging.model import CaseVerdict
from kernelwatch.plan import matches
from kernelwatch.results import Environment, Status
from kernelwatch.settings.known import KnownFailure


def build_labels(case: CaseVerdict, environment: Environment) -> list[str]:
    """The names by which an entry's `builds` may know the code that ran."""
    implementation = case.result.implementation if case.result else None
    if implementation is None:
        return []
    labels = [implementation.name]
    build = environment.builds.get(implementation.package)
    if build and not implementation.portable:
        names = (build.version, build.commit and f"commit {build.commit}", f"code {build.code_sha256}")
        labels += [f"{implementation.package} {name}" for name in names if name]
    return labels


def apply_known(case: CaseVerdict, entries: Iterable[KnownFailure], environment: Environment, today: date) -> None:
    listed = [
        entry for entry in entries if matches(case.id, entry.cases) and matches(environment.device, entry.devices)
    ]
    if not listed or case.status not in (Status.PASS, Status.FAIL, Status.SLOWER):
        return
    labels = build_labels(case, environment)
    covering = [entry for entry in listed if any(matches(label, entry.builds) for label in labels)]
    if case.status is Status.PASS:
        if covering:
            case.known, case.fixed = covering[0], True
        return
    objections = [(entry, _objection(case, entry, today)) for entry in covering]
    if excuse := next((entry for entry, objection in objections if objection is None), None):
        case.status, case.known = Status.KNOWN, excuse
    elif objections:
        case.known = objections[0][0]
        case.message = f"{objections[0][1]}: {case.message}"


def _objection(case: CaseVerdict, entry: KnownFailure, today: date) -> str | None:
    if today > entry.expires:
        return f"its known failure expired on {entry.expires}"
    if unlisted := [fault for fault in case.faults if fault not in entry.faults]:
        return f"it fails in a way that its known failure does not list ({', '.join(unlisted)})"
    if entry.max_ratio and case.worst_ratio and case.worst_ratio > entry.max_ratio:
        return f"it is beyond its known failure's max_ratio of {entry.max_ratio:g}"
    return None
