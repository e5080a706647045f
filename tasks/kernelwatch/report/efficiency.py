"""How good a time is: its share of what the same card did in that check's fixed copy and matmul."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernelwatch.judging.model import CaseVerdict, CheckVerdict
from kernelwatch.ops import Chart, Point
from kernelwatch.ops.cases import WARM
from kernelwatch.results.environment import COPY_BYTES, MATMUL_SIDE


class Share(NamedTuple):
    value: float
    of: str
    moved_bytes: int

    def __str__(self) -> str:
        return f"{self.value:.0%} of {self.of}"


def share_of_card(check: CheckVerdict, case: CaseVerdict) -> Share | None:
    """Of the memory or the arithmetic, whichever it uses more. A warm twin reads from the cache, and has none."""
    timing, card = case.result.timing if case.result else None, check.yardstick
    if not (timing and timing.work and card) or case.id.endswith(WARM):
        return None
    least_ms = {
        "a copy's bandwidth": card.copy_ms * timing.work.bytes / (2 * COPY_BYTES),
        "a float16 matmul's rate": card.matmul_ms * timing.work.flops / (2 * MATMUL_SIDE**3),
    }
    limit = max(least_ms, key=least_ms.__getitem__)
    return Share(least_ms[limit] / timing.median_ms, limit, timing.work.bytes)


def shares_over_size(check: CheckVerdict) -> Iterator[Chart]:
    by_op: defaultdict[str, defaultdict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for case in check.cases:
        callee = case.id.partition("/")[0]
        if "@" not in callee and (share := share_of_card(check, case)):
            by_op[callee][f"of {share.of}"].append(Point(share.moved_bytes / 2**20, share.value))
    for op, lines in by_op.items():
        if len({point.x for points in lines.values() for point in points}) > 1:
            yield Chart(
                f"{op} over size",
                x_label="MiB of inputs and outputs",
                y_label="share of the card",
                lines=lines,
                y_is_share=True,
                is_log_scatter=True,
                explanation="Each point is a timed case. One that lies below others of its size may have a slow path.",
            )
