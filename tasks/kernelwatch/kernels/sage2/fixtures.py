"""Captures and replays each stage of Sage2's sm89 pipeline, bit for bit."""

import tempfile
from pathlib import Path

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.equality import gate_same_bits, gate_same_values
from kernelwatch.calls.making.witness import KernelFaultError
from kernelwatch.kernels.attention import exact_attention
from kernelwatch.kernels.sage2 import upstream
from kernelwatch.kernels.sage2.attention import gate_attention
from kernelwatch.kernels.sage2.fixture_files import (
    INPUT_NAMES,
    MAIN_LOOP,
    SHAPE,
    captured_on,
    read_fixtures,
    write_fixtures,
)
from kernelwatch.kernels.sage2.specs import FixtureSpec
from kernelwatch.results import Fault, Skip
from kernelwatch.worker.bare_subject import BareSubject
from kernelwatch.worker.provenance import describe
from kernelwatch.worker.trial import NotRunError, Trial
from kernelwatch.worker.values import Draw

_NHD, _NOT_CAUSAL, _PER_WARP, _NO_LSE = 0, 0, 2, 0
# Hopper runs the main loop's fp8 products on its float16 units, and SM120 has units for them. Torch sums by the card.
_SUMS = ("k_mean_bf16", "public_output_bf16")


def run_stages(given: Tensors) -> Tensors:
    """Compute the eight derived tensors. A stage reads `given` where it can, so one change shows once."""
    core = upstream.core()
    q, k, v = (given[name] for name in INPUT_NAMES)
    made = {"k_mean_bf16": k.mean(dim=1, keepdim=True)}
    made["q_int8"], made["q_scale_fp32"], made["k_int8"], made["k_scale_fp32"] = core.per_warp_int8_cuda(
        q, k, (made | given)["k_mean_bf16"], BLKQ=128, WARPQ=32, BLKK=64, tensor_layout="NHD"
    )
    made["v_fp8_e4m3"], made["v_scale_fp32"] = upstream.per_channel_fp8(v)
    made["public_output_bf16"] = output = torch.empty_like(q)
    read = made | given
    getattr(core.sm89_compile, MAIN_LOOP)(
        *(read["q_int8"], read["k_int8"], read["v_fp8_e4m3"], output),
        *(read["q_scale_fp32"], read["k_scale_fp32"], read["v_scale_fp32"]),
        *(_NHD, _NOT_CAUSAL, _PER_WARP, q.shape[-1] ** -0.5, _NO_LSE),
    )
    return made


def _gate_output(trial: Trial, tensors: Tensors) -> None:
    q, k, v = (tensors[name] for name in INPUT_NAMES)
    rows = torch.arange(q.shape[1], device=q.device)
    gate_attention(trial, tensors["public_output_bf16"], exact_attention(q, k, v, rows), rows)


class Stored(BareSubject[FixtureSpec]):
    """The files match their manifest, and the output that they hold is right."""

    def inputs(self, draw: Draw) -> Tensors:
        assert self.spec.folder
        tensors, problems = read_fixtures(Path(self.spec.folder))
        if problems:
            raise KernelFaultError(Fault.MISMATCH, "; ".join(problems))
        return {name: tensor.to(draw.device) for name, tensor in tensors.items()}

    def call(self, tensors: Tensors) -> Tensors:
        return {}

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        _gate_output(self.trial, inputs)


class Replay(Stored):
    def call(self, tensors: Tensors) -> Tensors:
        made: Tensors = self.function(tensors)
        return made

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        assert self.spec.folder
        here = torch.cuda.get_device_capability()
        there = captured_on(Path(self.spec.folder)) or here
        by_card = [name for name in _SUMS if name in outputs and there != here]
        for name, output in outputs.items():
            (gate_same_values if name in by_card else gate_same_bits)(self.trial, name, output, inputs[name])
        if self.trial.passed and not all(torch.equal(outputs[name], inputs[name]) for name in by_card):
            cards = "this set is from sm_{}{}, whose sums round otherwise than this sm_{}{}'s".format(*there, *here)
            raise NotRunError(Skip.HARDWARE, f"{cards}. It agrees within rounding; capture a set here to hold the bits")


class Capture(Replay):
    """Writes a new set, to a scratch folder if none is named, unless the reference rejects its output."""

    def inputs(self, draw: Draw) -> Tensors:
        tokens = (SHAPE["q"], SHAPE["kv"], SHAPE["kv"])
        return {
            name: draw.normal(name, (SHAPE["batch"], count, SHAPE["heads"], SHAPE["d"]))
            for name, count in zip(INPUT_NAMES, tokens, strict=True)
        }

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        tensors = inputs | outputs
        _gate_output(self.trial, tensors)
        with self.trial.in_kernel():
            again = self.function(tensors)
        for name, output in again.items():
            gate_same_bits(self.trial, name, output, tensors[name])
        if self.trial.passed:
            environment = describe(self.trial.device, ["sageattention"])
            with tempfile.TemporaryDirectory() as scratch:
                write_fixtures(Path(self.spec.folder or scratch), tensors, self.trial.case.seed, environment)
