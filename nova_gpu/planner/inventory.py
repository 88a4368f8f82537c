"""The cloud's hosts as amounts that add up, for planning. The rules of capacity say what fits."""

from __future__ import annotations

from collections import Counter
from typing import Mapping, NamedTuple, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.model.cloud import State
from nova_gpu.planner.jobs import Amounts, Footprint


class Slots(NamedTuple):
    """Those of one class on one card. `kind` is their profile, or the model of a whole card."""

    address: str
    resource_class: str
    kind: str
    total: int
    used: int
    in_service: bool


class Inventory:
    """Hosts are keyed by UUID. `previous` spares judging again a host that has not changed."""

    def __init__(self, nodes: Sequence[Node], previous: Inventory | None = None) -> None:
        self.handles = fitting.handles_of([node.host for node in nodes])
        self.hosts = {node.host.uuid: node.host for node in nodes}
        self.by_name = {node.host.name: node.host.uuid for node in nodes}
        self.cards = {node.host.uuid: _slots_of(node) for node in nodes}
        self.free: dict[str, dict[str, int]] = {}
        self.slots: Counter[str] = Counter()
        self._empty = {node.host.uuid: fitting.emptied(node) for node in nodes}
        self._usable: dict[str, dict[str, Sequence[str]]] = {}
        self._keys: dict[int, tuple[FlavorNeeds, str]] = {}
        self._footprints: dict[str, Footprint | None] = {}
        for uuid, host in self.hosts.items():
            own = fitting.LIMIT_OF_CLASS.keys() & host.stock.keys()
            self.free[uuid] = {name: host.stock[name].free for name in own}
            for key, card in self.cards[uuid].items():
                self.free[uuid][key] = card.total - card.used
                self.slots[card.kind] += card.total if card.in_service else card.used
            same = previous is not None and previous._empty.get(uuid) == self._empty[uuid]
            self._usable[uuid] = previous._usable[uuid] if previous and same else {}

    def footprint(self, demand: FlavorNeeds) -> Footprint | None:
        """None unless it asks for slots that some card offers."""
        # Thousands of servers share a few of these objects, and spelling one out is slow.
        if id(demand) not in self._keys:
            self._keys[id(demand)] = demand, repr(demand)
        key = self._keys[id(demand)][1]
        if key not in self._footprints:
            self._footprints[key] = self._footprint(demand, key)
        return self._footprints[key]

    def reached(self, host: str, demand: FlavorNeeds) -> list[str]:
        """The cards that it can be on, preferring those where it could start today."""
        footprint = self.footprint(demand)
        return list(footprint.cards.get(host, ()) if footprint else ()) or self._named(host, demand)

    def takes(self, host: str, demand: FlavorNeeds, allocations: Mapping[str, Amounts]) -> Amounts:
        """What parking a server would free. `allocations` are its own, by provider."""
        providers = self.hosts[host].providers
        taken: Counter[str] = Counter()
        for uuid, allocation in allocations.items():
            for name, amount in allocation.items():
                key = _key(providers[uuid].card, name) if uuid in providers else name
                if key in self.free[host] and (uuid == host or uuid in providers):
                    taken[key] += amount
        footprint = self.footprint(demand)
        if allocations and footprint and taken.keys().isdisjoint(self.cards[host]):
            # Placement does not know its card, and then the host's cards count as alike.
            taken.update(dict.fromkeys(self.reached(host, demand)[:1], footprint.slots))
        return taken

    def by_class(self, host: str, amounts: Amounts) -> dict[str, int]:
        classes: Counter[str] = Counter()
        for key, amount in amounts.items():
            card = self.cards[host].get(key)
            classes[card.resource_class if card else key] += amount
        return dict(classes)

    def _footprint(self, demand: FlavorNeeds, key: str) -> Footprint | None:
        slots = sum(want.slots for want in demand.wants if want.handle in self.handles)
        if not slots:
            return None
        cards = {}
        for uuid, known in self._usable.items():
            if key not in known:
                known[key] = self._usable_cards(uuid, demand)
            if known[key]:
                cards[uuid] = known[key]
        kinds = (self.cards[uuid][card].kind for uuid in cards for card in cards[uuid])
        return Footprint(min(kinds, default=""), demand.own, slots, cards)

    def _usable_cards(self, host: str, demand: FlavorNeeds) -> list[str]:
        fit = fitting.count_fitting(self._empty[host], demand, self.handles)
        named = self._named(host, demand) if fit.count else []
        return [key for key in named if self.cards[host][key].address not in fit.unfit]

    def _named(self, host: str, demand: FlavorNeeds) -> list[str]:
        cards = self.hosts[host].cards
        return [
            key
            for key, slots in self.cards[host].items()
            if (offer := cards[slots.address].offer(slots.resource_class)) is not None
            and any(want.reaches(cards[slots.address], offer) for want in demand.wants)
        ]


def _key(address: str, resource_class: str) -> str:
    return f"{address} {resource_class}"


def _slots_of(node: Node) -> dict[str, Slots]:
    found = {}
    for (address, name), (free, total) in fitting.card_room(node).items():
        card = node.host.cards[address]
        offer = card.offer(name)
        kind = (offer.profile if offer else None) or card.model
        serving = card.state is State.OK and not node.barred
        found[_key(address, name)] = Slots(address, name, kind, total, total - free, serving)
    return found
