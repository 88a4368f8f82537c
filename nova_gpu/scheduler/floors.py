"""Keep a server off the slots, CPUs, RAM and disk that are reserved for others."""

from __future__ import annotations

import time

from nova_gpu.model import floors
from nova_gpu.model.cloud import GpuHost
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.candidates import Pools
from nova_gpu.scheduler.held import leaves_less
from nova_gpu.scheduler.request import GpuRequest


def is_reserved(
    host: GpuHost, request: GpuRequest, pools: Pools, allocations: RequestAllocations
) -> bool:
    """Return whether the request would take the host below its floor."""
    if host.uuid not in allocations.floors:
        return False
    key = floors.HARVEST if request.can_be_parked else floors.key_of(*request.owner)
    floor = floors.binding(allocations.floors[host.uuid], key, time.time())
    if floor is None:
        return False
    if 0 < floor.most <= allocations.taken.get(host.uuid, 0):
        return True
    return leaves_less(floor.amounts, host, request, pools, allocations)
