"""How good a place is for a server. Costs compare across hosts, and lower is better."""

from __future__ import annotations

from typing import Mapping, Tuple

from nova_gpu.model.request import Policy
from nova_gpu.packing.pricing import PackingWeights
from nova_gpu.packing.sizes import CardAllocation, CardCapacity, HostCapacity

Cost = Tuple[float, ...]

WASTE_WEIGHT = 2.0
STARVATION_WEIGHT = 2.0
IDLE_CARD_WORTH = 0.005

# Losses are whole thousandths of a GPU, so that places which hardly differ tie.
_STEPS = 1000
_NEXT_TO_NOTHING = 1e-9


class HostScorer:
    """One host at given prices. Make one for each state of a host, and ask it many times.

    `pack` minimises the GPU capacity that a server makes unusable, and breaks ties by best fit.
    `spread` is worst fit. Under both a server's cards stay on as few NUMA nodes as they can.
    """

    __slots__ = (
        "_by_node",
        "_cpu_ram_per_gpu",
        "_free",
        "_idle",
        "_scarcity",
        "_sets",
        "_usable",
        "_worth",
        "prices",
        "room",
    )

    def __init__(self, room: HostCapacity, prices: PackingWeights) -> None:
        self.room = room
        self.prices = prices
        self._usable = self._free = 0.0
        self._idle = 0
        self._by_node: dict[int | None, float] = {}
        by_kind: dict[str, float] = {}
        for slots, free, node, kind in room.cards:
            share = free / slots if slots else 0.0
            self._usable += prices.usable(slots, free)
            self._free += share
            self._idle += share == 1
            self._by_node[node] = self._by_node.get(node, 0) + share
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
        """Compares the cards of this one host: NUMA nodes, waste, then what is left."""
        usable = self.prices.usable
        waste = left = taken = on_nodes = 0.0
        nodes = []
        for (slots, free, node, _), wanted in take:
            after = free - wanted if free > wanted else 0
            share = (free - after) / (slots or 1)
            waste += usable(slots, free) - usable(slots, after) - share
            left += after / (slots or 1)
            taken += share
            if node not in nodes:
                nodes.append(node)
                on_nodes += self._by_node.get(node, 0)
        left, on_nodes = round(left * _STEPS), round((on_nodes - taken) * _STEPS)
        if policy is Policy.PACK:
            return len(nodes), round(waste * _STEPS), left, on_nodes
        return len(nodes), 0, -left, -on_nodes

    def cost(self, policy: Policy, take: CardAllocation, cpus: int, ram_mb: int) -> Cost:
        """Compares hosts, each with its best cards."""
        nodes, _, left, on_nodes = self.card_cost(policy, take)
        on_host = self._free
        for load, wanted in take:
            on_host -= min(wanted, load.free) / (load.slots or 1)
        on_host = round(on_host * _STEPS)
        if policy is Policy.PACK:
            return nodes, self.loss(take, cpus, ram_mb), left, on_host, on_nodes, self.room.cpus
        return nodes, left, -on_host, on_nodes

    def loss(self, take: CardAllocation, cpus: int, ram_mb: int) -> int:
        """What a server costs beyond its own GPUs. With no GPU, 0 means that it takes surplus."""
        usable, idle, loss = self._usable, self._idle, 0.0
        if take and idle == len(self.room.cards):
            loss = IDLE_CARD_WORTH * (idle - len(take))
        for (slots, free, _, kind), wanted in take:
            after = free - wanted if free > wanted else 0
            gone = self.prices.usable(slots, free) - self.prices.usable(slots, after)
            loss += WASTE_WEIGHT * (gone - (free - after) / (slots or 1))
            loss += self._scarcity.get(kind, 0) * gone
            usable -= gone
            idle -= 0 < free == slots
        worth = self._worth_of(usable, idle, self.room.cpus - cpus, self.room.ram_mb - ram_mb)
        return round((loss + self._worth - worth) * _STEPS)

    def _worth_of(self, usable: float, idle: int, cpus: int, ram_mb: int) -> float:
        """Room for multi-GPU servers, less the GPUs that the CPUs and RAM cannot feed."""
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
    """Where Nova picks the cards, assume that it fills them one after another."""
    take = {}
    for address, load in loads.items():
        if slots > 0 and load.free > 0:
            take[address] = min(slots, load.free)
            slots -= take[address]
    return take
