"""Reads what a kernel watches: a package's releases, or a git branch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator

from kernelwatch.sources.git import GIT_PREFIX, GitUrl
from kernelwatch.sources.naming import Source
from kernelwatch.support.errors import UsageError


@dataclass(frozen=True)
class Releases:
    package: str
    specifier: SpecifierSet

    def includes(self, version: Version) -> bool:
        """A pre-release counts only if the specifier names one."""
        return self.specifier.contains(version, prereleases=bool(self.specifier.prereleases))

    def at(self, version: Version | str) -> str:
        return f"{self.package}=={version}"


@dataclass(frozen=True)
class Branch:
    package: str | None
    """With one, pip builds each commit. Without, the checkout is imported as it is."""
    git: GitUrl

    def at(self, commit: str) -> str:
        return f"{self.package} @ " * bool(self.package) + str(replace(self.git, revision=commit))


def parse_upstream(text: str) -> Releases | Branch:
    if text.startswith(GIT_PREFIX):
        return Branch(None, GitUrl.parse(text))
    try:
        named = Requirement(text)
    except InvalidRequirement:
        named = None
    if named is None or named.marker or named.extras or named.name.endswith(".whl"):
        raise UsageError("name a package, such as name or name>=1.2,<2, or a branch, as git+https://HOST/PATH@BRANCH")
    if named.url:
        return Branch(named.name, GitUrl.parse(named.url))
    releases = Releases(named.name, named.specifier)
    Source.parse(releases.at("0"), Path.cwd())  # It refuses the names that anyone could register.
    return releases


def _valid_upstream(text: str) -> str:
    try:
        upstream = parse_upstream(text.strip())
    except UsageError as error:
        raise ValueError(str(error)) from error
    if isinstance(upstream, Branch) and re.fullmatch(r"[0-9a-f]{40,64}", upstream.git.revision):
        raise ValueError("a commit never changes; name a branch")
    return text.strip()


UpstreamText = Annotated[str, AfterValidator(_valid_upstream)]
