"""Everything that a flavor asks of a host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, Sequence

from nova_gpu.capacity import guest_topology, placement_request, refusals
from nova_gpu.capacity.flavor_wants import HOST_CLASSES, Traits, Want, traits_of, wants_of
from nova_gpu.model.flavor import Flavor
from nova_gpu.model.numa import GuestCell
from nova_gpu.model.request import (
    CPU_CONTROL_SPECS,
    Constraints,
    RemoteFxRequest,
    is_harvest,
    parse_remotefx,
    valid_constraints,
)


@dataclass(frozen=True)
class FlavorNeeds:
    """What a flavor asks for.

    `resources` is what Nova asks of Placement, PCI aliases apart, and `own` the part of it that is
    the compute node's. The node must meet the `host_traits` of numbered groups, and have the
    `implied_traits`, each from that release of Nova on. The `fallback` will do in place of
    `own` on a host with no PCPU. `refusal` is why Nova takes no server of the flavor.
    """

    name: str
    own: Mapping[str, int]
    wants: Sequence[Want]
    traits: Traits
    constraints: Constraints
    isolate: bool = False
    remotefx: RemoteFxRequest | None = None
    cpu_control_specs: Sequence[str] = ()
    is_harvest: bool = False
    resources: Mapping[str, int] = field(default_factory=dict)
    host_traits: Traits = field(default_factory=Traits)
    implied_traits: Mapping[str, int] = field(default_factory=dict)
    fallback: Mapping[str, int] | None = None
    cells: Sequence[GuestCell] = ()
    pci_numa_policy: str | None = None
    refusal: str | None = None


def demand_of(flavor: Flavor) -> FlavorNeeds:
    specs, groups = flavor.extra_specs, placement_request.request_of(flavor)
    resources, refusal = placement_request.amounts_of(groups), refusals.why_refused(flavor)
    on_host = [g for suffix, g in groups.items() if suffix and HOST_CLASSES & g.resources.keys()]
    fallback = None
    if specs.get("hw:cpu_policy") == "dedicated":
        fallback = placement_request.own_amounts(placement_request.request_of(flavor, False))
    return FlavorNeeds(
        name=flavor.name,
        own=placement_request.own_amounts(groups),
        wants=wants_of(specs),
        traits=traits_of(specs),
        constraints=valid_constraints(specs, lambda _: None),
        isolate=specs.get("group_policy") == "isolate",
        remotefx=parse_remotefx(specs),
        cpu_control_specs=tuple(key for key in CPU_CONTROL_SPECS if key in specs),
        is_harvest=is_harvest(specs),
        resources=resources,
        host_traits=Traits(
            frozenset(trait for group in on_host for trait in group.required),
            frozenset(trait for group in on_host for trait in group.forbidden),
        ),
        implied_traits={} if refusal else dict(placement_request.implied_traits(specs)),
        fallback=fallback,
        cells=() if refusal else guest_topology.cells_of(flavor),
        pci_numa_policy=specs.get("hw:pci_numa_affinity_policy") or None,
        refusal=refusal,
    )
