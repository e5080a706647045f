"""Whatever has happened to a store, a bad build is not green until it is accepted, and experiments change nothing."""

import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from kernelwatch.history import baselines
from kernelwatch.results import Override, WholeError, Yardstick
from kernelwatch.store import open_store
from made_up import START, Nights, by, case, timing

CASES = [f"sage2.attention/{name}" for name in "abcd"]
CARDS = {"a": 1, "b": 1.08, "c": 0.95, "d": 1.3}
METRICS = ("time", "memory", "error")
cards, subsets = st.sampled_from(list(CARDS)), st.sets(st.sampled_from(CASES), min_size=1).map(sorted)
factors = st.sampled_from([0.5, 1, 1, 2, 4])


def measured(id, card, factor, is_wrong, **fields):
    if is_wrong:
        return case(id, "fail", **fields)
    both = timing(CARDS[card] * factor["time"], int(2**26 * factor["memory"]))
    errors = {"output": WholeError(value=0.01 * factor["error"], rows=1e4)}
    return case(id, timing=both, second_timing=both, errors=errors, **fields)


class TwoStores(RuleBasedStateMachine):
    """Both stores get the official runs and the damage. Only the second gets the experiments."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.twins = [Nights(open_store(str(self.folder / name))) for name in ("plain", "busy")]
        self.when, self.version, self.wrong = START, 0, set()
        self.build = {(id, metric): 1 for id in CASES for metric in METRICS}
        self.allowed = [dict(self.build)]
        """The most that a person has accepted, after each entry of the baseline's log."""
        self.last, self.baseline_is_torn = None, False

    def teardown(self):
        shutil.rmtree(self.folder)

    def judge(self, nights, cases, card, **fields):
        yardstick = Yardstick(copy_ms=CARDS[card], matmul_ms=CARDS[card])
        nights.judge(*cases, started=self.when, facts={"card": card}, yardstick=yardstick, **fields)

    @initialize()
    def first_night(self):
        self.official("a", CASES)

    @rule(id=st.sampled_from(CASES), metric=st.sampled_from(METRICS), factor=factors)
    def bump(self, id, metric, factor):
        self.build[id, metric], self.version = factor, self.version + 1

    @rule(id=st.sampled_from(CASES))
    def break_or_mend(self, id):
        self.wrong, self.version = self.wrong ^ {id}, self.version + 1

    @rule(card=cards, ids=st.just(CASES) | subsets)
    def official(self, card, ids):
        self.when += timedelta(hours=1)
        cases = [measured(id, card, {m: self.build[id, m] for m in METRICS}, id in self.wrong) for id in ids]
        for nights in self.twins:
            self.judge(nights, cases, card, version=str(self.version), case_filter=None if ids == CASES else "some")
        plain, busy = ([verdict for _, verdict in nights.report.cases()] for nights in self.twins)
        assert [each.model_dump(exclude={"reproduce"}) for each in plain] == [
            each.model_dump(exclude={"reproduce"}) for each in busy
        ]
        for verdict in plain:
            is_bad = any(self.build[verdict.id, m] > self.allowed[-1][verdict.id, m] for m in METRICS)
            assert verdict.status.is_red or not (is_bad or verdict.id in self.wrong)
            is_best = all(self.build[verdict.id, m] == 0.5 for m in METRICS) and verdict.id not in self.wrong
            assert verdict.status == "pass" or not (is_best or self.version == 0) or self.baseline_is_torn
        self.last = [nights.summary for nights in self.twins], dict(self.build)

    @rule(
        card=cards,
        ids=subsets,
        factor=factors,
        is_wrong=st.booleans(),
        how=st.sampled_from(["function", "source"]),
        times=st.sampled_from([1, 4]),
    )
    def experiment(self, card, ids, factor, is_wrong, how, times):
        source = [Override(flag="--source", of="sage2", value="/x.whl")] * (how == "source")
        cases = [
            measured(id, card, dict.fromkeys(METRICS, factor), is_wrong, **(by("mine:f") if how == "function" else {}))
            for id in ids
        ]
        for _ in range(times):
            self.when += timedelta(minutes=1)
            self.judge(self.twins[1], cases, card, version=f"tried {factor}", overrides=source)
            assert not self.twins[1].report.counts

    @precondition(lambda self: not self.baseline_is_torn)
    @rule(id=st.sampled_from(CASES))
    def accept(self, id):
        summaries, build = self.last
        seen = summaries[0].checks[0].cases.get(id)
        if seen and baselines.is_acceptable(seen):
            for nights, summary in zip(self.twins, summaries, strict=True):
                baselines.accept(nights.store, summary, [id], "me", "meant")
            self.allowed.append(
                self.allowed[-1]
                | {(id, m): build[id, m] for m in METRICS if any(name.startswith(m) for name in seen.exceeded)}
            )

    @precondition(lambda self: len(self.allowed) > 1)
    @rule()
    def revert(self):
        for nights in self.twins:
            baselines.revert(nights.store, "NVIDIA H100", "me", "not meant")
        self.allowed.pop()
        self.baseline_is_torn = False

    @rule(what=st.sampled_from(["summary", "ledgers", "stray", "baseline"]), index=st.integers(0, 9))
    def damage(self, what, index):
        plain, busy = (self.folder / name for name in ("plain", "busy"))
        if what == "stray":
            torn = [root / "history/Thumbs.db" for root in (plain, busy)]
        elif what == "summary":
            names = sorted(path.name for path in (plain / "history").glob("*.json"))
            torn = [root / "history" / names[index % len(names)] for root in (plain, busy)]
        elif what == "ledgers":
            torn = [path for root in (plain, busy) for path in root.glob("ledger/*")]
        else:
            newest = [min(root.glob("baselines/*/*"), default=None) for root in (plain, busy)]
            is_acceptance = newest[0] and '"action":"accept"' in newest[0].read_text()
            torn, self.baseline_is_torn = newest if is_acceptance else [], self.baseline_is_torn or bool(is_acceptance)
        for path in torn:
            path.write_text('{"format_version": 2, "run"')


TestAnyHistory = TwoStores.TestCase
TestAnyHistory.settings = settings(settings.get_profile("seeded"), max_examples=20, stateful_step_count=40)
