"""How long a thread takes over some work, on a machine that may be busy."""

import resource
import time
from collections.abc import Callable
from typing import NamedTuple


class Span(NamedTuple):
    ms: float
    own_ms: float
    """Less the time for which the core was taken away, unless the work also slept: the two cannot be told apart."""


def clocked(work: Callable[[], object]) -> Span:
    before, on_core, started = resource.getrusage(resource.RUSAGE_THREAD), time.thread_time(), time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    on_core, after = time.thread_time() - on_core, resource.getrusage(resource.RUSAGE_THREAD)
    was_only_put_off = after.ru_nivcsw > before.ru_nivcsw and after.ru_nvcsw == before.ru_nvcsw
    return Span(1000 * seconds, 1000 * (min(seconds, on_core) if was_only_put_off else seconds))
