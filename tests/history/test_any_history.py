"""Whatever happens to a store, weaker evidence turns nothing green, and a healthy history stays green."""

import shutil
import tempfile
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from kernelwatch.archive import baseline_log
from kernelwatch.archive.past import load_past, past_of_now, with_past
from kernelwatch.archive.reports import read_report
from kernelwatch.judging.summary import summarize
from kernelwatch.results import Override, WholeError, Yardstick
from kernelwatch.review.accepting import start_afresh
from kernelwatch.review.status import standing_of
from kernelwatch.run import steps
from kernelwatch.run.result_files import import_results, judge_results, plan_for_results
from kernelwatch.store.folder import FolderStore
from kernelwatch.support.errors import StoreError
from made_up import Nights, by, case, result, timing

CASES = [f"sage2.attention/{name}" for name in "abcd"]
CARDS = {"a": 1, "b": 1.08, "c": 0.95, "d": 1.3}
METRICS = ("time", "memory", "error")
HEALTHY = {(id, metric): 1 for id in CASES for metric in METRICS}
YEAR = timedelta(days=365)
ids, cards = st.sampled_from(CASES), st.sampled_from(list(CARDS))
subsets, factors = st.sets(ids, min_size=1).map(sorted), st.sampled_from([0.5, 1, 1, 2, 4])
clocks = st.sampled_from([timedelta(0)] * 4 + [timedelta(minutes=50), -YEAR, YEAR])

WEAKER = {
    "lost build": lambda id: case(id, **by("portable:f", stand_in=True)),
    "lost GPU": lambda id: case(id),
    "lost tool": lambda id: case(id, "not_run", skip="hardware"),
    "lost timing": lambda id: case(id),
    "no answer": lambda id: case(id, "error"),
}


def measured(id, card, factor, is_wrong, **fields):
    if is_wrong:
        return case(id, "fail", **fields)
    both = timing(CARDS[card] * factor["time"], int(2**26 * factor["memory"]))
    errors = {"output": WholeError(value=0.01 * factor["error"], rows=1e4)}
    return case(id, timing=both, second_timing=both, errors=errors, **fields)


def entry(pattern, reason):
    return {"cases": [pattern], "builds": ["*"], "faults": ["mismatch"], "reason": reason, "expires": "2099-01-01"}


class Fickle(FolderStore):
    """Goes out after `writes_left` more writes."""

    writes_left = -1

    def put(self, key, data):
        if not self.writes_left:
            raise StoreError("it is out")
        self.writes_left -= 1
        return super().put(key, data)


class TwoStores(RuleBasedStateMachine):
    """Both get the official runs and the damage. Only the busy one gets experiments, colleagues and outages."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.plain, self.busy = self.stores = [Fickle(self.folder / name) for name in ("plain", "busy")]
        self.shortcuts = ExitStack()  # Drawing pages and waiting for the disk would take nearly all of the time.
        self.shortcuts.enter_context(
            patch.object(steps, "write_forms", lambda f, at, _: steps.read_report(f.store, at))
        )
        self.shortcuts.enter_context(patch("os.fsync"))
        self.target, self.version, self.outage = "pool0", 0, None

    def teardown(self):
        self.shortcuts.close()
        shutil.rmtree(self.folder)

    def settings(self, store):
        return Nights(store, known_failures=self.known).settings

    def night(self, cases, card, clock=timedelta(0), **fields):
        usual = {"version": str(self.version), "target": self.target, "profile": "quick"}
        yardstick = Yardstick(copy_ms=CARDS[card], matmul_ms=CARDS[card])
        machine = {"facts": {"card": card, "node": "n"}, "yardstick": yardstick}
        return result(*cases, started=datetime.now(UTC) + clock, **(usual | machine | fields))

    def store(self, store, made, checkout="team"):
        plan = plan_for_results([made], self.settings(store))
        plan.settings_file = str(self.folder / checkout / "kernelwatch.toml")
        if store is self.busy and self.outage is not None:
            store.writes_left, self.outage = self.outage, None
            with suppress(StoreError):
                import_results(store, plan, [made])
            store.writes_left = -1
        revision = import_results(store, plan, [made])
        return read_report(store, revision), revision

    def tried(self, made):
        """The verdict that a night would get, with nothing stored."""
        plan = with_past(plan_for_results([made], self.settings(self.plain)), self.plain)
        return judge_results(plan, [made], load_past(plan, self.plain)).verdict

    def status(self, store):
        return standing_of(store, past_of_now(store, self.settings(store)), self.settings(store)).verdict

    def as_built(self, chosen, card):
        return [measured(id, card, {m: self.build[id, m] for m in METRICS}, id in self.wrong) for id in chosen]

    @initialize()
    def first_night(self):
        self.build, self.wrong, self.is_untouched = dict(HEALTHY), set(), True
        self.allowed = [dict(HEALTHY)]
        """The most that a person has accepted, after each entry of the baseline's log."""
        self.known, self.excused = [entry("*", "older than any red")], set()
        self.red, self.is_in_doubt, self.baseline_is_torn = set(), False, False
        self.official("a", CASES, timedelta(0))

    @rule(id=ids, metric=st.sampled_from(METRICS), factor=factors)
    def bump(self, id, metric, factor):
        self.build[id, metric], self.version = factor, self.version + 1
        self.is_untouched &= factor == 1

    @rule(id=ids)
    def break_or_mend(self, id):
        self.wrong, self.version = self.wrong ^ {id}, self.version + 1

    @rule(id=ids, by_name=st.booleans())
    def list_as_known(self, id, by_name):
        if by_name or id in self.red:
            self.excused.add(id)
        self.known.append(entry(id if by_name else f"*{id[-2:]}", f"entry {len(self.known)}"))

    @rule(card=cards, chosen=st.just(CASES) | subsets, clock=clocks)
    def official(self, card, chosen, clock):
        made = self.night(self.as_built(chosen, card), card, clock, case_filter=None if chosen == CASES else "some")
        stored = [self.store(store, made) for store in self.stores]
        plain, busy = ([verdict for _, verdict in report.cases()] for report, _ in stored)
        assert [each.model_dump(exclude={"reproduce"}) for each in plain] == [
            each.model_dump(exclude={"reproduce"}) for each in busy
        ]
        for verdict in plain:
            id = verdict.id
            is_bad = id not in self.wrong and any(self.build[id, m] > self.allowed[-1][id, m] for m in METRICS)
            assert verdict.status.is_red or not (is_bad or id in self.wrong - self.excused)
            is_best = all(self.build[id, m] == 0.5 for m in METRICS)
            if (is_best or self.is_untouched) and id not in self.wrong and not self.baseline_is_torn:
                assert verdict.status == "pass"
        report = stored[0][0]
        self.red |= {each.id for each in plain if each.status.is_regression}
        if not report.misdated:
            self.red -= {each.id for each in plain if not each.status.is_red}
            self.excused -= {each.id for each in plain if each.status == "pass"}
            self.is_in_doubt &= chosen != CASES
        if report.verdict == "green" and chosen == CASES and abs(clock) < YEAR:
            assert [self.status(store) for store in self.stores] == ["green"] * 2
        self.last = [summarize(*each) for each in stored], dict(self.build)

    @rule(card=cards, how=st.sampled_from(list(WEAKER)), chosen=subsets, is_stored=st.booleans())
    def weaken(self, card, how, chosen, is_stored):
        """Whatever the build is like, since the first night showed more."""
        cases = [*map(WEAKER[how], chosen), *self.as_built([id for id in CASES if id not in chosen], card)]
        made = self.night(cases, card, **{"device": "cpu"} if how == "lost GPU" else {})
        assert self.tried(made) != "green"
        if is_stored and chosen == CASES:
            assert all(self.store(store, made)[0].verdict != "green" for store in self.stores)
            self.is_in_doubt = True

    @rule()
    def rename(self):
        self.target += "x"

    @rule(writes=st.integers(0, 9))
    def go_out_in_the_next_run(self, writes):
        self.outage = writes

    @rule(
        card=cards,
        chosen=st.just(CASES) | subsets,
        factor=factors,
        is_wrong=st.booleans(),
        how=st.sampled_from(["function", "source", "colleague"]),
        times=st.sampled_from([1, 4]),
    )
    def experiment(self, card, chosen, factor, is_wrong, how, times):
        source = [Override(flag="--source", of="sage2", value="/x.whl")] * (how == "source")
        function = by("mine:f") if how == "function" else {}
        cases = [measured(id, card, dict.fromkeys(METRICS, factor), is_wrong, **function) for id in chosen]
        for _ in range(times):
            made = self.night(cases, card, version=f"tried {factor}", overrides=source)
            assert not self.store(self.busy, made, how if how == "colleague" else "team")[0].counts

    @precondition(lambda self: not self.baseline_is_torn)
    @rule(id=ids)
    def accept(self, id):
        summaries, build = self.last
        seen = summaries[0].checks[0].cases.get(id)
        if seen and seen.status.is_regression and baseline_log.is_acceptable(seen):
            for store, summary in zip(self.stores, summaries, strict=True):
                baseline_log.accept(store, summary, [id], "me", "meant")
            self.allowed.append(
                self.allowed[-1]
                | {(id, m): build[id, m] for m in METRICS if any(name.startswith(m) for name in seen.exceeded)}
            )

    @precondition(lambda self: len(self.allowed) > 1)
    @rule()
    def revert(self):
        for store in self.stores:
            baseline_log.revert(store, "NVIDIA H100", "me", "not meant")
        self.allowed.pop()
        self.baseline_is_torn = False

    @rule(what=st.sampled_from(["summary", "ledgers", "stray", "baseline"]), index=st.integers(0, 9))
    def damage(self, what, index):
        roots = [store.root for store in self.stores]
        if what == "stray":
            torn = [root / "ledger/Thumbs.db" for root in roots]
        elif what == "summary":
            listings = (sorted(root.glob("history/*.json")) for root in roots)
            torn = [listing[index % len(listing)] for listing in listings if listing]
        elif what == "ledgers":
            torn = [path for root in roots for path in root.glob("ledger/*")]
        else:
            newest = [min(root.glob("baselines/*/*"), default=None) for root in roots]
            is_acceptance = newest[0] and '"action":"accept"' in newest[0].read_text()
            torn, self.baseline_is_torn = newest if is_acceptance else [], self.baseline_is_torn or bool(is_acceptance)
        for path in torn:
            path.parent.mkdir(exist_ok=True)
            path.write_text('{"format_version": 2, "run"')

    @rule(folders=st.sampled_from([["history"], ["ledger", "index"], ["history", "ledger"]]))
    def delete(self, folders):
        for path in (store.root / folder for store in self.stores for folder in folders):
            shutil.rmtree(path, ignore_errors=True)

    @rule(card=cards)
    def lose_the_past_and_start_afresh(self, card):
        self.delete(["history", "ledger", "runs", "baselines"])
        assert "green" not in (self.tried(self.night(self.as_built(CASES, card), card)), *map(self.status, self.stores))
        for store in self.stores:
            start_afresh(self.settings(store), "me", "it is gone")
        self.version += 1
        self.first_night()

    @invariant()
    def status_is_green_only_when_nothing_stands(self):
        if self.red or self.is_in_doubt or self.baseline_is_torn:
            assert self.status(self.busy) != "green"


TestAnyHistory = TwoStores.TestCase
TestAnyHistory.settings = settings(settings.get_profile("seeded"), max_examples=20, stateful_step_count=40)
