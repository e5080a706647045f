"""Regression testing for GPU kernels."""

from kernelwatch.moved import keep_old_names
from kernelwatch.support.version import __version__

__all__ = ["__version__"]

keep_old_names()
