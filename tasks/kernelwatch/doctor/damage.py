"""Looks through a store for what is torn, lost or not ours."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.archive.summaries import rebuilt
from kernelwatch.history import RunSummary, baselines, logs
from kernelwatch.history.checkpoints import LEDGER_NAME
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.summaries import SUMMARY_NAME, summary_keys
from kernelwatch.history.told import Told
from kernelwatch.store import Store

_NEWEST_SUMMARIES = 400


class Damage(NamedTuple):
    key: str
    what: str
    affects_verdicts: bool = False


def inspect_store(store: Store) -> Iterator[Damage]:
    yield from _strays(store, "history", SUMMARY_NAME)
    for key in islice(summary_keys(store), _NEWEST_SUMMARIES):
        if read_if_sound(store, key, RunSummary) is None:
            outcome = "rebuilt from its report" if rebuilt(store, key) else "skipped"
            yield Damage(key, f"is torn or gone, and is {outcome}")
    yield from _strays(store, "ledger", LEDGER_NAME)
    for name in islice(store.matching("ledger", LEDGER_NAME), 1):
        if read_if_sound(store, f"ledger/{name}", Ledger) is None:
            yield Damage(f"ledger/{name}", "is torn, and the summaries are added up again")
    for device in sorted({*store.names("baselines"), *(key.split("/")[1] for key in baselines.current_keys(store))}):
        if not (keys := baselines.entry_keys(store, device)):
            yield Damage(f"baselines/{device}", "is not kernelwatch's, and is ignored")
            continue
        yield from _strays(store, f"baselines/{device}", baselines.ENTRY_NAME)
        for key in (key for key in keys if read_if_sound(store, key, baselines.Baseline) is None):
            mend = "is torn or gone; restore it, or run `kernelwatch baseline afresh --why ...` and accept again"
            yield Damage(key, mend, True) if key == keys[0] else Damage(key, "is torn, and a revert passes over it")
    for channel in store.names("alerts"):
        for key in islice(logs.entries(store, f"alerts/{channel}"), 1):
            if read_if_sound(store, key, Told) is None:
                yield Damage(key, "is torn, so an alert may be sent again")


def _strays(store: Store, folder: str, ours: re.Pattern[str]) -> Iterator[Damage]:
    for name in store.names(folder):
        if not ours.fullmatch(name):
            yield Damage(f"{folder}/{name}", "is not kernelwatch's, and is ignored")
