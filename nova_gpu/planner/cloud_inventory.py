"""The inventory of a real cloud, from its hosts and by the rules of capacity."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import replace
from typing import Iterator, Mapping, NamedTuple, Sequence

from nova_gpu.capacity import fitting, shapes
from nova_gpu.capacity.fitting import Fit, FlavorNeeds, Node
from nova_gpu.model.cloud import ChangeStage, State
from nova_gpu.planner.inventory import UNKNOWN, Amounts, ChangeableCard, Footprint


class Slots(NamedTuple):
    """Those of one class on one card. `kind` is their profile, or the model of a whole card."""

    address: str
    resource_class: str
    kind: str
    total: int
    used: int
    in_service: bool


class CloudInventory:
    """The free amounts of each host, by UUID. `previous` saves judging unchanged hosts again.

    Beside the `cards` as they are, it knows the slots that they would have in their other shapes.
    """

    def __init__(self, nodes: Sequence[Node], previous: CloudInventory | None = None) -> None:
        self.handles = fitting.handles_of([node.host for node in nodes])
        self.hosts = {node.host.uuid: node.host for node in nodes}
        self.by_name = {node.host.name: node.host.uuid for node in nodes}
        self.cards = {node.host.uuid: _slots_of(node) for node in nodes}
        self.free: dict[str, dict[str, int]] = {}
        self.slots: Counter[str] = Counter()
        self._nodes = {node.host.uuid: node for node in nodes}
        self._fits: dict[tuple[str, str], Fit] = {}
        self._empty = {node.host.uuid: fitting.emptied(node) for node in nodes}
        self._usable: dict[str, dict[str, Sequence[str] | None]] = {}
        self._keys: dict[int, tuple[FlavorNeeds, str]] = {}
        self._footprints: dict[str, Footprint] = {}
        self._reshaped: dict[str, dict[str, Node]] = {}
        self._possible: dict[str, dict[str, Slots]] = {}
        self.changeable: list[ChangeableCard] = []
        for uuid, host in self.hosts.items():
            own = fitting.LIMIT_OF_CLASS.keys() & host.stock.keys()
            self.free[uuid] = {name: host.stock[name].free for name in own}
            for key, card in self.cards[uuid].items():
                self.free[uuid][key] = card.total - card.used
                self.slots[card.kind] += card.total if card.in_service else card.used
            node, self._possible[uuid] = self._nodes[uuid], dict(self.cards[uuid])
            self._reshaped[uuid] = {n: shapes.reshaped(node, n) for n in shapes.names_on(host)}
            self.changeable += self._changeable(uuid) if self._reshaped[uuid] else ()
            same = previous is not None and previous._empty.get(uuid) == self._empty[uuid]
            same = (
                same and previous is not None and previous._reshaped[uuid] == self._reshaped[uuid]
            )
            self._usable[uuid] = previous._usable[uuid] if previous and same else {}

    @property
    def has_shapes(self) -> bool:
        return any(self._reshaped.values())

    def is_barred(self, host: str) -> bool:
        return self._nodes[host].barred is not None

    def slots_of(self, host: str, key: str) -> Slots:
        """Return what a footprint's name for a card's slots stands for."""
        return self._possible[host][key]

    def footprint(self, demand: FlavorNeeds) -> Footprint:
        """Return what one such server takes. It is UNKNOWN if no card offers what it asks for."""
        key = self._key_of(demand)
        if key not in self._footprints:
            self._footprints[key] = self._footprint(demand, key)
        return self._footprints[key]

    def fit(self, host: str, demand: FlavorNeeds) -> Fit:
        """Return how many the host can take as it was read, and what stops the next."""
        key = host, self._key_of(demand)
        if key not in self._fits:
            self._fits[key] = fitting.count_fitting(self._nodes[host], demand, self.handles)
        return self._fits[key]

    def free_beside(self, held: Mapping[str, Amounts]) -> dict[str, Amounts]:
        """Return what is free when these amounts, by host and resource class, are kept."""
        found: dict[str, Amounts] = {}
        for host, free in self.free.items():
            left, found[host] = Counter(held.get(host, {})), (after := dict(free))
            for key in free:
                card = self.cards[host].get(key)
                if card is None or card.in_service:
                    name = card.resource_class if card else key
                    kept = min(left[name], max(free[key], 0))
                    left[name] -= kept
                    after[key] -= kept
        return found

    def reached(self, host: str, demand: FlavorNeeds) -> list[str]:
        """Return the cards that it can be on, preferring those where it could start today."""
        usable = self.footprint(demand).cards.get(host, ())
        return [key for key in usable if key in self.cards[host]] or self._named(host, demand)

    def takes(self, host: str, demand: FlavorNeeds, allocations: Mapping[str, Amounts]) -> Amounts:
        """Return what parking a server would free. `allocations` are its own, by provider."""
        providers = self.hosts[host].providers
        taken: Counter[str] = Counter()
        for uuid, allocation in allocations.items():
            for name, amount in allocation.items():
                key = _key(providers[uuid].card, name) if uuid in providers else name
                if key in self.free[host] and (uuid == host or uuid in providers):
                    taken[key] += amount
        footprint = self.footprint(demand)
        if allocations and taken.keys().isdisjoint(self.cards[host]):
            # Placement does not know its card, and then the host's cards count as alike.
            taken.update(dict.fromkeys(self.reached(host, demand)[:1], footprint.slots))
        return taken

    def by_class(self, host: str, amounts: Amounts) -> dict[str, int]:
        """Return the amounts by resource class, as Placement counts them."""
        classes: Counter[str] = Counter()
        for key, amount in amounts.items():
            card = self._possible[host].get(key)
            classes[card.resource_class if card else key] += amount
        return dict(classes)

    def free_by_class(self, host: str) -> dict[str, int]:
        """Return what is free and in service."""
        out = {key: 0 for key, card in self._possible[host].items() if not card.in_service}
        return self.by_class(host, {**self.free[host], **out})

    def _changeable(self, uuid: str) -> Iterator[ChangeableCard]:
        """The shape that a card has keeps its slots' names, for as long as it is in service."""
        possible, reshaped = self._possible[uuid], self._reshaped[uuid]
        of_shape = {name: _slots_of(node) for name, node in reshaped.items()}
        for address, card in self.hosts[uuid].cards.items():
            if not card.shapes or card.is_ailing:
                continue
            present = {k: s.total for k, s in self.cards[uuid].items() if s.address == address}
            found: dict[str, Amounts] = {}
            for name in (shape.name for shape in card.shapes):
                if name == card.shape and card.state is State.OK:
                    found[name] = present
                    continue
                own = {
                    f"{k} as {name}": s for k, s in of_shape[name].items() if s.address == address
                }
                possible.update({k: s._replace(in_service=False) for k, s in own.items()})
                found[name] = {key: slots.total for key, slots in own.items()}
            classes = {k: s.resource_class for k, s in possible.items() if s.address == address}
            change = card.change if card.state is State.CHANGING else None
            is_started = change is not None and change.stage is ChangeStage.STARTED
            asked = change.shape if change and change.shape in found else None
            if asked or not change:
                facts = card.shape, present, found, classes, asked, is_started
                yield ChangeableCard(uuid, address, *facts)

    def _key_of(self, demand: FlavorNeeds) -> str:
        # Thousands of servers share a few of these objects, and spelling one out is slow.
        if id(demand) not in self._keys:
            self._keys[id(demand)] = demand, repr(demand)
        return self._keys[id(demand)][1]

    def _footprint(self, demand: FlavorNeeds, key: str) -> Footprint:
        for uuid, known in self._usable.items():
            if key not in known:
                known[key] = self._usable_cards(uuid, demand)
        cards = {u: each for u, known in self._usable.items() if (each := known[key]) is not None}
        if not cards:
            return UNKNOWN
        # RemoteFX shares a card's memory out, and has no slots.
        wants = demand.wants if demand.remotefx is None else ()
        groups = [want.slots for want in wants if want.handle in self.handles]
        slots, together = sum(groups), functools.reduce(math.gcd, groups, 0) or 1
        cards = {uuid: usable for uuid, usable in cards.items() if usable or not slots}
        if demand.cells and not cards:
            # It fits nowhere as it is, so its image may be what sets its NUMA layout.
            return self.footprint(replace(demand, cells=()))
        possible = self._possible
        kind = min((possible[u][card].kind for u in cards for card in cards[u]), default="")
        classes = {u: possible[u][own[0]].resource_class for u, own in cards.items() if own}
        present = {u: [key for key in cards[u] if key in self.cards[u]] for u in classes}
        choosy = (u for u in classes if together > 1 or present[u] != self._serving(u, classes[u]))
        return Footprint(
            *(kind, demand.own, slots, cards, lambda host: self.fit(host, demand).count),
            together=together,
            classes=classes,
            choosy=frozenset(choosy),
            may_change=any(self._reshaped[host] for host in classes),
        )

    def _serving(self, host: str, resource_class: str) -> list[str]:
        cards = self.cards[host].items()
        return [k for k, card in cards if card.in_service and card.resource_class == resource_class]

    def _usable_cards(self, host: str, demand: FlavorNeeds) -> list[str] | None:
        """Return the cards that it could use on the empty host, or None if it has no such GPU."""
        fit = fitting.count_fitting(self._empty[host], demand, self.handles)
        found = _usable(self._empty[host], demand, fit)
        is_known = fit.limit != fitting.NO_SUCH_GPU
        served = {self.cards[host][key].address for key in found}
        for name, node in self._reshaped[host].items():
            fit = fitting.count_fitting(node, demand, self.handles)
            is_known = is_known or fit.limit != fitting.NO_SUCH_GPU
            for key in (f"{each} as {name}" for each in _usable(node, demand, fit)):
                if key in self._possible[host] and self._possible[host][key].address not in served:
                    found.append(key)
        return found if is_known else None

    def _named(self, host: str, demand: FlavorNeeds) -> list[str]:
        return list(_named(self._nodes[host], self.cards[host], demand))


def _usable(node: Node, demand: FlavorNeeds, fit: Fit) -> list[str]:
    slots = _slots_of(node) if fit.count else {}
    return [key for key in _named(node, slots, demand) if slots[key].address in fit.usable]


def _named(node: Node, slots: Mapping[str, Slots], demand: FlavorNeeds) -> Iterator[str]:
    for key, each in slots.items():
        card = node.host.cards[each.address]
        offer = card.offer(each.resource_class)
        if offer is not None and any(want.reaches(card, offer) for want in demand.wants):
            yield key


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
