"""The classes of cases that follow from an op's declaration."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from kernelwatch.ops.cases import Case, Form, Layout, Values
from kernelwatch.ops.contract import CALL, EVERY, Contract, Trait, Traits, power
from kernelwatch.ops.drawn import listed_cases, timed_case
from kernelwatch.ops.findings import EXAMPLE, TIMED
from kernelwatch.ops.op import NO_GRADIENTS
from kernelwatch.ops.parts import Holds, Option, Strides
from kernelwatch.ops.ways import CALLERS, EXECUTION, NEED_GPU, Mode

_SHORT, _RAGGED, _WHOLE_TILES, _NEW_LENGTHS = 9, 65, 128, 12
_VECTOR, _SEVERAL_BLOCKS = 16, 2**14
TIMED_RAGGED = f"{TIMED}/ragged"
_PAST_GRID_GIB = 8
_VIEWS_GIB = {Layout.FUSED: 0, Layout.PAST_2_31: 8, Layout.PAST_2_32: 12}


def execution_cases(case: Case) -> Iterator[Case]:
    return (case.variant(f"execution/{mode}", mode=mode, needs_gpu=mode in NEED_GPU) for mode in EXECUTION)


def larger_cases(contract: Contract) -> Iterator[Case]:
    """Those at the op's larger sizes."""
    op, base = contract.op, contract.base
    if op.example:
        yield base.variant(EXAMPLE)
    for name, tensor in op.present(contract.valued, base.spec).items():
        for pattern in map(Values, tensor.listed):
            yield base.variant(f"values/{name}-{pattern}", values=((name, pattern),))
    for case in execution_cases(base):
        yield case.variant(case.name, promised=contract.promises(case.mode))
    # A fused buffer, and ones whose rows lie so far apart that 32-bit offsets overflow.
    for layout, gib in _VIEWS_GIB.items() if op.views(base.spec) else ():
        yield base.variant(f"views/{layout}", mode=Mode.EQUALS_CONTIGUOUS, layout=layout, memory_gib=gib)
    for name, fields in op.timed.items():
        case = base.variant(name, fields, timed=True)
        yield case.variant(name, needs_gpu=op.needs_gpu(case.spec))
    yield from _timed(contract)


def _timed(contract: Contract) -> Iterator[Case]:
    """A kernel may have a slow path for any of these."""
    op, middle, timed = contract.op, contract.middle, partial(timed_case, contract)
    yield (usual := timed(TIMED, middle))
    if (ragged := timed(TIMED_RAGGED, contract.ragged_middle)).spec != usual.spec:
        yield ragged
    if op.views(usual.spec):
        yield timed(f"{TIMED}/{Layout.FUSED}", middle, layout=Layout.FUSED)
    for name, option in _options_at_any_length(contract):
        yield timed(f"{TIMED}/with-{name.removeprefix('with-')}", _with(name, option, middle))
    yield from listed_cases(contract)


def _options_at_any_length(contract: Contract) -> list[tuple[str, Option]]:
    return [
        (name, each) for name, each in contract.options.items() if each.promised and contract.length not in each.fields
    ]


def _with(name: str, option: Option, sizes: Traits) -> Traits:
    """The option's own sizes hold."""
    return {axis: size for axis, size in sizes.items() if axis not in option.fields} | {name: True}


def _isolation(contract: Contract) -> Iterator[Case]:
    for name, way in contract.ways.items():
        if "axis" in way:
            yield contract.case(f"isolation/{name}", {CALL: name})


def _short(contract: Contract) -> Traits:
    """For a case that asks nothing of the length, and must not be refused for it."""
    return {} if contract.op.may_refuse else {contract.length: _SHORT}


def _in_a_row(contract: Contract) -> Iterator[Case]:
    short = _short(contract)
    for name in (Mode.AFTER_NAN, Mode.REWRITTEN, Mode.KEPT, *contract.op.aliases):
        yield contract.case(f"in-a-row/{name}", {CALL: name})
    # The poisoned call is large enough to pass through every multiprocessor's shared memory.
    largest = (contract.spec_of(contract.most),)
    yield contract.case("in-a-row/after-nan-short", {CALL: Mode.AFTER_NAN, **short}, others=largest)
    for mode in (Mode.MANY_CALLS, Mode.TORCH_STATE):
        yield contract.case(f"in-a-row/{mode}", short, mode=mode)
    # Close together, so that a kernel which compiles for each count of tiles is not taken to do so for each length.
    first = contract.counts[contract.length].usual + 1
    lengths = range(first, first + 2 * _NEW_LENGTHS, 2)
    others = tuple(contract.spec_of({contract.length: length}) for length in lengths)
    yield contract.case("in-a-row/many-lengths", {}, mode=Mode.MANY_LENGTHS, others=others)


def _memory(contract: Contract) -> Iterator[Case]:
    for placing in ("order", "sliced"):
        for value in contract.choices.get(f"{EVERY}.{placing}", ()):
            yield contract.case(f"memory/{placing}-{value}", {f"{EVERY}.{placing}": value})
    for offset in (1, 3):
        yield contract.case(f"memory/offset-{offset}", {f"{EVERY}.offset": offset})
    # Where no padding is needed, a function is likelier to use the caller's memory as it is.
    yield contract.case("memory/offset-1-whole-tiles", {f"{EVERY}.offset": 1, contract.length: _WHOLE_TILES})
    # One argument alone shows code that takes another's strides for its own.
    for name, argument in contract.arguments.items() if len(contract.arguments) > 1 else ():
        if argument.rank > 1:
            yield contract.case(f"memory/only-{name}-sliced", {f"{name}.sliced": argument.rank - 1})
        if argument.rank > 1 and argument.strides == Strides.ANY:
            *leading, rows, columns = map(str, range(argument.rank))
            yield contract.case(f"memory/only-{name}-transposed", {f"{name}.order": "".join([*leading, columns, rows])})


def _counts(contract: Contract) -> Iterator[Case]:
    for name, count in contract.counts.items():
        for value in count.sizes_to_list:
            yield contract.case(f"counts/{name}-{value}", {name: value})
    for name, traits in contract.op.past_grid.items():
        yield contract.case(
            f"counts/{name}-past-grid", traits, promised=False, needs_gpu=True, memory_gib=_PAST_GRID_GIB
        )


def _extremes(contract: Contract) -> Iterator[tuple[str, Traits]]:
    ranges = {name: tensor.exponents for name, tensor in contract.valued.items()}
    for name, exponents in ranges.items():
        yield f"{name}-zero", {name: Form.ZERO}
        yield f"{name}-smallest", {f"{name}.peak": power(exponents[0])}
        for word, sign in (("positive", 1), ("negative", -1)):
            yield f"{name}-largest-{word}", {name: Form.ONE_SIGN, f"{name}.peak": power(exponents[-1], sign)}
    if len(ranges) > 1:
        yield "all-zero", dict.fromkeys(ranges, Form.ZERO)
        # Products of two inputs are then as large as they can be, and yet the answer is well conditioned.
        for word, sign in (("alike", 1), ("opposed", -1)):
            traits: dict[str, Trait] = {}
            for name, factor in zip(ranges, (1, sign), strict=False):
                traits |= {name: Form.CONSTANT, f"{name}.peak": power(ranges[name][-1], factor)}
            yield f"largest-{word}", traits
    for name, exponents in ranges.items() if len(ranges) == 1 else ():
        yield f"{name}-constant-negative", {name: Form.CONSTANT, f"{name}.peak": power(exponents[-1], -1)}


def _range(contract: Contract) -> Iterator[Case]:
    for name, traits in _extremes(contract):
        yield contract.case(f"range/{name}", traits)
        for option in (key for key, each in contract.options.items() if each.masks_or_scales):
            yield contract.case(f"range/{name}+{option}", {**traits, option: True})


def _options(contract: Contract) -> Iterator[Case]:
    for name, option in contract.options.items():
        effect = {"mode": Mode.TAKES_EFFECT, "others": (contract.spec_of({}),)} if option.masks_or_scales else {}
        yield contract.case(f"options/{name}", {name: True}, **effect)
    for (first, one), (second, other) in combinations(contract.options.items(), 2):
        if not one.fields.keys() & other.fields.keys():
            yield contract.case(f"options/{first}+{second}", {first: True, second: True})


def _options_over_tiles(contract: Contract) -> Iterator[Case]:
    larger, together, taken = contract.op.larger_sizes, list[str](), set[str]()
    round_axes = [name for name, axis in contract.counts.items() if axis.usual and not axis.usual % _VECTOR]
    ragged = {name: contract.counts[name].allowed(_RAGGED) for name in (contract.length, *round_axes)}
    from_input = contract.base.limits_from_input
    for name, option in _options_at_any_length(contract):
        yield contract.case(f"options/{name}+larger", _with(name, option, larger), limits_from_input=from_input)
        yield contract.case(f"options/{name}+ragged", _with(name, option, ragged))
        if option.masks_or_scales:
            yield contract.case(f"options/{name}+whole-tiles", {name: True, contract.length: _WHOLE_TILES})
        if taken.isdisjoint(option.fields):
            together.append(name)
            taken |= option.fields.keys()
    length = {contract.length: larger[contract.length]} if contract.length in larger else {}
    if len(together) > 1:
        yield contract.case("options/together", {**length, **dict.fromkeys(together, True)})


def _left_out(contract: Contract) -> dict[str, Traits]:
    """A row's first tiles count for nothing. Under a mask they also hold values that would swamp the rest."""
    valued, found = contract.valued if contract.op.reference else {}, dict[str, Traits]()
    reals = [name for name, tensor in valued.items() if tensor.holds in (Holds.REALS, Holds.LOGITS)]
    large: dict[str, Trait] = {f"{name}.peak": power(valued[name].exponents[-1]) for name in reals[:1]}
    if contract.op.differentiated:  # A backward pass that works such scores out again is rightly off by their rounding.
        large[NO_GRADIENTS] = True
    for name, tensor in valued.items():
        if tensor.holds == Holds.LOGITS:
            found[f"{name}-{Values.MINUS_INFINITY}"] = {name: Values.MINUS_INFINITY.value}
        elif tensor.holds == Holds.MASK:
            found[f"{name}-last-only"] = {name: Form.CONSTANT, f"{name}.peak": power(0, -1), **large}
    return found


def _values(contract: Contract) -> Iterator[Case]:
    for name, traits in _left_out(contract).items():
        yield contract.case(f"values/{name}", traits)
    for name in list(contract.valued)[:1] if contract.op.example else ():
        yield contract.case(f"values/{name}-{Values.LARGE_MEAN}", {name: Values.LARGE_MEAN.value})


def _crossings(contract: Contract) -> Iterator[Case]:
    """Nobody has said where an example's tiles end, so each axis meets each option, a mean and each mask."""
    options = {name: {name: True} for name in contract.op.options}
    offsets = {f"{name}-{Values.OFFSET}": {name: Values.OFFSET.value} for name in list(contract.valued)[:1]}
    crossed = options | offsets | _left_out(contract)
    for axis, count in contract.counts.items() if contract.op.example else ():
        powers = [size for size in count.sizes_to_list if size.bit_count() == 1]  # It may refuse all others.
        largest = (max(sizes, default=count.usual) for sizes in (count.sizes_to_list, powers))
        for size in sorted({count.allowed(_RAGGED), *largest} - {count.usual}):
            for name, traits in crossed.items():
                yield contract.case(f"counts/{axis}-{size}+{name}", {**traits, axis: size})


def _configurations(contract: Contract) -> Iterator[Case]:
    """Each axis spans several blocks, at a round size and at a ragged one that `counts/` has too."""
    values, mode = math.prod(count.usual or 1 for count in contract.counts.values()), Mode.EACH_CONFIGURATION
    for axis, count in contract.counts.items() if contract.op.example else ():
        most = max(_SEVERAL_BLOCKS * count.usual // values, 2 * _WHOLE_TILES)
        largest = {size.bit_count() == 1: size for size in sorted(count.sizes_to_list) if size <= most}
        for size in largest.values() or [count.usual]:
            yield contract.case(f"execution/{mode}+{axis}-{size}", {axis: size}, mode=mode)


def _callers(contract: Contract) -> Iterator[Case]:
    for mode in CALLERS:
        yield contract.case(f"callers/{mode}", _short(contract), mode=mode)
    # With no tensor to rearrange first, the thread's first CUDA call is the kernel's own.
    yield contract.case("callers/thread-smallest", contract.least, mode=Mode.THREAD)


def _sanitizer(contract: Contract) -> Iterator[Case]:
    calls: dict[str, Traits] = {name: {name: True} for name, option in contract.options.items() if option.promised}
    for name, traits in {"usual": {}, **calls}.items():
        for suffix, length in (("", {}), ("+short", {contract.length: _SHORT})):
            yield contract.case(f"sanitizer/{name}{suffix}", {**traits, **length}, mode=Mode.SANITIZER, full_size=True)


def _varies_something(contract: Contract, case: Case) -> bool:
    """Some calls lack the tensor that a class would vary."""
    present = contract.op.present(contract.arguments, case.spec).keys()
    varied = case.varied_values | {each.name for each in case.placements}
    return present >= set(case.aliases) and not (varied and varied.isdisjoint(present))


def contract_cases(contract: Contract) -> Iterator[Case]:
    sizes_and_options = (_counts, _options, _options_over_tiles, _crossings)
    for kind in (
        *sizes_and_options,
        _values,
        _range,
        _memory,
        _isolation,
        _in_a_row,
        _configurations,
        _callers,
        _sanitizer,
    ):
        yield from (case for case in kind(contract) if _varies_something(contract, case))
