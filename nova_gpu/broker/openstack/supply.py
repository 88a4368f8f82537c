"""The cloud's GPUs in Placement, as the broker reads and holds them."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Collection, Iterator, Mapping, Sequence

from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.capacity import fitting, shapes
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.clients import cloud_state
from nova_gpu.clients.cards import CardUse, list_cards, set_cordon
from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.errors import CloudError, ExtraSpecError
from nova_gpu.model.cloud import CardFacts, GpuHost, Provider
from nova_gpu.model.floors import Floor
from nova_gpu.placement import activity, changes, floors, holds
from nova_gpu.placement.activity import Activity, HostActivity
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.planner import room
from nova_gpu.planner.pool_spec import PoolSpec

_ACTIVITY_KEPT_S = 60


class Supply:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._reader = cloud_state.Reader(cloud)
        self._consumers: dict[str, tuple[tuple[int, int], list[str]]] = {}
        self._leaked: set[str] = set()
        self._activity: tuple[float, Sequence[HostActivity]] = (float("-inf"), ())

    def survey(self) -> cloud_state.CloudState:
        with explained():
            return self._reader.read()

    def allocations(self, server_id: str) -> Mapping[str, Any]:
        return self._cloud.placement.held_by(server_id)

    def cards(self, hosts: Sequence[GpuHost]) -> list[CardUse]:
        """List their cards with the servers, asking again only about the providers that changed."""
        placement, known = self._cloud.placement, self._consumers

        def consumers(provider: Provider) -> list[str]:
            # Freeing a slot does not raise a provider's generation, but taking one does.
            version = generations.get(provider.uuid, -1), provider.used
            found = known.get(provider.uuid)
            if found is None or found[0] != version:
                found = known[provider.uuid] = version, list(placement.consumers(provider.uuid))
            return found[1]

        with explained():
            generations = {each["uuid"]: each["generation"] for each in placement.providers()}
            for gone in set(known) - generations.keys():
                known.pop(gone, None)
            return list_cards(self._cloud, hosts, consumers, self._leaked)

    def most_desktops(self, spec: PoolSpec) -> int | None:
        """Return how many could run with no other server and all in service, if that is known."""
        try:
            state = self.survey()
            flavor = next(each for each in state.flavors if each.id == spec.flavor)
            needs = cloud_state.demand_of(flavor.to_dict(), bool(spec.boot_volume_gb))
        except (CloudError, ExtraSpecError, StopIteration):
            return None
        # The pool's image can set another NUMA layout than the flavor's.
        needs = dataclasses.replace(needs, cells=())
        nodes = list(map(fitting.at_its_best, state.nodes))
        names = {name for node in nodes for name in shapes.names_on(node.host)}
        layouts = [nodes, *([shapes.reshaped(node, name) for node in nodes] for name in names)]
        fits = [room.flavor_capacities([needs], each)[0].fits for each in layouts]
        is_known = any(fit.limit != fitting.NO_SUCH_GPU for each in fits for fit in each.values())
        most = sum(max(each[host].count for each in fits) for host in fits[0])
        return most if is_known and not needs.refusal else None

    def card_troubles(self, servers: Sequence[NovaServer]) -> dict[str, str]:
        """Say, by server ID, which of them are on a card that is out of service."""
        held_by = functools.cache(self._cloud.placement.held_by)
        # For one server, its own host is enough to read.
        tree = _node_in(held_by(servers[0].id)) if len(servers) == 1 else None
        hosts = SnapshotReader(self._cloud.placement).read(tree).hosts.values()
        troubled = {h.name: h for h in hosts if any(c.is_ailing for c in h.cards.values())}
        return {
            server.id: f"card {card.address} of {server.node} is {card.state.value}"
            for server in servers
            if server.node in troubled
            for card in _cards_of(server, troubled[server.node], held_by(server.id))
            if card.is_ailing
        }

    def cards_of(self, server: NovaServer) -> list[CardFacts]:
        """Return the cards that the server is on. Only its own host is read."""
        with explained():
            held = self.allocations(server.id)
            tree = _node_in(held)
            hosts = SnapshotReader(self._cloud.placement).read(tree).hosts.values() if tree else ()
        return [card for host in hosts for card in _cards_of(server, host, held)]

    def activity(self, server_ids: Collection[str], now: float) -> dict[str, Activity]:
        """Return it for those of the servers whose use an agent has lately been able to read."""
        read_at, hosts = self._activity
        if not 0 <= now - read_at < _ACTIVITY_KEPT_S:
            hosts = activity.read(self._cloud.placement)
            self._activity = now, hosts
        return activity.of_servers(hosts, server_ids, now)

    def cordon(self, host: str, address: str, reason: str | None) -> None:
        """Keep new servers off a card, or without a reason let it take them again."""
        with explained():
            set_cordon(self._cloud, host, address, reason)

    def hold(self, host: GpuHost, amounts: Mapping[str, int], now: float) -> None:
        holds.publish(self._cloud.placement, host.uuid, host.name, amounts, now)

    def ask_for_shape(self, host: GpuHost, address: str, shape: str, now: float) -> None:
        changes.ask(self._cloud.placement, host.name, address, shape, now)

    def withdraw_shape(self, host: GpuHost, address: str) -> bool:
        return changes.withdraw(self._cloud.placement, host.name, address)

    def set_floors(self, host: GpuHost, wanted: Sequence[Floor]) -> None:
        floors.publish(self._cloud.placement, host.uuid, host.name, wanted)


def _node_in(held: Mapping[str, Any]) -> str | None:
    return next((uuid for uuid, amounts in held.items() if "MEMORY_MB" in amounts), None)


def _cards_of(server: NovaServer, host: GpuHost, held: Mapping[str, Any]) -> Iterator[CardFacts]:
    """Where Placement does not track cards, the server may be on any that its flavor asks for."""
    handles = {want.handle for want in wants_of(server.extra_specs)}
    for card in host.cards.values():
        providers = {each.uuid for each in host.all_providers if each.card == card.address}
        offered = {name for offer in card.offers for name in (offer.alias, offer.resource_class)}
        if providers & held.keys() if providers else handles & offered:
            yield card
