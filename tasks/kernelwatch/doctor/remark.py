"""One thing that `doctor` has to say."""

from typing import NamedTuple

from kernelwatch.support.errors import Exit


class Remark(NamedTuple):
    text: str
    step: str = ""
    """What to do next."""
    status: Exit = Exit.GREEN


def trouble(text: str, step: str = "") -> Remark:
    return Remark(text, step, Exit.COULD_NOT_TELL)
