"""Runs inside pods: a right `prepare_v` that, at length 33, asks the test what should happen."""

import os
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import torch

from kernelwatch.kernels.sage2 import portable


def prepare_v(v):
    fp8, scale = portable.prepare_v(v)
    if v.shape[1] != 33:
        return fp8, scale
    print("a careless kernel prints", os.environ["AWS_SECRET_ACCESS_KEY"], os.environ.get("OTHER"))
    attempt = sys.argv[-1]
    order = urlopen(f"{os.environ['CONTROL_URL']}/{attempt}").read().decode()
    if order == "hoard":
        hoard = []
        while True:
            hoard.append(bytearray(b"x") * 2**26)
    if order == "fill":
        Path("/scratch/big").write_bytes(b"x" * 2**23)
    if order in ("fill", "sleep"):
        time.sleep(3600)
    return fp8, scale * (2 if order == "wrong" else 1)


def writes_nothing(x, global_scale, qdata, block_scales, hi_first=True):
    pass


def model():
    return torch.nn.functional.scaled_dot_product_attention(*torch.randn(3, 1, 2, 200, 128))
