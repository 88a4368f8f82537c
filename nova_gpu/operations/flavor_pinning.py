"""Shape a pinned flavor to the NUMA nodes of its hosts."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import AbstractSet, Callable, Sequence

from nova_gpu.capacity import fitting
from nova_gpu.model.cloud import GpuHost, Provider, State, Stock
from nova_gpu.model.flavor import Flavor, HostSize
from nova_gpu.model.numa import NumaNode

NODES_SPEC = "hw:numa_nodes"
PAGES_SPEC = "hw:mem_page_size"
HUGE_PAGES = "large"
_SMALL_STEP_MB = 128
_HUGE_STEP_MB = 1024


@dataclass(frozen=True)
class PinnedHost:
    """A host, the `cards` that the flavor is for, and how many `servers` those hold."""

    host: GpuHost
    size: HostSize
    cards: AbstractSet[str]
    servers: int


def pinned(flavor: Flavor, hosts: Sequence[PinnedHost]) -> Flavor:
    """Return the flavor with dedicated CPUs, and in a shape with which it can fill its cards.

    It spans more nodes than its share of a host only if its cards need that. It shrinks where that
    share does not lie evenly over its nodes.
    """
    specs = {**flavor.extra_specs, "hw:cpu_policy": "dedicated"}
    if all(has_mostly_huge_pages(each.host) for each in hosts):
        specs[PAGES_SPEC] = HUGE_PAGES
    flavor = replace(flavor, extra_specs=specs)
    # Most hosts of a cloud are alike.
    shares = list({repr((s.host, s.servers)): s for s in map(_share_of, hosts)}.values())
    most_nodes = max(len(share.host.numa_nodes) for share in shares)
    shapes = [_Shape(flavor, count, shares) for count in range(1, most_nodes + 1)]
    servers = [shape.servers(1, 1) for shape in shapes]
    able = [shape for shape, count in zip(shapes, servers) if 0 < count == max(servers)]
    if not able:
        return flavor
    cpus = flavor.size.vcpus
    fair = max(math.ceil(len(s.host.numa_nodes) * cpus / max(s.size.vcpus, 1)) for s in shares)
    compact = [shape for shape in able if shape.nodes <= fair] or able[:1]
    return max((shape.largest() for shape in compact), key=lambda each: each.size.vcpus)


def has_mostly_huge_pages(host: GpuHost) -> bool:
    small_mb = sum(node.pages_mb[min(node.pages_mb)] for node in host.numa_nodes if node.pages_mb)
    return 2 * small_mb < sum(node.memory_mb for node in host.numa_nodes)


def _share_of(whole: PinnedHost) -> PinnedHost:
    """Return the empty host with only the flavor's cards, and their part of each node."""
    host, size = whole.host, whole.size
    serving = [card for card in host.cards.values() if card.offers]
    on_node = Counter(card.numa_node for card in serving)
    ours = Counter(card.numa_node for card in serving if card.address in whole.cards)
    nodes = host.numa_nodes or _even_nodes(host, size)
    # The host's own RAM is on no node in particular, so each leaves its part of that.
    unreserved = min(size.ram_mb / (sum(node.memory_mb for node in nodes) or 1), 1)

    def part_of(node: NumaNode) -> NumaNode:
        part = Fraction(len(whole.cards), len(serving))
        if on_node[node.id]:
            part = Fraction(ours[node.id], on_node[node.id])
        free_mb = {kb: mb - node.reserved_mb.get(kb, 0) for kb, mb in node.pages_mb.items()}
        most_mb = node.memory_mb * unreserved
        pages_mb = {kb: _in_steps(min(mb, most_mb) * part) for kb, mb in free_mb.items()}
        return replace(
            node,
            memory_mb=sum(pages_mb.values()),
            cores=(1,) * int(sum(node.cores) * part),
            pages_mb=pages_mb,
            reserved_mb={},
        )

    providers = (
        Provider(f"{address} {o.resource_class}", address, o.resource_class, o.slots, 0)
        for address in sorted(whole.cards)
        for o in host.cards[address].offers
    )
    share = GpuHost(
        uuid="",
        name="",
        hypervisor=host.hypervisor,
        cards={a: replace(host.cards[a], state=State.OK) for a in sorted(whole.cards)},
        providers={provider.uuid: provider for provider in providers},
        stock={"PCPU": Stock(size.vcpus), "MEMORY_MB": Stock(_in_steps(size.ram_mb))},
        numa_nodes=tuple(map(part_of, nodes)),
    )
    return replace(whole, host=share)


def _in_steps(memory_mb: float) -> int:
    return int(memory_mb) // _SMALL_STEP_MB * _SMALL_STEP_MB


def _even_nodes(host: GpuHost, size: HostSize) -> tuple[NumaNode, ...]:
    """Return equal nodes, as many as the cards show, for a host whose agent reports none."""
    count = max(card.numa_node or 0 for card in host.cards.values()) + 1
    memory_mb, cores = size.ram_mb // count, (1,) * (size.vcpus // count)
    return tuple(NumaNode(n, memory_mb, cores=cores, pages_mb={4: memory_mb}) for n in range(count))


@dataclass(frozen=True)
class _Shape:
    """A flavor over so many `nodes`, each with a number of CPUs and of steps of RAM."""

    flavor: Flavor
    nodes: int
    shares: Sequence[PinnedHost]

    def sized(self, cpus: int, steps: int) -> Flavor:
        specs = dict(self.flavor.extra_specs)
        if self.nodes > 1:
            specs[NODES_SPEC] = str(self.nodes)
        size = replace(self.flavor.size, vcpus=cpus * self.nodes, ram_mb=steps * self._step_mb)
        return replace(self.flavor, size=size, extra_specs=specs)

    def servers(self, cpus: int, steps: int) -> int:
        """Return how many can run at once, or 0 if that size is more than the flavor's share."""
        flavor, most = self.sized(cpus, steps), self.flavor.size
        if flavor.size.vcpus > most.vcpus or flavor.size.ram_mb > most.ram_mb:
            return 0
        demand = fitting.demand_of(flavor)
        handles = fitting.handles_of([share.host for share in self.shares])
        fits = (fitting.count_fitting(fitting.Node(s.host), demand, handles) for s in self.shares)
        return sum(min(fit.count, share.servers) for fit, share in zip(fits, self.shares))

    def largest(self) -> Flavor:
        """Return the largest size of which as many can run as of the smallest."""
        goal, most = self.servers(1, 1), self.flavor.size
        cpus = _highest(most.vcpus // self.nodes, lambda n: self.servers(n, 1) >= goal)
        steps = _highest(most.ram_mb // self._step_mb, lambda n: self.servers(cpus, n) >= goal)
        return self.sized(cpus, steps)

    @property
    def _step_mb(self) -> int:
        is_huge = PAGES_SPEC in self.flavor.extra_specs
        return self.nodes * (_HUGE_STEP_MB if is_huge else _SMALL_STEP_MB)


def _highest(most: int, holds: Callable[[int], bool]) -> int:
    """Return the highest number up to `most` for which it holds, given that it does for 1."""
    low = 1
    while low < most:
        middle = (low + most + 1) // 2
        low, most = (middle, most) if holds(middle) else (low, middle - 1)
    return low
