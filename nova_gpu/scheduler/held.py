"""Keep a harvest server off the slots, CPUs and RAM that the broker holds for desktops."""

from __future__ import annotations

from collections import Counter
from typing import Mapping

from nova_gpu.capacity import fitting
from nova_gpu.model.cloud import GpuHost, State
from nova_gpu.scheduler import hostlevel
from nova_gpu.scheduler.allocations import RequestAllocations, pooled_key
from nova_gpu.scheduler.candidates import Pools
from nova_gpu.scheduler.request import GpuRequest


def is_held(
    host: GpuHost, request: GpuRequest, pools: Pools, allocations: RequestAllocations
) -> bool:
    """Return whether the request would leave the host with less free than is held."""
    hold = allocations.holds.get(host.uuid)
    # The broker may have renewed it since the snapshot, so it lapses only in a later one.
    if hold is None or hold.until < allocations.read_at:
        return False
    return leaves_less(hold.amounts, host, request, pools, allocations)


def leaves_less(
    amounts: Mapping[str, int],
    host: GpuHost,
    request: GpuRequest,
    pools: Pools,
    allocations: RequestAllocations,
) -> bool:
    """Return whether the request would leave less than these amounts, of a class that it takes."""
    left = _free_slots(host, pools, allocations)
    offers = [(card, offer) for card in host.cards.values() for offer in card.offers]
    taken: Counter[str] = Counter()
    for want in request.wants:
        classes = {offer.resource_class for card, offer in offers if want.reaches(card, offer)}
        taken.update(dict.fromkeys(classes, want.slots))
    cpus, ram_mb = allocations.cpus_and_ram(host)
    for name, claimed, wanted in (
        ("VCPU", cpus, request.cpus),
        ("PCPU", cpus, request.cpus),
        ("MEMORY_MB", ram_mb, request.ram_mb),
        ("DISK_GB", allocations.total(pooled_key(host, "disk")), request.disk_gb),
    ):
        if name in host.stock:
            left[name], taken[name] = host.stock[name].free - claimed, wanted
    return any(left[name] - taken[name] < held for name, held in amounts.items() if taken[name])


def _free_slots(host: GpuHost, pools: Pools, allocations: RequestAllocations) -> Counter[str]:
    """Return the free slots of each class, on the cards that are in service."""
    in_pools = hostlevel.free_by_card(host, pools)
    free: Counter[str] = Counter()
    for (address, name), (slots, _) in fitting.card_room(fitting.Node(host)).items():
        providers = host.providers_of(address, name)
        if host.cards[address].state is State.OK:
            free[name] += slots if providers else in_pools.get(address, slots)
            free[name] -= sum(allocations.total(provider.uuid) for provider in providers)
    for name in free:
        free[name] -= allocations.total(pooled_key(host, name))
    return free
