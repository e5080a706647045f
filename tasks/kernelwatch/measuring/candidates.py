"""The builds that a bisection searches, oldest first."""

import re
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from kernelwatch.sources import Source
from kernelwatch.sources.index import list_releases
from kernelwatch.support.errors import InstallError, UsageError


class Candidate(NamedTuple):
    label: str
    source: Callable[[Path], str]
    """Gives the build as a source, using the scratch folder if it must."""


def _as_it_is(source: str, scratch: Path) -> str:
    return source


def listed(sources: Sequence[str]) -> list[Candidate]:
    return [Candidate(source, partial(_as_it_is, source)) for source in sources]


def releases(package: str, start: str, end: str) -> list[Candidate]:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package):
        raise UsageError(f"{package!r} is not a package's name")
    Source.parse(f"{package}==0", Path.cwd())
    try:
        first, last = Version(start), Version(end)
    except InvalidVersion as error:
        raise UsageError(str(error)) from error
    listing, with_prereleases = list_releases(package), first.is_prerelease or last.is_prerelease
    offered = [version for version in listing.versions if with_prereleases or not version.is_prerelease]
    for version in {first, last} - set(offered):
        raise UsageError("; ".join([f"{package} has no release {version}", *listing.gaps]))
    return listed([f"{package}=={version}" for version in offered if first <= version <= last])


def commits(folder: Path, start: str, end: str) -> list[Candidate]:
    """Follows first parents, and leaves the user's work tree as it is."""

    def git(*arguments: str, failure: type[Exception] = UsageError) -> str:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, text=True)
        if done.returncode:
            raise failure(f"git {arguments[0]} in {folder}: {done.stderr.strip() or 'failed'}")
        return done.stdout.strip()

    def checked_out(commit: str, scratch: Path) -> str:
        clone = scratch.absolute() / "checkout"
        git("clone", "--quiet", "--shared", "--no-checkout", top, str(clone), failure=InstallError)
        git("-C", str(clone), "checkout", "--quiet", "--detach", commit, failure=InstallError)
        if not (clone / inside).is_dir():
            raise InstallError(f"it has no folder {inside}")
        return str(clone / inside)

    top, inside = git("rev-parse", "--show-toplevel"), git("rev-parse", "--show-prefix")
    first, last = (git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") for name in (start, end))
    if git("merge-base", first, last) != first:
        raise UsageError(f"{start} is not an ancestor of {end}")
    chain = [first, *git("rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()]
    return [Candidate(f"commit {commit[:12]}", partial(checked_out, commit)) for commit in chain]
