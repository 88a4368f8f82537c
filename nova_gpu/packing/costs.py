"""The cost of giving cards to a server. Costs compare across hosts, and lower is better.

Each reason to prefer a card is a term: a function that returns a whole number. A cost is the
values of some terms, and the first term that differs decides. To add a reason, write its function
and list it in the costs that it belongs to.
"""

from __future__ import annotations

from typing import Callable, ClassVar, Mapping, Tuple

from nova_gpu.model.request import Policy
from nova_gpu.packing.pricing import PackingWeights
from nova_gpu.packing.sizes import CardAllocation, CardCapacity, HostCapacity

WASTE_WEIGHT = 2.0
STARVATION_WEIGHT = 2.0
IDLE_CARD_WORTH = 0.005

# Amounts of GPU are whole thousandths of a GPU, so that places which hardly differ tie.
_STEPS = 1000
_NEXT_TO_NOTHING = 1e-9


# Its arguments are the host, the cards taken, and the server's CPUs and RAM.
Term = Callable[["HostScorer", CardAllocation, int, int], int]


def numa_nodes(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return how many NUMA nodes the server's cards are on."""
    return 1 if len(take) == 1 else len({card.numa_node for card, _ in take})


def wasted_slots(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return how much of the cards, beyond the server's share, no likely request could then use."""
    usable, waste = host.prices.usable, 0.0
    for card, wanted in take:
        slots, free = card.slots, card.free
        after = free - wanted if free > wanted else 0
        waste += usable(slots, free) - usable(slots, after) - (free - after) / (slots or 1)
    return round(waste * _STEPS)


def lost_capacity(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return the GPU capacity that the server makes unusable on the whole host."""
    return host.loss(take, cpus, ram_mb)


def free_on_cards(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return what stays free on the server's cards."""
    left = 0.0
    for card, wanted in take:
        if card.free > wanted:
            left += (card.free - wanted) / (card.slots or 1)
    return round(left * _STEPS)


def free_on_nodes(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return what stays free on the NUMA nodes of the server's cards."""
    taken = free = 0.0
    nodes = []
    for card, wanted in take:
        taken += (wanted if wanted < card.free else card.free) / (card.slots or 1)
        if card.numa_node not in nodes:
            nodes.append(card.numa_node)
            free += host.free_by_node.get(card.numa_node, 0)
    return round((free - taken) * _STEPS)


def free_on_host(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return what stays free on all of the host's cards."""
    left = host.free_gpus
    for card, wanted in take:
        left -= (wanted if wanted < card.free else card.free) / (card.slots or 1)
    return round(left * _STEPS)


def free_cpus(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
    """Return the CPUs that the host has free now."""
    return host.room.cpus


def most(term: Term) -> Term:
    """Return a term that prefers the highest value of another."""

    def negated(host: HostScorer, take: CardAllocation, cpus: int, ram_mb: int) -> int:
        return -term(host, take, cpus, ram_mb)

    negated.__name__ = f"most_{term.__name__}"
    return negated


class Cost(Tuple[int, ...]):
    """The values of `terms`. It is a tuple, because a request compares thousands of costs."""

    __slots__ = ()
    terms: ClassVar[tuple[Term, ...]] = ()

    def by_name(self) -> dict[str, int]:
        """Return the value of each term, with the most important first."""
        return {term.__name__: value for term, value in zip(self.terms, self)}

    def __repr__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.by_name().items())


class PackCardCost(Cost):
    """The cost of cards within a host under `pack`: the least waste, and then the best fit."""

    __slots__ = ()
    terms = (numa_nodes, wasted_slots, free_on_cards, free_on_nodes)


class PackHostCost(Cost):
    """The cost of a host under `pack`: the least capacity lost, and then the best fit."""

    __slots__ = ()
    terms = (numa_nodes, lost_capacity, free_on_cards, free_on_host, free_on_nodes, free_cpus)


class SpreadCardCost(Cost):
    """The cost of cards within a host under `spread`: the worst fit."""

    __slots__ = ()
    terms = (numa_nodes, most(free_on_cards), most(free_on_nodes))


class SpreadHostCost(Cost):
    """The cost of a host under `spread`: the worst fit."""

    __slots__ = ()
    terms = (numa_nodes, most(free_on_cards), most(free_on_host), most(free_on_nodes))


_CARD_COSTS = {Policy.PACK: PackCardCost, Policy.SPREAD: SpreadCardCost}
_HOST_COSTS = {Policy.PACK: PackHostCost, Policy.SPREAD: SpreadHostCost}


class HostScorer:
    """The costs on one host, at given prices. Make one for each state of a host, and reuse it."""

    __slots__ = (
        "_cpu_ram_per_gpu",
        "_idle",
        "_scarcity",
        "_sets",
        "_usable",
        "_worth",
        "free_by_node",
        "free_gpus",
        "prices",
        "room",
    )

    def __init__(self, room: HostCapacity, prices: PackingWeights) -> None:
        self.room = room
        self.prices = prices
        self._usable = self.free_gpus = 0.0
        self._idle = 0
        self.free_by_node: dict[int | None, float] = {}
        by_kind: dict[str, float] = {}
        for card in room.cards:
            slots, free, node, kind = card.slots, card.free, card.numa_node, card.kind
            share = free / slots if slots else 0.0
            self._usable += prices.usable(slots, free)
            self.free_gpus += share
            self._idle += share == 1
            self.free_by_node[node] = self.free_by_node.get(node, 0) + share
            by_kind[kind] = by_kind.get(kind, 0) + share
        kind = max(sorted(by_kind), key=by_kind.__getitem__, default="")
        cards = len(room.cards) or 1
        # Until a request has come for these cards, each is owed its even part of the host.
        even = [(room.total_cpus / cards, room.total_ram_mb / cards)]
        self._cpu_ram_per_gpu = [
            (cpus or _NEXT_TO_NOTHING, ram_mb or _NEXT_TO_NOTHING)
            for cpus, ram_mb in prices.cpu_ram_per_gpu.get(kind, even)
        ]
        self._sets = prices.sets.get(kind, ())
        self._scarcity = prices.scarcity
        self._worth = self._worth_of(self._usable, self._idle, room.cpus, room.ram_mb)

    def card_cost(self, policy: Policy, take: CardAllocation) -> Cost:
        """Return the cost that compares the cards of this host. CPUs and RAM do not count."""
        cost = _CARD_COSTS[policy]
        return cost([term(self, take, 0, 0) for term in cost.terms])

    def cost(self, policy: Policy, take: CardAllocation, cpus: int, ram_mb: int) -> Cost:
        """Return the cost that compares this host, with these cards, to other hosts."""
        cost = _HOST_COSTS[policy]
        return cost([term(self, take, cpus, ram_mb) for term in cost.terms])

    def loss(self, take: CardAllocation, cpus: int, ram_mb: int) -> int:
        """Return the GPU capacity that a server makes unusable, beyond its own GPUs.

        It adds up opening an idle host, wasted slots, using a scarce kind of card, and the fall
        in the host's worth. For a server without a GPU, 0 means that it takes only surplus.
        """
        usable, idle, loss = self._usable, self._idle, 0.0
        if take and idle == len(self.room.cards):
            loss = IDLE_CARD_WORTH * (idle - len(take))
        for card, wanted in take:
            slots, free = card.slots, card.free
            after = free - wanted if free > wanted else 0
            gone = self.prices.usable(slots, free) - self.prices.usable(slots, after)
            loss += WASTE_WEIGHT * (gone - (free - after) / (slots or 1))
            loss += self._scarcity.get(card.kind, 0) * gone
            usable -= gone
            idle -= 0 < free == slots
        worth = self._worth_of(usable, idle, self.room.cpus - cpus, self.room.ram_mb - ram_mb)
        return round((loss + self._worth - worth) * _STEPS)

    def _worth_of(self, usable: float, idle: int, cpus: int, ram_mb: int) -> float:
        """Return the worth of room for multi-GPU servers, less GPUs that lack CPUs or RAM."""
        cpus, ram_mb = cpus if cpus > 0 else 0, ram_mb if ram_mb > 0 else 0
        starved = 0.0
        # This runs for every host and request, and min() would double its time.
        for cpus_each, ram_each in self._cpu_ram_per_gpu:
            by_cpus, by_ram = cpus / cpus_each, ram_mb / ram_each
            fed = by_cpus if by_cpus < by_ram else by_ram
            if fed < usable:
                starved += usable - fed
        worth = -STARVATION_WEIGHT * starved / len(self._cpu_ram_per_gpu)
        for cards, cpus_each, ram_each, worth_each in self._sets:
            if cards > idle:
                break
            if cpus >= cpus_each and ram_mb >= ram_each:
                worth += worth_each * min(idle // cards, cpus // cpus_each, ram_mb // ram_each)
        return worth


def likely_take(loads: Mapping[str, CardCapacity], slots: int) -> dict[str, int]:
    """Return the slots that Nova would take of each card, if it fills one after another."""
    take = {}
    for address, load in loads.items():
        if slots > 0 and load.free > 0:
            take[address] = min(slots, load.free)
            slots -= take[address]
    return take
