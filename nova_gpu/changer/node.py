"""This host's compute node in Placement, with the providers that Nova keeps for its cards."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, Callable, Mapping, Sequence

from nova_gpu.errors import ChangeError, CloudError, NodeNotRegistered
from nova_gpu.model.cloud import CardFacts
from nova_gpu.model.resource_names import mdev_parent
from nova_gpu.placement import allocations
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.publisher import change_traits
from nova_gpu.placement.snapshot import SnapshotReader

# Nova's scheduler passes over a node with this trait. As nova-compute starts, it removes the trait
# unless its service is disabled.
DISABLED = "COMPUTE_STATUS_DISABLED"

# Says whether the function at an address is a card, or is or could be one of its VFs.
Functions = Callable[[str], bool]


class Node:
    """The first node of one of these `names`. Placement is not asked until it is needed."""

    def __init__(self, client: PlacementClient, names: Callable[[], Sequence[str]]) -> None:
        self.client = client
        self._names = names
        self._reader = SnapshotReader(client)

    @functools.cached_property
    def _root(self) -> Mapping[str, Any]:
        names = self._names()
        for name in names:
            for provider in self.client.providers(name=name):
                return provider
        raise NodeNotRegistered(
            f"Placement has no compute node named {' or '.join(names)}; if it has another "
            "name, set [gpu_agent] node_name in nova.conf"
        )

    @property
    def uuid(self) -> str:
        return str(self._root["uuid"])

    @property
    def name(self) -> str:
        return str(self._root["name"])

    def tree(self) -> list[dict[str, Any]]:
        tree = self.client.providers(in_tree=self.uuid)
        if not tree:  # The host was removed from the cloud, and may have joined it anew.
            del self._root
            return self.client.providers(in_tree=self.uuid)
        return tree

    def cards(self) -> Mapping[str, CardFacts]:
        """Return what the agent says of each card."""
        host = self._reader.read(self.uuid).hosts.get(self.uuid)
        return host.cards if host else {}

    def servers(self) -> set[str]:
        """Return the ID of each server and migration that holds anything of the node."""
        return set(self.client.consumers(self.uuid))

    def consumers(self, functions: Functions) -> set[str]:
        return {each for uuid in self._providers(functions) for each in self.client.consumers(uuid)}

    def slots(self, functions: Functions) -> dict[str, int]:
        """Return how many of each class Nova offers from a card."""
        totals: Counter[str] = Counter()
        for uuid in self._providers(functions):
            totals.update({k: each["total"] for k, each in self.client.inventories(uuid).items()})
        return dict(totals)

    def fence(self, functions: Functions) -> None:
        """Empty a card's inventories, which a stopped nova-compute fills again as it starts.

        Placement refuses this while a slot is held, and grants none afterwards. So no server can
        reach the card in between, whatever the scheduler has cached, nor through a forced host.
        """
        for uuid in self._providers(functions):
            url = f"/resource_providers/{uuid}/inventories"
            stock = self.client.get(url)
            try:
                self.client.put(url, {**stock, "inventories": {}})
            except CloudError:
                for consumer in self.client.consumers(uuid):
                    raise ChangeError(f"server {consumer} has taken a slot of it") from None
                raise

    def delete_left_over(self, functions: Functions, is_left_over: Callable[[str], bool]) -> None:
        """Delete a card's mdev providers that Nova's settings do not name, as Nova never does."""
        for provider in self.tree():
            parent = mdev_parent(provider["name"])
            if parent and functions(parent) and is_left_over(parent):
                self.client.delete(f"/resource_providers/{provider['uuid']}")

    def is_barred(self) -> bool:
        return DISABLED in self.client.get(f"/resource_providers/{self.uuid}/traits")["traits"]

    def bar(self, barred: bool) -> None:
        """Keep new servers off the node, or let them on again."""
        mark = {DISABLED}
        change_traits(self.client, self.uuid, lambda now: now | mark if barred else now - mark)

    def _providers(self, functions: Functions) -> list[str]:
        found = allocations.device_providers(self.tree())
        return [uuid for uuid, address in found.items() if functions(address)]
