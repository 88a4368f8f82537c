"""/v1/hosts and /v1/cards"""

from __future__ import annotations

import logging
from typing import Any, Iterator, Mapping, NamedTuple

from sqlalchemy import select

from nova_gpu.broker.api import operations
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Harvested, Lease, Server, Stage
from nova_gpu.broker.openstack.hosts import HostsReading, HostUse
from nova_gpu.clients.cards import CardUse
from nova_gpu.errors import CloudError, UsageError
from nova_gpu.model.cloud import State
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.times import timestamp
from nova_gpu.options import AGENT_TIMEOUT_S

LOG = logging.getLogger(__name__)

SLOT_COUNTS = ("slots", "in_use", "free", "out_of_service")
_HOST_STATES = {None: "ok", "host-disabled": "disabled", "host-down": "down"}
_MOST_HOSTS = 100_000


class _Servers(NamedTuple):
    """What is known of servers beyond their names, by their IDs."""

    desktops: Mapping[str, Any]
    lent: set[str | None]
    faults: Mapping[str, str]


def cards(call: Call) -> Any:
    """List every card with its slots, health, shapes and occupants."""
    hosts = _views(call, call.broker.hosts.read())
    return {"cards": [card for host in hosts for card in host["cards"]]}


def index(call: Call) -> Any:
    """List the hosts with their cards, those in trouble first, and the totals of all of them."""
    words, only_trouble = operations.search_words(call), call.flag("trouble")
    offset, limit = call.number("offset", 0, _MOST_HOSTS), call.number("limit", 100, 1000)
    reader, is_stale = call.broker.hosts, False
    try:
        reading = reader.read(call.number("max_age", 0, 3600))
    except CloudError as error:
        if reader.last is None:
            raise
        LOG.warning("Cannot read the hosts: %s", error)
        reading, is_stale = reader.last, True
    hosts = sorted(_views(call, reading), key=lambda host: not host["trouble"])
    found = [h for h in hosts if (h["trouble"] or not only_trouble) and _has_all(h, words)]
    every_card = [card for host in hosts for card in host["cards"]]
    return {
        "hosts": found[offset : offset + limit],
        "found": len(found),
        "totals": {
            **{name: sum(host[name] for host in hosts) for name in SLOT_COUNTS},
            "hosts": len(hosts),
            "cards": len(every_card),
            "cards_in_service": sum(card["in_service"] for card in every_card),
        },
        "as_of": timestamp(reading.at),
        "age_seconds": max(round(call.broker.db.clock() - reading.at), 0),
        "stale": is_stale,
    }


def cordon(call: Call) -> None:
    """Keep new servers off a card. Those that are on it stay."""
    _set_cordon(call, call.body["reason"])


def uncordon(call: Call) -> None:
    """Let a cordoned card take servers again."""
    _set_cordon(call, None)


def _set_cordon(call: Call, reason: str | None) -> None:
    broker, host = call.broker, call.path["host"]
    try:
        address = pci_address(call.path["address"])
    except ValueError as error:
        raise UsageError(str(error)) from None
    broker.supply.cordon(host, address, reason)
    action, actor = "uncordon" if reason is None else "cordon", call.caller.user_name
    with broker.db.transaction() as session:
        broker.db.record(session, None, action, f"{host} {address}", reason or "", actor)


def _views(call: Call, reading: HostsReading) -> list[dict[str, Any]]:
    ours = select(Server.nova_id, Server.renderer, Server.stage, Lease.id, Lease.user_name)
    with call.broker.db.reading() as session:
        desktops = {row.nova_id: row for row in session.execute(ours.outerjoin(Lease))}
        lent = set(session.scalars(select(Harvested.nova_id).where(~Harvested.in_line)))
    servers = _Servers(desktops, lent, reading.faults)
    return [_host(host, servers, reading.at) for host in reading.hosts]


def _host(use: HostUse, servers: _Servers, now: float) -> dict[str, Any]:
    host, state = use.node.host, _HOST_STATES[use.node.barred]
    own = [_card(card, use, servers) for card in use.cards]
    is_silent = now - host.heartbeat > AGENT_TIMEOUT_S
    has_error = any(each["error"] for card in own for each in card["occupants"])
    return {
        "name": host.name,
        "state": state,
        "zone": use.node.zone,
        "agent_silent": is_silent,
        "trouble": is_silent or has_error or not all(card["in_service"] for card in own),
        **{name: sum(card[name] for card in own) for name in SLOT_COUNTS},
        "cards": own,
    }


def _card(use: CardUse, host: HostUse, servers: _Servers) -> dict[str, Any]:
    card, change = use.card, use.card.change
    in_service = card.state is State.OK and not host.node.barred
    room = [each for (address, _), each in host.room.items() if address == card.address]
    slots = sum(offer.slots for offer in card.offers)
    in_use = sum(total - free for free, total in room)
    free = sum(free for free, _ in room) if in_service else 0
    return {
        "host": use.host.name,
        "host_state": _HOST_STATES[host.node.barred],
        "address": card.address,
        "model": card.model,
        "mode": card.mode.value,
        "profiles": [offer.profile for offer in card.offers if offer.profile],
        "state": card.state.value,
        "in_service": in_service,
        "cordon_reason": card.cordon_reason,
        "faults": list(card.faults),
        "slots": slots,
        "used": use.used,
        "in_use": in_use,
        "free": free,
        "out_of_service": slots - in_use - free,
        "shape": card.shape,
        "could_become": [shape.name for shape in card.shapes if shape.name != card.shape],
        "change": change
        and {
            "shape": change.shape,
            "stage": change.stage.value,
            "since": timestamp(change.since),
            "reason": change.reason,
        },
        "occupants": [_occupant(*each, servers) for each in use.servers.items()],
    }


def _occupant(server_id: str, name: str, servers: _Servers) -> dict[str, Any]:
    row, error = servers.desktops.get(server_id), None
    if server_id in servers.faults:
        error = f"Nova shows it in ERROR. {servers.faults[server_id]}".strip()
    elif row and row.stage == Stage.BROKEN:
        error = "It does not answer."
    return {
        "server": name,
        "server_id": server_id,
        "role": "server" if row is None else "desktop" if row.id else "spare",
        "desktop_id": row.id if row else None,
        "user_name": row.user_name if row else None,
        "harvest": server_id in servers.lent,
        "renderer": row.renderer if row else None,
        "error": error,
    }


def _has_all(host: Mapping[str, Any], words: list[str]) -> bool:
    text = "\n".join(_texts(host)).lower() if words else ""
    return all(word.lower() in text for word in words)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
