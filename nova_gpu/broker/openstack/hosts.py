"""The GPU hosts as operators see them: each card's slots, its servers, and Nova's word on both."""

from __future__ import annotations

from typing import Callable, Collection, Mapping, NamedTuple

from nova_gpu.broker.openstack.nova import Nova, NovaServer
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.capacity.fitting import Node
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.clients.cards import CardUse
from nova_gpu.errors import NoGpuHosts


class HostsReading(NamedTuple):
    """The `nodes` by name, and the GPU servers in ERROR by ID.

    `uses` has, by host and address, only the cards whose servers have been asked for.
    """

    at: float
    nodes: Mapping[str, Node]
    in_error: Mapping[str, NovaServer]
    uses: dict[str, dict[str, CardUse]]


class HostReader:
    """It keeps its `last` reading, which is all that is known while the cloud does not answer."""

    def __init__(self, supply: Supply, nova: Nova, clock: Callable[[], float]) -> None:
        self._supply = supply
        self._nova = nova
        self._clock = clock
        self.last: HostsReading | None = None

    def read(self, max_age_s: float = 0) -> HostsReading:
        now, last = self._clock(), self.last
        if last is not None and 0 <= now - last.at < max_age_s:
            return last
        try:
            nodes = {node.host.name: node for node in self._supply.survey().nodes}
        except NoGpuHosts:
            nodes = {}
        in_error = {each.id: each for each in self._nova.in_error() if wants_of(each.extra_specs)}
        self.last = found = HostsReading(now, nodes, in_error, {})
        return found

    def gpu_servers(self) -> list[NovaServer]:
        return [each for each in self._nova.changed(None) if wants_of(each.extra_specs)]

    def add_servers(self, reading: HostsReading, names: Collection[str]) -> None:
        """Find who is on these hosts' cards. That takes a call for each card that has changed."""
        found: dict[str, dict[str, CardUse]] = {n: {} for n in names if n not in reading.uses}
        for use in self._supply.cards([reading.nodes[n].host for n in found]) if found else ():
            found[use.host.name][use.card.address] = use
        reading.uses.update(found)
