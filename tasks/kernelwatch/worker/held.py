"""A case that stays ready between the bursts of a race."""

import torch

from kernelwatch.calls.making.stage import Stage
from kernelwatch.worker.memory import moved
from kernelwatch.worker.timing import GRAPH, Stopwatch

_MOST_BYTES_MOVED = 2**28


class Held:
    """A time moves by some tenths of a µs with the addresses and the stream that a process happens to get.

    So each burst of a small call has new ones, and a round averages over them.
    """

    def __init__(self, stage: Stage, watch: Stopwatch) -> None:
        self._stage, self._watch = stage, watch
        size = sum(tensor.nbytes for tensor in stage.tensors.values()) + (watch.peak_bytes or 0)
        self._may_move = stage.trial.on_gpu and size <= _MOST_BYTES_MOVED
        self._kept: list[object] = []  # Or the allocator would hand the same memory out again.

    def burst(self, seconds: float) -> list[float]:
        with self._stage.trial.in_kernel():
            if not self._may_move:
                return self._watch.burst(seconds)
            self._kept.append(stage := moved(self._stage))
            stage.launch()
            if self._watch.method != GRAPH:  # It may ignore the current stream.
                self._watch.launch_instead(stage.launch)
                return self._watch.burst(seconds)
            self._kept += [graph := torch.cuda.CUDAGraph(), stage.record_into(graph)]
            self._watch.replay_instead(graph)
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.replay()
                return self._watch.burst(seconds)
