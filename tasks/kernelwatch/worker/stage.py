"""A subject's tensors, laid out in guarded memory and ready to be called on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from kernelwatch.calls.making.closeness import as_integers
from kernelwatch.calls.making.guards import Guarded
from kernelwatch.calls.making.probes import changed_since, torch_state
from kernelwatch.ops import Layout, Mode
from kernelwatch.results import Fault, Skip
from kernelwatch.worker.memory import allocate_strided, place, poison, poisoned_allocator, write_into
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import KernelFaultError, NotRunError, Tensors
from kernelwatch.worker.values import Draw


class Stage:
    def __init__(self, subject: Subject[Any], originals: Tensors, layout: Layout = Layout.CONTIGUOUS) -> None:
        self.subject = subject
        self.trial = subject.trial
        case = self.trial.case
        placements = {each.name: each[1:] for each in case.placements}
        # The sanitizer knows where an allocation ends, and a band would only hide that.
        self.guarded = Guarded(0) if case.mode is Mode.SANITIZER else Guarded()
        self.originals = dict(originals)
        strides = case.saved.strides if case.saved and layout is Layout.SAVED else {}

        def allocate(name: str, like: torch.Tensor) -> torch.Tensor:
            if name in strides and len(strides[name][0]) == like.dim():
                return allocate_strided(self.guarded, name, like, *strides[name])
            return self.guarded.allocate(name, like.shape, like, *placements.get(name, ()))

        self.inputs = place(originals, subject.views, layout, self.guarded, allocate)
        self.buffers = {name: allocate(name, like) for name, like in subject.buffers(originals).items()}
        self.in_place: set[str] = set()
        """The inputs and buffers that are one tensor, which the function both reads and writes."""
        self._holds_decoys = False
        self._alias(*case.aliases)

    def _alias(self, first: str = "", *others: str) -> None:
        """Some specs leave an argument out, or give it another shape. It is then left alone."""
        shared = self.inputs.get(first)
        for name in others:
            tensors = self.inputs if name in self.inputs else self.buffers
            if shared is None or name not in tensors or tensors[name].shape != shared.shape:
                continue
            tensors[name] = shared
            if tensors is self.inputs:
                self.originals[name] = self.originals[first]
            else:
                self.in_place |= {first, name}

    def beside(self, values: Tensors) -> "Stage":
        """The same call in memory of its own, with other values for some inputs."""
        return Stage(self.subject, self.originals | values)

    def of_spec(self, spec: Any) -> "Stage":
        """Another call of the same function."""
        case = replace(self.trial.case, spec=spec, placements=())
        subject = self.subject.twin(trial=replace(self.trial, case=case, gates=[], figures={}))
        return Stage(subject, subject.inputs(Draw(case, self.trial.device)))

    def launch(self) -> Tensors:
        """Call the function, and wait for nothing."""
        return self.subject.call(self.inputs, self.buffers)

    def run(self) -> Tensors:
        """Call the function on poisoned memory, and wait for it."""
        self.poison_buffers()
        started = time.perf_counter()
        with self.trial.in_kernel(), poisoned_allocator():
            before = torch_state(self.trial.device)
            outputs = self.launch()
            self.trial.disturbed.update(changed_since(before, self.trial.device))
        self.trial.figures.setdefault("first_call_ms", round(1000 * (time.perf_counter() - started), 3))
        return self.require_tensors(outputs)

    def require_tensors(self, outputs: Tensors) -> Tensors:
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
        for name, buffer in self.buffers.items():
            if name not in self.in_place:
                poison(buffer)

    @contextmanager
    def decoys(self, unseen: bool = False) -> Iterator[None]:
        """Other valid values at the same addresses, so that whatever remembers them is later wrong.

        With `unseen` the real ones come back as another kernel would write them, which torch's version counter misses.
        """
        for name, decoy in self.subject.decoys(self.originals).items():
            write_into(self.inputs[name], decoy)
        self._holds_decoys = True
        yield
        self._holds_decoys = False
        for name, original in self.originals.items():
            write_into(self.inputs[name].data if unseen else self.inputs[name], original)

    def record_into(self, graph: torch.cuda.CUDAGraph) -> Tensors:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # A graph has a pool of its own, and no cached memory is freed during a capture.
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            try:
                outputs = self.launch()
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return outputs

    def capture(self) -> tuple[torch.cuda.CUDAGraph, Tensors]:
        """Record the call on decoys, then replay it on the real inputs."""
        graph = torch.cuda.CUDAGraph()
        with self.decoys():
            outputs = self.record_into(graph)
        for output in outputs.values():
            poison(output)
        graph.replay()
        torch.cuda.synchronize()
        return graph, outputs

    def audit(self) -> None:
        """Require that the function wrote nothing but its outputs."""
        changed = [
            name
            for name, original in ({} if self._holds_decoys else self.originals).items()
            if name not in self.in_place and not torch.equal(as_integers(self.inputs[name]), as_integers(original))
        ]
        self.trial.gate("inputs changed", len(changed), 0, Fault.INPUT_CHANGED, ", ".join(changed))
        count, where = self.guarded.damage()
        self.trial.gate("bytes written out of bounds", count, 0, Fault.OUT_OF_BOUNDS, where)
