"""`flashkda.fwd` against the float64 recurrence, and bit for bit against upstream's reference."""

import importlib.util
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors, dtype_named
from kernelwatch.calls.making.equality import gate_same_bits
from kernelwatch.kernels.flashkda import portable
from kernelwatch.kernels.flashkda.oracle import Recurred, recur, recur_in_chunks
from kernelwatch.kernels.flashkda.specs import KdaSpec
from kernelwatch.results import Skip, Timing
from kernelwatch.sources import file_sha256
from kernelwatch.worker.gates import Tolerance, difference, gate_close, relative_error
from kernelwatch.worker.provenance import checkout_commit
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError
from kernelwatch.worker.values import Draw

HEAD_DIM = 128
# Every product has bf16 operands (0.17% rms each), and the state is rounded to bf16 after each chunk.
TOLERANCE = Tolerance(whole=0.011, local=0.014, row=0.03, channel=0.03, element=0.08, gain=0.003)
_EVERY_SEQUENCE_UP_TO_TOKENS = 50_000
_TOKEN_BY_TOKEN_UP_TO = 1024
_NEGLIGIBLE = 1e-15  # Far below what any input in range gives, unless a sigmoid has underflowed.
_SIGMOID_STEP = 2.0**-14  # Upstream takes it from a fast tanh, whose error does not shrink with the result.
_STATES = ("initial_state", "final_state")


def gate_state(subject: "Forward", name: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Here a batch is a sequence, a row is a value channel, and a channel is a key channel."""
    head_size = expected.float().square().mean(dim=(2, 3), keepdim=True).sqrt().clamp_min(_NEGLIGIBLE)
    actual, expected, head_size = (x.transpose(1, 2) for x in (actual, expected, head_size))
    gate_close(subject.trial, name, actual, expected, TOLERANCE, scale=head_size)


class Forward(Subject[KdaSpec]):
    def drawn(self, draw: Draw) -> Tensors:
        spec, (shape, _) = self.spec, self.form("q")
        inputs = {name: self._direction(draw, name, shape) for name in "qk"}
        inputs |= {"v": draw.normal("v", shape), "g": draw.normal("g", shape), "beta": draw.normal("beta", shape[:3])}
        inputs |= {"A_log": draw.uniform(shape[2:3]), "dt_bias": draw.uniform(shape[2:])}
        state = draw.normal("initial_state", self._state_shape())
        if spec.state_in:
            inputs["initial_state"] = state.to(dtype_named(spec.state_in))
        if spec.edges:
            inputs["cu_seqlens"] = self._bounds(spec.lengths)
        if not spec.upstream_inputs:
            inputs["A_log"] -= 0.5
            inputs["dt_bias"] = 1 - 9 * inputs["dt_bias"]
        if spec.repeated_key:
            inputs["q"] = inputs["k"] = inputs["k"][:, :1].expand(shape).contiguous()
            for name, value in {"g": -12, "beta": 8, "A_log": 0, "dt_bias": 0}.items():
                inputs[name].fill_(value)
        return inputs

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        sequences, rows, exact = self.once(inputs, "recurrence", lambda: self._recurrence(inputs))
        out = outputs["out"].flatten(0, 1)[None, : self.spec.batch * sum(self.spec.lengths)]
        spread = exact.spread[None].clamp_min(_NEGLIGIBLE)
        gate_close(self.trial, "out", out, exact.output[None], TOLERANCE, scale=spread, rows=rows)
        self.trial.figures["out_vs_float64"] = difference(out[0, rows], exact.output)
        self.trial.figures["output_abs_mean"] = float(out[0, rows].float().abs().mean())
        if "final_state" in outputs:
            gate_state(self, "final_state", outputs["final_state"][sequences], exact.state)
            self.trial.figures["state_vs_float64"] = difference(outputs["final_state"][sequences], exact.state)

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        step = _SIGMOID_STEP * coarseness
        return partial(
            portable.fwd,
            rounded=lambda x: (x / coarseness).bfloat16().float() * coarseness,
            sigmoid=lambda x: (x.sigmoid() / step).round() * step,
        )

    def loss(self, inputs: Tensors, outputs: Tensors) -> float:
        _, rows, exact = self.once(inputs, "recurrence", lambda: self._recurrence(inputs))
        return relative_error(outputs["out"].flatten(0, 1)[rows], exact.output)

    def members(self, axis: str) -> Tensors:
        if axis == "heads":
            return super().members(axis)
        spec = self.spec
        sequences = torch.arange(spec.states, device=self.trial.device)
        of_token = sequences.repeat_interleave(sequences.new_tensor(spec.lengths * spec.batch)).view(spec.batch, -1)
        of_token = torch.nn.functional.pad(of_token, (0, spec.padding), value=-1)
        labels = dict.fromkeys(("q", "k", "v", "g", "out"), of_token[..., None, None]) | {"beta": of_token[..., None]}
        return labels | dict.fromkeys(_STATES, sequences.view(-1, 1, 1, 1))

    def own_decoys(self) -> Tensors:
        lengths = self.spec.lengths
        return {"cu_seqlens": self._bounds((*lengths[1:], lengths[0]))} if self.spec.edges else {}

    def note_speed(self, timing: Timing, peers: dict[str, Timing]) -> None:
        figures = self.trial.figures
        figures["tokens_per_second"] = self.spec.batch * sum(self.spec.lengths) / timing.mean_ms * 1000
        if timing.peak_bytes is not None:
            figures["peak_allocated_mib"] = (self.trial.tensor_bytes + timing.peak_bytes) / 2**20
            figures["process_peak_reserved_mib"] = torch.cuda.max_memory_reserved() / 2**20

    def _recurrence(self, inputs: Tensors) -> tuple[slice, torch.Tensor, Recurred]:
        spec, device = self.spec, self.trial.device
        lengths = spec.lengths * spec.batch
        starts = [0, *accumulate(lengths)]
        is_sampled = sum(lengths) > _EVERY_SEQUENCE_UP_TO_TOKENS
        sequences = slice(None, None, max(len(lengths) - 1, 1) if is_sampled else 1)  # The first and the last, or all.
        rows = torch.cat([torch.arange(*bounds) for bounds in list(pairwise(starts))[sequences]]).to(device)
        state = inputs["initial_state"] if spec.state_in else torch.zeros(self._state_shape(), device=device)
        is_long = self.trial.case.timed and max(lengths) > _TOKEN_BY_TOKEN_UP_TO
        oracle = recur_in_chunks if is_long or self.trial.case.limits_from_input else recur
        return sequences, rows, oracle(inputs, rows, lengths[sequences], state[sequences], spec.scale, spec.lower_bound)

    def _bounds(self, lengths: Sequence[int]) -> torch.Tensor:
        dtype = dtype_named(self.spec.bounds or "int64")
        return torch.tensor([0, *accumulate(lengths)], dtype=dtype, device=self.trial.device)

    def _direction(self, draw: Draw, name: str, shape: Sequence[int]) -> torch.Tensor:
        if not self.spec.upstream_inputs:
            return draw.normal(name, shape)
        return torch.nn.functional.normalize(draw.normal(name, shape, torch.float32), dim=-1).bfloat16()

    def _state_shape(self) -> tuple[int, ...]:
        return (self.spec.states, self.spec.heads, HEAD_DIM, HEAD_DIM)


@cache
def _upstream_reference(path: Path) -> Callable[..., None]:
    spec = importlib.util.spec_from_file_location("flashkda_torch_ref", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    reference: Callable[..., None] = module.torch_ref
    return reference


class UpstreamBits(Forward):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        if self.trial.options.impl or self.trial.case.implementation:
            # A more precise implementation is right without sharing upstream's roundings.
            if not self.trial.options.reference:
                raise NotRunError(Skip.NOT_SUPPLIED, "no upstream reference is named for a function of your own")
        elif not self.trial.options.reference:
            raise NotRunError(Skip.NOT_INSTALLED, "set kernels.flashkda.reference to a FlashKDA checkout")
        path = Path(self.trial.options.reference, "tests", "torch_ref.py")
        reference = _upstream_reference(path)
        started = time.perf_counter()
        expected = self.answer_of(reference, inputs)
        self.trial.synchronize()
        self.trial.figures |= {
            "reference_ms": 1000 * (time.perf_counter() - started),
            "reference_commit": checkout_commit(path),
            "reference_sha256": file_sha256(path),
        }
        for name, output in outputs.items():
            gate_same_bits(self.trial, f"{name} against torch_ref", output, expected[name])
            theirs = expected[name].float()
            self.trial.track(name, (output - theirs).square().sum(-1), theirs.square().sum(-1), output.dtype)
            self.trial.figures[f"{name}_vs_reference"] = difference(output, expected[name])
