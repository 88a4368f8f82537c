"""Keep a node's faults in Placement, and read back its cordons and who is on each card."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Collection, Iterable, Mapping

from nova_gpu.model import resource_names
from nova_gpu.model.card import Card
from nova_gpu.model.health import Server, Standing
from nova_gpu.placement import schema
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.publisher import change_traits


class NodeStanding:
    """It asks again only for what has a new generation, so a quiet node costs two calls."""

    def __init__(self, client: PlacementClient, root: Mapping[str, Any]) -> None:
        self.uuid, self.name = str(root["uuid"]), str(root["name"])
        self._client = client
        self._tree: list[dict[str, Any]] = []
        self._traits: dict[str, tuple[str, int | None, frozenset[str]]] = {}
        self._consumers: dict[str, tuple[int, str | None, frozenset[str]]] = {}
        self._servers: dict[str, tuple[Server, ...]] = {}

    @property
    def cards(self) -> dict[str, Standing]:
        return {
            address: replace(schema.decode_standing(traits), servers=self._servers.get(address))
            for address, (_, _, traits) in self._traits.items()
        }

    @property
    def projects(self) -> dict[str, str]:
        """By the ID of every server on the node."""
        return {server: project for server, (_, project, _) in self._consumers.items() if project}

    def read_marks(self) -> None:
        self._tree = self._client.providers(in_tree=self.uuid)
        prefix = schema.card_provider_name(self.name, "")
        for provider in self._tree:
            address, version = provider["name"][len(prefix) :], provider["generation"]
            known = self._traits.get(address, ())[:2] == (provider["uuid"], version)
            if provider["name"].startswith(prefix) and not known:
                traits = self._client.get(f"/resource_providers/{provider['uuid']}/traits")
                self._traits[address] = (provider["uuid"], version, frozenset(traits["traits"]))

    def write_faults(self, faults: Callable[[str], Collection[str]]) -> None:
        for address, (uuid, _, traits) in self._traits.items():
            codes = faults(address)
            if schema.with_faults(traits, codes) != traits:
                self._traits[address] = (uuid, None, self._write(uuid, codes))

    def read_servers(self, cards: Iterable[Card]) -> None:
        # Every server holds CPUs of the root. Deleting one changes no provider's generation.
        held = self._client.consumers(self.uuid)
        self._consumers = {s: known for s, known in self._consumers.items() if s in held}
        for server, entry in held.items():
            version = entry["consumer_generation"]
            if self._consumers.get(server, ())[:1] != (version,):
                found = self._client.get(f"/allocations/{server}")
                providers = frozenset(found["allocations"])
                self._consumers[server] = (version, found.get("project_id"), providers)
        card_of = self._cards_by_provider(cards)
        servers: dict[str, list[Server]] = {address: [] for address in card_of.values()}
        for server, (_, project, providers) in sorted(self._consumers.items()):
            for address in {card_of[uuid] for uuid in providers if uuid in card_of}:
                servers[address].append(Server(server, project))
        self._servers = {address: tuple(found) for address, found in servers.items()}

    def _write(self, uuid: str, codes: Collection[str]) -> frozenset[str]:
        return change_traits(self._client, uuid, lambda now: schema.with_faults(now, codes))[1]

    def _cards_by_provider(self, cards: Iterable[Card]) -> dict[str, str]:
        """Nova names a provider for the node and for the card or VF whose slots it holds."""
        names = {
            f"{self.name}_{ending}".lower(): card.address
            for card in cards
            for function in (card.address, *(vf.address for vf in card.vfs))
            for ending in (function, resource_names.device_name(function))
        }
        return {p["uuid"]: names[name] for p in self._tree if (name := p["name"].lower()) in names}
