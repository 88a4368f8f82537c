"""Which server is on which card, and whether a card takes new ones."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Callable, Iterable, Mapping

from nova_gpu.clients.cloud import Cloud
from nova_gpu.clients.migrations import moving_servers
from nova_gpu.errors import CloudError, UsageError
from nova_gpu.model.cloud import CardFacts, GpuHost, Provider
from nova_gpu.placement import schema
from nova_gpu.placement.change_schema import CORDONS
from nova_gpu.placement.publisher import change_traits
from nova_gpu.placement.snapshot import SnapshotReader


@dataclass(frozen=True)
class CardUse:
    """A card with its servers. `used` is None where Placement does not track its slots."""

    host: GpuHost
    card: CardFacts
    used: int | None
    servers: Mapping[str, str]


def list_cards(
    cloud: Cloud,
    hosts: Iterable[GpuHost],
    consumers_of: Callable[[Provider], Iterable[str]] | None = None,
    leaked: set[str] | None = None,
) -> list[CardUse]:
    """Return each card with its servers' names by ID. A server that is moving is on both cards.

    `leaked` keeps, from call to call, the consumers that are neither a server nor a migration. To
    find that out takes Nova's whole history of migrations.
    """

    def ask(provider: Provider) -> Iterable[str]:
        return cloud.placement.consumers(provider.uuid)

    rows = []
    for host in sorted(hosts, key=lambda host: host.name):
        for card in host.cards.values():
            providers = [p for p in host.all_providers if p.card == card.address]
            consumers = {each for p in providers if p.used for each in (consumers_of or ask)(p)}
            is_tracked = any(p.uuid in host.providers for p in providers)
            used = sum(p.used for p in providers) if is_tracked or not card.offers else None
            rows.append((CardUse(host, card, used, {}), sorted(consumers)))
    consumers = {each for _, held in rows for each in held}
    servers = _servers(cloud, consumers, set() if leaked is None else leaked)
    return [replace(use, servers=dict(servers[each] for each in held)) for use, held in rows]


def _servers(cloud: Cloud, consumers: set[str], leaked: set[str]) -> dict[str, tuple[str, str]]:
    """Return the ID and name of each consumer's server. One that has none is named by its ID."""
    if not consumers:
        return {}
    listed = cloud.nova.servers.list(detailed=False, search_opts={"all_tenants": True}, limit=-1)
    names = {server.id: server.name for server in listed}
    unknown = consumers - names.keys() - leaked
    moving = moving_servers(cloud, unknown)
    leaked.update(unknown - moving.keys())
    ids = {each: moving.get(each, each) for each in consumers}
    return {consumer: (id_, names.get(id_, id_)) for consumer, id_ in ids.items()}


def cards_of(cloud: Cloud, server_id: str) -> list[CardFacts]:
    held = cloud.placement.held_by(server_id)
    return [
        host.cards[address]
        for host in SnapshotReader(cloud.placement).read().hosts.values()
        for address in sorted({p.card for p in host.all_providers if p.uuid in held})
        if address in host.cards
    ]


def set_cordon(cloud: Cloud, node: str, address: str, reason: str | None) -> CardUse:
    """Take a card out of scheduling, or without a reason put it back. Servers stay on it."""
    if reason is not None:
        size = len(reason.encode(errors="replace"))
        if not (reason.strip() and reason.isprintable() and size <= schema.MAX_REASON_BYTES):
            raise UsageError(
                f"the reason must be one line of text, of {schema.MAX_REASON_BYTES} bytes at most"
            )
    reader = SnapshotReader(cloud.placement)
    _host_with(reader, node, address)
    (provider,) = cloud.placement.providers(name=schema.card_provider_name(node, address))
    old, new = change_traits(
        cloud.placement, provider["uuid"], lambda traits: schema.with_cordon(traits, reason)
    )
    for trait in old - new - {schema.CORDONED, CORDONS}:
        with contextlib.suppress(CloudError):  # Another card may be out for the same reason.
            cloud.placement.delete(f"/traits/{trait}")
    host = _host_with(reader, node, address)
    (use,) = list_cards(cloud, [replace(host, cards={address: host.cards[address]})])
    return use


def _host_with(reader: SnapshotReader, node: str, address: str) -> GpuHost:
    for host in reader.read().hosts.values():
        if host.name == node:
            if address not in host.cards:
                cards = ", ".join(host.cards) or "none"
                raise UsageError(f"{node} has no card at {address}; its cards are: {cards}")
            return host
    raise UsageError(f"no nova-gpu-agent has reported from {node!r}; see `nova-gpu card list`")
