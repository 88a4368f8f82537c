"""Delete the rows that have served their purpose."""

from __future__ import annotations

from sqlalchemy import delete, select

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Event, Lease, SignOut, Ticket

_ENDED_KEPT_S = 7 * 86400
_EVENTS_BEFORE_TRUST = 1000


def run(db: Database, event_days: int) -> None:
    now = db.clock()
    with db.transaction() as session:
        session.execute(delete(Ticket).where(Ticket.expires_at < now))
        session.execute(delete(SignOut).where(SignOut.at < now - _ENDED_KEPT_S))
        # Age is counted from an earlier event, so that a clock that jumps ahead purges nothing.
        newest_first = select(Event.at).order_by(Event.id.desc())
        earlier = session.scalar(newest_first.offset(_EVENTS_BEFORE_TRUST).limit(1))
        if earlier is not None:
            session.execute(delete(Event).where(Event.at < min(earlier, now) - event_days * 86400))
        forgotten = Lease.ended.is_not(None) & (Lease.last_seen_at < now - _ENDED_KEPT_S)
        for lease_id in session.scalars(select(Lease.id).where(forgotten)).all():
            session.execute(delete(Lease).where(Lease.id == lease_id))
