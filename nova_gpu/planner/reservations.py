"""Where each reservation has its places, whether one more can be kept, and what each claims.

A server without an end never gives its GPU back. So a place is kept from such servers from the
moment that it is accepted, and only harvest servers and other reservations can use it meanwhile.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Callable, Collection, Iterator, Mapping, NamedTuple, Sequence, Tuple

from nova_gpu.planner.calendar import Calendar
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, Reason
from nova_gpu.planner.inventory import Amounts, ChangeableCard, Footprint, MeasuredDurations

# For a time, how many more desktops of each sort the timetables want at once until then.
Timetables = Callable[[float], Sequence[Tuple[Footprint, int]]]


@dataclass(frozen=True)
class ReservationSettings:
    turnaround_s: float = 1800
    lend_after_s: float = 1800


@dataclass(frozen=True)
class Stock:
    """By host and class: what is `free` and in service, and what is `lent` to harvest servers.

    All slots of the `changeable` cards are among those.
    """

    free: Mapping[str, Amounts]
    lent: Mapping[str, Amounts] = field(default_factory=dict)
    changeable: Sequence[ChangeableCard] = ()


@dataclass(frozen=True)
class Booking:
    """A reservation as the planner sees it. Its `places` and its `servers` are counted by host.

    `key` stands for its project's boots of its flavor. Those of its places that have no server
    have been ready for one since `unused_since`.
    """

    id: str
    key: int
    footprint: Footprint
    count: int
    start: float
    end: float
    places: Mapping[str, int] = field(default_factory=dict)
    servers: Mapping[str, int] = field(default_factory=dict)
    unused_since: float = 0

    @functools.cached_property
    def unused(self) -> Counter[str]:
        return Counter(self.places) - Counter(self.servers)

    @property
    def lacking(self) -> int:
        return max(self.count - sum(self.places.values()), 0)

    def is_lent(self, settings: ReservationSettings, now: float) -> bool:
        return now - max(self.unused_since, self.start) >= settings.lend_after_s


class Near(NamedTuple):
    """`ready` counts, by host, its unused places that are free now."""

    booking: Booking
    ready: Counter[str]
    is_due: bool


class Bookings:
    """The reservations in one calendar, the oldest first.

    Each keeps its places where they still fit, and else gets others if there are any. Those that
    are `unmoved` keep theirs regardless.
    """

    def __init__(
        self,
        stock: Stock,
        bookings: Sequence[Booking],
        settings: ReservationSettings,
        now: float,
        unmoved: Collection[str] = (),
    ) -> None:
        self.stock, self.settings, self.now = stock, settings, now
        # What the reservations' servers have. One that outstays its turnaround is not counted on.
        self.in_use: dict[str, Counter[str]] = {}
        room = {host: Counter(free) for host, free in stock.free.items()}
        self.calendar = Calendar(room, stock.changeable)
        for booking in (each for each in bookings if self._until(each) > now):
            for host in booking.servers.keys() & room.keys():
                count = booking.servers[host]
                taken = booking.footprint.amounts(host, count)
                self.in_use.setdefault(host, Counter()).update(taken)
                self.calendar.add(host, booking.footprint, count, now, self._until(booking), True)
        for host, own in room.items():
            for more in (stock.lent.get(host, {}), self.in_use.get(host, {})):
                own.update({name: amount for name, amount in more.items() if name in own})
        # Nearly always all of them still fit, which one look at each host shows.
        trial = self.calendar.copy()
        kept = [self._keep(trial, each, regardless=True) for each in bookings]
        if all(min(trial.left(host, now).values(), default=0) >= 0 for host in trial.uses):
            self.calendar = trial
        else:
            kept = [self._keep(self.calendar, each, each.id in unmoved) for each in bookings]
        self.all = [self._fill(self.calendar, each) for each in kept]

    def firm(self) -> dict[str, Amounts]:
        """Return, for each host with a reservation, what servers without an end may have."""
        return {host: self.calendar.left(host, self.now) for host in self.calendar.uses}

    def admit(self, booking: Booking, timetables: Timetables) -> Booking | None:
        """Return it with its places, if it can be kept.

        To change one, leave it among the others with its servers and a count of 0.
        """
        calendar, until = self._beside(timetables, booking.end), self._until(booking)
        before = next((each for each in self.all if each.id == booking.id), None)
        if before is not None and (since := self._until(before)) < until:
            for host, count in booking.servers.items():
                if calendar.fits(booking.footprint, host, since, until) < count:
                    return None
                calendar.add(host, booking.footprint, count, since, until)
        placed = self._fill(calendar, self._keep(calendar, booking))
        return None if placed.lacking else placed

    def earliest(self, booking: Booking, timetables: Timetables, latest: float) -> float | None:
        """Return the first later start at which one as large and as long could be kept."""
        length_s = booking.end - booking.start
        for start in self.calendar.ends(booking.footprint.cards):
            if booking.start < start <= latest:
                later = dataclasses.replace(booking, start=start, end=start + length_s)
                if self.admit(later, timetables):
                    return start
        return None

    def bookable(
        self, footprint: Footprint, starts: Sequence[float], length_s: float, timetables: Timetables
    ) -> list[int]:
        """Return how many could be reserved for so long from each start."""
        hosts = footprint.bookable
        known: dict[object, tuple[Calendar, list[str], int]] = {}
        counts = []
        for start in starts:
            key = tuple(timetables(start + length_s))
            if key not in known:
                calendar = self._beside(timetables, start + length_s)
                while calendar.change_for(footprint, start):
                    pass
                booked = [host for host in hosts if host in self.calendar.uses]
                others = (host for host in hosts if host not in self.calendar.uses)
                steady = sum(calendar.fits(footprint, host, self.now) for host in others)
                known[key] = calendar, booked, steady
            calendar, booked, steady = known[key]
            until = start + length_s + self.settings.turnaround_s
            counts.append(steady + sum(calendar.fits(footprint, h, start, until) for h in booked))
        return counts

    def near(self, durations: MeasuredDurations, settings: PlanSettings) -> list[Near]:
        """Return those that have begun or soon will, and share what is free between them.

        One that is lent, or has just been recalled, gets nothing that was freed for another.
        """
        # A park's time is a mean, and the slowest must be over too.
        lead_s = max(self.settings.turnaround_s, 2 * settings.reclaim_s(durations))
        now, free, found = self.now, Calendar(self.stock.free), []

        def precedence(booking: Booking) -> tuple[bool, float]:
            return booking.is_lent(self.settings, now), max(
                booking.start - lead_s, booking.unused_since
            )

        for booking in sorted(self.all, key=precedence):
            if booking.start - lead_s - settings.min_run_s <= now < booking.end:
                ready: Counter[str] = Counter()
                for host, count in booking.unused.items():
                    ready[host] = min(count, free.fits(booking.footprint, host, now))
                    free.add(host, booking.footprint, ready[host], now, math.inf)
                # Room for several slots cannot be held bit by bit, so it is made sooner.
                is_due = booking.start - lead_s <= now or booking.footprint.slots > 1
                found.append(Near(booking, ready, is_due))
        return found

    def claims(self, near: Sequence[Near]) -> Iterator[Claim]:
        """Yield a claim for the unused places that harvest servers must leave, or not be given."""
        now, reason = self.now, Reason("reservation", "its slot is reserved")
        for place, (booking, _, is_due) in enumerate(near):
            for host, count in (
                () if booking.is_lent(self.settings, now) else booking.unused.items()
            ):
                yield Claim(
                    f"{booking.id} on {host}",
                    booking.id,
                    booking.footprint.only(host),
                    Rank.RESERVATION,
                    reason,
                    count=count,
                    since=place,
                    start=now if is_due else booking.start,
                    at_once=0,
                )

    def _until(self, booking: Booking) -> float:
        return booking.end + self.settings.turnaround_s

    def _beside(self, timetables: Timetables, until: float) -> Calendar:
        """Return the calendar with the desktops that will be wanted. They have no end."""
        calendar = self.calendar.copy()
        for footprint, count in timetables(until):
            # What today's reservations leave no room for, it needs as soon as they have ended.
            for start in (self.now, *calendar.ends(footprint.cards)):
                room = Counter({h: calendar.fits(footprint, h, start) for h in footprint.cards})
                for host, most in room.most_common():
                    calendar.add(host, footprint, min(most, count), start, math.inf)
                    count -= min(most, count)
                while count and (changed := calendar.change_for(footprint, start)):
                    most = min(calendar.fits(footprint, changed, start), count)
                    calendar.add(changed, footprint, most, start, math.inf)
                    count -= most
                if not count:
                    break
        return calendar

    def _keep(self, calendar: Calendar, booking: Booking, regardless: bool = False) -> Booking:
        places, footprint, until = dict(booking.servers), booking.footprint, self._until(booking)
        for host, count in booking.unused.items() if self.now < booking.end else ():
            if not (regardless and host in calendar.room and footprint.cards.get(host)):
                count = min(
                    count, calendar.fits(footprint, host, max(booking.start, self.now), until)
                )
            if (count := min(count, booking.count - sum(places.values()))) > 0:
                calendar.add(host, footprint, count, booking.start, until)
                places[host] = places.get(host, 0) + count
        return booking if places == booking.places else dataclasses.replace(booking, places=places)

    def _fill(self, calendar: Calendar, booking: Booking) -> Booking:
        """Use first the room that is kept anyway, and then the hosts with the least to spare.

        Cards change their shape for what is still lacking.
        """
        if not booking.lacking or self.now >= booking.end:
            return booking
        footprint, places, lacking = booking.footprint, Counter(booking.places), booking.lacking
        when = max(booking.start, self.now), self._until(booking)
        fits = {h: n for h in footprint.bookable if (n := calendar.fits(footprint, h, *when))}
        firm = {host: calendar.fits(footprint, host, self.now) for host in fits}
        hosts = sorted(fits, key=lambda host: (host not in calendar.uses, firm[host], host))
        for shares in ({host: fits[host] - firm[host] for host in hosts}, firm):
            for host in hosts:
                count = min(shares[host], lacking)
                calendar.add(host, footprint, count, booking.start, when[1])
                places[host] += count
                lacking -= count
        while lacking and (changed := calendar.change_for(footprint, *when)):
            count = min(calendar.fits(footprint, changed, *when), lacking)
            calendar.add(changed, footprint, count, booking.start, when[1])
            places[changed] += count
            lacking -= count
        return dataclasses.replace(booking, places=dict(+places))


def unused_since(
    booking: Booking, used_before: int, ready: int, settings: ReservationSettings, now: float
) -> float:
    """The wait for the owner begins once all is ready, and anew when a server comes or goes."""
    is_unready = ready < sum(booking.unused.values())
    has_changed = sum(booking.servers.values()) != used_before
    is_waiting = is_unready and booking.start <= now and not booking.is_lent(settings, now)
    return now if has_changed or is_waiting else booking.unused_since
