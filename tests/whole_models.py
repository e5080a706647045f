"""Real models as `--model` takes them, with no word of kernelwatch in them. The seed picks their inputs."""

import os
from functools import cache
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from models import NAMES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = getattr(torch, os.environ.get("MODEL_DTYPE", "bfloat16" if DEVICE == "cuda" else "float32"))
SIDE, STEPS = int(os.environ.get("MODEL_SIDE", 0)), int(os.environ.get("MODEL_STEPS", 0))
TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())


@cache
def _dinov2():
    photograph = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    pixels = (torch.tensor(photograph).permute(2, 0, 1)[None] / 255 - 0.45) / 0.225
    return AutoModel.from_pretrained(NAMES["dinov2"], dtype=DTYPE).to(DEVICE), pixels.to(DEVICE)


def dinov2():
    """Each step is another crop of the public-domain photograph that Matplotlib ships."""
    model, pixels = _dinov2()
    for _ in range(STEPS or 2):
        top, left = torch.randint(128, (2,)).tolist()
        crop = pixels[..., top : top + 384, left : left + 384]
        crop = torch.nn.functional.interpolate(crop, SIDE or 224, mode="bilinear", antialias=True)
        features = model(pixel_values=crop.to(DTYPE)).last_hidden_state
    return features


@cache
def _smollm2():
    model = AutoModelForCausalLM.from_pretrained(NAMES["smollm2"], dtype=DTYPE).to(DEVICE)
    return model, AutoTokenizer.from_pretrained(NAMES["smollm2"])


def smollm2():
    """A passage of the licence, and then two more tokens of it through the cache."""
    model, tokenizer = _smollm2()
    start = int(torch.randint(len(TEXT) - 600, ()))
    tokens = tokenizer(TEXT[start : start + 600], return_tensors="pt").input_ids.to(DEVICE)
    logits, past = [], None
    for some in tokens.tensor_split([-2, -1], dim=1):
        answer = model(some, past_key_values=past)
        logits, past = [*logits, answer.logits], answer.past_key_values
    return torch.cat(logits, dim=1)


@cache
def _hunyuan():
    from diffusers import HunyuanVideoTransformer3DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 128, "text_embed_dim": 32, "pooled_projection_dim": 16}
    layers = {"num_layers": 2, "num_single_layers": 4, "num_refiner_layers": 1, "mlp_ratio": 2}
    with torch.random.fork_rng([]):
        model = HunyuanVideoTransformer3DModel(3, 3, guidance_embeds=False, **sizes, **layers)
    for name, weights in model.named_parameters():  # As drawn, it would hardly heed its attention.
        weights.data *= 8 if "to_v.weight" in name else 2 if "norm_q" in name or name == "proj_out.weight" else 1
    return model.to(DEVICE, DTYPE).eval()


def video():
    """HunyuanVideo's transformer, small and with random weights. 9 of its 24 text tokens are padding."""
    from diffusers import FlowMatchEulerDiscreteScheduler

    model, sampler = _hunyuan(), FlowMatchEulerDiscreteScheduler(shift=7)
    sampler.set_timesteps(STEPS or 20, DEVICE)
    frames, text, pooled = (
        torch.randn(*each).to(DEVICE) for each in ((1, 3, 4, *[SIDE or 16] * 2), (1, 24, 32), (1, 16))
    )
    mask = (torch.arange(24, device=DEVICE) < 15)[None]
    for time in sampler.timesteps:
        flow = model(frames.to(DTYPE), time[None], text.to(DTYPE), mask, pooled.to(DTYPE)).sample
        frames = sampler.step(flow.float(), time, frames).prev_sample
    return {"video": frames}
