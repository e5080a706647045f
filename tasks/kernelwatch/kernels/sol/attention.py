"""`sol.attention` against its own algorithm, against exact attention, and beside a dense kernel."""

import random
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from pydantic import JsonValue

from kernelwatch.calls.making.call import Tensors
from kernelwatch.calls.making.closeness import largest
from kernelwatch.kernels.attention import PYTORCH, Attended, Sample, exact_attention, sample_of
from kernelwatch.kernels.sol.emulation import Emulated
from kernelwatch.kernels.sol.op import ATTENTION
from kernelwatch.kernels.sol.oracle import routed_attention
from kernelwatch.kernels.sol.scene import Dense, Scene, dense_attention, shared_scene
from kernelwatch.kernels.sol.specs import ALL_EXACT, BLOCK, BY_POINTERS, SolSpec, fields_of_keywords
from kernelwatch.kernels.sol.video import video_qkv
from kernelwatch.ops import Case, Layout
from kernelwatch.results import Skip, Timing
from kernelwatch.worker.bare_subject import Launch
from kernelwatch.worker.gates import Tolerance, difference, gate_close, relative_error
from kernelwatch.worker.subject import Subject
from kernelwatch.worker.trial import NotRunError
from kernelwatch.worker.values import Draw

TOLERANCES = {
    # The probabilities, the pooled keys and values, and the output are each rounded to bf16.
    "off": Tolerance(whole=0.005, local=0.007, row=0.015, channel=0.015, element=0.05, gain=0.002),
    # Q and K's residuals in int8 move each score by about 1%.
    "qk": Tolerance(whole=0.02, local=0.03, row=0.07, channel=0.06, element=0.2, gain=0.003),
    # P and V in int8 as well.
    "qk_pv": Tolerance(whole=0.035, local=0.045, row=0.09, channel=0.09, element=0.3, gain=0.005),
}
_EVERY_BLOCK_UP_TO = 64
_SAMPLED_BLOCKS = 6
_WORST_BLOCK_BUDGETS = 3
# No argument picks the kernels. Upstream asks this function of the card's architecture.
_DISPATCHER, _CHOICE = "sol_kernel.fwd", "_use_pointer_arch"


def _always(architecture: object) -> bool:
    return True


class SolAttention(Subject[SolSpec]):
    emulated: Emulated | None = None
    sample: Sample | None = None

    @classmethod
    def under(cls, case: Case, keywords: Mapping[str, Any]) -> Case:
        """A fixed keyword replaces a usual value or a model's, and not the one that a case is about."""

        def passed(spec: SolSpec) -> dict[str, Any]:
            return {name: each.of(spec) for name, each in ATTENTION.values.items()}

        def fixed(spec: SolSpec) -> SolSpec:
            own = {name: value for name, value in passed(spec).items() if value != passed(SolSpec(0))[name]}
            chosen = passed(spec) | {**keywords} | ({} if case.layout is Layout.SAVED else own)
            return replace(spec, **fields_of_keywords(**chosen))

        return replace(case, spec=fixed(case.spec), others=tuple(map(fixed, case.others)))

    def inputs(self, draw: Draw) -> Tensors:
        """The cases of a sweep share theirs."""
        spec = self.spec
        if self.trial.case.memory_gib:
            shared_scene.cache_clear()
        if spec.frame is None:
            self.scene = Scene(spec.scale)
            return super().inputs(draw)
        key = (spec.file, spec.frame, spec.tokens, spec.heads, spec.conditioning, self.trial.case.seed)
        self.scene = shared_scene((key, str(self.trial.case.given)), spec.scale)
        if self.scene.inputs is None:
            self.scene.inputs, self.scene.data = super().inputs(draw), draw.data
        draw.data = self.scene.data
        return self.fitted(self.scene.inputs) if self.trial.case.given else self.scene.inputs

    def drawn(self, draw: Draw) -> Tensors:
        return video_qkv(draw, self.spec) if self.spec.frame else super().drawn(draw)

    def setup_lines(self) -> list[str]:
        forced = [f"import {_DISPATCHER}", f"{_DISPATCHER}.{_CHOICE} = lambda architecture: True"]
        return forced if self._takes_pointers else []

    @property
    def _takes_pointers(self) -> bool:
        """A user's implementation may have the path's name."""
        is_on_path = self.trial.case.implementation == BY_POINTERS
        return is_on_path and BY_POINTERS not in self.trial.options.implementations.get("attention", {})

    def around_call(self) -> AbstractContextManager[object]:
        if not self._takes_pointers:
            return nullcontext()
        if not hasattr(module := sys.modules.get(_DISPATCHER), _CHOICE):
            raise NotRunError(Skip.NOT_SUPPLIED, f"this build has no {_DISPATCHER}.{_CHOICE} to pick the path with")
        return patch.object(module, _CHOICE, _always)

    def narrow(self, inputs: Tensors, outputs: Tensors, seed: int) -> None:
        self.scene = Scene(self.spec.scale)
        self.sample = sample_of([inputs[name] for name in "qkv"], outputs["output"], seed, self.spec.scale)

    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        spec, output = self.spec, outputs["output"]
        tokens = output.shape[1]
        if spec.tau == ALL_EXACT:
            self._gate_exact("all-exact output", inputs, output, 0, tokens)
        elif tokens <= 2 * BLOCK:  # A block's neighbours are always exact.
            self._gate_exact("output", inputs, output, 0, tokens)
        else:
            self._gate_routing(inputs, output)
        if spec.sink_q[0] * BLOCK < min(spec.sink_q[1] * BLOCK, tokens):
            self._gate_exact("sink rows", inputs, output, spec.sink_q[0] * BLOCK, min(spec.sink_q[1] * BLOCK, tokens))
        if spec.frame:
            self._gate_budget(output)
            self._note_errors(output)

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        def function(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **keywords: object) -> torch.Tensor:
            if self.emulated is None or not all(map(torch.equal, (q, k, v), self.emulated.inputs)):
                self.emulated = Emulated(self.spec, self._judged_rows(q.shape[1]).to(q.device), q, k, v)
            return self.emulated.output(coarseness)

        return function

    def loss(self, inputs: Tensors, outputs: Tensors) -> float:
        if self.sample:
            return self.sample.loss
        return relative_error(outputs["output"], self._scene_of(inputs).exact.output)

    def shared_peer_timings(self) -> dict[str, Timing] | None:
        return self.scene.peer_timings[self.trial.case.warm] if self.spec.beside_sage2 else None

    def peers(self, inputs: Tensors) -> dict[str, Launch]:
        def launch(dense: Dense) -> Tensors:
            return {"output": dense(inputs)}

        if not (self.spec.beside_sage2 or self.trial.case.saved):
            return {}
        names, scene = [self.trial.options.against, *[PYTORCH] * bool(self.trial.case.saved)], self._scene_of(inputs)
        return {
            name: partial(launch, dense_attention(name, self.trial, self.spec.scale))
            for name in names
            if not isinstance(scene.dense(name, self.trial), str)
        }

    def _scene_of(self, inputs: Tensors) -> Scene:
        if self.scene.inputs is None:
            self.scene.inputs = {name: inputs[name] for name in "qkv"}
        return self.scene

    @property
    def _tolerance(self) -> Tolerance:
        return TOLERANCES["qk_pv" if self.spec.int8 == "pv" else self.spec.int8]

    def _gate_exact(self, name: str, inputs: Tensors, output: torch.Tensor, start: int, end: int) -> None:
        rows = torch.arange(start, end, device=output.device)
        if self.spec.frame:
            exact = Attended(*(part[:, start:end] for part in self.scene.exact))
        else:
            q, k, v = (inputs[each] for each in "qkv")
            exact = self.once(inputs, name, lambda: exact_attention(q, k, v, rows, self.spec.scale))
        gate_close(self.trial, name, output, exact.output, self._tolerance, scale=exact.spread, rows=rows)

    def _gate_routing(self, inputs: Tensors, output: torch.Tensor) -> None:
        rows = self._oracle_rows(output.shape[1]).to(output.device)
        candidates = self.once(inputs, "routed", lambda: routed_attention(self.spec, inputs, rows))
        sampled = output[:, rows].float().nan_to_num(0, 0, 0)
        pooling = min(candidates, key=lambda name: float((sampled - candidates[name].output).norm()))
        routed = candidates[pooling]
        self.trial.figures["pooled_scores"] = f"per {pooling}"
        tolerance = self._tolerance
        gate_close(
            self.trial, "output", output, routed.output, tolerance, scale=routed.spread, rows=rows, slack=routed.slack
        )

    def _judged_rows(self, tokens: int) -> torch.Tensor:
        if self.spec.tau == ALL_EXACT:
            return torch.arange(tokens)
        start, end = (min(block * BLOCK, tokens) for block in self.spec.sink_q)
        return torch.cat([self._oracle_rows(tokens), torch.arange(start, end)]).unique()

    def _oracle_rows(self, tokens: int) -> torch.Tensor:
        if self.sample:
            return self.sample.rows
        blocks = range(-(-tokens // BLOCK))
        chosen = set(blocks)
        if len(blocks) > _EVERY_BLOCK_UP_TO and not self.trial.case.saved:
            # Each case samples other blocks, so a sweep covers many.
            chosen = {0, self.spec.sink_blocks[1], *blocks[-2:]}
            chosen |= set(random.Random(self.trial.case.id).sample(blocks, _SAMPLED_BLOCKS))
        rows = torch.cat([torch.arange(BLOCK) + block * BLOCK for block in sorted(chosen)])
        return rows[rows < tokens]

    def _gate_budget(self, output: torch.Tensor) -> None:
        video, budget = slice(self.spec.conditioning, None), self.trial.options.error_budget
        exact = self.scene.exact.output[:, video]
        error, size = (output[:, video] - exact).square().sum(-1), exact.square().sum(-1)
        whole = self.trial.track("video", error, size, output.dtype)
        if self.spec.file and "error_budget" not in self.trial.options.model_fields_set:
            return  # The default was set on our synthetic video.
        self.trial.budget("video: error against exact attention", whole, budget)
        by_block = [torch.nn.functional.avg_pool1d(x.mT, BLOCK, ceil_mode=True) for x in (error, size)]
        relative = (by_block[0] / by_block[1].clamp_min(1e-30)).sqrt()
        value, (b, head, block) = largest(relative)
        where = f"batch {b}, head {head}, from row {self.spec.conditioning + block * BLOCK}"
        limit = _WORST_BLOCK_BUDGETS * budget
        self.trial.budget("video: worst block against exact attention", value, limit, where=where)

    def _note_errors(self, output: torch.Tensor) -> None:
        spec = self.spec
        spans = {"conditioning": slice(spec.conditioning), "video": slice(spec.conditioning, None), "all": slice(None)}

        def by_span(other: torch.Tensor) -> JsonValue:
            return {name: difference(output[:, span], other[:, span]) for name, span in spans.items()}

        self.trial.figures |= {
            "tau": spec.tau,
            "sink": spec.sink,
            "int8": spec.int8,
            "sink_blocks": list(spec.sink_blocks),
            "sink_q": list(spec.sink_q),
            "conditioning_tokens": spec.conditioning,
            "vs_exact": by_span(self.scene.exact.output),
        }
        if spec.beside_sage2:
            name = self.trial.options.against
            dense = self.scene.dense(name, self.trial)
            self.trial.figures[f"vs_{name}"] = dense if isinstance(dense, str) else by_span(dense)
            if not isinstance(dense, str):
                self.trial.figures[f"{name}_checksum"] = float(dense.sum(dtype=torch.float32))
