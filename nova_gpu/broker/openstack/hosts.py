"""The GPU hosts as operators see them: each card's slots, its servers, and Nova's word on both."""

from __future__ import annotations

import dataclasses
from typing import Callable, Mapping, NamedTuple, Sequence

from nova_gpu.broker.openstack.nova import Nova
from nova_gpu.broker.openstack.supply import Supply
from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients.cards import CardUse


class HostUse(NamedTuple):
    """A host with its cards. `room` has the free and all the slots of each card and class."""

    node: Node
    cards: Sequence[CardUse]
    room: Mapping[tuple[str, str], tuple[int, int]]


class HostsReading(NamedTuple):
    """`faults` has Nova's message for each server in ERROR, by its ID."""

    at: float
    hosts: Sequence[HostUse]
    faults: Mapping[str, str]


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
        cards: dict[str, list[CardUse]] = {}
        for use in self._supply.cards():
            cards.setdefault(use.host.uuid, []).append(use)
        nodes = {node.host.uuid: node for node in self._supply.survey().nodes} if cards else {}
        hosts = []
        for uuid, uses in cards.items():
            # The slots are counted in the reading of Placement that named their servers.
            node = dataclasses.replace(nodes.get(uuid, Node(uses[0].host)), host=uses[0].host)
            hosts.append(HostUse(node, uses, fitting.card_room(node)))
        faults = {server.id: server.fault for server in self._nova.in_error()}
        self.last = found = HostsReading(now, hosts, faults)
        return found
