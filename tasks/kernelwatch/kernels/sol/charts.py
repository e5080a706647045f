"""What each tau buys in speed and costs in error."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kernelwatch.ops import Chart, Point
from kernelwatch.ops.cases import WARM
from kernelwatch.results import CaseResult


def speed_against_error(results: Sequence[CaseResult]) -> Iterator[Chart]:
    sweeps: dict[str, dict[str, list[tuple[float, float, float]]]] = defaultdict(lambda: defaultdict(list))
    dense: dict[str, list[float]] = defaultdict(list)
    for result in (result for result in results if not result.id.endswith(WARM)):
        figures: dict[str, Any] = result.figures
        if result.timing and {"tau", "sink", "int8", "vs_exact"} <= figures.keys():
            point = (figures["tau"], result.timing.median_ms, figures["vs_exact"]["all"]["relative_l2"])
            implementation = result.id.partition("/")[0].partition("@")[2]
            sweeps[figures["int8"] + f", as {implementation}" * bool(implementation)][figures["sink"]].append(point)
            for name, peer in result.peers.items():
                dense[name].append(peer.median_ms)
    for int8, by_sink in sweeps.items():
        yield Chart(
            title=f"speed against error, int8 {int8}",
            x_label="ms (left is faster)",
            y_label="error against exact attention",
            lines={
                # The lines lie close together, so only the first names its points.
                f"sink {sink}": [Point(ms, error, "" if index else f"tau {tau:g}") for tau, ms, error in sorted(points)]
                for index, (sink, points) in enumerate(by_sink.items())
            },
            x_marks={f"time of {name}": statistics.median(times) for name, times in dense.items()},
            y_is_share=True,
            explanation="A higher tau skips more blocks; a sink keeps the conditioning tokens exact.",
        )
