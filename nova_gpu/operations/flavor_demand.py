"""Read how much each GPU flavor is used and waited for. Nothing here changes the cloud."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

from nova_gpu.capacity.advice import FlavorDemand
from nova_gpu.capacity.fitting import Node
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.clients import cloud_state
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cloud import Cloud, is_no_host
from nova_gpu.errors import ApiError, CloudError
from nova_gpu.model.cloud import Stock
from nova_gpu.model.request import is_harvest


@dataclass(frozen=True)
class CloudUse:
    """`nodes` are as they would be without harvest servers, which `fillers` counts by card."""

    nodes: Sequence[Node]
    pressures: Sequence[FlavorDemand]
    fillers: Mapping[tuple[str, str], int]


def read(cloud: Cloud, note: Callable[[str], None]) -> CloudUse:
    found = cloud_state.read(cloud)
    for text in found.notes:
        note(text)
    names = {flavor.id: flavor.name for flavor in found.flavors}
    waiting = Counter({names.get(key): n for key, n in _queues(cloud, note).items()})
    running: Counter[str] = Counter()
    lent: Counter[tuple[str, str]] = Counter()
    for server in cloud.nova.servers.list(search_opts={"all_tenants": True}, limit=-1):
        name = server.flavor.get("original_name")
        placed = bool(server.to_dict().get("OS-EXT-SRV-ATTR:host"))
        if is_harvest(server.flavor.get("extra_specs", {})):
            lent.update(_held(cloud, server.id) if placed else {})
            node_name = server.to_dict().get("OS-EXT-SRV-ATTR:hypervisor_hostname")
            wants = wants_of(server.flavor["extra_specs"])
            lent.update((node_name, want.handle) for want in wants if want.by_alias)
        elif placed:
            running[name] += 1
        elif _found_no_host(server):
            waiting[name] += 1
    harvest = {flavor.name for flavor in found.flavors if is_harvest(flavor.extra_specs)}
    pressures = [
        FlavorDemand(demand, waiting[demand.name], running[demand.name])
        for demand in found.demands
        if demand.name not in harvest
    ]
    fillers: Counter[tuple[str, str]] = Counter()
    for node in found.nodes:
        for uuid, provider in node.host.providers.items():
            fillers[node.host.name, provider.card] += lent[uuid, provider.resource_class]
    return CloudUse([_without(node, lent) for node in found.nodes], pressures, fillers)


def _queues(cloud: Cloud, note: Callable[[str], None]) -> Counter[str]:
    """By flavor ID. Nobody waits for a GPU whose desktop is starting, or whose pool is full."""
    try:
        pools = BrokerClient(cloud).call("GET", "pools")["pools"]
    except (CloudError, ApiError) as error:
        note(f"Going on without the desktops' queues: {error}")
        return Counter()
    queues: Counter[str] = Counter()
    for pool in pools:
        if "settings" in pool and not pool["closing"]:
            coming = pool["ready"] + pool["starting"]
            short = min(pool["queued"], pool["maximum"] - pool["in_use"]) - coming
            queues[pool["settings"]["flavor"]] += max(short, 0)
    return queues


def _found_no_host(server: Any) -> bool:
    fault = server.to_dict().get("fault") or {}
    return bool(server.status == "ERROR" and is_no_host(fault.get("message", "")))


def _held(cloud: Cloud, server_id: str) -> dict[tuple[str, str], int]:
    held = cloud.placement.held_by(server_id)
    return {(uuid, name): n for uuid in held for name, n in held[uuid].items()}


def _without(node: Node, lent: Counter[tuple[str, str]]) -> Node:
    """`lent` is by provider and class, and for PCI outside Placement by node name and alias."""
    host = node.host
    providers = {
        uuid: dataclasses.replace(p, used=max(p.used - lent[uuid, p.resource_class], 0))
        for uuid, p in host.providers.items()
    }
    stock = {
        name: Stock(each.capacity, max(each.used - lent[host.uuid, name], 0))
        for name, each in host.stock.items()
    }
    pooled = {name: max(n - lent[host.uuid, name], 0) for name, n in host.pooled_use.items()}
    untracked = {name: max(n - lent[host.name, name], 0) for name, n in node.untracked.items()}
    host = dataclasses.replace(host, providers=providers, stock=stock, pooled_use=pooled)
    return dataclasses.replace(node, host=host, untracked=untracked)
