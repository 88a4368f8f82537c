"""Keep a harvest server off the slots, CPUs and RAM that the broker holds for desktops."""

from __future__ import annotations

from collections import Counter

from nova_gpu.model.cloud import GpuHost, State
from nova_gpu.policy import capacity
from nova_gpu.scheduler import hostlevel
from nova_gpu.scheduler.candidates import Pools
from nova_gpu.scheduler.ledger import Ledger, pooled_key
from nova_gpu.scheduler.request import GpuRequest


def is_held(host: GpuHost, request: GpuRequest, pools: Pools, ledger: Ledger) -> bool:
    hold = ledger.holds.get(host.uuid)
    # The broker may have renewed it since the snapshot, so it lapses only in a later one.
    if hold is None or hold.until < ledger.read_at:
        return False
    left = _free_slots(host, pools, ledger)
    offers = [(card, offer) for card in host.cards.values() for offer in card.offers]
    taken: Counter[str] = Counter()
    for want in request.wants:
        classes = {offer.resource_class for card, offer in offers if want.reaches(card, offer)}
        taken.update(dict.fromkeys(classes, want.slots))
    cpus, ram_mb = ledger.cpus_and_ram(host)
    for name, claimed, wanted in (
        ("VCPU", cpus, request.cpus),
        ("PCPU", cpus, request.cpus),
        ("MEMORY_MB", ram_mb, request.ram_mb),
    ):
        if name in host.stock:
            left[name], taken[name] = host.stock[name].free - claimed, wanted
    return any(
        left[name] - taken[name] < held for name, held in hold.amounts.items() if taken[name]
    )


def _free_slots(host: GpuHost, pools: Pools, ledger: Ledger) -> Counter[str]:
    """By class, on the cards that are in service."""
    in_pools = hostlevel.free_by_card(host, pools)
    free: Counter[str] = Counter()
    for (address, name), (slots, _) in capacity.card_room(capacity.Node(host)).items():
        providers = host.providers_of(address, name)
        if host.cards[address].state is State.OK:
            free[name] += slots if providers else in_pools.get(address, slots)
            free[name] -= sum(ledger.total(provider.uuid) for provider in providers)
    for name in free:
        free[name] -= ledger.total(pooled_key(host, name))
    return free
