"""Which releases of a package pip's indexes offer."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import InvalidVersion, Version

from kernelwatch.sources.installing import pip_command
from kernelwatch.support.errors import InstallError
from kernelwatch.support.redaction import redact

_ASKING_SECONDS = 600


class Listing(NamedTuple):
    versions: list[Version]
    """Oldest first, with pre-releases and without what is yanked."""
    gaps: list[str]
    """Why some may be missing. pip passes over an index that it cannot read, and still exits 0."""


def list_releases(package: str, python: str | None = None) -> Listing:
    """Those that would install on this Python, or on another version of it."""
    # Only at this verbosity does pip say what it passed over.
    command = pip_command("index", "versions", "-vv", "--pre", *(("--python-version", python) if python else ()))
    try:
        done = subprocess.run(
            [*command, "--", package], capture_output=True, text=True, errors="replace", timeout=_ASKING_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InstallError(f"pip did not list the releases of {package} in {_ASKING_SECONDS} s") from None
    gaps = list(dict.fromkeys(map(redact, _gaps(f"{done.stdout}\n{done.stderr}"))))
    listed = re.search(r"^Available versions: (.+)$", done.stdout, re.MULTILINE)
    if done.returncode or not listed:
        is_empty = "No matching distribution" in done.stderr
        otherwise = "no index has one for this Python" if is_empty else f"`pip index versions {package}` failed"
        raise InstallError(f"no release of {package} was listed: {'; '.join(gaps) or otherwise}")
    versions = []
    for text in listed[1].split(", "):
        with suppress(InvalidVersion):  # An older pip lists names that are no versions.
            versions.append(Version(text))
    return Listing(sorted(versions), gaps)


def _gaps(output: str) -> Iterator[str]:
    """An index is named only by its host, since some take a token in their path."""
    for url, reason in re.findall(r"Could not fetch URL (\S+): (.*)", output):
        status = re.match(r"(\d{3}) \w+ Error", reason) or re.search(r"too many (\d{3}) error", reason)
        if status and status[1] != "404":  # With several indexes, most lack most packages.
            yield f"{_host(url)} answered HTTP {status[1]}"
        elif not status:
            yield f"{_host(url)} could not be reached"
    for url in re.findall(r"Skipping page (\S+) because", output):
        yield f"{_host(url)} answered with no list of files"
    for place in re.findall(r"Location '(.+)' is ignored", output):
        path = Path(url2pathname(urlsplit(place).path))
        is_only_lacking = place.startswith("file:") and place.endswith("/") and path.parent.is_dir()
        if not is_only_lacking:
            yield f"{path} does not exist"


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2] or "an index in a folder"
