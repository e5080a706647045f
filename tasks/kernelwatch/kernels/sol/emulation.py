"""Sol's roundings. What they lose on an input, a right kernel may lose."""

import torch

from kernelwatch.kernels.attention import exact_attention, through_int8
from kernelwatch.kernels.sol.oracle import routed_attention
from kernelwatch.kernels.sol.specs import BLOCK, SolSpec


class Emulated:
    """The routed output, moved by as much as rounding moves dense attention. Routes do not depend on int8."""

    def __init__(self, spec: SolSpec, rows: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
        """Only `rows` are worked out, and the rest are zero."""
        self.inputs, self._spec, self._rows = (q, k, v), spec, rows
        routed = routed_attention(spec, {"q": q, "k": k, "v": v}, self._rows)["row"].output
        self._beyond_dense = routed - exact_attention(q, k, v, self._rows, spec.scale).output

    def output(self, coarseness: float) -> torch.Tensor:
        """Rounding v once more stands for rounding the probabilities that it is multiplied by."""
        q, k, v = (((x.float() / coarseness).bfloat16().float() * coarseness).transpose(1, 2) for x in self.inputs)
        if "qk" in self._spec.int8:
            q, k = (through_int8(x, BLOCK, coarseness) for x in (q, k))
        if "pv" in self._spec.int8:
            step = v.abs().amax(dim=2, keepdim=True).clamp_min(1e-30) * (coarseness / 127)
            v = (v / step).round() * step
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        rounded = self._beyond_dense + exact_attention(q, k, v, self._rows, self._spec.scale).output
        return torch.zeros_like(self.inputs[0]).index_copy_(1, self._rows, rounded.bfloat16())
