"""Work split over several calls must equal the same work done in one."""

from dataclasses import replace
from itertools import accumulate, pairwise

import torch

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.stage import Stage
from kernelwatch.kernels.flashkda.forward import TOLERANCE, Forward, gate_state
from kernelwatch.worker.gates import gate_close

_PER_TOKEN = ("q", "k", "v", "g", "beta")
_CUTS = (1, 48, 101)  # After one token, on a chunk's edge, and inside a chunk.


class _Pieces(Forward):
    def run_piece(self, inputs: Tensors, start: int, end: int, state: torch.Tensor) -> Tensors:
        piece = {name: inputs[name][:, start:end] for name in _PER_TOKEN}
        piece |= {"A_log": inputs["A_log"], "dt_bias": inputs["dt_bias"], "initial_state": state}
        case = self.trial.case.variant("", {"lengths": (end - start,)})
        return Stage(self.twin(trial=replace(self.trial, case=case)), piece).run()

    def gate_joined(self, label: str, pieces: list[Tensors], state: torch.Tensor, whole: Tensors) -> None:
        joined = torch.cat([piece["out"] for piece in pieces], dim=1)
        typical = whole["out"].float().nan_to_num(0, 0, 0).square().mean().sqrt()
        gate_close(self.trial, f"out of {label}", joined, whole["out"], TOLERANCE, scale=typical)
        gate_state(self, f"final_state of {label}", state, whole["final_state"])


class CarriedState(_Pieces):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        super().judge(inputs, outputs)
        if self.trial.passed:
            state, pieces = inputs["initial_state"], []
            for start, end in pairwise((0, *_CUTS, sum(self.spec.lengths))):
                pieces.append(self.run_piece(inputs, start, end, state))
                state = pieces[-1]["final_state"]
            self.gate_joined("split calls", pieces, state, outputs)


class SeparateCalls(_Pieces):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        super().judge(inputs, outputs)
        if self.trial.passed:
            pieces = [
                self.run_piece(inputs, start, end, inputs["initial_state"][index : index + 1])
                for index, (start, end) in enumerate(pairwise((0, *accumulate(self.spec.lengths))))
            ]
            self.gate_joined("separate calls", pieces, torch.cat([p["final_state"] for p in pieces]), outputs)
