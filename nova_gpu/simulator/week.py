"""A synthetic week of desktops and batch work. It decides nothing: the broker's planner does."""

from __future__ import annotations

import dataclasses
import functools
import random
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import timezone
from typing import Iterable, Sequence

from nova_gpu.planner import desktops, lookahead, pool_rules, timetable
from nova_gpu.planner.claims import Action, Claim, Plan, Rank, State, Verb
from nova_gpu.planner.desktops import PoolFacts, PoolServer, QueuedUser
from nova_gpu.planner.inventory import Inventory, MeasuredDurations
from nova_gpu.planner.lookahead import Readiness
from nova_gpu.planner.plan import plan
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.simulator.batch import (
    BOOT_S,
    DELETE_S,
    FOOTPRINT,
    HOUR_S,
    MONDAY,
    SETTINGS,
    SLOTS,
    WEEK_S,
    Batch,
    BatchCloud,
)

POLICIES = ("default", "reactive", "none")

CLASS_HOURS, CLASS_SEATS, CLASS_S = (9, 11, 14, 16), 40, 90 * 60
REACTIVE_SPARES = 8

_PASS_S = 10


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
    in_use: list[str] = field(default_factory=list)
    queue: deque[Login] = field(default_factory=deque)
    logins: list[float] = field(default_factory=list)
    logouts: list[float] = field(default_factory=list)


def _between(times: list[float]) -> lookahead.Times:
    return lambda since, until: times[bisect_left(times, since) : bisect_right(times, until)]


def logins(seed: int) -> list[Login]:
    dice, found = random.Random(seed), []
    for hour in range(WEEK_S // HOUR_S):
        start, weekday = MONDAY + hour * HOUR_S, hour < 5 * 24
        rate = (50 if weekday and 8 <= hour % 24 < 18 else 3) / HOUR_S
        at = start
        while (at := at + dice.expovariate(rate)) < start + HOUR_S:
            found.append(Login(at, dice.expovariate(1 / (2 * HOUR_S)), False))
        if weekday and hour % 24 in CLASS_HOURS:
            found += [Login(start, CLASS_S, True)] * CLASS_SEATS
    return sorted(found, key=lambda login: login.at)


def run(policy: str, seed: int, batch: Batch) -> dict[str, float]:
    return Week(policy, batch, seed).run(logins(seed))


def _pools(policy: str) -> tuple[_Pool, _Pool]:
    """Return one for those who drop in, and one for classes. The first has no timetable."""
    spec = PoolSpec("open", "", "", "", "", SLOTS, spares=3, lead_minutes=5)
    if policy == "reactive":
        return (_Pool(dataclasses.replace(spec, spares=REACTIVE_SPARES)),) * 2
    lines = [f"mon-fri {h}:00-{h + 1}:30 seats={CLASS_SEATS}" for h in CLASS_HOURS]
    return _Pool(spec), _Pool(dataclasses.replace(spec, name="class", spares=0, timetable=lines))


class Week(BatchCloud):
    """The cloud and its users. It reports them as claims, and does what the plan says."""

    desktop_footprint = FOOTPRINT

    def __init__(self, policy: str, batch: Batch, seed: int) -> None:
        super().__init__(batch, random.Random(seed))
        self._policy = policy
        self._open, self._classes = _pools(policy)
        self._pools = {pool.spec.name: pool for pool in (self._open, self._classes)}
        self._waits: list[float] = []
        # The host and the card of each desktop, until it is deleted.
        self.places: dict[str, tuple[str, str]] = {}
        self.has_jobs = policy != "none"
        # The pools have been open for a week, with other users, and remember their logins.
        self._open.logins += (
            each.at - 7 * 86400 for each in logins(seed + 1_000_003) if not each.in_class
        )

    def run(self, arrivals: list[Login]) -> dict[str, float]:
        for login in arrivals:
            self.at(login.at, functools.partial(self._log_in, login))
        busy_s = 0
        for second in range(0, WEEK_S, _PASS_S):
            # A pass that can learn nothing new is left out, but for one a minute.
            if self.advance(MONDAY + second) or second % 60 == 0:
                self._pass()
            busy_s += _PASS_S * (self.working + sum(len(p.in_use) for p in self._pools.values()))
        still = [self.now - job.since for job in self.jobs.values() if job.state is State.PARKED]
        return {
            "useful_pct": 100 * (busy_s - self.lost_s) / (SLOTS * WEEK_S),
            "instant_login_pct": 100 * self._waits.count(0) / len(arrivals),
            "parks": self.parks,
            "logins": len(arrivals),
            "longest_login_wait_s": max(self._waits),
            "longest_parked_hours": max([self.longest_parked_s, *still]) / HOUR_S,
            "lost_work_pct": 100 * self.lost_s / (SLOTS * WEEK_S),
        }

    def inventory(self) -> Inventory:
        return Inventory(self.free, {FOOTPRINT.kind: SLOTS}, self.durations)

    def movable(self, pools: Sequence[PoolFacts]) -> Iterable[Claim]:
        return ()

    def carry_out(self, decided: Plan) -> None:
        for action in decided.actions:
            if action.claim.rank is Rank.HARVEST:
                self.act(action)
            else:
                self._act_on_pool(self._pools[action.claim.owner], action)

    def _pass(self) -> None:
        if self.has_jobs:
            self.submit()
        inventory = self.inventory()
        pools = [self._facts(pool, inventory.durations) for pool in self._pools.values()]
        claims = [*self.jobs.values(), *desktops.claims(pools, inventory, SETTINGS, self.now)]
        self.carry_out(plan(inventory, [*claims, *self.movable(pools)], SETTINGS, self.now))

    def _facts(self, pool: _Pool, durations: MeasuredDurations) -> PoolFacts:
        spec, ready, booting = pool.spec, Readiness(), len(pool.booting)
        wanted = timetable.of(tuple(spec.timetable), timezone.utc, spec.spares)
        if self._policy == "default":
            past = _between(pool.logins), _between(pool.logouts)
            ready = lookahead.readiness(wanted, *past, durations, SETTINGS, self.now)
        spares = [*pool.ready.values(), *pool.booting.values()]
        return PoolFacts(
            spec=spec,
            footprint=self.desktop_footprint,
            boot_s=durations.boot_s,
            wanted=functools.partial(lookahead.demand, spec, wanted, ready, self.now),
            in_use=len(pool.in_use),
            spares=spares,
            queue=[QueuedUser(login.at) for login in pool.queue],
            may_start=spec.maximum - len(pool.in_use) - len(spares) - len(pool.leaving),
            may_boot=pool_rules.boots_allowed(durations.parallel_boots, booting, booting, False),
            moving=list(pool.leaving.values()),
            unlent=ready.unlent,
        )

    def _log_in(self, login: Login) -> None:
        pool = self._classes if login.in_class else self._open
        pool.logins.append(login.at)
        if pool.ready:
            self._seat(pool, login, 0)
        else:
            pool.queue.append(login)

    def _seat(self, pool: _Pool, login: Login, waited_s: float) -> None:
        server = pool.ready.pop(next(iter(pool.ready)))  # The broker hands out the oldest.
        pool.in_use.append(server.id)
        self._waits.append(waited_s)

        def log_out() -> None:
            pool.in_use.remove(server.id)
            pool.logouts.append(self.now)
            self._delete(pool, server)

        self.at((login.at if login.in_class else self.now) + login.stay_s, log_out)

    def _act_on_pool(self, pool: _Pool, action: Action) -> None:
        if action.verb is Verb.DELETE:
            spares = pool.ready if action.claim.id in pool.ready else pool.booting
            self._delete(pool, spares.pop(action.claim.id))
        for planned in Counter(action.hosts).elements():
            host, card = self.occupy(action.claim.footprint, str(planned))
            server = PoolServer(str(next(self.numbers)), State.RUNNING, host)
            self.places[server.id] = host, card
            pool.booting[server.id] = server
            self.at(self.now + BOOT_S, functools.partial(self._booted, pool, server))

    def _booted(self, pool: _Pool, server: PoolServer) -> None:
        if pool.booting.pop(server.id, None):
            self.measure("boot_s", BOOT_S)
            pool.ready[server.id] = server
            if pool.queue:
                login = pool.queue.popleft()
                self._seat(pool, login, max(self.now - login.at, 1))

    def _delete(self, pool: _Pool, server: PoolServer) -> None:
        host, card = self.places.pop(server.id)

        def deleted() -> None:
            del pool.leaving[server.id]
            self.release(host, card)

        pool.leaving[server.id] = PoolServer(server.id, State.LEAVING, host)
        self.at(self.now + DELETE_S, deleted)
