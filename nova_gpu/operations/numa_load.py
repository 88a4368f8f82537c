"""Read what servers take of the GPU hosts' NUMA nodes, which only Nova knows."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import replace
from typing import Any, Iterable, Iterator, Mapping, Sequence

from novaclient import exceptions

from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.clients import cloud_state
from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.numa import GuestCell, NumaLoad


def with_load(cloud: Cloud, nodes: Sequence[Node], demands: Iterable[FlavorNeeds]) -> list[Node]:
    """Return the nodes, with their load where a flavor with NUMA cells could still start.

    It costs a call for each server with cells on those hosts.
    """
    bound = [demand for demand in demands if demand.cells]
    handles = fitting.handles_of([node.host for node in nodes])
    asked = {
        node.host.name
        for node in nodes
        if node.host.numa_nodes
        and any(fitting.count_fitting(node, demand, handles).count for demand in bound)
    }
    cells: dict[str, list[tuple[int, GuestCell]]] = defaultdict(list)
    for name, server in sorted(cloud_state.servers_on(cloud, asked), key=lambda s: s[1].created):
        # It may have been deleted since it was listed.
        with contextlib.suppress(ExtraSpecError, exceptions.NotFound):
            if wanted := cloud_state.demand_of(server.flavor).cells:
                cells[name] += placed_cells(wanted, cloud.nova.servers.topology(server.id))

    def loaded(node: Node) -> Node:
        stock = cloud.placement.inventories(node.host.uuid)
        ratios = (stock.get(name, {}).get("allocation_ratio") for name in ("VCPU", "MEMORY_MB"))
        return replace(node, numa_load=NumaLoad(tuple(cells[node.host.name]), *ratios))

    return [loaded(node) if node.host.name in asked else node for node in nodes]


def placed_cells(
    wanted: Sequence[GuestCell], topology: Mapping[str, Any]
) -> Iterator[tuple[int, GuestCell]]:
    """Yield a server's cells after their nodes. `topology` is what Nova's API says of it."""
    # The API gives the page size of the last cell alone.
    cells = [*wanted[:-1], *(replace(c, page_size=topology["pagesize_kb"]) for c in wanted[-1:])]
    for cell, placed in zip(cells, topology["nodes"]):
        if placed.get("host_node") is not None:
            yield placed["host_node"], cell
