"""How each server leaves a host, when it may be disturbed, and what it claims elsewhere."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import Collection, Iterable, Mapping, NamedTuple, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.claims import Claim, PlanSettings, Rank, Reason, State
from nova_gpu.planner.inventory import UNKNOWN, Amounts, Footprint, Inventory
from nova_gpu.planner.ledger import Ledger
from nova_gpu.planner.lending import Lending
from nova_gpu.planner.shaping import Shaping

# The notice that owners get when the operator names no time, and the least that they ever get.
NOTICE_S = 1800
LEAST_NOTICE_S = 60
# Servers are restarted or shelved this long before the host is to be empty.
LEAD_S = 900
# The longest that a server waits for room that harvest servers should be leaving.
ROOM_S = 1800
MOVES_AT_ONCE = 4

NO_ROOM = "no other host has room for it"
_ROOM = Reason("move", "a server that must leave its host needs the slot")


class Kind(str, enum.Enum):
    SERVER = "server"
    DESKTOP = "desktop"
    SPARE = "spare"
    HARVEST = "harvest"


class Way(str, enum.Enum):
    LIVE = "live"
    COLD = "cold"
    SHELVE = "shelve"
    RESEAT = "reseat"  # To another card of its host, by a shelve and an unshelve.
    DELETE = "delete"
    PARK = "park"
    STAY = "stay"


@dataclass(frozen=True)
class Resident:
    """A server that `takes` some of a `host`. `obstacles` says why it cannot go each way.

    Unless it is `likely_live`, it is treated as a cold move, and Nova is asked for a live one
    only just before that.
    """

    id: str
    kind: Kind
    footprint: Footprint
    host: str | None = None
    takes: Amounts = field(default_factory=dict)
    obstacles: Mapping[Way, str] = field(default_factory=dict)
    likely_live: bool = True
    is_off: bool = False

    @property
    def way_to_move(self) -> Way | None:
        """How it would get to another host that has room."""
        if Way.LIVE not in self.obstacles and self.likely_live:
            return Way.LIVE
        if Way.COLD not in self.obstacles:
            return Way.COLD
        return None if Way.LIVE in self.obstacles else Way.LIVE

    def step(self, way: Way, reason: str = "", target: str | None = None) -> Step:
        disturbs = way in (Way.SHELVE, Way.RESEAT) or (way is Way.COLD and not self.is_off)
        if way is Way.COLD and not reason:
            reason = self.obstacles.get(Way.LIVE, "its device is not marked live_migratable")
        return Step(way, disturbs, reason, target)


class Step(NamedTuple):
    """What becomes of a server. If that `disturbs` its user, they get notice first."""

    way: Way
    disturbs: bool = False
    reason: str = ""
    target: str | None = None


def steps(
    residents: Iterable[Resident],
    inventory: Inventory,
    closed: Collection[str],
    lent: Sequence[Claim] = (),
) -> dict[str, Step]:
    """Return the gentlest way for each server to leave the `closed` hosts, the most urgent first.

    The room of the `lent` servers counts as free, and so does a card that could change its shape.
    It goes first to those that cannot be shelved, then to desktops, and then to the largest.
    """
    free = dict(inventory.free)
    for job in (job for job in lent if job.host in free):
        free[str(job.host)] = victims.without(free[str(job.host)], [job])
    ledger, elsewhere = Ledger(free, inventory.firm), {}
    lending = Lending(ledger, (), PlanSettings(), 0)
    shaping = Shaping(ledger, lending, replace(inventory, free=free), (), PlanSettings(), 0)

    def host_for(footprint: Footprint) -> str | None:
        return ledger.host_now(footprint, True) or ledger.host_soon(footprint, True)

    def find_room(footprint: Footprint) -> bool:
        if footprint is UNKNOWN:
            return True  # Only Nova can tell.
        if footprint not in elsewhere:
            elsewhere[footprint] = away_from(footprint, closed)
        host = host_for(elsewhere[footprint])
        if host is None and shaping.use_empty(Claim("", "", elsewhere[footprint], Rank.MOVE)):
            host = host_for(elsewhere[footprint])
        if host is not None:
            ledger.take(footprint, host)
            ledger.stay(footprint, host)
        return host is not None

    def step(resident: Resident) -> Step:
        if resident.kind in (Kind.SPARE, Kind.HARVEST):
            return Step(Way.DELETE if resident.kind is Kind.SPARE else Way.PARK)
        way, obstacles = resident.way_to_move, resident.obstacles
        if way is not None and find_room(resident.footprint):
            return resident.step(way)
        causes = [NO_ROOM] if way else [obstacles[Way.LIVE], obstacles[Way.COLD]]
        causes += [obstacles[Way.SHELVE]] if Way.SHELVE in obstacles else []
        reason = "; ".join(dict.fromkeys(causes))
        return resident.step(Way.STAY if Way.SHELVE in obstacles else Way.SHELVE, reason)

    def urgency(each: Resident) -> tuple[object, ...]:
        can_wait = Way.SHELVE not in each.obstacles, each.is_off, each.kind is not Kind.DESKTOP
        return *can_wait, -each.footprint.slots, each.id

    return {each.id: step(each) for each in sorted(residents, key=urgency)}


def away_from(footprint: Footprint, hosts: Collection[str]) -> Footprint:
    if footprint is UNKNOWN:
        return footprint
    return replace(footprint, cards={h: c for h, c in footprint.cards.items() if h not in hosts})


def notice_ends_at(empty_by: float | None, now: float) -> float:
    """Return when a server whose owner is told now may be disturbed."""
    if empty_by is None or now > empty_by + LEAD_S:
        return now + NOTICE_S
    return max(empty_by - LEAD_S, now + LEAST_NOTICE_S)


def harvest_ends_at(empty_by: float | None, now: float) -> float:
    """Batch work runs on for as long as the host is not needed."""
    return now if empty_by is None else empty_by - LEAD_S


def has_waited_for_room(since: float, empty_by: float | None, now: float) -> bool:
    """Return whether a move that has been due `since` then is given up for a shelve."""
    is_late = empty_by is not None and since < empty_by <= now - LEAST_NOTICE_S
    return is_late or now - since >= ROOM_S


def room_claim(
    key: str,
    is_desktop: bool,
    footprint: Footprint,
    place: int,
    due_at: float,
    is_coming: bool = False,
) -> Claim:
    """Return the claim of a server that needs room at `due_at`.

    A desktop in use gets its room ahead of the spare that replaces one that was deleted.
    """
    return Claim(
        key,
        "",
        footprint,
        Rank.USER if is_desktop else Rank.MOVE,
        _ROOM,
        since=place,
        start=due_at - NOTICE_S * is_desktop,
        state=State.COMING if is_coming else State.WANTED,
    )
