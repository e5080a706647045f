"""Sets the implementations side by side on each workload, with one figure each for the whole model."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelwatch.calls.workloads.folder import WORKLOAD
from kernelwatch.judging.model import CaseVerdict, CheckVerdict, SideBySide, Variant, worst
from kernelwatch.ops.cases import WARM
from kernelwatch.results import CallShare, Cause, Problem, Status, WorkloadShares
from kernelwatch.settings import Settings

Figures = Mapping[str, float | None]
"""By the name of a call's case."""


def is_of_a_workload(case_id: str) -> bool:
    return case_id.split("/")[1:2] == [WORKLOAD]


def side_by_side(workloads: Iterable[WorkloadShares], cases: Sequence[CaseVerdict]) -> Iterator[SideBySide]:
    by_callee: dict[str, dict[str, CaseVerdict]] = defaultdict(dict)
    for case in cases:
        callee, _, name = case.id.partition("/")
        by_callee[callee][name] = case
    for shares in workloads:
        callees = {
            callee: named
            for callee, named in by_callee.items()
            if callee.partition("@")[0] == shares.slot and not named.keys().isdisjoint(shares.calls)
        }
        calls = {name: each for name, each in shares.calls.items() if any(name in named for named in callees.values())}
        if calls:
            planned, whole = (sum(each.occurrences for each in some.values()) for some in (calls, shares.calls))
            yield SideBySide(
                workload=shares.workload,
                slot=shares.slot,
                calls=len(calls),
                occurrences=planned,
                coverage=planned / (whole + shares.left_out),
                variants=[
                    *(_implementation(*pair, calls) for pair in callees.items()),
                    *_peers(callees.values(), calls),
                ],
            )


def untested(check: CheckVerdict, settings: Settings) -> tuple[Problem | None, list[str]]:
    """A green must not rest on calls that were refused or left out. It says nothing if that is all of them."""
    tables = check.workloads
    is_refused = any(case.result.is_declined for case in check.cases if case.result and is_of_a_workload(case.id))

    def is_chosen(variant: Variant) -> bool:
        named = settings.named_implementation(variant.name)
        return variant.status is not None and not (named and named.is_shipped)

    warnings = [
        f"Not tested: {table.calls - variant.answered} of the {table.calls} calls of {variant.name} "
        f"in {table.workload} ({variant.why_not})."
        for table in tables
        for variant in table.variants
        if is_chosen(variant) and variant.why_not
    ]
    is_in_vain = tables and not any(
        variant.answered for table in tables for variant in table.variants if variant.status
    )
    if is_in_vain and (is_refused or any(each.flag == "--workload" for each in settings.overrides)):
        return Problem(cause=Cause.NOT_TESTED, detail="no call of the workload was answered"), []
    return None, warnings


def never_saved(workloads: Iterable[WorkloadShares], tables: Sequence[SideBySide]) -> Iterator[str]:
    """What the capture missed must be as plain beside the verdict as it was beside the capture."""
    shown = {(table.workload, table.slot) for table in tables}
    for each in (each for each in workloads if (each.workload, each.slot) in shown):
        if each.unsaved_layers:
            layers = each.unsaved_layers + len({call.layer for call in each.calls.values()})
            yield f"Not tested: {each.workload} holds no call of {each.unsaved_layers} of the model's {layers} layers."
        if each.left_out:
            yield (
                f"Not tested: {each.workload} leaves out {each.left_out} of the model's calls of {each.slot}, "
                "and so does its time. `kernelwatch workload show` says why."
            )
        yield from (f"Of {each.workload}: {remark}" for remark in each.remarks)


def _implementation(callee: str, cases: Mapping[str, CaseVerdict], calls: Mapping[str, CallShare]) -> Variant:
    own = [cases[name] for name in calls if name in cases]
    right = {name: case for name, case in cases.items() if case.result and case.result.status is Status.PASS}
    ran = next((case.result.implementation for case in own if case.result and case.result.implementation), None)
    variant = _variant(
        callee,
        calls,
        {name: _median_ms(case) for name, case in right.items()},
        {name: case.result.loss for name, case in right.items() if case.result},
    )
    if ran:
        variant.function, variant.stood_in = ran.name, ran.portable
    variant.status = worst(case.status for case in own)
    variant.why_not = next((case.message for case in own if case.status is Status.NOT_RUN), "")
    variant.right, variant.answered = (
        len(right.keys() & calls.keys()),
        sum(case.status is not Status.NOT_RUN for case in own),
    )
    return variant


def _median_ms(case: CaseVerdict) -> float | None:
    if case.race:
        return statistics.median(case.race.head_ms)
    return case.result.timing.median_ms if case.result and case.result.timing else None


def _peers(callees: Iterable[Mapping[str, CaseVerdict]], calls: Mapping[str, CallShare]) -> Iterator[Variant]:
    """Each implementation timed its peers for itself."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    losses: dict[str, dict[str, float]] = defaultdict(dict)
    for name, case in (pair for cases in callees for pair in cases.items()):
        if case.result and name.removesuffix(WARM) in calls:
            for peer, timing in case.result.peers.items():
                times[peer][name].append(timing.median_ms)
            for peer, loss in case.result.peer_losses.items():
                losses[peer][name] = loss
    for peer in sorted({*times, *losses}):
        yield _variant(peer, calls, {name: statistics.median(each) for name, each in times[peer].items()}, losses[peer])


def _variant(name: str, calls: Mapping[str, CallShare], times: Figures, losses: Figures) -> Variant:
    def total(figures: Figures, suffix: str = "") -> float | None:
        pairs = [(figures.get(key + suffix), share.occurrences) for key, share in calls.items()]
        known = [figure * occurrences for figure, occurrences in pairs if figure is not None]
        return sum(known) if len(known) == len(pairs) else None

    layers: dict[str, float] = {}
    for key, share in calls.items():
        if (loss := losses.get(key)) is not None:
            layers[share.layer] = max(loss, layers.get(share.layer, 0))
    lost = total(losses)
    return Variant(
        name=name,
        model_ms=total(times),
        warm_model_ms=total(times, WARM),
        loss=None if lost is None else lost / sum(share.occurrences for share in calls.values()),
        layer_losses=dict(sorted(layers.items(), key=lambda pair: -pair[1])),
    )
