"""Where a build comes from: a pip requirement, a wheel, or a folder to put on the import path."""

from kernelwatch.sources.naming import Installed, Source, SourceText, file_sha256, install, run_pip

__all__ = ["Installed", "Source", "SourceText", "file_sha256", "install", "run_pip"]
