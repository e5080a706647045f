"""Chooses the past that a run is judged against, and loads it. Nothing that is damaged stops a run."""

from collections.abc import Collection
from datetime import datetime
from itertools import islice
from pathlib import Path

from kernelwatch.archive.known_log import read_marked
from kernelwatch.archive.reading import newest_sound, read_if_sound
from kernelwatch.archive.summaries import SummaryReader, read_sound_summaries
from kernelwatch.history import RunSummary, baselines
from kernelwatch.history.checkpoints import REMEMBERED_KEYS, ledger_and_rest, store_ledger
from kernelwatch.history.deeds import DEEDS, Deed
from kernelwatch.history.ledger import Ledger
from kernelwatch.history.receipts import add_receipt
from kernelwatch.history.summaries import SummaryKey, place_for, recent_keys, summary_keys
from kernelwatch.judging.past import Past
from kernelwatch.plan import Kind, PastKeys, Plan
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.store.base import MARKER_KEY
from kernelwatch.support.collector import collector_paused
from kernelwatch.support.errors import UsageError

_RUNS_BETWEEN_LEDGERS = 5


def with_past(plan: Plan, store: Store, keep_ledger: bool = False) -> Plan:
    """Place the run after all that are stored, and name those, the baselines and the known failures.

    Two builds are judged by each other instead. With `keep_ledger`, what has piled up is added up and stored, so that
    later runs need not read it.
    """
    marked = read_marked(store)
    if not any(each.flag == "--no-known-failures" for each in plan.settings.overrides):
        plan = plan.model_copy(update={"marked": marked.listed})
    if plan.kind in (Kind.COMPARISON, Kind.HUNT):
        return plan
    place = place_for(store, plan.created)
    keys = _choose(store, place, plan.run)
    for key in (*keys.summaries, *keys.baselines) if keep_ledger else ():
        add_receipt(store, key)  # Whatever wrote it may have left none.
    if keep_ledger and len(keys.summaries) >= _RUNS_BETWEEN_LEDGERS:
        past = _load(store, plan.settings, keys, place, plan.run)
        if not past.loss:  # A ledger would keep the gap, even once what was lost is restored.
            ledger = store_ledger(store, past.ledger)
            keys = keys.model_copy(update={"ledger": ledger, "summaries": [], "warnings": past.warnings})
    keys.warnings += marked.warnings
    return plan.model_copy(update={"past": keys, "place": place})


def existing_store(settings: Settings) -> Store:
    """A mistyped name must not pass for a store with no past. An empty folder was made to be one."""
    store, folder = settings.open_store(), Path(settings.store)
    is_new = "://" not in settings.store and folder.is_dir() and not any(folder.iterdir())
    if is_new or store.get(MARKER_KEY) or recent_keys(store, 1) or baselines.current_keys(store):
        return store
    raise UsageError(
        f"there is no store at {settings.store}; `kernelwatch run`, or `kernelwatch report FILE --store`, starts one"
    )


def against_store(plan: Plan, any_target: bool) -> Plan:
    """For a check that reads a store, and adds nothing to it."""
    settings = plan.settings
    plan = with_past(plan, existing_store(settings))
    assert plan.past
    plan.past.any_target = any_target
    if not (plan.past.ledger or plan.past.summaries or plan.past.baselines):
        plan.past.warnings.append(f"The store {settings.store} holds no run yet, so nothing was compared with it.")
    return plan


def load_past(plan: Plan, store: Store) -> Past:
    if plan.kind in (Kind.COMPARISON, Kind.HUNT):
        return Past()
    keys = plan.past or PastKeys()
    return _load(store, plan.settings, keys, plan.place, plan.run)


def past_of_now(store: Store, settings: Settings, for_judging: bool = True) -> Past:
    return _load(store, settings, _choose(store, None, ""), None, "", for_judging)


def deed_of(store: Store) -> Deed:
    return newest_sound(store, DEEDS, Deed) or Deed()


def _choose(store: Store, until: datetime | None, run: str, unusable: Collection[str] = ()) -> PastKeys:
    ledger, summaries = ledger_and_rest(store, until, run, unusable)
    afresh = deed_of(store).afresh
    return PastKeys(ledger=ledger, summaries=summaries, baselines=baselines.current_keys(store), afresh=afresh)


@collector_paused()
def _load(
    store: Store, settings: Settings, keys: PastKeys, until: datetime | None, run: str, for_judging: bool = True
) -> Past:
    chosen, unusable = keys, list[str]()
    while (ledger := read_if_sound(store, chosen.ledger, Ledger) if chosen.ledger else Ledger()) is None:
        unusable.append(chosen.ledger or "")
        chosen = _choose(store, until, run, unusable)
    reader = SummaryReader(store, settings, keys.afresh)
    runs = list(reader.read(chosen.summaries))
    ledger.seen = [*chosen.summaries, *ledger.seen][:REMEMBERED_KEYS]
    ledger.last_lost = max(filter(None, [ledger.last_lost, *(key.place for key in reader.lost)]), default=None)
    entries = {key: read_if_sound(store, key, baselines.Baseline) for key in keys.baselines}
    torn = [key for key, entry in entries.items() if entry is None]
    warnings = [
        *keys.warnings,
        *reader.warnings,
        *(f"The baseline {store.locate(key)} is torn or gone." for key in torn),
    ]

    def read_nights() -> list[RunSummary]:
        earlier = (key for key in summary_keys(store, until) if SummaryKey.parse(key).run != run)
        return read_sound_summaries(store, list(islice(earlier, settings.slowdown.history_nights)))

    return Past(
        runs,
        filter(None, entries.values()),
        ledger=ledger,
        torn_baselines=torn,
        afresh=keys.afresh,
        warnings=list(dict.fromkeys(warnings)),
        read_nights=read_nights,
        for_judging=for_judging,
    )
