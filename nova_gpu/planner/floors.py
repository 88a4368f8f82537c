"""The floors by which the scheduler keeps reserved room from other boots.

They need no broker: a reservation's own hold from its start to its end. Only the exceptions that
rest on the broker's parking of harvest servers lapse without it.

The floor for everyone does not count on servers that are going to leave, because it must still be
right in the moment after they have. The planner's own boots do count on them.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Collection, Iterator, Mapping, Sequence

from nova_gpu.model.floors import EVERYONE, HARVEST, Floor
from nova_gpu.planner.calendar import Calendar
from nova_gpu.planner.inventory import Amounts, Footprint
from nova_gpu.planner.reservations import Booking, Bookings, Near

# Each floor is read with every snapshot, so a host has few.
_MOST_STEPS, _MOST_LATER_OWNERS = 4, 8
_RENEWAL_S = 450


def of_hosts(
    bookings: Bookings,
    near: Sequence[Near],
    with_line: Calendar,
    planned: Mapping[str, Collection[int]],
    arriving: Mapping[Footprint, int],
) -> dict[str, tuple[Floor, ...]]:
    """`planned` has, by host, the keys of the boots that the planner itself may start there.

    So many harvest servers are `arriving`, on whichever hosts Nova chooses.
    """
    on_host: dict[str, list[Booking]] = {}
    for booking in sorted(bookings.all, key=lambda each: each.start):
        for host in booking.places if booking.end > bookings.now else ():
            on_host.setdefault(host, []).append(booking)
    ready = {each.booking.id: each.ready for each in near}
    found, untaken = {}, (bookings.calendar.untaken(), with_line.untaken())
    for host in with_line.uses:
        lent = Counter(bookings.stock.lent.get(host, {}))
        for footprint in (each for each in arriving if each.cards.get(host)):
            lent.update(footprint.amounts(host, arriving[footprint]))
        here, keys = on_host.get(host, ()), planned.get(host, ())
        owners = _of_owners(bookings, ready, host, here, lent)
        found[host] = (*owners, *_of_others(bookings, *untaken, host, here, keys, lent))
    return {host: floors for host, floors in found.items() if floors}


def _less(peak: Counter[str], room: Amounts, *credits: Amounts) -> dict[str, int]:
    for credit in credits:
        peak = peak - Counter(credit)
    return {name: n for name, n in peak.items() if n > 0 and name in room}


def _of_owners(
    bookings: Bookings,
    ready: Mapping[str, Counter[str]],
    host: str,
    here: Sequence[Booking],
    lent: Amounts,
) -> Iterator[Floor]:
    """One that has begun has a floor only where a place is free for it."""
    now, calendar = bookings.now, bookings.calendar

    def places(booking: Booking) -> int:
        return (ready[booking.id] if booking.start <= now else booking.unused)[host]

    waiting = list(filter(places, here))
    later = [each for each in waiting if each.id not in ready][:_MOST_LATER_OWNERS]
    for booking in [each for each in waiting if each.id in ready] + later:
        at = max(booking.start, now)
        # The scheduler cannot tell whose boot took a slot, so owners who overlap share their room.
        theirs = [use.amounts for use in calendar.uses[host] if use.start <= at < use.end]
        amounts = _less(calendar.peak(host, at), calendar.room[host], lent, *theirs)
        alike = (each for each in here if each.key == booking.key and each.start <= at < each.end)
        most = sum(map(places, alike)) + calendar.fits(booking.footprint, host, now)
        yield Floor(booking.key, int(booking.start), math.ceil(booking.end), amounts, most)


def _of_others(
    bookings: Bookings,
    untaken: Calendar,
    with_line: Calendar,
    host: str,
    here: Sequence[Booking],
    planned: Collection[int],
    lent: Amounts,
) -> Iterator[Floor]:
    now, calendar, room = bookings.now, bookings.calendar, bookings.calendar.room[host]
    lapse = (math.ceil(now / _RENEWAL_S) + 1) * _RENEWAL_S
    steps: list[Floor] = []
    since = now
    for end in sorted({math.ceil(each.end) for each in here}):
        amounts = _less(untaken.peak(host, since), room)
        if steps and (steps[-1].amounts == amounts or len(steps) == _MOST_STEPS):
            amounts = dict(steps.pop().amounts)
        steps += [Floor(EVERYONE, 0, end, amounts)] if amounts else []
        since = end + bookings.settings.turnaround_s
    for_others = _less(with_line.peak(host, now), room)
    if not for_others:
        return
    for_planner = _less(calendar.peak(host, now), room, bookings.in_use.get(host, {}), lent)
    for key in sorted(planned) if for_planner != for_others else ():
        yield Floor(key, 0, lapse, for_planner)
    yield Floor(HARVEST, 0, lapse)
    if not steps or steps[0].amounts != for_others:
        yield Floor(EVERYONE, 0, lapse, for_others)
    yield from steps
