"""The fewest moves that bring a flavor's scattered room together on one host."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import Callable, Mapping, NamedTuple, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.planner import victims
from nova_gpu.planner.claims import Claim, Rank, Reason
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.drains import Kind, Resident, Step, Way
from nova_gpu.planner.inventory import UNKNOWN, Amounts, Footprint, Inventory
from nova_gpu.planner.ledger import Ledger

_SAME_HOST = "Nova moves a server to another card of its host only by shelving it"


class Gathering(NamedTuple):
    host: str
    steps: Mapping[str, Step]

    @property
    def cost(self) -> tuple[int, int]:
        return len(self.steps), sum(step.disturbs for step in self.steps.values())


def host_with_room(footprint: Footprint, inventory: Inventory) -> str | None:
    return Ledger(inventory.free, inventory.firm).host_now(footprint, lasting=True)


def kept_room(key: str, footprint: Footprint) -> Claim:
    """Return the claim that keeps gathered room from harvest servers, and from no other."""
    reason = Reason("gather", "its slot is needed for a larger server")
    return Claim(key, "", footprint, Rank.WAITING, reason, since=math.inf, at_once=0)


def free_slots(footprint: Footprint, inventory: Inventory, host: str) -> int:
    return sum(max(inventory.free[host].get(card, 0), 0) for card in footprint.cards[host])


def fewest_moves(
    footprint: Footprint,
    inventory: Inventory,
    residents_of: Callable[[str], Sequence[Resident]],
    fits: Callable[[str, Amounts], bool] = lambda *_: True,
    largest: int | None = None,
    unkept: Mapping[str, Amounts] | None = None,
) -> Gathering | None:
    """Return the fewest moves and, of such, those that disturb the fewest users.

    `fits` has the last word on whether the flavor could start in what is then free of a host.
    No server has more than `largest` slots, which saves reading the hosts that cannot do better.
    Where the scheduler keeps room, as for the waiting line, a move can have only what is `unkept`.
    """
    lacking = {
        host: footprint.slots - free_slots(footprint, inventory, host)
        for host, cards in footprint.cards.items()
        if cards
    }
    search, best = _Search(footprint, inventory, fits, unkept or {}), None
    for host in sorted(lacking, key=lambda host: (lacking[host], host)):
        least = max(math.ceil(lacking[host] / (largest or footprint.slots)), 1)
        if best is not None and best.cost <= (least, 0):
            break
        found = search.on(host, residents_of(host))
        if found is not None and (best is None or found.cost < best.cost):
            best = found
    return best


def fits_with(cloud: CloudInventory, node: Node, needs: FlavorNeeds, free: Amounts) -> bool:
    """Return whether all the rules of capacity would admit the flavor, were so much free."""
    host = node.host
    providers = dict(host.providers)
    for key, slots in cloud.cards[host.uuid].items():
        used = slots.total - free.get(key, 0)
        for provider in host.providers_of(slots.address, slots.resource_class):
            providers[provider.uuid] = replace(provider, used=min(used, provider.capacity))
            used -= providers[provider.uuid].used
    stock = {
        name: replace(each, used=each.capacity - free.get(name, each.free))
        for name, each in host.stock.items()
    }
    # Of the devices that Placement does not count by card, the amounts alone tell.
    after = replace(host, providers=providers, stock=stock, pooled_use={})
    fit = fitting.count_fitting(replace(node, host=after, untracked={}), needs, cloud.handles)
    return fit.count > 0


class _Search:
    def __init__(
        self,
        footprint: Footprint,
        inventory: Inventory,
        fits: Callable[[str, Amounts], bool],
        unkept: Mapping[str, Amounts],
    ) -> None:
        self._open = dict(inventory.firm)
        for host, amounts in unkept.items():
            firm = inventory.firm.get(host, {})
            self._open[host] = {name: min(n, firm.get(name, n)) for name, n in amounts.items()}
        self._footprint, self._inventory, self._fits = footprint, inventory, fits
        self._roomy: dict[Footprint, list[str]] = {}

    def on(self, host: str, residents: Sequence[Resident]) -> Gathering | None:
        able = {each.id: each for each in sorted(filter(_can_leave, residents), key=_disturbance)}
        found: list[Gathering] = []

        def allowed(chosen: Sequence[Claim]) -> bool:
            steps = self._steps(host, [able[each.id] for each in chosen])
            found.extend([Gathering(host, steps)] if steps else [])
            return bool(steps)

        candidates = list(map(_as_claim, able.values()))
        victims.choose(self._footprint.only(host), 1, self._inventory.free, candidates, allowed)
        return min(found, key=lambda each: each.cost, default=None)

    def _steps(self, host: str, chosen: Sequence[Resident]) -> dict[str, Step] | None:
        """Return where each of them goes, if the flavor then fits."""
        inventory, claims = self._inventory, list(map(_as_claim, chosen))
        left = victims.without(inventory.free[host], claims)
        near = {h for each in chosen for h in self._with_room(each.footprint)[: len(chosen) + 1]}
        ledger = Ledger({h: inventory.free[h] for h in near}, self._open)
        steps: dict[str, Step] = {}
        taken: Counter[str] = Counter()
        for each in sorted(chosen, key=lambda each: -each.footprint.slots):
            own, way = each.footprint, Way.DELETE if each.kind is Kind.SPARE else each.way_to_move
            others = (h for h in self._with_room(own) if h != host and h in near)
            roomy = (h for h in others if own.room(h, ledger.soon[h]) and taken[h] < own.most(h))
            target = next((h for h in roomy if ledger.may_stay(own, h)), None)
            if each.kind is Kind.HARVEST:
                steps[each.id] = Step(Way.PARK)
            elif way is not None and own is UNKNOWN:
                steps[each.id] = each.step(way)
            elif way is not None and target is not None:
                ledger.take(own, target)
                ledger.stay(own, target)
                taken[target] += 1
                steps[each.id] = each.step(way, target=None if way is Way.DELETE else target)
            elif _can_reseat(each) and _reseat(own, host, left):
                is_spare = way is Way.DELETE
                steps[each.id] = (
                    Step(way) if way and is_spare else each.step(Way.RESEAT, _SAME_HOST, host)
                )
            else:
                return None
        gone = [c for c in claims if steps[c.id].way is not Way.RESEAT]
        has_room = self._footprint.room(host, left) and Ledger({}, inventory.firm).may_stay(
            self._footprint, host, gone
        )
        return steps if has_room and self._fits(host, left) else None

    def _with_room(self, footprint: Footprint) -> list[str]:
        """The fullest first, so that a move breaks up no other host's room."""
        if footprint not in self._roomy:
            inventory = self._inventory
            ledger = Ledger({}, self._open)
            room = {host: footprint.room(host, inventory.free[host]) for host in footprint.cards}
            hosts = (h for h in room if room[h] and ledger.may_stay(footprint, h))
            self._roomy[footprint] = sorted(hosts, key=lambda host: (room[host], host))
        return self._roomy[footprint]


def _can_leave(resident: Resident) -> bool:
    return resident.way_to_move is not None or _can_reseat(resident)


def _can_reseat(resident: Resident) -> bool:
    """An unshelve would start one that is off."""
    return resident.obstacles.keys().isdisjoint((Way.SHELVE, Way.RESEAT)) and not resident.is_off


def _disturbance(resident: Resident) -> tuple[bool, bool, str]:
    is_users = resident.kind in (Kind.SERVER, Kind.DESKTOP)
    return (
        is_users and resident.step(resident.way_to_move or Way.RESEAT).disturbs,
        is_users,
        resident.id,
    )


def _as_claim(each: Resident) -> Claim:
    """Servers of one `owner` count as alike, and only the first of them are tried."""
    sort = id(each.footprint), sorted(each.takes.items()), each.way_to_move, _can_reseat(each)
    rank = Rank.HARVEST if each.kind is Kind.HARVEST else Rank.MOVE
    owner = repr((sort, each.kind, each.is_off))
    return Claim(each.id, owner, each.footprint, rank, host=each.host, takes=each.takes)


def _reseat(footprint: Footprint, host: str, free: dict[str, int]) -> bool:
    """Take its room from the fullest cards, as the scheduler would. Return whether there is any."""
    if not footprint.room(host, free):
        return False
    step = footprint.together
    for _ in range(footprint.slots // step):
        roomy = (card for card in footprint.cards[host] if free.get(card, 0) >= step)
        free[min(roomy, key=free.__getitem__)] -= step
    for name in footprint.own.keys() & free.keys():
        free[name] -= footprint.own[name]
    return True
