"""The part of a plan that moves the last desktops off a card, so that it can change its shape."""

from __future__ import annotations

from collections import Counter
from typing import Collection, Iterator, Sequence

from nova_gpu.planner import victims
from nova_gpu.planner.claims import (
    Action,
    Claim,
    PlanSettings,
    Rank,
    Reason,
    State,
    Verb,
    Yields,
)
from nova_gpu.planner.inventory import UNKNOWN, Amounts, ChangeableCard, Footprint, Inventory
from nova_gpu.planner.ledger import Ledger

MOVES_AT_ONCE = 8
# Desktops are offered to a plan so often, and only while none is moving.
EVERY_S = 60
# A desktop is moved at most once in so long, and a host's spares are replaced no more often.
_REST_S = 3600

_REASON = Reason("empty-card", "its card is wanted in another shape, and other cards have room")


def movable(
    key: str,
    pool: str,
    footprint: Footprint,
    host: str,
    takes: Amounts,
    is_spare: bool,
    since: float,
) -> Claim:
    """Return its claim. `since` is when a desktop last moved, or a spare last left that host."""
    return Claim(
        f"movable {key}",
        pool,
        footprint,
        Rank.SPARE if is_spare else Rank.USER,
        start=since + _REST_S,
        state=State.RUNNING,
        yields=Yields.BY_MOVING,
        host=host,
        takes=takes,
    )


def under_way(host: str) -> Claim:
    """Return the claim of a host that a desktop is leaving or arriving on.

    No card of it is changed meanwhile, since nova-compute's restart would break the move.
    """
    facts = UNKNOWN, Rank.USER
    return Claim(
        f"move on {host}", "", *facts, state=State.COMING, yields=Yields.BY_MOVING, host=host
    )


def moves(
    inventory: Inventory,
    desktops: Sequence[Claim],
    unmet: Counter[Footprint],
    planned: Ledger,
    busy_hosts: Collection[str | None],
    settings: PlanSettings,
    now: float,
) -> Iterator[Action]:
    """Yield the moves that empty cards for the `unmet` wishes, the card with the fewest first.

    A card is emptied only if a whole card's worth of its slots is left over in the `planned`
    ledger, so nothing is parked for it, and every pool keeps half of its spares. The next plans see
    to its change. The `busy_hosts`, and those with a reservation, neither give nor take a desktop.
    """
    barred = {*inventory.firm, *busy_hosts}
    able = [each for each in desktops if each.start <= now and each.host not in barred]
    cards = sorted(_candidates(inventory, able, settings, now), key=lambda each: len(each[1]))
    if not cards:
        return
    # An empty card is in no ledger's room, as it is to stay free to change.
    free = {
        host: {name: min(n, planned.soon[host].get(name, 0)) for name, n in amounts.items()}
        for host, amounts in inventory.free.items()
    }
    unmet, at_first = Counter(unmet), free
    may_go = Counter({pool: count // 2 for pool, count in _spares(desktops).items()})
    left_over: dict[Footprint, int] = {}
    count = given_up = 0
    for card, servers in cards:
        footprint, size = servers[0].footprint, sum(card.slots.values())
        if footprint not in left_over:
            rooms = (footprint.room(host, planned.soon[host]) for host in footprint.cards)
            left_over[footprint] = sum(rooms) * footprint.slots
        if count + len(servers) > MOVES_AT_ONCE or left_over[footprint] - given_up < size:
            continue
        has_arrivals = any(free[card.host][k] != at_first[card.host][k] for k in card.slots)
        served = next((each for each in +unmet if _would_serve(card, servers, each, free)), None)
        if served is None or has_arrivals or _spares(servers) - may_go:
            continue
        after = {host: dict(amounts) for host, amounts in free.items()}
        after[card.host].update(dict.fromkeys(card.slots, 0))
        targets = [_take(each.footprint, after, {*barred, card.host}) for each in servers]
        if all(targets):
            free, count, given_up = after, count + len(servers), given_up + size
            unmet[served] -= 1
            may_go -= _spares(servers)
            for server, target in zip(servers, targets):
                yield Action(Verb.MOVE, server, _REASON, {target: 1})


def _spares(desktops: Sequence[Claim]) -> Counter[str]:
    return Counter(each.owner for each in desktops if each.rank is Rank.SPARE)


def _candidates(
    inventory: Inventory, desktops: Sequence[Claim], settings: PlanSettings, now: float
) -> Iterator[tuple[ChangeableCard, list[Claim]]]:
    """Yield the cards that have room and nothing but servers that can move, with those servers."""
    on_host: dict[str | None, list[Claim]] = {}
    for claim in desktops:
        on_host.setdefault(claim.host, []).append(claim)
    for card in inventory.changeable if on_host else ():
        if card.pinned or now - card.changed_at < settings.min_run_s:
            continue
        servers = [each for each in on_host.get(card.host, ()) if each.takes.keys() & card.slots]
        free = inventory.free[card.host]
        has_room = any(free.get(key, 0) > 0 for key in card.slots)
        if servers and has_room and card.slots.items() <= victims.without(free, servers).items():
            yield card, servers


def _would_serve(
    card: ChangeableCard,
    servers: Sequence[Claim],
    wanted: Footprint,
    free: dict[str, dict[str, int]],
) -> bool:
    shape = card.shape_for(wanted)
    if shape is None:
        return False
    after = {**victims.without(free[card.host], servers), **dict.fromkeys(card.slots, 0)}
    return wanted.room(card.host, {**after, **card.shapes[shape]}) > 0


def _take(footprint: Footprint, free: dict[str, dict[str, int]], barred: Collection[object]) -> str:
    """Take its room from the fullest card, and return that card's host, or "" if there is none."""
    roomy = [
        (free[host][key], host, key)
        for host, keys in footprint.cards.items()
        if host not in barred and footprint.room(host, free[host]) and footprint.most(host)
        for key in keys
        if free[host].get(key, 0) >= footprint.slots
    ]
    if not roomy:
        return ""
    _, host, key = min(roomy)
    for name, amount in {**footprint.own, key: footprint.slots}.items():
        if name in free[host]:
            free[host][name] -= amount
    return host
