"""The tables of a model, worded once for every form of the report."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernelwatch.judging.model import CaseVerdict, Report
from kernelwatch.ops import Chart, Point
from kernelwatch.report.view import LABELS, Table, title_of
from kernelwatch.results import CaseResult, Timing
from kernelwatch.results.model_run import EXACT, Choice, Distance, ModelOutput, ModelRun, Search

_MOST_REASONS, _FAR_OVER_ROUNDINGS = 3, 4


class _Run(NamedTuple):
    label: str
    case: CaseVerdict
    result: CaseResult
    model: ModelRun


class SearchView(NamedTuple):
    title: str
    choices: Table
    finding: str
    chart: Chart


class ModelView(NamedTuple):
    title: str
    passes: Table
    outputs: Table
    layers: Table
    remarks: list[str]
    searches: list[SearchView]
    pictures: list[tuple[str, str]]
    """Each with its caption."""


def model_views(report: Report) -> Iterator[ModelView]:
    for check in report.checks:
        models: defaultdict[tuple[str, str], list[_Run]] = defaultdict(list)
        for case in check.cases:
            if (result := case.result) and result.model and result.implementation:
                callee, _, name = case.id.split("/", 2)
                op, _, label = callee.partition("@")
                label = label or ("stand-in" if result.stood_in else result.implementation.name.rpartition(":")[2])
                models[op, name].append(_Run(label, case, result, result.model))
        for (op, name), runs in models.items():
            yield ModelView(
                f"{title_of(report, check, op)} in the model {name}",
                _passes(runs),
                _outputs(runs),
                _layers(runs),
                list(dict.fromkeys(remark for run in runs for remark in _remarks(run))),
                [_search(run, run.model.search) for run in runs if run.model.search],
                _pictures(runs),
            )


def _without_empty_columns(header: list[str], rows: list[list[str]]) -> Table:
    filled = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return Table([header[index] for index in filled], [[row[index] for index in filled] for row in rows])


def _share(value: float) -> str:
    return "not finite" if not math.isfinite(value) else f"{value:.2%}" if not 0 < value < 1e-4 else "under 0.01%"


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _passes(runs: Sequence[_Run]) -> Table:
    def costs(timing: Timing | None) -> list[str]:
        peak = timing and timing.peak_bytes
        times = [_figure(timing.median_ms), _figure(timing.host_ms)] if timing else ["", ""]
        return [*times, _figure(peak / 2**20) if peak else ""]

    rows = [
        [
            *(label, LABELS[case.status]),
            *map(str, (model.judged, model.kept_exact, sum(model.fell_back.values()))),
            *costs(result.timing),
        ]
        for label, case, result, model in runs
    ]
    exact = next((run.result.peers[EXACT] for run in runs if EXACT in run.result.peers), None)
    rows += [[EXACT, "", "", "", "", *costs(exact)]] * bool(exact)
    header = ["Implementation", "Result", "Calls", "Kept exact", "Fell back", "Calls ms", "Pass ms", "Peak MiB"]
    return _without_empty_columns(header, rows)


def _outputs(runs: Sequence[_Run]) -> Table:
    measures: dict[str, tuple[Callable[[Distance], float | None], Callable[[float], str]]] = {
        "relative error": (lambda each: each.error, _share),
        "changed top tokens": (lambda each: each.changed_tokens, _share),
        "PSNR": (lambda each: each.psnr, lambda value: f"{value:.1f} dB" if value < math.inf else "identical"),
    }

    def rows_of(title: str, output: ModelOutput) -> Iterator[list[str]]:
        for measure, (of, shown) in measures.items():
            groups = ([output.loss], output.roundings, [output.noise])
            figures = [sorted(x for x in map(of, group) if x is not None) for group in groups]
            if figures[0]:
                yield [title, measure, *(" to ".join(dict.fromkeys(map(shown, x[:1] + x[-1:]))) for x in figures)]

    titled = (
        (f"{name} with {run.label}" if len(runs) > 1 else name, output)
        for run in runs
        for name, output in run.model.outputs.items()
    )
    header = ["Output", "Measure", "With the kernel", "Right roundings", "Exact again"]
    return _without_empty_columns(header, [row for pair in titled for row in rows_of(*pair)])


def _layers(runs: Sequence[_Run]) -> Table:
    losses = {run.label: run.model.layer_losses for run in runs if run.model.layer_losses}
    layers = dict.fromkeys(layer for each in losses.values() for layer in each)
    rows = [[layer, *(_share(each[layer]) if layer in each else "" for each in losses.values())] for layer in layers]
    return Table(["Layer", *losses], rows)


def _remarks(run: _Run) -> Iterator[str]:
    reasons = sorted(run.model.fell_back.items(), key=lambda pair: -pair[1])
    for reason, count in reasons[:_MOST_REASONS]:
        yield f"Not tested: {count} call{'s' * (count > 1)} fell back, because {reason}."
    if others := sum(count for _, count in reasons[_MOST_REASONS:]):
        yield f"Not tested: {others} more, for other reasons."
    if run.result.loss and run.model.noise > run.result.loss / 2:
        yield "Two exact passes differ too, so the loss says little. Does a generator or a cache outlive a pass?"
    for name, output in run.model.outputs.items() if run.result.loss else ():
        usual = max(each.error for each in (output.noise, *output.roundings))
        if output.roundings and output.loss.error > _FAR_OVER_ROUNDINGS * usual > 0:
            yield f"Every call is right, yet {name} loses far more than with right roundings. Try other seeds."
    yield from run.model.remarks


def _pictures(runs: Sequence[_Run]) -> list[tuple[str, str]]:
    found: dict[str, str] = {}
    for run in runs:
        for name, output in run.model.outputs.items():
            found |= zip((f"{name}, {EXACT}", f"{name} with {run.label}"), output.pictures, strict=False)
    return list(found.items())


def _search(run: _Run, search: Search) -> SearchView:
    def row(way: str, choice: Choice) -> list[str]:
        return [way, f"{choice.exact_share:.0%}", _share(choice.loss), _figure(choice.ms)]

    def points(choices: Sequence[Choice]) -> list[Point]:
        finite = (each for each in choices if math.isfinite(each.loss))
        return [Point(each.ms, each.loss, f"{each.exact_share:.0%}") for each in finite]

    ways = {"search": search.tried, "first and last layers": search.ends}
    if search.budget is None:
        finding = "Set the kernel's loss_budget to have one of these chosen."
    elif search.best is None:
        finding = (
            f"Nothing that was tried meets the loss_budget of {search.budget:g}, short of keeping every call exact."
        )
    else:
        finding = (
            f"Run again, the best choice loses {_share(search.best.loss)}, within the loss_budget of {search.budget:g}"
        )
        globs = json.dumps(search.best.keep_exact, ensure_ascii=False)
        finding += (
            f". Give the model:\nkeep_exact = {globs}" if search.best.keep_exact else ", with no call kept exact."
        )
    exact = run.result.peers.get(EXACT)
    explanation = "Each point is one pass, labelled with the share that it kept exact."
    return SearchView(
        f"What to keep exact with {run.label}, from {search.passes} passes",
        Table(["Choice", "Kept exact", "Loss", "Calls ms"], [row(way, each) for way in ways for each in ways[way]]),
        finding,
        Chart(
            "loss against time",
            "ms in the calls of a pass (left is faster)",
            "the model's loss",
            {way: points(choices) for way, choices in ways.items() if choices},
            x_marks={"time with all exact": exact.median_ms} if exact else {},
            y_is_share=True,
            explanation=explanation + " A stand-in's time says nothing of the kernel." * run.result.stood_in,
        ),
    )
