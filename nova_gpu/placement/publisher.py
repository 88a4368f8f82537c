"""Keep one compute node's providers of ours in step with its cards."""

from __future__ import annotations

import contextlib
import logging
from typing import Any, Callable, Collection, Sequence

from nova_gpu.errors import CloudError, GenerationConflict, NodeNotRegistered
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.cloud import CardFacts, State
from nova_gpu.model.numa import NumaNode
from nova_gpu.model.resource_names import mdev_parent
from nova_gpu.placement import schema
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.schema import Record

LOG = logging.getLogger(__name__)

ATTEMPTS = 5


def change_traits(
    client: PlacementClient, uuid: str, change: Callable[[frozenset[str]], frozenset[str]]
) -> tuple[frozenset[str], frozenset[str]]:
    """Return a provider's traits before and after. Another writer's change is never lost."""
    url = f"/resource_providers/{uuid}/traits"
    for _ in range(ATTEMPTS):
        body = client.get(url)
        old = frozenset(body["traits"])
        new = change(old)
        for trait in new - old:
            if trait.startswith("CUSTOM_"):  # A standard one is there, and cannot be put.
                client.put(f"/traits/{trait}")
        with contextlib.suppress(GenerationConflict):
            if new != old:
                client.put(url, {**body, "traits": sorted(new)})
            return old, new
    raise CloudError(f"the provider {uuid} keeps changing; try again")


class Publisher:
    """Publishes under the first of `node_names` that Nova has registered.

    It never deletes a provider: nova-compute caches the whole tree, and fails every boot on the
    host for as long as its cache holds one that is gone.
    """

    def __init__(self, client: PlacementClient, node_names: Sequence[str]) -> None:
        self._client = client
        self._node_names = node_names
        self._settled: dict[str, tuple[int, Record]] = {}
        self._classes: set[str] = set()
        self.root: dict[str, Any] = {}

    def publish(
        self,
        hypervisor: Hypervisor,
        cards: Sequence[CardFacts],
        heartbeat: float,
        unreadable: Collection[str] = (),
        lacks_cpu_controller: bool = False,
        is_left_over: Callable[[str], bool] = lambda _: False,
        numa_nodes: Sequence[NumaNode] = (),
        nova_release: int | None = None,
    ) -> int:
        """Return how many providers changed. Cards at `unreadable` addresses stay as they are.

        `is_left_over` judges the address of each mdev parent that has a provider.
        """
        root = self.root = self._find_root()
        self._declare_classes(cards)
        node = root["name"]
        tree = {p["name"]: p for p in self._client.providers(in_tree=root["uuid"])}
        prefix = schema.card_provider_name(node, "")
        known = [name[len(prefix) :] for name in tree if name.startswith(prefix)]
        facts = {a: CardFacts(a, state=State.MISSING) for a in known if a not in unreadable}
        facts.update((card.address, card) for card in cards)
        wanted = {prefix + address: schema.encode_card(card) for address, card in facts.items()}
        left_over = filter(is_left_over, filter(None, map(mdev_parent, tree)))
        # Last, because readers find a host by this provider and should see all of its cards.
        wanted[schema.host_provider_name(node)] = schema.encode_host(
            hypervisor, heartbeat, lacks_cpu_controller, left_over, numa_nodes, nova_release
        )
        return sum(
            self._settle(tree.get(name) or self._create(name, root["uuid"]), record)
            for name, record in wanted.items()
        )

    def _declare_classes(self, cards: Sequence[CardFacts]) -> None:
        """Create the classes of every shape, since Placement refuses a query for one it lacks."""
        offers = (offer for card in cards for shape in card.shapes for offer in shape.offers)
        for name in {offer.resource_class for offer in offers} - self._classes:
            if name.startswith("CUSTOM_"):
                self._client.put(f"/resource_classes/{name}")
            self._classes.add(name)

    def _find_root(self) -> dict[str, Any]:
        for name in self._node_names:
            for provider in self._client.providers(name=name):
                return provider
        raise NodeNotRegistered(
            f"Placement has no compute node named {' or '.join(self._node_names)}; waiting for "
            "nova-compute to register it (if it has another name, set [gpu_agent] node_name)"
        )

    def _create(self, name: str, parent_uuid: str) -> dict[str, Any]:
        try:
            body = {"name": name, "parent_provider_uuid": parent_uuid}
            return dict(self._client.post("/resource_providers", body))
        except GenerationConflict:
            for provider in self._client.providers(name=name, in_tree=parent_uuid):
                return provider
            raise

    def _settle(self, provider: dict[str, Any], wanted: Record) -> bool:
        uuid = provider["uuid"]
        if self._settled.get(uuid) == (provider["generation"], wanted):
            return False
        for _ in range(ATTEMPTS):
            try:
                generation, changed = self._write(uuid, wanted)
            except GenerationConflict:
                LOG.debug("%s changed under us; reading it again", provider["name"])
            else:
                self._settled[uuid] = (generation, wanted)
                return changed
        raise CloudError(f"{provider['name']} keeps changing; is a second agent running?")

    def _write(self, uuid: str, wanted: Record) -> tuple[int, bool]:
        url = f"/resource_providers/{uuid}"
        key = "resource_provider_generation"
        # Traits are read last, so that the older generation guards both reads.
        stock = self._client.get(f"{url}/inventories")
        traits = set(self._client.get(f"{url}/traits")["traits"])
        generation = start = stock[key]

        old = {name: i["total"] for name, i in stock["inventories"].items()}
        if old != wanted.numbers:
            for name in wanted.numbers.keys() - old.keys():
                self._client.put(f"/resource_classes/{name}")
            inventories = {name: {"total": total} for name, total in wanted.numbers.items()}
            body = {key: generation, "inventories": inventories}
            generation = self._client.put(f"{url}/inventories", body)[key]

        new = wanted.traits | {trait for trait in traits if not schema.is_agents(trait)}
        if new != traits:
            for trait in new - traits:
                self._client.put(f"/traits/{trait}")
            body = {key: generation, "traits": sorted(new)}
            generation = self._client.put(f"{url}/traits", body)[key]
        return generation, generation != start
