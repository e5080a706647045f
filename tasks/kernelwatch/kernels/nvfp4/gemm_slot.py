"""`nvfp4.gemm`: the user's CuTe DSL class compiles for SM120, and on SM120 it carries the ring."""

import importlib
import importlib.metadata
import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.kernels.nvfp4.projections import Projection
from kernelwatch.kernels.nvfp4.ring import Gemm, Weight
from kernelwatch.kernels.nvfp4.specs import FEATURES, RingSpec
from kernelwatch.results import Skip
from kernelwatch.worker.bare_subject import BareSubject
from kernelwatch.worker.trial import NotRunError, Trial
from kernelwatch.worker.values import Draw

_BLOCK_SCALED_MMA = re.compile(r"^\s*mma\.sync\S*(?=\S*\.block_scale)\S*\.kind::mxf4nvf4", re.MULTILINE)


def _require_extra() -> None:
    """The class imports it too, and that failing would be taken for the class's own fault."""
    if find_spec("cutlass") is None:
        raise NotRunError(Skip.NOT_INSTALLED, "needs nvidia-cutlass-dsl: install kernelwatch's [sm120] extra")


def _sm120() -> Any:
    return importlib.import_module("kernelwatch.kernels.nvfp4.sm120")


class Compiles(BareSubject[RingSpec]):
    @classmethod
    def require(cls, trial: Trial) -> None:
        _require_extra()

    def inputs(self, draw: Draw) -> Tensors:
        return {}

    def call(self, tensors: Tensors) -> Tensors:
        k, n = FEATURES["attn_qkv_proj"]
        self.ptx: str = _sm120().sm120_ptx(self.function, n, k)
        return {}

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        count = len(_BLOCK_SCALED_MMA.findall(self.ptx))
        self.trial.gate("PTX that does not target sm_120a", ".target sm_120a" not in self.ptx, 0)
        self.trial.gate("PTX with no block-scaled mxf4nvf4 instruction", count == 0, 0)
        self.trial.figures |= {
            "block_scaled_instructions": count,
            "fused_alpha": _sm120().fuses_alpha(self.function),
            "cutlass_dsl": importlib.metadata.version("nvidia-cutlass-dsl"),
        }


class Sm120Projection(Projection):
    @classmethod
    def require(cls, trial: Trial) -> None:
        if not trial.on_gpu or torch.cuda.get_device_capability()[0] != 12:
            raise NotRunError(Skip.HARDWARE, "the FP4 GEMM needs an SM120 card")
        _require_extra()

    def make_gemm(self, weight: Weight) -> Gemm:
        gemm: Gemm = _sm120().Sm120Gemm(self.function, weight)
        return gemm

    def quantizer(self) -> Callable[..., None]:
        return self.trial.function_of("nvfp4.quantize_into")
