"""The tables of a workload, worded once for every form of the report."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernelwatch.judging.model import Report, SideBySide, Variant
from kernelwatch.report.view import LABELS, Table, title_of
from kernelwatch.results import Status


class WorkloadView(NamedTuple):
    title: str
    variants: Table
    layers: Table
    """The one that loses most comes first."""
    figures: SideBySide


def workload_views(report: Report) -> Iterator[WorkloadView]:
    for check in report.checks:
        for table in check.workloads:
            title = f"{title_of(report, check, table.slot)} on the workload {table.workload}: {table.calls} saved calls"
            if round(table.occurrences) != table.calls:
                title += f", which stand for {table.occurrences:.0f}"
            if table.coverage < 1:
                title += f" ({min(table.coverage, 0.99):.0%} of the model's calls)"
            yield WorkloadView(title, _variants(table), _layers(table), table)


def label_of(variant: Variant) -> str:
    if variant.status is None:
        return f"{variant.name} (reference)"
    function = (variant.function or variant.name).rpartition(":")[2]
    return variant.name.partition("@")[2] or ("stand-in" if variant.stood_in else function)


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.2%}"


def _milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}" if value < 1e4 else f"{value:.0f}"


def _variants(table: SideBySide) -> Table:
    reference = next((each for each in table.variants if each.status is None and each.model_ms), None)

    def outcome(variant: Variant) -> str:
        if variant.status is None:
            return ""
        if variant.status is not Status.NOT_RUN and variant.right < variant.answered:
            return f"{LABELS[variant.status]}, {variant.right} of {table.calls} right"
        is_partial = 0 < variant.answered < table.calls
        return LABELS[variant.status] + f", {table.calls - variant.answered} of {table.calls} not run" * is_partial

    def speed_up(variant: Variant) -> str:
        return (
            f"{reference.model_ms / variant.model_ms:.2f}"
            if reference and reference.model_ms and variant.model_ms
            else ""
        )

    columns: dict[str, Callable[[Variant], str]] = {
        "Implementation": label_of,
        "Result": outcome,
        "Model ms": lambda variant: _milliseconds(variant.model_ms),
        "Warm ms": lambda variant: _milliseconds(variant.warm_model_ms),
        f"Speed-up over {reference.name if reference else ''}": speed_up,
        "Mean loss": lambda variant: _share(variant.loss),
        "Worst loss": lambda variant: _share(max(variant.layer_losses.values(), default=None)),
    }
    filled = {title: cells for title, cell in columns.items() if any(cells := list(map(cell, table.variants)))}
    return Table(list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def _layers(table: SideBySide) -> Table:
    variants = [variant for variant in table.variants if variant.layer_losses]
    layers = dict.fromkeys(layer for variant in variants for layer in variant.layer_losses)
    rows = [[layer, *(_share(variant.layer_losses.get(layer)) for variant in variants)] for layer in layers]
    return Table(["Layer", *map(label_of, variants)], rows)
