"""What the broker keeps from harvest servers on a host, as one more provider under its node."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Mapping

from nova_gpu.model.resource_names import PREFIX
from nova_gpu.placement.client import PlacementClient

_HELD = PREFIX + "HELD_"
_UNTIL = PREFIX + "HOLD_UNTIL_MINUTES"
# The agent takes every name that goes on with an underscore for a card's.
_NAME_SUFFIX = "_nova-gpu-hold"

# A hold lapses, so that a broker that has died keeps nothing from anyone for long.
LIFE_S = 900


@dataclass(frozen=True)
class Hold:
    """`amounts` are by resource class."""

    amounts: Mapping[str, int]
    until: float


def hold_in(tree: Mapping[str, Any]) -> Hold | None:
    """`tree` has the summaries of one node's providers."""
    for summary in tree.values():
        if _UNTIL in summary["resources"]:
            totals = {name: usage["capacity"] for name, usage in summary["resources"].items()}
            amounts = {n[len(_HELD) :]: total for n, total in totals.items() if n.startswith(_HELD)}
            return Hold(amounts, totals[_UNTIL] * 60.0)
    return None


def is_current(present: Hold | None, amounts: Mapping[str, int], now: float) -> bool:
    if present is None:
        return not amounts
    return present.amounts == amounts and present.until - now > LIFE_S / 2


def publish(
    client: PlacementClient, node_uuid: str, node_name: str, amounts: Mapping[str, int], now: float
) -> None:
    totals = {_HELD + resource_class: amount for resource_class, amount in amounts.items()}
    if totals:
        totals[_UNTIL] = math.ceil((now + LIFE_S) / 60)
    write_child(client, node_uuid, node_name + _NAME_SUFFIX, totals)


def write_child(
    client: PlacementClient, node_uuid: str, name: str, totals: Mapping[str, int]
) -> None:
    """With no totals the provider is emptied. nova-compute would fail if it were deleted."""
    found = client.providers(name=name)
    body = {"name": name, "parent_provider_uuid": node_uuid}
    provider = found[0] if found else client.post("/resource_providers", body)
    known = client.inventories(provider["uuid"]) if found else {}
    for resource_class in totals.keys() - known.keys():
        client.put(f"/resource_classes/{resource_class}")
    client.put(
        f"/resource_providers/{provider['uuid']}/inventories",
        {
            "resource_provider_generation": provider["generation"],
            "inventories": {key: {"total": total} for key, total in totals.items()},
        },
    )
