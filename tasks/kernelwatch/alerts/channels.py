"""Gets one message to one channel. A channel's URL is its secret, so no text here may hold it."""

import html
import json
import os
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from kernelwatch.archive.notices import set_notice
from kernelwatch.report.view import plain
from kernelwatch.settings.model import Alert
from kernelwatch.store import Store
from kernelwatch.support.errors import KernelwatchError
from kernelwatch.support.records import Record
from kernelwatch.support.version import __version__

TIMEOUT_SECONDS = 30
_MOST_LINES, _LONGEST_LINE, _LONGEST_SLACK_BLOCK = 10, 400, 3000
_PAUSES_SECONDS, _LONGEST_WAIT_SECONDS = (1, 3), 120


class UndeliveredError(KernelwatchError):
    """Says why in words that are safe to show."""

    def __init__(self, why: str, may_mend: bool = False, wait_seconds: int = 0) -> None:
        super().__init__(why)
        self.may_mend, self.wait_seconds = may_mend, wait_seconds


class Message(Record):
    """It is also a webhook's JSON."""

    format_version: int = 1
    event: str = "run"
    run: str | None = None
    verdict: str | None = None
    headline: str
    new: list[str] = []
    recovered: list[str] = []
    expiring: list[str] = []
    scope: list[str] = []
    url: str | None = None

    @property
    def subject(self) -> str:
        return f"kernelwatch: {self.headline}"

    @property
    def paragraphs(self) -> list[str]:
        """Apart, so that a long list cannot push out what follows it."""
        lists = (
            [f"New: {line}" for line in self.new],
            [f"Recovered: {line}" for line in self.recovered],
            self.expiring,
            self.scope,
        )
        last = self.url or (self.run and f"Run {self.run}")
        return list(filter(None, [*map("\n".join, lists), last]))

    def for_slack(self) -> dict[str, Any]:
        texts = (text[:_LONGEST_SLACK_BLOCK] for text in (self.subject, *self.paragraphs))
        blocks = [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}} for text in texts]
        return {"text": html.escape(self.subject, quote=False), "blocks": blocks}


Courier = Callable[[Alert, Message], None]
"""Delivers through an Airflow connection, or raises."""


def capped(lines: Sequence[str]) -> list[str]:
    shown = [" ".join(plain(line).split())[:_LONGEST_LINE] for line in lines[:_MOST_LINES]]
    return shown + [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)


def send(store: Store | None, alert: Alert, message: Message, courier: Courier) -> str | None:
    """What went wrong, if anything. That stands as a notice in the store until the channel gets a message."""
    trouble = None
    try:
        (_post if alert.url_env else courier)(alert, message)
    except Exception as error:
        why = str(error) if isinstance(error, UndeliveredError) else type(error).__name__
        trouble = f'An alert was NOT DELIVERED to {alert}: {why}. It said "{message.headline}"'
    if store:
        set_notice(store, alert.channel, trouble and f"{trouble} Once that is mended, run `kernelwatch test-alert`.")
    return trouble


def url_of(alert: Alert) -> str:
    url = os.environ.get(alert.url_env or "", "").strip()
    if not url:
        raise UndeliveredError(f"{alert.url_env} is not set")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1
    except ValueError:
        is_sound = False
    if not is_sound:
        raise UndeliveredError(f"{alert.url_env} holds no http:// or https:// URL")
    if parts.username:
        raise UndeliveredError(f"{alert.url_env} holds a user name, which needs an Airflow connection")
    return url


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET that has no body, and take the answer for a delivery."""

    def redirect_request(self, *arguments: Any, **keywords: Any) -> None:
        return None


def _post(alert: Alert, message: Message) -> None:
    body = message.for_slack() if alert.kind == "slack" else message.model_dump()
    headers = {"Content-Type": "application/json", "User-Agent": f"kernelwatch/{__version__}"}
    request = Request(url_of(alert), json.dumps(body).encode(), headers)
    for pause in _PAUSES_SECONDS:
        try:
            return _open(request)
        except UndeliveredError as error:
            if not error.may_mend or error.wait_seconds > _LONGEST_WAIT_SECONDS:
                raise
            time.sleep(max(pause, error.wait_seconds))
    return _open(request)


def _open(request: Request) -> None:
    try:
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except HTTPError as error:
        is_busy = error.code in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
        wait = error.headers.get("Retry-After", "").strip()
        raise UndeliveredError(
            f"it answered HTTP {error.code}", is_busy, int(wait) if wait.isdecimal() else 0
        ) from None
    except URLError as error:  # It was not reached, so a second try cannot deliver twice.
        why = getattr(error.reason, "reason", None) or getattr(error.reason, "strerror", None) or "no answer"
        raise UndeliveredError(f"it could not be reached ({why})", may_mend=True) from None
