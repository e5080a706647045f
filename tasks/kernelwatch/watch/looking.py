"""One look at one kernel's upstream."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

from kernelwatch.archive.notices import set_notice, watch_subject
from kernelwatch.history import Verdict
from kernelwatch.plan.params import is_allowed
from kernelwatch.settings import Settings
from kernelwatch.sources.upstream import Branch, Releases, parse_upstream
from kernelwatch.store import Store
from kernelwatch.support.errors import InstallError, KernelwatchError, UsageError
from kernelwatch.watch.current import CurrentBuild
from kernelwatch.watch.offers import offers_of
from kernelwatch.watch.outcomes import lost_outcome
from kernelwatch.watch.records import HeadFolder, Request, Trial
from kernelwatch.watch.telling import NOT_ALLOWED, Audience, WatchMessage

_MOST_TRIES = 3


class CouldNotLookError(KernelwatchError):
    """Upstream gave no whole answer, so there may well be something new."""


class Look(NamedTuple):
    summary: str
    run_id: str | None = None
    """The bump run that is due. It may have been started already."""
    params: dict[str, str] | None = None


def look(settings: Settings, kernel: str, store: Store, audience: Audience, has_ended: Callable[[str], bool]) -> Look:
    """`has_ended` says whether the bump run of that id is over."""
    options = settings.options(kernel)
    assert options.watch
    upstream = parse_upstream(options.watch)
    try:
        heads, current = offers_of(upstream, CurrentBuild(settings, kernel, store))
    except (InstallError, UsageError) as error:
        trouble = f"The watch of {kernel} COULD NOT LOOK at {options.watch}: {error}"
        set_notice(store, watch_subject(kernel), trouble)
        raise CouldNotLookError(trouble) from None
    set_notice(store, watch_subject(kernel), None)
    if not heads:
        return Look(f"{options.watch} has nothing newer than {current or 'the current build'}.")
    head = next((each for each in heads if is_allowed(each, settings.bump.allowed_sources)), None)
    if head != heads[0]:
        refusal = _refuse(store, kernel, upstream, heads[0], audience)
        if head is None:
            return Look(refusal)
        audience.warn(refusal)
    assert head
    wanted = Request(
        kernel=kernel,
        head=head,
        pin=options.source,
        current=current,
        profile=settings.default_profile,
        settings_sha256=hashlib.sha256(json.dumps(settings.as_written(), sort_keys=True).encode()).hexdigest(),
        tries_left=_MOST_TRIES - 1,
    )
    return _follow_up(HeadFolder.of(store, kernel, head), wanted, audience, has_ended)


def _refuse(store: Store, kernel: str, upstream: Releases | Branch, head: str, audience: Audience) -> str:
    message = WatchMessage(
        kernel=kernel,
        head=head,
        verdict=NOT_ALLOWED,
        headline=f"{kernel}: {head} is new, and was not tried, since bump.allowed_sources does not allow it.",
        scope=[f'To have it tried, add "{upstream.at("*")}" there.'],
    )
    # Once for a branch, and not for each of its commits.
    audience.tell(HeadFolder.of(store, kernel, upstream.at("*") if isinstance(upstream, Branch) else head), message)
    return message.headline


def _follow_up(folder: HeadFolder, wanted: Request, audience: Audience, has_ended: Callable[[str], bool]) -> Look:
    trial = folder.latest_trial()
    if trial and (asked := trial.request()):
        is_over, outcome = has_ended(trial.run_id), trial.outcome()  # In this order, or it could publish in between.
        if outcome is None and not is_over:
            return _due(trial, asked)
        if outcome is None:
            trial.add_outcome(outcome := lost_outcome(asked))
        if asked.asks_the_same(wanted):  # A verdict against another pin says nothing of this one.
            audience.tell_outcome(folder, asked, outcome)
            is_unchanged = asked.settings_sha256 == wanted.settings_sha256
            if outcome.verdict is not Verdict.COULD_NOT_TELL or (is_unchanged and not asked.tries_left):
                return Look(f"Tried already. {outcome.headline}")
            if is_unchanged:
                wanted.tries_left = asked.tries_left - 1
    trial = Trial(folder, trial.number + 1 if trial else 1)
    while has_ended(trial.run_id):  # Airflow remembers the runs of a store that has been replaced.
        trial = Trial(folder, trial.number + 1)
    trial.write_request(wanted)
    return _due(trial, wanted)


def _due(trial: Trial, request: Request) -> Look:
    params = {"kernel": request.kernel, "head": request.head, "profile": request.profile.value}
    return Look(f"{request.head} is new, and run {trial.run_id} tries it.", trial.run_id, params)
