"""What the store remembers from one run to the next."""

from kernelwatch.history.summaries import CaseSummary, CheckSummary, RunSummary, Verdict, add_to_history, recent_keys

__all__ = [
    "CaseSummary",
    "CheckSummary",
    "RunSummary",
    "Verdict",
    "add_to_history",
    "recent_keys",
]
