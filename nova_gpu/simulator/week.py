"""A synthetic week of desktops and batch work. It decides nothing: the broker's planner does."""

from __future__ import annotations

import dataclasses
import functools
import heapq
import itertools
import math
import random
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Callable

from nova_gpu.planner import desktops, lookahead, pool_rules, timetable
from nova_gpu.planner.claims import Action, Claim, PlanSettings, Rank, State, Verb, Yields
from nova_gpu.planner.desktops import PoolFacts, PoolServer, QueuedUser
from nova_gpu.planner.inventory import Footprint, Inventory, MeasuredDurations, remeasured
from nova_gpu.planner.lookahead import Readiness
from nova_gpu.planner.plan import plan
from nova_gpu.planner.pool_spec import PoolSpec

POLICIES = ("default", "reactive", "none")

HOSTS, SLOTS_A_HOST = 25, 8
# A park and a resume also move the disk.
PARK_S, BOOT_S, DELETE_S = 90, 60, 10
CLASS_HOURS, CLASS_SEATS, CLASS_S = (9, 11, 14, 16), 40, 90 * 60
REACTIVE_SPARES = 8

_HOUR, _WEEK_S = 3600, 7 * 86400
_PASS_S = 10
_MONDAY = datetime(2027, 1, 4, tzinfo=timezone.utc).timestamp()
_PROJECTS = ("a", "b", "c")
_SLOTS = HOSTS * SLOTS_A_HOST
_FOOTPRINT = Footprint("vGPU", {}, 1, {f"host-{n}": ["card"] for n in range(HOSTS)})
_SETTINGS = PlanSettings()


@dataclass(frozen=True)
class Batch:
    """What the jobs are like. Each has between a tenth of `disk_gb` and all of it to move.

    The seconds for each GB are those that `tox -e cloud` measured.
    A park loses the work since the last checkpoint. With no minutes, a job saves it at its notice.
    """

    disk_gb: int = 100
    park_s_per_gb: int = 14
    resume_s_per_gb: int = 6
    checkpoint_minutes: int = 30


@dataclass(frozen=True)
class Login:
    at: float
    stay_s: float
    in_class: bool


@dataclass
class _Pool:
    """Its spares are by ID, in the order that they were booted."""

    spec: PoolSpec
    ready: dict[str, PoolServer] = field(default_factory=dict)
    booting: dict[str, PoolServer] = field(default_factory=dict)
    leaving: dict[str, PoolServer] = field(default_factory=dict)
    in_use: int = 0
    queue: deque[Login] = field(default_factory=deque)
    logins: list[float] = field(default_factory=list)

    def between(self, since: float, until: float) -> list[float]:
        return self.logins[bisect_left(self.logins, since) : bisect_right(self.logins, until)]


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


def run(policy: str, seed: int, batch: Batch) -> dict[str, float]:
    return _Week(policy, batch, random.Random(seed)).run(logins(seed))


def _pools(policy: str) -> tuple[_Pool, _Pool]:
    """Return one for those who drop in, and one for classes. The first has no timetable."""
    spec = PoolSpec("open", "", "", "", "", _SLOTS, spares=3, lead_minutes=5)
    if policy == "reactive":
        return (_Pool(dataclasses.replace(spec, spares=REACTIVE_SPARES)),) * 2
    lines = [f"mon-fri {h}:00-{h + 1}:30 seats={CLASS_SEATS}" for h in CLASS_HOURS]
    return _Pool(spec), _Pool(dataclasses.replace(spec, name="class", spares=0, timetable=lines))


class _Week:
    """The cloud and its users. It reports them as claims, and does what the plan says."""

    def __init__(self, policy: str, batch: Batch, dice: random.Random) -> None:
        self._policy, self._batch, self._dice = policy, batch, dice
        self._open, self._classes = _pools(policy)
        self._pools = {pool.spec.name: pool for pool in (self._open, self._classes)}
        self._now = _MONDAY
        self._free = {host: {"card": SLOTS_A_HOST} for host in _FOOTPRINT.cards}
        self._jobs: dict[str, Claim] = {}
        self._disk_gb: dict[str, float] = {}
        self._numbers = itertools.count()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._took: dict[str, Any] = {}
        self._waits: list[float] = []
        self._parks = self._working = 0
        self._longest_parked_s = self._lost_s = 0.0

    def run(self, arrivals: list[Login]) -> dict[str, float]:
        for login in arrivals:
            self._at(login.at, functools.partial(self._log_in, login))
        busy_s = 0
        for second in range(0, _WEEK_S, _PASS_S):
            self._now = _MONDAY + second
            # A pass that can learn nothing new is left out, but for one a minute.
            due = second % 60 == 0
            while self._events and self._events[0][0] <= self._now:
                heapq.heappop(self._events)[2]()
                due = True
            if due:
                self._pass()
            busy_s += _PASS_S * (self._working + sum(p.in_use for p in self._pools.values()))
        still = [self._now - job.since for job in self._jobs.values() if job.state is State.PARKED]
        return {
            "useful_pct": 100 * (busy_s - self._lost_s) / (_SLOTS * _WEEK_S),
            "instant_login_pct": 100 * self._waits.count(0) / len(arrivals),
            "parks": self._parks,
            "logins": len(arrivals),
            "longest_login_wait_s": max(self._waits),
            "longest_parked_hours": max([self._longest_parked_s, *still]) / _HOUR,
            "lost_work_pct": 100 * self._lost_s / (_SLOTS * _WEEK_S),
        }

    def _pass(self) -> None:
        self._submit()
        inventory = Inventory(
            self._free, {_FOOTPRINT.kind: _SLOTS}, MeasuredDurations(**self._took)
        )
        pools = [self._facts(pool, inventory.durations) for pool in self._pools.values()]
        claims = [*self._jobs.values(), *desktops.claims(pools, inventory, _SETTINGS, self._now)]
        for action in plan(inventory, claims, _SETTINGS, self._now).actions:
            if action.claim.rank is Rank.HARVEST:
                self._act_on_job(action)
            else:
                self._act_on_pool(self._pools[action.claim.owner], action)

    def _facts(self, pool: _Pool, durations: MeasuredDurations) -> PoolFacts:
        spec, ready, booting = pool.spec, Readiness(), len(pool.booting)
        wanted = timetable.of(tuple(spec.timetable), timezone.utc, spec.spares)
        if self._policy == "default":
            ready = lookahead.readiness(wanted, pool.between, durations, _SETTINGS, self._now)
        spares = [*pool.ready.values(), *pool.booting.values()]
        return PoolFacts(
            spec=spec,
            footprint=_FOOTPRINT,
            boot_s=durations.boot_s,
            wanted=functools.partial(lookahead.demand, spec, wanted, ready, self._now),
            in_use=pool.in_use,
            spares=spares,
            queue=[QueuedUser(login.at) for login in pool.queue],
            may_start=spec.maximum - pool.in_use - len(spares) - len(pool.leaving),
            may_boot=pool_rules.boots_allowed(durations.parallel_boots, booting, booting, False),
            moving=list(pool.leaving.values()),
        )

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
        server = pool.ready.popitem()[1]
        pool.in_use += 1
        self._waits.append(waited_s)

        def log_out() -> None:
            pool.in_use -= 1
            self._delete(pool, server)

        self._at((login.at if login.in_class else self._now) + login.stay_s, log_out)

    def _act_on_pool(self, pool: _Pool, action: Action) -> None:
        if action.verb is Verb.DELETE:
            spares = pool.ready if action.claim.id in pool.ready else pool.booting
            self._delete(pool, spares.pop(action.claim.id))
        for host in Counter(action.hosts).elements():
            server = PoolServer(str(next(self._numbers)), State.RUNNING, host)
            self._free[str(host)]["card"] -= 1
            pool.booting[server.id] = server
            self._at(self._now + BOOT_S, functools.partial(self._booted, pool, server))

    def _booted(self, pool: _Pool, server: PoolServer) -> None:
        if pool.booting.pop(server.id, None):
            self._measure("boot_s", BOOT_S)
            pool.ready[server.id] = server
            if pool.queue:
                login = pool.queue.popleft()
                self._seat(pool, login, max(self._now - login.at, 1))

    def _delete(self, pool: _Pool, server: PoolServer) -> None:
        def deleted() -> None:
            self._free[str(pool.leaving.pop(server.id).host)]["card"] += 1

        pool.leaving[server.id] = server._replace(state=State.LEAVING)
        self._at(self._now + DELETE_S, deleted)

    def _submit(self) -> None:
        """Keep a few jobs of each project queued."""
        queued = Counter(job.owner for job in self._jobs.values() if job.state is State.WANTED)
        batch, facts = self._batch, (_FOOTPRINT, Rank.HARVEST)
        for project in _PROJECTS if self._policy != "none" else ():
            for _ in range(4 - queued[project]):
                key = str(next(self._numbers))
                job = Claim(key, project, *facts, since=self._now, yields=Yields.BY_SHELVING)
                self._jobs[key] = job
                self._disk_gb[key] = batch.disk_gb * self._dice.uniform(0.1, 1)

    def _act_on_job(self, action: Action) -> None:
        job = action.claim
        if action.verb is Verb.NOTICE:
            self._change(job, state=State.NOTICED, notice_ends_at=self._now + _SETTINGS.notice_s)
            self._at(self._now + _SETTINGS.notice_s, lambda: None)
        elif action.verb is Verb.LET_OFF:
            self._change(job, state=State.RUNNING, notice_ends_at=math.inf)
        elif action.verb is Verb.SHELVE:
            self._park(job)
        else:
            self._start(job, str(next(iter(action.hosts))))

    def _park(self, job: Claim) -> None:
        took_s = PARK_S + self._disk_gb[job.id] * self._batch.park_s_per_gb
        every_s = self._batch.checkpoint_minutes * 60
        self._change(job, state=State.LEAVING, notice_ends_at=math.inf)
        self._parks += 1
        self._working -= 1
        self._lost_s += every_s and (self._now - job.since) % every_s

        def parked() -> None:
            self._measure("park_s", took_s)
            self._free[str(job.host)]["card"] += 1
            self._change(job, state=State.PARKED, since=self._now, host=None)

        self._at(self._now + took_s, parked)

    def _start(self, job: Claim, host: str) -> None:
        took_s: float = BOOT_S
        if job.state is State.PARKED:
            self._longest_parked_s = max(self._longest_parked_s, self._now - job.since)
            took_s += self._disk_gb[job.id] * self._batch.resume_s_per_gb
        self._free[host]["card"] -= 1
        self._change(job, state=State.COMING, host=host, takes=_FOOTPRINT.on(host))

        def started() -> None:
            self._working += 1
            self._change(job, state=State.RUNNING, since=self._now)

        self._at(self._now + took_s, started)

    def _measure(self, name: str, took_s: float) -> None:
        self._took[name] = remeasured(self._took.get(name), took_s)

    def _change(self, job: Claim, **facts: Any) -> None:
        self._jobs[job.id] = dataclasses.replace(self._jobs[job.id], **facts)
