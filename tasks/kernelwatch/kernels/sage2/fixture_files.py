"""The fixture folder: eleven tensors and a manifest of their hashes."""

import hashlib
import json
import pickle
import platform
import shutil
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Literal

import torch
from pydantic import BaseModel, Field, ValidationError

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.guards import as_bytes
from kernelwatch.kernels.sage2.portable import SCALE_MAX
from kernelwatch.results import Environment
from kernelwatch.sources import file_sha256
from kernelwatch.support.errors import UsageError

SCHEMA = "vortex-exact-phase2b-aligned-fixtures"
MAIN_LOOP = "qk_int8_sv_f8_accum_f16_fuse_v_scale_attn_inst_buf"
SHAPE = {"batch": 1, "heads": 1, "q": 128, "kv": 192, "d": 128}
INPUT_NAMES = ("q_bf16", "k_bf16", "v_bf16")
TENSOR_NAMES = (
    *INPUT_NAMES,
    *("k_mean_bf16", "q_int8", "q_scale_fp32", "k_int8", "k_scale_fp32"),
    *("v_fp8_e4m3", "v_scale_fp32", "public_output_bf16"),
)


class TensorEntry(BaseModel):
    path: str
    shape: list[int]
    dtype: str
    tensor_sha256: str
    file_sha256: str
    size_bytes: int
    reload_verified: bool = True


class Capturer(BaseModel):
    compute_capability: tuple[int, int] | None = None


class Manifest(BaseModel):
    schema_name: Literal["vortex-exact-phase2b-aligned-fixtures"] = Field(alias="schema")
    version: Literal[1]
    tensors: dict[str, TensorEntry]
    environment: Capturer = Capturer()


def _describe(path: Path, tensor: torch.Tensor) -> TensorEntry:
    return TensorEntry(
        path=path.name,
        shape=list(tensor.shape),
        dtype=str(tensor.dtype),
        tensor_sha256=hashlib.sha256(as_bytes(tensor).cpu().numpy().tobytes()).hexdigest(),
        file_sha256=file_sha256(path),
        size_bytes=path.stat().st_size,
    )


def read_fixtures(folder: Path) -> tuple[Tensors, list[str]]:
    """The tensors that match the manifest, and what is wrong with each of the others."""
    manifest = _read_manifest(folder / "manifest.json")
    tensors, problems = {}, []
    for name in TENSOR_NAMES:
        entry = manifest.tensors[name]
        # A manifest's paths start wherever its writer stood; the files lie beside it.
        path = folder / PureWindowsPath(entry.path).name
        if not path.is_file():
            problems.append(f"{path.name} is missing")
        elif file_sha256(path) != entry.file_sha256:
            problems.append(f"{path.name} does not have the manifest's file_sha256")
        elif (tensor := _load(path)) is None:
            problems.append(f"{path.name} does not hold just a tensor")
        else:
            found = _describe(path, tensor)
            fields = ("shape", "dtype", "tensor_sha256", "size_bytes")
            if wrong := [field for field in fields if getattr(found, field) != getattr(entry, field)]:
                problems.append(f"{path.name} does not have the manifest's {' or '.join(wrong)}")
            else:
                tensors[name] = tensor
    return tensors, problems


def captured_on(folder: Path) -> tuple[int, int] | None:
    return _read_manifest(folder / "manifest.json").environment.compute_capability


def _load(path: Path) -> torch.Tensor | None:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        return None
    tensor = content.get("tensor") if isinstance(content, dict) else None
    return tensor if isinstance(tensor, torch.Tensor) else None


def _read_manifest(path: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    if missing := [name for name in TENSOR_NAMES if name not in manifest.tensors]:
        raise UsageError(f"{path} does not list {', '.join(missing)}")
    return manifest


def write_fixtures(folder: Path, tensors: Tensors, seed: int, environment: Environment) -> None:
    """Write a folder that has been read back. The manifest lands last, so half a capture never verifies."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        entries = {}
        for name in TENSOR_NAMES:
            tensor = tensors[name].cpu().clone()
            torch.save({"tensor": tensor}, draft / f"{name}.pt")
            entries[name] = _describe(draft / f"{name}.pt", tensor).model_dump()
        manifest = _manifest_head(seed, environment) | {"tensors": entries}
        (draft / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        if problems := read_fixtures(draft)[1]:
            raise OSError(f"the fixtures did not read back: {problems[0]}")
        folder.mkdir(parents=True, exist_ok=True)
        for name in [*(f"{name}.pt" for name in TENSOR_NAMES), "manifest.json"]:
            shutil.copyfile(draft / name, folder / name)


def _manifest_head(seed: int, environment: Environment) -> dict[str, object]:
    build, facts = environment.builds.get("sageattention"), environment.facts
    return {
        "schema": SCHEMA,
        "version": 1,
        "status": "captured_and_reload_verified",
        "shape": SHAPE,
        "epochs": SHAPE["kv"] // 64,
        "seed": seed,
        "scope": "the main loop reads the quantized tensors; the bf16 ones are what they were made from",
        "reference": {
            "sageattention_version": build.version if build else None,
            "sageattention_commit": build.commit if build else None,
            "sageattention_binaries": build.binaries if build else {},
            "mainloop": MAIN_LOOP,
            "tensor_layout": "NHD",
            "causal": False,
            "qk_quant_granularity": "per_warp",
            "v_scale_max": SCALE_MAX,
        },
        "environment": {
            "image": facts.get("image"),
            "gpu": environment.device,
            "compute_capability": list(torch.cuda.get_device_capability()) if environment.has_gpu else None,
            "torch": facts["torch"],
            "cuda": facts.get("cuda"),
            "python": platform.python_version(),
        },
    }
