"""Only its owner's runs count for a store."""

from itertools import islice
from pathlib import Path

from kernelwatch.archive.old_formats.owners import other_settings_file
from kernelwatch.archive.past import deed_of, with_past
from kernelwatch.archive.reading import newest_if_sound, read_if_sound
from kernelwatch.archive.run_folder import RunFolder
from kernelwatch.history import logs
from kernelwatch.history.deeds import DEEDS, Deed
from kernelwatch.history.summaries import SummaryKey, summary_keys
from kernelwatch.plan import Kind, Plan
from kernelwatch.results import Override
from kernelwatch.results.overrides import is_foreign
from kernelwatch.settings import Settings
from kernelwatch.settings.installation import Installation
from kernelwatch.store import Store
from kernelwatch.support.errors import UsageError

_PLANS_LOOKED_AT = 50


def admit(plan: Plan, store: Store, host: str | None = None) -> Plan:
    """Makes a plan ready to be stored: whose it is, where it comes, and what it is judged against."""
    installation = Installation.here(Path(plan.settings_file) if plan.settings_file else None, store.locate(), host)
    plan = plan.model_copy(update={"installation": installation})
    if plan.kind is Kind.REGULAR:
        if owner := other_owner(store, installation, plan.settings):
            words = f"a run of {installation}, in a store that belongs to {owner}"
            plan.settings = plan.settings.noting(Override(flag="installation", value=words))
        elif (deed := deed_of(store)).owner != installation:
            logs.append(store, DEEDS, Deed(owner=installation, afresh=deed.afresh))
    return with_past(plan, store, keep_ledger=True)


def other_owner(store: Store, installation: Installation, settings: Settings) -> str | None:
    deed = newest_if_sound(store, DEEDS, Deed)
    if deed and deed.owner:
        return None if installation.continues(deed.owner) else str(deed.owner)
    # With no deed, or a torn one, the latest plan that counted still says whose it is.
    runs = (SummaryKey.parse(key).run for key in islice(summary_keys(store), _PLANS_LOOKED_AT))
    plans = (read_if_sound(store, f"{RunFolder(store, run).key}/plan.json", Plan) for run in runs)
    last = next((plan for plan in plans if plan and _names_the_owner(plan)), None)
    if last is None:
        return None
    if last.installation is None:
        return other_settings_file(last, installation, settings)
    return None if installation.continues(last.installation) else str(last.installation)


def _names_the_owner(plan: Plan) -> bool:
    """Where a plan does not say who made it, an experiment or a failure may be anyone's."""
    overrides = plan.settings.overrides
    return not is_foreign(overrides) if plan.installation else not (overrides or plan.problem)


def installation_of(store: Store, run: str) -> Installation:
    if installation := RunFolder(store, run).plan().installation:
        return installation
    raise UsageError(f"run {run} does not say which installation made it; name a newer run")


def hand_over(store: Store, installation: Installation, by: str, why: str) -> None:
    logs.append(store, DEEDS, Deed(owner=installation, afresh=deed_of(store).afresh, by=by, why=why))
