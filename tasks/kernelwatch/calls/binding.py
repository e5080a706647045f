"""Reads a saved call by its op's declaration: its sizes from its shapes, and its options from its keywords."""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_type_hints

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from kernelwatch.calls.files import first_problem
from kernelwatch.calls.model import SavedTensor, UnfitError
from kernelwatch.ops import Op, Spec, Tensor
from kernelwatch.ops.parts import NO_DEFAULT, TYPES, Holds
from kernelwatch.ops.spec import dimensions_of, evaluate, names_in

Found = dict[str, Any]
_MOST_SIZE = 2**40


def spec_of_call(op: Op, plain: Mapping[str, Any], tensors: Mapping[str, SavedTensor]) -> Spec:
    """Both are by the names of the op's parameters. Raises `UnfitError`.

    A call with no values may leave out the tensors whose shapes follow from the others.
    """
    found = _from_values(op, plain) | _from_types(op, tensors)
    found |= sizes_in(op, {name: each.shape for name, each in tensors.items()}, found)
    try:
        fields = op.spec_class.read(dict(found), tensors)
        spec = op.new_spec({name: value for name, value in fields.items() if name in op.fields})
    except ValidationError as error:
        raise UnfitError(first_problem(error)) from error
    except (KeyError, TypeError) as error:
        absent = [name for name, each in op.tensors.items() if name not in tensors and each.when == "True"]
        if not absent:
            raise UnfitError(f"its shapes do not give every size of {op.name}: {error}") from error
        raise UnfitError(f"it lacks {' and '.join(absent)}") from error
    for name, tensor in tensors.items():
        _require_shape(name, tensor.shape, op.tensors[name], ChainMap(found, spec))  # type: ignore[arg-type]
    # The longest span is given only as a bound, for which the length of all the spans serves too.
    lengths = {each.limit for each in op.tensors.values() if each.holds == Holds.BOUNDS}
    for name in () if op.spec else plain:
        value = op.values[name].of(spec)
        if value != _as_passed(plain[name]) and op.values[name].expression not in lengths:
            raise UnfitError(f"its {name} is {plain[name]!r}, and should be {value!r}")
    if any(tensor.has_values for tensor in tensors.values()):
        for name in (name for name, each in op.present(op.tensors, spec).items() if not each.written):
            if name not in tensors:
                raise UnfitError(f"it lacks {name}")
    return spec


def sizes_in(op: Op, shapes: Mapping[str, Sequence[int]], options: Any) -> dict[str, int]:
    """The first tensor that has a name as a dimension gives its size. Of `a or b`, that is `a`."""
    sizes, formulas = dict[str, int](), list[tuple[str, int]]()
    for name, declared in ((name, each) for name, each in op.tensors.items() if name in shapes):
        dimensions, shape = dimensions_of(declared.shape, options), shapes[name]
        if dimensions and (len(dimensions) != len(shape) or 0 in shape):
            raise UnfitError(f"{name} is {list(shape)}, and should be [{', '.join(dimensions)}]")
        for dimension, size in zip(dimensions, shape, strict=False):
            if (first := dimension.partition(" or ")[0]).isidentifier():
                sizes.setdefault(first, size)
            else:
                formulas.append((dimension, size))
    for formula, size in () if op.spec else formulas:
        if len(names := names_in(formula)) == 1 and (axis := min(names)) in op.axes and axis not in sizes:
            sizes[axis] = _solved(formula, axis, size)
    return sizes


def _solved(formula: str, axis: str, size: int) -> int:
    """For an axis that stands only in the likes of `sequences + 1`. The caller checks the shape that follows."""
    return bisect_left(range(_MOST_SIZE), size, lo=1, key=lambda each: evaluate(formula, {axis: each}))


def _require_shape(name: str, shape: Sequence[int], declared: Tensor, values: Mapping[str, Any]) -> None:
    """A scalar may have any number of dimensions of one."""
    expected = [evaluate(each, values) for each in dimensions_of(declared.shape, values)]
    if list(shape) != (expected or [1] * len(shape)):
        raise UnfitError(f"{name} is {list(shape)}, and should be {expected}")


def _as_passed(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _from_values(op: Op, plain: Mapping[str, Any]) -> Found:
    """By field. An argument that is no field keeps its own name, for the spec's `read`."""
    found = {}
    for name, declared in op.values.items():
        if (value := plain.get(name, declared.default)) is NO_DEFAULT:
            continue
        if declared.expression in op.fields:
            found[declared.expression] = _validated(op, declared.expression, value, name)
        elif op.spec:
            found[name] = value
    return found


def _from_types(op: Op, tensors: Mapping[str, SavedTensor]) -> Found:
    """In a list of shapes, the first tensor with a type decides for those that have the call's."""
    own = {name: each.dtype for name, each in tensors.items() if op.tensors[name].dtype is None and each.dtype}
    dtype = next((each for each in own.values() if each in op.dtypes), op.dtypes[0])
    found: Found = {"dtype": dtype}
    for name, declared in op.tensors.items():
        tensor, wanted = tensors.get(name), declared.dtype or dtype
        if declared.when in op.fields and not (tensor and wanted == declared.when):
            found[declared.when] = None if wanted == declared.when else tensor is not None
        if tensor and tensor.dtype and wanted in op.fields:
            found[wanted] = _validated(op, wanted, tensor.dtype, f"the type of {name}")
        elif tensor and wanted in TYPES and tensor.dtype not in (None, wanted):
            allowed = op.dtypes if declared.dtype is None and dtype not in own.values() else [wanted]
            raise UnfitError(f"{name} is {tensor.dtype}, and should be {' or '.join(allowed)}")
    return found


def _validated(op: Op, field: str, value: Any, label: str) -> Any:
    try:
        return _as_passed(_adapter(op, field).validate_python(value))
    except ValidationError as error:
        raise UnfitError(f"{label}{' is None' * (value is None)}: {first_problem(error)}") from error


@cache
def _adapter(op: Op, field: str) -> TypeAdapter[Any]:
    """A field has the type that its spec gives it, or else that of its default."""
    if op.spec:
        return TypeAdapter(get_type_hints(op.spec, include_extras=True)[field])
    kind = type(op.defaults.get(field, 0))
    return TypeAdapter({float: FiniteFloat, type(None): Any}.get(kind, kind))
