"""Whole projections through the row ring, and through comfy-kitchen's whole-tensor path, against the reference."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import comfy_kitchen.tensor
import torch
from comfy_kitchen.tensor import QuantizedTensor, TensorCoreNVFP4Layout
from pydantic import JsonValue

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.closeness import as_integers
from kernelwatch.calls.making.equality import gate_same_bits
from kernelwatch.calls.tensor_files import TensorFile
from kernelwatch.kernels.nvfp4 import layout, oracle, portable
from kernelwatch.kernels.nvfp4.checkpoint import find_layer
from kernelwatch.kernels.nvfp4.oracle import as_one_head, decoded, judged_rows
from kernelwatch.kernels.nvfp4.ring import DequantizingGemm, Gemm, RowRing, Weight, comfy_gemm
from kernelwatch.kernels.nvfp4.specs import RingSpec
from kernelwatch.results import Fault, Timing
from kernelwatch.worker.bare_subject import BareSubject, Launch
from kernelwatch.worker.gates import Tolerance, difference, gate_close, relative_error
from kernelwatch.worker.values import Draw

# Before it had a registry of layouts, comfy-kitchen took the class itself.
_LAYOUT = "TensorCoreNVFP4Layout" if hasattr(comfy_kitchen.tensor, "get_layout_class") else TensorCoreNVFP4Layout
# Each operand loses 9.5% to e2m1, which makes 13.4% together, and each is shrunk by about 0.5%.
_UNQUANTIZED = Tolerance(whole=0.15, local=0.16, row=0.20, channel=0.20, element=1.0, gain=0.02)
# cuBLAS picks the order of its sums by the shape, so the same products may round to the neighbouring bf16.
_SAME_PRODUCTS = Tolerance(whole=0.004, local=0.004, row=0.005, channel=0.005, element=0.016, gain=0.001)

_COMFY_LOG = logging.getLogger("comfy_kitchen.tensor.nvfp4")


class Projection(BareSubject[RingSpec]):
    def inputs(self, draw: Draw) -> Tensors:
        spec = self.spec
        weight = self._stored_weight(draw)
        features = 2 * weight.qdata.shape[1] if weight else spec.features[0]
        if self.trial.case.given:
            x = draw.given("x", torch.bfloat16).flatten(0, -2)
        else:
            x = draw.normal("x", (spec.rows, features))
        if weight:
            self.true_weight = decoded(weight)
        else:
            self.true_weight = draw.normal("weight", (spec.features[1], x.shape[1]), torch.float32) * 0.02
            weight = _quantized(self.true_weight)
        self.gemm = self.make_gemm(weight)
        self.has_fp4_units = not isinstance(self.gemm, DequantizingGemm)
        # It warns whenever it dequantizes. With no FP4 units that is every call; with them, the warning says why.
        _COMFY_LOG.setLevel(logging.WARNING if self.has_fp4_units else logging.ERROR)
        self.ring = RowRing(spec.capacity, x.shape[1], x.device, self.quantizer())
        module = "quantize" if self.trial.on_gpu else "portable"
        self.global_scale = resolve_name(f"{__package__}.{module}:global_scale")
        return {"x": x}

    def make_gemm(self, weight: Weight) -> Gemm:
        return comfy_gemm(weight)

    def quantizer(self) -> Callable[..., None]:
        return self.function

    def call(self, tensors: Tensors) -> Tensors:
        x = tensors["x"]
        if isinstance(self.function, _PlainProjection):
            return {"output": self.function(x)}
        return {"output": self.ring.linear(x, self.global_scale(x), self.gemm)}

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        x, output = inputs["x"], outputs["output"]
        if not isinstance(self.function, _PlainProjection):
            self._judge_ring(x, output)
        rows, true = self._true_rows(x)
        # Sized as if no sum cancelled, since real activations may make some channels nearly vanish.
        scale = x[rows].float().norm(dim=1, keepdim=True) * self.true_weight.square().mean(dim=1).sqrt()
        actual, expected, scale = map(as_one_head, (output, true, scale))
        gate_close(self.trial, "unquantized product", actual, expected, _UNQUANTIZED, scale=scale, rows=rows)
        self.trial.figures["vs_unquantized"] = difference(output[rows], true)

    def _true_rows(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rows = judged_rows(x)
        return rows, x[rows].float() @ self.true_weight.T

    def _judge_ring(self, x: torch.Tensor, output: torch.Tensor) -> None:
        quantized = QuantizedTensor.from_float(x, _LAYOUT)
        data, scale, scales = TensorCoreNVFP4Layout.get_plain_tensors(quantized)
        self._gate_quantized_chunks(x, data, scale, scales)
        whole = self._watched_linear(quantized)
        tolerance = oracle.FP4_GEMM if self.has_fp4_units else oracle.DEQUANTIZING_GEMM
        products = {"the ring's GEMM": output, "the whole tensor's GEMM": whole}
        oracle.gate_products(self.trial, Weight(data, scales, scale), self.gemm.weight, products, tolerance)
        self._gate_output_chunks(output, whole)
        self.trial.figures |= {
            "gemm": self.gemm.name,
            "fp4_gemm": "run" if self.has_fp4_units else "not run",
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

    def _watched_linear(self, quantized: QuantizedTensor) -> torch.Tensor:
        """If its FP4 GEMM raises, comfy-kitchen logs a line and dequantizes: the answer is right, and slow."""
        watching = patch.object(TensorCoreNVFP4Layout, "dequantize", wraps=TensorCoreNVFP4Layout.dequantize)
        with self.trial.in_kernel(), watching as dequantize:
            whole = self._linear(quantized)
        if self.has_fp4_units:
            name = "operands that comfy-kitchen's linear layer dequantized, on a card with FP4 units"
            self.trial.gate(name, dequantize.call_count, 0, Fault.EXCEPTION)
        return whole

    def _linear(self, quantized: QuantizedTensor) -> torch.Tensor:
        weight = self.gemm.weight
        shape = (len(weight.qdata), 2 * weight.qdata.shape[1])
        params = TensorCoreNVFP4Layout.Params(
            scale=weight.scale, orig_dtype=torch.bfloat16, orig_shape=shape, block_scale=weight.block_scales
        )
        operands = [quantized, QuantizedTensor(weight.qdata, _LAYOUT, params)]
        # Its own fallback does this, but misses the error that torch raises on a CPU.
        if not (self.trial.on_gpu or self.has_fp4_units):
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
        rows = judged_rows(output)
        ours, theirs = as_one_head(output), as_one_head(whole[rows])
        gate_close(self.trial, "whole-tensor output", ours, theirs, _SAME_PRODUCTS, rows=rows)
        apart = torch.cat([_row_errors(*pair) for pair in pairs])
        where = f"row {int(apart.argmax())}"
        self.trial.gate("whole-tensor output: worst of all rows", float(apart.max()), _SAME_PRODUCTS.row, where=where)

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
        rows, scale = judged_rows(x), portable.global_scale(x) * self.coarseness
        rounded = decoded(Weight(*portable.quantize(x[rows], scale), scale))
        output = x.new_zeros(len(x), len(self.weight.qdata))
        return output.index_copy_(0, rows, (rounded @ decoded(self.weight).T).to(x.dtype))


def _row_errors(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    error, size = (torch.linalg.vector_norm(x, dim=1, dtype=torch.float32) for x in (actual - expected, expected))
    return (error / size).nan_to_num(0)


def _quantized(matrix: torch.Tensor) -> Weight:
    scale = portable.global_scale(matrix)
    return Weight(*portable.quantize(matrix, scale), scale)
