"""What a check says of a kernel that was declared by its reference, besides the verdict."""

import math
from collections.abc import Iterator, Sequence

from kernelwatch.ops import Kernel, Op
from kernelwatch.ops.findings import EXAMPLE
from kernelwatch.results import WHOLE_ERROR, CaseResult, Cause, Fault, Problem, Skip, Status

_MOST_LOST_BY_DESIGN, _MARGIN = 0.15, 1.5


def example_not_run(results: Sequence[CaseResult]) -> Problem | None:
    """It is the one call that the user has vouched for."""
    for result in results:
        if result.id.partition("/")[2] == EXAMPLE and result.skip is Skip.NO_GPU:
            return Problem(cause=Cause.NOT_TESTED, detail=f"{result.id} was not run: {result.message}")
    return None


def advice(kernel: Kernel, results: Sequence[CaseResult]) -> Iterator[str]:
    if any(result.interpreted for result in results):
        yield (
            f"{kernel.name} ran in Triton's interpreter, since there is no GPU. "
            "That shows no race, no tuning and no speed, and leaves out the large cases."
        )
    for op in (op for op in kernel.ops if op.reference):
        own = [result for result in results if result.id.partition("/")[0] == op.name]
        yield from _overwrites(op, own)
        yield from _loses(op, own)
        yield from _refused_axes(op, own)


def _refused_axes(op: Op, results: Sequence[CaseResult]) -> Iterator[str]:
    by_id = {result.id: result for result in results}
    for name, axis in op.axes.items() if op.may_refuse else ():
        tried = [by_id.get(f"{op.name}/counts/{name}-{size}") for size in axis.sizes_to_list]
        skips = [each.skip for each in tried if each]
        if len(skips) == len(tried) and Skip.REFUSED in skips and None not in skips:
            yield f"Not tested: {op.name} answered for no {name} but {axis.usual}."


def _overwrites(op: Op, results: Sequence[CaseResult]) -> Iterator[str]:
    gates = (gate for result in results for gate in result.gates if gate.fault is Fault.INPUT_CHANGED)
    if names := sorted(
        {name for gate in gates if not gate.passed for name in gate.where.split(", ")} & op.tensors.keys()
    ):
        yield f"If {op.name} overwrites {' and '.join(names)} by design, give it overwrites={[*op.overwrites, *names]}."


def _loses(op: Op, results: Sequence[CaseResult]) -> Iterator[str]:
    """Only a loss that the example shows is taken to be the method's."""
    for result in (each for each in results if each.id == f"{op.name}/{EXAMPLE}" and each.status is Status.FAIL):
        lost = max(
            (gate.value for gate in result.gates if gate.name.endswith(WHOLE_ERROR) and not gate.passed), default=0
        )
        if 0 < lost < _MOST_LOST_BY_DESIGN and Fault.NON_FINITE not in result.faults:
            unit = 10 ** math.floor(math.log10(_MARGIN * lost))
            limit = math.ceil(_MARGIN * lost / unit) * unit
            yield f"If {op.name} loses {lost:.2g} by design, as by 8 bits or TF32, give it loses={limit:.1g}."
