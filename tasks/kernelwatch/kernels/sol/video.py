"""Inputs with a video's structure: tokens attend mostly to their neighbours in space and time.

On Gaussian inputs no block matters more than another, so sparse attention's error there says nothing.
"""

import math

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.kernels.sol.specs import SolSpec
from kernelwatch.worker.values import Draw

_CHANNELS = 128
_PEAK_SCORE = 10.0
_REACH = (2.0, 4.0, 10.0)  # In frames, rows and columns.
_PROMPT_SCORE = 3.0


def _smooth_field(draw: Draw, positions: torch.Tensor, batch: int, heads: int) -> torch.Tensor:
    """Unit vectors whose dot product falls off with distance, each head at its own rate."""
    rates = draw.normal("", (batch, 1, heads, 3, _CHANNELS // 2), torch.float32)
    rates *= 0.7 + 0.6 * draw.uniform((batch, 1, heads, 1, 1))
    phase = torch.stack([positions[:, axis, None, None] * rates[..., axis, :] for axis in range(3)]).sum(0)
    return torch.cat([phase.cos(), phase.sin()], dim=-1) / math.sqrt(_CHANNELS / 2)


def video_qkv(draw: Draw, spec: SolSpec) -> Tensors:
    assert spec.frame
    height, width = spec.frame
    shape = (spec.batch, spec.tokens, spec.heads, _CHANNELS)
    index = torch.arange(spec.tokens, device=draw.device) - spec.conditioning
    grid = torch.stack([index // (height * width), index // width % height, index % width], dim=1)
    positions = grid / torch.tensor(_REACH, device=draw.device)
    is_video = (index >= 0)[None, :, None, None]

    def noise(video: float) -> torch.Tensor:
        return draw.normal("", shape, torch.float32) * torch.where(is_video, video, 1.0)

    place = _smooth_field(draw, positions, spec.batch, spec.heads) * is_video * math.sqrt(_PEAK_SCORE * _CHANNELS**0.5)
    # Every query leans toward the conditioning keys, as it does toward a prompt.
    prompt = draw.normal("", (spec.batch, 1, spec.heads, _CHANNELS), torch.float32)
    prompt *= math.sqrt(_PROMPT_SCORE * _CHANNELS**0.5) / prompt.norm(dim=-1, keepdim=True)
    content = _smooth_field(draw, positions, spec.batch, spec.heads) * is_video * math.sqrt(_CHANNELS)
    return {
        "q": (place + prompt + noise(0.4)).bfloat16(),
        "k": (place + prompt * ~is_video + noise(0.4)).bfloat16(),
        "v": (content + noise(0.5)).bfloat16(),
    }
