"""What a GPU host has free, in the packing policy's terms."""

from __future__ import annotations

import sys
from typing import Mapping

from nova_gpu.model.cloud import CardFacts, GpuHost, State
from nova_gpu.packing.sizes import CardCapacity, HostCapacity

CPU_CLASSES = ("VCPU", "PCPU")
RAM_CLASS = "MEMORY_MB"

# For a node that reports no such inventory.
_PLENTY = 10**9


def kind_of(card: CardFacts) -> str:
    """Return a name that is the same for cards which serve the same requests."""
    return sys.intern(" ".join([card.model, *(offer.resource_class for offer in card.offers)]))


def free_slots(host: GpuHost) -> dict[str, int]:
    return {uuid: max(p.capacity - p.used, 0) for uuid, p in host.providers.items()}


def loads_of(
    host: GpuHost, free: Mapping[str, int], untracked: Mapping[str, int] | None = None
) -> dict[str, CardCapacity]:
    """Return the slots of each card, by its address.

    `free` is by provider, and `untracked` has the free slots of cards that have no provider.
    Nova offers a slot for each VF that it was given, so a card's own count is the limit.
    """
    advertised: dict[str, int] = {}
    used: dict[str, int] = {}
    for uuid, provider in host.providers.items():
        advertised[provider.card] = advertised.get(provider.card, 0) + provider.capacity
        used[provider.card] = used.get(provider.card, 0) + provider.capacity - free[uuid]
    pooled = dict(host.pooled_use)
    loads = {}
    for address, card in host.cards.items():
        slots = sum(offer.slots for offer in card.offers)
        if address in advertised:
            slots = min(advertised[address], slots or advertised[address])
            left = max(slots - used[address], 0)
        elif slots:
            name = card.offers[0].resource_class
            taken = min(pooled.get(name, 0), slots)
            pooled[name] = pooled.get(name, 0) - taken
            left = (untracked or {}).get(address, slots - taken)
        else:
            continue
        left = left if card.state is State.OK else 0
        loads[address] = CardCapacity(slots, left, card.numa_node, kind_of(card))
    return loads


def room_of(
    host: GpuHost, loads: Mapping[str, CardCapacity], cpus: int = 0, ram_mb: int = 0
) -> HostCapacity:
    """Return what is free on the host, less the `cpus` and `ram_mb` taken since it was read."""
    stocks = [host.stock[name] for name in CPU_CLASSES if name in host.stock]
    ram = host.stock.get(RAM_CLASS)
    return HostCapacity(
        cards=tuple(loads.values()),
        cpus=sum(stock.free for stock in stocks) - cpus if stocks else _PLENTY,
        ram_mb=ram.free - ram_mb if ram else _PLENTY,
        total_cpus=sum(stock.capacity for stock in stocks),
        total_ram_mb=ram.capacity if ram else 0,
    )
