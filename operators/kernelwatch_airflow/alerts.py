"""Tells people of a new problem and of a recovery, through Airflow's notifiers."""

import hashlib
import html
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseNotifier, Context

from kernelwatch.judging.model import Report
from kernelwatch.pipeline.alerts import News, last_told, news_for, record_told
from kernelwatch.report.view import plain, scope
from kernelwatch.settings.model import Alert
from kernelwatch.store import Store
from kernelwatch_airflow.links import base_url, report_url

_MOST_LINES, _LONGEST_LINE = 10, 400
_TIMEOUT_SECONDS = 30


def send_alerts(alerts: Sequence[Alert], report: Report, store: Store, context: Context, log: Any) -> None:
    for alert in alerts:
        channel = f"{alert.kind}-{hashlib.sha256(alert.conn_id.encode()).hexdigest()[:12]}"
        try:
            told = last_told(store, channel)
            news = news_for(report, told)
            if told and report.created < told.as_of <= datetime.now(UTC):
                continue  # An old run that was cleared is no news.
            if news.new or news.recovered:
                # Calling the notifier itself would render our text as a template.
                notifier_for(alert, report, news).notify(context)
            if news.told.problems != (told.problems if told else {}) or (told and told.weights != news.told.weights):
                record_told(store, channel, news.told, datetime.now(UTC))
        except Exception as error:
            # The verdict stands. Only the type is logged, since a webhook's URL is its secret.
            log.warning(
                "The %s alert through %s failed (%s); the next run sends it",
                alert.kind,
                alert.conn_id,
                type(error).__name__,
            )


def notifier_for(alert: Alert, report: Report, news: News) -> BaseNotifier:
    subject = f"kernelwatch: {report.headline}"
    new, recovered = _capped(news.new), _capped(news.recovered)
    link = report_url(report.run) if base_url() else None
    lines = [*(f"New: {line}" for line in new), *(f"Recovered: {line}" for line in recovered)]
    limits = _capped(list(scope(report).values()))
    text = "\n".join([*lines, *limits, link or f"Run {report.run}"])
    if alert.kind == "slack":
        from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier

        blocks = [
            {"type": "section", "text": {"type": "plain_text", "text": part[:2900], "emoji": False}}
            for part in (subject, text)
        ]
        return SlackWebhookNotifier(
            slack_webhook_conn_id=alert.conn_id, text=subject, blocks=blocks, timeout=_TIMEOUT_SECONDS
        )
    if alert.kind == "email":
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier

        body = f"<pre>{html.escape(text)}</pre>"
        return SmtpNotifier(smtp_conn_id=alert.conn_id, to=alert.to, subject=subject, html_content=body)
    from airflow.providers.http.notifications.http import HttpNotifier

    payload = {"format_version": 1, "run": report.run, "verdict": report.verdict.value, "headline": report.headline}
    payload |= {"new": new, "recovered": recovered, "scope": limits, "url": link}
    return HttpNotifier(http_conn_id=alert.conn_id, json=payload, extra_options={"timeout": _TIMEOUT_SECONDS})


def _capped(lines: list[str]) -> list[str]:
    shown = [" ".join(plain(line).split())[:_LONGEST_LINE] for line in lines[:_MOST_LINES]]
    return shown + [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
