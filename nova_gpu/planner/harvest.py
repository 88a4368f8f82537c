"""Which harvest servers to park and to start, and which slots to hold for desktops."""

from __future__ import annotations

from collections import Counter, deque
from typing import Callable, Mapping, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.jobs import (
    Amounts,
    Footprint,
    HarvestPlan,
    HarvestSettings,
    Job,
    Phase,
    Reason,
    SlotShortfall,
)

# Each park of a server on a local disk uploads that disk, so turns are taken a few at a time.
SWAPS_AT_ONCE = 4

_COMING = (Phase.STARTING, Phase.RESUMING)
_HOLDING = (Phase.RUNNING, Phase.NOTICED)
_WAITING = (Phase.PARKED, Phase.QUEUED)


def plan(
    free: Mapping[str, Amounts],
    slots: Mapping[str, int],
    needs: Sequence[SlotShortfall],
    jobs: Sequence[Job],
    terms: HarvestSettings,
    now: float,
) -> HarvestPlan:
    """`free` is by host, and `slots` counts all those of each kind."""
    planner = _Planner(free, jobs, terms, now)
    for need in needs:
        reason = Reason("waiting-user", f"a user is waiting for a desktop of {need.pool}")
        planner.make_room(need.footprint, need.waiting, reason, urgent=True)
    for need in needs:
        reason = Reason("spares", f"{need.pool} needs the slot for a spare")
        planner.make_room(need.footprint, need.soon, reason, urgent=False)
    for need in needs:
        if planner.hold(need.footprint, need.later):
            planner.unmet.append(need.footprint)
    planner.take_turns()
    # The reserve is kept but never parked for, so a logout and the next login cancel out.
    for kind, footprint in {need.footprint.kind: need.footprint for need in needs}.items():
        planner.hold(footprint, int(slots.get(kind, 0) * terms.reserve_pct / 100))
    planner.lend()
    return HarvestPlan(planner.park, planner.start, planner.holds)


class _Planner:
    """`_now` is what is free and not spoken for. `_soon` adds what parking is going to free."""

    def __init__(
        self, free: Mapping[str, Amounts], jobs: Sequence[Job], terms: HarvestSettings, now: float
    ) -> None:
        self.park: dict[str, Reason] = {}
        self.start: dict[str, Reason] = {}
        self.holds: dict[str, Counter[str]] = {}
        self.unmet: list[Footprint] = []
        self._terms, self._time = terms, now
        self._now = {host: dict(amounts) for host, amounts in free.items()}
        self._soon = {host: dict(amounts) for host, amounts in free.items()}
        self._shares: Counter[tuple[str, str]] = Counter()
        self._candidates: list[Job] = []
        self._waiting: list[Job] = []
        self._coming: list[Job] = []
        self._leaving = 0
        for job in jobs:
            if job.phase in _WAITING:
                if job.retry_at <= now:
                    self._waiting.append(job)
            elif job.phase in _COMING:
                self._count(job, 1)
                if job.host is None:
                    self._coming.append(job)
            elif job.host not in free:
                continue
            elif job.phase in _HOLDING:
                self._count(job, 1)
                if job.can_shelve and job.retry_at <= now:
                    self._candidates.append(job)
            elif job.phase is Phase.PARKING:
                self._release(job)
        self._waiting.sort(key=_seniority)

    def make_room(self, footprint: Footprint, count: int, reason: Reason, urgent: bool) -> None:
        def rank(job: Job) -> tuple[object, ...]:
            # A volume needs no upload, so its slot is free sooner.
            order = -self._share(job), not job.volume_backed
            return *_already_idle(job), *(reversed(order) if urgent else order), job.since

        while count := self.hold(footprint, count):
            ranked = sorted(self._candidates, key=rank)
            chosen = victims.choose(footprint, count, self._soon, list(filter(self._fair, ranked)))
            if urgent and not chosen:
                chosen = victims.choose(footprint, count, self._soon, ranked)
            if not chosen:
                self.unmet.append(footprint)
                return
            self._park(chosen, reason)

    def hold(self, footprint: Footprint, count: int) -> int:
        """Return how many found no room."""
        for done in range(count):
            host = self._host(footprint, self._now) or self._host(footprint, self._soon)
            if host is None:
                return count - done
            self.holds.setdefault(host, Counter()).update(self._take(footprint, host))
        return 0

    def take_turns(self) -> None:
        for job in self._coming:
            if host := self._host(job.footprint, self._now):
                self._take(job.footprint, host)
        for job in list(filter(self._is_stale, self._waiting)):
            self._give_turn(job, Reason("turn", "a parked server has waited a whole turn"))
        reason = Reason("fair-share", "a project with fewer slots is waiting")
        self._serve(lambda job: self._is_behind(job) and self._give_turn(job, reason))

    def lend(self) -> None:
        reason = Reason("finished", "it is stopped, and another server is waiting")
        self._serve(lambda job: self._give_turn(job, reason, only_stopped=True))

    def _serve(self, attempt: Callable[[Job], bool]) -> None:
        """The project with the least goes first. Those behind one that fails would fail too."""
        lines: dict[tuple[str, Footprint], deque[Job]] = {}
        for job in self._waiting:
            lines.setdefault((job.project, job.footprint), deque()).append(job)
        while lines:
            key = min(lines, key=lambda k: (self._share(lines[k][0]), _seniority(lines[k][0])))
            if not attempt(lines[key].popleft()) or not lines[key]:
                del lines[key]

    def _give_turn(self, job: Job, reason: Reason, only_stopped: bool = False) -> bool:
        """Start it, or keep for it a slot that is being freed."""
        footprint = job.footprint
        host = self._host(footprint, self._now)
        if host is not None:
            self.start[job.id] = Reason("free-slot", f"a slot of {footprint.kind} is free")
        elif (host := self._host(footprint, self._soon)) is None:
            if self._leaving >= SWAPS_AT_ONCE:
                return False
            chosen = self._rivals(job, only_stopped)
            if not chosen:
                return False
            self._park(chosen, reason)
            host = chosen[0].host
        assert host is not None
        self._take(footprint, host)
        self._count(job, 1)
        self._waiting = [other for other in self._waiting if other is not job]
        return True

    def _rivals(self, job: Job, only_stopped: bool) -> Sequence[Job]:
        def allowed(chosen: Sequence[Job]) -> bool:
            host = str(chosen[0].host)
            after = victims.without(self._soon[host], chosen)
            if any(footprint.room(host, after) for footprint in self.unmet):
                return False  # A desktop would get the slot.
            if self._is_stale(job):
                return True
            lost: Counter[tuple[str, str]] = Counter()
            for other in chosen:
                lost[_account(other)] += 0 if other.stopped else other.footprint.slots
            mine = self._share(job) + job.footprint.slots
            return all(self._shares[account] - n >= mine for account, n in lost.items() if n)

        def rank(other: Job) -> tuple[object, ...]:
            share = self._share(other) + (other.project == job.project)
            return *_already_idle(other), -share, other.since

        able: Callable[[Job], bool] = (lambda other: other.stopped) if only_stopped else self._fair
        ranked = sorted(filter(able, self._candidates), key=rank)
        return victims.choose(job.footprint, 1, self._soon, ranked, allowed)

    def _fair(self, job: Job) -> bool:
        """Whether it may be parked although no user is waiting."""
        has_run = self._time - job.since >= self._terms.min_run_s
        return job.stopped or (has_run and not job.nearly_done)

    def _is_stale(self, job: Job) -> bool:
        return job.phase is Phase.PARKED and self._time - job.since >= self._terms.turn_s

    def _is_behind(self, job: Job) -> bool:
        if job.in_doubt:
            return False
        kind, with_it = job.footprint.kind, self._share(job) + job.footprint.slots
        return any(other == kind and n > with_it for (other, _), n in self._shares.items())

    def _share(self, job: Job) -> int:
        return self._shares[_account(job)]

    def _count(self, job: Job, sign: int) -> None:
        if not job.stopped:
            self._shares[_account(job)] += sign * job.footprint.slots

    def _park(self, chosen: Sequence[Job], reason: Reason) -> None:
        for job in chosen:
            self.park[job.id] = reason
            self._count(job, -1)
            self._release(job)
        self._candidates = [job for job in self._candidates if job.id not in self.park]

    def _release(self, job: Job) -> None:
        assert job.host is not None
        self._soon[job.host] = victims.without(self._soon[job.host], [job])
        self._leaving += 1

    def _host(self, footprint: Footprint, free: Mapping[str, Amounts]) -> str | None:
        return next((host for host in footprint.cards if footprint.room(host, free[host])), None)

    def _take(self, footprint: Footprint, host: str) -> Counter[str]:
        now, soon = self._now[host], self._soon[host]
        taken = Counter({name: n for name, n in footprint.own.items() if name in now})
        for _ in range(footprint.slots):
            card = max(footprint.cards[host], key=lambda c: (now[c] > taken[c], soon[c] - taken[c]))
            taken[card] += 1
        for name, amount in taken.items():
            now[name] -= amount
            soon[name] -= amount
        return taken


def _account(job: Job) -> tuple[str, str]:
    return job.footprint.kind, job.project


def _seniority(job: Job) -> tuple[bool, float]:
    return job.phase is Phase.QUEUED, job.since


def _already_idle(job: Job) -> tuple[bool, bool]:
    """A stopped server loses nothing, and one that has notice has checkpointed."""
    return not job.stopped, job.phase is not Phase.NOTICED
