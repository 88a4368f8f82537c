"""Read what the doctor compares in a cloud, with or without agents. Nothing here changes it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from nova_gpu.capacity.fitting import Node
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.clients import cloud_state
from nova_gpu.clients.cloud import Cloud
from nova_gpu.clients.migrations import moving_servers
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.model.resource_names import PREFIX
from nova_gpu.placement import activity, allocations
from nova_gpu.placement.allocations import Allocation
from nova_gpu.placement.snapshot import Snapshot, SnapshotReader

_SETTLED = ("ACTIVE", "PAUSED", "SHUTOFF", "SUSPENDED", "RESCUE")


@dataclass(frozen=True)
class AuditedServer:
    """A server of Nova's. Unless it is `settled` it is changing, and may hold anything."""

    id: str
    status: str
    node: str | None
    settled: bool
    extra_specs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Audit:
    """What was read of a cloud, with the mappings by the name of a compute node.

    `unreported` has, for a node without an agent, the totals of its device providers by class.
    `tracked` has the functions that have a provider. `stocked` are the classes that flavors ask
    for and that a node without an agent has. `strays` hold allocations and are no server.
    """

    snapshot: Snapshot = field(default_factory=Snapshot)
    nodes: Sequence[Node] = ()
    flavors: Sequence[Flavor] = ()
    servers: Mapping[str, AuditedServer] = field(default_factory=dict)
    unreported: Mapping[str, Mapping[str, Sequence[int]]] = field(default_factory=dict)
    tracked: Mapping[str, frozenset[str]] = field(default_factory=dict)
    allocations: Mapping[str, Sequence[Allocation]] = field(default_factory=dict)
    stocked: frozenset[str] = frozenset()
    strays: frozenset[str] = frozenset()


def read(cloud: Cloud) -> Audit:
    client = cloud.placement
    snapshot = SnapshotReader(client).read()
    trees: dict[str, list[dict[str, Any]]] = defaultdict(list)
    names = {}
    for provider in client.providers():
        if activity.is_activity_provider(provider["name"]):
            continue  # It is a root, but no node.
        trees[provider["root_provider_uuid"]].append(provider)
        names[provider["uuid"]] = provider["name"]
    unreported, tracked, held = {}, {}, {}
    for root, tree in trees.items():
        node, devices = names[root], allocations.device_providers(tree)
        host = snapshot.hosts.get(root)
        tracked[node] = frozenset(devices.values())
        if host is None and devices:
            unreported[node] = _totals(cloud, list(devices))
        idle = {p.uuid for p in host.all_providers if not p.used} if host else set()
        busy = {uuid: address for uuid, address in devices.items() if uuid not in idle}
        held[node] = allocations.on_providers(client, busy)
    everyone = cloud.nova.servers.list(search_opts={"all_tenants": True}, limit=-1)
    servers = {server.id: _server(server.to_dict()) for server in everyone}
    flavors = [_flavor(flavor.to_dict()) for flavor in cloud.flavors()]
    return Audit(
        snapshot=snapshot,
        nodes=cloud_state.read(cloud).nodes if snapshot.hosts else (),
        flavors=sorted(flavors, key=lambda flavor: flavor.name),
        servers=servers,
        unreported=unreported,
        tracked=tracked,
        allocations=held,
        stocked=_stocked(cloud, flavors, snapshot),
        strays=_strays(cloud, {a.consumer for each in held.values() for a in each} - set(servers)),
    )


def _totals(cloud: Cloud, providers: Sequence[str]) -> dict[str, list[int]]:
    totals = defaultdict(list)
    for uuid in providers:
        stock = cloud.placement.inventories(uuid)
        for name, inventory in stock.items():
            totals[name].append(inventory["total"])
    return dict(totals)


def _server(facts: Mapping[str, Any]) -> AuditedServer:
    return AuditedServer(
        facts["id"],
        facts["status"],
        facts.get("OS-EXT-SRV-ATTR:hypervisor_hostname"),
        facts["status"] in _SETTLED and not facts.get("OS-EXT-STS:task_state"),
        facts.get("flavor", {}).get("extra_specs", {}),
    )


def _flavor(facts: Mapping[str, Any]) -> Flavor:
    """Return the flavor without its root disk, which a server on a volume does not need."""
    size = Size(facts["vcpus"], facts["ram"], facts.get("OS-FLV-EXT-DATA:ephemeral") or 0)
    return Flavor(facts["name"], size, facts.get("extra_specs", {}), swap_mb=facts.get("swap") or 0)


def _stocked(cloud: Cloud, flavors: Sequence[Flavor], snapshot: Snapshot) -> frozenset[str]:
    """Return the classes that flavors ask for and that a node without an agent has."""
    # XenServer keeps its vGPUs on the node itself, and Cyborg names its providers otherwise.
    wants = (want for flavor in flavors for want in wants_of(flavor.extra_specs))
    asked = {want.handle for want in wants if not want.by_alias}
    known = {each["name"] for each in cloud.placement.get("/resource_classes")["resource_classes"]}
    return frozenset(
        name
        for name in asked & known
        if not name.startswith(PREFIX)
        and any(
            provider["root_provider_uuid"] not in snapshot.hosts
            for provider in cloud.placement.providers(resources=f"{name}:1")
        )
    )


def _strays(cloud: Cloud, consumers: set[str]) -> frozenset[str]:
    """Return those of these consumers that still hold something, and are no migration.

    A server that can still be restored keeps its devices, and is listed only among the deleted.
    """
    if not consumers:
        return frozenset()
    query = {"all_tenants": True, "deleted": True, "status": "SOFT_DELETED"}
    unknown = consumers - {each.id for each in cloud.nova.servers.list(search_opts=query, limit=-1)}
    unknown -= moving_servers(cloud, unknown).keys()
    return frozenset(consumer for consumer in unknown if cloud.placement.held_by(consumer))
