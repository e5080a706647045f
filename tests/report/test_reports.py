import email
import json
import logging
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from impls.trouble import MARKUP
from kernelwatch.alerts.news import news_for
from kernelwatch.archive.index import read_timeline
from kernelwatch.history.timeline import tag_of
from kernelwatch.judging.model import SideBySide, Variant
from kernelwatch.judging.past import Past
from kernelwatch.ops import Chart, Kernel, Point
from kernelwatch.ops.registry import all_kernels
from kernelwatch.report import render_all
from kernelwatch.report.history.case_page import render_case
from kernelwatch.report.history.overview import render_overview
from kernelwatch.report.junit import render_junit
from kernelwatch.report.markdown import render_markdown
from kernelwatch.results import BaseSide, GpuLaunch, Problem, Race
from kernelwatch.review.status import standing_of
from kernelwatch.run.result_files import judge_results, plan_for_results
from kernelwatch.settings import Settings
from kernelwatch.settings.model import Alert
from kernelwatch.stats.ratios import Ratio
from kernelwatch.store import open_store
from made_up import Nights, case, result, timing
from services import free_port, http_server


def judged(*results):
    return judge_results(plan_for_results(results, Settings()), results, Past())


def bump_full_of(text):
    launches = [GpuLaunch(name=f"k{text}", microseconds=1)]
    wrong = case(f"a{text}", "fail", message=text, log=text, stack=text, traits={text: text})
    cases = [wrong, case(f"b{text}", launches=launches, traits={"tokens": 1})]
    race = Race(
        id=f"b{text}", method="m", base_ms=[1], head_ms=[2], speed=Ratio(value=2, low=1.9, high=2.1, change="slower")
    )
    base = BaseSide(base=text, head=text, cases=[case(each.id, launches=launches) for each in cases], races=[race])
    problem = Problem(cause="killed", detail=text)
    report = judged(
        result(*cases, comparison=base, version=text, device=text, log=text, problem=problem, reproduce=[text])
    )
    variants = [
        Variant(name=f"s.f@{text}", status="pass", model_ms=1, loss=0.02, layer_losses={text: 0.02}),
        Variant(name=text, model_ms=2, loss=0.01),
    ]
    workload = SideBySide(workload=text, slot="s.f", calls=1, occurrences=1, coverage=1, variants=variants)
    return report.model_copy(update={"checks": [report.checks[0].model_copy(update={"workloads": [workload]})]})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text += data


def test_markup_stays_text_in_the_page_which_loads_nothing():
    page = Page(render_all(bump_full_of(MARKUP), Past())["report.html"])
    assert "svg" in page.tags
    assert not page.tags & {"script", "img"}
    assert "<script>alert(1)</script> {{ 7*7 }}" in page.text
    assert all(address.startswith(("#", "data:")) for address in page.addresses)


@given(
    st.lists(st.sampled_from([*"`|\\*_[]()<>&\n\r\x00 ", "<b>", "![i](x)", "]]>", "@all"]), max_size=12).map("".join)
)
def test_markup_stays_text_in_markdown_and_junit(text):
    parser = MarkdownIt("commonmark").enable("table")
    report, harmless = bump_full_of(f"x{text}x"), bump_full_of("x")
    shapes = [
        [(token.type, [child.type for child in token.children or ()]) for token in parser.parse(render_markdown(each))]
        for each in (report, harmless)
    ]
    assert shapes[0] == shapes[1]
    root = ElementTree.fromstring(render_junit(report))
    assert [root.attrib[name] for name in ("tests", "failures", "errors")] == ["3", "2", "1"]


def test_a_slowdown_opens_to_its_plot_its_first_bad_run_and_its_command(tmp_path):
    nights = Nights(open_store(str(tmp_path)))
    for _ in range(12):
        nights.judge(case(MARKUP, ms=1))
    for _ in range(4):
        nights.judge(case(MARKUP, ms=1.5, again=1.5), version="2.3.0")
    page = Page(render_all(nights.report, nights.past)["report.html"])
    for words in (
        "Last good run 2026-12-12 02:00 UTC",
        "sageattention2.2.02.3.0",
        "+50%",
        "software changed",
        "kernelwatch check sage2 --store",
    ):
        assert words in page.text
    timeline = read_timeline(nights.store, nights.settings)
    sightings = timeline.shard(tag_of(MARKUP)[0])[MARKUP]
    standing = standing_of(nights.store, nights.past, nights.settings)
    overview = render_overview(timeline, standing, (), nights.summary.created, ())
    for html in (overview, render_case(MARKUP, sightings, timeline, lambda key: False)):
        assert "<script>" not in html


def test_sol_draws_its_sweep_and_nvfp4_names_its_gemm():
    def point(tau):
        figures = {"tau": tau, "sink": "off", "int8": "qk", "vs_exact": {"all": {"relative_l2": 0.02 * tau}}}
        return case(f"sol.attention/{tau}", ms=30 / tau, figures=figures, peers={"sage2": timing(50)})

    ring = case("nvfp4.quantize_into/ring", figures={"gemm": "dequantize", "fp4_gemm": "not run"})
    report = judged(result(point(1), point(2), kernel="sol"), result(ring, kernel="nvfp4"))
    text = Page(render_all(report, Past())["report.html"]).text
    for words in ("speed against error, int8 qk", "tau 2", "time of sage2", "GEMM: dequantize. FP4 GEMM: not run."):
        assert words in text


def test_any_kernel_can_chart_and_a_chart_that_breaks_costs_only_itself(monkeypatch):
    def charts(results):
        yield Chart(MARKUP, MARKUP, "y", {MARKUP: [Point(1, len(results), MARKUP)]}, explanation=MARKUP)
        raise KeyError("rows")

    monkeypatch.setitem(all_kernels(), "fifth", Kernel("fifth", [], charts=charts))
    report = judged(result(case(), kernel="fifth"), result(case(), kernel="not-installed"))
    page = Page(render_all(report, Past())["report.html"])
    assert ("svg" in page.tags, "script" in page.tags) == (True, False)
    assert "a chart could not be drawn KeyError: 'rows'" in page.text


def test_a_channel_is_told_of_a_problem_once():
    report = judged(result(case("a", "fail")))
    first = news_for(report, None)
    assert (len(first.new), news_for(report, first.told).new) == (1, [])


def test_a_run_that_left_a_problem_out_is_no_recovery():
    told = news_for(judged(result(case("a", "fail"), case("b"))), None).told
    for silent in (result(case("b")), result(case("b"), planned=["a", "b"], problem=Problem(cause="evicted"))):
        assert news_for(judged(silent), told).recovered == []
    assert news_for(judged(result(case("a"))), told).recovered == ["a"]


@pytest.fixture
def send(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from kernelwatch_airflow.alerts import send_alerts

    def send(alert, connection):
        monkeypatch.setenv("AIRFLOW_CONN_CHANNEL", json.dumps(connection))
        report = judged(result(case(status="fail", message=MARKUP)))
        send_alerts(
            [Alert(conn_id="channel", **alert)], report, open_store(str(tmp_path / "s")), {}, logging.getLogger()
        )

    return send


def test_slack_gets_plain_text_and_a_lost_alert_is_sent_again(send):
    received, statuses = [], iter([400, 200])
    with http_server(lambda path, body: (received.append(body), (next(statuses), "ok"))[1]) as url:
        for _ in range(3):
            send({"kind": "slack"}, {"conn_type": "slackwebhook", "password": f"{url}/hook"})
    assert len(received) == 2
    assert "<!channel>" not in received[1]["text"]
    assert {block["text"]["type"] for block in received[1]["blocks"]} == {"plain_text"}
    assert "<!channel>" in received[1]["blocks"][1]["text"]["text"]


def test_email_gets_escaped_text(send):
    class Inbox(Message):
        def handle_message(self, message):
            received.append(email.message_from_bytes(message.as_bytes()))

    received, server = [], Controller(Inbox(), "127.0.0.1", free_port())
    server.start()
    try:
        extra = {"disable_tls": True, "disable_ssl": True, "from_email": "from@example.com"}
        send(
            {"kind": "email", "to": ["to@example.com"]},
            {"conn_type": "smtp", "host": "127.0.0.1", "port": server.port, "extra": extra},
        )
    finally:
        server.stop()
    (message,) = received
    page = Page(message.get_payload()[0].get_payload(decode=True).decode())
    assert message["Subject"] == "kernelwatch: RED: 1 wrong."
    assert page.tags == {"pre"}
    assert "<script>alert(1)</script> {{ 7*7 }}" in page.text
