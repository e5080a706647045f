"""How a call failed, as far as that tells one bug from another."""

import math
from typing import NamedTuple, Self

from kernelwatch.results import CaseResult, Fault, Status

_ANOTHER_BUG = 20
"""An error that is this many times another's has another cause."""


class Failure(NamedTuple):
    symptom: str
    excess: float = math.inf
    """How many times its limit the error is."""
    size: float | None = None
    """Its worst relative error, which is infinite for NaN. None where chance or the values decide that."""

    @classmethod
    def of(cls, result: CaseResult, is_erratic: bool) -> Self | None:
        if result.status is not Status.FAIL:
            return cls(Status.ERROR) if result.status is Status.ERROR else None
        fault = next((each for each in result.faults if each not in (Fault.NON_FINITE, Fault.MISMATCH)), Fault.MISMATCH)
        failed = [gate for gate in result.gates if not gate.passed]
        sizes = [math.inf] if Fault.NON_FINITE in result.faults else [gate.value for gate in failed if gate.limit]
        return cls(
            f"{fault} {result.message.partition(':')[0]}" if fault is Fault.EXCEPTION else fault,
            max((gate.value / gate.limit if gate.limit else math.inf for gate in failed), default=math.inf),
            None if is_erratic else max(sizes, default=1),
        )

    @property
    def is_fatal(self) -> bool:
        return self.symptom in (Fault.CRASH, Fault.HANG)

    def is_like(self, other: "Failure | None") -> bool:
        if other is None or other.symptom != self.symptom:
            return False
        if self.size is None or other.size is None:
            return True
        return max(self.size, other.size) <= _ANOTHER_BUG * min(self.size, other.size)
