"""A checkout keeps its commit whoever owns it, and its owner's git settings run nothing."""

import os
import subprocess
from pathlib import Path

import pytest

from kernelwatch.worker import provenance

checkout_commit = provenance.checkout_commit.__wrapped__


def git(folder, *arguments):
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *settings, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def new_checkout(folder, *options):
    (folder / "package").mkdir(parents=True)
    (folder / "package/kernel.py").write_text("x = 1\n")
    (folder / ".gitattributes").write_text("*.py filter=spy\n")
    git(folder, "init", *options)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


@pytest.fixture
def give_away(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def give_away(checkout):
        if os.getuid() == 0:
            subprocess.run(["chown", "-R", "12345", checkout], check=True)
        else:
            monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        assert subprocess.run(["git", "-C", checkout, "status"], capture_output=True).returncode == 128

    return give_away


@pytest.mark.parametrize("kind", ["plain", "packed", "sha256", "worktree", "shallow", "split index"])
def test_another_users_checkout_keeps_its_commit(tmp_path, give_away, kind):
    checkout = new_checkout(tmp_path / "a", *["--object-format=sha256"] * (kind == "sha256"))
    git(checkout, "commit", "--allow-empty", "-m", "second")
    steps = {
        "packed": ["gc"],
        "worktree": ["worktree", "add", "../b"],
        "shallow": ["clone", "--depth=1", checkout.as_uri(), "../b"],
        "split index": ["update-index", "--split-index"],
    }
    git(checkout, *steps.get(kind, ["status"]))
    checkout = tmp_path / "b" if (tmp_path / "b").exists() else checkout
    commit = git(checkout, "rev-parse", "HEAD")
    (checkout / "untracked").mkdir()
    assert checkout_commit(checkout / "package") == commit

    give_away(checkout)
    assert [checkout_commit(checkout / name) for name in ("package", "package/kernel.py")] == [commit] * 2
    assert checkout_commit(checkout / "untracked") is None
    (checkout / "package/kernel.py").write_text("x = 2\n")
    assert checkout_commit(checkout / "package") == f"{commit}-dirty"


def test_another_users_settings_run_nothing_and_nothing_is_written(tmp_path, give_away):
    checkout, ran = new_checkout(tmp_path / "a"), tmp_path / "ran"
    git(checkout, "submodule", "add", new_checkout(tmp_path / "inner"), "package/inner")
    git(checkout, "commit", "-m", "second")
    commit = git(checkout, "rev-parse", "HEAD")
    for folder in (checkout, checkout / "package/inner"):
        git(folder, "config", "core.fsmonitor", f"touch {ran}; false")
        git(folder, "config", "filter.spy.clean", f"touch {ran}; cat")
        os.utime(folder / "package/kernel.py", (1, 1))  # So that git must read it again.
    git(checkout, "--no-optional-locks", "status")
    ran.unlink()  # They do run for their owner.
    index = Path(checkout, ".git/index").read_bytes()

    give_away(checkout)
    assert checkout_commit(checkout / "package") == commit
    assert (ran.exists(), Path(checkout, ".git/index").read_bytes()) == (False, index)
