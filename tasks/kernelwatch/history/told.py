"""What each alert channel has been told, as a log that only grows."""

from datetime import datetime

from kernelwatch.results import Status
from kernelwatch.support.records import Document


class Told(Document):
    """The problems that a channel knows of. Stored only once an alert is delivered, so a lost one is resent."""

    as_of: datetime
    problems: dict[str, Status]
    weights: dict[str, int] = {}
    """How good the evidence for each was. Only as good evidence ends it."""
    expiring: list[str] = []
