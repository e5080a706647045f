"""A length of time as people type it, such as 26h or 90d."""

from contextlib import suppress
from datetime import timedelta

import durationpy

from kernelwatch.support.errors import UsageError


def duration_of(text: str, what: str, example: str, least: timedelta = timedelta(0)) -> timedelta:
    with suppress(durationpy.DurationError, OverflowError):
        if least <= (duration := durationpy.from_str(text.replace(" ", "").lower())) <= timedelta(days=36_500):
            return duration
    floor = f", and at least {least.days}d" if least else ""
    raise UsageError(f"write {what} {text} as a number and a unit, such as {example}{floor}")


def age_to_prune(text: str, what: str) -> timedelta:
    """People write 3m for three months, which would be three minutes."""
    return duration_of(text, what, "90d", timedelta(days=1))
