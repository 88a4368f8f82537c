"""What operators and Nova ask of the service as a whole."""

from __future__ import annotations

from typing import Any

from sqlalchemy import or_, select

from nova_gpu.broker import own_servers
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Event, Setting
from nova_gpu.errors import UsageError
from nova_gpu.model.times import timestamp, zoned_seconds

_LARGEST_ID = 2**31 - 1
_MOST_WORDS, _LONGEST_SEARCH = 10, 300


def search_words(call: Call) -> list[str]:
    """Return the words of the request's `search`."""
    text = call.query.get("search", "")
    if len(text) > _LONGEST_SEARCH or len(text.split()) > _MOST_WORDS or "\0" in text:
        raise UsageError(f"search for {_MOST_WORDS} words and {_LONGEST_SEARCH} characters at most")
    return text.split()


def events(call: Call) -> Any:
    """List the recorded actions with their reasons, newest first."""
    query = select(Event).where(Event.id < call.number("before", _LARGEST_ID, _LARGEST_ID))
    if "pool" in call.query:
        query = query.where(Event.pool == call.query["pool"])
    if "until" in call.query:
        query = query.where(Event.at < zoned_seconds(call.query["until"], "until") + 1)
    texts = Event.pool, Event.actor, Event.action, Event.subject, Event.reason
    for word in search_words(call):
        # LIKE ignores case, in SQLite as in MariaDB.
        query = query.where(or_(*(each.contains(word, autoescape=True) for each in texts)))
    with call.broker.db.reading() as session:
        rows = session.scalars(
            query.order_by(Event.id.desc()).limit(call.number("limit", 100, 1000))
        )
        return {"events": list(map(event_view, rows))}


def event_view(row: Event) -> dict[str, Any]:
    names = ("id", "pool", "actor", "action", "subject", "reason")
    return {"at": timestamp(row.at), **{name: getattr(row, name) for name in names}}


def projects(call: Call) -> Any:
    """List the cloud's projects, whose names the other answers leave out."""
    names = call.broker.keystone.project_names()
    return {"projects": [{"id": key, "name": name} for key, name in names.items()]}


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
