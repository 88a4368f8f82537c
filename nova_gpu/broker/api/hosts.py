"""/v1/hosts and /v1/cards"""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

from sqlalchemy import select

from nova_gpu.broker.api import operations
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Harvested, Lease, Server, Stage
from nova_gpu.broker.openstack.hosts import HostsReading
from nova_gpu.capacity import fitting
from nova_gpu.capacity.fitting import Node
from nova_gpu.errors import CloudError, UsageError
from nova_gpu.model.cloud import CardFacts, State
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.times import timestamp
from nova_gpu.options import AGENT_TIMEOUT_S

LOG = logging.getLogger(__name__)

SLOT_COUNTS = ("slots", "in_use", "free", "out_of_service")
_HOST_STATES = {None: "ok", "host-disabled": "disabled", "host-down": "down"}
_MOST_HOSTS = 100_000


class _Known(NamedTuple):
    """A reading, with what the database knows of servers, by their IDs."""

    reading: HostsReading
    desktops: Mapping[str, Any]
    lent: set[str | None]


def cards(call: Call) -> Any:
    """List every card with its slots, health, shapes and occupants."""
    reading = call.broker.hosts.read()
    call.broker.hosts.add_servers(reading, reading.nodes)
    hosts = _views(_known(call, reading), reading.nodes)
    return {"cards": [card for host in hosts for card in host["cards"]]}


def index(call: Call) -> Any:
    """List the hosts with their cards, those in trouble first, and the totals of all of them."""
    reader = call.broker.hosts
    try:
        return _page(call, reader.read(call.number("max_age", 0, 3600)), is_stale=False)
    except CloudError as error:
        if reader.last is None:
            raise
        LOG.warning("Cannot read the hosts: %s", error)
        return _page(call, reader.last, is_stale=True)


def _page(call: Call, reading: HostsReading, is_stale: bool) -> Any:
    words, only_trouble = operations.search_words(call), call.flag("trouble")
    offset, limit = call.number("offset", 0, _MOST_HOSTS), call.number("limit", 100, 1000)
    known = _known(call, reading)

    def with_servers(some: list[dict[str, Any]]) -> list[dict[str, Any]]:
        names = [host["name"] for host in some]
        if not is_stale:
            call.broker.hosts.add_servers(reading, names)
        return _views(known, names)

    def by_servers(some: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if is_stale:
            return _matching(with_servers(some), words)
        on_host = defaultdict(list)
        for server in call.broker.hosts.gpu_servers():
            on_host[server.node].append(_occupant(server.id, server.name, known))
        return _matching([{**host, "servers": on_host[host["name"]]} for host in some], words)

    # Who is on a card takes a call for each, so it is read only for the hosts that are shown.
    hosts = _views(known._replace(reading=reading._replace(uses={})), reading.nodes)
    hosts.sort(key=lambda host: not host["trouble"])
    among = [host for host in hosts if host["trouble"] or not only_trouble]
    found = _matching(among, words) or (by_servers(among) if words else [])
    every_card = [card for host in hosts for card in host["cards"]]
    return {
        "hosts": with_servers(found[offset : offset + limit]),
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


def _known(call: Call, reading: HostsReading) -> _Known:
    ours = select(Server.nova_id, Server.renderer, Server.stage, Lease.id, Lease.user_name)
    with call.broker.db.reading() as session:
        desktops = {row.nova_id: row for row in session.execute(ours.outerjoin(Lease))}
        lent = set(session.scalars(select(Harvested.nova_id).where(~Harvested.in_line)))
    return _Known(reading, desktops, lent)


def _views(known: _Known, names: Iterable[str]) -> list[dict[str, Any]]:
    errors = Counter(server.node for server in known.reading.in_error.values())
    return [_host(known.reading.nodes[name], errors[name], known) for name in names]


def _host(node: Node, errors: int, known: _Known) -> dict[str, Any]:
    host, room = node.host, fitting.card_room(node)
    own = [_card(card, node, room, known) for card in host.cards.values()]
    is_silent = known.reading.at - host.heartbeat > AGENT_TIMEOUT_S
    return {
        "name": host.name,
        "state": _HOST_STATES[node.barred],
        "zone": node.zone,
        "agent_silent": is_silent,
        "servers_in_error": errors,
        "trouble": is_silent or errors > 0 or not all(card["in_service"] for card in own),
        **{name: sum(card[name] for card in own) for name in SLOT_COUNTS},
        "cards": own,
    }


def _card(
    card: CardFacts, node: Node, host_room: Mapping[tuple[str, str], tuple[int, int]], known: _Known
) -> dict[str, Any]:
    use, change = known.reading.uses.get(node.host.name, {}).get(card.address), card.change
    in_service = card.state is State.OK and not node.barred
    room = [each for (address, _), each in host_room.items() if address == card.address]
    slots = sum(offer.slots for offer in card.offers)
    in_use = sum(total - free for free, total in room)
    free = sum(free for free, _ in room) if in_service else 0
    return {
        "host": node.host.name,
        "host_state": _HOST_STATES[node.barred],
        "address": card.address,
        "model": card.model,
        "mode": card.mode.value,
        "profiles": [offer.profile for offer in card.offers if offer.profile],
        "state": card.state.value,
        "in_service": in_service,
        "cordon_reason": card.cordon_reason,
        "faults": list(card.faults),
        "slots": slots,
        "used": use.used if use else None,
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
        "occupants": [_occupant(*each, known) for each in use.servers.items()] if use else [],
    }


def _occupant(server_id: str, name: str, known: _Known) -> dict[str, Any]:
    row, error = known.desktops.get(server_id), None
    if failed := known.reading.in_error.get(server_id):
        error = f"Nova shows it in ERROR. {failed.fault}".strip()
    elif row and row.stage == Stage.BROKEN:
        error = "It does not answer."
    return {
        "server": name,
        "server_id": server_id,
        "role": "server" if row is None else "desktop" if row.id else "spare",
        "desktop_id": row.id if row else None,
        "user_name": row.user_name if row else None,
        "harvest": server_id in known.lent,
        "renderer": row.renderer if row else None,
        "error": error,
    }


def _matching(hosts: list[dict[str, Any]], words: list[str]) -> list[dict[str, Any]]:
    def has_all(text: str) -> bool:
        return all(word.lower() in text for word in words)

    return [host for host in hosts if not words or has_all("\n".join(_texts(host)).lower())]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
