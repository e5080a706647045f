"""The setting `qkv_file`: a safetensors file of q, k and v, or a capture of one attention call."""

import math
from pathlib import Path

from kernelwatch.calls.files import MAIN
from kernelwatch.calls.model import SavedCall
from kernelwatch.calls.tensor_files import FLOAT_TYPES, TensorFile
from kernelwatch.calls.workloads.folder import read_folder
from kernelwatch.ops import Case
from kernelwatch.ops.cases import Given
from kernelwatch.support.errors import UsageError

_CHANNELS = 128


def from_qkv_file(case: Case, path: str) -> Case:
    return case.variant(case.name, {"file": path}, given=_given(path), own_inputs=True)


def require_qkv_file(path: str) -> int:
    """Require q, k and v of one shape, [batch,] tokens, heads, 128. Returns the number of tokens."""
    given = _given(path)
    file = TensorFile(given.file)
    q, k, v = (file.entry(key, FLOAT_TYPES).shape for key in given.keys.values())
    if not q == k == v or len(q) not in (3, 4) or q[-1] != _CHANNELS:
        raise UsageError(f"{path}: q, k and v must all be [batch, tokens, heads, 128], not {q}, {k} and {v}")
    tokens, heads = (q[-2], q[-3]) if given.is_transposed else (q[-3], q[-2])
    if heads > max(tokens, 256):
        raise UsageError(f"{path}: {q} looks like [batch, heads, tokens, 128]; save it with tokens before heads")
    return tokens


def _given(path: str) -> Given:
    if not Path(path).is_dir():
        return Given(path, {name: name for name in "qkv"})
    calls = list(filter(_is_plain_self_attention, read_folder(Path(path)).calls))
    if not all(call.file for call in calls):
        raise UsageError(f"{path} holds only shapes, and no values")
    if not calls:
        raise UsageError(f"{path} holds no self-attention with heads of 128, the usual scale and no causal mask")
    if len(calls) > 1:
        example = Path(calls[0].described_in).parent
        raise UsageError(f"{path} holds {len(calls)} calls; capture one with --only, or name its folder, as {example}")
    (call,) = calls
    is_transposed = _keyword(call, "tensor_layout") == "HND"
    return Given(call.file or "", {name: f"{MAIN}/{name}" for name in "qkv"}, call.sha256, is_transposed)


def _keyword(call: SavedCall, name: str) -> object:
    return call.keywords[name].value if name in call.keywords else None


def _is_plain_self_attention(call: SavedCall) -> bool:
    shapes = [call.tensors[name].shape for name in "qkv" if name in call.tensors]
    scale = _keyword(call, "sm_scale") or _keyword(call, "scale")
    return (
        bool(shapes)
        and shapes == [[*shapes[0][:3], _CHANNELS]] * 3
        and not _keyword(call, "is_causal")
        and (not isinstance(scale, int | float) or math.isclose(scale, _CHANNELS**-0.5))
    )
