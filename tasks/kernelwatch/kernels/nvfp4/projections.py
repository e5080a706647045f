"""Whole projections through the row ring, against comfy-kitchen's whole-tensor path and the true product."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import comfy_kitchen.tensor
import torch
from comfy_kitchen.tensor import QuantizedTensor, TensorCoreNVFP4Layout
from pydantic import JsonValue

from kernelwatch.harness.gates import (
    Tolerance,
    difference,
    gate_close,
    gate_none,
    gate_same_bits,
    relative_error,
    sampled_rows,
)
from kernelwatch.harness.replay.closeness import as_integers
from kernelwatch.harness.subject import Launch, Subject
from kernelwatch.harness.trial import Tensors
from kernelwatch.harness.values import Draw
from kernelwatch.kernels.nvfp4 import layout, portable
from kernelwatch.kernels.nvfp4.checkpoint import find_layer
from kernelwatch.kernels.nvfp4.ring import DequantizingGemm, Gemm, RowRing, Weight, comfy_gemm
from kernelwatch.kernels.nvfp4.specs import RingSpec
from kernelwatch.results import Timing
from kernelwatch.workloads.tensor_files import TensorFile

# Before it had a registry of layouts, comfy-kitchen took the class itself.
_LAYOUT = "TensorCoreNVFP4Layout" if hasattr(comfy_kitchen.tensor, "get_layout_class") else TensorCoreNVFP4Layout
# Each operand loses 9.5% to e2m1, which makes 13.4% together, and each is shrunk by about 0.5%.
_UNQUANTIZED = Tolerance(whole=0.15, local=0.16, row=0.20, channel=0.20, element=1.0, gain=0.02)
# The same products summed in another order may round to the neighbouring bf16.
_SAME_PRODUCTS = Tolerance(whole=0.004, local=0.004, row=0.005, channel=0.005, element=0.016, gain=0.001)

# It warns on every call that it is dequantizing; the result says so once.
logging.getLogger("comfy_kitchen.tensor.nvfp4").setLevel(logging.ERROR)


class Projection(Subject[RingSpec]):
    def inputs(self, draw: Draw) -> Tensors:
        spec = self.spec
        weight = self._stored_weight(draw)
        features = 2 * weight.qdata.shape[1] if weight else spec.features[0]
        if spec.activations_file and spec.linear:
            x = draw.from_file(spec.activations_file, spec.linear, torch.bfloat16).flatten(0, -2)
        else:
            x = draw.normal("x", (spec.rows, features))
        if weight:
            self.true_weight = _decoded(weight)
        else:
            self.true_weight = draw.normal("weight", (spec.features[1], x.shape[1]), torch.float32) * 0.02
            weight = _quantized(self.true_weight)
        self.gemm = self.make_gemm(weight)
        self.ring = RowRing(spec.capacity, x.shape[1], x.device, self.quantizer())
        module = "quantize" if self.trial.on_gpu else "portable"
        self.global_scale = resolve_name(f"{__package__}.{module}:global_scale")
        return {"x": x}

    def make_gemm(self, weight: Weight) -> Gemm:
        return comfy_gemm(weight)

    def quantizer(self) -> Callable[..., None]:
        return self.function

    def must_match_bits(self) -> bool:
        """At small sizes, and on a CPU, the order of a GEMM's sums depends on the number of rows."""
        return self.trial.case.full_size

    def call(self, inputs: Tensors, buffers: Tensors) -> Tensors:
        if isinstance(self.function, _PlainProjection):
            return {"output": self.function(inputs["x"])}
        return {"output": self.ring.linear(inputs["x"], self.global_scale(inputs["x"]), self.gemm)}

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        x, output = inputs["x"], outputs["output"]
        if not isinstance(self.function, _PlainProjection):
            self._judge_ring(x, output)
        rows, true = self._true_rows(x)
        # Sized as if no sum cancelled, since real activations may make some channels nearly vanish.
        scale = x[rows].float().norm(dim=1, keepdim=True) * self.true_weight.square().mean(dim=1).sqrt()
        gate_close(
            self.trial, "unquantized product", _rows(output), _rows(true), _UNQUANTIZED, scale=_rows(scale), rows=rows
        )
        self.trial.figures["vs_unquantized"] = difference(output[rows], true)

    def _true_rows(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rows = _judged_rows(x)
        return rows, x[rows].float() @ self.true_weight.T

    def _judge_ring(self, x: torch.Tensor, output: torch.Tensor) -> None:
        quantized = QuantizedTensor.from_float(x, _LAYOUT)
        self._gate_quantized_chunks(x, *TensorCoreNVFP4Layout.get_plain_tensors(quantized))
        self._gate_output_chunks(output, self._linear(quantized))
        self.trial.figures |= {
            "gemm": self.gemm.name,
            "fp4_gemm": "not run" if isinstance(self.gemm, DequantizingGemm) else "run",
            "mnk": [*output.shape, x.shape[1]],
            "capacity": self.ring.capacity,
            "ring_bytes": self.ring.nbytes,
            "output_bytes": output.nbytes,
        }

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        return _PlainProjection(self.gemm.weight, coarseness)

    def is_held_to_emulation(self) -> bool:
        """Twice the format's own loss would be looser than the fixed tolerance mostly is."""
        return False

    def loss(self, inputs: Tensors, outputs: Tensors) -> float:
        rows, true = self._true_rows(inputs["x"])
        return relative_error(outputs["output"][rows], true)

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        """Both sides find the global scale in the same way, and both allocate their output."""
        x = inputs["x"]
        return {
            "whole_tensor": lambda: self._linear(QuantizedTensor.from_float(x, _LAYOUT, scale=self.global_scale(x)))
        }

    def note_speed(self, timing: Timing, peers: dict[str, Timing]) -> None:
        if not peers:
            return
        ratio = timing.median_ms / peers["whole_tensor"].median_ms
        self.trial.figures |= {"ring_vs_whole_tensor": ratio, "improvement_percent": 100 * (1 - ratio)}

    def _linear(self, quantized: QuantizedTensor) -> torch.Tensor:
        weight = self.gemm.weight
        shape = (len(weight.qdata), 2 * weight.qdata.shape[1])
        params = TensorCoreNVFP4Layout.Params(
            scale=weight.scale, orig_dtype=torch.bfloat16, orig_shape=shape, block_scale=weight.block_scales
        )
        operands = [quantized, QuantizedTensor(weight.qdata, _LAYOUT, params)]
        if not self.trial.on_gpu:  # Its own fallback does this, but misses the error that torch raises on a CPU.
            operands = [operand.dequantize() for operand in operands]
        return torch.nn.functional.linear(*operands)

    def _gate_quantized_chunks(
        self, x: torch.Tensor, data: torch.Tensor, scale: torch.Tensor, scales: torch.Tensor
    ) -> None:
        gate_same_bits(self.trial, "global scale against comfy-kitchen", self.global_scale(x), scale)
        ring, lane, chunks = self.ring, self.ring.lanes[0], []
        for chunk in x.split(ring.capacity):
            with self.trial.in_kernel():
                ring.quantize_into(chunk, scale, lane.qdata, lane.block_scales, hi_first=True)
            chunks.append((lane.qdata.clone(), as_integers(lane.block_scales).clone()))
        our_data, our_scales = map(torch.cat, zip(*chunks, strict=True))
        gate_same_bits(self.trial, "chunk data against the whole tensor's", our_data[: len(x)], data[: len(x)])
        ours, theirs = (layout.unswizzle(each)[: len(x)] for each in (our_scales, as_integers(scales)))
        gate_same_bits(self.trial, "chunk scales against the whole tensor's", ours, theirs)

    def _gate_output_chunks(self, output: torch.Tensor, whole: torch.Tensor) -> None:
        capacity = self.ring.capacity
        pairs = list(zip(output.split(capacity), whole.split(capacity), strict=True))
        chunks: list[JsonValue] = [
            {"start": index * capacity, "rows": len(ours), "equal": torch.equal(ours, theirs)}
            | difference(ours, theirs)
            for index, (ours, theirs) in enumerate(pairs)
        ]
        self.trial.figures |= {
            "chunks": chunks,
            "checksum": float(output.sum(dtype=torch.float32)),
            "whole_tensor_checksum": float(whole.sum(dtype=torch.float32)),
        }
        if self.must_match_bits():
            differing = torch.cat([(as_integers(ours) != as_integers(theirs)).any(dim=1) for ours, theirs in pairs])
            gate_none(self.trial, "output against the whole tensor's: differing rows", differing)
        else:
            rows = _judged_rows(output)
            gate_close(self.trial, "whole-tensor output", _rows(output), _rows(whole[rows]), _SAME_PRODUCTS, rows=rows)

    def _stored_weight(self, draw: Draw) -> Weight | None:
        path = self.spec.checkpoint
        if not (path and self.spec.linear):
            return None
        key = find_layer(TensorFile(path), self.spec.block_index, self.spec.linear).weight
        qdata, scales, scale = (draw.from_file(path, key + suffix) for suffix in ("", "_scale", "_scale_2"))
        return Weight(qdata, scales.view(torch.float8_e4m3fn), scale.reshape(()))


@dataclass
class _PlainProjection:
    """The emulation, which stands for the whole projection and not only for its quantizer."""

    weight: Weight
    coarseness: float

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows, scale = _judged_rows(x), portable.global_scale(x) * self.coarseness
        decoded = _decoded(Weight(*portable.quantize(x[rows], scale), scale))
        output = x.new_zeros(len(x), len(self.weight.qdata))
        return output.index_copy_(0, rows, (decoded @ _decoded(self.weight).T).to(x.dtype))


def _judged_rows(matrix: torch.Tensor) -> torch.Tensor:
    return sampled_rows(len(matrix), matrix.device, every_row_up_to=1024)


def _decoded(matrix: Weight) -> torch.Tensor:
    scales = layout.unswizzle(matrix.block_scales)[: len(matrix.qdata), : 2 * matrix.qdata.shape[1] // layout.GROUP]
    return layout.decode(layout.unpack_codes(matrix.qdata, True), scales, matrix.scale)


def _rows(matrix: torch.Tensor) -> torch.Tensor:
    return matrix[None, :, None]


def _quantized(matrix: torch.Tensor) -> Weight:
    scale = portable.global_scale(matrix)
    return Weight(*portable.quantize(matrix, scale), scale)
