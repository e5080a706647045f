"""What a call ran on the GPU."""

import re
from collections import defaultdict
from collections.abc import Iterable

from kernelwatch.support.records import Record, six_digits

_MANGLED = re.compile(r"_Z(N?)L?(?=\d)")
_LENGTH = re.compile(r"L?(\d+)")
_LONGEST_NAME = 80


class GpuLaunch(Record):
    """What one call ran on the GPU under one name, with one grid and block."""

    name: str
    count: int = 1
    microseconds: float
    """Of all `count` together."""
    grid: list[int] = []
    block: list[int] = []
    registers: int | None = None
    spilled_bytes: int | None = None
    """Each thread's local memory, where the registers that do not fit go. None if that could not be seen."""
    shared_bytes: int | None = None


class LaunchProfile(Record):
    of: str
    """A run, or the base."""
    launches: list[GpuLaunch]


def short_name(name: str) -> str:
    """Without namespaces, template arguments and parameters, which change from build to build."""
    if mangled := _MANGLED.match(name):
        rest = name[mangled.end() :]
        while part := _LENGTH.match(rest):
            end = part.end() + int(part[1])
            name, rest = rest[part.end() : end], rest[end:] if mangled[1] else ""
    elif not name.startswith(("Memcpy", "Memset")):
        qualified = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
        name = re.split(r"::| ", qualified.strip())[-1] or name
    return name[:_LONGEST_NAME]


def by_short_name(launches: Iterable[GpuLaunch]) -> list[GpuLaunch]:
    """Those of one name are added up. The longest gives the grid, and the one that spills most the spills."""
    named: defaultdict[str, list[GpuLaunch]] = defaultdict(list)
    for launch in launches:
        named[short_name(launch.name)].append(launch)
    return [
        max(alike, key=lambda each: each.microseconds).model_copy(
            update={
                "name": name,
                "count": sum(each.count for each in alike),
                "microseconds": six_digits(sum(each.microseconds for each in alike)),
                "spilled_bytes": max(
                    (each.spilled_bytes for each in alike), key=lambda size: -1 if size is None else size
                ),
            }
        )
        for name, alike in named.items()
    ]
