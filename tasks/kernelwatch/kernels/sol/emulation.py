"""Sol's roundings. What they lose on an input, a right kernel may lose."""

import torch

from kernelwatch.kernels.attention import exact_attention, through_int8
from kernelwatch.kernels.sol.oracle import routed_attention
from kernelwatch.kernels.sol.specs import BLOCK, SolSpec


class Emulated:
    """The routed output, moved by as much as rounding moves dense attention. Routes do not depend on int8."""

    def __init__(self, spec: SolSpec, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
        self.inputs, self._spec, self._rows = (q, k, v), spec, torch.arange(q.shape[1], device=q.device)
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
        return (self._beyond_dense + exact_attention(q, k, v, self._rows, self._spec.scale).output).bfloat16()
