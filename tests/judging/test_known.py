"""A known failure excuses only what it was written for."""

import glob
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kernelwatch.alerts.news import news_for
from kernelwatch.ops.findings import is_drawn
from kernelwatch.ops.registry import all_kernels
from kernelwatch.plan import all_cases
from kernelwatch.results import Build, Environment, Implementation
from kernelwatch.settings import Settings
from kernelwatch.settings.known import shipped_known_failures
from made_up import Nights, case, erring, stored
from services import kernelwatch

ZERO, STALE = "sage2.attention/values/v-zero-channel", "sage2.attention@sm80/length/1"


def nan(id=ZERO, **fields):
    return case(id, "fail", faults=["non_finite"], **fields)


def code(letter, package="sageattention", version="2.2.0", device="NVIDIA H100", **facts):
    builds = {package: Build(version=version, code_sha256=letter * 64, path="")}
    return {"environment": Environment(device=device, builds=builds, facts=facts)}


def listing(nights, **changes):
    entry = {"cases": ["*/a"], "builds": ["*"], "faults": ["mismatch"], "reason": "r", "expires": "2099-01-01"}
    nights.settings = Nights(nights.store, known_failures=[entry | changes]).settings


@pytest.mark.parametrize("kernel", all_kernels())
def test_shipped_entries_name_cases_that_exist(kernel):
    ids = {each.id for each in all_cases(Settings(), kernel)}
    named = [name for entry in shipped_known_failures(kernel) for name in entry.cases if not is_drawn(name)]
    assert named and set(named) <= ids and not any(map(glob.has_magic, named))


def test_no_shipped_entry_covers_a_workload_however_it_is_named():
    Path("sageattention").mkdir()
    Path("sageattention/__init__.py").write_text(
        "from kernelwatch.kernels.sage2.portable import sageattn as whole\n"
        "def sageattn(q, k, v, **options):\n    return whole(q, k[:, :, :64], v[:, :, :64] * 2, **options)"
    )
    Path("sageattention-2.2.0.dist-info").mkdir()
    Path("sageattention-2.2.0.dist-info/METADATA").write_text("Name: sageattention\nVersion: 2.2.0\n")
    Path("sageattention-2.2.0.dist-info/RECORD").write_text("sageattention/__init__.py,,\n")
    shapes = ", ".join(f"{name} = [1, 2, 65, 128]" for name in "qkv")
    Path("calls.toml").write_text(f"[[calls]]\nslot = 'sage2.attention'\nname = 'mask_decoder'\nshapes = {{{shapes}}}")
    impl = ("--impl", "sage2.attention=sageattention:sageattn")
    done = kernelwatch("check", "sage2", *impl, "--workload", "calls.toml", "--case", "*/workload/*")
    assert (done.returncode, "sageattention 2.2.0" in done.stdout) == (1, True), done.output


def test_nor_does_it_cover_a_users_tensors_or_a_call_that_is_named_like_a_finding(nights):
    assert nights.judge(nan(data="theirs")).status == "fail"
    assert nights.judge(nan("sage2.attention/workload/hunt/v=zero")).status == "fail"


@pytest.mark.parametrize(("pattern", "status"), [("*mask*", "fail"), ("*/workload/mask*", "known")])
def test_a_users_glob_covers_a_workload_only_if_it_says_so(nights, pattern, status):
    listing(nights, cases=[pattern])
    assert nights.judge(case("sage2.attention/workload/mask_decoder", "fail")).status == status


def test_a_case_that_has_passed_is_red_until_a_person_lists_it(nights):
    assert nights.judge(case(ZERO), **code("a")).status == "pass"
    verdicts = [nights.judge(nan(), **code("b")) for _ in range(7)]
    assert [each.status for each in verdicts] == ["fail"] * 7
    assert "it has passed here before" in verdicts[-1].message
    listing(nights, cases=["*/values/*"], faults=["non_finite"])
    assert [nights.judge(nan(), **code("b")).status for _ in range(2)] == ["known"] * 2
    assert [nights.judge(each, **code("c")).status for each in (case(ZERO), nan())] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "fail"),
        ({"expires": "2099-02-02"}, "fail"),
        ({"cases": ["*/a", "*/b"]}, "fail"),
        ({"cases": ["*/a", "sage2.attention/a"]}, "known"),
        ({"reason": "it is back"}, "known"),
    ],
)
def test_a_users_entry_from_before_the_red_must_be_listed_anew(nights, change, status):
    listing(nights)
    assert [nights.judge(case(status=each)).status for each in ("fail", "pass", "fail")] == ["known", "pass", "fail"]
    listing(nights, **change)
    assert nights.judge(case(status="fail")).status == status


@pytest.mark.parametrize("change", [{"expires": "2099-02-02"}, {"builds": ["* 2.3.0"]}, {"link": "https://a.b/c"}])
def test_the_upkeep_of_an_entry_excuses_no_case_that_had_been_fixed(nights, change):
    listing(nights, cases=["sage2.attention/a"], builds=["* 2.1.0", "* 2.3.0"])
    assert nights.judge(case(status="fail"), version="2.1.0").status == "known"
    nights.judge(case())
    listing(nights, cases=["sage2.attention/a"], **change)
    assert nights.judge(case(status="fail"), version="2.3.0").status == "fail"


def test_a_new_entry_whose_bound_was_too_low_covers_once_that_is_raised(nights):
    nights.judge(case())
    statuses = []
    for max_error in (0.5, 2):
        listing(nights, cases=["sage2.attention/a"], max_error=max_error)
        statuses.append(nights.judge(erring(1, status="fail")).status)
    assert statuses == ["fail", "known"]


@pytest.mark.parametrize(("pattern", "status"), [("sage2.attention/a", "known"), ("sage2.*", "fail")])
def test_an_entry_that_arrives_with_the_failure_must_name_it(nights, pattern, status):
    nights.judge(case())
    listing(nights, cases=[pattern])
    assert [nights.judge(case(status="fail")).status for _ in range(2)] == [status] * 2


def test_a_renewed_entry_covers_again(nights):
    nights.judge(case())
    nights.judge(case(status="fail"))
    statuses = []
    for expires in ("2099-01-01", "2020-01-01", "2099-01-01"):
        listing(nights, expires=expires)
        statuses.append(nights.judge(case(status="fail")).status)
    assert statuses == ["known", "fail", "known"]


@pytest.mark.parametrize(
    ("nights_", "statuses"),
    [("pa fa pa fb", "pass known pass known"), ("pa pa fb fb", "pass pass fail fail")],
    ids=["comes and goes", "begins with new code"],
)
def test_an_intermittent_failure_may_come_and_go_but_not_begin_with_new_code(nights, nights_, statuses):
    found = [nights.judge((nan if how == "f" else case)(STALE), **code(build)).status for how, build in nights_.split()]
    assert " ".join(found) == statuses


@pytest.mark.parametrize(
    ("id", "fault", "package", "version", "status"),
    [
        (ZERO, "non_finite", "sageattention", "2.2.0+cu130torch2.11", "known"),
        (ZERO, "non_finite", "sageattention", "2.2.1+cu130", "fail"),
        ("flashkda.fwd/values/repeated-key", "mismatch", "flash_kda", "0.0.1+1ce47ea", "known"),
    ],
)
def test_a_shipped_entry_follows_a_rebuild_and_outlasts_the_calendar(nights, id, fault, package, version, status):
    wrong = case(id, "fail", faults=[fault], implementation=Implementation(name=f"{package}:f", package=package))
    verdict = nights.judge(wrong, started=datetime(2037, 7, 1, tzinfo=UTC), **code("a", package, version))
    assert verdict.status == status


@pytest.mark.parametrize(
    ("device", "architecture", "statuses"),
    [("NVIDIA H200", "sm_90", ["known", "known"]), ("NVIDIA GeForce RTX 5090", "sm_120", ["fail", "known"])],
)
def test_a_crash_of_hoppers_kernel_excuses_none_on_blackwell(nights, device, architecture, statuses):
    crashes = [case(f"sage2.attention/views/past-{size}", "fail", faults=["crash"]) for size in ("2e31", "2e32")]
    nights.judge(*crashes, **code("a", device=device, architecture=architecture))
    assert [verdict.status for _, verdict in nights.report.cases()] == statuses


@pytest.mark.parametrize(("days", "is_said"), [(15, False), (14, True), (0, True)])
def test_the_terminal_status_and_the_alerts_tell_of_an_expiry_two_weeks_ahead(recent, days, is_said):
    expires = datetime.now(UTC).date() + timedelta(days=days)
    with Path("kernelwatch.toml").open("a") as file:
        file.write(
            f"[[known_failures]]\ncases=['*/a']\nbuilds=['*']\nfaults=['mismatch']\nreason='r'\nexpires={expires}"
        )
    for done in (stored(case(status="fail")), kernelwatch("status")):
        assert (done.returncode, f"*/a expires after {expires}" in done.stdout) == (0, is_said)
    listing(nights := recent(1), expires=expires)
    nights.judge(case(status="fail"), started=datetime.now(UTC))
    news = news_for(nights.report, None)
    assert (len(news.expiring), news_for(nights.report, news.told).expiring) == (is_said, [])


def test_a_users_entry_needs_an_expiry():
    Path("kernelwatch.toml").write_text("[[known_failures]]\ncases=['a']\nbuilds=['*']\nfaults=['crash']\nreason='r'")
    assert "needs `expires`" in kernelwatch("cases").stderr


def test_the_entry_that_is_printed_for_a_file_holds_in_another_folder(tmp_path, monkeypatch):
    Path("one").mkdir()
    monkeypatch.chdir("one")
    Path("mine.py").write_text("from impls.prepare_v import rounds_twice")
    Path("kernelwatch.toml").write_text("kernels.sage2.impl.prepare_v = 'mine.py:rounds_twice'\n")
    check = ("check", "sage2", "--case", "*prepare_v/length/33")
    with Path("kernelwatch.toml").open("a") as file:
        file.write(kernelwatch(*check).stdout.partition("add this to the settings:")[2])
    monkeypatch.chdir((tmp_path / "one").rename(tmp_path / "two"))
    assert kernelwatch(*check).stdout.startswith("GREEN: 1 known to fail")


@pytest.mark.parametrize(
    ("errors", "statuses"),
    [
        ([0.1, 99, 0, 99], "known fail pass fail"),
        ([99], "fail"),
        ([0.2, *[0] * 11, 99], "known" + " pass" * 11 + " fail"),
        ([0, 0.1, 99, 0, 0.1, 0], "pass known fail fail known known"),
    ],
    ids=["after a pass", "at once", "after many passes", "a pass forgets nothing"],
)
def test_an_intermittent_entry_never_covers_a_tenfold_error(nights, errors, statuses):
    nights.judge(erring(0.1, status="fail"))
    listing(nights, intermittent=True)
    found = [nights.judge(erring(each or 0.001, status="fail" if each else "pass")).status for each in errors]
    assert " ".join(found) == statuses


@pytest.mark.parametrize(("torch", "status"), [("2.11.0", "known"), ("2.14.0", "fail")])
def test_an_intermittent_glob_does_not_cover_what_a_new_torch_breaks(nights, torch, status):
    listing(nights, intermittent=True)
    nights.judge(case())
    assert [nights.judge(case(status="fail"), facts={"torch": torch}).status for _ in range(2)] == [status] * 2
