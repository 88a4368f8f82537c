"""/v1/pools/{pool}/bookings"""

from __future__ import annotations

import base64
from datetime import datetime, timedelta, tzinfo
from typing import Any

import zoneinfo
from sqlalchemy import select

from nova_gpu.broker.api import pools
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.classes import catalog, ics_events, imports, repeats
from nova_gpu.broker.db.booking_tables import Booking
from nova_gpu.broker.db.tables import Pool
from nova_gpu.errors import UsageError


def index(call: Call) -> Any:
    """List a pool's bookings, by default those that have not ended."""
    pool = pools.find(call, call.path["pool"])
    zone, since, until = zone_of(pool), call.broker.db.clock(), float(2**33)
    if "since" in call.query:
        since = repeats.midnight(repeats.day(call.query["since"], "since"), zone)
    if "until" in call.query:
        until = repeats.midnight(repeats.day(call.query["until"], "until") + timedelta(1), zone)
    return {"bookings": between(call, pool, since, until)}


def create(call: Call) -> Any:
    """Book a class, or a series of them. If the cloud cannot seat one, none is booked."""
    pool, survey = pools.find(call, call.path["pool"]), call.surveyor.read(fresh=True)
    with catalog.diary(call.broker, call.caller, pool) as own:
        return {"bookings": [_view(r, own.zone) for r in catalog.create(own, survey, call.body)]}


def update(call: Call) -> Any:
    """Move or change a booking. A change that cannot be seated leaves it as it was."""
    pool, survey = pools.find(call, call.path["pool"]), call.surveyor.read(fresh=True)
    with catalog.diary(call.broker, call.caller, pool) as own:
        rows = own.find(call.path["booking"], call.flag("series"))
        catalog.change(own, survey, rows, call.body)
        return {"bookings": [_view(row, own.zone) for row in rows]}


def delete(call: Call) -> None:
    """Cancel a booking. Desktops in use stay with their users."""
    with catalog.diary(call.broker, call.caller, pools.find(call, call.path["pool"])) as own:
        catalog.cancel(own, own.find(call.path["booking"], call.flag("series")))


def import_calendar(call: Call) -> Any:
    """Book the classes of an iCalendar file, all or none. A second import updates them."""
    pool, body = pools.find(call, call.path["pool"]), call.body
    until = repeats.day(body["until"], "until") if "until" in body else None
    try:
        data = base64.b64decode("".join(body["calendar"].split()), validate=True)
    except ValueError:
        raise UsageError("calendar must be the file's bytes in base64") from None
    found = ics_events.read(data, zone_of(pool), body["seats"], call.broker.db.clock(), until)
    survey, dry_run = call.surveyor.read(fresh=True), body.get("dry_run", False)
    with catalog.diary(call.broker, call.caller, pool, dry_run) as own:
        changes, notes = imports.run(own, survey, found, body.get("replace", False), until)
        views = [{**_view(row, own.zone), "change": change} for change, row in changes]
    return {"import": {"dry_run": dry_run, "bookings": views, "notes": notes}}


def between(call: Call, pool: Pool, since: float, until: float) -> list[dict[str, Any]]:
    touching = Booking.pool_id == pool.id, Booking.ends_at > since, Booking.starts_at < until
    query = select(Booking).where(*touching).order_by(Booking.starts_at, Booking.title)
    zone = zone_of(pool)
    with call.broker.db.reading() as session:
        return [_view(row, zone) for row in session.scalars(query)]


def zone_of(pool: Pool) -> tzinfo:
    return zoneinfo.ZoneInfo(pool.spec.time_zone)


def zoned(seconds: float, zone: tzinfo) -> str:
    """Return a time as the pool's clocks show it, with their offset."""
    return datetime.fromtimestamp(int(seconds), zone).isoformat()


def _view(row: Booking, zone: tzinfo) -> dict[str, Any]:
    return {
        "id": row.id,
        "title": row.title,
        "start": zoned(row.starts_at, zone),
        "end": zoned(row.ends_at, zone),
        **{name: getattr(row, name) for name in ("seats", "series", "calendar", "booked_by")},
    }
