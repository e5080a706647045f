"""A revision of a git repository, named as pip names one: `git+URL@REVISION`."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernelwatch.support.errors import InstallError, UsageError
from kernelwatch.support.redaction import redact

GIT_PREFIX = "git+"
_FORM = re.compile(
    r"git\+(?P<url>(file://|(https?|ssh|git)://(git@)?\w[\w.-]*(:\d+)?)/[^\s@?#]+)"
    r"@(?P<revision>\w[\w./+-]*)(#subdirectory=(?P<folder>\w[\w./-]*))?",
    re.ASCII,
)
_ASKING_SECONDS = 120
_GIVE_UP_ON_A_STALL = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60")


@dataclass(frozen=True)
class GitUrl:
    url: str
    revision: str
    folder: str | None = None

    @classmethod
    def find(cls, text: str) -> Self | None:
        parts = _FORM.fullmatch(text)
        is_sound = parts and ".." not in (parts["folder"] or "").split("/") and redact(text) == text
        return cls(**parts.groupdict()) if parts and is_sound else None

    @classmethod
    def parse(cls, text: str) -> Self:
        if found := cls.find(text):
            return found
        # The text is not quoted, since a password can hide from `redact` in a URL that is malformed.
        raise UsageError(
            "write a git URL as git+https://HOST/PATH@REVISION, with no credential in it, since it is stored with "
            "each run; give that to git through its own configuration"
        )

    def __str__(self) -> str:
        return f"{GIT_PREFIX}{self.url}@{self.revision}" + (f"#subdirectory={self.folder}" if self.folder else "")

    def remote_commit(self) -> str | None:
        """Where the remote has this branch or tag now. None if it has neither."""
        names = (f"refs/heads/{self.revision}", f"refs/tags/{self.revision}^{{}}", f"refs/tags/{self.revision}")
        listing = run_git("ls-remote", "--", self.url, *names, timeout=_ASKING_SECONDS)
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in listing.splitlines())}
        return next((commits[name] for name in names if name in commits), None)

    def check_out(self, clone: Path) -> Path:
        """Into a new folder. Returns the folder to import from."""
        run_git("init", "--quiet", "--", str(clone))
        run_git("remote", "add", "origin", self.url, inside=clone)
        try:
            run_git("fetch", "--quiet", "--depth", "1", "origin", self.revision, inside=clone)
            revision = "FETCH_HEAD"
        except InstallError:  # No server gives a commit by its short name, and some give none by its whole one.
            run_git("fetch", "--quiet", "--tags", "origin", "+refs/heads/*:refs/remotes/*", inside=clone)
            revision = self.revision
        run_git("checkout", "--quiet", "--detach", revision, "--", inside=clone)
        run_git("submodule", "update", "--quiet", "--init", "--recursive", inside=clone)
        if not (folder := clone / (self.folder or "")).is_dir():
            raise InstallError(f"{self} has no folder {self.folder}")
        return folder


def run_git(*arguments: str, inside: Path | None = None, timeout: float | None = None) -> str:
    command = ["git", *_GIVE_UP_ON_A_STALL, *(("-C", str(inside)) if inside else ()), *arguments]
    # In a git hook, these would turn each command on the user's own repository.
    ours = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in ours} | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except FileNotFoundError:
        raise InstallError("git is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise InstallError(f"git {arguments[0]} got no answer in {timeout:g} s") from None
    if done.returncode:
        raise InstallError(redact(f"git {arguments[0]} failed: {' '.join(done.stderr.split())[-400:]}"))
    return done.stdout.strip()
