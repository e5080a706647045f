"""The sizes at which each axis is tried. They go as far as the reference's cost allows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from kernelwatch.adding.axes import Axes
from kernelwatch.adding.probe import Place, Probe
from kernelwatch.ops import Axis
from kernelwatch.ops.parts import Holds

# The values that a reference may make and the calls that it may take, for a case on any machine, and for a timed one.
_ON_A_CPU, _ON_A_GPU = np.array([2**25, 20_000]), np.array([2**29, 20_000])
_FLOPS_A_VALUE = 64
_FEW, _MOST_HUNTED, _MOST_TIMED, _WIDEST_TIMED = 16, 320, 2**15, 4096
_BESIDE_TILES, _PAST_BLOCKS = (17, 63, 65, 129), (1031, 4099, 33_001, 70_001)
_ROUND, _MANY = (256, 1024, 4096, 32_768), (3, 32, 33)
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


class _Meter(TorchFunctionMode):
    values = calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.values, self.calls = self.values + result.numel(), self.calls + 1
        return result


class Cost:
    """Along each axis it is at most quadratic, as attention's is, and the axes multiply."""

    def __init__(self, probe: Probe, axes: Axes) -> None:
        def measured(sizes: Mapping[str, int]) -> list[float]:
            call = probe.call_at(axes.at(sizes))
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flops, _Meter() as meter:
                probe.answers(call)
            return [max(meter.values, flops.get_total_flops() / _FLOPS_A_VALUE, 1), max(meter.calls, 1)]

        self._usual, self._base, self._curves = axes.usual, np.array(measured({})), {}
        for name in axes.varied:
            factors = [each for each in (2, 4) if probe.accepts(axes.at({name: each * axes.usual[name]}))]
            costs = [self._base, *(measured({name: each * axes.usual[name]}) for each in factors)]
            self._curves[name] = np.polyfit([1, *factors], np.array(costs) / self._base, len(factors)).clip(0)

    def fits(self, sizes: Mapping[str, int], budget: Any) -> bool:
        growths = (np.polyval(self._curves[name], size / self._usual[name]) for name, size in sizes.items())
        return bool((math.prod(growths, start=self._base) <= np.maximum(budget, 2 * self._base)).all())


def ranges_of(probe: Probe, axes: Axes, cost: Cost, floor: int | None) -> dict[str, Axis]:
    """No axis that is at least `floor` goes below its usual size, since unknown integers may point into it."""
    is_few = {
        name: size <= _FEW and name not in _last_axes(probe, axes) + axes.varied[:1]
        for name, size in axes.usual.items()
    }
    most = {name: max(2 * axes.usual[name], 4 if is_few[name] else _MOST_HUNTED) for name in axes.varied}
    alone = dict(most)
    while not cost.fits(most, _ON_A_CPU) and most != {name: axes.usual[name] for name in most}:
        name = max(most, key=lambda name: most[name] / axes.usual[name])
        most[name] = max(most[name] * 3 // 4, axes.usual[name])
    ranges = {name: Axis(size, [size]) for name, size in axes.usual.items()}
    for name in axes.varied:
        usual = axes.usual[name]
        step = next((x for x in _STEPS if usual % x == 0 and probe.accepts(axes.at({name: usual + x}))), usual)
        least = usual if floor is not None and usual >= floor else step
        wanted = (least, alone[name]) + (
            (*_MANY, usual + step) if is_few[name] else (2 * usual, *_BESIDE_TILES, *_ROUND, *_PAST_BLOCKS)
        )
        rounded = {-(-size // step) * step for size in wanted if size >= least} - {usual}
        listed = sorted(size for size in rounded if cost.fits({name: size}, _ON_A_CPU))
        is_indexed = any(name == kind.limit and kind.holds != Holds.BOUNDS for kind in probe.kinds.values())
        if name not in _last_axes(probe, axes) and not is_indexed:  # More rows find little, and a GPU times them.
            listed = [size for size in listed if size <= _PAST_BLOCKS[1]]
        ranges[name] = Axis(usual, range(least, most[name] + 1, step), listed)
    return ranges


def _last_axes(probe: Probe, axes: Axes) -> list[str]:
    """Not a small one of a side input, such as a convolution's taps."""
    floats = {name: x for name, x in probe.tensors.items() if x.is_floating_point()}
    places = [
        Place(name, x.dim() - 1)
        for at, (name, x) in enumerate(floats.items())
        if x.dim() and (not at or x.shape[-1] >= _FEW)
    ]
    last = [axes.expressions.get(place, "") for place in places]
    return [name for name in axes.varied if any(name in text.split() for text in last)]


def middle_of(probe: Probe, axes: Axes, cost: Cost, ranges: Mapping[str, Axis]) -> dict[str, int]:
    """Sizes that fill a GPU. The width of a head stays, since few kernels take another."""
    has_heads = any(x.dim() > 3 for x in probe.tensors.values())
    widths = _last_axes(probe, axes)
    most = dict.fromkeys([] if has_heads else widths, _WIDEST_TIMED) | dict.fromkeys(axes.varied[:1], _MOST_TIMED)
    middle = {name: axes.usual[name] for name in most}
    for name in [*most] * 15:
        if 2 * middle[name] <= most[name] and cost.fits(middle | {name: 2 * middle[name]}, _ON_A_GPU):
            middle[name] *= 2
    return {name: size for name, size in middle.items() if size != ranges[name].usual}
