"""`known`."""

import getpass
from datetime import UTC, datetime
from typing import Annotated

import typer

from kernelwatch.archive import known_log
from kernelwatch.archive.past import existing_store, past_of_now
from kernelwatch.cli import common
from kernelwatch.cli.baseline import By
from kernelwatch.report.view import first_few
from kernelwatch.review import known as known_failures
from kernelwatch.review.status import standing_of
from kernelwatch.settings.known import USUAL_TERM
from kernelwatch.support.errors import UsageError

_MOST_CASES = 5


def known(
    renew: Annotated[str | None, typer.Option(metavar="NAME", help="Give this one a new expiry.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Default: in 90 days.")] = None,
    undo: Annotated[str | None, typer.Option(metavar="NAME", help="Take back its marking or renewal.")] = None,
    log: Annotated[bool, typer.Option("--log", help="Every change, newest first.")] = False,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """List the known failures, with what each covered in the latest complete run. Or renew one."""
    if sum((renew is not None, undo is not None, log)) > 1 or (until and renew is None):
        raise UsageError("give only one of --renew, --undo and --log; --until goes with --renew")
    settings = common.settings_to_review(settings_file, store)
    opened, who = existing_store(settings), by or getpass.getuser()
    if renew is not None:
        last_day = (until or datetime.now(UTC) + USUAL_TERM).date()
        common.say(f"{who} {known_failures.renew(opened, settings, renew, last_day, who)}.")
    elif undo is not None:
        common.say(f"{who} {known_failures.remove(opened, settings, undo, who)}.")
    elif log:
        changes = (f"{each.at:%Y-%m-%d %H:%M} UTC: {each.by} {each.what}" for each in known_log.changes(opened))
        common.say("\n".join(changes) or "Nothing has been marked or renewed yet.")
    else:
        past = past_of_now(opened, settings, for_judging=False)
        night = standing_of(opened, past, settings).run or past.ledger.counting.latest
        common.say(f"As of run {night.run}:" if night else "The store holds no run yet.")
        lines = [*known_log.read_marked(opened).warnings, *map(_describe, known_failures.uses(opened, settings, night))]
        common.say("\n".join(lines) or "There is no known failure.")


def _describe(use: known_failures.Use) -> str:
    listed = use.listed
    lines = [
        f"{listed.name}  {known_failures.title_of(listed)}: {use.state}",
        listed.entries[0].reason,
        f"It is {use.origin}" + f", and expires after {listed.expires}" * bool(listed.expires) + ".",
    ]
    for words, ids in (("Covered", use.covered), ("Passed", use.fixed), ("Red", use.red)):
        lines += [f"{words}: {first_few(ids, _MOST_CASES)}"] * bool(ids)
    return "\n    ".join(lines)
