"""How far a model's output is from its exact one, by the measures that suit it."""

import base64
import io
import math
import re

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.results.model_run import Distance

_LEAST_VOCABULARY, _LEAST_SIDE, _LONGEST_SIDE, _COLOURS = 10_000, 8, 512, 3
_VALUES_AT_ONCE = 2**24
_NAMES_A_PICTURE = re.compile("image|picture|pixel|video|frame", re.IGNORECASE)
_NAMES_LOGITS = re.compile("logit|scores", re.IGNORECASE)
_OF_TOKENS, _RULES_OUT = (torch.int64, torch.int32, torch.bool), -9000
UNLIKE = Distance(error=1)
"""For an output that is missing or has another shape, as when a generation ends sooner."""


def distances(outputs: Tensors, exact: Tensors) -> dict[str, Distance]:
    return {name: _distance(name, outputs[name], x) if name in outputs else UNLIKE for name, x in exact.items()}


def loss_of(outputs: Tensors, exact: Tensors) -> float:
    return max(each.error for each in distances(outputs, exact).values())


def broken_values(outputs: Tensors) -> dict[str, int]:
    """Minus infinity is how a model rules a token out."""
    return {name: int((x.isnan() | x.isposinf()).sum()) for name, x in outputs.items() if x.is_floating_point()}


def _distance(name: str, output: torch.Tensor, exact: torch.Tensor) -> Distance:
    if output.shape != exact.shape:
        return UNLIKE
    if exact.is_complex():
        output, exact = torch.view_as_real(output), torch.view_as_real(exact)
    is_picture = _as_frames(name, exact) is not None
    if exact.dtype in _OF_TOKENS or (exact.dtype is torch.uint8 and not is_picture):
        changed = float((output != exact).double().mean())
        return Distance(error=changed, changed_tokens=changed)
    error = size = 0.0
    for ours, theirs in zip(*(x.flatten().split(_VALUES_AT_ONCE) for x in (output, exact)), strict=True):
        ours, theirs = ours.double(), theirs.double()
        ours, theirs = (x[~_is_ruled_out(ours, theirs, exact.dtype)] for x in (ours, theirs))
        error, size = error + float((ours - theirs).nan_to_num(math.inf).square().sum()), size + float(theirs @ theirs)
    found = Distance(error=math.sqrt(error / size) if size else float(error > 0))
    if is_picture and math.isfinite(error):
        span = float(exact.max()) - float(exact.min())
        found.psnr = 10 * math.log10(span**2 * exact.numel() / error) if error and span else math.inf
    elif exact.dim() and (_NAMES_LOGITS.search(name) or exact.shape[-1] >= _LEAST_VOCABULARY):
        found.changed_tokens = float((output.argmax(-1) != exact.argmax(-1)).double().mean())
    return found


def _is_ruled_out(ours: torch.Tensor, theirs: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Models do that to a token by the type's least value, or by one such as -1e9. Either would dwarf the rest."""
    if not dtype.is_floating_point:
        return torch.zeros_like(ours, dtype=torch.bool)
    return (ours.minimum(theirs) <= torch.finfo(dtype).min) | ((ours == theirs) & (ours < _RULES_OUT))


def _as_frames(name: str, x: torch.Tensor) -> torch.Tensor | None:
    """As [..., colour, height, width], if its shape or its name says that it is a picture or a video."""
    if x.dtype in _OF_TOKENS or _NAMES_LOGITS.search(name):
        return None
    for colours in (-1, -3, -4)[: x.dim() - 1 if x.dim() > 3 else 2 * (x.dim() == 3)]:
        frames = x.movedim(colours, -3)
        is_drawn = frames.shape[-3] == _COLOURS and min(frames.shape[-2:]) >= _LEAST_SIDE
        if is_drawn and frames.shape[-1] < _LEAST_VOCABULARY:
            return frames
    is_named = x.dim() >= 2 and min(x.shape[-2:]) >= _LEAST_SIDE and _NAMES_A_PICTURE.search(name)
    return x.unsqueeze(-3) if is_named else None


def pictures(name: str, output: torch.Tensor, exact: torch.Tensor) -> list[str]:
    """The middle frame of the first member, of each, on the exact one's scale. NaN is black."""
    import matplotlib.image  # It is slow to import, and pictures are rarely asked for.

    found, low, high = [], float(exact.min()), float(exact.max())
    for x in (exact, output) if output.shape == exact.shape else ():
        if (frame := _as_frames(name, x)) is None:
            break
        while frame.dim() > 3:
            frame = frame[len(frame) // 2 if frame.dim() == 4 and x.dim() > 4 else 0]
        step = -(-max(frame.shape) // _LONGEST_SIDE)
        shades = ((frame[:, ::step, ::step].float() - low) / ((high - low) or 1)).nan_to_num(0).clamp(0, 1)
        matplotlib.image.imsave(
            file := io.BytesIO(), shades.expand(_COLOURS, -1, -1).movedim(0, -1).contiguous().numpy()
        )
        found.append(base64.b64encode(file.getvalue()).decode())
    return found
