"""Reads a source as users type it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, ValidationInfo

from kernelwatch.sources.git import GIT_PREFIX, GitUrl
from kernelwatch.support.errors import UsageError
from kernelwatch.support.records import settings_folder
from kernelwatch.support.redaction import redact

_STORE_PREFIX = "store:"
_UNCLAIMED_ON_PYPI = ("flash-kda", "sol-kernel")


@dataclass(frozen=True)
class Source:
    kind: Literal["requirement", "wheel", "stored wheel", "folder", "checkout"]
    location: str
    sha256: str | None = None

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        """Read a source as typed. Relative paths start at `folder`."""
        text = text.strip()
        if re.match(r"[A-Za-z0-9][\w.-]*\s*(\[[^\]]*\])?\s*@", text):
            return cls("requirement", _valid_requirement(text))
        if text.startswith(GIT_PREFIX) and "://" in text:
            return cls("checkout", str(GitUrl.parse(text)))
        location, marker, digest = text.partition("#sha256=")
        if marker and not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
            raise UsageError(f"source {text!r}: #sha256= needs 64 hex digits")
        if location.startswith(_STORE_PREFIX):
            if not digest or not location.endswith(".whl"):
                raise UsageError(f"source {text!r}: write a stored wheel as store:KEY.whl#sha256=HEX")
            return cls("stored wheel", location.removeprefix(_STORE_PREFIX), digest.lower())
        if "://" in location:
            raise UsageError(f"source {redact(text)!r}: write a URL as a pip requirement, NAME @ URL")
        path = folder / Path(location).expanduser()
        if location.endswith(".whl"):
            return cls("wheel", str(path), digest.lower() or None)
        if marker:
            raise UsageError(f"source {text!r}: only a wheel takes #sha256=")
        if "/" in location or location in (".", ".."):
            return cls("folder", str(path))
        if location and path.is_dir():
            raise UsageError(
                f"source {text!r} could be a package or the folder of that name: write ./{text} or {text}==VERSION"
            )
        return cls("requirement", _valid_requirement(location))

    def __str__(self) -> str:
        prefix = _STORE_PREFIX if self.kind == "stored wheel" else ""
        return prefix + self.location + (f"#sha256={self.sha256}" if self.sha256 else "")

    def require_present(self) -> None:
        if self.kind == "folder" and not Path(self.location).is_dir():
            raise UsageError(f"source folder {self.location} does not exist")
        if self.kind == "wheel" and not Path(self.location).is_file():
            raise UsageError(f"source wheel {self.location} does not exist")


def absolute_source(text: str) -> str:
    source = Source.parse(text, Path.cwd())
    source.require_present()
    return str(source)


def _valid_requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise UsageError(f"source {redact(text)!r} is not a pip requirement, a wheel or a folder") from error
    if canonicalize_name(requirement.name) in _UNCLAIMED_ON_PYPI and not requirement.url:
        raise UsageError(f"upstream does not publish {requirement.name} on PyPI; name a wheel or a folder")
    if redact(text) != text:
        raise UsageError(
            f"source {redact(text)!r} holds a credential, and sources are stored with each run; "
            "give it to pip through its own configuration"
        )
    return text


def _source_beside_settings(text: str, info: ValidationInfo) -> str:
    try:
        return str(Source.parse(text, settings_folder(info)))
    except UsageError as error:
        raise ValueError(str(error)) from error


SourceText = Annotated[str, AfterValidator(_source_beside_settings)]
