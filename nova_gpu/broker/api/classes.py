"""/v1/pools/{pool}/week and /v1/pools/{pool}/attendance"""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from nova_gpu.broker.api import bookings, pools
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.classes import repeats
from nova_gpu.broker.db.tables import Lease, Stage
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import read_in
from nova_gpu.errors import ApiError
from nova_gpu.planner import timetable

STATES = ("waiting", "starting", "ready", "broken", "stopped", "asleep")
_OF_STAGE = {
    Stage.READY.value: "ready",
    Stage.BROKEN.value: "broken",
    Stage.STOPPED.value: "stopped",
    Stage.SHELVING.value: "asleep",
    Stage.SHELVED.value: "asleep",
}


def week(call: Call) -> Any:
    """Show a pool's bookings from Monday to Sunday, and what its operator's timetable wants."""
    pool = pools.find(call, call.path["pool"])
    spec, zone, now = pool.spec, bookings.zone_of(pool), call.broker.db.clock()
    day = datetime.fromtimestamp(now, zone).date()
    day = repeats.day(call.query["day"], "day") if "day" in call.query else day
    monday = day - timedelta(day.weekday())
    since, until = (repeats.midnight(monday + timedelta(days), zone) for days in (0, 7))
    stated = timetable.steps(tuple(spec.timetable), zone, spec.spares, since, until)
    return {
        "week": {
            "monday": monday.isoformat(),
            "time_zone": spec.time_zone,
            "now": bookings.zoned(now, zone),
            "bookings": bookings.between(call, pool, since, until),
            "timetable": [
                {
                    "start": bookings.zoned(start, zone),
                    "end": bookings.zoned(end, zone),
                    "seats": wanted.seats,
                    "spares": wanted.spares,
                }
                for start, end, wanted in stated
            ],
        }
    }


def attendance(call: Call) -> Any:
    """Show who has a desktop of a pool and who waits, with the classes under way."""
    pool, db = pools.find(call, call.path["pool"]), call.broker.db
    with db.reading() as session:
        states = read_in(db, session, ids=[pool.id]).pools
    if not states:
        raise ApiError(404, "no-such-pool", "the pool has just been removed")
    state, zone = states[0], bookings.zone_of(pool)
    places = {lease: place for place, lease in enumerate(state.queue(), 1)}
    users: list[dict[str, Any]] = [
        {
            "user_name": lease.user_name,
            "state": "waiting" if lease in places else _state_of(lease),
            "place": places.get(lease),
            "waiting_since": bookings.zoned(lease.queued_at, zone) if lease.queued_at else None,
        }
        for lease in state.leases
        if lease.server is not None or lease in places
    ]
    users.sort(key=lambda u: (STATES.index(u["state"]), u["place"] or 0, u["user_name"].lower()))
    counts = state.counts()
    return {
        "attendance": {
            "classes": bookings.between(call, pool, state.now, state.now + 1),
            "wanted": counts.in_use + counts.waking + sizing.spares_wanted(state),
            "in_use": counts.in_use,
            "ready": len(state.ready_spares()),
            "starting": len(state.coming_spares()),
            "queued": len(places),
            "asleep": sum(user["state"] == "asleep" for user in users),
            "waiting_for": pool.waiting_for,
            "users": users,
        }
    }


def _state_of(lease: Lease) -> str:
    assert lease.server is not None
    return "starting" if lease.queued_at else _OF_STAGE.get(lease.server.stage, "starting")
