"""What a look decides, and what the channels hear. The reports are made up; test_watch_run.py has real ones."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from kernelwatch.archive.notices import open_notices
from kernelwatch.history import Verdict
from kernelwatch.judging.model import CheckVerdict, Report
from kernelwatch.plan import Bump
from kernelwatch.results import Build, Environment
from kernelwatch.settings.loading import validated
from kernelwatch.watch.current import CurrentBuild
from kernelwatch.watch.looking import CouldNotLookError, look
from kernelwatch.watch.telling import Audience, conclude
from made_up import Nights, case
from services import http_server, kernelwatch
from upstreams import Index, Remote

PIN = "comfy-kitchen==0.1.5"
PODS = {"store": "s3://bucket", "targets": {"h100": {"pod": {"image": "image"}}}}


class Watch:
    def __init__(self):
        self.received, self.status, self.ended = [], 200, set()
        self.store = validated({}, Path.cwd()).open_store()

    def receive(self, _, body):
        self.received += [body] * (self.status == 200)
        return self.status, ""

    def set(self, watch, source=None, allowed=None, kernel="nvfp4", **more):
        document = {
            "kernels": {kernel: {"watch": watch} | ({"source": source} if source else {})},
            "bump": {"allowed_sources": [f"{watch.rpartition('@')[0]}@*"] if allowed is None else allowed},
            "alerts": [{"kind": "webhook", "url_env": "HOOK"}],
        }
        self.settings, self.kernel = validated(document | more, Path.cwd()), kernel
        self.audience = Audience(self.settings.alerts, None, lambda run: None, print)

    def look(self):
        return look(self.settings, self.kernel, self.store, self.audience, self.ended.__contains__)

    def publish(self, due, verdict, **changes):
        head = due.params["head"]
        builds = {"module": Build(code_sha256="c", path="/", source=head)}
        environment = Environment(device="cpu", builds=builds)
        fields = {
            "run": "a-run",
            "created": datetime.now(UTC),
            "profile": due.params["profile"],
            "bump": Bump(base=self.settings.options(self.kernel).source, head=head),
            "checks": [CheckVerdict(kernel=self.kernel, target="local", status="pass", environment=environment)],
        }
        conclude(self.store, due.run_id, Report(verdict=verdict, headline="", **fields | changes), self.audience)
        self.ended.add(due.run_id)

    @property
    def verdicts(self):
        return [message["verdict"] for message in self.received]


@pytest.fixture(scope="module")
def hook():
    """One for all the tests, since it takes half a second to stop."""
    watches = []
    with http_server(lambda *request: watches[-1].receive(*request)) as url:
        yield url, watches


@pytest.fixture
def watch(hook, monkeypatch):
    url, watches = hook
    monkeypatch.setenv("HOOK", url)
    watches.append(Watch())
    return watches[-1]


@pytest.fixture
def index(monkeypatch):
    with Index() as made:
        made.become_pips(monkeypatch)
        yield made


@pytest.fixture
def remote(tmp_path, watch):
    """Its branch is watched, and is two commits past the pin."""
    made = Remote(tmp_path / "remote")
    made.commits = [made.commit() for _ in range(3)]
    watch.set(f"{made.url}@main", f"{made.url}@{made.commits[0]}")
    return made


def test_the_newest_release_is_tried_that_is_allowed_not_yanked_and_no_prerelease(watch, index):
    index.list_only("0.1.5", "0.2.8", "0.2.10", "0.2.11", "0.2.12rc1", "0.3.0", "1.0")
    index.yanked = {"0.1.5", "0.2.11"}
    watch.set("comfy-kitchen<1", PIN, ["comfy-kitchen==0.2.*"])
    assert watch.look().params == {"kernel": "nvfp4", "head": "comfy-kitchen==0.2.10", "profile": "quick"}
    watch.set("comfy-kitchen>=0.2rc1,<1", PIN, ["comfy-kitchen==0.2.*"])
    assert watch.look().params["head"] == "comfy-kitchen==0.2.12rc1"
    assert [(each["head"], each["verdict"]) for each in watch.received] == [("comfy-kitchen==0.3.0", "not allowed")]


def test_an_index_that_is_down_is_never_nothing_new(watch, index, monkeypatch):
    watch.set("comfy-kitchen", PIN)
    index.list_only("0.1.4", "0.1.5")
    index.status = 500
    with pytest.raises(CouldNotLookError, match="answered HTTP 500"):
        watch.look()
    Path("kernelwatch.toml").write_text("kernels.nvfp4.watch = 'comfy-kitchen'")
    assert "The watch of nvfp4 COULD NOT LOOK" in kernelwatch("status").stdout
    Path("comfy_kitchen-0.1.5-py3-none-any.whl").touch()
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path.cwd()))  # Now pip lists the pin, and exits 0.
    with pytest.raises(CouldNotLookError, match="answered HTTP 500"):
        watch.look()
    index.status = 200
    assert watch.look() == ("comfy-kitchen has nothing newer than 0.1.5.", None, None)
    assert open_notices(watch.store, watch.settings) == watch.received == []


def test_with_pods_the_last_night_says_which_build_and_python_they_have(watch, index):
    Nights(watch.store).judge(case(), version="0.2.0", facts={"python": "3.99.1"})
    watch.set("comfy-kitchen", allowed=["comfy-kitchen==*"], kernel="sage2", **PODS)
    index.list_only("0.2.1", tag="cp399-none-any")
    assert str(CurrentBuild(watch.settings, "sage2", watch.store).version("comfy-kitchen")) == "0.2.0"
    assert watch.look().params["head"] == "comfy-kitchen==0.2.1"


@pytest.mark.parametrize(
    ("source", "current"),
    [
        (None, version("comfy-kitchen")),
        ("Comfy_Kitchen == 0.1.5", "0.1.5"),
        ("wheels/comfy_kitchen-0.2.0+cu130-py3-none-any.whl", "0.2.0+cu130"),
        (f"store:comfy_kitchen-0.2.1-py3-none-any.whl#sha256={'0' * 64}", "0.2.1"),
        ("comfy-kitchen @ https://example.com/comfy_kitchen-0.2.2%2Bx-py3-none-any.whl", "0.2.2+x"),
        ("comfy-kitchen==0.2.*", "None"),
        ("another==9", "None"),
        ("./folder", "None"),
    ],
)
def test_the_current_version(watch, source, current):
    watch.set("comfy-kitchen", source)
    assert str(CurrentBuild(watch.settings, "nvfp4", watch.store).version("comfy-kitchen")) == current


def test_a_branch_is_new_only_where_the_pin_is_another_commit(watch, remote):
    tip = remote.commits[-1]
    remote.git("tag", "-m", "a release", "v1")
    for pin in (f"{remote.url}@{tip[:8]}", f"name @ {remote.url}@{tip}", f"{remote.url}@v1", str(remote.folder)):
        watch.set(f"name @ {remote.url}@main", pin)
        assert watch.look().run_id is None
    watch.set(f"name @ {remote.url}@main", f"{remote.url}@v1")
    tip = remote.commit()
    assert watch.look().params["head"] == f"name @ {remote.url}@{tip}"


@pytest.mark.parametrize(("ending", "words"), [("@master", "has no branch master"), ("-gone@main", "ls-remote failed")])
def test_a_remote_or_branch_that_is_gone_is_never_nothing_new(watch, remote, ending, words):
    watch.set(remote.url + ending)
    with pytest.raises(CouldNotLookError, match=words):
        watch.look()


def test_a_branch_that_is_not_allowed_is_told_once_however_it_moves(watch, remote):
    watch.set(f"{remote.url}@main", allowed=[])
    for _ in range(2):
        remote.commit()
        assert watch.look().run_id is None
    (message,) = watch.received
    watch.set(f"{remote.url}@main", allowed=[message["scope"][0].split('"')[1]])
    assert watch.look().run_id


def test_a_later_look_sends_what_was_not_delivered_and_starts_no_run(watch, remote):
    due, watch.status = watch.look(), 400
    assert watch.look() == due
    watch.publish(due, Verdict.REGRESSION)
    assert "NOT DELIVERED" in open_notices(watch.store, watch.settings)[0]
    watch.status, watch.ended = 200, set()  # Airflow's database is new, too.
    assert [watch.look().run_id, watch.look().run_id] == [None, None]
    assert (watch.verdicts, open_notices(watch.store, watch.settings)) == (["regression"], [])


def test_a_run_that_could_not_tell_is_tried_three_times_and_afresh_with_other_settings(watch, remote):
    watch.ended.add(watch.look().run_id)  # It was interrupted, and never published.
    watch.publish(watch.look(), Verdict.COULD_NOT_TELL)
    watch.publish(watch.look(), Verdict.COULD_NOT_TELL)
    assert (watch.look().run_id, len(watch.ended), watch.verdicts) == (None, 3, ["could not tell"])
    watch.set(f"{remote.url}@main", f"{remote.url}@{remote.commits[0]}", case_timeout_seconds=600)
    watch.publish(watch.look(), Verdict.GREEN)
    assert watch.verdicts == ["could not tell", "green"]


def test_another_pin_has_the_head_tried_again_and_each_change_of_verdict_is_told(watch, remote):
    first = watch.look()
    watch.publish(first, Verdict.REGRESSION)
    for pin, verdict in ((1, Verdict.GREEN), (0, Verdict.GREEN), (1, Verdict.REGRESSION), (0, Verdict.REGRESSION)):
        watch.set(f"{remote.url}@main", f"{remote.url}@{remote.commits[pin]}")
        watch.publish(watch.look(), verdict)
    watch.publish(first, Verdict.GREEN)  # Its tasks were cleared.
    assert watch.verdicts == ["regression", "green", "regression"]


def test_a_run_that_the_watch_did_not_ask_for_tells_nobody(watch, remote):
    due = watch.look()
    watch.publish(due._replace(run_id="manual__2026-12-01"), Verdict.GREEN)
    watch.publish(due._replace(run_id=f"{due.run_id}0"), Verdict.GREEN)
    for changes in ({"case_filter": "*/easy"}, {"bump": Bump(base=due.params["head"], head=due.params["head"])}):
        watch.publish(due, Verdict.GREEN, **changes)
    assert watch.received == []


def test_a_torn_outcome_is_not_taken_for_the_one_before_it(watch, remote):
    due, watch.status = watch.look(), 400
    for verdict in (Verdict.GREEN, Verdict.REGRESSION):
        watch.publish(due, verdict)
    min(Path(watch.store.locate("watch")).glob("*/001/outcomes/*")).write_text("{")
    watch.status = 200
    assert watch.look().run_id not in (None, due.run_id)
    assert watch.verdicts == ["could not tell"]


def test_a_new_store_takes_no_run_id_that_airflow_has_used(watch, remote, nights):
    due = watch.look()
    watch.publish(due, Verdict.GREEN)
    watch.store = nights.store
    assert watch.look().run_id not in (None, due.run_id)
