"""`sage2.prepare_v` against the format's definition, and bit for bit against SageAttention's."""

from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.equality import gate_none, gate_same_bits
from kernelwatch.calls.making.guards import Guarded
from kernelwatch.kernels.sage2 import portable, upstream
from kernelwatch.kernels.sage2.portable import SCALE_MAX
from kernelwatch.kernels.sage2.specs import PrepareSpec
from kernelwatch.ops import Layout
from kernelwatch.ops.parts import PAST_GRID
from kernelwatch.results import Fault, Profile
from kernelwatch.worker.bare_subject import Launch
from kernelwatch.worker.gates import difference
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.values import Draw

# Upstream divides with fast math, which is off by up to 2 units in the last place of a float32.
_DIVISION_SLACK = 2.0**-21
_TOKEN_AT_PLACE = (0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15)
_ELEMENTS_AT_ONCE = 2**26
_UPSTREAM_ELEMENTS = 2**31


class PrepareVSubject(Subject[PrepareSpec]):
    def drawn(self, draw: Draw) -> Tensors:
        if self.trial.case.layout is Layout.FUSED and self.spec.needs_upstream:
            # Drawn as the whole fused buffer, so that a seed means what it does in a model's own harness.
            (batch, tokens, heads, channels), dtype = self.form("v")
            return {"v": draw.normal("v", (batch, tokens, 3, heads, channels), dtype)[:, :, 2].contiguous()}
        return super().drawn(draw)

    def views(self, inputs: Tensors, guarded: Guarded) -> Tensors:
        if views := super().views(inputs, guarded):
            self.trial.figures["stride"] = list(views["v"].stride())
        return views

    def members(self, axis: str) -> Tensors:
        return super().members("head_dim" if axis == "channels" else axis)

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        v, fp8, scale = inputs["v"], outputs["fp8"], outputs["scale"]
        batch, _, heads, _ = v.shape
        self._against_definition(v, fp8, scale)
        required = self.spec.needs_upstream and self.trial.profile is Profile.NIGHTLY
        fits_upstream = v.numel() < _UPSTREAM_ELEMENTS // 4 and max(batch, heads) < PAST_GRID
        if required or (self._has_upstream() and fits_upstream):
            self._against_upstream(v, fp8, scale)
        else:
            self.trial.figures["vs_per_channel_fp8"] = "not run"

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        return portable.prepare_v

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        return {"per_channel_fp8": lambda: upstream.per_channel_fp8(inputs["v"])} if self._has_upstream() else {}

    def _has_upstream(self) -> bool:
        return self.trial.on_gpu and upstream.is_installed()

    def _against_definition(self, v: torch.Tensor, fp8: torch.Tensor, scale: torch.Tensor) -> None:
        peak = v.amax(dim=1).maximum(-v.amin(dim=1)).double()
        wanted = peak / SCALE_MAX
        gate_none(self.trial, "scale: NaN or infinite values", ~scale.isfinite(), Fault.NON_FINITE)
        gate_none(self.trial, "scale: wrong values", (peak > 0) & ((scale - wanted).abs() > _DIVISION_SLACK * wanted))
        self.trial.expect(scale, expected=wanted, radius=torch.where(peak > 0, 2 * _DIVISION_SLACK * wanted, torch.inf))

        places = torch.arange(fp8.shape[-1], device=v.device)
        token = places // 16 * 16 + torch.tensor(_TOKEN_AT_PLACE, device=v.device)[places % 16]
        live, token = token < v.shape[1], token.clamp_max(v.shape[1] - 1)
        factor = torch.where(peak > 0, SCALE_MAX / peak, 0).float()
        wrong, missing = (torch.empty_like(fp8, dtype=torch.bool) for _ in range(2))
        errors, sizes = (torch.zeros_like(fp8[:, 0], dtype=torch.float32) for _ in range(2))
        step = max(_ELEMENTS_AT_ONCE // fp8[:, 0].numel(), 1)
        for start in range(0, v.shape[3], step):
            some = slice(start, start + step)
            scaled = (v[:, token, :, some] * factor[:, None, :, some]).permute(0, 3, 2, 1) * live
            low, high = ((scaled * (1 + s)).to(fp8.dtype).float() for s in (-_DIVISION_SLACK, _DIVISION_SLACK))
            actual = fp8[:, some].float()
            if self.trial.expectations is not None:
                self.trial.expect(fp8[:, some], expected=(low + high) / 2, radius=(high - low).abs() / 2)
            missing[:, some] = actual.isnan()
            wrong[:, some] = (actual != low) & (actual != high) & ~actual.isnan()
            errors += (actual.nan_to_num() - scaled).square().sum(1)
            sizes += scaled.square().sum(1)
        self.trial.track("fp8", errors, sizes, torch.float32)
        gate_none(self.trial, "fp8: NaN values", missing, Fault.NON_FINITE)
        gate_none(self.trial, "fp8: wrongly rounded or placed values", wrong)

    def _against_upstream(self, v: torch.Tensor, fp8: torch.Tensor, scale: torch.Tensor) -> None:
        their_fp8, their_scale = upstream.per_channel_fp8(v)
        # Upstream makes NaN of an all-zero channel, where the definition above asks for zeros.
        defined = (their_scale != 0).transpose(1, 2)[..., None]
        their_fp8 = torch.where(defined, their_fp8.view(torch.uint8), fp8.view(torch.uint8)).view(fp8.dtype)
        their_scale = torch.where(their_scale != 0, their_scale, scale)
        for name, ours, theirs in (("fp8", fp8, their_fp8), ("scale", scale, their_scale)):
            count = gate_same_bits(self.trial, f"{name} against per_channel_fp8", ours, theirs)
            self.trial.figures[f"{name}_vs_per_channel_fp8"] = difference(ours, theirs) | {"different_elements": count}
