"""How busy each server's GPUs are, as the agents publish it.

Each host has a root provider for it, outside its node's tree, which the scheduler never reads.
"""

from __future__ import annotations

import hashlib
from typing import Any, Collection, Iterable, Iterator, Mapping, NamedTuple, Tuple

from nova_gpu.model.resource_names import PREFIX
from nova_gpu.placement.client import PlacementClient

WRITE_EVERY_S = 300
# One write may be missed. After that the host's servers count as unreadable.
LIFE_S = 720
# The scheduler lists every resource class, and each server of the fullest host adds three.
MOST_SERVERS = 512

_ANCHOR = PREFIX + "ACTIVITY_AT_MINUTES"
_SERVER = PREFIX + "ACTIVITY_"
_NAME_SUFFIX = "_nova-gpu-activity"
_MOST_TOTAL = 2**31 - 1
_MOST_IDLE_MINUTES = 2_000_000
_CLOCK_AHEAD_S = 300

Key = Tuple[int, int]


class Activity(NamedTuple):
    """For how long its GPUs have been idle without a break, and the busy part of late."""

    idle_s: float
    busy_ratio: float


class HostActivity(NamedTuple):
    """What one agent published of the servers that it read at `taken_at`."""

    taken_at: float
    servers: Mapping[Key, Activity]


def is_activity_provider(name: str) -> bool:
    return name.endswith(_NAME_SUFFIX)


def publish(
    client: PlacementClient, node_name: str, servers: Mapping[str, Activity], taken_at: float
) -> None:
    """Replace what is published of the node's servers. With none, the provider is deleted."""
    name = node_name + _NAME_SUFFIX
    found = client.providers(name=name)
    if not servers:
        for each in found:
            client.delete(f"/resource_providers/{each['uuid']}")
        return
    totals = {_ANCHOR: int(taken_at // 60)}
    for number, server_id in enumerate(sorted(servers)[:MOST_SERVERS]):
        totals.update(zip(_classes(number), (*_key(server_id), _encode(servers[server_id]))))
    for resource_class in totals.keys() - _known_classes(client):
        client.put(f"/resource_classes/{resource_class}")
    provider = found[0] if found else client.post("/resource_providers", {"name": name})
    client.put(
        f"/resource_providers/{provider['uuid']}/inventories",
        {
            "resource_provider_generation": provider["generation"],
            "inventories": {key: {"total": total} for key, total in totals.items()},
        },
    )


def read(client: PlacementClient) -> list[HostActivity]:
    """Return what every host last published, however old."""
    if _ANCHOR not in _known_classes(client):
        return []  # Asking for an unknown class is an error.

    def summaries(**query: str) -> dict[str, Any]:
        answer = client.get("/allocation_candidates", resources=f"{_ANCHOR}:1", **query)
        return dict(answer["provider_summaries"])

    listed = {each["uuid"] for each in client.providers(resources=f"{_ANCHOR}:1")}
    found = summaries()
    # Placement's max_allocation_candidates cuts that answer short in a large cloud.
    for uuid in listed - found.keys():
        found.update(summaries(in_tree=uuid))
    stocks = (
        {name: usage["capacity"] for name, usage in each["resources"].items()}
        for each in found.values()
    )
    return [HostActivity(s[_ANCHOR] * 60.0, dict(_servers(s))) for s in stocks if _ANCHOR in s]


def of_servers(
    hosts: Iterable[HostActivity], server_ids: Collection[str], now: float
) -> dict[str, Activity]:
    """Return it, by ID, for those of the servers that a host has lately published."""
    fresh: dict[Key, Activity] = {}
    for host in hosts:
        if -_CLOCK_AHEAD_S <= now - host.taken_at <= LIFE_S:
            for key, own in host.servers.items():
                # A server that has just moved is on two hosts.
                other = fresh.get(key, own)
                idle_s = min(own.idle_s, other.idle_s)
                fresh[key] = Activity(idle_s, max(own.busy_ratio, other.busy_ratio))
    return {each: fresh[key] for each in server_ids if fresh and (key := _key(each)) in fresh}


def _known_classes(client: PlacementClient) -> set[str]:
    return {each["name"] for each in client.get("/resource_classes")["resource_classes"]}


def _classes(number: int) -> tuple[str, ...]:
    return tuple(f"{_SERVER}{number}_{part}" for part in ("KEY", "CHECK", "USE"))


def _key(server_id: str) -> Key:
    """Return two totals. With one, two of 10,000 servers would be confused in 2% of clouds."""
    digest = hashlib.sha256(server_id.encode()).digest()
    first, second = (int.from_bytes(digest[at : at + 8], "big") for at in (0, 8))
    return 1 + first % _MOST_TOTAL, 1 + second % _MOST_TOTAL


def _encode(activity: Activity) -> int:
    minutes = min(int(activity.idle_s // 60), _MOST_IDLE_MINUTES)
    return 1 + minutes * 1000 + round(activity.busy_ratio * 100)


def _servers(totals: Mapping[str, int]) -> Iterator[tuple[Key, Activity]]:
    for number in range(len(totals) // 3):
        key, check, use = map(totals.get, _classes(number))
        if key and check and use:
            minutes, percent = divmod(use - 1, 1000)
            yield (key, check), Activity(minutes * 60.0, min(percent, 100) / 100)
