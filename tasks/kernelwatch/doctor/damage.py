"""Looks through a store for what is torn, lost or not ours."""

import re
from collections.abc import Iterator
from itertools import islice

from kernelwatch.archive.reading import read_if_sound
from kernelwatch.archive.summaries import rebuilt
from kernelwatch.doctor.remark import Remark, trouble
from kernelwatch.history import RunSummary, baselines, logs
from kernelwatch.history.checkpoints import LEDGER_NAME
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.summaries import SUMMARY_NAME, summary_keys
from kernelwatch.history.told import Told
from kernelwatch.results import Cause, Problem
from kernelwatch.store import Store

_NEWEST_SUMMARIES = 400


def corrupt(what: str) -> Remark:
    """For damage that verdicts would suffer from."""
    return trouble(str(Problem(cause=Cause.CORRUPT_RESULT, detail=what)))


def inspect_store(store: Store) -> Iterator[Remark]:
    yield from _strays(store, "history", SUMMARY_NAME)
    for key in islice(summary_keys(store), _NEWEST_SUMMARIES):
        if read_if_sound(store, key, RunSummary) is None:
            outcome = "rebuilt from its report" if rebuilt(store, key) else "skipped"
            yield Remark(f"Store: {key} is torn or gone, and is {outcome}")
    yield from _strays(store, "ledger", LEDGER_NAME)
    for name in islice(store.matching("ledger", LEDGER_NAME), 1):
        if read_if_sound(store, f"ledger/{name}", Ledger) is None:
            yield Remark(f"Store: ledger/{name} is torn, and the summaries are added up again")
    for device in sorted({*store.names("baselines"), *(key.split("/")[1] for key in baselines.current_keys(store))}):
        if not (keys := baselines.entry_keys(store, device)):
            yield Remark(f"Store: baselines/{device} is not kernelwatch's, and is ignored")
            continue
        yield from _strays(store, f"baselines/{device}", logs.NUMBERED)
        for key in (key for key in keys if read_if_sound(store, key, baselines.Baseline) is None):
            if key == keys[0]:
                mend = "restore it, or run `kernelwatch baseline afresh --why ...` and accept again"
                yield corrupt(f"{key} is torn or gone; {mend}")
            else:
                yield Remark(f"Store: {key} is torn, and a revert passes over it")
    for channel in store.names("alerts"):
        for key in islice(logs.entries(store, f"alerts/{channel}"), 1):
            if read_if_sound(store, key, Told) is None:
                yield Remark(f"Store: {key} is torn, so an alert may be sent again")


def _strays(store: Store, folder: str, ours: re.Pattern[str]) -> Iterator[Remark]:
    for name in store.names(folder):
        if not ours.fullmatch(name):
            yield Remark(f"Store: {folder}/{name} is not kernelwatch's, and is ignored")
