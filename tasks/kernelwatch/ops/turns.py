"""When a case runs in a check, and with whom it shares the device."""

from enum import IntEnum, auto

from kernelwatch.ops.cases import Case
from kernelwatch.ops.ways import Mode


class Turn(IntEnum):
    TIMED = auto()
    # These three run side by side. The first two are slow to start, so each keeps to one process.
    SANITIZED = auto()
    COMPILED = auto()
    SHARED = auto()
    ALONE = auto()
    LARGE = auto()
    """Late, since these often take their process down."""
    MODEL = auto()
    """Each model has a process of its own."""


_TURNS = {
    Mode.SANITIZER: Turn.SANITIZED,
    Mode.COMPILE: Turn.COMPILED,
    Mode.COMPILE_FULLGRAPH: Turn.COMPILED,
    # Another process would overwrite what a call left in shared memory, or decide a race.
    Mode.AFTER_NAN: Turn.ALONE,
    Mode.SIDE_STREAM: Turn.ALONE,
    Mode.GRAPH: Turn.ALONE,
    Mode.TORCH_STATE: Turn.ALONE,  # It answers for the calls of all earlier cases.
}


def turn_of(case: Case) -> Turn:
    if case.model:
        return Turn.MODEL
    if case.timed:
        return Turn.TIMED
    if case.memory_gib:
        return Turn.LARGE
    may_be_large = case.full_size or case.saved or case.given
    return Turn.ALONE if may_be_large and case.mode is not Mode.SANITIZER else _TURNS.get(case.mode, Turn.SHARED)
