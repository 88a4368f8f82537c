"""Read every GPU host from Placement."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Collection, Mapping, Sequence

from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Provider, State, Stock
from nova_gpu.model.floors import Floor
from nova_gpu.model.pci_address import routing_id
from nova_gpu.model.resource_names import CARD_TRAIT, PREFIX, mdev_parent, named_address
from nova_gpu.placement import numa_schema, schema
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.floors import floors_in
from nova_gpu.placement.holds import Hold, hold_in
from nova_gpu.placement.schema import Record

_TREES_ASKED_ONE_BY_ONE = 20
# Nova's PCI tracker marks its providers so, and deletes them itself.
_IS_PCI = "COMPUTE_MANAGED_PCI_DEVICE"


@dataclass(frozen=True)
class Snapshot:
    """Hosts by the UUID of their compute node, and why any host had to be left out.

    `holds` has, for those hosts that have any, what is kept from harvest servers, and `floors`
    what is kept from others.
    """

    hosts: Mapping[str, GpuHost] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)
    holds: Mapping[str, Hold] = field(default_factory=dict)
    floors: Mapping[str, Sequence[Floor]] = field(default_factory=dict)


class SnapshotReader:
    """Reads snapshots. Keep one for repeated reads, since it remembers the names of providers."""

    def __init__(self, client: PlacementClient) -> None:
        self._client = client
        self._names: dict[str, str] = {}

    def read(self, in_tree: str | None = None) -> Snapshot:
        """Read every host, or only the one that has the provider `in_tree`."""
        anchor = f"{schema.ANCHOR}:1"
        query = {"resources": anchor, **({"in_tree": in_tree} if in_tree else {})}
        classes = self._client.get("/resource_classes")["resource_classes"]
        if not any(entry["name"] == schema.ANCHOR for entry in classes):
            return Snapshot()  # No agent has run yet, and asking for an unknown class is an error.
        anchors = {p["root_provider_uuid"]: p for p in self._client.providers(**query)}
        trees = self._trees(**query)
        # Placement's max_allocation_candidates cuts that answer short in a large cloud.
        for root in anchors.keys() - trees.keys():
            trees.update(self._trees(resources=anchor, in_tree=root))
        marked = {
            root
            for root in anchors.keys() & trees.keys()
            if schema.has_left_over(trees[root][anchors[root]["uuid"]]["traits"])
        }
        self._learn_names(trees, marked)

        hosts, unreadable = {}, {}
        for root in anchors.keys() & trees.keys():
            name = schema.node_of(anchors[root]["name"])
            try:
                hosts[root] = self._host(root, name, anchors[root]["uuid"], trees[root])
            except ValueError as error:
                unreadable[name] = str(error)
        holds = {root: hold for root in hosts if (hold := hold_in(trees[root])) is not None}
        floors = {root: found for root in hosts if (found := floors_in(trees[root]))}
        return Snapshot(hosts, unreadable, holds, floors)

    def _trees(self, **query: str) -> dict[str, dict[str, Any]]:
        summaries = self._client.get("/allocation_candidates", **query)["provider_summaries"]
        trees: dict[str, dict[str, Any]] = defaultdict(dict)
        for uuid, summary in summaries.items():
            trees[summary["root_provider_uuid"]][uuid] = summary
        return dict(trees)

    def _learn_names(self, trees: Mapping[str, Mapping[str, Any]], marked: set[str]) -> None:
        """Fetch the names of Nova's providers where their traits do not say enough.

        Settings written by hand leave a provider without the trait of its card. In a `marked`
        tree, only its name tells which provider is left over.
        """
        unlinked = {
            uuid: root
            for root, tree in trees.items()
            for uuid, summary in tree.items()
            if _is_novas_child(summary)
            and (root in marked or schema.linked_address(summary["traits"]) is None)
        }
        roots = {root for uuid, root in unlinked.items() if uuid not in self._names}
        queries = [{}] if len(roots) > _TREES_ASKED_ONE_BY_ONE else [{"in_tree": r} for r in roots]
        for query in queries:
            self._names.update((p["uuid"], p["name"]) for p in self._client.providers(**query))
        self._names = {uuid: self._names[uuid] for uuid in unlinked if uuid in self._names}

    def _host(self, root: str, name: str, anchor: str, tree: Mapping[str, Any]) -> GpuHost:
        record = _record(tree[anchor])
        hypervisor, heartbeat = schema.decode_host(record)
        found = (schema.decode_card(_record(s)) for s in tree.values() if _is_card(s))
        cards = {card.address: card for card in found if card is not None}
        providers, left_over = self._providers(tree, cards, tree[anchor]["traits"])
        classes = {offer.resource_class for card in cards.values() for offer in card.offers}
        on_node = tree[root]["resources"]
        pooled_use = {name: on_node[name]["used"] for name in classes & on_node.keys()}
        cards = dict(sorted(cards.items()))
        stock = {key: Stock(usage["capacity"], usage["used"]) for key, usage in on_node.items()}
        traits = interned(frozenset(tree[root]["traits"]))
        lacks = schema.NO_CPU_CONTROLLER in tree[anchor]["traits"]
        return GpuHost(
            root,
            name,
            hypervisor,
            heartbeat,
            cards,
            providers,
            pooled_use,
            stock,
            traits,
            lacks,
            left_over,
            numa_schema.decode_nodes(record.numbers),
            record.numbers.get(schema.NOVA_RELEASE),
            _changer_heartbeat(tree),
        )

    def _providers(
        self, tree: Mapping[str, Any], cards: Mapping[str, CardFacts], marks: Collection[str]
    ) -> tuple[dict[str, Provider], dict[str, Provider]]:
        """Return Nova's providers of the cards: those that its settings name, and the left over."""
        named, left_over = {}, {}
        for uuid, summary in tree.items():
            if not _is_novas_child(summary):
                continue
            linked = schema.linked_address(summary["traits"])
            card = cards.get(linked or self._named_card(uuid, cards) or "")
            parent = mdev_parent(self._names[uuid]) if uuid in self._names else None
            if parent and schema.left_over_trait(parent) in marks:
                left_over[uuid] = _provider(uuid, card or CardFacts(parent), summary)
            elif card is not None:
                provider = _provider(uuid, card, summary)
                # Until nova-compute restarts, a provider that is still named has its old class.
                is_mdevs = parent or (linked and _IS_PCI not in summary["traits"])
                outdated = is_mdevs and card.offer(provider.resource_class) is None
                # A card that is gone or unusable publishes no offers to go by.
                if outdated and card.state not in (State.MISSING, State.UNUSABLE):
                    left_over[uuid] = provider
                else:
                    named[uuid] = provider
        return named, left_over

    def _named_card(self, uuid: str, cards: Mapping[str, CardFacts]) -> str | None:
        address = named_address(self._names.get(uuid, ""))
        if address is None or address in cards:
            return address
        for card in sorted(cards.values(), key=lambda c: -routing_id(c.address)):
            offset = routing_id(address) - routing_id(card.address)
            if card.mode is Mode.SRIOV_MDEV and 0 < offset <= card.vf_span:
                return card.address
        return None


def _changer_heartbeat(tree: Mapping[str, Any]) -> float:
    found = (summary["resources"].get(schema.CHANGER_HEARTBEAT) for summary in tree.values())
    return next((usage["capacity"] * 60.0 for usage in found if usage), 0.0)


def _is_card(summary: Mapping[str, Any]) -> bool:
    return schema.IS_CARD in summary["traits"]


def _is_novas_child(summary: Mapping[str, Any]) -> bool:
    return (
        summary["parent_provider_uuid"] is not None
        and not _is_card(summary)
        and any(not name.startswith(PREFIX) for name in summary["resources"])
    )


def _record(summary: Mapping[str, Any]) -> Record:
    numbers = {name: usage["capacity"] for name, usage in summary["resources"].items()}
    return Record(frozenset(summary["traits"]), numbers)


def _provider(uuid: str, card: CardFacts, summary: Mapping[str, Any]) -> Provider:
    resources = summary["resources"]
    resource_class = min(resources, key=lambda name: (card.offer(name) is None, name))
    return Provider(
        uuid=uuid,
        card=card.address,
        resource_class=resource_class,
        capacity=resources[resource_class]["capacity"],
        used=resources[resource_class]["used"],
        traits=interned(frozenset(t for t in summary["traits"] if not t.startswith(CARD_TRAIT))),
    )


@functools.lru_cache(maxsize=1024)
def interned(traits: frozenset[str]) -> frozenset[str]:
    """Return one copy of these traits, which thousands of providers have in common."""
    return traits
