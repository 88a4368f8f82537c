"""Read a running cloud's GPU hosts and their servers from Placement. Nothing here changes it."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.model_names import VENDORS
from nova_gpu.packing import supply
from nova_gpu.packing.sizes import CardCapacity, HostCapacity, RequestSize
from nova_gpu.placement.snapshot import SnapshotReader

# Intel's id is left out, since it is mostly on network cards.
_GPU_CLASSES = (
    "VGPU",
    "PGPU",
    "CUSTOM_VGPU",
    "CUSTOM_VF_",
    "CUSTOM_GPU",
    *(f"CUSTOM_PCI_{id_.upper()}_" for id_, name in VENDORS.items() if name != "intel"),
)


@dataclass(frozen=True)
class LiveCloud:
    """The hosts as they are and as they were when empty, and their servers, oldest first."""

    now: Sequence[HostCapacity]
    empty: Sequence[HostCapacity]
    servers: Sequence[RequestSize]


def read(cloud: Cloud, note: Callable[[str], None]) -> LiveCloud:
    hosts = _hosts(cloud)
    untracked = sorted(host.name for host in hosts if not host.providers)
    if untracked:
        note(f"Leaving out {', '.join(untracked)}: Placement does not track their cards.")
    hosts = [host for host in hosts if host.providers]
    if not hosts:
        raise CloudError("Placement tracks no GPUs in this cloud, so there is nothing to replay")
    everyone = cloud.nova.servers.list(search_opts={"all_tenants": True}, limit=-1)
    # Nova lists the newest first, and its times have only whole seconds.
    ages = {server.id: age for age, server in enumerate(everyone)}
    now, empty, servers = [], [], []
    for host in hosts:
        host = _in_service(host)
        loads = supply.loads_of(host, supply.free_slots(host))
        room = supply.room_of(host, loads)
        idle = tuple(load._replace(free=load.slots) for load in room.cards)
        now.append(room)
        empty.append(room._replace(cards=idle, cpus=room.total_cpus, ram_mb=room.total_ram_mb))
        servers += [
            (ages.get(key, -1), shape) for key, shape in _servers(cloud, host, loads).items()
        ]
    if not any(shape.cards for _, shape in servers):
        raise CloudError("no server holds a GPU, so there is nothing to replay; try simulate trace")
    return LiveCloud(now, empty, [shape for _, shape in sorted(servers, key=lambda pair: -pair[0])])


def _in_service(host: GpuHost) -> GpuHost:
    """Health is left aside, so that every policy has the same cards as the servers have now."""
    tracked = {provider.card for provider in host.providers.values()}
    cards = {
        address: CardFacts(address, card.model, numa_node=card.numa_node, offers=card.offers)
        for address, card in host.cards.items()
        if address in tracked
    }
    return dataclasses.replace(host, cards=cards)


def _hosts(cloud: Cloud) -> list[GpuHost]:
    """Where no agent runs yet, each of Nova's GPU providers stands for a card."""
    hosts = dict(SnapshotReader(cloud.placement).read().hosts)
    listed = {provider["uuid"]: provider for provider in cloud.placement.providers()}
    bare: dict[str, dict[str, Provider]] = defaultdict(dict)
    for uuid, provider in listed.items():
        root = provider["root_provider_uuid"]
        if root != uuid and root not in hosts:
            for name, stock in _stock(cloud, uuid).items():
                if name.startswith(_GPU_CLASSES) and stock.capacity:
                    bare[root][uuid] = Provider(uuid, uuid, name, stock.capacity, stock.used)
    for root, providers in bare.items():
        cards = {
            uuid: CardFacts(uuid, offers=(Offer(p.resource_class, p.capacity),))
            for uuid, p in providers.items()
        }
        name, stocks = listed[root]["name"], _stock(cloud, root)
        hosts[root] = GpuHost(root, name, cards=cards, providers=providers, stock=stocks)
    return sorted(hosts.values(), key=lambda host: host.name)


def _stock(cloud: Cloud, uuid: str) -> dict[str, Stock]:
    inventories = cloud.placement.inventories(uuid)
    used = cloud.placement.get(f"/resource_providers/{uuid}/usages")["usages"]
    return {
        name: Stock(int((x["total"] - x["reserved"]) * x["allocation_ratio"]), used.get(name, 0))
        for name, x in inventories.items()
    }


def _servers(
    cloud: Cloud, host: GpuHost, loads: Mapping[str, CardCapacity]
) -> dict[str, RequestSize]:
    """Each may go to any card like the one that it has."""
    slots: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for uuid, provider in host.providers.items():
        for key, held in _allocations(cloud, uuid).items() if provider.used else ():
            slots[key][provider.card] += held["resources"].get(provider.resource_class, 0)
    shapes = {}
    for key, held in _allocations(cloud, host.uuid).items():
        own, cards = held["resources"], slots.get(key)
        cpus = sum(own.get(name, 0) for name in supply.CPU_CLASSES)
        shapes[key] = RequestSize(cpus, own.get(supply.RAM_CLASS, 0))
        if cards:
            address = max(cards, key=cards.__getitem__)
            load = loads[address]
            shapes[key] = shapes[key]._replace(
                cards=len(cards),
                slots=cards[address],
                card_slots=load.slots,
                kinds=frozenset(loads[card].kind for card in cards),
            )
    return shapes


def _allocations(cloud: Cloud, uuid: str) -> dict[str, Any]:
    return cloud.placement.consumers(uuid)
