"""Whether the cloud can seat a pool's classes, beside other pools' and the reservations."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections import Counter
from typing import Sequence

import zoneinfo

from nova_gpu.broker.classes import repeats
from nova_gpu.broker.classes.repeats import Occurrence
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import NOT_IN_USE, PoolState
from nova_gpu.broker.reservations.reading import Reading
from nova_gpu.errors import ApiError
from nova_gpu.planner import timetable
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.pool_spec import PoolSpec
from nova_gpu.planner.reservations import Booking, Bookings, ReservationSettings, Stock

# Nothing makes a desktop leave when its class ends, so a place reserved for later is not for it.
_FOR_GOOD_S = 3660 * 86400


class Seating:
    """The room for the pool `own`, which is one of the `pools` and has its bookings so far."""

    def __init__(
        self,
        reading: Reading,
        reservations: Sequence[Booking],
        settings: ReservationSettings,
        pools: Sequence[PoolState],
        own: PoolSpec,
    ) -> None:
        self._inputs, self._own = reading.inputs, own
        self._zone = zoneinfo.ZoneInfo(own.time_zone)
        # Unlike a reservation, a desktop can use a host where only some like cards suit it.
        self._footprint = dataclasses.replace(self._footprint_of(own), choosy=frozenset())
        cards, slots_of = self._footprint.cards, self._inputs.cloud.slots_of
        suitable = sum(slots_of(host, key).total for host in cards for key in cards[host])
        self._most = suitable // self._footprint.slots if self._footprint.slots else own.maximum
        self._others = [
            state
            for state in pools
            if state.spec.name != own.name and self._shares_hosts(self._footprint_of(state.spec))
        ]
        self._staying = [sorted(_staying_until(state)) for state in self._others]
        self._timetables = [
            sizing.timetable_of(state.spec) if sizing.wants_spares(state) else None
            for state in self._others
        ]
        stock, now = _with_desktops(reading, pools), self._inputs.now
        self._reserved = Bookings(stock, reservations, settings, now)
        self._unreserved = Bookings(stock, (), settings, now)
        self._ends = sorted(each.end + settings.turnaround_s for each in reservations)
        self._known: dict[object, int] = {}

    def check(self, spec: PoolSpec, classes: Sequence[Occurrence]) -> None:
        """Refuse the first class that cannot be seated. `spec` has all the pool's new bookings."""
        before, after = sizing.timetable_of(self._own), sizing.timetable_of(spec)
        lead_s, now = spec.lead_minutes * 60, self._inputs.now
        first = min((each.start - lead_s for each in classes), default=now)
        changes = self._changes(spec, first, max((each.end for each in classes), default=now))
        for each in sorted(classes):
            since = max(each.start - lead_s, now)
            during = slice(bisect.bisect(changes, since), bisect.bisect_left(changes, each.end))
            for at in (since, *changes[during]):
                seats = after(at, lead_s).seats
                if seats <= before(at, lead_s).seats:
                    continue
                if seats > spec.maximum:
                    why = f"the pool's maximum is {spec.maximum}"
                    raise self._refusal(each, seats, why, "ask an operator to raise it")
                others = self._wanted_by_others(at)
                if seats > (room := self._room(at, others)):
                    why = f"the cloud has room for {room}{self._causes(at, others, room)}"
                    raise self._refusal(each, seats, why, "choose another time")

    def _changes(self, own: PoolSpec, since: float, until: float) -> list[float]:
        """Return the times at which any pool may begin to want more."""
        found: set[float] = set()
        for spec in (own, *(state.spec for state in self._others)):
            zone, lead_s = zoneinfo.ZoneInfo(spec.time_zone), spec.lead_minutes * 60
            edges = timetable.edges(spec.timetable, zone, spec.booked, since, until + lead_s)
            found.update(at - early for at in edges for early in (0, lead_s))
        return sorted(found)

    def _wanted_by_others(self, at: float) -> list[tuple[PoolSpec, int]]:
        """Their spares count too, since no pool takes another's."""
        found = []
        for state, staying, wanted in zip(self._others, self._staying, self._timetables):
            spec, count = state.spec, len(staying) - bisect.bisect(staying, at)
            if wanted:
                spares = wanted(at, spec.lead_minutes * 60).spares_beside(count)
                count = max(min(count + spares, spec.maximum), count)
            if count:
                found.append((spec, count))
        return found

    def _room(self, at: float, others: Sequence[tuple[PoolSpec, int]]) -> int:
        key = sum(end <= at for end in self._ends), *((spec.name, n) for spec, n in others)
        if key not in self._known:
            self._known[key] = self._fits(self._reserved, at, others)
        return self._known[key]

    def _fits(self, bookings: Bookings, at: float, others: Sequence[tuple[PoolSpec, int]]) -> int:
        wanted = [(self._footprint_of(spec), count) for spec, count in others]
        (count,) = bookings.bookable(self._footprint, [at], _FOR_GOOD_S, lambda _: wanted)
        return min(count, self._most)

    def _causes(self, at: float, others: Sequence[tuple[PoolSpec, int]], room: int) -> str:
        fits = functools.partial(self._fits, at=at)
        causes = []
        if (lost := fits(self._reserved, others=()) - room) > 0:
            causes.append(f"other pools' classes and desktops take the room of {lost}")
        if (lost := fits(self._unreserved, others=()) - fits(self._reserved, others=())) > 0:
            causes.append(f"reservations keep the room of {lost}")
        return f" ({', and '.join(causes)})" if causes else " on the cards that are free to pools"

    def _refusal(self, each: Occurrence, seats: int, why: str, advice: str) -> ApiError:
        beside = ", with the pool's other classes" if seats > each.seats else ""
        what = f"{each.title!r} on {repeats.local(each.start, self._zone)} cannot be seated"
        message = f"{what}: it needs {seats} desktops{beside}, and {why}"
        return ApiError(409, "no-room", f"{message}; book fewer seats, or {advice}")

    def _footprint_of(self, spec: PoolSpec) -> Footprint:
        return self._inputs.footprint(spec.flavor, bool(spec.boot_volume_gb))

    def _shares_hosts(self, other: Footprint) -> bool:
        return any(cards and other.cards.get(host) for host, cards in self._footprint.cards.items())


def _staying_until(state: PoolState) -> list[float]:
    """Return when each desktop in use will sleep, if its user left now."""
    spec, found = state.spec, []
    idle_s = 60 * spec.idle_minutes or _FOR_GOOD_S
    for lease in state.leases:
        if lease.server is not None and lease.server.stage not in NOT_IN_USE:
            found.append(min(state.now + idle_s, lease.ends_at or float("inf")))
    return [max(until, state.now + 60 * spec.warning_minutes) for until in found]


def _with_desktops(reading: Reading, pools: Sequence[PoolState]) -> Stock:
    """Return the stock with what the pools have now, which comes back as lent slots do."""
    inputs = reading.inputs
    lent = {host: Counter(amounts) for host, amounts in reading.stock.lent.items()}
    for row in (row for state in pools for row in state.servers):
        server = reading.servers.get(row.nova_id or "")
        host = inputs.host_of(server)
        if server and host and server.id not in reading.sick and (needs := inputs.needs_of(server)):
            footprint = inputs.cloud.footprint(needs)
            if footprint.cards.get(host):
                lent.setdefault(host, Counter()).update(footprint.amounts(host))
    return dataclasses.replace(reading.stock, lent=lent)
