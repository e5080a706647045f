"""A subject's tensors, laid out in guarded memory and ready to be called on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelwatch.catalog import Layout
from kernelwatch.harness.memory import Guarded, place, poison, poisoned_allocator
from kernelwatch.harness.replay.closeness import as_integers
from kernelwatch.harness.subject import Subject
from kernelwatch.harness.trial import KernelFaultError, NotRunError, Tensors
from kernelwatch.results import Fault, Skip


class Stage:
    def __init__(self, subject: Subject[Any], originals: Tensors, layout: Layout = Layout.CONTIGUOUS) -> None:
        self.subject = subject
        self.trial = subject.trial
        self.originals = originals
        self.guarded = Guarded()
        self.inputs = place(originals, subject.views, layout, self.guarded)
        self.buffers = {
            name: self.guarded.allocate(name, like.shape, like) for name, like in subject.buffers(originals).items()
        }

    def launch(self) -> Tensors:
        """Call the function, and wait for nothing."""
        return self.subject.call(self.inputs, self.buffers)

    def run(self) -> Tensors:
        """Call the function on poisoned memory, and wait for it."""
        self.poison_buffers()
        with self.trial.in_kernel(), poisoned_allocator():
            outputs = self.launch()
        for name, output in outputs.items():
            if not isinstance(output, torch.Tensor):
                raise KernelFaultError(Fault.WRONG_FORM, f"{name} is {type(output).__name__}, not a tensor")
        return outputs

    @contextmanager
    def allowing_refusal(self) -> Iterator[None]:
        """Outside the contract an exception is a refusal, if the process and the caller's memory are left sound."""
        try:
            yield
        except KernelFaultError as error:
            if self.trial.case.promised or not error.could_be_refusal:
                raise
            self.audit()
            raise NotRunError(Skip.REFUSED, f"refused with {error}") from error

    def poison_buffers(self) -> None:
        for buffer in self.buffers.values():
            poison(buffer)

    @contextmanager
    def decoys(self) -> Iterator[None]:
        """Other valid values at the same addresses, so that whatever remembers them is later wrong."""
        for name, original in self.originals.items():
            if original.is_floating_point() and original.element_size() > 1:
                self.inputs[name].copy_(original.flip(-1)).mul_(0.5)
        yield
        for name, original in self.originals.items():
            self.inputs[name].copy_(original)

    def capture(self) -> tuple[torch.cuda.CUDAGraph, Tensors]:
        """Record the call on decoys, then replay it on the real inputs."""
        graph = torch.cuda.CUDAGraph()
        with self.decoys():
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                try:
                    outputs = self.launch()
                finally:
                    graph.capture_end()
            torch.cuda.synchronize()
        for output in outputs.values():
            poison(output)
        graph.replay()
        torch.cuda.synchronize()
        return graph, outputs

    def audit(self) -> None:
        """Require that the function wrote nothing but its outputs."""
        changed = [
            name
            for name, original in self.originals.items()
            if not torch.equal(as_integers(self.inputs[name]), as_integers(original))
        ]
        self.trial.gate("inputs changed", len(changed), 0, Fault.INPUT_CHANGED, ", ".join(changed))
        count, where = self.guarded.damage()
        self.trial.gate("bytes written out of bounds", count, 0, Fault.OUT_OF_BOUNDS, where)
