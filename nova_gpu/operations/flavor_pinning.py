"""Shape a pinned flavor to the NUMA nodes of its hosts."""

from __future__ import annotations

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
_SMALL_STEP_MB = 128
_HUGE_STEP_MB = 1024
# More nodes make a slower guest, so they have to give it clearly more CPUs.
_NEARLY = Fraction(3, 4)


@dataclass(frozen=True)
class PinnedHost:
    """A host, the `cards` that the flavor is for, and how many `servers` those hold."""

    host: GpuHost
    size: HostSize
    cards: AbstractSet[str]
    servers: int


def pinned(flavor: Flavor, hosts: Sequence[PinnedHost]) -> Flavor:
    """Return the flavor with dedicated CPUs, on the fewest nodes that let it fill its cards.

    It shrinks where its share of a host does not lie evenly over those nodes.
    """
    specs = {**flavor.extra_specs, "hw:cpu_policy": "dedicated"}
    if all(_has_mostly_huge_pages(each.host) for each in hosts):
        specs[PAGES_SPEC] = "large"
    flavor = replace(flavor, extra_specs=specs)
    # Most hosts of a cloud are alike.
    shares = list({repr(share): share for share in map(_share_of, hosts)}.values())
    most_nodes = max(len(share.host.numa_nodes) for share in shares)
    shapes = [_largest(flavor, count, shares) for count in range(1, most_nodes + 1)]
    found = [shape for shape in shapes if shape is not None]
    if not found:
        return flavor
    most = max((servers, shape.size.vcpus) for servers, shape in found)
    return next(s for n, s in found if n == most[0] and s.size.vcpus >= most[1] * _NEARLY)


def _has_mostly_huge_pages(host: GpuHost) -> bool:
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
        return replace(
            node,
            cores=(1,) * int(sum(node.cores) * part),
            pages_mb={kb: int(min(mb, most_mb) * part) for kb, mb in free_mb.items()},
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
        stock={"PCPU": Stock(size.vcpus), "MEMORY_MB": Stock(size.ram_mb)},
        numa_nodes=tuple(map(part_of, nodes)),
    )
    return replace(whole, host=share)


def _even_nodes(host: GpuHost, size: HostSize) -> tuple[NumaNode, ...]:
    """Return equal nodes, as many as the cards show, for a host whose agent reports none."""
    count = max(card.numa_node or 0 for card in host.cards.values()) + 1
    memory_mb, cores = size.ram_mb // count, (1,) * (size.vcpus // count)
    return tuple(NumaNode(n, memory_mb, cores=cores, pages_mb={4: memory_mb}) for n in range(count))


def _largest(flavor: Flavor, count: int, shares: Sequence[PinnedHost]) -> tuple[int, Flavor] | None:
    """Return how many servers of `count` nodes can run at once, and the largest that can so."""
    specs = {**flavor.extra_specs, **({NODES_SPEC: str(count)} if count > 1 else {})}
    step_mb = count * (_HUGE_STEP_MB if PAGES_SPEC in specs else _SMALL_STEP_MB)

    def shaped(cpus: int, steps: int) -> Flavor:
        size = replace(flavor.size, vcpus=cpus * count, ram_mb=steps * step_mb)
        return replace(flavor, size=size, extra_specs=specs)

    def servers(cpus: int, steps: int) -> int:
        demand = fitting.demand_of(shaped(cpus, steps))
        handles = fitting.handles_of([share.host for share in shares])
        fits = (fitting.count_fitting(fitting.Node(s.host), demand, handles) for s in shares)
        return sum(min(fit.count, share.servers) for fit, share in zip(fits, shares))

    most_cpus, most_steps = flavor.size.vcpus // count, flavor.size.ram_mb // step_mb
    if not (most_cpus and most_steps and (goal := servers(1, 1))):
        return None
    cpus = _highest(most_cpus, lambda n: servers(n, 1) >= goal)
    return goal, shaped(cpus, _highest(most_steps, lambda n: servers(cpus, n) >= goal))


def _highest(most: int, holds: Callable[[int], bool]) -> int:
    """Return the highest number up to `most` for which it holds, given that it does for 1."""
    low = 1
    while low < most:
        middle = (low + most + 1) // 2
        low, most = (middle, most) if holds(middle) else (low, middle - 1)
    return low
