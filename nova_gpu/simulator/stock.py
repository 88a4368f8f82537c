"""Stock Nova: its real default weighers choose the host, and Placement's order the card."""

from __future__ import annotations

import types
from typing import Any

from nova import objects
from nova import weights as nova_weights
from nova.scheduler import host_manager, weights

from nova_gpu.packing.sizes import HostCapacity, RequestSize
from nova_gpu.simulator.cluster import Cluster, Place


class StockNova:
    """Nova's handler would take a quarter of an hour for each replay of a large trace.

    No default weigher's raw weight depends on a plain request, so each is asked only when a host
    changes. The weights are then normalised and summed over the hosts that fit, as Nova does.
    """

    def __init__(self, cluster: Cluster) -> None:
        objects.register_all()
        self._cluster = cluster
        self.spec = objects.RequestSpec(
            instance_group=None, image=objects.ImageMeta(properties=objects.ImageMetaProps())
        )
        self.weighers = [kind() for kind in weights.all_weighers()]
        first = self.host_state(0)
        pairs = [(weigher, weigher.weight_multiplier(first)) for weigher in self.weighers]
        self._weighted = [pair for pair in pairs if pair[1]]
        self._raw = [self._weigh(host) for host in range(len(cluster.rooms))]
        self._followed = len(cluster.changes)
        self._fitting: dict[Any, tuple[int, set[int]]] = {}

    def host_state(self, host: int) -> Any:
        room = self._cluster.rooms[host]
        state = host_manager.HostState(str(host), str(host), "cell")
        state.vcpus_total, state.vcpus_used = room.total_cpus, room.total_cpus - room.cpus
        state.total_usable_ram_mb, state.free_ram_mb = room.total_ram_mb, room.ram_mb
        state.cpu_allocation_ratio = state.ram_allocation_ratio = 1.0
        state.hypervisor_version = 1
        state.pci_stats = types.SimpleNamespace(pools=[{"count": self._free_pci_devices(room)}])
        return state

    def place(self, task: RequestSize) -> Place | None:
        for host in set(self._cluster.changes[self._followed :]):
            self._raw[host] = self._weigh(host)
        self._followed = len(self._cluster.changes)
        rooms = self._cluster.rooms
        hosts = [
            host
            for host in sorted(self._with_cards_for(task))
            if rooms[host].cpus >= task.cpus and rooms[host].ram_mb >= task.ram_mb
        ]
        if not hosts:
            return None
        totals = [0.0] * len(hosts)
        for (weigher, multiplier), raw in zip(self._weighted, zip(*(self._raw[h] for h in hosts))):
            if raw.count(raw[0]) < len(raw):
                scaled = nova_weights.normalize(raw, weigher.minval, weigher.maxval)
                totals = [total + multiplier * weight for total, weight in zip(totals, scaled)]
        host = hosts[totals.index(max(totals))]
        return Place(host, tuple(self._cluster.eligible(rooms[host], task)[: task.cards]))

    def _with_cards_for(self, task: RequestSize) -> set[int]:
        size, cluster = task._replace(cpus=0, ram_mb=0), self._cluster
        followed, hosts = self._fitting.get(size, (None, set()))
        changed = range(len(cluster.rooms)) if followed is None else set(cluster.changes[followed:])
        for host in changed:
            (hosts.add if cluster.fits(cluster.rooms[host], size) else hosts.discard)(host)
        self._fitting[size] = len(cluster.changes), hosts
        return hosts

    def _weigh(self, host: int) -> list[float]:
        weighed = [weights.WeighedHost(self.host_state(host), 0.0)]
        return [weigher.weigh_objects(weighed, self.spec)[0] for weigher, _ in self._weighted]

    def _free_pci_devices(self, room: HostCapacity) -> int:
        """A card that can only be had whole is passed through, and so counts for PCIWeigher."""
        return 0 if self._cluster.retyping else sum(x.free for x in room.cards if x.slots == 1)
