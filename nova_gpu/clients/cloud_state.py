"""Read what capacity and explanation need from a cloud. Nothing here changes it."""

from __future__ import annotations

import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Collection, Iterator, Mapping, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.clients.cloud import Cloud
from nova_gpu.clients.paging import by_marker
from nova_gpu.errors import ExtraSpecError, NoGpuHosts
from nova_gpu.model.cloud import ChangeStage, GpuHost
from nova_gpu.model.flavor import Flavor, Size
from nova_gpu.model.floors import EVERYONE, HARVEST, Floor, binding
from nova_gpu.model.resource_names import GPU_CLASSES
from nova_gpu.placement.holds import Hold
from nova_gpu.placement.snapshot import Snapshot, SnapshotReader

_GPU_ALIASES = ("gpu-", "vgpu-")
_HOSTS_ASKED_ONE_BY_ONE = 20
# For so long after it has started a change of a card, a host may be silent.
RESTART_S = 600


@dataclass(frozen=True)
class CloudState:
    """`services` names each node's nova-compute host. `demands` are those of the GPU flavors."""

    nodes: Sequence[Node]
    services: Mapping[str, str]
    flavors: Sequence[Any]
    demands: Sequence[FlavorNeeds]
    notes: Sequence[str]
    holds: Mapping[str, Hold] = field(default_factory=dict)
    floors: Mapping[str, Sequence[Floor]] = field(default_factory=dict)

    def held(self, now: float | None = None) -> dict[str, Mapping[str, int]]:
        """Return the amounts of the holds that have not lapsed, by host."""
        now = now or time.time()
        return {host: hold.amounts for host, hold in self.holds.items() if hold.until >= now}

    def reserved(
        self, demand: FlavorNeeds, key: int = EVERYONE, now: float | None = None
    ) -> dict[str, Mapping[str, int]]:
        """Return what a boot with this key must leave free, by host."""
        key, now = HARVEST if demand.is_harvest else key, now or time.time()
        found = {host: binding(own, key, now) for host, own in self.floors.items()}
        return {host: floor.amounts for host, floor in found.items() if floor and floor.amounts}


class Reader:
    """Keep one for repeated reads: it asks for a host's inventories only when its size changes."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._snapshots = SnapshotReader(cloud.placement)
        self._max_units: dict[object, dict[str, int]] = {}
        self._lock = threading.Lock()

    def read(self) -> CloudState:
        with self._lock:
            snapshot, known = self._snapshots.read(), self._max_units
            sizes = {host.uuid: _size_of(host) for host in snapshot.hosts.values()}
            for uuid, size in sizes.items():
                if size not in known:
                    known[size] = _max_units(self._cloud, uuid)
            self._max_units = {size: known[size] for size in sizes.values()}
        return _state(self._cloud, snapshot, {uuid: known[size] for uuid, size in sizes.items()})


def read(cloud: Cloud) -> CloudState:
    return Reader(cloud).read()


def _size_of(host: GpuHost) -> object:
    return host.uuid, frozenset((name, stock.capacity) for name, stock in host.stock.items())


def _state(
    cloud: Cloud, snapshot: Snapshot, max_units: Mapping[str, Mapping[str, int]]
) -> CloudState:
    notes = [f"Cannot read {name}: {cause}" for name, cause in sorted(snapshot.unreadable.items())]
    if not snapshot.hosts:
        raise NoGpuHosts(
            notes[0]
            if notes
            else "no host has reported GPUs; start nova-gpu-agent on the GPU hosts"
        )
    hosts = sorted(snapshot.hosts.values(), key=lambda host: host.name)
    hypervisors = _hypervisors(cloud)
    zones = {each.host: each.zone for each in cloud.nova.services.list(binary="nova-compute")}
    services = {h.name: hypervisors[h.uuid].service["host"] for h in hosts if h.uuid in hypervisors}
    untracked = _untracked(cloud, hosts)
    nodes = [
        Node(
            *standing(host, hypervisors.get(host.uuid), time.time()),
            zones.get(services.get(host.name)),
            max_units[host.uuid],
            untracked.get(host.name, {}),
        )
        for host in hosts
    ]
    flavors, demands, handles = cloud.flavors(), [], fitting.handles_of(hosts)
    for flavor in sorted(flavors, key=lambda flavor: flavor.name):
        try:
            demand = demand_of(flavor.to_dict())
        except ExtraSpecError as error:
            notes.append(f"Leaving out flavor {flavor.name}: {error}")
            continue
        if asks_for_gpus(demand, handles):
            demands.append(demand)
    return CloudState(nodes, services, flavors, demands, notes, snapshot.holds, snapshot.floors)


def demand_of(flavor: Mapping[str, Any], from_volume: bool = False) -> FlavorNeeds:
    """Of a flavor, or of the copy that a server keeps."""
    name = flavor.get("original_name") or flavor["name"]
    size = Size(flavor["vcpus"], flavor["ram"], 0 if from_volume else flavor["disk"])
    ephemeral_gb = flavor.get("ephemeral", flavor.get("OS-FLV-EXT-DATA:ephemeral", 0))
    specs, swap_mb = flavor.get("extra_specs", {}), flavor.get("swap") or 0
    return fitting.demand_of(Flavor(name, size, specs, "", ephemeral_gb, swap_mb))


def asks_for_gpus(demand: FlavorNeeds, handles: frozenset[str]) -> bool:
    """A name that no card offers still counts, if it is one that only GPUs have."""
    return demand.remotefx is not None or any(
        want.handle in handles
        or want.handle.startswith(_GPU_ALIASES if want.by_alias else GPU_CLASSES)
        for want in demand.wants
    )


def barred_hosts(cloud: Cloud, hosts: Sequence[GpuHost]) -> dict[str, str]:
    """Return `host-down` or `host-disabled` for each of them that takes no server, by name."""
    hypervisors = _hypervisors(cloud)
    return {host.name: why for host in hosts if (why := _why_barred(hypervisors.get(host.uuid)))}


def _hypervisors(cloud: Cloud) -> dict[str, Any]:
    return {hypervisor.id: hypervisor for hypervisor in by_marker(cloud.nova.hypervisors.list)}


def standing(host: GpuHost, hypervisor: Any, now: float) -> tuple[GpuHost, str | None]:
    """Return the host, and why it is barred.

    Nova takes it for down while nova-compute restarts for a change of a card. It then takes no
    server, but keeps its reservations, and no other host's card is changed in its place.
    """
    why = _why_barred(hypervisor)
    is_enabled = hypervisor is not None and hypervisor.status == "enabled"
    if why and is_enabled and is_restarting(host, now):
        return replace(host, traits=host.traits | {"COMPUTE_STATUS_DISABLED"}), None
    return host, why


def is_restarting(host: GpuHost, now: float) -> bool:
    """Return whether it has lately started a change. Its changer does not report meanwhile."""
    changes = filter(None, (card.change for card in host.cards.values()))
    return any(c.stage is ChangeStage.STARTED and now - c.since < RESTART_S for c in changes)


def _why_barred(hypervisor: Any) -> str | None:
    if hypervisor is None or hypervisor.state != "up":
        return "host-down"
    return None if hypervisor.status == "enabled" else "host-disabled"


def _max_units(cloud: Cloud, node_uuid: str) -> dict[str, int]:
    """However much is overcommitted, one server cannot be larger than its host."""
    stock = cloud.placement.inventories(node_uuid)
    return {name: inventory["max_unit"] for name, inventory in stock.items()}


def _untracked(cloud: Cloud, hosts: Sequence[GpuHost]) -> dict[str, Counter[str]]:
    """Count by node and alias the PCI devices outside Placement, from the servers' flavors."""
    found: dict[str, Counter[str]] = {h.name: Counter() for h in hosts if _has_untracked_cards(h)}
    for node, server in servers_on(cloud, found):
        wants = wants_of(server.flavor.get("extra_specs", {}))
        found[node].update(want.handle for want in wants if want.by_alias)
    return found


def servers_on(cloud: Cloud, nodes: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield each server on the named compute nodes, after the name of its node."""
    # Each search costs Nova a query of every cell, so many hosts are asked for as one.
    searches = [{}] if len(nodes) > _HOSTS_ASKED_ONE_BY_ONE else [{"node": name} for name in nodes]
    for search in searches:
        for server in cloud.nova.servers.list(
            search_opts={"all_tenants": True, **search}, limit=-1
        ):
            node = server.to_dict().get("OS-EXT-SRV-ATTR:hypervisor_hostname")
            # Nova takes the name for a pattern.
            if node in nodes and search.get("node", node) == node:
                yield node, server


def _has_untracked_cards(host: GpuHost) -> bool:
    tracked = {provider.card for provider in host.providers.values()}
    cards = (card for card in host.cards.values() if card.mode.is_pci and card.offers)
    return any(card.address not in tracked for card in cards)
