"""Temporary files that whoever kills a check can find again."""

import os
import tempfile

SCRATCH_VARIABLE = "KERNELWATCH_SCRATCH_PREFIX"


def scratch_prefix() -> str:
    """A private TMPDIR would do as much, but would lose the compile caches that torch keeps there."""
    return os.environ.get(SCRATCH_VARIABLE, "kernelwatch-")


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix=scratch_prefix())
