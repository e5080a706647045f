"""Two real models on fixed inputs, with no word of kernelwatch in them. `python tests/models.py NAME` runs one."""

import hashlib
import sys
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

NAMES = {"dinov2": "facebook/dinov2-small", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_PROMPT = "Say in two sentences what this licence allows.\n\n"


def dinov2(side=280):
    """On the public-domain photograph that Matplotlib ships."""
    photograph = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    pixels = torch.tensor(photograph).permute(2, 0, 1)[None] / 255
    pixels = torch.nn.functional.interpolate((pixels - 0.45) / 0.225, side, mode="bilinear", antialias=True)
    model = AutoModel.from_pretrained(NAMES["dinov2"])
    return lambda: model(pixel_values=pixels).last_hidden_state


def smollm2(characters=1800, new_tokens=4):
    text = _PROMPT + " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())[:characters]
    prompt = AutoTokenizer.from_pretrained(NAMES["smollm2"])(text, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(NAMES["smollm2"], dtype=torch.float32)
    asked = {"max_new_tokens": new_tokens, "min_new_tokens": new_tokens, "do_sample": False}
    return lambda: torch.stack(
        model.generate(**prompt, **asked, output_logits=True, return_dict_in_generate=True).logits
    )


if __name__ == "__main__":
    with torch.no_grad():
        output = globals()[sys.argv[1]](*map(int, sys.argv[2:]))()
    print(hashlib.sha256(output.numpy().tobytes()).hexdigest())
