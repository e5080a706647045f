"""The launch profile of a call: what it ran on the GPU, for how long, and with which resources."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelwatch.calls.making.internals import demangled
from kernelwatch.results import GpuLaunch
from kernelwatch.support.records import six_digits
from kernelwatch.worker.timing import LONG_CALL_MS, evict_cache

Event = Mapping[str, Any]
"""Of a trace in Chrome's format."""

_CALLS, _MOST_LAUNCHES = 3, 100
_MARK = "kernelwatch call"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


def profile_launches(call: Callable[[], object], warm: bool, timed_ms: float = 0) -> list[GpuLaunch]:
    """The profiler stays attached to the process, which must therefore time nothing afterwards.

    `timed_ms` is what the call took, if this process has timed it.
    """
    is_long = timed_ms > LONG_CALL_MS
    if not is_long:
        call()
    torch.cuda.synchronize()
    with torch.profiler.profile() as profiler:
        for _ in range(1 if is_long else _CALLS):
            if not warm:
                evict_cache()
            with torch.profiler.record_function(_MARK):
                call()
            torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile(suffix=".json") as trace:
        profiler.export_chrome_trace(trace.name)
        return launches_in(json.loads(Path(trace.name).read_bytes())["traceEvents"])


def launches_in(events: Sequence[Event]) -> list[GpuLaunch]:
    """Each takes its median over the marked calls. A launch belongs to the call during which the host made it."""
    marks = [each for each in events if each.get("cat") == "user_annotation" and each["name"] == _MARK]
    made_at = {
        each["args"]["correlation"]: each["ts"] for each in events if each.get("cat") in ("cuda_runtime", "cuda_driver")
    }
    alike: defaultdict[str, defaultdict[int, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in sorted((each for each in events if each.get("cat") in _ON_DEVICE), key=lambda each: each["ts"]):
        details = event["args"]
        for index, mark in enumerate(marks):
            if mark["ts"] <= made_at.get(details["correlation"], -1) <= mark["ts"] + mark["dur"]:
                alike[repr((event["name"], details.get("grid"), details.get("block")))][index].append(event)
    launches = [_merged(list(calls.values())) for calls in alike.values()]
    least = sorted((each.microseconds for each in launches), reverse=True)[:_MOST_LAUNCHES][-1:]
    return [each for each in launches if each.microseconds >= least[0]][:_MOST_LAUNCHES]


def _merged(calls: Sequence[Sequence[Event]]) -> GpuLaunch:
    first = calls[0][0]
    return GpuLaunch(
        name=first["name"],
        count=statistics.median_low(map(len, calls)),
        microseconds=six_digits(statistics.median(sum(event["dur"] for event in call) for call in calls)),
        grid=first["args"].get("grid", []),
        block=first["args"].get("block", []),
        registers=first["args"].get("registers per thread"),
        shared_bytes=first["args"].get("shared memory"),
    )


def add_spills(launches: Sequence[GpuLaunch], graph: torch.cuda.CUDAGraph) -> None:
    """The profiler does not give these. A graph of the call holds each launch's function, which the driver knows."""
    local_bytes = dict(_local_bytes(graph))
    for launch in launches:
        launch.spilled_bytes = local_bytes.get((launch.name, *launch.grid))


def _local_bytes(graph: torch.cuda.CUDAGraph) -> Iterator[tuple[tuple[object, ...], int]]:
    from cuda.bindings import driver  # It comes with torch's CUDA builds.

    handle = driver.CUgraph(graph.raw_cuda_graph())
    for node in driver.cuGraphGetNodes(handle, driver.cuGraphGetNodes(handle)[2])[1]:
        if driver.cuGraphNodeGetType(node)[1] != driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL:
            continue
        launch = driver.cuGraphKernelNodeGetParams(node)[1]
        failed, name = driver.cuFuncGetName(launch.func)
        size = driver.cuFuncGetAttribute(driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, launch.func)[1]
        # The profiler leaves a very long name mangled.
        for spelling in () if failed else (name.decode(), demangled(name.decode())):
            yield (spelling, launch.gridDimX, launch.gridDimY, launch.gridDimZ), size
