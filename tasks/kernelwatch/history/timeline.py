"""Many runs, arranged so that a page can read one case of them all without reading the others.

A block holds a few runs: a head that has all but their cases, and shards that share out the cases by a hash of the id.
Stored blocks only save work. A run that none covers is read from its summary.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

from kernelwatch.history.summaries import CaseSummary, CheckSummary, RunSummary
from kernelwatch.results import Status
from kernelwatch.support.records import Document, Record

SHARDS = "0123456789abcdef"


def tag_of(case_id: str) -> str:
    """Fit for a file's name, as an id is not. Its first digit is the case's shard."""
    return hashlib.sha256(case_id.encode(errors="replace")).hexdigest()[:16]


class RunHead(Record):
    key: str
    """Of its summary, and so of one revision."""
    summary: RunSummary
    """Without its cases."""
    counts: list[dict[Status, int]]
    """For each check."""
    stand_ins: bool

    @classmethod
    def of(cls, key: str, summary: RunSummary) -> Self:
        return cls(
            key=key,
            summary=summary.model_copy(update={"checks": [c.model_copy(update={"cases": {}}) for c in summary.checks]}),
            counts=[Counter(case.status for case in check.cases.values()) for check in summary.checks],
            stand_ins=any(case.stand_in for check in summary.checks for case in check.cases.values()),
        )


class BlockHead(Document):
    format_version: Literal[1] = 1
    runs: list[RunHead]


class Shard(Document):
    format_version: Literal[1] = 1
    cases: dict[str, list[tuple[int, int, CaseSummary]]] = {}
    """Each with the places of its run in the head, and of its check in that run."""


def shard_of(summaries: Sequence[RunSummary | None], digit: str) -> Shard:
    checks = [
        (run, place, check)
        for run, summary in enumerate(summaries)
        for place, check in enumerate(summary.checks if summary else ())
    ]
    ids = [each for each in {each for *_, check in checks for each in check.cases} if tag_of(each)[0] == digit]
    cases = {
        each: [(run, place, c.cases[each]._replace(launches=())) for run, place, c in checks if each in c.cases]
        for each in sorted(ids)
    }
    return Shard.model_construct(cases=cases)


class Block(NamedTuple):
    runs: list[RunHead]
    read_shard: Callable[[str], Shard]

    @classmethod
    def of(cls, summaries: Mapping[str, RunSummary]) -> Self:
        heads = [RunHead.of(key, summary) for key, summary in summaries.items()]
        return cls(heads, lambda digit: shard_of(list(summaries.values()), digit))


class Sighting(NamedTuple):
    """One case in one run."""

    check: CheckSummary
    case: CaseSummary


class Timeline:
    def __init__(self, blocks: Sequence[Block], keys: Iterable[str], each: Callable[..., Iterable[Shard]]) -> None:
        """`keys` are the runs to show, newest first. `each` maps as `map` does, and may do so in threads."""
        self._blocks, self._each = blocks, each
        heads = {head.key: head for block in blocks for head in block.runs}
        self.runs = [heads[key] for key in keys if key in heads]

    def shard(self, digit: str) -> dict[str, list[Sighting]]:
        """The cases whose tag starts so, each oldest first. A misdated run has no place in that order."""
        shown = {id(run) for run in self.runs if not run.summary.misdated}
        found: defaultdict[str, list[Sighting]] = defaultdict(list)
        shards = self._each(lambda block: block.read_shard(digit), self._blocks)
        for block, shard in zip(self._blocks, shards, strict=True):
            for case_id, entries in shard.cases.items():
                found[case_id] += [
                    Sighting(block.runs[run].summary.checks[place], case)
                    for run, place, case in entries
                    if id(block.runs[run]) in shown
                ]
        return {case_id: sorted(seen, key=lambda each: each.check.place) for case_id, seen in found.items() if seen}
