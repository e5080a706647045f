"""`prune`."""

import getpass
from functools import partial
from typing import Annotated

import typer
from pydantic import ByteSize

from kernelwatch.archive import pruning
from kernelwatch.archive.past import existing_store
from kernelwatch.cli import common
from kernelwatch.support.durations import age_to_prune


def prune(
    older_than: Annotated[str | None, typer.Option(help="Default: the settings' prune_older_than, else 90d.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Delete old runs' results and reports. The history, the levels and the evidence of open reds stay."""
    settings = common.settings_from(settings_file, store)
    age = age_to_prune(settings.prune_older_than or "90d" if older_than is None else older_than, "--older-than")
    opened = existing_store(settings)
    with common.progress_bars() as bars:
        tick = partial(bars.advance, bars.add_task("Pruning runs", total=None))
        freed = pruning.prune(opened, settings, age, getpass.getuser(), dry_run, tick)
    size = ByteSize(freed.size).human_readable(separator=" ")
    common.say(f"{'Would prune' if dry_run else 'Pruned'} {freed.runs} runs: {freed.objects} objects, {size}.")
    if freed.as_evidence:
        common.say(f"Kept as evidence: {', '.join(freed.as_evidence)}")
