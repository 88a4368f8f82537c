"""A synthetic week of desktops and batch work, under the broker's own policy functions."""

from __future__ import annotations

import dataclasses
import functools
import heapq
import itertools
import random
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Callable, Iterator, Mapping

from nova_gpu.planner import harvest, lookahead, pool_rules, timetable
from nova_gpu.planner.jobs import Amounts, Footprint, HarvestSettings, Job, Phase, SlotShortfall
from nova_gpu.planner.lookahead import MeasuredDurations, Readiness
from nova_gpu.planner.pool_rules import PoolCounts
from nova_gpu.planner.pool_spec import PoolSpec

POLICIES = ("default", "reactive", "none")

HOSTS, SLOTS_A_HOST = 25, 8
PARK_S, BOOT_S, DELETE_S = 90, 60, 10
CLASS_HOURS, CLASS_SEATS, CLASS_S = (9, 11, 14, 16), 40, 90 * 60
REACTIVE_SPARES = 8

_HOUR, _WEEK_S = 3600, 7 * 86400
_PASS_S = 10
_MONDAY = datetime(2027, 1, 4, tzinfo=timezone.utc).timestamp()
_PROJECTS = ("a", "b", "c")
_SLOTS = HOSTS * SLOTS_A_HOST
_FOOTPRINT = Footprint("vGPU", {}, 1, {f"host-{n}": ["card"] for n in range(HOSTS)})
_TERMS = HarvestSettings(notice_s=60)


@dataclass(frozen=True)
class Login:
    at: float
    stay_s: float
    in_class: bool


@dataclass
class _Pool:
    """`ready` has the host of each warm spare."""

    spec: PoolSpec
    ready: list[str] = field(default_factory=list)
    booting: int = 0
    in_use: int = 0
    queue: deque[Login] = field(default_factory=deque)
    logins: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        own = self.spec.timetable, timezone.utc, self.spec.spares
        self.timetable = functools.lru_cache(512)(functools.partial(timetable.demand, *own))

    def between(self, since: float, until: float) -> list[float]:
        return self.logins[bisect_left(self.logins, since) : bisect_right(self.logins, until)]

    def census(self) -> PoolCounts:
        return PoolCounts(self.in_use, len(self.ready) + self.booting, len(self.queue))


def logins(seed: int) -> list[Login]:
    dice, found = random.Random(seed), []
    for hour in range(_WEEK_S // _HOUR):
        start, weekday = _MONDAY + hour * _HOUR, hour < 5 * 24
        rate = (50 if weekday and 8 <= hour % 24 < 18 else 3) / _HOUR
        at = start
        while (at := at + dice.expovariate(rate)) < start + _HOUR:
            found.append(Login(at, dice.expovariate(1 / (2 * _HOUR)), False))
        if weekday and hour % 24 in CLASS_HOURS:
            found += [Login(start, CLASS_S, True)] * CLASS_SEATS
    return sorted(found, key=lambda login: login.at)


def run(policy: str, seed: int) -> dict[str, float]:
    return _Week(policy).run(logins(seed))


def _pools(policy: str) -> tuple[_Pool, _Pool]:
    """For those who drop in, and for classes. Nobody tells the first when the day begins."""
    spec = PoolSpec("open", "", "", "", "", _SLOTS, spares=3, lead_minutes=5)
    if policy == "reactive":
        return (_Pool(dataclasses.replace(spec, spares=REACTIVE_SPARES)),) * 2
    lines = [f"mon-fri {h}:00-{h + 1}:30 seats={CLASS_SEATS}" for h in CLASS_HOURS]
    return _Pool(spec), _Pool(dataclasses.replace(spec, name="class", spares=0, timetable=lines))


class _Week:
    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._open, self._classes = _pools(policy)
        self._pools = [self._open] if self._open is self._classes else [self._open, self._classes]
        self._now = _MONDAY
        self._free = {host: {"card": SLOTS_A_HOST} for host in _FOOTPRINT.cards}
        self._jobs: dict[str, Job] = {}
        self._notices: dict[str, float] = {}
        self._numbers = itertools.count()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._took: dict[str, float] = {}
        self._waits: list[float] = []
        self._parks = self._working = 0
        self._longest_parked_s = 0.0

    def run(self, arrivals: list[Login]) -> dict[str, float]:
        for login in arrivals:
            self._at(login.at, functools.partial(self._log_in, login))
        useful_s = 0
        for second in range(0, _WEEK_S, _PASS_S):
            self._now = _MONDAY + second
            # A pass that can learn nothing new is left out, but for one a minute.
            due = second % 60 == 0
            while self._events and self._events[0][0] <= self._now:
                heapq.heappop(self._events)[2]()
                due = True
            if due:
                self._pass()
            useful_s += _PASS_S * (self._working + sum(pool.in_use for pool in self._pools))
        still = [self._now - job.since for job in self._jobs.values() if job.phase is Phase.PARKED]
        return {
            "useful_pct": 100 * useful_s / (_SLOTS * _WEEK_S),
            "instant_login_pct": 100 * self._waits.count(0) / len(arrivals),
            "parks": self._parks,
            "logins": len(arrivals),
            "longest_login_wait_s": max(self._waits),
            "longest_parked_hours": max([self._longest_parked_s, *still]) / _HOUR,
        }

    def _at(self, when: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self._numbers), event))

    def _log_in(self, login: Login) -> None:
        pool = self._classes if login.in_class else self._open
        pool.logins.append(login.at)
        if pool.ready:
            self._seat(pool, login, 0)
        else:
            pool.queue.append(login)

    def _seat(self, pool: _Pool, login: Login, waited_s: float) -> None:
        host = pool.ready.pop()
        pool.in_use += 1
        self._waits.append(waited_s)

        def log_out() -> None:
            pool.in_use -= 1
            self._at(self._now + DELETE_S, deleted)

        def deleted() -> None:
            self._free[host]["card"] += 1

        self._at((login.at if login.in_class else self._now) + login.stay_s, log_out)

    def _pass(self) -> None:
        pace = MeasuredDurations(
            self._took.get("park_s", MeasuredDurations.park_s),
            self._took.get("boot_s", MeasuredDurations.boot_s),
        )
        needs = [self._tend(pool, pace) for pool in self._pools]
        if self._policy == "none":
            return
        queued = Counter(job.project for job in self._jobs.values() if job.phase is Phase.QUEUED)
        for project in _PROJECTS:
            for _ in range(4 - queued[project]):
                job = Job(str(next(self._numbers)), project, Phase.QUEUED, self._now, _FOOTPRINT)
                self._jobs[job.id] = job
        jobs = list(self._jobs.values())
        plan = harvest.plan(self._free, {_FOOTPRINT.kind: _SLOTS}, needs, jobs, _TERMS, self._now)
        for job_id in self._notices.keys() - plan.park.keys():
            del self._notices[job_id]
            self._change(job_id, phase=Phase.RUNNING)
        for job_id in plan.park:
            self._park(job_id)
        for job_id, host in zip(plan.start, self._places(plan.holds)):
            self._start(job_id, host)

    def _tend(self, pool: _Pool, pace: MeasuredDurations) -> SlotShortfall:
        ready = Readiness()
        if self._policy == "default":
            ready = lookahead.readiness(pool.timetable, pool.between, pace, _TERMS, self._now)
        demand = functools.partial(lookahead.demand, pool.spec, pool.timetable, ready, self._now)
        missing = (
            pool_rules.spares_wanted(pool.spec, demand(), pool.census()) - pool.census().spares
        )
        for _ in range(min(-missing, len(pool.ready))):
            self._free[pool.ready.pop()]["card"] += 1
        boots = range(min(missing, pace.parallel_boots - pool.booting))
        for _, host in zip(boots, self._places({})):
            self._boot(pool, host)
        return lookahead.need(pool.spec, _FOOTPRINT, pool.census(), demand, pace, _TERMS)

    def _places(self, holds: Mapping[str, Amounts]) -> Iterator[str]:
        """As the scheduler's filter does, keep off the slots that are held."""
        for host, free in self._free.items():
            while free["card"] > holds.get(host, {}).get("card", 0):
                yield host

    def _boot(self, pool: _Pool, host: str) -> None:
        self._free[host]["card"] -= 1
        pool.booting += 1

        def booted() -> None:
            self._measure("boot_s", BOOT_S)
            pool.booting -= 1
            pool.ready.append(host)
            if pool.queue:
                login = pool.queue.popleft()
                self._seat(pool, login, max(self._now - login.at, 1))

        self._at(self._now + BOOT_S, booted)

    def _park(self, job_id: str) -> None:
        if job_id not in self._notices:
            self._notices[job_id] = self._now + _TERMS.notice_s
            self._change(job_id, phase=Phase.NOTICED)
            self._at(self._notices[job_id], lambda: None)
        if self._notices[job_id] > self._now:
            return
        del self._notices[job_id]
        self._change(job_id, phase=Phase.PARKING)
        self._parks += 1
        self._working -= 1

        def parked() -> None:
            self._measure("park_s", PARK_S)
            self._free[str(self._jobs[job_id].host)]["card"] += 1
            self._change(job_id, phase=Phase.PARKED, since=self._now, host=None)

        self._at(self._now + PARK_S, parked)

    def _start(self, job_id: str, host: str) -> None:
        job = self._jobs[job_id]
        if job.phase is Phase.PARKED:
            self._longest_parked_s = max(self._longest_parked_s, self._now - job.since)
        self._free[host]["card"] -= 1
        self._change(job_id, phase=Phase.RESUMING, host=host, takes={"card": 1})

        def started() -> None:
            self._working += 1
            self._change(job_id, phase=Phase.RUNNING, since=self._now)

        self._at(self._now + BOOT_S, started)

    def _measure(self, name: str, took_s: float) -> None:
        self._took[name] = lookahead.remeasured(self._took.get(name), took_s)

    def _change(self, job_id: str, **facts: Any) -> None:
        self._jobs[job_id] = dataclasses.replace(self._jobs[job_id], **facts)
