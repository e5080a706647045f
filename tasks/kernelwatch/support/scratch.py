"""Temporary folders that whoever kills a check can find again."""

import os
import tempfile

SCRATCH_VARIABLE = "KERNELWATCH_SCRATCH_PREFIX"


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """A private TMPDIR would do as much, but would lose the compile caches that torch keeps there."""
    return tempfile.TemporaryDirectory(prefix=os.environ.get(SCRATCH_VARIABLE, "kernelwatch-"))
