"""Both quantizers against the format's definition: every scale and code must be the nearest one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import comfy_kitchen
import torch
from torch.nn.functional import pad

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.equality import gate_none, gate_same_bits
from kernelwatch.kernels.nvfp4 import layout, portable
from kernelwatch.kernels.nvfp4.layout import E2M1_MAX, E4M3_MAX, GROUP
from kernelwatch.kernels.nvfp4.specs import QuantizeSpec
from kernelwatch.ops import Values
from kernelwatch.results import Fault
from kernelwatch.worker.bare_subject import Launch
from kernelwatch.worker.gates import sampled_rows
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.values import Draw

# Back ends divide, or multiply by an approximate reciprocal: a few units in a float32's last place.
_DIVISION_SLACK = 2.0**-20
# Rounding Gaussian values to e2m1 costs 9.5%. One row of 16 values may cost twice that.
_ROW_ERROR, _ROW_ERROR_OF_ONE_GROUP = 0.115, 0.22
_EVERY_ROW_UP_TO = 50_000


class _Quantizer(Subject[QuantizeSpec]):
    def drawn(self, draw: Draw) -> Tensors:
        spec = self.spec
        x = draw.normal("x", *self.form("x"))
        if spec.ties:
            # Quarters, under scales that are powers of two: every back end sees the very same ties.
            x = (8 * x).round().clamp(-24, 24) / 4
            x[:, ::GROUP] = E2M1_MAX
            return {"x": x, "global_scale": torch.tensor(2.0**-6, device=x.device)}
        peak = x.amax().maximum(-x.amin()).float()
        scale = peak * (spec.scale_factor / (E2M1_MAX * E4M3_MAX))
        return {"x": x, "global_scale": scale.to(self.form("global_scale")[1])}

    def expect(self, inputs: Tensors, outputs: Tensors) -> None:
        """The bytes on which every right quantizer agrees: those that hold no zero, and are not near a tie."""
        x, whole = inputs["x"].float(), inputs["global_scale"].float()
        x = pad(x, (0, 0, 0, len(outputs["qdata"]) - len(x)))
        low, high = (
            portable.quantize(x, whole * (1 + slack), True, self.spec.hi_first)
            for slack in (-4 * _DIVISION_SLACK, 4 * _DIVISION_SLACK)
        )
        has_no_zero = ((low[0] & 0x70 > 0) & (low[0] & 0x07 > 0), low[1].float() > 0)
        for name, one, other, is_sure in zip(("qdata", "block_scales"), low, high, has_no_zero, strict=True):
            expected = one.float()[: len(outputs[name])]
            radius = torch.where(is_sure & (one.float() == other.float()), 0, torch.inf)[: len(expected)]
            self.trial.expect(outputs[name], expected=expected, radius=radius)

    def around_call(self) -> AbstractContextManager[object]:
        chosen: AbstractContextManager[object] = (
            comfy_kitchen.use_backend(self.spec.backend) if self.spec.backend else nullcontext()
        )
        return chosen

    def setup_lines(self) -> list[str]:
        backend = self.spec.backend
        chosen = f"load.backend = comfy_kitchen.use_backend({backend!r})"
        return ["import comfy_kitchen", chosen, "load.backend.__enter__()"] if backend else []

    def members(self, axis: str) -> Tensors:
        """Rows are independent once the global scale is given."""
        shapes = {name: self.form(name)[0] for name in ("x", "qdata", "block_scales")}
        labels = {name: torch.arange(shape[0], device=self.trial.device)[:, None] for name, shape in shapes.items()}
        return labels | {"block_scales": layout.swizzle(labels["block_scales"].expand(shapes["block_scales"]))}

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        qdata, block_scales = outputs["qdata"], outputs["block_scales"]
        trial, whole = self.trial, inputs["global_scale"].float()
        rows = sampled_rows(len(qdata), qdata.device, _EVERY_ROW_UP_TO)
        x = inputs["x"][rows.clamp_max(self.spec.rows - 1)].float() * (rows < self.spec.rows)[:, None]
        groups = pad(x, (0, -x.shape[1] % GROUP)).unflatten(1, (-1, GROUP))
        all_scales = layout.unswizzle(block_scales.view(torch.uint8))
        gate_none(trial, "block scales: NaN values", all_scales & 0x7F == 0x7F, Fault.NON_FINITE)
        scales = all_scales[rows, : groups.shape[1]].view(torch.float8_e4m3fn).float().nan_to_num()

        peak = groups.abs().amax(-1)
        wanted = peak / E2M1_MAX / whole
        low, high = (
            (wanted * (1 + slack)).clamp_max(E4M3_MAX).to(torch.float8_e4m3fn).float()
            for slack in (-_DIVISION_SLACK, _DIVISION_SLACK)
        )
        gate_none(trial, "block scales: wrong values", (peak > 0) & (scales != low) & (scales != high), rows=rows)

        codes = layout.unpack_codes(qdata[rows], self.spec.hi_first).view(groups.shape)
        step = (scales * whole)[..., None]
        size, slack = groups.abs() / step, 0 if self.spec.ties else _DIVISION_SLACK
        magnitude = codes & 7
        wrong = (magnitude < layout.nearest_code(size * (1 - slack))) | (
            magnitude > layout.nearest_code(size * (1 + slack))
        )
        wrong |= (magnitude > 0) & ((codes >= 8) != (groups < 0))
        gate_none(trial, "codes: wrongly rounded values", (wrong & (step != 0)).flatten(1), rows=rows)
        self._judge_error(groups.flatten(1), layout.decode(codes.flatten(1), scales, whole), rows)

    def _judge_error(self, x: torch.Tensor, decoded: torch.Tensor, rows: torch.Tensor) -> None:
        error, size = (decoded - x).norm(dim=1), x.norm(dim=1)
        self.trial.figures["relative_l2"] = float(error.norm() / size.norm())
        self.trial.track("decoded", error.double().square(), size.double().square(), torch.float32)
        case = self.trial.case
        patterns = {pattern for _, pattern in case.values}
        # Otherwise the format itself loses more, and the gates above are the whole story.
        is_plain = self.spec.scale_factor == 1 and not (self.spec.ties or case.fills or case.own_inputs)
        if is_plain and patterns <= {Values.SMALL_ROWS, Values.ZERO_BLOCK}:
            relative = torch.where(error == 0, 0, error / size)
            limit = _ROW_ERROR + (_ROW_ERROR_OF_ONE_GROUP - _ROW_ERROR) * (GROUP / x.shape[1]) ** 0.5
            self.trial.gate(
                "worst row error", float(relative.max()), limit, where=f"row {int(rows[relative.argmax()])}"
            )


class Quantize(_Quantizer):
    def emulation(self, coarseness: float) -> Callable[..., Any]:
        return portable.quantize


class QuantizeInto(_Quantizer):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        super().judge(inputs, outputs)
        # comfy-kitchen's CUDA back end takes no float32, and under a global scale of zero any block scale is right.
        is_comparable = (
            self.spec.rows <= _EVERY_ROW_UP_TO and self.spec.dtype != "float32" and inputs["global_scale"] > 0
        )
        if self.trial.on_gpu and is_comparable:
            their_data, their_scales = self._comfy(inputs)
            if not self.spec.hi_first:  # Swapped here, since an older comfy-kitchen cannot.
                their_data = their_data << 4 | their_data >> 4
            rows = self.spec.rows
            gate_same_bits(self.trial, "qdata against comfy-kitchen", outputs["qdata"][:rows], their_data[:rows])
            ours = outputs["block_scales"][: len(their_scales)]
            gate_same_bits(self.trial, "block scales against comfy-kitchen", ours, their_scales)

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        return portable.quantize_into

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        return {"comfy_kitchen": lambda: self._comfy(inputs)} if self.trial.on_gpu else {}

    def _comfy(self, inputs: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        data, scales = comfy_kitchen.quantize_nvfp4(
            inputs["x"], inputs["global_scale"], pad_16x=self.spec.rows % 16 > 0
        )
        return data, scales
