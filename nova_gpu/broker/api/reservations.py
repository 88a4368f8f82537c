"""/v1/reservations"""

from __future__ import annotations

from typing import Any, Sequence

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.reservations import catalog, follow, reading
from nova_gpu.model.times import timestamp

_ENDED_SHOWN_S = 7 * 86400


def index(call: Call) -> Any:
    """List your project's reservations, with those that ended in the last week."""
    query = select(Reservation).where(Reservation.ends_at > call.broker.db.clock() - _ENDED_SHOWN_S)
    if call.flag("all"):
        call.require("reservation:manage")
    else:
        query = query.where(Reservation.project_id == call.caller.project_id)
    with call.broker.db.reading() as session:
        rows = session.scalars(query.order_by(Reservation.starts_at)).all()
    return {"reservations": _views(call, rows)}


def show(call: Call) -> Any:
    """Show a reservation, by its ID or its name."""
    key, anyones = call.path["reservation"], call.may("reservation:manage")
    with call.broker.db.reading() as session:
        row = catalog.find(session, call.caller, key, anyones)
    return {"reservation": _views(call, [row])[0]}


def create(call: Call) -> Any:
    """Reserve GPUs for your project. A refusal for want of room has `earliest_start`."""
    survey, unlimited = call.surveyor.read(fresh=True), call.may("reservation:manage")
    row = catalog.create(call.broker, survey, call.caller, call.body, unlimited)
    return {"reservation": _views(call, [row])[0]}


def update(call: Call) -> Any:
    """Change a reservation, or recall its lent GPUs. A refusal leaves it as it was."""
    survey, unlimited = call.surveyor.read(fresh=True), call.may("reservation:manage")
    key = call.path["reservation"]
    row = catalog.change(call.broker, survey, call.caller, key, call.body, unlimited)
    return {"reservation": _views(call, [row])[0]}


def delete(call: Call) -> None:
    """Give a reservation up. Its servers are shelved after their notice."""
    catalog.delete(
        call.broker, call.caller, call.path["reservation"], call.may("reservation:manage")
    )


def _views(call: Call, rows: Sequence[Reservation]) -> list[dict[str, Any]]:
    now, lend_after_s = call.broker.db.clock(), reading.settings_of(call.broker).lend_after_s
    with call.broker.db.reading() as session:
        members = reading.members(session)

    def state(row: Reservation) -> str:
        if row.given_up_at or not row.starts_at <= now < row.ends_at:
            return "pending" if now < row.starts_at else "ended"
        is_lent = follow.LENT in row.told and now - row.unused_since >= lend_after_s
        return "lent" if is_lent else "active"

    names = ("id", "name", "project_id", "user_id", "flavor", "count", "used", "ready", "lacking")
    return [
        {
            **{name: getattr(row, name) for name in names},
            "start": timestamp(row.starts_at),
            "end": timestamp(row.ends_at),
            "state": state(row),
            "servers": members.get(row.id, []),
        }
        for row in rows
    ]
