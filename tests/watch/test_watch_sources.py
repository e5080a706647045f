"""What pip's indexes and a git remote offer, and a checkout as a source."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernelwatch.plan import make_plan
from kernelwatch.settings.loading import validated
from kernelwatch.sources import Source, install
from kernelwatch.sources.index import list_releases
from kernelwatch.support.errors import InstallError, UsageError
from services import free_port
from upstreams import Index, Remote


def test_each_index_that_pip_passed_over_is_named_by_its_host_alone(tmp_path, monkeypatch):
    """pip exits 0 here. An index that only lacks the package is no gap."""
    with Index() as good, Index() as lacking, Index() as locked, Index() as failing:
        good.become_pips(monkeypatch)
        good.list_only("0.2.0", "0.10.0", "0.3.0", "1.0rc1")
        good.yanked, lacking.status, locked.status, failing.status = {"0.3.0"}, 404, 401, 503
        down = f"127.0.0.1:{free_port()}"
        urls = [lacking.url, locked.url, failing.url, f"http://me:hunter2@{down}/a-token/simple"]
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ".join([*urls, tmp_path.as_uri(), (tmp_path / "gone").as_uri()]))
        listing = list_releases("comfy-kitchen")
    assert list(map(str, listing.versions)) == ["0.2.0", "0.10.0", "1.0rc1"]
    assert listing.gaps == [
        f"127.0.0.1:{locked.server_port} answered HTTP 401",
        f"127.0.0.1:{failing.server_port} answered HTTP 503",
        f"{down} could not be reached",
        f"{tmp_path}/gone/comfy-kitchen does not exist",
    ]


def test_a_checkout_is_of_the_revision_that_is_named_and_stays_importable(tmp_path):
    remote, site = Remote(tmp_path / "remote"), tmp_path / "site"
    first = remote.commit("print(1)", "src/probe.py")
    remote.commit("print(2)", "src/probe.py")
    script = f"import site; site.addsitedir({str(site)!r}); import probe"
    for revision, printed in ((first, b"1\n"), ("main", b"2\n"), (first[:8], b"1\n")):
        install(Source.parse(f"{remote.url}@{revision}#subdirectory=src", tmp_path), site, None)
        assert subprocess.run([sys.executable, "-S", "-c", script], capture_output=True).stdout == printed
    for ending in ("0" * 40, "src", "main#subdirectory=lib"):
        with pytest.raises(InstallError):
            install(Source.parse(f"{remote.url}@{ending}", tmp_path), site, None)


@pytest.mark.parametrize(
    ("watch", "words"),
    [
        ("git+https://me:hunter2@example.com/repo@main", "no credential"),
        ("git+https://me:hunter2/x@example.com/repo@main", "no credential"),
        ("name @ git+https://example.com/repo?token=hunter2@main", "no credential"),
        ("git+https://example.com/repo", "@REVISION"),
        ("git+https://example.com/repo@--help", "@REVISION"),
        ("git+https://example.com/repo@main#subdirectory=a/../..", "@REVISION"),
        (f"git+https://example.com/repo@{'a' * 40}", "name a branch"),
        ("https://me:hunter2@example.com/repo", "name a package"),
        ("./folder", "name a package"),
        ("{{ 7*7 }}", "name a package"),
        ("flash-kda", "does not publish"),
    ],
)
def test_what_cannot_be_watched_is_refused_and_not_quoted(watch, words):
    with pytest.raises(UsageError, match=f"kernels.sol.watch: .*{words}") as refused:
        validated({"kernels": {"sol": {"watch": watch}}}, Path.cwd())
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("more", "schedule"),
    [
        ({}, "0 4 * * *"),
        ({"schedule": ""}, ""),
        ({"schedule": "", "watch": {"schedule": "0 5 * * 1"}}, "0 5 * * 1"),
        ({"kernels": {"sol": {"watch": "name", "enabled": False}}}, ""),
    ],
)
def test_the_schedule(more, schedule):
    document = {"kernels": {"sol": {"watch": "git+ssh://git@example.com/repo@release/2"}}} | more
    assert validated(document, Path.cwd()).watch_schedule == schedule


def test_a_plan_holds_no_watch_for_an_older_image_to_refuse():
    settings = validated({"kernels": {"sol": {"watch": "name"}}, "watch": {"schedule": ""}}, Path.cwd())
    assert b'"watch"' not in make_plan(settings, kernels=["sol"]).to_bytes()
    assert settings.watched_kernels == ["sol"]
