"""Alerts to a URL from the environment. test_reports.py has those through Airflow's connections."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kernelwatch.alerts import channels
from kernelwatch.alerts.channels import Message, capped
from kernelwatch.alerts.news import tell_of_run
from kernelwatch.settings import load_settings
from made_up import Nights, case, days_ago
from services import free_port, http_server, kernelwatch

SECRET = "T0000/B0000/very-secret"


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(channels, "_PAUSES_SECONDS", (0, 0))
    others = "".join(f"kernels.{name}.enabled = false\n" for name in ("flashkda", "sol", "nvfp4"))
    (tmp_path / "kernelwatch.toml").write_text(f'{others}alerts = [{{kind = "webhook", url_env = "HOOK"}}]')
    return load_settings()


@pytest.fixture
def hook(monkeypatch):
    @contextmanager
    def hook(*statuses):
        received, left = [], list(statuses)
        with http_server(lambda path, body: (received.append(body), (left.pop(0) if left else 200, path))[1]) as url:
            monkeypatch.setenv("HOOK", f"{url}/{SECRET}\r\n")
            yield received

    return hook


@pytest.fixture
def night(settings):
    nights = Nights(settings.open_store(), days_ago(4))

    def night(status):
        nights.judge(case(status=status), started=datetime.now(UTC))
        return tell_of_run(nights.store, settings.alerts, nights.report, None, None)

    night.nights = nights
    return night


def everything_stored(folder):
    return "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())


def test_a_red_and_its_recovery_are_each_told_once(hook, night):
    with hook() as received:
        assert [night(status) for status in ("pass", "fail", "fail", "pass", "pass")] == [[]] * 5
    assert [(each["verdict"], len(each["new"]), each["recovered"]) for each in received] == [
        ("regression", 1, []),
        ("green", 0, ["sage2.attention/a"]),
    ]


def test_runs_that_end_together_tell_once(hook, night, settings):
    night.nights.judge(case(status="fail"))
    arguments = (night.nights.store, settings.alerts, night.nights.report, None, None)
    with hook() as received:
        threads = [threading.Thread(target=tell_of_run, args=arguments) for _ in range(4)]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
    assert len(received) == 1


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_lost_alert_shows_until_one_arrives_and_never_shows_the_url(hook, night, tmp_path, status):
    with hook(status) as received:
        (trouble,) = night("fail")
        shown = kernelwatch("status")
        kernelwatch("history", "--html", "site")
        for text in (trouble, shown.stdout, (tmp_path / "site/index.html").read_text()):
            assert f"NOT DELIVERED to the webhook channel in $HOOK: it answered HTTP {status}" in text
        assert shown.returncode == 1
        assert night("fail") == []
    assert len(received) == 2
    assert "NOT DELIVERED" not in kernelwatch("status").stdout
    assert SECRET not in everything_stored(tmp_path) + trouble


def test_a_busy_channel_is_tried_again_at_once(hook, night):
    with hook(503, 429) as received:
        assert night("fail") == []
    assert len(received) == 3


@pytest.mark.parametrize(("asked", "pauses"), [("17", [17]), ("soon", [0]), ("86400", [])])
def test_a_channel_is_left_alone_for_as_long_as_it_asks(monkeypatch, asked, pauses):
    answers, slept = iter([(429, "", ("Retry-After", asked)), (200, "")]), []
    monkeypatch.setattr("kernelwatch.alerts.channels.time", SimpleNamespace(sleep=slept.append))
    with http_server(lambda *_: next(answers)) as url:
        done = kernelwatch("test-alert", env={"HOOK": url})
    assert (slept, done.returncode) == (pauses, 0 if pauses else 3)


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("", "HOOK is not set"),
        (f"127.0.0.1/{SECRET}", "holds no http"),
        (f"file:///{SECRET}", "holds no http"),
        (f"http://127.0.0.1:port/{SECRET}", "holds no http"),
        (f"http://127.0.0.1/{SECRET} # Slack", "holds no http"),
        (f"http://me:{SECRET.replace('/', '')}@127.0.0.1/", "holds a user name"),
        (f"http://127.0.0.1:PORT/{SECRET}", "could not be reached (Connection refused)"),
    ],
)
def test_a_test_alert_names_what_is_wrong(url, why):
    done = kernelwatch("test-alert", env={"HOOK": url.replace("PORT", str(free_port()))})
    assert (done.returncode, why in done.stdout, "very-secret" in done.output) == (3, True, False), done.output


def test_a_test_alert_that_arrives_ends_the_notice(hook):
    kernelwatch("test-alert")
    assert "NOT DELIVERED" in kernelwatch("status").stdout
    with hook() as received:
        assert kernelwatch("test-alert").returncode == 0
    assert [(each["event"], each["verdict"]) for each in received] == [("test", None)]
    assert "NOT DELIVERED" not in kernelwatch("status").stdout


def test_a_test_alert_goes_through_a_connection_too(tmp_path):
    (tmp_path / "kernelwatch.toml").write_text('alerts = [{kind = "webhook", conn_id = "hook"}]')
    received = []
    with http_server(lambda _, body: (received.append(body), (200, ""))[1]) as url:
        done = kernelwatch("test-alert", env={"AIRFLOW_CONN_HOOK": json.dumps({"conn_type": "http", "host": url})})
    assert (done.returncode, len(received)) == (0, 1), done.output


def test_a_kernel_that_prints_the_url_does_not_get_it_stored(tmp_path):
    (tmp_path / "tells.py").write_text(
        "import os\ndef f(v):\n    print(os.environ['HOOK'])\n    raise KeyError(os.environ['HOOK'])"
    )
    arguments = ("check", "sage2", "--case", "*v/length/33", "--impl", "sage2.prepare_v=tells:f", "--output", "r.json")
    done = kernelwatch(*arguments, "-v", env={"HOOK": f"https://example.com/{SECRET}"})
    assert done.returncode == 1
    assert SECRET not in done.output + (tmp_path / "r.json").read_text()


@pytest.mark.parametrize(
    "table", [f'url_env = "https://example.com/{SECRET}"', 'url_env = "A", conn_id = "b"', "to = []"]
)
def test_a_channel_with_no_one_address_is_refused(tmp_path, table):
    (tmp_path / "kernelwatch.toml").write_text(f'alerts = [{{kind = "slack", {table}}}]')
    done = kernelwatch("test-alert")
    assert (done.returncode, "alerts.0" in done.stderr, SECRET in done.output) == (2, True, False)


def test_slack_keeps_the_link_of_a_long_message():
    lines = capped(["x" * 500] * 30)
    message = Message(headline="<!channel>", new=lines, recovered=lines, scope=["Partial"], url="http://airflow/report")
    texts = [block["text"]["text"] for block in message.for_slack()["blocks"]]
    assert texts[-2:] == ["Partial", "http://airflow/report"]
    assert max(map(len, texts)) <= 3000
    assert "<" not in message.for_slack()["text"]
