"""/v1/help-desk. No answer holds a way into a desktop, or anything from inside one."""

from __future__ import annotations

import contextlib
from typing import Any, Sequence

from sqlalchemy import select

from nova_gpu.broker.api import desktops
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.api.operations import event_view
from nova_gpu.broker.db.tables import Lease, Pool, Stage
from nova_gpu.broker.help_desk import acts, messages, search
from nova_gpu.broker.pools import leases
from nova_gpu.errors import CloudError
from nova_gpu.model.times import timestamp

# What the help desk sees of the desktop as its user sees it.
SHARED_FACTS = (
    *("id", "title", "user_id", "user_name", "project_id", "pool", "kind", "protocol"),
    *("state", "hook", "slept_for", "ended", "place", "waiting_for", "server_id", "renderer"),
    *("ends_at", "delete_at", "extensions_left", "notice", "messages"),
)
MOST_AT_ONCE = 200
_LARGEST = 2**31 - 1


def index(call: Call) -> Any:
    """Search everyone's desktops by user, desktop or server."""
    page = call.number("limit", 25, MOST_AT_ONCE), call.number("offset", 0, _LARGEST)
    with call.broker.db.reading() as session:
        ids, total = search.desktops(session, call.query.get("search", ""), *page)
    return {"desktops": _views(call, ids), "total": total}


def show(call: Call) -> Any:
    """Show anyone's desktop."""
    for view in _views(call, [call.path["desktop"]]):
        return {"desktop": view}
    raise acts.not_found()


def server(call: Call) -> Any:
    """Show what Nova and Placement say of a desktop's server: its status, host and cards."""
    row = _find(call).server
    nova_id = row.nova_id if row and row.stage != Stage.ASSIGNING else None
    found = call.broker.nova.find(nova_id) if nova_id else None
    if found is None:
        return {"server": None}
    cards = None
    with contextlib.suppress(CloudError):
        cards = [
            {"address": card.address, "model": card.model, "state": card.state.value}
            for card in call.broker.supply.cards_of(found)
        ]
    facts = {"status": found.status, "task": found.task, "fault": found.fault or None}
    return {
        "server": {**facts, "host": found.node, "host_trouble": found.host_trouble, "cards": cards}
    }


def events(call: Call) -> Any:
    """List what has happened to a desktop, newest first."""
    lease = _find(call)
    page = call.number("limit", 50, 1000), call.number("before", _LARGEST, _LARGEST)
    with call.broker.db.reading() as session:
        return {"events": list(map(event_view, search.history(session, lease, *page)))}


def restart(call: Call) -> Any:
    """Reboot anyone's desktop. Its files are kept, but not unsaved work."""
    acts.restart(call.broker.db, call.caller, _find(call))
    return show(call)


def wake(call: Call) -> Any:
    """Bring back anyone's desktop that is shelved, stopped or broken, and count it as in use."""
    acts.wake(call.broker.db, call.caller, _find(call))
    return show(call)


def extend(call: Call) -> Any:
    """Extend anyone's loan, also when its user has no extension left."""
    acts.extend(call.broker.db, call.caller, _find(call), call.body.get("minutes"))
    return show(call)


def disconnect(call: Call) -> Any:
    """End the gateway's connections to a desktop. It keeps running, and its user can reconnect."""
    acts.disconnect(call.broker.db, call.caller, _find(call))
    return show(call)


def send_message(call: Call) -> Any:
    """Show a desktop's user a message in the portal, until they dismiss it."""
    messages.send(call.broker.db, call.caller, _find(call), call.body["text"])
    return show(call)


def dismiss_message(call: Call) -> None:
    """Dismiss a message that the help desk has sent you."""
    with call.broker.db.reading() as session:
        lease = session.get(Lease, call.path["desktop"])
    if lease is None or lease.user_id != call.caller.user_id:
        raise leases.not_found()
    messages.dismiss(call.broker.db, call.caller, lease, call.path["message"])


def _find(call: Call) -> Lease:
    with call.broker.db.reading() as session:
        lease = session.get(Lease, call.path["desktop"])
    if lease is None:
        raise acts.not_found()
    return lease


def _views(call: Call, ids: Sequence[str]) -> list[dict[str, Any]]:
    shared = {view["id"]: view for view in desktops.views(call, Lease.id.in_(ids))}
    with_pools = select(Lease, Pool).outerjoin(Pool, Pool.id == Lease.pool_id)
    with call.broker.db.reading() as session:
        own = {
            lease.id: {
                "server_name": search.server_name(lease, pool),
                "created_at": timestamp(lease.created_at),
                # A connection that bypasses the gateway counts as use for hours to come.
                "last_used_at": timestamp(min(lease.last_seen_at, call.broker.db.clock())),
            }
            for lease, pool in session.execute(with_pools.where(Lease.id.in_(ids)))
        }
    return [
        {**{name: shared[each][name] for name in SHARED_FACTS}, **own[each]}
        for each in ids
        if each in shared and each in own
    ]
