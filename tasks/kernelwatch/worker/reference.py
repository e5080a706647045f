"""Judges an op by its plain reference: in float64 for the answer, and in the call's own types for the limits."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import torch

from kernelwatch.calls.making.call import UPSTREAM, Tensors, dtype_named
from kernelwatch.calls.making.closeness import measure
from kernelwatch.calls.making.equality import gate_same_bits
from kernelwatch.calls.making.witness import NotTheKernelError
from kernelwatch.ops.spec import dimensions_of
from kernelwatch.results import Sketch
from kernelwatch.worker.fingerprint import fingerprint, signed_sums
from kernelwatch.worker.gates import Tolerance, gate_close
from kernelwatch.worker.reference_calls import WithReference
from kernelwatch.worker.trial import LEAST_ERROR

# In units of the type's epsilon: up to three roundings, each 0.22 of it on average and a half at worst.
_ROUNDINGS = Tolerance(whole=0.65, local=0.65, row=1, channel=1, element=2, gain=0.13)
# In units of what a method loses. That is noise, whose worst element is far past its mean.
_LOSSES = Tolerance(whole=1, local=1.5, row=3, channel=3, element=8, gain=0.25)
_TRUNCATIONS_TO_TF32 = 2.0**-9  # Tensor cores cut their operands short, so that loss is nearly all a bias.
_FLOAT32_SUMS = 2.0**-19  # Summing thousands of terms in another order is like moving each by this share.
_SHAKES, _MOST_OVER_SHAKEN, _SHAKES_OF_A_TIE = 4, 4, 32
_FIRST_SHAKEN, _HALVES = 1.5, {torch.float16, torch.bfloat16}
_SHARE_OF_TIES = 0.01  # Of integers, those that may be off by one.
_SHORT_ROW, _USUAL_CANCELLING = 16, 2
_NOTHING, _NOISE_OF_NOTHING = 1e-12, 1e-3
"""A gradient that is this small a share of the upstream one is 0, and float32 sums may leave that much in its place."""
_PLACE = re.compile(r"(batch|head|row|channel)s? (\d+(?: to \d+)?)")


def _by_row_and_head(tensor: torch.Tensor) -> torch.Tensor:
    """As [batch, row, head, channel]."""
    if tensor.dim() >= 4:
        return tensor.flatten(0, -4)
    return tensor[(None,) * (3 - tensor.dim())].unsqueeze(2)


def _by_axes(where: str, dimensions: Sequence[str]) -> str:
    """A place in that view, by the op's own names."""
    if where.startswith("index "):
        batch, row, head, channel = re.findall(r"\d+", where)
        where = f"batch {batch}, head {head}, row {row}, channel {channel}"
    words = ("channel", "head", "row", "batch") if len(dimensions) >= 4 else ("channel", "row", "batch")
    names = dict(zip(words, [*dimensions[:-4:-1], " x ".join(dimensions[:-3])], strict=False))
    found = dict(_PLACE.findall(where))
    named = (word for word in reversed(names) if word in found and names[word] and not names[word].isdigit())
    return ", ".join(f"{names[word].replace('None', 'index')} {found[word]}" for word in named)


def _worst_row_error(exact: torch.Tensor, scale: torch.Tensor | None, answer: torch.Tensor) -> float:
    actual, expected = (_by_row_and_head(x).float() for x in (answer, exact))
    return measure(actual, expected, scale).worst["row"][0] if actual.isfinite().all() else math.inf


def _usual_size(x: torch.Tensor) -> float:
    return float(x.double().square().mean().sqrt())


def _unit(dtype: torch.dtype) -> float:
    return max(torch.finfo(dtype).eps, LEAST_ERROR)


class ByReference(WithReference):
    def judge(self, inputs: Tensors, outputs: Tensors) -> None:
        for name, exact in self._exact(inputs).items():
            output, earlier = outputs[name], len(self.trial.gates)
            if not output.is_floating_point():
                expected = self._nearest_integers(inputs, name, output)
                gate_same_bits(self.trial, name, output, expected)
                self.trial.expect(
                    output, expected=expected.float(), radius=torch.zeros_like(exact, dtype=torch.float32)
                )
                continue
            actual = output.float() if output.element_size() == 1 else output  # float8 has no arithmetic.
            scale, expected = self._scale(inputs, name), _by_row_and_head(exact.double())
            gate_close(
                self.trial, name, _by_row_and_head(actual), expected, self._tolerance(name, exact, scale), scale=scale
            )
            for gate in self.trial.gates[earlier:]:
                gate.where = _by_axes(gate.where, dimensions_of(self._tensors[name].shape, self.spec))

    def sketches(self, inputs: Tensors) -> dict[str, Sketch]:
        found, given = {}, fingerprint(inputs)
        for name, exact in self._exact(inputs).items():
            if exact.numel():
                sums, count = signed_sums(exact)
                found[name] = Sketch(inputs=given, sums=sums, limit=self._leeway(inputs, name) * math.sqrt(count))
        return found

    def _leeway(self, inputs: Tensors, name: str) -> float:
        """The root mean square by which two right references may differ."""
        if not self.form(name)[1].is_floating_point:
            return math.sqrt(_SHARE_OF_TIES)
        exact, scale = self._exact(inputs)[name], self._scale(inputs, name)
        size = max(_usual_size(exact), 0 if scale is None else _usual_size(scale))
        return self._tolerance(name, exact, scale).row * size

    def emulation(self, coarseness: float) -> Callable[..., Any]:
        """First the plain reference. Then, by turns, right answers to nearby inputs, and its errors near them."""
        if coarseness == 1:
            return _Emulation(self._plain)
        return _Emulation(self._plain if coarseness < _FIRST_SHAKEN else self._shaken, seed=hash(coarseness))

    def is_held_to_emulation(self) -> bool:
        """A reference may round less often than a right kernel does."""
        return False

    def answer_of(self, function: Callable[..., Any], inputs: Tensors) -> Tensors:
        if not isinstance(function, _Emulation):
            return super().answer_of(function, inputs)
        return {name: answer.to(self.form(name)[1]) for name, answer in function(inputs).items()}

    def _scale(self, inputs: Tensors, name: str) -> torch.Tensor | None:
        """What cancels leaves noise behind. A gradient may be all of that, and another output only in places.

        One sum can set the noise of a gradient's whole row, or of a short one, and two nudges may both miss that.
        """
        exact = self._exact(inputs)
        sizes = self.once(inputs, "sizes", lambda: self._of_reference.uncancelled(inputs, exact))
        if name not in sizes:
            return None
        size, usual = _by_row_and_head(sizes[name]), _usual_size(exact[name])
        if not name.endswith(".grad"):
            return size.clamp(_usual_size(size) * (size.shape[-1] < _SHORT_ROW), usual).float()
        upstream = max(_usual_size(x) for each, x in inputs.items() if each.startswith(UPSTREAM))
        noise = _NOISE_OF_NOTHING * upstream / _unit(self.form(name)[1]) if usual < _NOTHING * upstream else 0
        return size.clamp_min(max(_usual_size(size), noise)).float()

    def _tolerance(self, name: str, exact: torch.Tensor, scale: torch.Tensor | None) -> Tolerance:
        roundings, losses = _ROUNDINGS.times(_unit(self.form(name)[1])), _LOSSES.times(self.op.loses)
        losses = replace(losses, gain=max(losses.gain, min(2 * self.op.loses, _TRUNCATIONS_TO_TF32)))
        tolerance = Tolerance(*map(max, astuple(roundings), astuple(losses)))
        # Where terms cancel alike in every element, their noise is a bias.
        cancelled = 0 if scale is None else _usual_size(scale) / (_usual_size(exact) or 1) / _USUAL_CANCELLING
        return replace(tolerance, gain=max(tolerance.gain * max(cancelled, 1), LEAST_ERROR))

    def _shaken(self, inputs: Tensors, seed: int) -> Tensors:
        """By float32 sums in another order, or a method's loss. A backward pass also reads what was saved, rounded."""
        is_lossy = bool(self.op.loses and self.trial.case.varied_values)
        share = self.op.loses if is_lossy else _FLOAT32_SUMS
        answers = self._of_reference.shaken(inputs, share, seed, of_the_usual=is_lossy)
        rounding = max(_unit(dtype_named(self._dtype(""))) / 2, self.op.loses)
        if self.declared_call.gradients and rounding > share:
            rounded = self._of_reference.shaken(inputs, rounding, seed)
            answers |= {name: x for name, x in rounded.items() if name.endswith(".grad")}
        return answers

    def _nearest_integers(self, inputs: Tensors, name: str, output: torch.Tensor) -> torch.Tensor:
        """The exact ones, except where the reference gives this output in the call's own types, or at a tie."""
        expected, answers = self._exact(inputs)[name].to(output.dtype), self._of_reference
        shaken = (partial(answers.shaken, inputs, _FLOAT32_SUMS, seed) for seed in range(_SHAKES_OF_A_TIE))
        for answer in (partial(answers.plain, inputs), *shaken):
            if output.shape != expected.shape or torch.equal(output, expected):
                break
            with suppress(NotTheKernelError):
                expected = torch.where(output == answer()[name].to(output.dtype), output, expected)
        return expected

    def _plain(self, inputs: Tensors, seed: int | None = None) -> Tensors:
        """The reference's worst error in the call's own types. Over a few values that is chance, so a seed draws anew.

        One that overflows would excuse any answer. So if it is far worse than rounding the inputs explains, the worst
        of those roundings takes its place.
        """
        exact, own_type = self._exact(inputs), dtype_named(self._dtype(""))
        reference, floats = self._of_reference, [name for name in exact if self.form(name)[1].is_floating_point]
        if seed is not None:
            plain = reference.rerolled(inputs, exact, own_type, seed)
        else:
            plain = reference.in_own_types(inputs, own_type)
            for dtype in _HALVES & {self.form(name)[1] for name in floats}:
                with suppress(NotTheKernelError):  # It may round on the way, as a scale, where a kernel need not.
                    plain.append(reference.unrounded(inputs, dtype))

        def shakes(share: float) -> list[Tensors]:
            return self.once(inputs, share, lambda: [reference.shaken(inputs, share, each) for each in range(_SHAKES)])

        answers = dict(exact)
        for name in floats:
            unit, error = _unit(self.form(name)[1]), partial(_worst_row_error, exact[name], self._scale(inputs, name))
            shaken = max((each[name] for each in shakes(min(unit, _unit(own_type)))), key=error)
            answers[name] = max((each[name] for each in plain), key=error, default=shaken)
            if error(answers[name]) > _MOST_OVER_SHAKEN * max(unit, error(shaken)):
                answers[name] = shaken
        return answers


class _Emulation(partial[Tensors]):
    """It takes all of a call's inputs by their names, since no function is handed the upstream gradients."""
