"""Judge a host where Nova or the hypervisor picks the card, and we cannot.

That is so for PCI devices that are not in Placement, on XenServer and Hyper-V, and for
everything before Nova 27. Such a host must be refused for as long as it could hand over an unfit
card.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.capacity import card_match
from nova_gpu.model import resource_names
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer
from nova_gpu.packing import costs, supply
from nova_gpu.packing.sizes import CardCapacity
from nova_gpu.scheduler.request import GpuRequest
from nova_gpu.scheduler.verdict import LEFT_OVER, UNKNOWN_CARD, Verdict

Pool = Mapping[str, Any]


@dataclass(frozen=True)
class _Reach:
    """A card that Nova could hand over. If `free` is a guess, it may be free although it says 0."""

    card: CardFacts
    offer: Offer
    free: int
    maybe_free: bool


def judge(
    host: GpuHost, request: GpuRequest, pci_pools: Sequence[Pool], claimed: Mapping[str, int] | None
) -> Verdict:
    """Return the cards that the request would probably get on the host, or why it is refused.

    `claimed` counts, by class, the slots taken since the snapshot. It is None where the counts are
    too old to refuse a host for being full.
    """
    demands = [(list(_by_alias(host, pci, pci_pools)), pci.count) for pci in request.pci]
    refusals, loads, take = {}, {}, {}
    if request.is_choosy and any(
        _has_unknown_device(host, pci, reaches, pci_pools)
        for pci, (reaches, _) in zip(request.pci, demands)
    ):
        refusals[host.name] = UNKNOWN_CARD
    for name, slots in request.resources.items():
        reaches = list(_by_class(host, name, (claimed or {}).get(name, 0)))
        demands.append((reaches, slots))
        # Each member of a XenServer pool tells Placement that it has the whole pool's vGPUs.
        overstated = host.hypervisor is Hypervisor.XENSERVER and name == "VGPU"
        if overstated and claimed is not None and sum(reach.free for reach in reaches) < slots:
            refusals.update(dict.fromkeys(host.cards or [host.name], "full"))
    for reaches, slots in demands:
        reached = {}
        for reach in reaches:
            reason = card_match.why_unfit(reach.card, reach.offer, request.constraints)
            if reason is not None and reach.maybe_free:
                refusals[reach.card.address] = reason
            reached[reach.card.address] = CardCapacity(
                reach.offer.slots, reach.free, kind=supply.kind_of(reach.card)
            )
        loads.update(reached)
        take.update(costs.likely_take(reached, slots))
    return Verdict(loads, [(loads[address], count) for address, count in take.items()], refusals)


def left_over_refusals(host: GpuHost, request: GpuRequest) -> dict[str, str]:
    """Return the cards whose left-over providers Nova could allocate from."""
    return {
        provider.card: LEFT_OVER
        for provider in host.left_over.values()
        if provider.resource_class in request.resources and provider.used < provider.capacity
    }


def _has_unknown_device(
    host: GpuHost, pci: Any, reaches: Sequence[_Reach], pools: Sequence[Pool]
) -> bool:
    """Return whether an alias could also get a free device that is none of the cards reached."""
    return bool(reaches) and any(
        pool["count"]
        and any(_has_ids(pool, spec) for spec in pci.spec)
        and not any(_may_hold(pool, reach.card, host.hypervisor) for reach in reaches)
        for pool in pools
    )


def _has_ids(pool: Pool, spec: Mapping[str, Any]) -> bool:
    keys = [key for key in ("vendor_id", "product_id", "dev_type") if key in spec]
    return "vendor_id" in keys and all(
        str(spec[key]).lower() == str(pool.get(key)).lower() for key in keys
    )


def free_by_card(host: GpuHost, pci_pools: Sequence[Pool]) -> dict[str, int]:
    """Return the free slots of each PCI card, as far as Nova's pools tell them apart."""
    return {reach.card.address: reach.free for reach in _by_alias(host, None, pci_pools)}


def _by_alias(host: GpuHost, pci: Any, pools: Sequence[Pool]) -> Iterator[_Reach]:
    left = [pool["count"] for pool in pools]
    for card in host.cards.values():
        for offer in card.offers:
            if not card.mode.is_pci or (pci is not None and not _answers(card, offer, pci)):
                continue
            free, maybe_free = 0, False
            for index, pool in enumerate(pools):
                if pool["count"] and _may_hold(pool, card, host.hypervisor):
                    share = min(left[index], offer.slots - free)
                    left[index] -= share
                    free, maybe_free = free + share, True
            yield _Reach(card, offer, free, maybe_free)


def _answers(card: CardFacts, offer: Offer, pci: Any) -> bool:
    if offer.alias == pci.alias_name:
        return True
    for spec in pci.spec:
        vendor_id = str(spec.get("vendor_id", "")).lower()
        product_id = str(spec.get("product_id", card.product_id)).lower()
        if vendor_id == card.vendor_id and (
            product_id == card.product_id
            or offer.resource_class == resource_names.default_pci_class(vendor_id, product_id)
        ):
            return bool(spec.get("dev_type") != "type-VF" or card.mode is not Mode.PASSTHROUGH)
    return False


def _may_hold(pool: Pool, card: CardFacts, hypervisor: Hypervisor) -> bool:
    """Return whether the card, or a VF of it, could be in this pool of Nova's.

    Before Nova 27 a pool has no address, and holds all the like devices of a NUMA node.
    """
    # Hyper-V attaches any free device with the right ids, whichever Nova claimed.
    if "address" in pool and hypervisor is not Hypervisor.HYPERV:
        return bool(pool["address"] == card.address)
    sliced = card.mode is not Mode.PASSTHROUGH
    return (
        str(pool["vendor_id"]).lower() == card.vendor_id
        and (pool.get("dev_type") == "type-VF") == sliced
        and (sliced or str(pool["product_id"]).lower() == card.product_id)
        and (pool.get("numa_node") is None or card.numa_node in (None, pool["numa_node"]))
    )


def _by_class(host: GpuHost, resource_class: str, claimed: int) -> Iterator[_Reach]:
    pooled_used = host.pooled_use.get(resource_class, 0) + claimed
    for card in host.cards.values():
        offer = card.offer(resource_class)
        if offer is None:
            continue
        providers = host.providers_of(card.address, resource_class)
        if providers:
            free = max(offer.slots - sum(provider.used for provider in providers), 0)
        else:
            free = max(offer.slots - pooled_used, 0)
            pooled_used = max(pooled_used - offer.slots, 0)
        # A count from the snapshot is too old to prove that an unfit card is still full.
        yield _Reach(card, offer, free, maybe_free=offer.slots > 0)
