"""How many servers of each flavor the plan would start now, and what stops the next."""

from __future__ import annotations

import dataclasses
from typing import Callable, Iterable, Mapping, Sequence

from nova_gpu.capacity.fitting import HELD, NO_SUCH_GPU, REFUSED, RESERVED, Fit, FlavorNeeds, Node
from nova_gpu.capacity.outlook import FlavorCapacity
from nova_gpu.planner.claims import Claim, PlanSettings, Rank
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.inventory import Amounts, Inventory
from nova_gpu.planner.plan import plan


def flavor_capacities(
    demands: Iterable[FlavorNeeds],
    nodes: Sequence[Node],
    held: Mapping[str, Amounts] | None = None,
    reserved: Callable[[FlavorNeeds], Mapping[str, Amounts]] = lambda _: {},
) -> list[FlavorCapacity]:
    """Plan for each flavor as if it had the only claim.

    What the broker has `held`, by host and resource class, is kept from harvest flavors.
    `reserved` gives the same for what reservations keep from a flavor.
    """
    cloud = CloudInventory(nodes)
    lendable = cloud.free_beside(held or {})
    return [
        _capacity(cloud, demand, lendable if demand.is_harvest else cloud.free, reserved(demand))
        for demand in demands
    ]


def _capacity(
    cloud: CloudInventory,
    demand: FlavorNeeds,
    free: Mapping[str, Amounts],
    reserved: Mapping[str, Amounts],
) -> FlavorCapacity:
    fits = {uuid: cloud.fit(uuid, demand) for uuid in cloud.hosts}
    if demand.refusal:
        # Only reports go by this. The broker tries the boot, since an image may lift a refusal.
        fits = {uuid: _refused(fit, demand.refusal) for uuid, fit in fits.items()}
    most = sum(fit.count for fit in fits.values())
    claim = Claim(demand.name, "", cloud.footprint(demand), Rank.USER, count=most)
    firm = {
        host: {k: n - reserved[host].get(k, 0) for k, n in cloud.free_by_class(host).items()}
        for host in reserved.keys() & cloud.hosts.keys()
    }
    actions = plan(Inventory(free, firm=firm), [claim], PlanSettings(), 0).actions
    started = actions[0].hosts if actions else {}

    def planned(host: str, fit: Fit, count: int) -> Fit:
        if count < fit.count and reserved.get(host):
            detail = f"the room of {fit.count - count} is reserved, or kept for the waiting line"
            return dataclasses.replace(fit, count=count, limit=RESERVED, detail=detail)
        detail = f"the broker holds the room of {fit.count - count} for desktops"
        held = dataclasses.replace(fit, count=count, limit=HELD, detail=detail)
        return held if count < fit.count and demand.is_harvest else fit

    by_name = {cloud.hosts[u].name: planned(u, fit, started.get(u, 0)) for u, fit in fits.items()}
    return FlavorCapacity(demand, by_name)


def _refused(fit: Fit, refusal: str) -> Fit:
    if fit.limit == NO_SUCH_GPU:
        return fit
    return dataclasses.replace(fit, count=0, limit=REFUSED, detail=refusal)
