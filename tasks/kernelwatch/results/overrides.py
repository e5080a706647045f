"""What makes a run an experiment."""

from collections.abc import Iterable
from typing import Literal

from kernelwatch.support.records import Record


class Override(Record):
    """A way in which a caller departed from the store owner's settings file. Any makes a run an experiment."""

    flag: Literal["--impl", "--source", "--no-known-failures", "--workload", "--model", "--set", "installation"]
    of: str = ""
    """The op or the kernel."""
    value: str | None = None
    named: str | None = None
    """What the settings file has in its place."""

    def __str__(self) -> str:
        if self.flag == "installation":
            return self.value or ""
        argument = f"{self.of}={self.value}" if self.flag == "--impl" else self.value
        return f"{self.flag} {argument}" if argument else self.flag


def is_foreign(overrides: Iterable[Override]) -> bool:
    return any(each.flag == "installation" for each in overrides)
