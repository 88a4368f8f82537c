"""A host with only dedicated CPUs, as the cloud sees it."""

from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.numa import NumaNode

NODE_MB = 262144


def pinned_host(name, card_nodes, nodes=2, cpus=32, huge_mb=0):
    """It has an A100 on each of the `card_nodes`. `cpus` and `huge_mb` are those of one node."""
    offers = (Offer("CUSTOM_A100", 1, alias="a100"),)
    cards = {
        str(n): CardFacts(str(n), model="A100", numa_node=node, offers=offers)
        for n, node in enumerate(card_nodes)
    }
    pages_mb = {4: NODE_MB - huge_mb, **({1048576: huge_mb} if huge_mb else {})}
    return GpuHost(
        name,
        name,
        cards=cards,
        providers={name + a: Provider(name + a, a, "CUSTOM_A100", 1, 0) for a in cards},
        stock={"PCPU": Stock(nodes * cpus), "MEMORY_MB": Stock(nodes * NODE_MB - 8192)},
        numa_nodes=tuple(
            NumaNode(n, NODE_MB, cores=(1,) * cpus, pages_mb=pages_mb) for n in range(nodes)
        ),
    )
