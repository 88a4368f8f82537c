"""Read what is allocated from the providers that Nova names after PCI functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Mapping, Sequence

from nova_gpu.model.resource_names import named_address
from nova_gpu.placement import schema
from nova_gpu.placement.client import PlacementClient


@dataclass(frozen=True)
class Allocation:
    """`address` is an mdev's parent, a whole card, or the PF of a VF."""

    consumer: str
    address: str
    resource_class: str


def device_providers(providers: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The address of each, by its UUID. The agent's own are not among them."""
    return {
        provider["uuid"]: address
        for provider in providers
        for address in [named_address(provider["name"])]
        if address and provider["parent_provider_uuid"]
        if not provider["name"].endswith(schema.card_provider_name("", address))
    }


def on_providers(client: PlacementClient, addresses: Mapping[str, str]) -> list[Allocation]:
    return [
        Allocation(consumer, address, resource_class)
        for uuid, address in addresses.items()
        for consumer, held in client.consumers(uuid).items()
        for resource_class in held["resources"]
    ]


def on_node(client: PlacementClient, names: Sequence[str]) -> list[Allocation]:
    """Of the first of these names that Placement knows. A node that it does not has none."""
    for name in names:
        for node in client.providers(name=name):
            return on_providers(client, device_providers(client.providers(in_tree=node["uuid"])))
    return []


def pooled_vgpus(client: PlacementClient, name: str) -> list[Allocation]:
    """Those of a node that counts its vGPUs itself, as on XenServer. Its name is their address."""
    nodes = {node["uuid"]: name for node in client.providers(name=name)}
    return [each for each in on_providers(client, nodes) if each.resource_class == "VGPU"]
