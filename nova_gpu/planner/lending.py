"""The part of a plan that concerns harvest servers: which are parked, and whose turn it is."""

from __future__ import annotations

import functools
from collections import Counter, deque
from typing import Callable, Iterator, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.claims import (
    NOT_NEEDED,
    Action,
    Claim,
    PlanSettings,
    Rank,
    Reason,
    State,
    Verb,
    Yields,
)
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.ledger import Ledger

# Each park of a server on a local disk uploads that disk, so turns are taken a few at a time.
SWAPS_AT_ONCE = 4


class Lending:
    """Lends the slots that no other claim wants, evenly between owners, and takes them back."""

    def __init__(
        self, ledger: Ledger, claims: Sequence[Claim], settings: PlanSettings, now: float
    ) -> None:
        self._ledger, self._settings, self._now = ledger, settings, now
        self._starts: list[Action] = []
        self._parked: dict[str, tuple[Claim, Reason]] = {}
        self._noticed = [claim for claim in claims if claim.state is State.NOTICED]
        self._unmet: set[Footprint] = set()
        self._shares: Counter[tuple[str, str]] = Counter()
        self._candidates: list[Claim] = []
        self._waiting: list[Claim] = []
        self._unplaced: list[Claim] = []
        self._leaving = 0
        for claim in claims:
            can_yield = claim.yields is Yields.BY_SHELVING and claim.start <= now
            if claim.state in (State.RUNNING, State.NOTICED) and can_yield and claim.end <= now:
                self._parked[claim.id] = claim, claim.reason
                ledger.release(claim)
            elif claim.rank is Rank.HARVEST:
                self._sort(claim, can_yield)
        self._waiting.sort(key=_seniority)
        self._parkable = {job.id for job in self._candidates}

    def _sort(self, job: Claim, can_yield: bool) -> None:
        if job.state in (State.WANTED, State.PARKED):
            if job.start <= self._now:
                self._waiting.append(job)
        elif job.state is State.COMING:
            self._count(job, 1)
            if job.host is None:
                self._unplaced.append(job)
        elif job.host not in self._ledger.soon:
            pass
        elif job.state is State.LEAVING:
            self._leaving += 1
        else:
            self._count(job, 1)
            if can_yield:
                self._candidates.append(job)

    def actions(self) -> Iterator[Action]:
        """A server is shelved once its notice has run out. A stopped one needs none."""
        yield from self._starts
        for claim, reason in self._parked.values():
            if claim.stopped or claim.notice_ends_at <= self._now:
                yield Action(Verb.SHELVE, claim, reason)
            elif claim.state is State.RUNNING:
                yield Action(Verb.NOTICE, claim, reason)
        for claim in self._noticed:
            # While a boot may be counted twice or not at all, its slot only seems to be spare.
            is_sure = claim.footprint.kind not in self._ledger.kinds_in_doubt
            if claim.id not in self._parked and is_sure:
                yield Action(Verb.LET_OFF, claim, NOT_NEEDED)

    def park_for(self, claim: Claim, count: int) -> bool:
        """Park the fewest that make room for one of `count`, and return whether any do."""
        urgent, soon = claim.rank <= Rank.USER, self._ledger.soon

        ranked = sorted(self._candidates, key=lambda job: self.park_order(job, urgent))
        allowed = functools.partial(self._ledger.allows, claim)
        fair = list(filter(self._fair, ranked))
        chosen = victims.choose(claim.footprint, count, soon, fair, allowed)
        if urgent and not chosen:
            chosen = victims.choose(claim.footprint, count, soon, ranked, allowed)
        self.park(chosen, claim.reason)
        return bool(chosen)

    def park_order(self, job: Claim, urgent: bool) -> tuple[object, ...]:
        """The least is parked first. For a user who waits, speed counts more than fair shares."""
        order = -self._share(job), job.park_s
        return *_already_idle(job), *(reversed(order) if urgent else order), job.since

    def unserved(self) -> Counter[Footprint]:
        return Counter(job.footprint for job in self._waiting if not job.in_doubt)

    def running(self, jobs: Sequence[Claim]) -> list[Claim]:
        """Return those that are not leaving, nor to leave by this plan."""
        return [j for j in jobs if j.state is not State.LEAVING and j.id not in self._parked]

    def may_park(self, job: Claim, urgent: bool) -> bool:
        return job.id in self._parkable and (urgent or self._fair(job))

    def keep_from(self, footprint: Footprint) -> None:
        """Note that such a server still lacks room, and would take a slot freed for a turn."""
        self._unmet.add(footprint)

    def take_turns(self) -> None:
        """Serve those that have waited a whole turn, and owners with less than their share."""
        for job in self._unplaced:
            if host := self._ledger.host_now(job.footprint):
                self._ledger.take(job.footprint, host)
        for job in list(filter(self._is_stale, self._waiting)):
            self._give_turn(job, Reason("turn", "a parked server has waited a whole turn"))
        reason = Reason("fair-share", "a project with fewer slots is waiting")
        self._serve(lambda job: self._is_behind(job) and self._give_turn(job, reason))

    def lend(self, change_for: Callable[[Claim], bool]) -> None:
        """Give out what is free, the slots of servers that have stopped, and then empty cards."""
        reason = Reason("finished", "it is stopped, and another server is waiting")

        def give(job: Claim) -> bool:
            return self._give_turn(job, reason, only_stopped=True)

        def give_changed(job: Claim) -> bool:
            if job.footprint in changed and give(job):
                return True
            if not change_for(job):
                return False
            changed.add(job.footprint)
            return give(job)

        changed: set[Footprint] = set()
        self._serve(give)
        self._serve(give_changed)

    def _serve(self, attempt: Callable[[Claim], bool]) -> None:
        """The owner with the least goes first. Those behind one that fails would fail too."""
        lines: dict[tuple[str, Footprint], deque[Claim]] = {}
        for job in self._waiting:
            lines.setdefault((job.owner, job.footprint), deque()).append(job)
        while lines:
            key = min(lines, key=lambda k: (self._share(lines[k][0]), _seniority(lines[k][0])))
            if not attempt(lines[key].popleft()) or not lines[key]:
                del lines[key]

    def _give_turn(self, job: Claim, reason: Reason, only_stopped: bool = False) -> bool:
        """Start it, or keep for it a slot that is being freed."""
        footprint = job.footprint
        host = self._ledger.host_now(footprint)
        if host is not None:
            is_free = Reason("free-slot", f"a slot of {footprint.kind} is free")
            self._starts.append(Action(Verb.START, job, is_free, {host: 1}))
        elif (host := self._ledger.host_soon(footprint)) is None:
            chosen = self._rivals(job, only_stopped) if self._leaving < SWAPS_AT_ONCE else ()
            if not chosen:
                return False
            self.park(chosen, reason)
            host = str(chosen[0].host)
        self._ledger.take(footprint, host)
        self._count(job, 1)
        self._waiting = [other for other in self._waiting if other is not job]
        return True

    def _rivals(self, job: Claim, only_stopped: bool) -> Sequence[Claim]:
        def allowed(chosen: Sequence[Claim]) -> bool:
            host = str(chosen[0].host)
            after = victims.without(self._ledger.soon[host], chosen)
            if any(footprint.room(host, after) for footprint in self._unmet):
                return False
            if self._is_stale(job):
                return True
            lost: Counter[tuple[str, str]] = Counter()
            for other in chosen:
                lost[_account(other)] += 0 if other.stopped else other.footprint.slots
            mine = self._share(job) + job.footprint.slots
            return all(self._shares[account] - n >= mine for account, n in lost.items() if n)

        def rank(other: Claim) -> tuple[object, ...]:
            share = self._share(other) + (other.owner == job.owner)
            return *_already_idle(other), -share, other.since

        able = [o for o in self._candidates if (o.stopped if only_stopped else self._fair(o))]
        return victims.choose(job.footprint, 1, self._ledger.soon, sorted(able, key=rank), allowed)

    def _fair(self, job: Claim) -> bool:
        """Return whether it may be parked although no user is waiting."""
        has_run = self._now - job.since >= self._settings.min_run_s
        return job.stopped or (has_run and not job.nearly_done)

    def _is_stale(self, job: Claim) -> bool:
        return job.state is State.PARKED and self._now - job.since >= self._settings.turn_s

    def _is_behind(self, job: Claim) -> bool:
        if job.in_doubt:
            return False
        kind, with_it = job.footprint.kind, self._share(job) + job.footprint.slots
        return any(other == kind and n > with_it for (other, _), n in self._shares.items())

    def _share(self, job: Claim) -> int:
        return self._shares[_account(job)]

    def _count(self, job: Claim, sign: int) -> None:
        if not job.stopped:
            self._shares[_account(job)] += sign * job.footprint.slots

    def park(self, chosen: Sequence[Claim], reason: Reason) -> None:
        for job in chosen:
            self._parked[job.id] = job, reason
            self._count(job, -1)
            self._ledger.release(job)
            self._leaving += 1
        self._candidates = [job for job in self._candidates if job.id not in self._parked]


def _account(job: Claim) -> tuple[str, str]:
    return job.footprint.kind, job.owner


def _seniority(job: Claim) -> tuple[bool, float]:
    return job.state is State.WANTED, job.since


def _already_idle(job: Claim) -> tuple[bool, bool]:
    """A stopped server loses nothing, and one that has notice has checkpointed."""
    return not job.stopped, job.state is not State.NOTICED
