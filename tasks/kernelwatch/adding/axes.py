"""Which sizes of an example go together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

import torch

from kernelwatch.adding.probe import TRIFLING, USUAL, Place, Probe, Sizes, distance
from kernelwatch.ops.parts import Holds
from kernelwatch.ops.spec import evaluate, names_in
from kernelwatch.worker.example import ExampleError, Keywords

_MOST_SUBSETS = 500
_NO_SIZES = ("dim", "axis", "dims", "axes")
Group = list[Place]


@dataclass
class Axes:
    usual: dict[str, int] = field(default_factory=dict)
    expressions: dict[Place, str] = field(default_factory=dict)
    """For each size that hangs on an axis."""
    held: set[str] = field(default_factory=set)
    """The axes that keep their usual size."""

    @property
    def varied(self) -> list[str]:
        return [name for name in self.usual if name not in self.held]

    def at(self, sizes: Mapping[str, int]) -> Sizes:
        return Sizes(
            {place: evaluate(text, self.usual | dict(sizes)) for place, text in self.expressions.items()}, sizes
        )


def axes_by_reference(probe: Probe) -> Axes:
    """Equal sizes are one axis, unless the reference lets them differ. Those that it ties otherwise are multiples."""
    sizes, by_size = probe.sizes(), defaultdict(list)
    for place in (place for place, size in sizes.items() if size > 1 and place.name not in _NO_SIZES):
        by_size[sizes[place]].append(place)
    free: list[Group] = []
    stuck: list[Group] = []
    for places in (places for places in by_size.values() if any(each.name in probe.tensors for each in places)):
        groups, rest = _split(probe, places)
        free, stuck = free + _alike_joined(probe, groups), stuck + [rest] * bool(rest)
    for tied in (tied for count in (2, 3, 4) for tied in combinations(list(stuck), count)):
        least, union = min(sizes[each[0]] for each in tied), list(chain(*tied))
        if all(each in stuck and sizes[each[0]] % least == 0 for each in tied) and _may_vary(probe, union):
            free, stuck = [*free, union], [each for each in stuck if each not in tied]
    axes = Axes()
    in_order = sorted([*free, *stuck, *_batch_of_one(probe)], key=lambda group: list(sizes).index(group[0]))
    for group in sorted(in_order, key=lambda group: -sizes[group[0]]):
        least = min(sizes[place] for place in group)
        own = [each for each in group if each.name in probe.tensors and sizes[each] == least] or group
        name = _name(probe, max(own, key=lambda each: each.name in probe.ends or each in probe.ends.values()), axes)
        axes.usual[name] = least
        axes.expressions |= {
            each: name if sizes[each] == least else f"{sizes[each] // least} * {name}" for each in group
        }
        axes.held |= {name} if group in stuck else set()
    _tie_counts(probe, axes)
    return axes


def _may_vary(probe: Probe, group: Sequence[Place]) -> bool:
    """Both ways, since a reference that slices takes a longer tensor, and one that broadcasts takes a size of 1."""
    sizes = probe.sizes()
    if any(place.name in probe.tensors and probe.kinds[place.name].holds == Holds.EXAMPLE for place in group):
        return False
    least = min(sizes[place] for place in group)
    return all(
        probe.accepts(Sizes({place: sizes[place] // least * size for place in group}))
        for size in (2 * least, (least + 1) // 2)
    )


def _split(probe: Probe, places: Group) -> tuple[list[Group], Group]:
    """Into the groups that may vary alone, and the rest."""
    left, groups = list(places), list[Group]()
    subsets = (list(each) for count in range(1, len(places) + 1) for each in combinations(left, count))
    for group in islice((each for each in subsets if set(each) <= set(left)), _MOST_SUBSETS):
        if _is_of_tensors(probe, group) and _may_vary(probe, group):
            groups, left = [*groups, group], [each for each in left if each not in group]
    if _is_of_tensors(probe, left) and _may_vary(probe, left):
        return [*groups, left], []
    if groups and not _is_of_tensors(probe, left):  # Counts that the reference does not need, and a kernel may.
        return [*groups[:-1], groups[-1] + left], []
    return ([places], []) if groups and _may_vary(probe, places) else (groups, left)


def _alike_joined(probe: Probe, groups: list[Group]) -> list[Group]:
    """Like tensors keep like shapes, as q and k do. A kernel may well assume that, though its reference does not."""

    def positions(group: Group) -> set[tuple[int, int | None]]:
        return {(probe.tensors[each.name].dim(), each.index) for each in group if each.name in probe.tensors}

    joined: list[Group] = []
    for group in groups:
        apart = (each for each in joined if {x.name for x in each}.isdisjoint(x.name for x in group))
        if alike := next((each for each in apart if positions(each) & positions(group)), None):
            alike += group
        else:
            joined.append(group)
    return joined


def _is_of_tensors(probe: Probe, group: Group) -> bool:
    return any(place.name in probe.tensors for place in group)


def _batch_of_one(probe: Probe) -> list[Group]:
    tensors = {
        name: x for name, x in probe.tensors.items() if probe.kinds[name].holds not in (Holds.MASK, Holds.EXAMPLE)
    }
    first = next(iter(tensors.values()), None)
    if probe.ends or first is None or first.dim() < 2 or len(first) > 1:
        return []
    for ranks in ({first.dim()}, range(2, first.dim() + 1), range(1, first.dim() + 1)):
        group = [Place(name, 0) for name, x in tensors.items() if x.dim() in ranks and len(x) == 1]
        is_every_one = len(ranks) > 1 or not any(
            x.dim() == first.dim() - 1 > 1 and len(x) == 1 for x in tensors.values()
        )
        if is_every_one and all(probe.accepts(Sizes(dict.fromkeys(group, size))) for size in (2, 3)):
            return [group]
    return []


def _tie_counts(probe: Probe, axes: Axes) -> None:
    """A kernel is often told how many elements a tensor has, or how long the longest span can be."""
    for place, size in probe.sizes().items():
        if place.index is not None or place in axes.expressions or size < 2:
            continue
        for name, x in probe.tensors.items():
            factors = [axes.expressions.get(Place(name, at), str(each)) for at, each in enumerate(x.shape)]
            if name in probe.ends and size == x.diff().max() and probe.ends[name] in axes.expressions:
                axes.expressions[place] = axes.expressions[probe.ends[name]]
            elif name not in probe.ends and size == x.numel() and not all(map(str.isdigit, factors)):
                axes.expressions.setdefault(place, " * ".join(factors))


def _name(probe: Probe, place: Place, axes: Axes) -> str:
    shape, at = getattr(probe.example[place.name], "shape", ()), place.index or 0
    if place.name in probe.ends:
        word = "sequences"
    elif place in probe.ends.values():
        word = "tokens"
    elif len(shape) == 1 and not probe.tensors[place.name].is_floating_point():
        word = "count"
    elif at == len(shape) - 1:
        word = "width"
    elif at == 0 and len(shape) > 2:
        word = "batch"
    else:
        word = "heads" if "tokens" in axes.usual or (len(shape) > 3 and "rows" in axes.usual) else "rows"
    names = [word, f"{place.name}_{word}", f"{place.name}_{at}", f"{place.name}_size_{at}"]
    return next(name for name in names if name not in axes.usual and name not in probe.example)


def axes_by_example(probe: Probe, usual: dict[str, int], call_at: Callable[[Mapping[str, int]], Keywords]) -> Axes:
    """An example that takes sizes names the axes itself. One that it cannot change alone is held."""
    seen, axes = [(usual, probe.sizes())], Axes(dict(usual))
    for name, size in usual.items():
        tried = [usual | {name: factor * size} for factor in (2, 3)]
        try:
            found = [(sizes, probe.sizes(call_at(sizes))) for sizes in tried]
        except ExampleError:
            found = []
        trial = [*seen, *found]
        if found and all(sizes.keys() == seen[0][1].keys() for _, sizes in found) and _fitted(trial) is not None:
            seen = trial
        else:
            axes.held.add(name)
    axes.expressions = _fitted(seen) or {}
    by_size = {usual[name]: name for name in sorted(axes.held)}
    axes.expressions = {
        place: by_size[size] for place, size in seen[0][1].items() if size in by_size
    } | axes.expressions
    used = {name for text in axes.expressions.values() for name in names_in(text)}
    axes.usual = {name: size for name, size in usual.items() if name in used}
    return axes


def _fitted(seen: Sequence[tuple[dict[str, int], dict[Place, int]]]) -> dict[Place, str] | None:
    expressions = {}
    for place in seen[0][1]:
        samples = [(sizes, found[place]) for sizes, found in seen]
        if len({size for _, size in samples}) > 1:
            if (text := expression_for(samples)) is None:
                return None
            expressions[place] = text
    return expressions


def expression_for(samples: Sequence[tuple[Mapping[str, int], int]]) -> str | None:
    """One that gives each of these sizes from those axes."""
    return next((text for text in _candidates(*samples[0]) if all(evaluate(text, a) == n for a, n in samples)), None)


def _candidates(usual: Mapping[str, int], size: int) -> Iterator[str]:
    yield from (str(size), *usual)
    for names in chain(*(combinations(usual, count) for count in (1, 2, 3))):
        product, text = math.prod(usual[name] for name in names), " * ".join(names)
        yield from (text, f"{size // product} * {text}", f"{text} // {max(product // max(size, 1), 1)}")
        total, text = sum(usual[name] for name in names), " + ".join(names)
        yield from (text, f"{text} {'+' if size > total else '-'} {abs(size - total)}")


def limit_of(probe: Probe, axes: Axes, name: str) -> str | None:
    """What these indices point into: the reference takes its last index, and refuses the next."""
    sizes, most = probe.sizes(), int(probe.tensors[name].max())

    def takes(changes: Sizes, index: int) -> bool:
        if not probe.accepts(changes):
            return False
        call = probe.call_at(changes)
        return probe.answers(call | {name: torch.full_like(call[name], index)}) is not None

    others = sorted((place for place in sizes if place.name != name and sizes[place] > most), key=sizes.__getitem__)
    for place in others:
        text, size = axes.expressions.get(place, str(sizes[place])), sizes[place]
        doubled = axes.at({axis: 2 * axes.usual[axis] for axis in axes.varied if axis in text.split()})
        if takes(USUAL, size - 1) and not takes(USUAL, size):
            grown = doubled.places.get(place, size)
            if takes(doubled, grown - 1) and (
                grown > size or not takes(axes.at({each: 2 * axes.usual[each] for each in axes.varied}), size)
            ):
                return text
    return None


def must_be_distinct(probe: Probe, axes: Axes, name: str) -> bool:
    """As those of a scatter must: once they repeat, their order decides the answer, and no kernel keeps to one."""
    axis = axes.expressions.get(Place(name, 0))
    places = [place for place, text in axes.expressions.items() if text == axis and place.name in probe.tensors]

    def hangs_on_order(call: Keywords) -> bool:
        turned = call | {place.name: call[place.name].flip(place.index) for place in places}
        one, other = ([x.flatten().double().sort().values for x in probe.exact(each) or []] for each in (call, turned))
        return distance(one, other) > TRIFLING

    given, repeating = probe.tensors[name], probe.call_at()
    is_distinct = given.unique().numel() == given.numel()
    return is_distinct and hangs_on_order(repeating) and not hangs_on_order(repeating | {name: given})
