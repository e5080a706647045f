"""The subjects of `doctor`'s own cases, which ask about the machine and call no kernel."""

import os
import tempfile
from importlib import import_module
from unittest.mock import patch

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.internals import triton_compilations
from kernelwatch.results import Skip
from kernelwatch.worker.bare_subject import BareSubject
from kernelwatch.worker.trial import NotRunError
from kernelwatch.worker.values import Draw


class _CallsNothing(BareSubject[object]):
    def inputs(self, draw: Draw) -> Tensors:
        return {}

    def call(self, tensors: Tensors) -> Tensors:
        return {}


class Loads(_CallsNothing):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        raise NotRunError(Skip.NO_GPU, "it loads, and was not called")


class TritonCompiles(_CallsNothing):
    """A few small cases may all come from Triton's cache, where the nightly's others need a C compiler."""

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        if not triton_compilations():
            raise NotRunError(Skip.NOT_SUPPLIED, "nothing here uses Triton")
        flag = torch.zeros(1, dtype=torch.int32, device=self.trial.device)
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, TRITON_CACHE_DIR=empty):
            import_module("kernelwatch.worker.triton_flag").set_flag[(1,)](flag)
        self.trial.gate("flags that a new Triton kernel did not set", int(flag != 1), 0)
