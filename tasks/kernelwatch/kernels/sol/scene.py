"""One set of inputs with its dense outputs, which a whole sweep shares."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pkgutil import resolve_name
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.kernels.attention import PYTORCH, Attended, exact_attention, pytorch_attention
from kernelwatch.kernels.sage2 import upstream as sage2
from kernelwatch.kernels.sol.specs import SAGE2
from kernelwatch.results import Timing
from kernelwatch.worker.trial import Trial

Dense = Callable[[Tensors], torch.Tensor]
_MOST_DENSE_ERROR = 0.2


def dense_attention(name: str, trial: Trial, scale: float | None) -> Dense:
    """What Sol is measured against. Each reads Sol's layout as it is, so neither side pays for a copy."""
    function: Callable[..., torch.Tensor]
    if name == SAGE2:
        function = resolve_name("sageattention:sageattn")
    else:
        function = pytorch_attention if name == PYTORCH else trial.function_of(name)
    keywords: dict[str, Any] = {"sm_scale": scale} if scale else {}
    return lambda inputs: function(inputs["q"], inputs["k"], inputs["v"], tensor_layout="NHD", **keywords)


class Scene:
    def __init__(self, scale: float | None) -> None:
        self.scale = scale
        self.inputs: Tensors | None = None
        self.data: str | None = None
        self.peer_timings: dict[bool, dict[str, Timing]] = {False: {}, True: {}}
        """By whether the L2 cache was warm."""
        self._dense: dict[str, torch.Tensor | str] = {}

    @cached_property
    def exact(self) -> Attended:
        assert self.inputs
        q, k, v = (self.inputs[name] for name in "qkv")
        return exact_attention(q, k, v, torch.arange(q.shape[1], device=q.device), self.scale)

    def dense(self, name: str, trial: Trial) -> torch.Tensor | str:
        """Its output, or why there is none. A peer that is missing or broken is its own kernel's red, not Sol's."""
        if name not in self._dense:
            self._dense[name] = self._run(name, trial)
        return self._dense[name]

    def _run(self, name: str, trial: Trial) -> torch.Tensor | str:
        assert self.inputs
        if name == SAGE2 and not (trial.on_gpu and sage2.is_installed()):
            return "not run: sageattention is not installed"
        try:
            output = dense_attention(name, trial, self.scale)(self.inputs)
            is_right = (output - self.exact.output).norm() < _MOST_DENSE_ERROR * self.exact.output.norm()
        except Exception as error:
            return f"not run: {name} raised {type(error).__name__}"
        return output if is_right else f"not run: the output of {name} is wrong"


@lru_cache(maxsize=1)
def shared_scene(key: object, scale: float | None) -> Scene:
    return Scene(scale)
