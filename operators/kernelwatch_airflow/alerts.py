"""Delivers messages through Airflow's connections and notifiers."""

import html
import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from airflow.sdk import BaseNotifier, Context

from kernelwatch.alerts.channels import TIMEOUT_SECONDS, Message
from kernelwatch.alerts.news import tell_of_run
from kernelwatch.judging.model import Report
from kernelwatch.settings.model import Alert
from kernelwatch.store import Store
from kernelwatch_airflow.links import base_url, report_url


def send_alerts(alerts: Sequence[Alert], report: Report, store: Store, context: Context, log: Any) -> None:
    """A failure changes no verdict."""
    for trouble in tell_of_run(store, alerts, report, link_to(report.run), partial(notify, context)):
        log.warning("%s", trouble)


def link_to(run: str) -> str | None:
    return report_url(run) if base_url() else None


def notify(context: Context, alert: Alert, message: Message) -> None:
    _notifier(alert, message).notify(context)  # Calling the notifier itself would render our text as a template.


def _notifier(alert: Alert, message: Message) -> BaseNotifier:
    assert alert.conn_id
    if alert.kind == "slack":
        from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
        from slack_sdk.http_retry import all_builtin_retry_handlers

        return SlackWebhookNotifier(
            slack_webhook_conn_id=alert.conn_id,
            timeout=TIMEOUT_SECONDS,
            retry_handlers=all_builtin_retry_handlers(),  # One of them obeys Retry-After.
            **message.for_slack(),
        )
    if alert.kind == "email":
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier

        text = html.escape("\n".join(message.paragraphs))
        return SmtpNotifier(
            smtp_conn_id=alert.conn_id, to=alert.to, subject=message.subject, html_content=f"<pre>{text}</pre>"
        )
    from airflow.providers.http.notifications.http import HttpNotifier

    options = {"timeout": TIMEOUT_SECONDS}
    return HttpNotifier(http_conn_id=alert.conn_id, json=message.model_dump(), extra_options=options)


if __name__ == "__main__":  # For `kernelwatch test-alert`. Only an error's type leaves this process.
    _alert, _message = json.load(sys.stdin)
    try:
        notify(Context(), Alert(**_alert), Message(**_message))
    except Exception as _error:
        Path(sys.argv[1]).write_text(type(_error).__name__)
        sys.exit(1)
