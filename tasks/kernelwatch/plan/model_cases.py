"""From the settings' models to cases."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelwatch.ops import Case, Spec
from kernelwatch.ops.cases import MODEL
from kernelwatch.ops.contract import Contract
from kernelwatch.ops.registry import get_kernel
from kernelwatch.settings import Settings
from kernelwatch.support.errors import UsageError


@dataclass(frozen=True)
class ModelSpec(Spec):
    keep_exact: tuple[str, ...] = ()

    def traits(self) -> dict[str, object]:
        return {"keep_exact": None}


def model_cases(settings: Settings, kernel: str) -> Iterator[Case]:
    seed = settings.options(kernel).seed
    for op in get_kernel(kernel).ops:
        models = [model for model in settings.models if model.takes(op)]
        for model in models:
            if sum(other.label == model.label for other in models) > 1:
                raise UsageError(f"two models of {op.name} are named {model.label}; give one a `name` in the settings")
            spec, subject = ModelSpec(tuple(sorted(set(model.keep_exact)))), Contract(op, seed).base.subject
            name = f"{MODEL}/{model.label}"
            yield Case(op.name, name, subject, spec, seed, timed=True, own_inputs=True, model=model.function)
