"""Links from tasks and alerts to a report."""

from typing import Any

from airflow.sdk import BaseOperatorLink

URL_PREFIX = "/kernelwatch"


def base_url() -> str:
    """Empty unless Airflow has been told its own address."""
    from airflow.configuration import conf

    return conf.get("api", "base_url", fallback="").rstrip("/")


def report_url(run: str) -> str:
    return f"{base_url()}{URL_PREFIX}/runs/{run}/report.html"


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return report_url(operator.run) + operator.report_anchor if operator.run else ""
