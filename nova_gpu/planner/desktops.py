"""The claims of a pool: its queued users, its spares, and the spares that it is going to want."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

from nova_gpu.planner import pool_rules
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, Reason, State, Yields
from nova_gpu.planner.inventory import Footprint, Inventory
from nova_gpu.planner.pool_rules import PoolCounts
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.timetable import DesktopsWanted


class PoolServer(NamedTuple):
    id: str
    state: State
    host: str | None = None


class QueuedUser(NamedTuple):
    """One who waits for a spare, or for their `own` shelved server, which may wake from `start`."""

    since: float
    own: str | None = None
    start: float = 0


@dataclass(frozen=True)
class PoolFacts:
    """A pool as the planner sees it.

    `wanted` gives the most that it will want within so many seconds, or is None if it boots
    nothing. The most finished `spares` come first, and the servers that are `moving` are being
    woken or deleted. It can start `may_start` more within its maximum, and `may_boot` of them can
    be new. After boots have failed it boots nothing until `retry_at`.
    """

    spec: PoolSpec
    footprint: Footprint
    boot_s: float
    wanted: Callable[[float], DesktopsWanted] | None
    in_use: int
    spares: Sequence[PoolServer]
    queue: Sequence[QueuedUser]
    may_start: int
    may_boot: int
    moving: Sequence[PoolServer] = ()
    retry_at: float | None = None
    unlent: int = 0

    def spares_wanted(self, ahead_s: float) -> int:
        if self.wanted is None:
            return 0
        waking = sum(user.own is not None for user in self.queue)
        counts = PoolCounts(self.in_use, len(self.spares), len(self.queue) - waking, waking)
        return pool_rules.spares_wanted(self.spec, self.wanted(ahead_s), counts)

    def claim(self, name: str, rank: Rank, **facts: Any) -> Claim:
        return Claim(name, self.spec.name, self.footprint, rank, **facts)


def claims(
    pools: Iterable[PoolFacts], inventory: Inventory, settings: PlanSettings, now: float
) -> Iterator[Claim]:
    """Yield the pools' claims, and the reserve of each kind of slot that they use.

    A claim for a server that exists has that server's ID. The others are for new spares.
    """
    footprints = {}
    unlent: Counter[str] = Counter()
    reclaim_s = settings.reclaim_s(inventory.durations)
    # Of spares that are wanted alike, a class's come first, since its users are sure to come.
    for pool in sorted(pools, key=lambda pool: not (pool.wanted and pool.wanted(reclaim_s).seats)):
        footprints[pool.footprint.kind] = pool.footprint
        unlent[pool.footprint.kind] += pool.unlent
        wanted = pool.spares_wanted(0)
        yield from _of_servers(pool, wanted, now)
        yield from _Wishes(pool, now).all(wanted, reclaim_s, settings)
    for kind, footprint in footprints.items():
        count = max(int(inventory.slots.get(kind, 0) * settings.reserve_pct / 100), unlent[kind])
        yield Claim(f"reserve of {kind}", "", footprint, Rank.RESERVE, count=count)


def _of_servers(pool: PoolFacts, wanted: int, now: float) -> Iterator[Claim]:
    """A spare that a queued user is going to get ranks as that user does."""

    def claim(server: PoolServer, rank: Rank, **facts: Any) -> Claim:
        takes = pool.footprint.on(server.host) if server.host else {}
        return pool.claim(
            server.id, rank, state=server.state, host=server.host, takes=takes, **facts
        )

    users = (user for user in pool.queue if user.own is None)
    reason = Reason("surplus", f"only {wanted} spare(s) are wanted")
    for number, spare in enumerate(pool.spares):
        user, end = next(users, None), math.inf if number < wanted else now
        rank, since = (Rank.USER, user.since) if user else (Rank.SPARE, 0)
        yield claim(spare, rank, reason=reason, since=since, end=end, yields=Yields.BY_DELETION)
    for server in pool.moving:
        yield claim(server, Rank.USER)


class _Wishes:
    """Shares what a pool may start at once between its wishes, in the order of its queue."""

    def __init__(self, pool: PoolFacts, now: float) -> None:
        self._pool, self._now = pool, now
        self._may_start, self._may_boot = max(pool.may_start, 0), max(pool.may_boot, 0)
        self._numbers = itertools.count()
        # At its maximum it can start only as many as are leaving, and must keep no other slot.
        self._below_maximum = pool.may_start + sum(s.state is State.LEAVING for s in pool.moving)

    def all(self, wanted: int, reclaim_s: float, settings: PlanSettings) -> Iterator[Claim]:
        pool, name = self._pool, self._pool.spec.name
        lacking = max(wanted - len(pool.spares), 0)
        self._below_maximum += max(len(pool.spares) - wanted, 0)
        if pool.retry_at is not None:
            lacking = min(lacking, 1)  # One boot shows whether the trouble is over.
        served = len(pool.spares)
        may_wake = pool.spec.maximum - pool.in_use - min(served, wanted)
        waiting = Reason("waiting-user", f"a user is waiting for a desktop of {name}")
        for own, group in itertools.groupby(pool.queue, lambda user: user.own):
            users = list(group)
            if own is None:
                unserved, served = users[served:], max(served - len(users), 0)
                count = min(len(unserved), lacking)
                lacking -= count
                yield from self._boots(count, Rank.USER, waiting, unserved[0].since if count else 0)
            elif may_wake > 0 and (users[0].start == math.inf or self._allowed(1)):
                may_wake -= 1
                yield self._wake(own, users[0])
        spare = Reason("spares", f"{name} needs the slot for a spare")
        yield from self._boots(lacking, Rank.SPARE, spare)
        # A server that is started now must have had its least run by the time it is parked again.
        counted, lend_s = max(wanted, len(pool.spares)), pool.boot_s + settings.min_run_s
        for ahead_s in (reclaim_s, reclaim_s + lend_s) if pool.retry_at is None else ():
            more = max(pool.spares_wanted(ahead_s) - counted, 0)
            counted += more
            yield from self._boots(more, Rank.SPARE, spare, start=self._now + ahead_s)

    def _allowed(self, count: int) -> int:
        count = max(min(count, self._below_maximum), 0)
        self._below_maximum -= count
        return count

    def _wake(self, own: str, user: QueuedUser) -> Claim:
        at_once = min(self._may_start, user.start <= self._now)
        self._may_start -= at_once
        reason = Reason(
            "waiting-user", f"a user's own desktop of {self._pool.spec.name} needs a GPU"
        )
        facts = {"since": user.since, "start": user.start, "at_once": at_once}
        return self._pool.claim(own, Rank.USER, reason=reason, **facts)

    def _boots(
        self, count: int, rank: Rank, reason: Reason, since: float = 0, start: float = 0
    ) -> Iterator[Claim]:
        if count := self._allowed(count):
            start = max(start, self._pool.retry_at or 0)
            at_once = min(count, self._may_start, self._may_boot) if start <= self._now else 0
            self._may_start -= at_once
            self._may_boot -= at_once
            name = f"{self._pool.spec.name} {next(self._numbers)}"
            yield self._pool.claim(
                name, rank, reason=reason, count=count, since=since, start=start, at_once=at_once
            )
