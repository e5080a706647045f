"""`sage2.attention` against exact attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors, dtype_named
from kernelwatch.calls.making.closeness import largest
from kernelwatch.kernels.attention import PYTORCH, Attended, Sample, exact_attention, pytorch_attention, sample_of
from kernelwatch.kernels.sage2.emulation import emulated, keys_kept
from kernelwatch.kernels.sage2.specs import IN_FLOAT16, AttentionSpec
from kernelwatch.ops import Values
from kernelwatch.worker.bare_subject import Launch
from kernelwatch.worker.gates import Tolerance, difference, gate_close, gate_finite, relative_error, sampled_rows
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import Trial
from kernelwatch.worker.values import Draw

# P and V are each rounded to 3 mantissa bits (2.6% rms), and int8 Q and K add about 1%.
TOLERANCE = Tolerance(whole=0.046, local=0.055, row=0.10, channel=0.15, element=0.35, gain=0.004)
# With P and V in float16 only Q's and K's rounding is left.
FLOAT16_TOLERANCE = Tolerance(whole=0.022, local=0.03, row=0.075, channel=0.06, element=0.2, gain=0.003)
# An outlier coarsens the int8 step of its whole block, and sharpens the scores that the step acts on.
_OUTLIER_FACTOR = 2.5
_LSE_WORST, _LSE_BIAS = 0.06, 0.004
_EVERY_ROW_UP_TO = 50_000
_SCALE_STEP, _TILE = 0.01, 128


def gate_attention(
    trial: Trial,
    output: torch.Tensor,
    exact: Attended,
    rows: torch.Tensor,
    tolerance: Tolerance = TOLERANCE,
    response: torch.Tensor | None = None,
) -> None:
    gate_close(trial, "output", output, exact.output, tolerance, scale=exact.spread, rows=rows, response=response)
    if not trial.case.model:
        trial.figures["vs_exact"] = difference(output[:, rows], exact.output)


class Attention(Subject[AttentionSpec]):
    sample: Sample | None = None

    def narrow(self, inputs: Tensors, outputs: Tensors, seed: int) -> None:
        *qkv, output = map(self._swapped, (inputs["q"], inputs["k"], inputs["v"], outputs["output"]))
        if sample := sample_of(qkv, output, seed, self.spec.scale, self.spec.causal):
            self.sample = sample._replace(rows=sample.rows.to(output.device))

    def drawn(self, draw: Draw) -> Tensors:
        """The same values in either layout."""
        spec = self.spec
        kv_shape = (spec.batch, spec.kv_tokens or spec.tokens, spec.kv_heads or spec.heads, spec.head_dim)
        dtype = dtype_named(spec.dtype)
        q = draw.normal("q", (spec.batch, spec.tokens, spec.heads, spec.head_dim), dtype)
        k, v = draw.normal("k", kv_shape, dtype), draw.normal("v", kv_shape, dtype)
        if spec.pointing:
            q = k[:, draw.permutation(spec.tokens)] * spec.pointing
        inputs = {name: self._swapped(x).contiguous() for name, x in zip("qkv", (q, k, v), strict=True)}
        if spec.masked:
            inputs["attn_mask"] = kept = draw.uniform((1, 1, spec.tokens, kv_shape[1])) < 0.5
            kept[..., 0] = True  # Attention over no key is not defined.
            if spec.mask_type != "bool":
                kept[..., :_TILE] = True  # As addends these tiles are all zero, which is not all masked.
                inputs["attn_mask"] = torch.where(kept, 0, -torch.inf).to(dtype)
        return inputs

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        rows, exact = self._exact(inputs)
        response = self._response(inputs) if self.trial.is_held_to_emulation else None
        gate_attention(self.trial, self._swapped(outputs["output"]), exact, rows, self._tolerance(), response)
        if self.spec.lse:
            self._judge_lse(outputs["lse"][:, :, rows] if self.sample else outputs["lse"], exact.lse.transpose(1, 2))

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        product_type = torch.float16 if self.trial.case.implementation in IN_FLOAT16 else torch.float8_e4m3fn
        return partial(
            emulated, coarseness=coarseness, product_type=product_type, rows=self.sample.rows if self.sample else None
        )

    def loss(self, inputs: Tensors, outputs: Tensors) -> float:
        if self.sample:
            return self.sample.loss
        rows, exact = self._exact(inputs)
        return relative_error(self._swapped(outputs["output"])[:, rows], exact.output)

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        def pytorch() -> Tensors:
            return {"output": pytorch_attention(q, k, v, spec.layout, spec.causal, spec.scale)}

        spec, (q, k, v) = self.spec, (inputs[name] for name in "qkv")
        return {PYTORCH: pytorch} if self.trial.case.saved else {}

    def _exact(self, inputs: Tensors, sharper: float = 1) -> tuple[torch.Tensor, Attended]:
        spec, (q, k, v) = self.spec, (self._swapped(inputs[name]) for name in "qkv")
        most = q.shape[1] if self.trial.case.own_inputs else _EVERY_ROW_UP_TO
        rows = self.sample.rows if self.sample else sampled_rows(q.shape[1], q.device, most)
        mask = keys_kept(inputs["attn_mask"][0, 0]) if spec.masked else None
        scale = sharper * (spec.scale or q.shape[-1] ** -0.5)
        return rows, self.once(
            inputs, scale, lambda: exact_attention(q, k, v, rows, scale, spec.causal, mask, bool(self.sample))
        )

    def _response(self, inputs: Tensors) -> torch.Tensor:
        """A model's scores are sharp, so int8's noise is large enough to hide a wrong scale from the other limits."""
        return (self._exact(inputs, 1 + _SCALE_STEP)[1].output - self._exact(inputs)[1].output) / _SCALE_STEP

    def _tolerance(self) -> Tolerance:
        tolerance = FLOAT16_TOLERANCE if self.trial.case.implementation in IN_FLOAT16 else TOLERANCE
        outliers = any(name != "v" and pattern is Values.OUTLIERS for name, pattern in self.trial.case.values)
        return tolerance.times(_OUTLIER_FACTOR if outliers else 1)

    def _judge_lse(self, lse: torch.Tensor, expected: torch.Tensor) -> None:
        gate_finite(self.trial, "lse", lse)
        # Upstream adds q times the mean key back in the input's own precision.
        unit = 1 + expected.abs() / 8
        error = (lse - expected).nan_to_num() / unit
        self.trial.expect(lse, "lse: worst error", expected=expected, radius=unit)
        value, (b, h, row) = largest(error.abs())
        self.trial.gate("lse: worst error", value, _LSE_WORST, where=f"batch {b}, head {h}, row {row}")
        self.trial.gate("lse: bias", abs(float(error.mean())), _LSE_BIAS)

    def _swapped(self, tensor: torch.Tensor) -> torch.Tensor:
        """Between the reference's layout and the case's."""
        return tensor.transpose(1, 2) if self.spec.layout == "HND" else tensor
