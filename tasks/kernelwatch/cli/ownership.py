"""`adopt`."""

from typing import Annotated

import typer

from kernelwatch.archive.ownership import hand_over, installation_of
from kernelwatch.archive.past import existing_store
from kernelwatch.cli import common
from kernelwatch.cli.baseline import By, Why, signed
from kernelwatch.settings import settings_file as file_in_use
from kernelwatch.settings.installation import Installation


def adopt(
    why: Why,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run that the new owner made. Default: this installation.")
    ] = None,
    by: By = None,
    store: common.StoreUri = None,
    settings_file: common.SettingsFile = None,
) -> None:
    """Hand a store over to another installation, with its history and levels."""
    settings = common.settings_from(settings_file, store)
    opened = existing_store(settings)
    owner = installation_of(opened, run) if run else Installation.here(file_in_use(settings_file), settings.store)
    hand_over(opened, owner, *signed(by, why))
    common.say(f"{settings.store} now belongs to {owner}. Its runs count from the next one on.")
