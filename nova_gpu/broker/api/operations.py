"""What operators and Nova ask of the service as a whole."""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from nova_gpu.broker import own_servers
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Event, Harvested, Lease, Server, Setting
from nova_gpu.model.times import timestamp

_LARGEST_ID = 2**31 - 1


def cards(call: Call) -> Any:
    """List every card with its slots, health and occupants."""
    uses = call.broker.supply.cards()
    with call.broker.db.reading() as session:
        ours = select(Server.nova_id, Server.renderer, Lease.user_name).outerjoin(Lease)
        rows = session.execute(ours).all()
        users = {row.nova_id: row.user_name for row in rows}
        renderers = {row.nova_id: row.renderer for row in rows}
        lent = set(session.scalars(select(Harvested.nova_id).where(~Harvested.in_line)))

    def occupant(server_id: str, name: str) -> dict[str, Any]:
        role = "desktop" if users.get(server_id) else "spare" if server_id in users else "server"
        facts = {"role": role, "user_name": users.get(server_id), "harvest": server_id in lent}
        return {"server": name, **facts, "renderer": renderers.get(server_id)}

    return {
        "cards": [
            {
                "host": use.host.name,
                "address": use.card.address,
                "model": use.card.model,
                "mode": use.card.mode.value,
                "state": use.card.state.value,
                "slots": sum(offer.slots for offer in use.card.offers),
                "used": use.used,
                "occupants": [occupant(*server) for server in use.servers.items()],
            }
            for use in uses
        ]
    }


def events(call: Call) -> Any:
    """List the recorded actions with their reasons, newest first."""
    query = select(Event).where(Event.id < call.number("before", _LARGEST_ID, _LARGEST_ID))
    if "pool" in call.query:
        query = query.where(Event.pool == call.query["pool"])
    with call.broker.db.reading() as session:
        rows = session.scalars(
            query.order_by(Event.id.desc()).limit(call.number("limit", 100, 1000))
        )
        return {"events": list(map(event_view, rows))}


def event_view(row: Event) -> dict[str, Any]:
    names = ("id", "pool", "actor", "action", "subject", "reason")
    return {"at": timestamp(row.at), **{name: getattr(row, name) for name in names}}


def networks(call: Call) -> Any:
    """List the networks that desktops may be on, and how this broker reaches each."""
    names = ("id", "name", "broker_cidrs", "guacd_cidrs", "drive_folder")
    known = call.broker.networks.values()
    return {"networks": [{name: getattr(each, name) for name in names} for each in known]}


def automation(call: Call) -> Any:
    """Say whether the automatic actions are paused."""
    return {"paused": call.broker.db.paused()}


def set_automation(call: Call) -> Any:
    """Pause or resume every automatic action, in all brokers."""
    paused = call.body["paused"]
    with call.broker.db.transaction() as session:
        session.get_one(Setting, "paused").value = "yes" if paused else ""
        action = "pause" if paused else "resume"
        call.broker.db.record(session, None, action, "automation", "", call.caller.user_name)
    return automation(call)


def vendordata(call: Call) -> Any:
    """For Nova's dynamic vendordata: the set-up of a server whose flavor has `gpu:display`."""
    return own_servers.vendor_data(call.broker, call.body["instance-id"]) or ""
