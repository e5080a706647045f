"""Statistics on timings."""

from kernelwatch.stats.changes import Step, find_changes

__all__ = ["Step", "find_changes"]
