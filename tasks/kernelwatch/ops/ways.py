"""The ways of calling a function, as planning knows them. `calls/making/ways.py` carries each one out."""

from enum import StrEnum


class Mode(StrEnum):
    PLAIN = "plain"
    REPEAT = "repeat"
    GUARD_BANDS = "guard-bands"
    SIDE_STREAM = "side-stream"
    GRAPH = "graph"
    EQUALS_CONTIGUOUS = "equals-contiguous"
    OTHER_NEIGHBOURS = "other-neighbours"
    NAN_NEIGHBOURS = "nan-neighbours"
    AFTER_NAN = "after-nan"
    REWRITTEN = "rewritten"
    KEPT = "kept"
    MANY_CALLS = "many-calls"
    MANY_LENGTHS = "many-lengths"
    TORCH_STATE = "torch-state"
    TAKES_EFFECT = "takes-effect"
    THREAD = "thread"
    INFERENCE = "inference"
    COMPILE = "compile"
    COMPILE_FULLGRAPH = "compile-fullgraph"
    SANITIZER = "sanitizer"
    HABITS = "habits"
    OTHER_DEVICE = "other-device"
    EACH_CONFIGURATION = "each-configuration"


# Each of these gives every op a case of that class.
EXECUTION = (Mode.REPEAT, Mode.GUARD_BANDS, Mode.SIDE_STREAM, Mode.GRAPH)
CALLERS = (Mode.THREAD, Mode.INFERENCE, Mode.COMPILE, Mode.COMPILE_FULLGRAPH, Mode.HABITS, Mode.OTHER_DEVICE)

HUNTED = (
    *(Mode.REPEAT, Mode.GUARD_BANDS, Mode.REWRITTEN, Mode.KEPT, Mode.AFTER_NAN),
    *(Mode.THREAD, Mode.INFERENCE, Mode.SIDE_STREAM, Mode.GRAPH),
)
MAY_REFUSE = (Mode.NAN_NEIGHBOURS, Mode.OTHER_DEVICE, Mode.COMPILE, Mode.COMPILE_FULLGRAPH)
NEED_GPU = (Mode.SIDE_STREAM, Mode.GRAPH, Mode.SANITIZER)
