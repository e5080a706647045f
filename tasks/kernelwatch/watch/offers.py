"""What upstream has that is newer than a kernel's current build."""

from kernelwatch.sources.index import list_releases
from kernelwatch.sources.upstream import Branch, Releases
from kernelwatch.support.errors import InstallError
from kernelwatch.watch.current import CurrentBuild


def offers_of(upstream: Releases | Branch, build: CurrentBuild) -> tuple[list[str], str | None]:
    """Sources that are pinned exactly, newest first, and the current version or commit.

    Raises `InstallError` unless the answer is whole: part of a list may lack just what is new.
    """
    if isinstance(upstream, Branch):
        if (tip := upstream.git.remote_commit()) is None:
            raise InstallError(f"the remote has no branch {upstream.git.revision}")
        commit = build.commit(upstream)
        return [] if commit and tip.startswith(commit) else [upstream.at(tip)], commit
    listing, version = list_releases(upstream.package, build.python), build.version(upstream.package)
    if listing.gaps:
        raise InstallError("; ".join(listing.gaps))
    newer = [each for each in reversed(listing.versions) if version is None or each > version]
    return [upstream.at(each) for each in newer if upstream.includes(each)], str(version) if version else None
