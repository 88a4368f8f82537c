"""What to do about each limit that can keep a server off a host."""

from __future__ import annotations

from nova_gpu.capacity import fitting

NO_FLAVOR = "no-flavor"

_FREE_UP = "migrate or delete servers there, those without a GPU first, or use a flavor with "
_REMEDIES = {
    fitting.NO_SUCH_GPU: "lay a card out for it (`nova-gpu layout render`), or correct the flavor",
    fitting.GPUS_IN_USE: "shelve or delete a GPU server; stopping or suspending one frees nothing",
    fitting.TOO_FEW_GPUS: "migrate GPU servers to gather free cards on one host, or ask for fewer",
    fitting.NO_CPU_CONTROLLER: "run `nova-gpu flavor sync`, which takes CPU shares off its own "
    "flavors, or else unset the flavor's quota:cpu_ specs",
    fitting.HELD: "wait, or submit it with `nova-gpu harvest submit`, which boots it in its turn",
    fitting.RESERVED: "wait in line with `nova-gpu queue submit`, or make a reservation",
    fitting.NUMA: "spread the flavor over more nodes with hw:numa_nodes, make it smaller, or set "
    "hw:pci_numa_affinity_policy=preferred if its GPUs may be on other nodes",
    fitting.REFUSED: "correct the flavor's extra specs",
    fitting.REQUEST_GROUP: "ask for the GPU in a group without CPUs, RAM or disk",
    NO_FLAVOR: "create a flavor for these cards with `nova-gpu flavor sync`",
    "cpu": _FREE_UP + "fewer vCPUs",
    "pinned-cpu": _FREE_UP + "fewer pinned CPUs",
    "ram": _FREE_UP + "less RAM",
    "disk": _FREE_UP + "a smaller disk, or boot from a volume",
    "host-down": "start nova-compute there, or clear its forced-down flag",
    "host-disabled": "enable it with `openstack compute service set --enable HOST nova-compute`",
    "zone": "ask for another availability zone, or for none",
    "server-group": "use a soft policy for the server group, or none",
    "trait": "correct the flavor's trait, or set it on the provider",
    "sick": "repair or reset the card; `nova-gpu card list` shows it",
    "changing": "wait until the card has its new shape",
    "cordoned": "return the card to service when the work on it is done",
    "missing": "find out why the card has left the host's PCI bus",
    "unusable": "run `nova-gpu discover` on the host, which says why Nova cannot attach it",
    "os:vram": "use a flavor with less os:vram, or delete a RemoteFX server there",
}


def remedy(limit: str) -> str:
    """Any other limit is named after the extra spec that sets it."""
    return _REMEDIES.get(limit, f"relax {limit} in the flavor")
