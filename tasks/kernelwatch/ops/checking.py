"""Refuses a declaration that names anything which is not there. A misspelt name would test nothing, and pass."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path

from kernelwatch.ops.cases import Case, Form, Values
from kernelwatch.ops.contract import CALL, EVERY, SEED, Contract, Traits
from kernelwatch.ops.op import BACKWARD, GRADIENTS, Op
from kernelwatch.ops.parts import (
    ANY_FLOAT,
    FLOAT_TYPES,
    LIMITED,
    NEVER_HARD,
    TYPES,
    Axis,
    Holds,
    Option,
    Strides,
    Tensor,
)
from kernelwatch.ops.spec import names_in
from kernelwatch.support.errors import UsageError, unknown
from kernelwatch.support.functions import absolute_function


def _require(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in (name for name in names if name not in known):
        raise UsageError(unknown(what, name, map(str, known)))


def check_op(op: Op) -> None:
    try:
        for name in filter(None, (op.function, op.reference, op.stand_in, op.subject, op.example)):
            if absolute_function(name, Path("/")) != name:
                raise UsageError(f"write {name!r} as module:function; a file beside op.py is the module FOLDER.FILE")
        _check_kinds(op)
        if op.parameters or op.reference or op.axes:
            _check_parts(op)
            _check_names(op)
            _check_variations(op)
    except (UsageError, SyntaxError, TypeError, ValueError, LookupError) as error:
        raise UsageError(f"the op {op.name}: {error}") from error


def _check_kinds(op: Op) -> None:
    for field in ("dtypes", "independent", "compiled_for", "overwrites", "updates"):
        if isinstance(text := getattr(op, field), str):
            raise UsageError(f"write {field} as a list, such as [{text!r}]")
    for parts, kind in ((op.axes, Axis), (op.options, Option), (op.outputs, Tensor)):
        for name in (name for name, each in parts.items() if not isinstance(each, kind)):
            raise UsageError(f"write {name!r} as {kind.__name__}(...)")


def _check_parts(op: Op) -> None:
    if bool(op.reference) == bool(op.subject):
        raise UsageError("give it a reference, or else a subject")
    if op.reference and op.reference in (op.function, op.stand_in):
        raise UsageError("its reference is the function under test, so no case could fail")
    if not (op.axes and op.tensors):
        raise UsageError("it needs an axis, and a tensor among its arguments")
    if not (op.outputs or op.updates or any(tensor.written for tensor in op.tensors.values())):
        raise UsageError("it needs an output, or a tensor that is written")
    for name in {*op.outputs} & op.tensors.keys() | {*op.arguments} & op.keywords.keys():
        raise UsageError(f"two of its arguments and outputs are named {name}")
    for name in (name for name in op.arguments if op.parameters[name].optional):
        raise UsageError(f"{name} is optional, and so belongs among the keywords")
    # Each of these stands for itself in the id of a hunt's finding.
    for name, count in Counter([*op.axes, *op.all_options, *op.tensors, CALL, SEED, EVERY]).items():
        if count > 1 or not re.fullmatch(r"[\w-]+", name):
            rule = f"one word that no other has, and not {CALL}, {SEED} or {EVERY}"
            raise UsageError(f"rename {name!r}: each axis, option and tensor needs {rule}")
    _require("type", op.dtypes, FLOAT_TYPES)
    for name, tensor in op.tensors.items():
        _require("strides", [tensor.strides], list(Strides))
        _require("hard values", chain(tensor.listed, tensor.searched), list(Values))
        _check_values(op, name, tensor)
    _require("tensor", [*op.overwrites, *op.updates], op.tensors)
    if not 0 <= op.loses < 1:
        raise UsageError("loses is a fraction, such as 0.05")
    if bool(op.differentiated) != any(each.gradient for each in op.outputs.values()):
        raise UsageError("to check gradients, give gradient=True to an input and to an output")
    if op.differentiated and (op.subject or op.spec or {GRADIENTS, BACKWARD} & {*op.parameters, *op.axes}):
        raise UsageError(f"gradients need a reference, no spec, and nothing that is named {GRADIENTS} or {BACKWARD}")


def _check_values(op: Op, name: str, tensor: Tensor) -> None:
    _require("kind of values", [tensor.holds], list(Holds))
    is_float = tensor.dtype not in TYPES or "float" in str(tensor.dtype)
    if op.reference and not (is_float or tensor.written or tensor.holds in (*NEVER_HARD, Holds.MASK)):
        raise UsageError(f"say what {name} holds, or draw it in a subject, since it is {tensor.dtype}")
    if bool(tensor.limit) != (tensor.holds in LIMITED):
        raise UsageError(f"{name}: indices and bounds need a limit, and nothing else takes one")
    if not op.example and (
        tensor.holds == Holds.EXAMPLE or (tensor.holds == Holds.CODES and "int" not in str(tensor.dtype))
    ):
        raise UsageError(f"{name} takes its values from the op's example, and there is none")


def _check_names(op: Op) -> None:
    spec = op.spec_class
    known = [*op.fields, *(name for name, each in vars(spec).items() if isinstance(each, property))]
    tensors: list[Tensor] = [*op.tensors.values(), *op.outputs.values()]
    expressions = [
        *(text for each in tensors for text in (each.shape, each.when, each.limit, each.skips)),
        *(each.expression for each in op.values.values()),
    ]
    _require("name", names_in(op.flops), known)
    used = set(chain.from_iterable(map(names_in, expressions)))
    _require("name", sorted(used), known)
    texts = [name for name, default in op.defaults.items() if isinstance(default, str | bool)]
    for dtype in (each.dtype for each in tensors if each.dtype and each.dtype not in (*TYPES, ANY_FLOAT)):
        _require("type", names_in(dtype), [*TYPES, *(known if op.spec else texts)])
    _require("tensor", chain(*op.aliases.values()), op.tensors)
    _require("axis", [*op.larger, *op.middle, *op.compiled_for], op.axes)
    _require("size or argument", chain(*op.timed.values()), op.fields)
    if op.spec:  # Its own `varied` says what the axes and options mean, and its subject which axes are independent.
        return
    for name in op.axes.keys() - used:
        raise UsageError(f"no shape or argument uses the axis {name!r}")
    _require("axis", op.independent, op.axes)
    set_by_options = set(chain(*(each.fields for each in op.all_options.values())))
    _require("size or argument", chain(set_by_options, *op.independent_axes.values()), op.fields)
    for switch in {each.when for each in tensors} & op.defaults.keys() - set_by_options:
        if not op.defaults[switch]:
            raise UsageError(f"no option sets {switch!r}, so no call would have the tensor that needs it")
    json.dumps([op.defaults, [dict(each.fields) for each in op.options.values()]])
    read = [each for each in op.tensors.values() if not each.written]
    written = [*op.results.values(), *(each for each in op.tensors.values() if each.written)]
    for axis in op.independent:
        if not all(any(axis in names_in(each.shape) for each in side) for side in (read, written)):
            raise UsageError(f"the independent axis {axis!r} must be in the shapes of an input and of an output")


def _check_variations(op: Op) -> None:
    """A spec's own class refuses a field that it lacks."""
    contract = Contract(op, seed=0)
    _require("size or option", chain(*op.past_grid.values()), [*op.axes, *op.all_options])
    calls: list[Traits] = [{}, *({name: True} for name in op.all_options), *({CALL: way} for way in contract.ways)]
    for traits in calls:
        contract.spec_of(traits)
    for name in (name for name in op.all_options if contract.spec_of({name: True}) == contract.spec_of({})):
        raise UsageError(f"the option {name!r} gives the usual call, so its cases would test nothing")


def check_listed(op: Op, case: Case) -> None:
    try:
        _require("hard values", (word for _, word in case.values), list(Values))
        _require("form", (fill.form for fill in case.fills), list(Form))
        if isinstance(case.spec, op.spec_class):
            named = [*case.varied_values, *(each.name for each in case.placements), *case.aliases]
            _require("tensor", named, op.present(op.tensors, case.spec))
    except UsageError as error:
        raise UsageError(f"{case.id}: {error}") from error
