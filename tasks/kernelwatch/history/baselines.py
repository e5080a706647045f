"""What people have accepted on each GPU model, as a log that only grows. Each entry holds all that stands."""

import re
from datetime import datetime
from typing import Literal

from kernelwatch.history.logs import numbered_entries
from kernelwatch.history.receipts import ever_stored
from kernelwatch.history.summaries import BITS, CaseSummary, CheckSummary
from kernelwatch.store import Store
from kernelwatch.support.records import Document

FOLDER_NAME = re.compile(r"[a-z0-9-]+")


class AcceptedCheck(CheckSummary):
    only_exceeded: bool = False
    """Only what was over its limit was accepted, and not all that the run measured."""
    by_package: bool = False
    """It names no function or data, so it holds for each series whose first package it had loaded."""

    def covered(self, case: CaseSummary) -> set[str]:
        return set(case.exceeded) if self.only_exceeded else {BITS, *case.metrics()}


class Baseline(Document):
    device: str
    action: Literal["promote", "accept", "revert"]
    by: str
    why: str
    at: datetime
    run: str | None
    """None once the first entry has been reverted."""
    checks: list[AcceptedCheck]
    """The newest first."""
    replaces: str | None
    """The entry that a revert would bring back."""


def folder_of(device: str) -> str:
    return f"baselines/{re.sub(r'[^a-z0-9]+', '-', device.lower()).strip('-') or 'unnamed'}"


def entry_keys(store: Store, device: str, limit: int | None = None) -> list[str]:
    """Newest first."""
    return numbered_entries(store, folder_of(device), limit)


def current_keys(store: Store) -> list[str]:
    return [key for name in ever_stored(store, "baselines", FOLDER_NAME) for key in entry_keys(store, name, 1)]
