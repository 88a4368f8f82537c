"""The waiting line: its order, whose turn has come and where, and a guess for the others."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Iterator, Mapping, NamedTuple, Sequence

from nova_gpu.planner.calendar import Calendar
from nova_gpu.planner.claims import Claim, Rank, Reason, State
from nova_gpu.planner.inventory import Amounts, Footprint

# A slot that a project has, or is about to get, counts as so much use.
SLOT_HOURS = 24


@dataclass(frozen=True)
class Entry:
    """One server that waits. It has a `host` once room is being gathered for it there."""

    id: str
    owner: str
    footprint: Footprint
    since: float
    host: str | None = None
    is_starting: bool = False


class Turn(NamedTuple):
    """Until it `has_room`, what comes free on its host is kept for it."""

    entry: Entry
    host: str
    has_room: bool


def in_order(entries: Sequence[Entry], recent_hours: Mapping[str, float]) -> list[Entry]:
    """Those that have a host stay first. Then the project with the least use goes next."""
    use = defaultdict(float, recent_hours)
    lines: dict[str, deque[Entry]] = {}
    by_age = sorted(entries, key=lambda entry: (not entry.is_starting, entry.since))
    ordered = [entry for entry in by_age if entry.host or entry.is_starting]
    for entry in by_age:
        if entry.host or entry.is_starting:
            use[entry.owner] += entry.footprint.slots * SLOT_HOURS
        else:
            lines.setdefault(entry.owner, deque()).append(entry)
    heads = sorted((use[owner], line[0].since, owner) for owner, line in lines.items())
    while heads:
        hours, _, owner = heapq.heappop(heads)
        ordered.append(entry := lines[owner].popleft())
        if lines[owner]:
            hours += entry.footprint.slots * SLOT_HOURS
            heapq.heappush(heads, (hours, lines[owner][0].since, owner))
    return ordered


def turns(
    calendar: Calendar, free: Mapping[str, Amounts], ordered: Sequence[Entry], now: float
) -> list[Turn]:
    """Give out the room that nothing has booked, and add each turn to the calendar.

    The first of each kind that finds no room gathers it on one host, so that smaller servers cannot
    starve it. They still get what comes free elsewhere.
    """
    found, at_once = [], Calendar(free)
    unfit: set[Footprint] = set()
    gathering: set[str] = set()
    for entry in ordered:
        footprint = entry.footprint
        if footprint in unfit and footprint.kind in gathering:
            continue
        hosts = [host for host, cards in footprint.cards.items() if cards and host in free]
        roomy = [host for host in hosts if calendar.fits(footprint, host, now)]

        def spare(host: str, footprint: Footprint = footprint) -> int:
            return calendar.left(host, now).get(footprint.class_on(host), 0)

        if entry.is_starting and entry.host in hosts:
            turn = Turn(entry, entry.host, True)
        elif roomy:
            # Where nothing need be parked, else where it is already awaited, else the fullest.
            ranks = [
                (not at_once.fits(footprint, host, now), host != entry.host, spare(host), host)
                for host in roomy
            ]
            turn = Turn(entry, min(ranks)[-1], True)
        else:
            unfit.add(footprint)
            if footprint.kind in gathering or not hosts:
                continue
            gathering.add(footprint.kind)
            turn = Turn(entry, max(hosts, key=lambda h: (spare(h), h == entry.host, h)), False)
        for each in (calendar, at_once):
            each.add(turn.host, footprint, 1, now, math.inf)
        found.append(turn)
    return found


def claims(given: Sequence[Turn]) -> Iterator[Claim]:
    """A claim has its entry's ID."""
    reason = Reason("waiting-line", "it is the turn of a server in the waiting line")
    for place, (entry, host, has_room) in enumerate(given):
        if has_room:
            state = State.COMING if entry.is_starting else State.WANTED
            facts = entry.id, entry.owner, entry.footprint.only(host), Rank.WAITING, reason
            yield Claim(*facts, since=place, state=state)


def likely_at(
    slots: int, ends: Sequence[tuple[float, int]], slot_every_s: float | None, now: float
) -> float | None:
    """Guess when so many more slots will have come free.

    It is the sooner of what the known `ends` give, each with its slots, and what the line's recent
    pace does.
    """
    guesses = [] if slot_every_s is None else [now + slots * slot_every_s]
    for at, count in sorted(ends):
        slots -= count
        if slots <= 0:
            guesses.append(max(at, now))
            break
    return min(guesses, default=None)
