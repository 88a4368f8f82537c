"""The PCI devices that nova-compute will take for a server that moves to its host.

On a resize, a cold migration or an evacuation, nova-compute takes the first free devices with the
alias's ids, whatever their class and whichever were allocated. It then adds them to the allocation.
A claim on other devices would be lost to the cloud for as long as the server stays.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, List, Sequence

from nova import exception, objects
from nova.virt import hardware

from nova_gpu.model.cloud import GpuHost
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.candidates import Candidate
from nova_gpu.scheduler.request import GpuRequest

# By the ID of a PCI request, the provider of each of its devices.
_Take = Dict[str, List[str]]


class Move:
    """One host's allocation candidates, with the devices that its nova-compute will take."""

    def __init__(
        self,
        state: Any,
        host: GpuHost,
        request: GpuRequest,
        candidates: Sequence[Candidate],
        allocations: RequestAllocations,
    ) -> None:
        self._state, self._host, self._request, self._candidates = state, host, request, candidates
        self._allocations = allocations
        # By the ID of a PCI request, the class of each provider that Placement offers for it.
        self._offered: dict[str, dict[str, str]] = defaultdict(dict)
        for candidate in candidates:
            for group, uuids in candidate.get("mappings", {}).items():
                for pci in request.pci:
                    if group.startswith(f"{pci.request_id}-"):
                        resources = candidate["allocations"][uuids[0]]["resources"]
                        self._offered[pci.request_id][uuids[0]] = next(iter(resources))

    @property
    def is_in_placement(self) -> bool:
        return bool(self._offered and self._state.pci_stats)

    def turns(self) -> Iterator[list[Candidate]]:
        """Yield the candidates of the next server to arrive, then of the one after it, and so on.

        They end where nova-compute would take a device that the flavor does not ask for, or that
        Placement does not offer.
        """
        stats = copy.deepcopy(self._state.pci_stats)
        stats.pools = [pool for pool in stats.pools if not self._is_promised(pool.get("rp_uuid"))]
        last = None
        while take := self._take_from(stats):
            if any(set(take[key]) - offered.keys() for key, offered in self._offered.items()):
                return
            if take != last:
                rewritten = (self._with(take, candidate) for candidate in self._candidates)
                yield list({repr(each): each for each in rewritten}.values())
            last = take

    def _is_promised(self, uuid: str) -> bool:
        """Return whether a server on its way has the provider, which Nova's pools do not show."""
        provider = self._host.providers.get(uuid)
        if provider is None or any(uuid in each for each in self._offered.values()):
            return False
        # Placement also leaves out one that is reserved, lacks a trait, or is past its limit.
        offer = self._host.cards[provider.card].offer(provider.resource_class)
        slots = max(provider.capacity, offer.slots if offer else 1)
        return provider.used + self._allocations.total(uuid) >= slots and any(
            provider.resource_class in each.values() for each in self._offered.values()
        )

    def _take_from(self, stats: Any) -> _Take:
        """Take one server's devices by Nova's own rules. It is empty if they are not to be had."""
        cells = None
        if self._request.topology is not None:
            fitted = hardware.numa_fit_instance_to_host(
                self._state.numa_topology,
                self._request.topology.obj_clone(),
                provider_mapping=None,
                limits=objects.NUMATopologyLimits(
                    cpu_allocation_ratio=self._state.cpu_allocation_ratio,
                    ram_allocation_ratio=self._state.ram_allocation_ratio,
                ),
                pci_requests=self._request.pci,
                pci_stats=stats,
            )
            if fitted is None:
                return {}
            cells = fitted.cells
        take = {}
        for pci in self._request.pci:
            before = _free(stats)
            try:
                stats.apply_requests([pci], None, cells)
            except exception.PciDeviceRequestFailed:
                return {}
            take[pci.request_id] = list((before - _free(stats)).elements())
        return take

    def _with(self, take: _Take, candidate: Candidate) -> Candidate:
        """Return the candidate with these devices in place of its own."""
        allocations, mappings = dict(candidate["allocations"]), dict(candidate["mappings"])
        amounts: Counter[tuple[str, str]] = Counter()
        for request_id, offered in self._offered.items():
            for number, uuid in enumerate(take[request_id]):
                group = f"{request_id}-{number}"
                allocations.pop(mappings[group][0], None)
                mappings[group] = [uuid]
                amounts[uuid, offered[uuid]] += 1
        for (uuid, name), amount in amounts.items():
            allocations[uuid] = {"resources": {name: amount}}
        return {**candidate, "allocations": allocations, "mappings": mappings}


def _free(stats: Any) -> Counter[str]:
    counts: Counter[str] = Counter()
    for pool in stats.pools:
        counts[pool.get("rp_uuid", "")] += pool["count"]
    return counts
