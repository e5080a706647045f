"""What a case is like, in plain values. A report tells failing cases from passing ones by these."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from kernelwatch.ops.cases import Case, Form, Layout
from kernelwatch.ops.ways import Mode
from kernelwatch.results.case import HOW, Trait


def traits_of(case: Case) -> dict[str, Trait]:
    """The spec's fields, with whatever its own `traits()` adds or replaces. What is unset is left out."""
    fields = {field.name: getattr(case.spec, field.name) for field in dataclasses.fields(case.spec)}
    fields |= case.spec.traits()
    traits = {name: _plain(value) for name, value in fields.items() if value not in (None, False, "", ())}
    return traits | {HOW + words: True for words in _circumstances(case)}


def _plain(value: Any) -> Trait:
    if isinstance(value, str):
        return os.sep in value or value  # Which file it was is no condition.
    return value if isinstance(value, int | float) else str(value)


def _circumstances(case: Case) -> Iterator[str]:
    if case.mode is not Mode.PLAIN:
        yield f"in the {case.mode} test"
    if case.axis:
        yield f"with other neighbours along {case.axis}"
    if case.layout not in (Layout.CONTIGUOUS, Layout.SAVED) or any(p.order or p.sliced for p in case.placements):
        yield "with strided inputs"
    if case.layout in (Layout.PAST_2_31, Layout.PAST_2_32):
        yield "with offsets past 2^31"
    if any(placement.offset for placement in case.placements):
        yield "with inputs that start inside their storage"
    if case.aliases:
        yield f"with one tensor as {' and '.join(case.aliases)}"
    if case.values or case.fills:
        yield "with hard values"
    for name, values in case.values:
        yield from (f"with hard values in {name}", f"with {values} values")
    for fill in case.fills:
        yield f"with hard values in {fill.name}"
        if fill.form is not Form.DRAWN:
            yield f"with {fill.form} values"
        if fill.peak:
            yield f"with {'large' if abs(fill.peak) > 1 else 'tiny'} values"
    if case.saved:
        yield "on a workload's calls"
    if case.model:
        yield "inside a model"
    if case.warm:
        yield "with a warm cache"
