"""Trouble that is no kernel's, such as an alert that did not arrive. `status` and the history show it until it ends."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from kernelwatch.archive.reading import newest_sound
from kernelwatch.history import logs
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.records import Document
from kernelwatch.support.redaction import redact

PRUNING = "pruning"


class Notice(Document):
    format_version: Literal[1] = 1
    since: datetime
    text: str | None
    """None ends the notice before it."""


def watch_subject(kernel: str) -> str:
    return f"watch-{kernel}"


def set_notice(store: Store, subject: str, text: str | None) -> None:
    standing, notice = _latest(store, subject), Notice(since=datetime.now(UTC), text=text and redact(text))
    if notice.text != (standing and standing.text):
        logs.append(store, f"notices/{subject}", notice)


def open_notices(store: Store, settings: Settings) -> list[str]:
    """Only of what the settings still name."""
    return undelivered_alerts(store, settings) + failed_chores(store, settings)


def undelivered_alerts(store: Store, settings: Settings) -> list[str]:
    return _open(store, (alert.channel for alert in settings.alerts))


def failed_chores(store: Store, settings: Settings) -> list[str]:
    return _open(store, [*map(watch_subject, settings.watched_kernels), *[PRUNING] * bool(settings.prune_older_than)])


def _open(store: Store, subjects: Iterable[str]) -> list[str]:
    latest = (_latest(store, subject) for subject in subjects)
    return [f"{each.since:%Y-%m-%d %H:%M} UTC: {each.text}" for each in latest if each and each.text]


def _latest(store: Store, subject: str) -> Notice | None:
    return newest_sound(store, f"notices/{subject}", Notice)
