"""Reads the timeline from a store, and keeps the index that makes that quick."""

import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile

from kernelwatch.archive.reading import in_threads, read_if_sound
from kernelwatch.archive.summaries import SummaryReader
from kernelwatch.history import RunSummary
from kernelwatch.history.summaries import SummaryKey, recent_keys
from kernelwatch.history.timeline import SHARDS, Block, BlockHead, Shard, Timeline, shard_of
from kernelwatch.settings import Settings
from kernelwatch.store import Store
from kernelwatch.support.order import newest_first

HEAD_NAME = re.compile(r"\d{16}_[0-9a-f]{8}\.json")
BLOCK_SIZES = (32, 4)
"""Small blocks cover the newest runs, until there are enough of those for a large one."""
SHOWN_DAYS, MOST_SHOWN = 366, 2000
_LISTED_AT_FIRST = 40
_MOST_NEW_RUNS = 400
"""For one run to index, so that an upgrade does not hold up its first night for long."""


def shown_keys(store: Store) -> list[str]:
    """A year up to the newest run, or up to today if a run is dated later."""
    keys = recent_keys(store, MOST_SHOWN)
    if not keys:
        return []
    oldest = min(SummaryKey.parse(keys[0]).place, datetime.now(UTC)) - timedelta(days=SHOWN_DAYS)
    return list(takewhile(lambda key: SummaryKey.parse(key).place >= oldest, keys))


def read_timeline(store: Store, settings: Settings) -> Timeline:
    blocks, loose = list[Block](), (keys := shown_keys(store))
    for size in BLOCK_SIZES:
        heads = _heads(store, size, loose)
        blocks += [Block(head.runs, partial(_read_shard, store, settings, name, head)) for name, head in heads]
        loose = _uncovered(loose, blocks)
    return Timeline([*blocks, Block.of(_summaries(store, settings, loose))], keys, in_threads)


def update_index(store: Store, settings: Settings) -> None:
    loose = shown_keys(store)
    for size in BLOCK_SIZES:
        loose = _uncovered(loose, [head for _, head in _heads(store, size, loose)])
        for _ in range(min(len(loose) // size, _MOST_NEW_RUNS // size)):
            loose, oldest = loose[:-size], loose[-size:]
            if summaries := _summaries(store, settings, oldest):
                _write_block(store, size, Block.of(summaries))
        if len(loose) >= size:
            return


def _write_block(store: Store, size: int, block: Block) -> None:
    name = f"index/{size}/{newest_first(block.runs[0].summary.place)}_{uuid.uuid4().hex[:8]}"
    for digit in SHARDS:
        store.write(f"{name}/{digit}.json", block.read_shard(digit))
    store.write(f"{name}.json", BlockHead(runs=block.runs))  # Last, so that a head has all its shards.


def _heads(store: Store, size: int, keys: Sequence[str]) -> list[tuple[str, BlockHead]]:
    """Of the blocks that are new enough to hold one of these runs."""
    if not keys:
        return []
    last = newest_first(SummaryKey.parse(keys[-1]).place)
    listed = takewhile(
        lambda name: name[: len(last)] <= last, store.matching(f"index/{size}", HEAD_NAME, _LISTED_AT_FIRST)
    )
    names = [f"index/{size}/{name.removesuffix('.json')}" for name in listed]
    heads = in_threads(lambda name: read_if_sound(store, f"{name}.json", BlockHead), names)
    return [(name, head) for name, head in zip(names, heads, strict=True) if head]


def _uncovered(keys: Sequence[str], blocks: Sequence[Block | BlockHead]) -> list[str]:
    covered = {run.key for block in blocks for run in block.runs}
    return [key for key in keys if key not in covered]


def _summaries(store: Store, settings: Settings, keys: Sequence[str]) -> dict[str, RunSummary]:
    return dict(SummaryReader(store, settings).read_all(keys))


def _read_shard(store: Store, settings: Settings, name: str, head: BlockHead, digit: str) -> Shard:
    if shard := read_if_sound(store, f"{name}/{digit}.json", Shard):
        return shard
    summaries = _summaries(store, settings, [run.key for run in head.runs])
    return shard_of([summaries.get(run.key) for run in head.runs], digit)
