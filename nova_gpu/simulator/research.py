"""A synthetic week of reservations, a waiting line and batch work. The broker's planner decides."""

from __future__ import annotations

import dataclasses
import functools
import math
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Iterator

from nova_gpu.planner import limits, line, reservations
from nova_gpu.planner.claims import Action, Claim, Rank, State, Verb
from nova_gpu.planner.inventory import Inventory
from nova_gpu.planner.line import Entry
from nova_gpu.planner.plan import plan
from nova_gpu.planner.reservations import Booking, Bookings, ReservationSettings, Stock
from nova_gpu.simulator.batch import (
    BOOT_S,
    FOOTPRINT,
    HOUR_S,
    MONDAY,
    PARK_S,
    SETTINGS,
    SLOTS,
    SLOTS_A_HOST,
    WEEK_S,
    Batch,
    BatchCloud,
)

POLICIES = ("default", "whole-host-leases")

# The parts of the cloud that reservations and the waiting line ask for.
RESERVED_LOAD, QUEUED_LOAD = 0.6, 0.2
USED_PART = 2 / 3
QUEUED_SIZES, QUEUED_MEAN_S = (1, 1, 1, 1, 1, 1, 2, 2, 4, 8), 6 * HOUR_S
# The longest reservation must have begun before the week that is measured.
_WARM_UP_S = 48 * HOUR_S
_AHEAD_S = 72 * HOUR_S
_PASS_S, _QUIET_PASS_S = 60, 300
_NOTICE_S = HOUR_S
_PROJECTS = ("p", "q", "r", "s", "t")
_OF_SIZE = {size: dataclasses.replace(FOOTPRINT, slots=size) for size in range(1, SLOTS_A_HOST + 1)}


@dataclass
class _Reservation:
    """Its owner works on all its cards from `work_at`, until `done_at`."""

    booking: Booking
    cards: int
    work_at: float
    done_at: float
    disk_gb: float
    servers: dict[str, Claim] = field(default_factory=dict)
    has_begun: bool = False
    has_booted: bool = False

    def as_stored(self) -> Booking:
        if len(self.servers) == sum(self.booking.servers.values()):
            return self.booking
        hosts = Counter(str(server.host) for server in self.servers.values())
        return dataclasses.replace(self.booking, servers=hosts)


def run(policy: str, seed: int, batch: Batch, length_s: int = WEEK_S) -> dict[str, float]:
    return _Week(policy, seed, batch, length_s).run()


def _arrivals(dice: random.Random, rate: float, since: float, until: float) -> Iterator[float]:
    while (since := since + dice.expovariate(rate)) < until:
        yield since


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1] if values else 0


class _Week:
    def __init__(self, policy: str, seed: int, batch: Batch, length_s: int) -> None:
        self._leases_hosts = policy == "whole-host-leases"
        lend_after_s = math.inf if self._leases_hosts else ReservationSettings.lend_after_s
        self._settings = ReservationSettings(lend_after_s=lend_after_s)
        self._batch, self._dice, self._end = batch, random.Random(seed), MONDAY + length_s
        self._cloud = BatchCloud(batch, random.Random(seed), MONDAY - _WARM_UP_S)
        self._accepted: dict[str, _Reservation] = {}
        self._line: dict[str, tuple[Entry, float]] = {}
        self._recent_hours = dict.fromkeys(_PROJECTS, 0.0)
        self._counts: Counter[str] = Counter()
        self._waits: list[float] = []
        self._recall_waits: list[float] = []
        self._working = 0

    def run(self) -> dict[str, float]:
        cloud, busy_s, lost_before_s = self._cloud, 0, 0.0
        self._foresee()
        for now in range(int(cloud.now), int(self._end), _PASS_S):
            if cloud.advance(now) or now % _QUIET_PASS_S == 0:
                self._pass()
            if now < MONDAY:
                lost_before_s, cloud.parks = cloud.lost_s, 0
            else:
                busy_s += _PASS_S * (cloud.working + self._working)
        lost_s, all_s, counts = (
            cloud.lost_s - lost_before_s,
            SLOTS * (self._end - MONDAY),
            self._counts,
        )
        still = [self._end - entry.since for entry, _ in self._line.values()]
        return {
            "useful_pct": 100 * (busy_s - lost_s) / all_s,
            "reservations_accepted_pct": 100 * counts["accepted"] / counts["asked"],
            "reservations_on_time_pct": 100 * counts["on time"] / counts["begun"],
            "wait_p95_s": _p95(self._waits + still),
            "recall_wait_p95_s": _p95(self._recall_waits),
            "lost_work_pct": 100 * lost_s / all_s,
            "parks": cloud.parks,
        }

    def _foresee(self) -> None:
        cloud, dice = self._cloud, self._dice
        rate = RESERVED_LOAD * SLOTS / (4.5 * 26 * HOUR_S)
        for at in _arrivals(dice, rate, cloud.now + HOUR_S, self._end + _AHEAD_S):
            start, length_s = at - at % _QUIET_PASS_S, dice.randint(4, 48) * HOUR_S
            cards, key = dice.randint(1, SLOTS_A_HOST), f"reservation {next(cloud.numbers)}"
            size, count = (SLOTS_A_HOST, 1) if self._leases_hosts else (1, cards)
            booking = Booking(key, 0, _OF_SIZE[size], count, start, start + length_s)
            # A third of the owners begin at once, and a third work until the end.
            work_at = start + dice.choice((0, dice.random(), 1)) * (1 - USED_PART) * length_s
            times = round(work_at), round(work_at + USED_PART * length_s)
            asked = _Reservation(booking, cards, *times, self._batch.disk_gb * dice.uniform(0.1, 1))
            cloud.at(
                start - dice.uniform(HOUR_S, _AHEAD_S), functools.partial(self._reserve, asked)
            )
        rate = QUEUED_LOAD * SLOTS * len(QUEUED_SIZES) / (sum(QUEUED_SIZES) * QUEUED_MEAN_S)
        for at in _arrivals(dice, rate, cloud.now, self._end):
            footprint, key = _OF_SIZE[dice.choice(QUEUED_SIZES)], f"turn {next(cloud.numbers)}"
            waiting = (
                Entry(key, dice.choice(_PROJECTS), footprint, at),
                dice.expovariate(1 / QUEUED_MEAN_S),
            )
            cloud.at(at, functools.partial(self._line.__setitem__, key, waiting))

    def _bookings(self) -> Bookings:
        cloud = self._cloud
        lent = Counter(job.host for job in cloud.jobs.values() if job.host)
        stock = Stock(cloud.free, {host: {"card": count} for host, count in lent.items()})
        stored = [each.as_stored() for each in self._accepted.values()]
        return Bookings(stock, stored, self._settings, cloud.now)

    def _reserve(self, asked: _Reservation) -> None:
        placed = self._bookings().admit(asked.booking, lambda _: ())
        if MONDAY <= asked.booking.start < self._end:
            self._counts.update(asked=1, accepted=placed is not None)
        if placed is not None:
            asked.booking, self._accepted[placed.id] = placed, asked
            self._cloud.at(asked.work_at, lambda: None)

    def _pass(self) -> None:
        cloud, now = self._cloud, self._cloud.now
        cloud.submit()
        bookings = self._bookings()
        near = bookings.near(cloud.durations, SETTINGS)
        ready = {each.booking.id: sum(each.ready.values()) for each in near}
        acted = [self._use(each, ready.get(each.id, 0)) for each in bookings.all]
        if any(acted):
            bookings = self._bookings()
            near = bookings.near(cloud.durations, SETTINGS)
        ordered = line.in_order([entry for entry, _ in self._line.values()], self._recent_hours)
        turns = line.turns(bookings.calendar.copy(), cloud.free, ordered, now)
        hosts = {turn.entry.id: turn.host for turn in turns}
        for key, (entry, run_s) in self._line.items():
            if entry.host != hosts.get(key):
                self._line[key] = dataclasses.replace(entry, host=hosts.get(key)), run_s
        claims = [
            *cloud.jobs.values(),
            *bookings.claims(near),
            *line.claims(turns),
            *(server for each in self._accepted.values() for server in each.servers.values()),
        ]
        inventory = Inventory(cloud.free, {}, cloud.durations, bookings.firm())
        for action in plan(inventory, claims, SETTINGS, now).actions:
            if action.claim.rank is Rank.HARVEST:
                cloud.act(action)
            elif action.claim.rank is Rank.WAITING:
                self._start_turn(action)
            else:
                self._end_server(action)

    def _use(self, booking: Booking, ready: int) -> bool:
        """Do what its owner and the broker's records do, and return whether the plan must know."""
        own = self._accepted[booking.id]
        now, used = self._cloud.now, sum(own.booking.servers.values())
        if now < booking.start:
            own.booking = booking
            return False
        since = reservations.unused_since(booking, used, ready, self._settings, now)
        if since != booking.unused_since:
            booking = dataclasses.replace(booking, unused_since=since)
        own.booking = booking
        is_ready = ready == booking.count
        if not own.has_begun:
            own.has_begun = True
            if now >= MONDAY:
                self._counts.update({"begun": 1, "on time": is_ready})
        if now >= booking.end and not own.servers:
            del self._accepted[booking.id]
        elif now < own.work_at or own.has_booted:
            return False
        elif is_ready:
            self._boot(own)
        else:
            own.booking = dataclasses.replace(booking, unused_since=now)  # It is recalled.
        return True

    def _boot(self, own: _Reservation) -> None:
        cloud, booking, own.has_booted = self._cloud, own.booking, True
        if cloud.now >= MONDAY and own.work_at > booking.start:
            self._recall_waits.append(cloud.now - own.work_at)
        end = limits.End(booking.end, limits.RESERVATION, _NOTICE_S)
        for number, host in enumerate(Counter(booking.places).elements()):
            cloud.free[host]["card"] -= booking.footprint.slots
            claim = limits.claim_of(
                f"{booking.id}/{number}", booking.footprint, State.RUNNING, end, None
            )
            own.servers[claim.id] = dataclasses.replace(claim, host=host)
        self._work(own.cards, own.done_at)
        if own.done_at < booking.end:
            for key in own.servers:
                cloud.at(own.done_at, functools.partial(self._remove, own, key))

    def _end_server(self, action: Action) -> None:
        server, cloud = action.claim, self._cloud
        own = self._accepted[server.id.partition("/")[0]]
        if action.verb is Verb.NOTICE:
            noticed = dataclasses.replace(
                server, state=State.NOTICED, notice_ends_at=own.booking.end
            )
            own.servers[server.id] = noticed
        elif action.verb is Verb.SHELVE:
            takes = server.footprint.on(str(server.host))
            own.servers[server.id] = dataclasses.replace(server, state=State.LEAVING, takes=takes)
            took_s = PARK_S + own.disk_gb * self._batch.park_s_per_gb
            cloud.at(cloud.now + took_s, functools.partial(self._remove, own, server.id))

    def _remove(self, own: _Reservation, key: str) -> None:
        if (server := own.servers.pop(key, None)) is not None:
            self._cloud.free[str(server.host)]["card"] += server.footprint.slots

    def _start_turn(self, action: Action) -> None:
        cloud, (entry, run_s) = self._cloud, self._line.pop(action.claim.id)
        free, slots = cloud.free[str(next(iter(action.hosts)))], entry.footprint.slots
        free["card"] -= slots
        self._recent_hours[entry.owner] += slots * run_s / HOUR_S
        if cloud.now >= MONDAY:
            self._waits.append(cloud.now - entry.since)

        def ended() -> None:
            free["card"] += slots

        self._work(slots, cloud.now + BOOT_S + run_s)
        cloud.at(cloud.now + BOOT_S + run_s, ended)

    def _work(self, cards: int, until: float) -> None:
        def count(more: int) -> None:
            self._working += more

        booted_at = self._cloud.now + BOOT_S
        self._cloud.at(booted_at, functools.partial(count, cards))
        self._cloud.at(max(until, booted_at), functools.partial(count, -cards))
